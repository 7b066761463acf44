"""One event log as tables of its tasks, stages, jobs and executors, and what `inspect` shows."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, counted, first_few
from forerun.data.files import Location
from forerun.data.spark.archives import EventStreams
from forerun.data.spark.events import (
    MAX_EVENTS,
    METADATA,
    TASK_COLUMNS,
    LogPart,
    SparkEvent,
    StageInfo,
    TaskOutcome,
    check_one_application,
    distinct_parts,
)
from forerun.data.spark.sizing import ResourceRequest, Sizing, TaskNeeds, slots_in

type Events = Mapping[str, Sequence[SparkEvent]]

STAGE_COLUMNS = (
    *("name", "tasks", "parents", "sources", "submitted", "completed", "failed"),
    *("barrier", "operators", "profile"),
)
# An application has carried on after a failed job if it did this share of what was left undone.
CARRIED_ON = 0.25
ADAPTIVE_READS = frozenset({"AQEShuffleRead", "CustomShuffleReader"})
_OPERATOR = re.compile(r'"name":\s*"([A-Za-z]+)')  # its first word, without a table or a path


@dataclass(frozen=True)
class EventLog:
    """Times are in seconds since the application started, and infinite for what never happened.

    started: when that was, in seconds since 1970.
    lost_jobs: how many jobs left no event, because Spark dropped them all.
    adaptive: whether Spark could change its query plans as it ran.
    tasks: a row for each task end, and for each start without one, with `TASK_COLUMNS`.
    stages: by ID, with `STAGE_COLUMNS` and the fields of `TaskNeeds`. `tasks` is the number that it
        declared, `sources` are the stages whose output it reads, and `operators` the steps of its
        plan. `min_cores` is `task_cores` as the log states it, which Spark enforces.
    jobs: by ID, `submitted`, `completed`, `stages` and `failed`.
    executors: `added`, `removed`, `cores`, `host`, `profile`, and the `number` that tasks give.
    """

    name: str
    application: str
    version: str
    started: float
    seconds: float
    ended: bool
    exit_code: int
    lost_jobs: int
    adaptive: bool
    sizing: Sizing
    tasks: pd.DataFrame
    stages: pd.DataFrame
    completed_stages: int
    jobs: pd.DataFrame
    executors: pd.DataFrame
    broken_lines: int
    notes: tuple[str, ...]

    @property
    def peak_executors(self) -> int:
        return _peak_overlap(self.executors["added"], self.executors["removed"])

    @cached_property
    def fatal_jobs(self) -> pd.DataFrame:
        """The jobs that failed, unless the application then did more than a little tidying up."""
        failed, tasks = self.jobs[self.jobs["failed"]], self.tasks
        seconds, succeeded = (
            tasks["finish"] - tasks["launch"],
            tasks["outcome"] == TaskOutcome.success,
        )
        by_stage = seconds.where(succeeded).groupby(tasks["stage"]).agg(["mean", "count"])
        # Where no task succeeded, the longest attempt is the least that one would take.
        each = by_stage["mean"].fillna(seconds.groupby(tasks["stage"]).max())
        undone = (self.stages["tasks"] - by_stage["count"]).clip(lower=0) * each

        def is_fatal(completed: float, stages: list[int]) -> bool:
            later = succeeded & (tasks["finish"] > completed) & ~tasks["stage"].isin(stages)
            return bool(seconds[later].sum() <= CARRIED_ON * undone.reindex(stages).sum())

        return failed.loc[list(map(is_fatal, failed["completed"], failed["stages"]))]

    @property
    def failed(self) -> bool:
        return bool(self.exit_code or len(self.fatal_jobs))


def read_log(path: Location) -> EventLog:
    """Read a file, folder or archive in one pass. Raises `InputError` unless it is one log."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Found {type(path).__name__}, expected the path of a Spark event log.")
    streams, parts, room = EventStreams(path), [], MAX_EVENTS
    numbers: dict[str, int] = {}  # of the executors, by name
    for name, text in streams:
        parts.append(LogPart(name, numbers))
        room = parts[-1].read(text, room)
        check_one_application(streams.name, parts)
    if not parts:
        raise _why_empty(streams)
    parts = distinct_parts(streams.name, parts)
    events: dict[str, list[SparkEvent]] = defaultdict(list)
    ended = set[int]().union(*(part.started_earlier for part in parts))
    for part in sorted(parts, key=lambda part: part.last_time):
        part.close(ended)
        for kind, of_kind in part.events.items():
            events[kind] += of_kind

    rows = np.concatenate([part.tasks for part in parts]).reshape(-1, len(TASK_COLUMNS))
    tasks = pd.DataFrame(rows, columns=TASK_COLUMNS, copy=False)
    start, end = _span(events, tasks, max(part.last_time for part in parts))
    # A task that Spark lost may have no finish time.
    tasks["finish"] = (tasks[["launch", "finish"]].max(axis="columns") - start) / 1000
    tasks["launch"] = (tasks["launch"] - start) / 1000
    properties = [e.environment for e in events["EnvironmentUpdate"]]
    properties += [e.properties for e in events["JobStart"]]
    sizing = Sizing.of(list(filter(None, properties)), local=list(numbers) == ["driver"])
    executors, stages = _executors(events, start, tasks, numbers), _stages(events, start, tasks)
    replanned = any(part.replanned for part in parts)
    return EventLog(
        name=streams.name,
        application=next((event.application for event in events["ApplicationStart"]), ""),
        version=next((event.version for event in events["LogStart"] + events[METADATA]), ""),
        started=start / 1000,
        seconds=(end - start) / 1000,
        ended=bool(events["ApplicationEnd"]),
        exit_code=next((event.exit_code or 0 for event in events["ApplicationEnd"]), 0),
        adaptive=sizing.adaptive
        or replanned
        or any(map(ADAPTIVE_READS.intersection, stages["operators"])),
        lost_jobs=_lost_jobs(events, parts, len(tasks)),
        sizing=sizing,
        tasks=tasks,
        stages=_with_needs(stages, events, sizing, tasks, executors["cores"].to_numpy(float)),
        completed_stages=len(events["StageCompleted"]),
        jobs=_jobs(events, start),
        executors=executors,
        broken_lines=sum(len(part.broken) + part.cut_off for part in parts),
        notes=_notes(streams, parts, ended=bool(events["ApplicationEnd"])),
    )


