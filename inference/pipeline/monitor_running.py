"""When a running pipeline will end, given the tasks that have ended.

A fit keeps no tags, and a trace has no row for a task that is running. So a process's finished
tasks are taken to be those that finish first in a typical run on this cluster. Those that are then
ready take up the room that the finished ones left, for as long as it has been free.
"""

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import first_few, quoted, warn
from forerun.inference.monitoring.result import (
    RUNNING,
    Criteria,
    RunCheck,
    remaining_stages,
    run_check,
)
from forerun.inference.monitoring.updating import Observed, level_shifts, outlasting
from forerun.inference.pipeline.job import Job
from forerun.inference.pipeline.monitor_trace import NewTrace
from forerun.inference.pipeline.new_runs import NewRuns
from forerun.inference.seeds import stream

MIN_TASK_SD, MIN_SECONDS = 0.1, 0.001
MAX_OVERDUE = 1.0  # standard deviations, for a task whose start is only inferred
PAIRING_SHARE = 0.5  # of a process's spread, by which a task may differ from its stand-in


def check_running(new_runs: NewRuns, trace: NewTrace, criteria: Criteria) -> RunCheck:
    job, cluster, now = trace.job, trace.cluster, trace.seconds
    count, rng = new_runs.affordable(job), stream(new_runs.seed, "running")
    if len(unknown := trace.tasks["process"][trace.tasks["position"] < 0].unique()):
        warn(
            f"{trace.name}: the fit has no process {first_few([quoted(p) for p in unknown])}. The "
            "forecast covers only the fit's processes, and may be too short."
        )
    hold, delay = new_runs.durations(job, cluster, count)
    typical = job.run(cluster, np.median(hold, axis=0)[None], np.median(delay, axis=0)[None])
    paired = _paired(trace, typical.finish[0])
    done = paired["end"].notna().to_numpy()
    fitted, process = np.unique(job.tasks["process"], return_inverse=True)

    log_hold = np.log(hold.clip(MIN_SECONDS))
    levels = np.column_stack([log_hold[:, process == p].mean(axis=1) for p in range(len(fitted))])
    relative = (log_hold - levels[:, process]).mean(axis=0)
    handover = np.median(new_runs.draws["handover"])
    residual = np.log((paired["hold"] + paired["wasted"] + handover).clip(MIN_SECONDS)) - relative
    by_process = residual.mask(paired["cached"].eq(True)).groupby(process)
    spread = pd.Series(relative).groupby(process).std().fillna(0).to_numpy()
    spread = np.maximum(PAIRING_SHARE * spread, MIN_TASK_SD)
    variance = spread**2 / by_process.count().clip(lower=1).to_numpy()
    observed = Observed(by_process.mean().to_numpy(), variance)
    shifts = level_shifts(levels, observed, rng)
    hold = hold * np.exp(shifts)[:, process]

    start = _inferred_starts(trace, paired, typical.start[0])
    running = ~np.isnan(start)
    usual = np.exp((levels + shifts)[:, process[running]] + relative[running])
    scale = spread[process[running]]
    # Room that has been free for far longer than a task takes was never really open to it.
    elapsed = np.minimum(now - start[running], usual * np.exp(MAX_OVERDUE * scale))
    hold[:, running] = outlasting(usual, scale, elapsed, rng) - elapsed
    delay[:, running] = 0

    finish = np.tile(paired["end"].to_numpy(float), (count, 1))
    total = np.full(count, now)
    if len(left := np.concatenate([np.flatnonzero(running), np.flatnonzero(~running & ~done)])):
        schedule = _only(job, left).run(cluster, hold[:, left], delay[:, left])
        error = new_runs.schedule_error(job, cluster, count)[:, None]
        finish[:, left] = now + schedule.finish * error
        total = finish[:, left].max(axis=1)
    ends = np.column_stack([finish[:, process == p].max(axis=1) for p in range(len(fitted))])
    tasks = np.bincount(process)
    ended, begun = (np.bincount(process[x], minlength=len(tasks)) for x in (done, done | running))
    names = [new_runs.pipeline.processes[position] for position in fitted]
    stages = pd.DataFrame({"stage": names}).join(remaining_stages(tasks, ended, begun, ends))
    stages["pace"] = np.exp(observed.level - levels.mean(axis=0))
    return run_check(RUNNING, now, total, stages, criteria)


