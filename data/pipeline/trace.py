"""A Nextflow trace as a table of attempts, without its scripts, environments and paths."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, counted, first_few
from forerun.data.pipeline import values
from forerun.data.pipeline.records import field_names, read_records
from forerun.data.pipeline.retries import killed_for, number_tasks
from forerun.data.pipeline.times import read_times
from forerun.data.tables import Source, Table

COLUMNS = (
    *("task_id", "process", "tag", "task", "status", "killed_for"),
    *("submit", "start", "end", "seconds", "cpus", "memory", "time_limit"),
    *("peak", "cpu_use", "io_bytes", "host"),
)
_FINISHED = ("completed", "cached")
_UNFINISHED = ("new", "submitted", "running")
_STATUSES = (*_FINISHED, "failed", "aborted", *_UNFINISHED)
_DISTINCTIVE_FIELDS = {"task_id", "native_id", "realtime", "%cpu", "peak_rss", "peak_vmem", "rchar"}
# A table of runs may have these too, so they do not make a trace by themselves.
_COMMON_FIELDS = {"process", "hash", "status", "exit", "submit", "complete", "attempt"}
# From the start of a path to its last slash. A folder's name may have spaces in it.
_FOLDERS = r"[^\s,;=(\[]*[/\\](?:(?:[^\s,;]|\s[^\s,;/\\])*[/\\])?"
_MIN_INDEX_LIMIT = 100


@dataclass(frozen=True)
class Trace:
    """One run of a pipeline.

    `attempts` has a row for each attempt, in order of submission. Unknown numbers are NaN, and
    unknown texts "".

    - `task_id`, `process`, `tag`, `host`: as in the trace.
    - `task`: a number from 0, shared by the attempts of one task.
    - `status`: "completed", "cached", "failed" or "aborted".
    - `killed_for`: "memory" or "time" for an attempt that failed at that limit.
    - `submit`, `start`, `end`: seconds since the first submission of a task that was not cached.
      The task held its resources from `start` to `end`.
    - `seconds`: how long its command ran, always above 0.
    - `cpus`, `memory`, `time_limit`: its requests, in cores, bytes and seconds.
    - `peak`, `cpu_use`, `io_bytes`: its peak memory, mean busy cores, and bytes read and written.
    """

    name: str
    attempts: pd.DataFrame
    #: What was skipped or assumed, and what the missing fields turn off.
    notes: tuple[str, ...]


def read_trace(source: Source) -> Trace:
    """Read the file that `nextflow run -with-trace` writes, or a DataFrame of it.

    Raises `InputError` for a value that cannot be read, and for a trace with no finished task.
    """
    trace = read_attempts(source)
    status = trace.attempts["status"]
    if not status.isin(_FINISHED).any():
        failed = int((status == "failed").sum())
        raise InputError(
            f"{trace.name}: no task has finished: of {counted(len(status), 'attempt')}, "
            f"{failed:,} failed and {len(status) - failed:,} were aborted or had not ended. "
            "Use the trace of a run in which some tasks are COMPLETED or CACHED"
        )
    return trace


def is_trace(source: Source) -> bool:
    """Whether the header is that of a trace. Pass a pipe through `rereadable` first."""
    try:
        fields = field_names(source)
    except InputError:
        return False
    distinctive = len(fields & _DISTINCTIVE_FIELDS)
    has_tasks = not fields.isdisjoint({"name", "process"})
    return has_tasks and distinctive > 0 and distinctive + len(fields & _COMMON_FIELDS) > 1


def overview(source: Source) -> dict[str, Any]:
    """What `inspect` shows. `failed` counts attempts, and `seconds` is None if it is unknown."""
    trace = read_trace(source)
    attempts = trace.attempts
    status, tasks = attempts["status"], attempts["task"].nunique()
    seconds = attempts["end"][status != "cached"].max()
    return {
        "tasks": tasks,
        "processes": attempts["process"].nunique(),
        "retries": len(attempts) - tasks,
        **{name: int((status == name).sum()) for name in ("cached", "failed", "aborted")},
        "seconds": None if pd.isna(seconds) else float(seconds),
        "hosts": len(set(attempts["host"]) - {""}),
        "notes": list(trace.notes),
    }


def read_attempts(source: Source) -> Trace:
    """As `read_trace`, for a run in which perhaps no task has finished."""
    table = read_records(source)
    notes = list(table.notes)
    task_id = values.numbers(table, "task_id")
    names = _names(table, task_id)
    exit_code = table.numbers_or_nan("exit") if table.find("exit") else np.full(len(names), np.nan)
    status = _status(table, exit_code, notes)
    peak, rss = (_positive(values.size(table, field)) for field in ("peak_rss", "rss"))
    attempts = names.assign(
        task_id=task_id,
        status=status,
        exit=exit_code,
        attempt=values.numbers(table, "attempt"),
        error_action=values.text(table, "error_action").str.upper(),
        cpus=_positive(values.numbers(table, "cpus")),
        memory=_positive(values.size(table, "memory")),
        time_limit=_positive(values.seconds(table, "time")),
        peak=np.where(np.isnan(peak), rss, peak),
        cpu_use=values.share(table, "%cpu"),
        io_bytes=values.size(table, "rchar") + values.size(table, "wchar"),
        host=values.text(table, "hostname"),
        **read_times(table, names["process"], (status == "cached").to_numpy(), notes),
    )
    _check_one_run(table, attempts)
    attempts = attempts.sort_values(["submit", "task_id"], kind="stable", ignore_index=True)
    attempts = attempts.assign(task=number_tasks(attempts), killed_for=killed_for(attempts))
    if attempts["attempt"].isna().all() and attempts["task"].duplicated().any():
        notes.append("no 'attempt': a task that follows a failure of its name counts as its retry")
    if np.isnan(peak).all() and not np.isnan(rss).all():
        notes.append("no 'peak_rss': 'rss' is used instead, and may be below the true peak")
    return Trace(table.name, attempts[list(COLUMNS)], (*notes, *_missing_fields(attempts)))


def _positive(amounts: Floats) -> Floats:
    return np.where(amounts > 0, amounts, np.nan)


def _names(table: Table, task_id: Floats) -> pd.DataFrame:
    """Each attempt's `process`, `tag` and `name`, which Nextflow writes as "process (tag)"."""
    if not table.find("process"):
        table.require("name")
    name = values.text(table, "name")
    process = values.text(table, "process")
    if (process == "").any():
        process = process.mask(process == "", name.str.replace(r" \(.*", "", regex=True))
    if (unnamed := (process == "").to_numpy()).any():
        field = "process" if table.find("process") else "name"
        raise table.reject(int(unnamed.argmax()), field, "the name of a process")

    tag = values.text(table, "tag")
    if not table.find("tag"):
        tag = name.str.replace(r"^.*? \((.*)\)$|^.*$", r"\1", regex=True)
        # An untagged task shows its index, which cannot exceed the number of tasks so far.
        limit = np.nanmax([_MIN_INDEX_LIMIT, len(tag), *task_id])
        index = tag.where(tag.str.fullmatch("[1-9][0-9]{0,8}")).astype(float)
        is_index = ((index <= limit) | (tag == "")).groupby(process).transform("all")
        tag = tag.mask(is_index, "")
    paths = tag[tag.str.contains(r"[/\\]")].str.replace(r"[/\\]+($|[\s,;)\]])", r"\1", regex=True)
    short = tag.mask(tag.index.isin(paths.index), paths.str.replace(_FOLDERS, "", regex=True))
    return pd.DataFrame({"process": process, "tag": short, "name": name.mask(name == "", tag)})


