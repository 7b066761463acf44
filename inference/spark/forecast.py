"""A Spark fit as a source of application times."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, counted, warn
from forerun.data.prices import Tariff
from forerun.data.spark.run import MAX_SLOTS
from forerun.data.spark.sizing import MEBIBYTE, MIN_MEMORY, spark_bytes
from forerun.data.tables import Table
from forerun.inference.forecasts import outside_range
from forerun.inference.parallel import in_threads
from forerun.inference.simulate import Allocation, Leases
from forerun.inference.spark import dynamic
from forerun.inference.spark.clusters import Cluster, Rental, clusters_of
from forerun.inference.spark.new_runs import COUNT_NODES, MIN_DRAWS, NewRuns
from forerun.inference.spark.noise import Template
from forerun.inference.spark.packing import pack
from forerun.inference.spark.spill import FEW

TIMED = ("executors", "cores", "input_scale", "shuffle_partitions", "executor_memory")
PRICED = {"executors_per_machine": 1, "driver_machines": 1.0}
MAX_SCALE, MAX_GROWN_TASKS, MAX_MEMORY = 10_000, 5_000_000, 2**50
SCHEDULED_TASKS = 200_000_000  # over all draws for one cluster
SPILL_WARNING = 0.05  # the chance of a new spill from which a forecast warns of it


class SparkForecaster:
    """Implements `Forecaster`. A setting that is left out is as in the first log."""

    names = (*TIMED, *PRICED, *dynamic.NAMES, "machine_type")

    def __init__(self, new_runs: NewRuns):
        self.new_runs, self.size, self.app = new_runs, new_runs.size, new_runs.app

    def settings(self, table: Table) -> pd.DataFrame:
        settings = self._read(table)
        for row, refusal in enumerate(self._refusals(settings)):
            if refusal:
                raise InputError(f"{table.place(row)}: Spark would not run this, since {refusal}.")
        return settings

    def outside(self, settings: pd.DataFrame) -> pd.DataFrame:
        runs, in_mib = self.app.runs, {"executor_memory": MEBIBYTE}
        found = {
            name: outside_range(
                f"{name} (MiB)" if name in in_mib else name,
                settings[name] / in_mib.get(name, 1),
                runs[name] / in_mib.get(name, 1),
            )
            for name in TIMED
        }
        spills = {cluster: self._new_spill(cluster) for cluster in set(clusters_of(settings))}
        return pd.DataFrame(found).assign(spill=[spills[c] for c in clusters_of(settings)])

    def draws(self, settings: pd.DataFrame, count: int, run: int = 0) -> Floats:
        return self._simulate(settings, dynamic.allocations(settings), count, run)[0]

    def billed_draws(
        self, settings: pd.DataFrame, tariff: Tariff, count: int
    ) -> tuple[Floats, Floats]:
        """Implements `ReleasesMachines`."""
        seconds, workers = self._simulate(settings, dynamic.allocations(settings, tariff), count)
        seconds += tariff.startup[:, None]
        throughout = tariff.billed(seconds)
        driver = settings["driver_machines"].to_numpy()[:, None] * throughout
        average = (workers + driver) / self.machines(settings)[:, None]
        return seconds, np.where(np.isnan(workers), throughout, average)

    def interrupted_draws(
        self, settings: pd.DataFrame, leases: Sequence[Leases], count: int
    ) -> Floats:
        """Implements `HasDriver`."""
        if any(dynamic.allocations(settings)):
            raise InputError(
                "Dynamic allocation cannot be forecast on interruptible machines. Give `executors` "
                "without min_executors and max_executors, or plan for on-demand machines."
            )
        rentals = map(Rental, settings["executors_per_machine"].astype(int), leases)
        return self._seconds(list(zip(clusters_of(settings), rentals, strict=True)), count, 0)[0]

    def packed(self, wanted: Table, machine_types: pd.DataFrame) -> Table:
        """Implements `PacksMachines`."""
        return pack(wanted, self._read(wanted), machine_types)

    def workers(self, settings: pd.DataFrame) -> Floats:
        return np.asarray(np.ceil(settings["executors"] / settings["executors_per_machine"]), float)

    def machines(self, settings: pd.DataFrame) -> Floats:
        return np.asarray(self.workers(settings) + settings["driver_machines"], float)

    def alternatives(self, wanted: Table, memory: float | None) -> Table:
        """The plans that Spark would run."""
        if memory is not None:
            raise InputError(
                "memory: this applies only to task fits. For Spark, give executor_memory."
            )
        refusals = np.array(self._refusals(self._read(wanted)))
        refused = refusals[refusals != ""]
        if len(refused) == len(refusals):
            raise InputError(f"Spark would run none of these plans. In the last, {refused[-1]}.")
        if len(refused):
            plans = counted(len(refused), "plan")
            warn(f"Left out {plans} that Spark would not run. In the first, {refused[0]}.")
        return wanted.take(np.flatnonzero(refusals == ""), {})

    def details(self, settings: pd.DataFrame) -> pd.DataFrame:
        """The cluster in full, the machines that are paid for, and any chance of spilling."""
        cores = settings["cores"]
        details: dict[str, Any] = {
            "executors": settings["executors"].to_numpy(int),
            "cores": cores.to_numpy(int if (cores % 1 == 0).all() else float),
            "machines": self.machines(settings),
        }
        if settings["sized"].any():
            details["p_spill"] = [
                self.new_runs.spill_chance(c).max() for c in clusters_of(settings)
            ]
        return pd.DataFrame(details)

    def _read(self, table: Table) -> pd.DataFrame:
        if not any(map(table.find, (*TIMED, *dynamic.NAMES))):
            table.require("executors")
        runs, columns = self.app.runs, {}
        for name, usual in {**{name: runs[name][0] for name in TIMED}, **PRICED}.items():
            given = np.full(len(table.frame), np.nan)
            if name == "executor_memory" and table.find(name):
                given = _memory(table)
            elif table.find(name):
                whole = name not in ("input_scale", "driver_machines")
                given = table.numbers(name, minimum=int(whole), whole=whole, blank=True)
            columns[name] = np.where(np.isnan(given), usual, given)
        settings = pd.DataFrame(columns).assign(
            task_cores=runs["task_cores"][0],
            # The largest cluster shows best how many executors a host takes.
            executors_per_host=runs["executors_per_host"].iloc[runs["executors"].argmax()],
            sized=any(map(table.find, ("shuffle_partitions", "executor_memory"))),
        )
        settings = dynamic.with_allocation(table, settings)
        self._check(table, settings)
        return settings

    def _check(self, table: Table, settings: pd.DataFrame) -> None:
        scale, partitions = settings["input_scale"], settings["shuffle_partitions"]
        if (extreme := ~scale.between(1 / MAX_SCALE, MAX_SCALE).to_numpy()).any():
            expected = f"a number from {1 / MAX_SCALE} to {MAX_SCALE:,}"
            raise table.reject(int(extreme.argmax()), "input_scale", expected)
        if (extreme := (partitions > MAX_GROWN_TASKS).to_numpy()).any() and table.find(
            "shuffle_partitions"
        ):
            raise table.reject(
                int(extreme.argmax()), "shuffle_partitions", f"at most {MAX_GROWN_TASKS:,}"
            )
        slots = settings["executors"] * np.maximum(settings["cores"] / settings["task_cores"], 1)
        if (slots > MAX_SLOTS).any():
            place = table.place(int(slots.argmax()))
            raise InputError(f"{place}: the cluster is over the limit of {MAX_SLOTS:,} slots.")
        largest = clusters_of(settings.iloc[[int(slots.argmax())]])[0]
        largest = largest._replace(input_scale=scale.max(), shuffle_partitions=partitions.max())
        if self._tasks(largest) > MAX_GROWN_TASKS:
            raise InputError(
                f"{table.name}: with input_scale={largest.input_scale:g} and shuffle_partitions="
                f"{largest.shuffle_partitions:.0f} the job would have over {MAX_GROWN_TASKS:,} "
                "tasks, which is the limit."
            )
        if table.find("executor_memory") and not self.app.cells["measured"].any():
            raise InputError(
                "executor_memory: this fit has no Task Metrics, so it cannot tell what memory "
                "changes. Leave the setting out, or fit logs that have them."
            )
        unused = not self.app.stages["partitioned"].any()
        if unused and (partitions != self.app.runs["shuffle_partitions"][0]).any():
            raise InputError(
                "shuffle_partitions: no stage in the first log takes its number of tasks from "
                "spark.sql.shuffle.partitions or spark.default.parallelism, so this setting would "
                "change nothing. Leave it out."
            )

    def _refusals(self, settings: pd.DataFrame) -> list[str]:
        first, clusters = self.new_runs.templates[0], clusters_of(settings)
        why = {c: c.refusal(self.app, self.new_runs.task_counts(first, c)) for c in set(clusters)}
        barrier = bool(self.app.stages["barrier"].any())
        return [
            why[cluster] or dynamic.refusal(allocation, cluster.executors, barrier=barrier)
            for cluster, allocation in zip(clusters, dynamic.allocations(settings), strict=True)
        ]

    def _new_spill(self, cluster: Cluster) -> str:
        """The warning, if a stage that spilled in no log may do so on this cluster."""
        never = (self.app.cells.groupby("stage")["spilled"].max() <= FEW).to_numpy()
        chance = never * self.new_runs.spill_chance(cluster)
        if chance.max() < SPILL_WARNING:
            return ""
        return (
            f"Stage {self.app.stages['id'][chance.argmax()]} may spill to disk, with a chance of "
            f"{chance.max():.0%}, and did not in the logs. More executor_memory, or less data for "
            "each task, makes that less likely"
        )

    def _simulate(
        self,
        settings: pd.DataFrame,
        allocations: Sequence[Allocation | None],
        count: int,
        run: int = 0,
    ) -> tuple[Floats, Floats]:
        """As `_seconds`. Rows that differ only in their price are simulated once."""
        plans = list(zip(clusters_of(settings), allocations, strict=True))
        distinct = {plan: place for place, plan in enumerate(dict.fromkeys(plans))}
        seconds, billed = self._seconds(list(distinct), count, run)
        rows = [distinct[plan] for plan in plans]
        return seconds[rows], billed[rows]

    def _seconds(
        self, plans: Sequence[tuple[Cluster, Rental | Allocation | None]], count: int, run: int
    ) -> tuple[Floats, Floats]:
        """The seconds as plan × draw, and the workers' billed seconds, or NaN if they all stay.

        A plan that is given up in any draw is infinite in all.
        """
        affordable = [max(MIN_DRAWS, SCHEDULED_TASKS // self._tasks(c)) for c, _ in plans]
        seconds, billed = np.full((2, len(plans), count), np.nan)
        given_up = np.zeros(len(plans), bool)

        def schedule(job: tuple[Template, Ints]) -> None:
            batch = self.new_runs.draw(*job, run)
            for row, (cluster, terms) in enumerate(plans):
                if batch.draws[0] >= affordable[row] or given_up[row]:
                    continue
                if isinstance(terms, Allocation):
                    end, billed[row, batch.draws] = self.new_runs.allocate(batch, cluster, terms)
                else:
                    end = self.new_runs.schedule(batch, cluster, terms).end
                seconds[row, batch.draws] = end
                if np.isinf(end).any():
                    given_up[row] = True

        in_threads(schedule, list(self.new_runs.batches(count)))
        too_costly = np.arange(count) >= np.array(affordable)[:, None]
        seconds[too_costly] = billed[too_costly] = np.nan
        seconds[given_up] = np.inf
        return seconds, billed

    def _tasks(self, cluster: Cluster) -> int:
        """The most tasks that a run on this cluster may have."""
        return max(
            int(self.new_runs.task_counts(template, cluster, COUNT_NODES[-1]).sum())
            for template in self.new_runs.templates
        )


def _memory(table: Table) -> Floats:
    """The column `executor_memory` in bytes, with NaN for blanks."""
    text = table.text("executor_memory", blank=True)
    memory = np.array([spark_bytes(size, plain=1) for size in text])
    if (invalid := (text != "") & ~((memory >= MIN_MEMORY) & (memory <= MAX_MEMORY))).any():
        expected = "a size such as 4g or 512m, or a number of bytes. Spark needs at least 450m"
        raise table.reject(int(invalid.argmax()), "executor_memory", expected)
    return memory