def _paired(trace: NewTrace, typical_finish: Floats) -> pd.DataFrame:
    """For each task of the job, the finished task of the trace that stands for it, or NaN."""
    process = trace.job.tasks["process"]
    turn = pd.Series(typical_finish).groupby(process).rank(method="first").astype(int) - 1
    ended = trace.tasks[trace.tasks["finished"]].fillna({"end": 0})
    ended = ended.assign(turn=ended.groupby("position").cumcount()).set_index(["position", "turn"])
    wanted = pd.MultiIndex.from_arrays([process, turn])
    return (
        ended[["start", "end", "hold", "wasted", "cached"]].reindex(wanted).reset_index(drop=True)
    )


def _ready_times(job: Job, end: Floats) -> Floats:
    """When all that each task waits for had ended, which is infinite if it has not."""
    end, process = np.nan_to_num(end, nan=np.inf), job.tasks["process"].to_numpy()
    ready = np.zeros(len(end))
    np.maximum.at(ready, job.edges[:, 1], end[job.edges[:, 0]])
    for before, after in job.barriers:
        last = end[process == before].max(initial=0)
        ready[process == after] = np.maximum(ready[process == after], last)
    return ready


def _inferred_starts(trace: NewTrace, paired: pd.DataFrame, typical_start: Floats) -> Floats:
    """When each task that must be running now began, and NaN for the others."""
    job, cluster, end = trace.job, trace.cluster, paired["end"].to_numpy(float)
    needs = np.column_stack([np.ceil(job.tasks["cpus"]), job.tasks["memory"], np.ones(len(end))])
    ready = _ready_times(job, end)
    waiting = np.flatnonzero(np.isnan(end) & (ready < np.inf))
    free = np.tile([cluster.cores, cluster.memory or np.inf], (cluster.machines, 1)).astype(float)
    running: list[int] = []
    for task in waiting[np.argsort(typical_start[waiting], kind="stable")]:
        roomy = np.flatnonzero((free >= needs[task, :2]).all(axis=1))
        if len(roomy) and len(running) < cluster.queue_size:
            free[roomy[0]] -= needs[task, :2]
            running.append(task)

    # What the finished tasks held, in each interval between their starts and ends.
    ran = np.flatnonzero(paired["start"].notna() & paired["cached"].eq(False))
    times = np.concatenate([[0], paired["start"].to_numpy(float)[ran], end[ran]])
    order = np.argsort(times, kind="stable")
    times = times[order]
    used = np.vstack([np.zeros(3), needs[ran], -needs[ran]])[order].cumsum(axis=0)
    capacity = np.array([cluster.cores, cluster.memory or np.inf, np.inf]) * cluster.machines
    capacity[2] = cluster.queue_size
    start = np.full(len(end), np.nan)
    for task in running:
        is_full = (used[:-1] + needs[task] > capacity * (1 + 1e-9)).any(axis=1)
        since = times[1:][is_full & (np.diff(times) > 0)].max(initial=0)
        start[task] = min(max(since, ready[task]), trace.seconds)
        used[times >= start[task]] += needs[task]
    return start


def _only(job: Job, kept: Ints) -> Job:
    """The job with just these tasks, in this order."""
    place = np.full(len(job.tasks), -1)
    place[kept] = np.arange(len(kept))
    edges = place[job.edges]
    tasks = job.tasks.iloc[kept].reset_index(drop=True)
    barriers = job.barriers[np.isin(job.barriers[:, 0], tasks["process"])]
    return Job(tasks, edges[(edges >= 0).all(axis=1)], barriers)
