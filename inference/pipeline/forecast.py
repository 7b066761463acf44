"""A pipeline fit as a source of the whole run's time, on any cluster and for any samples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, counted, quoted, warn
from forerun.data.pipeline.reader import MAX_CORES, MAX_MACHINES, UNKNOWN_SIZE, node_memory
from forerun.data.tables import Table
from forerun.inference.forecasts import outside_range
from forerun.inference.parallel import in_threads
from forerun.inference.pipeline.job import Cluster, Job
from forerun.inference.pipeline.new_runs import NewRuns
from forerun.inference.simulate import Leases

MAX_TASKS, MAX_SLOTS = 500_000, 1_000_000
QUEUE_MATTERS = 1.1  # a forecast warns if the queue makes a run this much longer
GIB = 2**30


class PipelineForecaster:
    """Implements `Forecaster`. A setting that is left out is as in the template."""

    names = (*Cluster._fields, "samples")

    def __init__(self, new_runs: NewRuns):
        self.new_runs, self.pipeline = new_runs, new_runs.pipeline
        if not self.pipeline.has_times:
            raise InputError(
                "This fit can only recommend requests: all the tasks of its traces were cached, or "
                "they lack the fields submit, start and complete."
            )
        self.size = new_runs.affordable(new_runs.template)

    def settings(self, table: Table) -> pd.DataFrame:
        settings = self._read(table)
        for row, refusal in enumerate(self._refusals(settings)):
            if refusal:
                raise InputError(f"{table.place(row)}: the pipeline cannot run, since {refusal}.")
        return settings

    def outside(self, settings: pd.DataFrame) -> pd.DataFrame:
        measured = self.pipeline.traces.assign(samples=self.pipeline.samples)
        found = {name: outside_range(name, settings[name], measured[name]) for name in self.names}
        in_gib = [(frame["memory"] / GIB).round(1) for frame in (settings, measured)]
        found["memory"] = outside_range("memory (GiB)", *in_gib)
        usual = measured.iloc[0]
        if not usual["is_size_known"]:
            is_inferred = settings[["cores", "memory"]].eq(usual[["cores", "memory"]]).any(axis=1)
            is_busier = (settings["machines"] < usual["machines"]) | (
                settings["samples"] > usual["samples"]
            )
            found["cores"] = found["cores"].mask(is_inferred & is_busier, UNKNOWN_SIZE)
        message = f"The trace's queue_size={usual['queue_size']:g} limits this run"
        is_bound = [self._queue_binds(row) for _, row in settings.iterrows()]
        found["queue_size"] = found["queue_size"].mask(pd.Series(is_bound, settings.index), message)
        return pd.DataFrame(found)

    def _queue_binds(self, row: "pd.Series[float]") -> bool:
        """Whether the template's queue slows a cluster that is larger than the template's."""
        usual, cluster = self.new_runs.measured_cluster, Cluster.of(row)
        is_larger = cluster.machines * cluster.cores > usual.machines * usual.cores
        if not is_larger or cluster.queue_size != usual.queue_size or np.isinf(usual.queue_size):
            return False
        job = self.new_runs.template.with_samples(int(row["samples"]))
        limited, free = (
            self.new_runs.typical_run(job, each).end.item()
            for each in (cluster, cluster._replace(queue_size=np.inf))
        )
        return bool(limited > QUEUE_MATTERS * free)

    def draws(self, settings: pd.DataFrame, count: int, run: int = 0) -> Floats:
        return self._seconds(settings, [None] * len(settings), count, run)

    def interrupted_draws(
        self, settings: pd.DataFrame, leases: Sequence[Leases], count: int
    ) -> Floats:
        """Implements `HasDriver`. A lost machine's running tasks start again elsewhere."""
        return self._seconds(settings, leases, count, run=0)

    def workers(self, settings: pd.DataFrame) -> Floats:
        return self.machines(settings)

    def machines(self, settings: pd.DataFrame) -> Floats:
        if settings["machines"].isna().any():
            raise InputError("A price needs the number of machines. Fit again with --machines.")
        return settings["machines"].to_numpy(float)

    def alternatives(self, wanted: Table, memory: float | None) -> Table:
        """The plans on whose machines every task fits."""
        if memory is not None:
            raise InputError("memory: for a pipeline this is a setting, as in memory=64GB,128GB.")
        refusals = np.array(self._refusals(self._read(wanted)))
        refused = refusals[refusals != ""]
        if len(refused) == len(refusals):
            raise InputError(f"The pipeline can run on none of these plans: {refused[-1]}.")
        if len(refused):
            warn(f"Left out {counted(len(refused), 'plan')}. In the first, {refused[0]}.")
        return wanted.take(np.flatnonzero(refusals == ""), {})

    def _read(self, table: Table) -> pd.DataFrame:
        if not any(map(table.find, self.names)):
            table.require("machines")
        usual = {**self.pipeline.traces.iloc[0], "samples": self.pipeline.samples}
        if np.isnan(usual["machines"]) and table.find("machines"):
            needed = ["cores", "memory"] if usual["memory"] else ["cores"]
            if not all(map(table.find, needed)):
                raise InputError(
                    "machines: this fit does not know how many the trace ran on, nor so their "
                    f"size. Fit again with --machines, or give {' and '.join(needed)} too."
                )
        if table.find("memory") and not usual["memory"]:
            raise InputError("memory: the traces lack the tasks' requests, so it limits nothing.")
        if table.find("samples") and not usual["samples"]:
            raise InputError("samples: no process of this pipeline ran more than one task.")
        limits = {"machines": MAX_MACHINES, "cores": MAX_CORES, "queue_size": MAX_TASKS}
        per_sample = (self.pipeline.template["sample"] >= 0).sum() / max(usual["samples"], 1)
        limits["samples"] = int(MAX_TASKS / max(per_sample, 1))
        settings = pd.DataFrame({name: usual[name] for name in self.names}, range(len(table.frame)))
        for name in filter(table.find, self.names):
            if name == "memory":
                sizes = table.text(name, blank=True)
                given = np.array([node_memory(size) if size else np.nan for size in sizes])
            else:
                given = table.numbers(name, minimum=1, whole=True, blank=True)
                if (large := given > limits[name]).any():
                    raise table.reject(int(large.argmax()), name, f"at most {limits[name]:,}")
            settings[name] = np.where(np.isnan(given), usual[name], given)
        if (large := (settings["machines"] * settings["cores"]).to_numpy() > MAX_SLOTS).any():
            raise table.reject(
                int(large.argmax()), "machines", f"at most {MAX_SLOTS:,} cores in all"
            )
        return settings

    def _refusals(self, settings: pd.DataFrame) -> list[str]:
        tasks, names = self.new_runs.template.tasks, self.pipeline.processes
        widest, largest = (tasks.iloc[int(tasks[need].argmax())] for need in ("cpus", "memory"))
        refusals = []
        for cores, memory in settings[["cores", "memory"]].to_numpy():
            if widest["cpus"] > cores:
                task, asked, has = widest, f"{widest['cpus']:g} cores", f"{cores:g}"
            elif largest["memory"] > memory:
                task, asked = largest, f"{largest['memory'] / GIB:.3g} GiB"
                has = f"{memory / GIB:.3g} GiB"
            else:
                refusals.append("")
                continue
            name = quoted(names[int(task["process"])])
            refusals.append(f"{name} asks for {asked}, and a machine has {has}")
        return refusals

    def _seconds(
        self, settings: pd.DataFrame, leases: Sequence[Leases | None], count: int, run: int
    ) -> Floats:
        seconds = np.full((len(settings), count), np.nan)
        jobs: dict[float, Job] = {
            samples: self.new_runs.template.with_samples(int(samples))
            for samples in settings["samples"].unique()
        }

        def simulate(row: int) -> None:
            job, cluster = jobs[settings["samples"].iloc[row]], Cluster.of(settings.iloc[row])
            drawn = min(count, self.new_runs.affordable(job))
            seconds[row, :drawn] = self.new_runs.seconds(job, cluster, drawn, run, leases[row])

        in_threads(simulate, range(len(settings)))
        return seconds
