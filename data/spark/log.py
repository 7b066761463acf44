"""One event log as tables of its tasks, stages, jobs and executors, and what `inspect` shows."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
    TaskOutcome,
    distinct_parts,
)

type Events = Mapping[str, Sequence[SparkEvent]]


@dataclass(frozen=True)
class EventLog:
    """Times are in seconds since the application started, and infinite for what never happened.

    tasks: a row for each task end, and for each start without one, with `TASK_COLUMNS`.
    stages: by ID, the `name`, `tasks`, `parents` and `submitted` of its first attempt.
    jobs: by ID, `submitted`, `completed` and `stages`.
    executors: `added`, `removed`, `cores`, `slots`, and the `task_cores` that a slot takes.
    """

    name: str
    version: str
    seconds: float
    ended: bool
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

    def commonest(self, column: str) -> int:
        return int(max(self.executors[column].mode(), default=0))


def read_log(path: Location) -> EventLog:
    """Read a file, folder or archive in one pass. Raises `InputError` unless it is one log."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Found {type(path).__name__}, expected the path of a Spark event log.")
    streams, parts, room = EventStreams(path), [], MAX_EVENTS
    numbers: dict[str, int] = {}  # of the executors, by name
    for name, text in streams:
        parts.append(LogPart(name, numbers))
        room = parts[-1].read(text, room)
    if not parts:
        why = (
            "is damaged or cut off before any event" if streams.damaged else "holds no Spark events"
        )
        raise InputError(
            f"{path} {why}. Expected the log that spark.eventLog.enabled=true writes, "
            "which has one JSON event on each line."
        )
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
    return EventLog(
        name=streams.name,
        version=next((event.version for event in events["LogStart"] + events[METADATA]), ""),
        seconds=(end - start) / 1000,
        ended=bool(events["ApplicationEnd"]),
        tasks=tasks,
        stages=_stages(events, start),
        completed_stages=len(events["StageCompleted"]),
        jobs=_jobs(events, start),
        executors=_executors(events, start, tasks, numbers),
        broken_lines=sum(len(part.broken) + part.cut_off for part in parts),
        notes=_notes(streams, parts, ended=bool(events["ApplicationEnd"])),
    )


def overview(path: Any) -> dict[str, Any]:
    """What an event log holds."""
    log = read_log(path)
    ends = log.tasks[log.tasks["outcome"] != TaskOutcome.unknown]
    notes = list(log.notes)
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
        "cores": log.commonest("cores"),
        "broken_lines": log.broken_lines,
        "notes": notes,
    }


def _span(events: Events, tasks: pd.DataFrame, last: int) -> tuple[float, float]:
    """The application's start and end in ms, or else those of its first and last events."""
    times = [event.time for of_kind in events.values() for event in of_kind if event.time > 0]
    earliest = min(*times, tasks["launch"].to_numpy().min(initial=last), last)
    start = next((e.time for e in events["ApplicationStart"] if e.time > 0), earliest)
    return start, max(start, next((e.time for e in events["ApplicationEnd"] if e.time > 0), last))


def _since(start: float, milliseconds: int | None) -> float:
    return (milliseconds - start) / 1000 if milliseconds and milliseconds > 0 else np.inf


def _stages(events: Events, start: float) -> pd.DataFrame:
    # Some versions leave the submission time out until the stage completes.
    infos = [e.stage for e in (*events["StageCompleted"], *events["StageSubmitted"]) if e.stage]
    rows = {
        info.id: (info.name, info.tasks, info.parents, _since(start, info.submitted))
        for info in sorted(infos, key=lambda info: info.attempt)[::-1]
    }
    return pd.DataFrame(rows.values(), list(rows), ["name", "tasks", "parents", "submitted"])


def _jobs(events: Events, start: float) -> pd.DataFrame:
    ends = {event.job_id: event.completed for event in reversed(events["JobEnd"])}
    rows = {
        job.job_id: (_since(start, job.submitted), _since(start, ends.get(job.job_id)), ids)
        for job in events["JobStart"]
        if (ids := job.stage_ids)
    }
    return pd.DataFrame(
        rows.values(), list(rows), ["submitted", "completed", "stages"]
    ).sort_index()


def _executors(
    events: Events, start: float, tasks: pd.DataFrame, numbers: Mapping[str, int]
) -> pd.DataFrame:
    removed = {event.executor_id: event.timestamp for event in events["ExecutorRemoved"]}
    rows = {
        e.executor_id: (_since(start, e.timestamp), info.cores)
        for e in events["ExecutorAdded"]
        if (info := e.executor) and e.timestamp
    }
    names, peaks = list(numbers), [1]
    for _, attempts in tasks[tasks["outcome"] != TaskOutcome.resubmitted].groupby("executor"):
        # A slot is reused a moment before its last task is logged as finished.
        peaks.append(
            max(1, _peak_overlap(attempts["launch"], (attempts["launch"] + attempts["finish"]) / 2))
        )
        # An executor that was never announced has as many cores as it had tasks at once.
        rows.setdefault(
            names[int(attempts["executor"].iloc[0])], (attempts["launch"].min(), peaks[-1])
        )
    table = pd.DataFrame(rows.values(), list(rows), ["added", "cores"])
    cores = table["cores"].to_numpy(float)

    needs = [e.task_needs or {} for e in events["ResourceProfileAdded"] if e.profile_id == 0]
    task_cores = max([1, *(need["cpus"].amount for need in needs if "cpus" in need)])
    # If a stage had more tasks than slots and no executor was ever full, a task needs more than
    # the cores that the log states, such as a GPU.
    widest = tasks.groupby("stage")["index"].nunique().to_numpy().max(initial=0)
    if widest > (cores // task_cores).sum() and max(peaks) < cores.max(initial=0) // task_cores:
        task_cores = cores.max() / max(peaks)
    return table.assign(
        task_cores=task_cores,
        slots=slots_in(cores, task_cores).astype(int),
        removed=[_since(start, removed.get(name)) for name in rows],
    )


def _peak_overlap(starts: "pd.Series[float]", ends: "pd.Series[float]") -> int:
    """The largest number of these intervals that overlap."""
    ended = np.sort(ends).searchsorted(np.sort(starts), "right")
    return int((np.arange(1, len(starts) + 1) - ended).max(initial=0))


def slots_in(cores: Any, task_cores: Any) -> Floats:
    """The tasks that an executor runs at once, which is at least one."""
    return np.asarray(np.maximum(np.floor(cores / task_cores + 1e-9), 1), float)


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
