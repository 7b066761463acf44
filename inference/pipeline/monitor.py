"""`check` for a pipeline fit: a finished run beside the forecast for its machines and samples."""

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import counted
from forerun.data.tables import Source
from forerun.inference.monitoring.causes import (
    CHANGED_PLAN,
    Cause,
    bad_host,
    data_change,
    main_cause,
    ranked,
    skew,
)
from forerun.inference.monitoring.result import (
    FAILED,
    MIN_EXCESS,
    SLOW,
    USUAL,
    Criteria,
    RunCheck,
    compare,
    run_check,
    status_of,
)
from forerun.inference.pipeline.job import Job
from forerun.inference.pipeline.monitor_running import check_running
from forerun.inference.pipeline.monitor_trace import NewTrace, read_new_trace
from forerun.inference.pipeline.new_runs import NewRuns
from forerun.inference.seeds import stream

SAME_DATA = 0.01  # the log ratio of their bytes, below which two tasks had the same sample


def check_trace(
    new_runs: NewRuns, source: Source, criteria: Criteria, machines: int | None
) -> RunCheck:
    trace = read_new_trace(new_runs, source, machines)
    if not trace.is_complete and not trace.has_failed:
        return check_running(new_runs, trace, criteria)
    job, cluster, count = trace.job, trace.cluster, new_runs.affordable(trace.job)
    runs = _runs_again(trace)
    factor = runs * _other_samples(new_runs, trace, count)
    hold, delay = new_runs.durations(job, cluster, count, factor=factor)
    total = job.run(cluster, hold, delay * runs).end * new_runs.schedule_error(job, cluster, count)
    status = FAILED if trace.has_failed else status_of(trace.seconds, total, criteria)
    stages = _processes(new_runs, trace, hold - new_runs.draws["handover"][:count, None], criteria)
    if status == FAILED:
        stages = _with_failures(stages, trace)
    elif status == SLOW and not (stages["status"] == SLOW).any():
        stages = _with_waiting(stages, trace.seconds - float(np.median(total)))
    return run_check(status, trace.seconds, total, ranked(stages, status), criteria)


def _runs_again(trace: NewTrace) -> Floats:
    """For each task of the job, 0 if a resumed run had it cached, and otherwise 1."""
    process = trace.job.tasks["process"]
    cached = process.map(trace.tasks.groupby("position")["cached"].sum()).fillna(0)
    return np.asarray(process.groupby(process).cumcount() >= cached, float)


def _other_samples(new_runs: NewRuns, trace: NewTrace, count: int) -> Floats | float:
    """The draw × task factor by which a new batch's mean may differ from that of the fit's."""
    tasks, template = trace.job.tasks, new_runs.template.tasks
    if not _are_other_samples(trace.tasks, template):
        return 1.0
    by_sample = template[template["sample"] >= 0].groupby(["process", "sample"])["hold"].sum()
    spread = by_sample.groupby("process").std() / by_sample.groupby("process").mean()
    fitted = template["sample"].max() + 1
    samples = fitted * (tasks["sample"] >= 0).sum() / (template["sample"] >= 0).sum()
    sd = tasks["process"].map(spread).fillna(0).to_numpy() * np.sqrt(1 / fitted + 1 / samples)
    return np.asarray(np.exp(sd * stream(new_runs.seed, "samples").standard_normal((count, 1))))


def _are_other_samples(tasks: pd.DataFrame, template: pd.DataFrame) -> bool:
    """A fit keeps no tags, but the bytes that tasks read and write tell samples apart."""
    gaps = []
    for position, ours in template[template["sample"] >= 0].groupby("process")["io_bytes"]:
        theirs = tasks["io_bytes"][tasks["position"] == position]
        if len(theirs) == len(ours):
            gaps.append(np.abs(np.log((np.sort(theirs) + 1) / (np.sort(ours) + 1))).mean())
    return bool(pd.Series(gaps, dtype=float).median() > SAME_DATA)


