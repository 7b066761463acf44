"""Draws of a new run of a pipeline: the template's tasks, changed as the model says, and scheduled.

    hold = template's hold · slowdown(load) · exp(run + process + jitter) · (1 + retried share)
           + handover

The load is itself a result of the schedule, so it is found by simulating a typical run first.
"""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.pipeline.occupancy import load
from forerun.inference.fits.draws import flatten
from forerun.inference.forecasts import run_name
from forerun.inference.pipeline.job import Cluster, Job
from forerun.inference.pipeline.stored import stored_pipeline, stored_table
from forerun.inference.seeds import stream
from forerun.inference.simulate import Leases, Schedule
from forerun.models.pipeline.observations import mean_by_process

MIN_DRAWS, MAX_DRAWS, SCHEDULED_TASKS = 50, 1_000, 2_000_000  # the last is over all the draws
LOAD_ROUNDS = 2
WASTED_SHARE = 0.5  # of its task's time that a failed attempt takes, where no trace shows it
# The standard deviation of the schedule's error in log time, for each log ratio of a cluster's
# cores or a run's samples to the nearest trace's. It stands for limits that no trace reached.
EXTRAPOLATION_SD = 0.04


class NewRuns:
    def __init__(self, idata: xr.DataTree, seed: int):
        self.pipeline, self.seed = stored_pipeline(idata), seed
        self.processes = stored_table(idata, "processes")
        self.extrapolation_sd = np.asarray(idata["traces"].attrs["extrapolation_sd"]).item()
        posterior = idata["posterior"].to_dataset()
        total = posterior.sizes["chain"] * posterior.sizes["draw"]
        chosen = np.resize(np.random.default_rng(0).permutation(total), MAX_DRAWS)
        self.draws = {str(name): flatten(values)[chosen] for name, values in posterior.items()}

    @cached_property
    def template(self) -> Job:
        return Job.of(self.pipeline)

    @cached_property
    def measured_cluster(self) -> Cluster:
        return Cluster.of(self.pipeline.traces.iloc[0])

    def affordable(self, job: Job) -> int:
        return int(np.clip(SCHEDULED_TASKS // len(job.tasks), MIN_DRAWS, MAX_DRAWS))

    def typical_run(self, job: Job, cluster: Cluster, factor: Floats | float = 1) -> Schedule:
        """One run with no noise, in which each task takes `factor` times as long as it did."""
        process, handover = job.tasks["process"].to_numpy(), np.median(self.draws["handover"])
        usual = np.exp(np.median(self.draws["level"], axis=0))[process]
        hold = np.where(job.tasks["hold"].isna(), usual, job.tasks["hold"]) * factor
        hold += job.tasks["wasted"].to_numpy() + handover
        delay = np.maximum(np.median(self.draws["process_delay"], axis=0)[process] - handover, 0)
        return job.run(cluster, hold[None], delay[None])

    def replay(self, trace: int) -> Schedule:
        """A trace on its cluster, with the times that its tasks took."""
        job = Job.of(self.pipeline, trace)
        was_run = 1.0 - job.tasks["cached"].to_numpy()
        return self.typical_run(job, Cluster.of(self.pipeline.traces.iloc[trace]), was_run)

    def slowdown(self, job: Job, cluster: Cluster) -> Floats:
        """Each process's time over the template's, as draw × process."""
        share, power = self.draws["slowed_share"], self.draws["load_power"][:, None]
        factor = np.ones_like(share)
        for _ in range(LOAD_ROUNDS):
            typical = np.median(factor, axis=0)[job.tasks["process"]]
            relative = np.nan_to_num(self._load(job, cluster, typical) / self._measured_load, nan=1)
            factor = 1 + share * (relative**power - 1)
        return factor

    def _load(self, job: Job, cluster: Cluster, factor: Floats | float) -> Floats:
        schedule = self.typical_run(job, cluster, factor)
        by_process = mean_by_process(job.tasks, load(schedule.start[0], schedule.finish[0]))
        return np.asarray(by_process.reindex(self.processes.index))

    @cached_property
    def _measured_load(self) -> Floats:
        """As simulated, so that the simulation's own bias cancels."""
        return self._load(self.template, self.measured_cluster, 1)

    def seconds(
        self,
        job: Job,
        cluster: Cluster,
        count: int,
        run: int = 0,
        leases: Leases | None = None,
        factor: Floats | float = 1,
    ) -> Floats:
        """The whole run's, for each draw. `factor` multiplies the tasks' times."""
        hold, delay = self.durations(job, cluster, count, run, factor)
        return job.run(cluster, hold, delay, leases).end * self.schedule_error(job, cluster, count)

    def durations(
        self, job: Job, cluster: Cluster, count: int, run: int = 0, factor: Floats | float = 1
    ) -> tuple[Floats, Floats]:
        """The holds and the delays that `Job.run` takes, as draw × task."""
        hold, delay = self._task_seconds(job, count, run)
        hold *= self.slowdown(job, cluster)[:count, job.tasks["process"]] * factor
        handover = self.draws["handover"][:count, None]
        return hold + handover, np.maximum(delay - handover, 0)

    def _task_seconds(self, job: Job, count: int, run: int) -> tuple[Floats, Floats]:
        """The holds, before any slowdown, and the delays, as draw × task."""
        p = {name: values[:count].reshape(count, -1) for name, values in self.draws.items()}
        process, shape = job.tasks["process"].to_numpy(), (count, len(job.tasks))

        def rng(name: str) -> np.random.Generator:
            return stream(self.seed, name, *run_name(run))

        # The template has noise of its own, which is known only for the run as a whole.
        effect = p["run_sd"] * (rng("run").standard_normal((count, 1)) - p["run_offset"][:, :1])
        effect = effect + 2**0.5 * p["process_sd"] * rng("process").standard_normal(
            p["level"].shape
        )
        jitter = rng("jitter").standard_normal(shape)
        hold = job.tasks["hold"].to_numpy() * np.exp(p["jitter"] * (jitter - p["jitter"] / 2))
        cut_short = job.tasks["hold"].isna().to_numpy()
        level, spread = (p[name][:, process[cut_short]] for name in ("level", "process_spread"))
        hold[:, cut_short] = np.exp(level + spread * jitter[:, cut_short])
        hold *= np.exp(effect)[:, process]

        chance = p["retry_chance"][:, process].clip(1e-12, 0.9)
        retries = np.floor(np.log(rng("retry").random(shape)) / np.log(chance))  # geometric
        hold *= 1 + retries * self._wasted_share[process]
        waits = rng("delay").gamma(p["wait_shape"], 1 / p["wait_shape"], shape)
        return hold, waits * p["process_delay"][:, process]

    @cached_property
    def _wasted_share(self) -> Floats:
        tasks = self.pipeline.tasks
        expected = (tasks["retries"] * tasks["hold"]).groupby(tasks["process"]).sum()
        share = tasks.groupby("process")["wasted"].sum() / expected.where(expected > 0)
        return share.fillna(WASTED_SHARE).to_numpy()

    def schedule_error(self, job: Job, cluster: Cluster, count: int) -> Floats:
        """On average, half of what the nearest trace's replay missed carries over."""
        traces = self.pipeline.traces.dropna(subset="seconds")
        cores = traces["machines"].fillna(1) * traces["cores"]
        distance = np.abs(np.log(cluster.machines * cluster.cores / cores.to_numpy()))
        nearest = traces.iloc[distance.argmin()]
        missed = 0 if nearest["defect"] else np.log(nearest["seconds"] / nearest["replayed"])
        growth = np.log(len(job.tasks) / len(self.template.tasks))
        sd = self.extrapolation_sd * np.hypot(distance.min(), growth)
        carried, beyond, sampling = stream(self.seed, "schedule").standard_normal((count, 3)).T
        error = missed * (1 + carried) / 2 + sd * beyond + self._sampling_sd(job) * sampling
        return np.asarray(np.exp(error))

    def _sampling_sd(self, job: Job) -> float:
        """Of the total work, since other samples would differ from those that are repeated."""
        tasks = self.template.tasks
        if len(job.tasks) == len(tasks):
            return 0.0
        work: pd.Series[float] = (tasks["hold"] * tasks["cpus"]).groupby(tasks["sample"]).sum()
        samples = work[work.index >= 0]
        ratio = (job.tasks["sample"] >= 0).sum() / (tasks["sample"] >= 0).sum()
        variance = samples.var(ddof=0) * len(samples) * (ratio + ratio**2)
        return float(np.sqrt(variance) / (work.sum() + (ratio - 1) * samples.sum()))
