"""A new trace in the terms of a pipeline fit: its tasks, samples and cluster, and how it ended."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from forerun.data.arrays import Ints
from forerun.data.errors import InputError, counted, first_few, quoted, warn
from forerun.data.files import rereadable
from forerun.data.pipeline import values
from forerun.data.pipeline.reader import MAX_MACHINES, MIN_SHARED_WORK, MIN_TASKS_FOR_HOST
from forerun.data.pipeline.records import read_records
from forerun.data.pipeline.trace import read_attempts
from forerun.data.tables import Source
from forerun.inference.pipeline.job import Cluster, Job
from forerun.inference.pipeline.new_runs import NewRuns
from forerun.inference.seeds import check_whole

MIN_COMPLETE = 0.9  # of the tasks that are expected of a last process, whose number may vary


@dataclass(frozen=True)
class NewTrace:
    """Nextflow writes a task's row when it ends, so a running task is usually absent.

    tasks: each one's last attempt, in order of ending. `position` is its process in the fit, or -1.
    job: the fit's tasks, for this trace's samples and requests.
    """

    name: str
    tasks: pd.DataFrame
    job: Job
    cluster: Cluster
    seconds: float
    is_complete: bool
    has_failed: bool


def read_new_trace(new_runs: NewRuns, source: Source, machines: int | None) -> NewTrace:
    source, pipeline = rereadable(source), new_runs.pipeline
    trace = read_attempts(source)
    tasks = _tasks(trace.attempts, pipeline.processes)
    work = tasks["seconds"].fillna(1)
    if work[tasks["position"] >= 0].sum() < MIN_SHARED_WORK * work.sum():
        unknown = first_few([quoted(p) for p in tasks["process"][tasks["position"] < 0].unique()])
        raise InputError(
            f"{trace.name} is a trace of another pipeline: the fit has no process {unknown}. "
            "Give a trace of the pipeline that was fitted, or fit this one."
        )
    if not pipeline.has_times or tasks["end"].isna().all():
        whose = trace.name if pipeline.has_times else "The fit"
        raise InputError(
            f"{whose} does not say when tasks ran, so no run can be checked. Add submit, start "
            "and complete to trace.fields."
        )
    cluster = _cluster(new_runs, trace.name, tasks, machines)
    done = np.bincount(
        tasks["position"][tasks["finished"] & (tasks["position"] >= 0)],
        minlength=len(pipeline.processes),
    )
    samples = _samples(new_runs.template, done)
    is_complete = _is_complete(new_runs.template, done, samples)
    if not is_complete:  # those that have yet to begin do not show
        samples = max(samples, pipeline.samples)
    job = new_runs.template.with_samples(samples) if samples else new_runs.template
    has_failed = _has_failed(source, not is_complete and _ends_in_failure(tasks, job))
    seconds = max(float(tasks[["submit", "start", "end"]].max().max()), 0.0)
    job = _with_requests(job, tasks, cluster)
    return NewTrace(trace.name, tasks, job, cluster, seconds, is_complete, has_failed)


def _tasks(attempts: pd.DataFrame, processes: tuple[str, ...]) -> pd.DataFrame:
    held = pd.Series(np.fmax(attempts["end"] - attempts["start"], attempts["seconds"]))
    tasks = attempts.assign(hold=held).drop_duplicates("task", keep="last").set_index("task")
    by_task = held.groupby(attempts["task"])
    tasks = tasks.assign(
        position=pd.Index(processes).get_indexer(pd.Index(tasks["process"])),
        finished=tasks["status"].isin(["completed", "cached"]),
        cached=tasks["status"] == "cached",
        retries=by_task.size() - 1,
        wasted=by_task.sum() - tasks["hold"].fillna(0),
    )
    return tasks.sort_values("end", kind="stable", ignore_index=True)


def _cluster(new_runs: NewRuns, name: str, tasks: pd.DataFrame, machines: int | None) -> Cluster:
    cluster, fitted = new_runs.measured_cluster, new_runs.pipeline.traces["machines"]
    if machines is not None:
        if np.isnan(fitted[0]):
            raise InputError(
                "machines: this fit does not know how many its trace ran on, nor so their size. "
                "Fit again with --machines, or leave this out."
            )
        return cluster._replace(machines=check_whole("machines", machines, 1, MAX_MACHINES))
    if np.isnan(fitted[0]):
        return cluster
    by_host = tasks["host"][(tasks["host"] != "") & ~tasks["cached"]].value_counts()
    if by_host.mean() >= MIN_TASKS_FOR_HOST:
        return cluster._replace(machines=len(by_host))
    warn(
        f"{name} does not show how many machines it ran on, so it is taken to have "
        f"{counted(cluster.machines, 'machine')}, as in the fit. If not, give --machines."
    )
    return cluster


def _samples(template: Job, done: Ints) -> int:
    """How many samples the finished tasks stand for, at least."""
    tasks = template.tasks
    each = tasks[tasks["sample"] >= 0].groupby("process")["sample"].agg(["size", "nunique"])
    measured = int(tasks["sample"].max()) + 1
    # A process with a task for each sample counts them best.
    counting = each[(each["size"] == measured) & (each["nunique"] == measured)]
    counting = counting if len(counting) else each
    if counting.empty:
        return 0
    shared = np.bincount(tasks["process"][tasks["sample"] < 0], minlength=len(done))
    share = (done - shared)[counting.index] / counting["size"]
    return max(int(np.rint(share.max() * measured)), 1)


def _is_complete(template: Job, done: Ints, samples: int) -> bool:
    """Whether the process that ends a run has its tasks, and no other last one is part done."""
    tasks = template.tasks
    last = tasks.iloc[int(tasks["end"].argmax())]
    measured = int(tasks["sample"].max()) + 1
    # Only a task that gathers the samples shows that no more of them are to come.
    if last["sample"] >= 0:
        samples = max(samples, measured)
    weight = np.where(tasks["sample"] >= 0, samples / max(measured, 1), 1)
    expected = np.bincount(tasks["process"], weight, minlength=len(done))
    if last["sample"] >= 0 and done[int(last["process"])] < round(expected[int(last["process"])]):
        return False
    feeding = [*tasks["process"].to_numpy()[template.edges[:, 0]], *template.barriers[:, 0]]
    matters = ~np.isin(np.arange(len(done)), feeding) & (done > 0)
    matters[int(last["process"])] = True
    return bool((done >= MIN_COMPLETE * expected)[matters].all())


def _has_failed(source: Source, ends_in_failure: bool) -> bool:
    """Where the trace has `error_action`, it says whether a failure stopped the run."""
    table = read_records(source)
    status, action = (values.text(table, field).str.upper() for field in ("status", "error_action"))
    if (status == "ABORTED").any() or action.isin(["TERMINATE", "FINISH"]).any():
        return True
    return ends_in_failure and not action[status == "FAILED"].isin(["RETRY", "IGNORE"]).all()


def _ends_in_failure(tasks: pd.DataFrame, job: Job) -> bool:
    """Whether the last thing to happen was a failure, in a process that the fit never retried."""
    last = tasks.iloc[int(tasks["end"].argmax())]
    survived = (job.tasks["retries"] > 0) | ~job.tasks["finished"].astype(bool)
    is_tolerated = (survived & (job.tasks["process"] == last["position"])).any()
    return bool(last["status"] == "failed" and not is_tolerated)


def _with_requests(job: Job, tasks: pd.DataFrame, cluster: Cluster) -> Job:
    """A process whose requests have changed since the fit takes the new ones."""
    changed = job.tasks.copy()
    for need, limit in [("cpus", cluster.cores), ("memory", cluster.memory or np.inf)]:
        asked = tasks[tasks["retries"] == 0].groupby("position")[need].median().clip(upper=limit)
        new, by_process = changed["process"].map(asked), changed.groupby("process")[need]
        differs = (new < by_process.transform("min")) | (new > by_process.transform("max"))
        changed[need] = changed[need].mask(differs, new)
    return replace(job, tasks=changed)
