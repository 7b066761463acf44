"""Spark's events, reduced as they stream past to the few fields that matter.

The structs name those fields as Spark's `JsonProtocol` does. The decoder checks the rest of a line
and skips it, so that the rest of an application's environment, which can hold secrets, never
becomes an object. A log may be rolled into several parts: `LogPart` reads one, and
`distinct_parts` checks that none is missing.
"""

import io
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from forerun.data.errors import InputError, first_few
from forerun.data.spark.archives import too_large
from forerun.data.spark.sizing import Properties, ResourceRequest

type WholeNumber = Annotated[int, Meta(ge=-1, le=2**53)]

MAX_LINE = 64 * 2**20
MAX_BROKEN = 100_000
MAX_EVENTS = 2_000_000  # of the kinds that are kept

_NUMBERED = re.compile(r"events_([0-9]{1,9})_")  # Spark's own layout, which counts from 1


class SeveralApplicationsError(InputError):
    """A folder or an archive that was taken for one log holds those of several runs."""


class EventKind(Struct):
    kind: str = field(name="Event")


class TaskInfo(Struct, gc=False):
    id: WholeNumber = field(name="Task ID")
    launch: WholeNumber = field(name="Launch Time")
    executor: str = field(name="Executor ID")
    index: WholeNumber = field(name="Index")
    finish: WholeNumber = field(name="Finish Time", default=0)
    locality: str = field(name="Locality", default="")
    speculative: bool = field(name="Speculative", default=False)


class EndReason(Struct, gc=False):
    reason: str = field(name="Reason")


class ReadMetrics(Struct, gc=False):
    input_bytes: int = field(name="Bytes Read", default=0)
    input_records: int = field(name="Records Read", default=0)
    remote_bytes: int = field(name="Remote Bytes Read", default=0)
    local_bytes: int = field(name="Local Bytes Read", default=0)
    fetch_ms: float = field(name="Fetch Wait Time", default=0)


class WriteMetrics(Struct, gc=False):
    bytes: float = field(name="Shuffle Bytes Written", default=0)
    nanoseconds: float = field(name="Shuffle Write Time", default=0)


class TaskMetrics(Struct, gc=False):
    input: ReadMetrics | None = field(name="Input Metrics", default=None)
    shuffle: ReadMetrics | None = field(name="Shuffle Read Metrics", default=None)
    written: WriteMetrics | None = field(name="Shuffle Write Metrics", default=None)
    run_ms: float = field(name="Executor Run Time", default=-1)
    cpu_ns: float = field(name="Executor CPU Time", default=-1)  # since Spark 2.1
    gc_ms: float = field(name="JVM GC Time", default=0)
    spilled_memory: float = field(name="Memory Bytes Spilled", default=0)
    spilled_disk: float = field(name="Disk Bytes Spilled", default=0)
    peak_memory: float = field(name="Peak Execution Memory", default=0)  # since Spark 3.0


class RddInfo(Struct, gc=False):
    id: int = field(name="RDD ID", default=-1)
    parents: list[int] = field(name="Parent IDs", default_factory=list)
    scope: str = field(name="Scope", default="")  # JSON, with the name of its operator
    barrier: bool = field(name="Barrier", default=False)


class StageInfo(Struct, gc=False):
    id: WholeNumber = field(name="Stage ID")
    tasks: WholeNumber = field(name="Number of Tasks")
    attempt: WholeNumber = field(name="Stage Attempt ID", default=0)
    name: str = field(name="Stage Name", default="")
    parents: list[WholeNumber] | None = field(name="Parent IDs", default=None)  # since Spark 1.4
    submitted: WholeNumber | None = field(name="Submission Time", default=None)
    completed: WholeNumber | None = field(name="Completion Time", default=None)
    failure: msgspec.Raw = field(name="Failure Reason", default=msgspec.Raw())  # left undecoded
    profile_id: WholeNumber = field(name="Resource Profile Id", default=0)
    rdds: list[RddInfo] = field(name="RDD Info", default_factory=list)

    @property
    def failed(self) -> bool:
        return bytes(self.failure) not in (b"", b"null")


