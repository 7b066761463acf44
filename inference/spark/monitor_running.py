"""When a running Spark application will end, given the tasks that have ended and those running."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import InputError, warn
from forerun.data.spark.events import TaskOutcome
from forerun.data.spark.log import EventLog
from forerun.data.spark.run import TASK
from forerun.inference.monitoring.result import (
    RUNNING,
    Criteria,
    RunCheck,
    remaining_stages,
    run_check,
)
from forerun.inference.monitoring.updating import Observed, censored_mean, level_shifts, outlasting
from forerun.inference.seeds import stream
from forerun.inference.simulate import Durations, Progress, simulate
from forerun.inference.spark.clusters import Cluster, job_on
from forerun.inference.spark.monitor_causes import lost_executors
from forerun.inference.spark.new_runs import NewRuns, stretched
from forerun.inference.spark.noise import Template

MIN_DRAWS, MAX_DRAWS, DRAWN_TASKS = 50, 1_000, 2_500_000  # the last is over all the draws
MIN_TASK_SD, MIN_SECONDS = 0.05, 0.001
MAX_SILENCE_DAYS = 30
MIN_OVERDUE = 0.25  # of the time after the last task, which may be left however late it is


class Draws(NamedTuple):
    """A new run's draws. The first two are draw × task, and the next two draw × stage."""

    seconds: Floats
    warm_up: Floats
    delay: Floats
    lag: Floats
    tail: Floats


def check_running(
    new_runs: NewRuns, log: EventLog, logged: pd.DataFrame, cluster: Cluster, criteria: Criteria
) -> RunCheck:
    """`logged` is from `logged_stages`. The log's latest time counts as now."""
    app, now, rng = new_runs.app, log.seconds, stream(new_runs.seed, "running")
    if len(log.tasks) and now - log.tasks["finish"].max() > MAX_SILENCE_DAYS * 86_400:
        raise InputError(
            f"{log.name} has events over {MAX_SILENCE_DAYS} days after its last task, so its times "
            "cannot be those of one running job."
        )
    if (unknown := logged[logged["position"] < 0]).size:
        warn(
            f"{log.name}: the fit has no stage like stage {unknown.index[0]}, so the plan has "
            "changed. The forecast covers only the fit's stages, and may be far off."
        )
    logged = logged[logged["position"] >= 0]
    cluster = _cluster_now(new_runs, log, cluster)
    template = _template(new_runs, cluster)
    counts = _task_counts(new_runs.task_counts(template, cluster), logged)
    graph, machines = job_on(app, counts, cluster)
    like = stretched(template.cells["tasks"].to_numpy(), counts)
    stage = np.arange(len(counts)).repeat(counts)
    # The tasks of each stage in order of their index, which names the same data in every run.
    by_index = np.lexsort((template.tasks["key"].to_numpy()[like], stage))
    start, end = np.full((2, len(stage)), np.nan)
    start[by_index], end[by_index] = _progress(log, logged, counts, int(machines.cores.sum()))
    running = ~np.isnan(start) & np.isnan(end)

    draws = _draws(new_runs, template, cluster, counts, like)
    rank = pd.Series(start).groupby(stage).rank(method="first").to_numpy()
    whole = draws.seconds + draws.warm_up * (rank <= cluster.slots(app.stages)[stage])
    log_whole = np.log(whole.clip(MIN_SECONDS))
    levels = np.add.reduceat(log_whole, graph.task_offsets[:-1], axis=1) / counts
    within = log_whole - levels[:, stage]
    relative = within.mean(axis=0)
    taken = np.where(running, now, end) - start
    residual = np.log(taken.clip(MIN_SECONDS)) - relative
    observed, spread = _observed(residual, running, within.var(axis=0), graph.task_offsets)

    shifts = level_shifts(levels, observed, rng)
    seconds = draws.seconds * np.exp(shifts)[:, stage]
    typical = np.exp((levels + shifts)[:, stage[running]] + relative[running])
    seconds[:, running] = outlasting(typical, spread[stage[running]], taken[running], rng)
    begun, done = (np.bincount(stage[~np.isnan(t)], minlength=len(counts)) for t in (start, end))
    durations = Durations(
        seconds,
        draws.warm_up,
        warm_up_factor=np.exp(shifts),
        delay=draws.delay * (begun == 0),
        lag=draws.lag * (1 - begun / counts),
    )
    progress = Progress(now, start, end, np.where(running, 0, -1))
    finish = simulate(graph, machines, durations, progress=progress).finish
    least = now + MIN_OVERDUE * draws.tail * rng.exponential(size=len(finish))
    total = np.maximum(finish.max(axis=1) + draws.tail, least)

    ids = pd.Series(logged.index, logged["position"], dtype=object).reindex(app.stages.index)
    about = pd.DataFrame({"stage": ids.where(ids.notna(), None), "name": app.stages["name"]})
    stages = about.join(remaining_stages(counts, done, begun, finish))
    stages["pace"] = np.exp(observed.level - levels.mean(axis=0))
    return run_check(RUNNING, now, total, stages, criteria)