def overview(path: Any) -> dict[str, Any]:
    """What an event log holds."""
    log = read_log(path)
    ends = log.tasks[log.tasks["outcome"] != TaskOutcome.unknown]
    notes = list(log.notes)
    if failed := int(log.jobs["failed"].sum()):
        notes.append(f"{counted(failed, 'job')} failed.")
    if ends.empty:
        notes.append("No task ended, so there is nothing to fit.")
    return {
        "spark_version": log.version,
        "seconds": log.seconds,
        "ended": log.ended,
        "jobs": len(log.jobs),
        "stages": log.completed_stages,
        "tasks": len(ends),
        "successful_tasks": int((ends["outcome"] == TaskOutcome.success).sum()),
        "speculative_tasks": int(ends["speculative"].sum()),
        "executors": log.peak_executors,
        "cores": int(max(log.executors["cores"].mode(), default=0)),
        "broken_lines": log.broken_lines,
        "notes": notes,
    }


def _span(events: Events, tasks: pd.DataFrame, last: int) -> tuple[float, float]:
    """The application's start and end in ms, or else those of its first and last events."""
    times = [event.time for of_kind in events.values() for event in of_kind if event.time > 0]
    earliest = min(*times, tasks["launch"].to_numpy().min(initial=last), last)
    start = next((e.time for e in events["ApplicationStart"] if e.time > 0), earliest)
    return start, max(start, next((e.time for e in events["ApplicationEnd"] if e.time > 0), last))