class Devices(Struct, gc=False):
    addresses: list[str] = []


class ExecutorInfo(Struct, gc=False):
    cores: Annotated[int, Meta(ge=0, le=10_000)] = field(name="Total Cores")
    host: str = field(name="Host", default="")
    resources: dict[str, Devices] = field(name="Resources", default_factory=dict)
    profile_id: WholeNumber = field(name="Resource Profile Id", default=0)


class JobResult(Struct, gc=False):
    result: str = field(name="Result")


class SparkEvent(EventKind, gc=False):
    """The fields of every kind of event, so that a line is decoded once. Times are in ms."""

    timestamp: WholeNumber | None = field(name="Timestamp", default=None)
    sql_time: WholeNumber | None = field(name="time", default=None)
    version: str = field(name="Spark Version", default="")
    application: str = field(name="App Name", default="")
    exit_code: int | None = field(name="ExitCode", default=None)  # since Spark 4.0
    environment: Properties | None = field(name="Spark Properties", default=None)
    properties: Properties | None = field(name="Properties", default=None)
    stage_id: WholeNumber = field(name="Stage ID", default=-1)
    stage_attempt: WholeNumber = field(name="Stage Attempt ID", default=0)
    task: TaskInfo | None = field(name="Task Info", default=None)
    end: EndReason | None = field(name="Task End Reason", default=None)
    metrics: TaskMetrics | None = field(name="Task Metrics", default=None)
    stage: StageInfo | None = field(name="Stage Info", default=None)
    job_id: WholeNumber = field(name="Job ID", default=-1)
    result: JobResult | None = field(name="Job Result", default=None)
    stage_ids: list[WholeNumber] | None = field(name="Stage IDs", default=None)
    submitted: WholeNumber | None = field(name="Submission Time", default=None)
    completed: WholeNumber | None = field(name="Completion Time", default=None)
    executor_id: str = field(name="Executor ID", default="")
    executor: ExecutorInfo | None = field(name="Executor Info", default=None)
    profile_id: WholeNumber = field(name="Resource Profile Id", default=0)
    task_needs: dict[str, ResourceRequest] | None = field(
        name="Task Resource Requests", default=None
    )
    executor_needs: dict[str, ResourceRequest] | None = field(
        name="Executor Resource Requests", default=None
    )
    # Databricks begins each rolled part with these two.
    rollover: WholeNumber | None = field(name="Rollover Number", default=None)
    context: int | None = field(name="SparkContext Id", default=None)

    @property
    def time(self) -> int:
        if self.task:
            return max(self.task.launch, self.task.finish)
        if self.stage:
            return self.stage.completed or self.stage.submitted or 0
        return self.timestamp or self.completed or self.submitted or self.sql_time or 0


class TaskOutcome(IntEnum):
    """How a task attempt ended."""

    success = 0
    failure = 1
    killed = 2  # because a speculative copy finished first, or its job was cancelled
    resubmitted = 3  # not an attempt: Spark's notice that a finished task's output was lost
    unknown = 4  # it started, and the log has no more on it


TASK_COLUMNS = (
    *("stage", "attempt", "index", "launch", "finish", "executor", "outcome"),
    *("remote", "speculative", "input_bytes", "input_records", "shuffle_read"),
    *("shuffle_written", "spilled_memory", "spilled_disk", "peak_memory"),
    *("run_ms", "cpu_ns", "gc_ms", "fetch_ms", "write_ns"),  # the first two are -1 if not logged
)
METADATA = "DBCEventLoggingListenerMetadata"
KEPT = {METADATA: METADATA} | {
    f"SparkListener{kind}": kind
    for kind in (
        *("LogStart", "ApplicationStart", "ApplicationEnd", "ResourceProfileAdded"),
        *("JobStart", "JobEnd", "StageSubmitted", "StageCompleted"),
        *("ExecutorAdded", "ExecutorRemoved", "EnvironmentUpdate"),
    )
}
_TASK_START, _TASK_END = "SparkListenerTaskStart", "SparkListenerTaskEnd"
_REPLANNED = "org.apache.spark.sql.execution.ui.SparkListenerSQLAdaptiveExecutionUpdate"
_OUTCOMES = {
    "Success": TaskOutcome.success,
    "TaskKilled": TaskOutcome.killed,
    "TaskCommitDenied": TaskOutcome.killed,
    "Resubmitted": TaskOutcome.resubmitted,
}
_REMOTE = ("RACK_LOCAL", "ANY")
_NO_METRICS, _NOTHING_READ, _NOTHING_WRITTEN = TaskMetrics(), ReadMetrics(), WriteMetrics()
_decode, _decode_kind = (
    msgspec.json.Decoder(SparkEvent).decode,
    msgspec.json.Decoder(EventKind).decode,
)