def _status(table: Table, exit_code: Floats, notes: list[str]) -> pd.Series:
    if not table.find("status"):
        if not table.find("exit"):
            notes.append("no 'status' or 'exit': every task counts as completed")
            return pd.Series("completed", index=range(len(exit_code)))
        notes.append("no 'status': a task counts as completed if its 'exit' is 0, even if cached")
        outcomes = [exit_code == 0, np.isnan(exit_code)]
        return pd.Series(np.select(outcomes, ["completed", "aborted"], "failed"))

    status = values.text(table, "status").str.lower()
    if (unknown := ~status.isin(_STATUSES).to_numpy()).any():
        raise table.reject(
            int(unknown.argmax()), "status", f"one of {', '.join(_STATUSES).upper()}"
        )
    if (unfinished := status.isin(_UNFINISHED)).any():
        count = counted(int(unfinished.sum()), "task")
        notes.append(f"counted {count} still NEW, SUBMITTED or RUNNING as aborted")
    return status.mask(unfinished, "aborted")


def _check_one_run(table: Table, attempts: pd.DataFrame) -> None:
    """Joined traces would be read as one long run. A cached task may keep its earlier number."""
    ended = attempts["task_id"].where(attempts["status"] == "completed")
    if (repeated := (ended.duplicated() & ended.notna()).to_numpy()).any():
        raise table.reject(
            int(repeated.argmax()),
            "task_id",
            "a number that no earlier task has; give the trace of each run as a separate file",
        )


def _missing_fields(attempts: pd.DataFrame) -> list[str]:
    """A note for each field that no finished task has, on what that turns off."""
    finished = attempts[attempts["status"].isin(_FINISHED)]
    absent = finished.isna().all()
    effects = {
        "peak": "no 'peak_rss': memory requests cannot be recommended",
        "cpus": "no 'cpus': each task counts as one core",
        "memory": "no 'memory': tasks are packed by cores alone",
        "cpu_use": "no '%cpu': requests for cores cannot be recommended",
        "submit": "no 'submit': only requests can be recommended, and the run cannot be forecast",
        "seconds": "no 'realtime', 'duration' or 'complete': only requests for memory and cores "
        "can be recommended, and the run cannot be forecast",
    }
    notes = [effect for column, effect in effects.items() if absent[column]]
    unmeasured = finished["peak"].isna().groupby(finished["process"]).all()
    if unmeasured.any() and not absent["peak"]:
        processes = first_few(list(unmeasured.index[unmeasured]))
        notes.append(f"no 'peak_rss' above 0 for any task of {processes}")
    return notes