def _lost_jobs(events: Events, parts: Sequence[LogPart], attempts: int) -> int:
    """Spark numbers jobs and tasks from 0. A job that never ran skips no task's number."""
    if max(part.last_started for part in parts) < attempts:
        return 0
    seen = {event.job_id for event in (*events["JobStart"], *events["JobEnd"])}
    return max(0, max(seen, default=-1) + 1 - len(seen))


def _since(start: float, milliseconds: int | None) -> float:
    return (milliseconds - start) / 1000 if milliseconds and milliseconds > 0 else np.inf


def _stages(events: Events, start: float, tasks: pd.DataFrame) -> pd.DataFrame:
    # Some versions leave the submission time out until the stage completes.
    infos = [e.stage for e in (*events["StageCompleted"], *events["StageSubmitted"]) if e.stage]
    unannounced = set(tasks["stage"].unique()) - {info.id for info in infos}
    infos += [StageInfo(id=int(number), tasks=0) for number in sorted(unannounced)]
    firsts = {info.id: info for info in sorted(infos, key=lambda info: info.attempt)[::-1]}
    lasts = {info.id: info for info in sorted(infos, key=lambda i: (i.attempt, i.completed or 0))}
    # A stage that reads earlier output names a skipped copy of the stage that wrote it. Both end
    # in the same RDD, which finds the one that ran.
    writers = {max(rdd.id for rdd in info.rdds): n for n, info in firsts.items() if info.rdds}
    rows = [
        {
            "name": info.name,
            "tasks": info.tasks,
            "parents": info.parents,
            "sources": [writers[n] for n in _outer_rdds(info) if n in writers],
            "submitted": _since(start, info.submitted),
            "completed": _since(start, lasts[number].completed),
            "failed": lasts[number].failed,
            "barrier": any(rdd.barrier for rdd in info.rdds),
            "operators": frozenset(n for rdd in info.rdds for n in _OPERATOR.findall(rdd.scope)),
            "profile": info.profile_id,
        }
        for number, info in firsts.items()
    ]
    return pd.DataFrame(rows, list(firsts), STAGE_COLUMNS)


def _outer_rdds(stage: StageInfo) -> set[int]:
    return {n for rdd in stage.rdds for n in rdd.parents} - {rdd.id for rdd in stage.rdds}


def _jobs(events: Events, start: float) -> pd.DataFrame:
    ends = {event.job_id: event for event in reversed(events["JobEnd"])}
    rows = {}
    for job in events["JobStart"]:
        end = ends.get(job.job_id, SparkEvent(""))
        failed = end.result is not None and end.result.result == "JobFailed"
        times = _since(start, job.submitted), _since(start, end.completed)
        if job.stage_ids:
            rows[job.job_id] = (*times, job.stage_ids, failed)
    columns = ["submitted", "completed", "stages", "failed"]
    return pd.DataFrame(rows.values(), list(rows), columns).astype({"failed": bool}).sort_index()


def _executors(
    events: Events, start: float, tasks: pd.DataFrame, numbers: Mapping[str, int]
) -> pd.DataFrame:
    removed = {event.executor_id: event.timestamp for event in events["ExecutorRemoved"]}
    rows = {
        e.executor_id: (
            _since(start, e.timestamp),
            info.cores,
            info.host or e.executor_id,
            info.profile_id,
        )
        for e in events["ExecutorAdded"]
        if (info := e.executor) and e.timestamp
    }
    for name, number in numbers.items():
        # An executor that was never announced has as many cores as it had tasks at once.
        if name not in rows:
            attempts = tasks[tasks["executor"] == number]
            rows[name] = (attempts["launch"].min(), _most_at_once(attempts), name, 0)
    return pd.DataFrame(rows.values(), list(rows), ["added", "cores", "host", "profile"]).assign(
        number=[numbers.get(name, -1) for name in rows],
        removed=[_since(start, removed.get(name)) for name in rows],
    )