class LogPart:
    """One stream of events: a whole log, or one of its rolled parts.

    `executors` numbers the executors by name, and is shared by all the parts of a log.
    """

    def __init__(self, name: str, executors: dict[str, int]):
        self.name, self.executors = name, executors
        self.events: defaultdict[str, list[SparkEvent]] = defaultdict(list)
        self.tasks = array("d")  # rows of `TASK_COLUMNS`
        self.unended: dict[int, SparkEvent] = {}  # starts, by task ID
        self.started_earlier: set[int] = set()
        self.lines, self.skipped, self.broken = 0, 0, list[int]()
        self.cut_off, self.replanned = False, False
        self.last_time = 0
        self.first_started, self.last_started = -1, -1  # task IDs, which Spark assigns in order

    def read(self, text: io.TextIOWrapper, room: int) -> int:
        """Read the whole stream, keeping at most `room` events. Return the room that is left."""
        for line in _lines(text):
            self.lines += 1
            try:
                room -= self._take(_decode(line))
            except (ValueError, OverflowError, RecursionError):
                self._skip(line)
            if room < len(self.unended):
                raise too_large(self.name, f"{MAX_EVENTS:,} tasks, stages and jobs")
        return room

    def close(self, ended_later: set[int]) -> None:
        """Add the tasks that never ended, in this part or in any other."""
        for number in sorted(self.unended.keys() - ended_later):
            self._add(self.unended[number], TaskOutcome.unknown)

    def _take(self, event: SparkEvent) -> bool:
        """Record an event, and return whether it counts towards `MAX_EVENTS`."""
        if (time := event.time) > self.last_time:
            self.last_time = time
        if event.kind == _TASK_END:
            if event.task is None or event.end is None:
                raise ValueError("a task end without its task")
            self._add(event, _OUTCOMES.get(event.end.reason, TaskOutcome.failure))
            if self.unended.pop(event.task.id, None) is None:
                self.started_earlier.add(event.task.id)
            return True
        if event.kind == _TASK_START and event.task:
            if self.first_started < 0:
                self.first_started = event.task.id
            self.last_started = max(self.last_started, event.task.id)
            self.unended[event.task.id] = event
        elif event.kind in KEPT:
            self.events[KEPT[event.kind]].append(event)
            return True
        elif event.kind == _REPLANNED:
            self.replanned = True
        return False

    def _add(self, event: SparkEvent, outcome: TaskOutcome) -> None:
        task = event.task
        assert task is not None
        metrics = event.metrics or _NO_METRICS
        scanned, shuffled = metrics.input or _NOTHING_READ, metrics.shuffle or _NOTHING_READ
        written = metrics.written or _NOTHING_WRITTEN
        executor = self.executors.setdefault(task.executor, len(self.executors))
        self.tasks.fromlist(
            [
                *(event.stage_id, event.stage_attempt, task.index, task.launch, task.finish),
                *(executor, outcome, task.locality in _REMOTE, task.speculative),
                *(scanned.input_bytes, scanned.input_records),
                *(shuffled.remote_bytes + shuffled.local_bytes, written.bytes),
                *(metrics.spilled_memory, metrics.spilled_disk, metrics.peak_memory),
                *(metrics.run_ms, metrics.cpu_ns, metrics.gc_ms),
                *(shuffled.fetch_ms, written.nanoseconds),
            ]
        )

    def _skip(self, line: str) -> None:
        if line.strip() and not _is_foreign(line):
            if line.endswith("\n"):
                self.broken.append(self.lines)
            else:
                self.cut_off = True
        self.skipped += 1
        if self.skipped > MAX_BROKEN:
            raise InputError(
                f"{self.name} has over {MAX_BROKEN:,} lines that are not Spark events."
            )


