"""The `cpus`, `memory` and `time` to request for each process, and what they would change."""

from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, first_few, quoted, warn
from forerun.data.settings import Settings, as_table
from forerun.inference.forecasts import LEVEL, check_risk, summarise, warn_of_extrapolation
from forerun.inference.pipeline.forecast import PipelineForecaster
from forerun.inference.pipeline.job import Cluster, Job
from forerun.inference.pipeline.new_runs import WASTED_SHARE, NewRuns
from forerun.inference.pipeline.stored import stored_table
from forerun.inference.seeds import stream
from forerun.models.pipeline.observations import OUTCOMES, needs

TIME_SHARE = 0.2  # of the risk. A generous time limit costs much less than spare memory does
CPU_QUANTILE, CPU_SLACK = 0.9, 0.15  # cores that are so nearly enough are not rounded up
MIN_SECONDS, MIN_BYTES = 300.0, 100 * 2**20  # which leave room for staging and for a container
EXCESSES = np.geomspace(1e-4, 1e3, 200)  # at which the tail's survival function is worked out


def recommend(
    idata: xr.DataTree, seed: int, settings: Settings | None, risk: float
) -> pd.DataFrame:
    """A row for each process. Its `attrs` hold the risk, and what `_saving` returns.

    `settings` are those of one run, which by default is the template's.
    """
    check_risk(risk)
    new_runs = NewRuns(idata, seed)
    job, cluster = new_runs.template, None
    if settings is not None:
        forecaster = PipelineForecaster(new_runs)
        rows = forecaster.settings(as_table(settings, forecaster.names))
        if len(rows) > 1:
            raise InputError(f"Found {len(rows)} rows of settings. Requests are for one cluster.")
        warn_of_extrapolation(forecaster, rows)
        job, cluster = job.with_samples(int(rows["samples"][0])), Cluster.of(rows.iloc[0])
    elif new_runs.pipeline.has_times:
        cluster = new_runs.measured_cluster

    found = _requests(idata, new_runs, risk)
    if cluster is not None:
        # Smaller requests let more tasks run together, which may slow them.
        slowdown = new_runs.slowdown(_with_requests(job, found, cluster), cluster)
        found["seconds"] *= np.maximum(np.quantile(slowdown, 1 - TIME_SHARE * risk, axis=0), 1)
        # A request that no machine can meet would wait for ever.
        too_large = found["memory_bytes"] > (cluster.memory or np.inf)
        found.loc[too_large, "memory_bytes"] = cluster.memory
        if names := list(map(quoted, found["process"][too_large])):
            warn(f"The memory for {first_few(names)} is cut to a machine's, which raises its risk.")
    found["seconds"] = np.maximum(found["seconds"], MIN_SECONDS)
    found.attrs.update(_saving(new_runs, job, cluster, found, risk), risk=risk)
    return found


def _requests(idata: xr.DataTree, new_runs: NewRuns, risk: float) -> pd.DataFrame:
    tasks, draws = new_runs.pipeline.tasks, new_runs.draws
    found = pd.DataFrame(np.nan, new_runs.processes.index, list(OUTCOMES))
    risks, needed = [TIME_SHARE * risk, (1 - TIME_SHARE) * risk], needs(tasks).groupby("process")
    for tail in stored_table(idata, "tails").to_dict("records"):
        process, outcome = int(tail["process"]), int(tail["outcome"])
        beyond = (tail["above"] + 1) / (tail["count"] + 1)  # the chance of passing the threshold
        if risks[outcome] >= beyond:
            value = needed.get_group(process)[OUTCOMES[outcome]].quantile(1 - risks[outcome])
        else:
            scale = draws["tail_scale"][:, process, outcome]
            survival = beyond * np.exp(-EXCESSES[:, None] / scale).mean(axis=1)
            value = tail["threshold"] * (1 + np.interp(-risks[outcome], -survival, EXCESSES))
        found.iloc[process, outcome] = value

    cpus = _cpus(tasks)
    # Times also vary from run to run, and would at worst stretch as far as fewer cores allow.
    sd = np.sqrt(np.mean(sum(draws[name] ** 2 for name in ("run_sd", "process_sd", "jitter"))))
    headroom = np.exp(NormalDist().inv_cdf(1 - risks[0]) * sd)
    stretch = 1 + pd.Series(_most_stretch(tasks, cpus)).groupby(tasks["process"]).max()
    return pd.DataFrame(
        {
            "process": new_runs.pipeline.processes,
            "cpus": cpus,
            "memory_bytes": np.maximum(found["memory"], MIN_BYTES),
            "seconds": found["time"] * headroom * stretch,
        }
    )


