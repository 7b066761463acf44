"""A Spark fit as a source of application times."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.data.spark.run import MAX_SLOTS
from forerun.data.tables import Table
from forerun.inference.forecasts import outside_range
from forerun.inference.parallel import in_threads
from forerun.inference.simulate import Leases, Machines
from forerun.inference.spark.new_runs import MIN_DRAWS, Cluster, NewRuns, Template, slots_of

TIMED = ("executors", "cores", "input_scale")
PRICED = {"executors_per_machine": 1, "driver_machines": 1.0}
MAX_SCALE, MAX_GROWN_TASKS = 10_000, 5_000_000
SCHEDULED_TASKS = 200_000_000  # over all draws for one cluster


class SparkForecaster:
    """Implements `Forecaster`. A setting that is left out is as in the first log."""

    names = (*TIMED, *PRICED)

    def __init__(self, new_runs: NewRuns):
        self.new_runs, self.size, self.runs = new_runs, new_runs.size, new_runs.app.runs

    def settings(self, table: Table) -> pd.DataFrame:
        if not any(map(table.find, TIMED)):
            table.require("executors")
        first, columns = self.runs.iloc[0], {}
        for name, usual in {**{name: first[name] for name in TIMED}, **PRICED}.items():
            whole = name not in ("input_scale", "driver_machines")
            given = np.full(len(table.frame), np.nan)
            if table.find(name):
                given = table.numbers(name, minimum=int(whole), whole=whole, blank=True)
            columns[name] = np.where(np.isnan(given), usual, given)
        settings = pd.DataFrame(columns).assign(task_cores=first["task_cores"])
        self._check(table, settings)
        return settings

    def outside(self, settings: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({n: outside_range(n, settings[n], self.runs[n]) for n in TIMED})

    def draws(self, settings: pd.DataFrame, count: int, run: int = 0) -> Floats:
        clusters = clusters_of(settings)
        distinct = {cluster: place for place, cluster in enumerate(dict.fromkeys(clusters))}
        plans = [(cluster, Machines.of_slots(cluster.slots)) for cluster in distinct]
        return self._seconds(plans, count, run)[[distinct[cluster] for cluster in clusters]]

    def interrupted_draws(
        self, settings: pd.DataFrame, leases: Sequence[Leases], count: int
    ) -> Floats:
        """Implements `HasDriver`. The last machine has the executors that are left over."""
        plans = []
        sizes = settings[["executors", "executors_per_machine"]].to_numpy(np.int64)
        for cluster, (executors, per_machine), terms in zip(
            clusters_of(settings), sizes, leases, strict=True
        ):
            hosted = np.bincount(np.arange(executors) // per_machine)
            plans.append((cluster, Machines(hosted * (cluster.slots // executors), leases=terms)))
        return self._seconds(plans, count, run=0)

    def workers(self, settings: pd.DataFrame) -> Floats:
        return np.asarray(np.ceil(settings["executors"] / settings["executors_per_machine"]), float)

    def machines(self, settings: pd.DataFrame) -> Floats:
        return np.asarray(self.workers(settings) + settings["driver_machines"], float)

    def alternatives(self, wanted: Table, memory: float | None) -> Table:
        if memory is not None:
            raise InputError("memory: this applies only to task fits, whose splits it limits.")
        return wanted

    def details(self, settings: pd.DataFrame) -> pd.DataFrame:
        """The cluster in full, with the machines that are paid for."""
        cluster = settings[["executors", "cores"]].astype(int).reset_index(drop=True)
        return cluster.assign(machines=self.machines(settings))

    def _seconds(self, plans: Sequence[tuple[Cluster, Machines]], count: int, run: int) -> Floats:
        """As plan × draw. A plan that is given up in any draw is infinite in all."""
        affordable = [max(MIN_DRAWS, SCHEDULED_TASKS // self._tasks(c)) for c, _ in plans]
        seconds, given_up = np.full((len(plans), count), np.nan), np.zeros(len(plans), bool)

        def schedule(job: tuple[Template, Ints]) -> None:
            batch = self.new_runs.draw(*job, run)
            for row, (cluster, machines) in enumerate(plans):
                if batch.draws[0] < affordable[row] and not given_up[row]:
                    end = self.new_runs.schedule(batch, cluster, machines).end
                    seconds[row, batch.draws] = end
                    if np.isinf(end[-1]):
                        given_up[row] = True

        in_threads(schedule, list(self.new_runs.batches(count)))
        seconds[np.arange(count) >= np.array(affordable)[:, None]] = np.nan
        seconds[given_up] = np.inf
        return seconds

    def _tasks(self, cluster: Cluster) -> int:
        templates = self.new_runs.templates
        return max(int(self.new_runs.task_counts(t, cluster)[0].sum()) for t in templates)

    def _check(self, table: Table, settings: pd.DataFrame) -> None:
        scale = settings["input_scale"]
        for row in np.flatnonzero((scale < 1 / MAX_SCALE) | (scale > MAX_SCALE))[:1]:
            raise table.reject(
                row, "input_scale", f"a number from {1 / MAX_SCALE} to {MAX_SCALE:,}"
            )
        slots = slots_of(settings)
        for row in np.flatnonzero(slots > MAX_SLOTS)[:1]:
            raise InputError(
                f"{table.place(row)}: the cluster is over the limit of {MAX_SLOTS:,} slots."
            )
        largest = Cluster(int(slots.max()), 1, scale.max())
        if self._tasks(largest) > MAX_GROWN_TASKS:
            raise InputError(
                f"{table.name}: with input_scale={largest.input_scale:g} the job would have "
                f"over {MAX_GROWN_TASKS:,} tasks, which is the limit."
            )


def clusters_of(settings: pd.DataFrame) -> list[Cluster]:
    rows = zip(slots_of(settings), settings["cores"], settings["input_scale"], strict=True)
    return [Cluster(int(slots), cores, scale) for slots, cores, scale in rows]