def _is_foreign(line: str) -> bool:
    """Other listeners' events may use our fields' names for other things."""
    try:
        return _decode_kind(line).kind not in (*KEPT, _TASK_END)
    except (ValueError, RecursionError):
        return False


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    """A line past the limit comes out as a short broken one."""
    while line := text.readline(MAX_LINE):
        if len(line) < MAX_LINE:
            yield line
            continue
        while line and not line.endswith("\n"):
            line = text.readline(MAX_LINE)
        yield "{\n"


def distinct_parts(name: str, parts: list[LogPart]) -> list[LogPart]:
    """The parts of one application's log, keeping only the longest copy of each.

    Events carry their times, so the parts need no order. Raises `InputError` if one is missing.
    """
    parts = _longest_copies(parts)
    if compacted := [part.name for part in parts if part.name.endswith(".compact")]:
        raise InputError(
            f"{name} has been through the history server's compaction ({compacted[0]}), which "
            "deletes the events of finished jobs for good. Give the log of another run. To keep "
            "logs whole, unset spark.history.fs.eventLog.rolling.maxFilesToRetain."
        )
    if not _check_numbers(name, parts):
        _check_task_ids(name, parts)
    first_task = min((part.first_started for part in parts if part.first_started >= 0), default=0)
    if first_task and not any(p.events["ApplicationStart"] or p.events["LogStart"] for p in parts):
        raise _missing(name, "the first one, in which the application starts")
    return parts


def check_one_application(name: str, parts: list[LogPart]) -> None:
    parts = _longest_copies(parts)
    starts = [part.name for part in parts for _ in part.events["ApplicationStart"]]
    contexts = {event.context for part in parts for event in part.events[METADATA]}
    if max(len(starts), len(contexts)) > 1:
        raise SeveralApplicationsError(
            f"{name} holds the logs of 2 applications or more ({first_few(starts)}). Name one of "
            "them. `fit spark` also takes a folder with a file or a folder for each run."
        )


def _longest_copies(parts: list[LogPart]) -> list[LogPart]:
    return list({_identity(part): part for part in sorted(parts, key=lambda p: p.lines)}.values())


def _identity(part: LogPart) -> tuple[object, ...]:
    """A key that a part shares with its copies, including an earlier and shorter one."""
    started = [event.time for event in part.events["ApplicationStart"] + part.events[METADATA]]
    if started or part.first_started >= 0:
        return *started[:1], _rollover(part), not started and part.first_started
    return part.lines, part.last_time, len(part.tasks)


def _rollover(part: LogPart) -> int | None:
    return next((event.rollover for event in part.events[METADATA]), None)


def _check_numbers(name: str, parts: list[LogPart]) -> bool:
    """Raise at a gap in the parts' numbers, and return whether every part has a number."""
    numbers, first = {n for part in parts if (n := _rollover(part)) is not None}, 0
    if not numbers:
        numbers, first = {int(m[1]) for part in parts if (m := _NUMBERED.match(part.name))}, 1
    for before, after in pairwise([first - 1, *sorted(numbers)]):
        if after > before + 1:
            found = first_few([str(number) for number in sorted(numbers)], 8)
            raise _missing(name, f"number {before + 1} (found {found})")
    return len(numbers) == len(parts)


def _check_task_ids(name: str, parts: list[LogPart]) -> None:
    started = sorted((p for p in parts if p.first_started >= 0), key=lambda p: p.first_started)
    for before, after in pairwise(started):
        unread = len(before.broken) + before.cut_off + len(after.broken)
        if after.first_started > before.last_started + 1 + unread:
            raise _missing(name, f"the one between {before.name} and {after.name}")


def _missing(name: str, which: str) -> InputError:
    return InputError(
        f"{name}: a rolled part of the log is missing: {which}. "
        "Give the folder or archive that holds all the parts."
    )
