"""A trace on disk: a CSV file that grows a run at a time, and survives a kill at any moment."""

import io
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from forerun.data.errors import InputError, warn
from forerun.data.tables import Table, to_csv
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job, read_jobs
from forerun.data.tasks.reader import BLOCK, MAX_REPLICATION, SETTINGS, SIZES, read_setting

DEFAULTS = {"machines": 1, "slots": 1, "replication": 2, "tile": 256}
BLOCK_TILES = 2  # along a side that a table leaves out
WAVES = 3
FEWEST_TASKS = 6


def read_runs(table: Table) -> pd.DataFrame:
    """Checked settings, one run for each row, with defaults for what is left out."""
    columns: dict[str, Any] = {}
    for name in SIZES:
        default = BLOCK_TILES * columns["tile"] if name in BLOCK else DEFAULTS[name]
        blank = np.full(len(table.frame), np.nan)
        given = read_setting(table, name, blank=True) if table.find(name) else blank
        columns[name] = np.where(np.isnan(given), default, given).astype(np.int64)
    for row in np.flatnonzero(columns["replication"] > MAX_REPLICATION)[:1]:
        raise table.reject(row, "replication", f"at most {MAX_REPLICATION}")
    return pd.DataFrame(columns | sparsity.read_sparsity(table))


def as_job(run: Mapping[Any, Any]) -> Job:
    """A few waves of equal tasks, which are the bands of one tall matrix."""
    tasks = max(WAVES * run["machines"] * run["slots"], FEWEST_TASKS)
    same = {name: run[name] for name in (*DEFAULTS, *sparsity.SPARSITY)}
    return Job(m=run["rows"] * tasks, l=run["inner"], n=run["cols"], fm=tasks, fl=1, fn=1, **same)


def as_jobs(runs: pd.DataFrame) -> list[Job]:
    return [as_job(run) for run in runs.to_dict("records")]


JOB_SETTINGS = tuple(field.name for field in fields(Job))


def job_settings(table: Table) -> pd.DataFrame:
    """Checked settings, with a benchmark's defaults for what is left out."""
    rows = len(table.frame)
    return read_jobs(table, {name: np.full(rows, float(v)) for name, v in DEFAULTS.items()})


class JobTimes:
    """The user's table of `jobs`. Each one's `seconds` are NaN until it has been timed."""

    def __init__(self, table: Table):
        settings = job_settings(table)[list(JOB_SETTINGS)]
        self.jobs = [Job(*row) for row in settings.itertuples(index=False, name=None)]
        self.seconds = np.full(len(self.jobs), np.nan)
        # A fit would fill these in from its own trace, so the table must say what was run.
        used = {table.find(n) or n: settings[n].to_numpy() for n in ("replication", "tile")}
        self._frame = table.frame.assign(**used).drop(columns=table.find("seconds") or [])

    def timed(self) -> pd.DataFrame:
        return self._frame.assign(seconds=self.seconds).loc[~np.isnan(self.seconds)]


# `tasks` is the run's count of them, which shows whether it is whole.
# `elapsed` is the time spent on the benchmark when the run ended, which a budget goes on from.
COLUMNS = [
    *("run", *SETTINGS, "task", "host", "phase", "bytes", "seconds", "streamed", "local", "start"),
    *("tasks", "elapsed"),
]
HEADER = (",".join(COLUMNS) + "\n").encode()
_WHOLE = {"bytes": "Int64", "streamed": "Int64", "local": "Int64"}


class TraceLog:
    """`runs` has the settings of each whole run in the file."""

    def __init__(self, path: Path, file: BinaryIO):
        self.path, self._file = path, file
        self._mend()
        events = self.read()
        self.runs = _keys(events.drop_duplicates("run"))
        self.last_run = int(events["run"].max()) if len(events) else 0
        self.elapsed = float(events["elapsed"].max()) if len(events) else 0.0

    def read(self) -> pd.DataFrame:
        return self._parsed(self._content() or HEADER)

    def missing(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Those of these runs that are still to do. A repeated setting counts each time."""
        done: Counter[tuple[Any, ...]] = Counter(self.runs)
        wanted = []
        for key in _keys(runs):
            done[key] -= 1
            wanted.append(done[key] < 0)
        return runs.loc[wanted]

    def add(self, run: Mapping[Any, Any], events: pd.DataFrame, elapsed: float) -> None:
        """The run is on the disk when this returns. If it fails, none of the run is."""
        rows = events.assign(run=self.last_run + 1, tasks=events["task"].nunique(), **run)
        rows = rows.assign(elapsed=round(elapsed, 3)).round({"seconds": 9, "start": 6})
        content = to_csv(rows[COLUMNS].astype(_WHOLE), header=False).encode()
        size = self._file.seek(0, os.SEEK_END)
        try:
            rest = memoryview(content if size else HEADER + content)
            while rest:
                rest = rest[self._file.write(rest) :]
            os.fsync(self._file.fileno())
        except BaseException as error:
            self._file.truncate(size)
            if isinstance(error, OSError):
                raise InputError(f"{self.path} could not be written: {error.strerror}.") from error
            raise
        self.runs += _keys(rows.head(1))
        self.last_run, self.elapsed = self.last_run + 1, elapsed

    def _content(self) -> bytes:
        self._file.seek(0)
        return self._file.read()

    def _mend(self) -> None:
        """Cut off a run that was being written when its benchmark was killed."""
        content = self._content()
        if not content.startswith(HEADER) and not HEADER.startswith(content):
            raise InputError(
                f"{self.path} exists, and is not a trace that forerun bench wrote. It has been "
                "left as it is. Name another file to write."
            )
        lines = [line + b"\n" for line in content.split(b"\n")[:-1]]
        events = self._parsed(b"".join(lines) or HEADER)
        if len(events):
            last = events[events["run"] == events["run"].iloc[-1]]
            if (last["phase"] == "task").sum() < last["tasks"].iloc[0]:
                lines = lines[: 1 + int(last.index[0])]
        if (size := sum(map(len, lines))) < len(content):
            self._file.truncate(size)
            warn(f"{self.path}: the last run was cut short, so it does not count.")

    def _parsed(self, content: bytes) -> pd.DataFrame:
        kinds = {"run": "int64", "tasks": "int64", "elapsed": "float64"}
        try:
            return pd.read_csv(io.BytesIO(content), dtype=kinds, skip_blank_lines=False)
        except ValueError as error:
            raise InputError(
                f"{self.path} cannot be resumed ({str(error).strip()}). Mend it, or name another "
                "file to write."
            ) from error


@contextmanager
def open_log(path: Path) -> Iterator[TraceLog]:
    """Keep other benchmarks out of the file. A new one that gets no run is not left behind."""
    is_new = not path.exists()
    if not is_new and not path.is_file():
        raise InputError(f"{path} is not an ordinary file, so a trace cannot be kept in it.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b", buffering=0)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error
    with file:
        _lock(path, file)
        try:
            yield TraceLog(path, file)
        finally:
            if is_new and not file.seek(0, os.SEEK_END):
                file.close()
                path.resolve().unlink(missing_ok=True)


def _lock(path: Path, file: BinaryIO) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another forerun bench is writing {path}. Wait for it, or name another file."
            ) from None
        except OSError:
            pass  # some network file systems have no locks


def _keys(runs: pd.DataFrame) -> list[tuple[Any, ...]]:
    """Rounded, since a density may lose its last digit on the way through the file."""
    return list(runs[list(SETTINGS)].round(12).itertuples(index=False, name=None))