def _cpus(tasks: pd.DataFrame) -> "pd.Series[float]":
    """What nearly all the tasks used on average, but never more than they had."""
    used = (
        tasks["cpu_use"].where(tasks["finished"]).groupby(tasks["process"]).quantile(CPU_QUANTILE)
    )
    had = tasks["cpus"].groupby(tasks["process"]).max()
    return pd.Series(np.fmin(np.maximum(np.ceil(used - CPU_SLACK), 1), had))


def _most_stretch(tasks: pd.DataFrame, cpus: "pd.Series[float]") -> Floats:
    """The share by which each task grows on fewer cores, if it used all it had in bursts."""
    had, has = tasks["cpus"].to_numpy(), cpus.to_numpy()[tasks["process"]]
    in_bursts = np.clip((tasks["cpu_use"].to_numpy() - 1) / np.maximum(had - 1, 1), 0, 1)
    return np.asarray(np.nan_to_num(in_bursts * np.maximum(had / has - 1, 0)))


def _saving(
    new_runs: NewRuns, job: Job, cluster: Cluster | None, new: pd.DataFrame, risk: float
) -> dict[str, Any]:
    """For "before" and "after" the change, the `cpu_hours` and `gib_hours` that one run reserves.

    If the traces have times and requests, each also has the forecast of the whole run.
    """
    before, after = job.tasks, _with_requests(job, new, cluster).tasks
    count = new_runs.affordable(job)
    rng = stream(new_runs.seed, "requests")
    factor = 1 + rng.random((count, 1)) * _most_stretch(before, new["cpus"])
    factor = factor * (1 + WASTED_SHARE * (rng.random(factor.shape) < risk))
    hours = [before["hold"] / 3600, before["hold"] * factor.mean(axis=0) / 3600]
    known = new_runs.pipeline.template[["cpus", "memory"]].notna().any().to_numpy()
    reserved = pd.DataFrame(
        [
            np.where(known, [(t["cpus"] * h).sum(), (t["memory"] * h).sum() / 2**30], np.nan)
            for t, h in zip([before, after], hours, strict=True)
        ],
        ["before", "after"],
        ["cpu_hours", "gib_hours"],
    )
    if cluster is not None and known.all():
        seconds = [
            new_runs.seconds(job, cluster, count),
            new_runs.seconds(replace(job, tasks=after), cluster, count, factor=factor),
        ]
        reserved = reserved.join(summarise(np.array(seconds), LEVEL).set_axis(reserved.index))
    return {str(when): row for when, row in reserved.to_dict("index").items()}


def _with_requests(job: Job, new: pd.DataFrame, cluster: Cluster | None) -> Job:
    """A request is cut to the size of a machine."""
    asked = new.iloc[job.tasks["process"]].reset_index(drop=True)
    cpus = asked["cpus"].fillna(job.tasks["cpus"])
    memory = asked["memory_bytes"].fillna(job.tasks["memory"])
    if cluster is not None:
        cpus, memory = cpus.clip(upper=cluster.cores), memory.clip(upper=cluster.memory or None)
    return replace(job, tasks=job.tasks.assign(cpus=cpus, memory=memory))