def _cluster_now(new_runs: NewRuns, log: EventLog, cluster: Cluster) -> Cluster:
    """The executors that are left after a loss, and otherwise the most that it may expect."""
    app, executors = new_runs.app, log.executors
    # Tasks that have not ended hide how many ran at once, from which the reader infers their cores.
    most = np.fmax(app.runs["task_cores"].max(), log.stages["min_cores"].min())
    cluster = cluster._replace(task_cores=min(cluster.task_cores, float(most)))
    if len(lost_executors(log, app)):
        return cluster._replace(executors=max(1, int((executors["removed"] == np.inf).sum())))
    peak = max(log.peak_executors, 1)
    # Until a task has ended, executors may still be registering.
    is_growing = not (log.tasks["outcome"] == TaskOutcome.success).any()
    if is_growing or not app.runs["fixed"].all():
        peak = max(peak, int(app.runs["executors"].median()))
    return cluster._replace(executors=peak)


def _template(new_runs: NewRuns, cluster: Cluster) -> Template:
    """The latest of the whole logs that are nearest in their slots and input."""
    runs = new_runs.app.runs
    slots = runs["executors"] * runs["cores"] / (cluster.executors * cluster.cores)
    distance = np.abs(np.log(slots)) + np.abs(np.log(runs["input_scale"] / cluster.input_scale))
    order = np.lexsort((-runs["started"], distance.round(1), ~runs["whole"]))
    return new_runs.templates[int(order[0])]


def _task_counts(expected: Ints, logged: pd.DataFrame) -> Ints:
    counts, position = expected.copy(), logged["position"].to_numpy(int)
    declared = logged["tasks"].to_numpy(int)
    counts[position] = np.where(
        declared > 0, declared, np.maximum(counts[position], logged["done"])
    )
    return counts


def _progress(
    log: EventLog, logged: pd.DataFrame, counts: Ints, slots: int
) -> tuple[Floats, Floats]:
    """When each task started and ended, or NaN, by stage and then by index."""
    start, end = np.full((2, counts.sum()), np.nan)
    offsets, gone = counts.cumsum() - counts, log.executors.query("removed < inf")["number"]
    is_running = (log.tasks["outcome"] == TaskOutcome.unknown) & ~log.tasks["executor"].isin(gone)
    kept = log.tasks.assign(running=is_running)
    kept = kept[is_running | (kept["outcome"] == TaskOutcome.success)]
    kept = kept.sort_values(["running", "attempt", "launch"]).drop_duplicates(TASK)
    by_stage = kept.groupby("stage").indices
    for number, about in zip(logged.index, logged.to_dict("records"), strict=True):
        first, count = offsets[about["position"]], counts[about["position"]]
        tasks = kept.iloc[by_stage.get(number, [])][:count]
        # A stage's later attempts number their tasks afresh, so they fill the gaps.
        index = tasks["index"].to_numpy(int, copy=True)
        clashes = tasks["index"].duplicated().to_numpy() | (index >= count) | (index < 0)
        index[clashes] = np.setdiff1d(np.arange(count), index[~clashes])[: clashes.sum()]
        start[first + index] = tasks["launch"]
        end[first + index] = tasks["finish"].mask(tasks["running"])
        if about["completed"] < np.inf and not about["failed"]:  # whatever events were dropped
            lacking = first + np.flatnonzero(np.isnan(end[first : first + count]))
            usual = np.nan_to_num((tasks["finish"] - tasks["launch"]).median())
            start[lacking], end[lacking] = about["completed"] - usual, about["completed"]
    # A slot is reused a moment before its last task is logged as finished.
    running = np.flatnonzero(~np.isnan(start) & np.isnan(end))
    start[running[np.argsort(start[running])][slots:]] = np.nan
    return start, end


def _draws(
    new_runs: NewRuns, template: Template, cluster: Cluster, counts: Ints, like: Ints
) -> Draws:
    """The forecast before any task is seen, for these numbers of tasks."""
    affordable = DRAWN_TASKS // max(len(like), len(template.tasks))
    size = min(int(np.clip(affordable, MIN_DRAWS, MAX_DRAWS)), new_runs.size)
    batch = new_runs.draw(template, np.arange(size))
    # The numbers of tasks are no longer in doubt.
    unknowns = batch.unknowns._replace(count_z=np.zeros(size))
    layout = new_runs.layout(template, unknowns, cluster)
    at = layout.conditions
    fewer = np.log(layout.task_counts / counts)
    at = at._replace(size=at.size + fewer, remote_bytes=at.remote_bytes * np.exp(fewer))
    terms = new_runs.by_stage(batch, layout._replace(conditions=at))
    stage = np.arange(len(counts)).repeat(counts)
    seconds = batch.seconds[:, like] * terms.factor[:, stage]
    warm_up = batch.warm_up[:, like] * terms.warm_up_factor[:, stage]
    return Draws(seconds, warm_up, terms.delay, terms.lag, new_runs.tail(batch))


def _observed(
    residual: Floats, running: Bools, variance: Floats, offsets: Ints
) -> tuple[Observed, Floats]:
    """Each stage's level so far, and the sd of its tasks about their forecasts."""
    level, error, spread = np.full((3, len(offsets) - 1), np.nan)
    for stage, tasks in enumerate(map(slice, offsets[:-1], offsets[1:])):
        spread[stage] = max(np.sqrt(variance[tasks].mean()), MIN_TASK_SD)
        ended = residual[tasks][~np.isnan(residual[tasks]) & ~running[tasks]]
        if len(ended):
            bounds = residual[tasks][running[tasks]]
            level[stage], error[stage], spread[stage] = censored_mean(ended, bounds, spread[stage])
    return Observed(level, error), spread
