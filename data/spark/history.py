"""A history server's folder: its logs, a summary of each, and the recurring jobs that they form."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from forerun.data.errors import InputError
from forerun.data.files import Location, is_folder
from forerun.data.spark.events import TaskOutcome
from forerun.data.spark.log import EventLog, read_log
from forerun.data.spark.matching import call_of
from forerun.data.spark.run import FIXED_SHARE
from forerun.data.urls import Listed, is_url, joined, list_url, without_secrets

# The parts of a rolled log, as Spark and Databricks name them.
_PART = re.compile(r"events_\d+_.*|appstatus_.*|eventlog(-\d{4}-\d\d-\d\d--[\d-]+)?(\.gz)?")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?,?[-_ ])?"
_ZONE = r"(?:Z| ?[+-]\d\d:?\d\d| ?(?:UTC|GMT))?"
_TIME = rf"(?:[T _-]\d\d(?:[:._-]?\d\d){{0,2}}(?:[.,]\d+)?(?!\d){_ZONE})?"
_DAY_AND_MONTH = rf"(?<![a-z0-9]){_WEEKDAY}(?:\d\d?[-_ ]?{_MONTH}|{_MONTH}[-_ ] ?\d\d?,?)"
# What differs between the runs of a job. Short numbers stay, since "q26" and "q52" are two jobs.
_RUN_LABEL = re.compile(
    "|".join(
        [
            r"[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}",
            r"(?<![a-z0-9])(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,}(?![a-z0-9])",
            rf"(?<!\d)(?:19|20)\d\d(?:[-_/.]\d\d?[-_/.]\d\d?|\d{{4}})(?!\d){_TIME}",
            rf"(?<![a-z0-9])\d\d?[-_/.]\d\d?[-_/.](?:19|20)\d\d(?!\d){_TIME}",
            rf"{_DAY_AND_MONTH}[-_ ]?\d{{4}}{_TIME}",
            # As `date` and Java print it, with the year last.
            rf"{_DAY_AND_MONTH} \d\d:\d\d:\d\d(?: [ap]m)?(?: [a-z+-][a-z\d:+-]{{1,8}})? \d{{4}}",
            r"(?<!\d)(?:19|20)\d\d[-_/]w?\d\d(?!\d)",
            r"\d\d:\d\d(?::\d\d)?",
            r"(?:application|app)[-_]\d{10,}[-_]\d+",
            r"(?:#|(?<![a-z])(?:run|attempt|try|build|session)[-_ =#]?)\d+(?![\d]|[-_/.]\d)",
            r"(?<!\d)[12]\d(?:0[1-9]|1[0-2])[0-3]\d(?!\d)",
            # A number that is part of a word, as in "sf10000" or "10000gb", is usually a size.
            r"\d{8,}|(?<![a-z\d])\d{5,}(?![a-z\d])",
        ]
    ),
    re.IGNORECASE,
)
# Labels, once marked by a NUL, with their brackets and the separators that led up to them.
_MARKED = re.compile(r"^\0[-_ ./:\0]*|[-_ ./:=@,]*(?:[(\[][-_ \0]*\0[)\]]|\0)")
# Names that a shell or a platform gives to whatever it runs.
_GENERIC = re.compile(r"(?i)|((py)?spark|databricks)[- ]?shell|zeppelin|livy|sparksql.*")
MAX_NAME = 500


class LogFile(NamedTuple):
    """A log, which is a file or a folder of rolled parts. `version` changes when it does."""

    location: str
    name: str
    version: str
    in_progress: bool


class RunSummary(Struct, frozen=True):
    """What is kept of a log.

    started: in seconds since 1970.
    machine_seconds: those of the driver and the executors, which count as a machine each.
    work: the seconds of all its tasks.
    calls: the lines of the program that started its stages, without numbers or folders.
    dynamic: whether executors came and went, so that `executors` is only their peak.
    """

    application: str
    started: float
    seconds: float
    ended: bool
    failed: bool
    local: bool
    executors: int
    cores: float
    machine_seconds: float
    input_bytes: float
    work: float
    stages: int
    calls: tuple[str, ...]
    dynamic: bool = False


class Run(NamedTuple):
    log: LogFile
    summary: RunSummary


def list_logs(folder: Location) -> list[LogFile]:
    """The logs at any depth, from a listing alone. Hidden files and Hadoop's markers are none."""
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"folder: found {type(folder).__name__}, expected a path or a URL.")
    root = str(folder) if is_url(folder) else str(Path(folder).absolute())
    parts = defaultdict[str, list[Listed]](list)
    for file in list_url(root) if is_url(root) else _list_folder(folder):
        if not file.relative:
            raise _not_a_folder(folder)
        path = PurePosixPath(file.relative)
        if not any(name.startswith((".", "_")) for name in path.parts):
            is_part = _PART.fullmatch(path.name)
            parts["/".join(path.parts[:-1]) if is_part else file.relative].append(file)
    if not parts:
        raise InputError(
            f"{without_secrets(folder)} is empty. Expected the event logs that Spark writes to "
            "spark.eventLog.dir."
        )
    return [
        LogFile(
            joined(root, name) if is_url(root) else str(Path(root, name)),
            name or ".",
            repr([(file.relative, file.size, file.version) for file in files]),
            any(file.relative.endswith(".inprogress") for file in files),
        )
        for name, files in sorted(parts.items())
    ]