def _processes(
    new_runs: NewRuns, trace: NewTrace, hold: Floats, criteria: Criteria
) -> pd.DataFrame:
    """A row for each process, with its mean task's seconds and the `excess` of the whole run."""
    job, runs = trace.job, _runs_again(trace)
    ran = trace.tasks[trace.tasks["finished"] & ~trace.tasks["cached"]]
    taken = (ran["hold"] + ran["wasted"]).groupby(ran["process"]).mean()
    process, names = job.tasks["process"].to_numpy(), new_runs.pipeline.processes
    expected = {names[p]: p for p in np.unique(process[runs > 0])}
    every = list(dict.fromkeys([*expected, *trace.tasks["process"][~trace.tasks["cached"]]]))
    draws = np.zeros((len(every), len(hold)))
    for row, position in enumerate(expected.values()):
        draws[row] = hold[:, (process == position) & (runs > 0)].mean(axis=1)
    seconds = taken.reindex(every).fillna(0).to_numpy()
    stages = pd.DataFrame({"stage": every}).join(compare(seconds, draws, criteria))

    typical = np.median(hold, axis=0) / job.tasks["hold"].clip(lower=1e-3).to_numpy()
    typical = np.nan_to_num(typical, nan=1)
    usual_end = new_runs.typical_run(job, trace.cluster, typical).end.item()

    def added(position: int, ratio: float) -> float:
        """To the whole run, if this process alone took `ratio` times as long."""
        factor = typical * np.where(process == position, ratio, 1)
        return float(new_runs.typical_run(job, trace.cluster, factor).end.item() - usual_end)

    causes = []
    for row, stage in enumerate(stages.to_dict("records")):
        tasks = ran[ran["process"] == stage["stage"]]
        if stage["stage"] not in expected:
            cores = trace.cluster.machines * trace.cluster.cores
            excess = max(stage["seconds"], (tasks["hold"] * tasks["cpus"].fillna(1)).sum() / cores)
            cause = Cause(CHANGED_PLAN, "the fit has no such process")
        else:
            position = expected[stage["stage"]]
            excess = added(position, stage["seconds"] / max(stage["median"], 1e-3))
            cause = _cause(job, position, tasks, stage["excess"])
        is_usual = stage["status"] == USUAL or abs(excess) <= MIN_EXCESS * trace.seconds
        if is_usual and cause.name != CHANGED_PLAN:
            cause = Cause()
        stages.loc[row, ["status", "excess"]] = USUAL if is_usual else stage["status"], excess
        causes.append(cause._replace(seconds=excess if cause.name else 0.0))
    stages[["cause", "detail", "explained"]] = pd.DataFrame(causes, columns=Cause._fields)
    return stages


def _cause(job: Job, position: int, tasks: pd.DataFrame, excess: float) -> Cause:
    """Why a process's mean task took `excess` seconds more than was forecast."""
    if tasks.empty:
        return Cause(CHANGED_PLAN, "this process of the fit did not run")
    had = job.tasks[job.tasks["process"] == position]
    hold, count = tasks["hold"], len(tasks)
    uneven = skew(hold, had["hold"].max() / had["hold"].median())
    named = tasks["host"] != ""
    host = bad_host(hold[named], tasks["host"][named], slots=1)
    retries = f"{counted(int(tasks['retries'].sum()), 'attempt')} failed"
    usual_bytes = had["io_bytes"].mean()
    causes = [
        Cause("failed tasks", retries, tasks["wasted"].mean() - had["wasted"].mean()),
        data_change(tasks["io_bytes"].mean() / usual_bytes if usual_bytes else np.nan, hold.mean()),
        host._replace(seconds=host.seconds / count),
        uneven._replace(seconds=uneven.seconds / count),
    ]
    return main_cause(causes, excess) if excess else Cause()


def _with_failures(stages: pd.DataFrame, trace: NewTrace) -> pd.DataFrame:
    """The processes that never had a turn are left out."""
    tasks = trace.tasks
    stages = stages[stages["stage"].isin(tasks["process"])].copy()
    # Only the quicker tasks of a process that was cut short have a time.
    stages[["status", "cause", "detail", "explained"]] = USUAL, "", "", 0.0
    stages["excess"] = np.nan
    failed = tasks[tasks["status"] == "failed"]
    for process, found in (failed if len(failed) else tasks[~tasks["finished"]]).groupby("process"):
        limit = found["killed_for"].iloc[-1]
        how = "failed" if len(failed) else "did not end"
        cause = f"out of {limit}" if limit else FAILED
        marks = FAILED, cause, f"{counted(len(found), 'task')} {how}", found["end"].max()
        stages.loc[stages["stage"] == process, ["status", "cause", "detail", "explained"]] = marks
    return stages


def _with_waiting(stages: pd.DataFrame, excess: float) -> pd.DataFrame:
    """Add a row for the part of a slow run's excess that its tasks' times do not explain."""
    rest = excess - stages["excess"].sum()
    if rest <= excess / 2:
        return stages
    detail = "tasks waited longer than usual to start, as in a queue or on fewer machines"
    row = {"stage": "scheduler", "status": SLOW, "excess": rest, "cause": "waiting"}
    return pd.concat([stages, pd.DataFrame([row | {"detail": detail}])], ignore_index=True)