def _with_needs(
    stages: pd.DataFrame, events: Events, sizing: Sizing, tasks: pd.DataFrame, cores: Floats
) -> pd.DataFrame:
    """Add what each stage's tasks need, from its resource profile. `cores` are the executors'."""
    needs = _profiles(events, sizing)
    stated = [needs.get(profile, needs[0]) for profile in stages["profile"]]
    stages = stages.join(pd.DataFrame(stated, stages.index, TaskNeeds._fields, dtype=float))
    stages["min_cores"] = stages["task_cores"]
    for profile, alike in stages.groupby("profile"):
        task_cores, max_tasks = needs.get(cast(int, profile), needs[0])
        attempts = tasks[tasks["stage"].isin(alike.index)]
        peak = _most_at_once(attempts)
        if peak > max_tasks:  # as in local mode, where Spark does not enforce the limit
            stages.loc[alike.index, "max_tasks"] = max_tasks = np.inf
        # If a stage had more tasks than slots and no executor was ever full, a task needs more
        # than the log states.
        seen = attempts.groupby("stage")["index"].nunique().reindex(alike.index, fill_value=0)
        slots = slots_in(cores, task_cores, max_tasks)
        queued = (seen >= alike["tasks"]) & (seen > slots.sum())
        if queued.any() and peak < slots.max(initial=0):
            stages.loc[alike.index, "task_cores"] = cores.max() / peak
    return stages


def _profiles(events: Events, sizing: Sizing) -> dict[int, TaskNeeds]:
    """The needs of each resource profile. One with no executors of its own uses the default's."""
    devices = defaultdict[int, dict[str, float]](dict, {0: dict(sizing.devices)})
    requests = {0: sizing.task}
    for event in events["ResourceProfileAdded"]:
        requests[event.profile_id] = event.task_needs or {}
        devices[event.profile_id] |= {n: r.amount for n, r in (event.executor_needs or {}).items()}
    for info in (event.executor for event in events["ExecutorAdded"] if event.executor):
        devices[info.profile_id] |= {n: len(r.addresses) for n, r in info.resources.items()}
    cpus = requests[0].get("cpus", ResourceRequest(1))
    return {
        profile: TaskNeeds.of({"cpus": cpus, **task}, devices[0] | devices[profile])
        for profile, task in requests.items()
    }


def _most_at_once(attempts: pd.DataFrame) -> int:
    """The most of these attempts that one executor ran at once, and at least 1."""
    attempts = attempts[attempts["outcome"] != TaskOutcome.resubmitted]
    # A slot is reused a moment before its last task is logged as finished.
    peaks = [
        _peak_overlap(on_one["launch"], (on_one["launch"] + on_one["finish"]) / 2)
        for _, on_one in attempts[["executor", "launch", "finish"]].groupby("executor")
    ]
    return max([1, *peaks])


def _peak_overlap(starts: "pd.Series[float]", ends: "pd.Series[float]") -> int:
    """The largest number of these intervals that overlap."""
    ended = np.sort(ends).searchsorted(np.sort(starts), "right")
    return int((np.arange(1, len(starts) + 1) - ended).max(initial=0))


def _why_empty(streams: EventStreams) -> InputError:
    why = "is damaged or cut off before any event" if streams.damaged else "holds no Spark events"
    if streams.has_driver_output:
        why = "is the text output of Spark's driver, and not an event log"
    return InputError(
        f"{streams.name} {why}. Expected the log that spark.eventLog.enabled=true writes to "
        "spark.eventLog.dir, which has one JSON event on each line."
    )


def _notes(streams: EventStreams, parts: Sequence[LogPart], *, ended: bool) -> tuple[str, ...]:
    notes = []
    if broken := [f"{part.name} line {line}" for part in parts for line in part.broken]:
        notes.append(f"Skipped {counted(len(broken), 'broken line')}: {first_few(broken)}.")
    if cut := list(dict.fromkeys([*(p.name for p in parts if p.cut_off), *streams.damaged])):
        notes.append(f"Cut off or damaged, and read as far as it goes: {first_few(cut)}.")
    if others := streams.other_files:
        notes.append(f"Skipped {counted(len(others), 'other file')}: {first_few(others)}.")
    if not ended:
        notes.append("The log has no end event, so it counts only up to its last event.")
    return tuple(notes)