def _list_folder(folder: Location) -> list[Listed]:
    if not is_folder(folder):
        raise _not_a_folder(folder)
    closed: list[OSError] = []
    walk = Path(folder).walk(on_error=closed.append, follow_symlinks=True)
    paths = [parent / name for parent, _, names in walk for name in names]
    if closed and not paths:
        raise InputError(f"{closed[0].filename} cannot be opened: {closed[0].strerror}.")
    files = []
    # What cannot be opened is listed too, so that reading it says why.
    for path in sorted([*paths, *(Path(error.filename) for error in closed)]):
        size, version = 0, ""
        with suppress(OSError):
            status = path.stat()
            size, version = status.st_size, str(status.st_mtime_ns)
            if stat.S_ISFIFO(status.st_mode):  # opening it would wait for ever
                continue
        files.append(Listed(str(path), path.relative_to(folder).as_posix(), size, version))
    return files


def _not_a_folder(folder: Location) -> InputError:
    return InputError(
        f"{without_secrets(folder)} is not a folder. Expected the folder of event logs that "
        "spark.eventLog.dir names. For a single log, use `fit spark`."
    )


def summarise_log(location: Location) -> RunSummary:
    log = read_log(location)
    tasks = log.tasks[log.tasks["outcome"] != TaskOutcome.resubmitted]
    succeeded = tasks[tasks["outcome"] == TaskOutcome.success]
    local = list(log.executors.index) == ["driver"]
    dynamic = not local and not _keeps_its_size(log)
    # A cluster that keeps its size is paid for throughout, as in a plan. Others, while held.
    executor_seconds = _held(log, 0, log.seconds) if dynamic else log.peak_executors * log.seconds
    return RunSummary(
        application=log.application[:MAX_NAME],
        started=float(log.started),
        seconds=float(log.seconds),
        ended=log.ended,
        failed=log.failed or _stopped_in_a_job(log),
        local=local,
        executors=log.peak_executors,
        cores=float(log.executors["cores"].mean()) if len(log.executors) else 0.0,
        machine_seconds=float(log.seconds + (0 if local else executor_seconds)),
        input_bytes=float(succeeded["input_bytes"].clip(lower=0).sum()),
        work=float((tasks["finish"] - tasks["launch"]).sum()),
        stages=int(succeeded["stage"].nunique()),
        calls=tuple(dict.fromkeys(map(call_of, log.stages.sort_index()["name"]))),
        dynamic=dynamic,
    )


def _stopped_in_a_job(log: EventLog) -> bool:
    """Spark's shutdown hook logs the application's end even when the driver is killed."""
    if not log.ended or log.jobs.empty or np.isfinite(log.jobs["completed"].iloc[-1]):
        return False
    stages = log.stages[log.stages.index.isin(log.jobs["stages"].iloc[-1])]
    return bool((np.isinf(stages["completed"].to_numpy(float)) | stages["failed"]).any())


def _keeps_its_size(log: EventLog) -> bool:
    if log.tasks.empty:
        return False
    first, last = log.tasks["launch"].min(), log.tasks["finish"].max()
    return bool(_held(log, first, last) >= FIXED_SHARE * log.peak_executors * (last - first))


def _held(log: EventLog, start: float, end: float) -> float:
    """The executor seconds between two times."""
    added, removed = (log.executors[column].to_numpy(float) for column in ("added", "removed"))
    return float((np.minimum(removed, end) - np.maximum(added, start)).clip(0).sum())


def job_name(application: str) -> str:
    """An application's name without its dates, times and run IDs."""
    return _MARKED.sub("", _RUN_LABEL.sub("\0", application)).strip()


def group_runs(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Each job's runs, oldest first. Under a generic name, each program is a job of its own."""
    groups = defaultdict[tuple[str, frozenset[str]], list[Run]](list)
    for run in sorted(runs, key=lambda run: run.summary.started):
        name = job_name(run.summary.application)
        groups[name, frozenset(run.summary.calls if _GENERIC.fullmatch(name) else ())].append(run)
    jobs: dict[str, list[Run]] = {}
    for (name, calls), members in groups.items():
        label = name or "unnamed"
        if calls:
            label += f" ({members[0].summary.calls[-1].rstrip(': ')})"
        unique, count = label, 1
        while unique in jobs:
            count += 1
            unique = f"{label} {count}"
        jobs[unique] = members
    return jobs
