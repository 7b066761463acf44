"""A benchmark's trace on disk: a CSV journal to which each finished run is appended."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from forerun.data.collect.journal import Journal, open_journal
from forerun.data.errors import InputError, warn
from forerun.data.tables import to_csv
from forerun.data.tasks.reader import SETTINGS

# `tasks` is the number of tasks in the run, which shows whether all of its rows were written.
# `elapsed` is the time spent on the benchmark when the run ended. A resumed budget starts from it.
COLUMNS = [
    *("run", *SETTINGS, "task", "host", "phase", "bytes", "seconds", "streamed", "local", "start"),
    *("tasks", "elapsed"),
]
HEADER = (",".join(COLUMNS) + "\n").encode()
_INTEGER_TYPES = {"bytes": "Int64", "streamed": "Int64", "local": "Int64"}


class TraceLog:
    """`runs` has the settings of each complete run in the file."""

    def __init__(self, journal: Journal):
        self.path, self._journal = journal.path, journal
        self._drop_partial_run()
        events = self.read()
        self.runs = _keys(events.drop_duplicates("run"))
        self.last_run = int(events["run"].max()) if len(events) else 0
        self.elapsed = float(events["elapsed"].max()) if len(events) else 0.0

    def read(self) -> pd.DataFrame:
        return self._parse(self._journal.read() or HEADER)

    def missing(self, runs: pd.DataFrame) -> pd.DataFrame:
        """The given runs that are not yet in the file. A repeated setting counts each time."""
        done: Counter[tuple[Any, ...]] = Counter(self.runs)
        wanted = []
        for key in _keys(runs):
            done[key] -= 1
            wanted.append(done[key] < 0)
        return runs.loc[wanted]

    def add(self, run: Mapping[Any, Any], events: pd.DataFrame, elapsed: float) -> None:
        """The run is on the disk when this returns. A failed write leaves none of it."""
        rows = events.assign(run=self.last_run + 1, tasks=events["task"].nunique(), **run)
        rows = rows.assign(elapsed=round(elapsed, 3)).round({"seconds": 9, "start": 6})
        content = to_csv(rows[COLUMNS].astype(_INTEGER_TYPES), header=False).encode()
        self._journal.append(content if self._journal.size else HEADER + content)
        self.runs += _keys(rows.head(1))
        self.last_run, self.elapsed = self.last_run + 1, elapsed

    def _drop_partial_run(self) -> None:
        """Cut off a run that was being written when its benchmark was killed."""
        content = self._journal.read()
        if not content.startswith(HEADER) and not HEADER.startswith(content):
            raise InputError(
                f"{self.path} exists, and is not a trace that forerun bench wrote. It has been "
                "left as it is. Name another file to write."
            )
        lines = [line + b"\n" for line in content.split(b"\n")[:-1]]
        events = self._parse(b"".join(lines) or HEADER)
        if len(events):
            last = events[events["run"] == events["run"].iloc[-1]]
            if (last["phase"] == "task").sum() < last["tasks"].iloc[0]:
                lines = lines[: 1 + int(last.index[0])]
        if (size := sum(map(len, lines))) < len(content):
            self._journal.truncate(size)
            warn(f"{self.path}: the last run was cut short, so it does not count.")

    def _parse(self, content: bytes) -> pd.DataFrame:
        dtypes = {"run": "int64", "tasks": "int64", "elapsed": "float64"}
        try:
            return pd.read_csv(io.BytesIO(content), dtype=dtypes, skip_blank_lines=False)
        except ValueError as error:
            raise InputError(
                f"{self.path} cannot be resumed ({str(error).strip()}). Mend it, or name another "
                "file to write."
            ) from error


@contextmanager
def open_log(path: Path) -> Iterator[TraceLog]:
    """Open and lock a trace. A new file that gets no run is removed again."""
    is_new = not path.exists()
    if not is_new and not path.is_file():
        raise InputError(f"{path} is not an ordinary file, so a trace cannot be kept in it.")
    is_empty = False
    try:
        with open_journal(path) as journal:
            journal.lock(
                f"Another forerun bench is writing {path}. Wait for it, or name another file."
            )
            try:
                yield TraceLog(journal)
            finally:
                is_empty = not journal.size
    finally:
        if is_new and is_empty:  # after closing, since Windows cannot remove an open file
            path.resolve().unlink(missing_ok=True)


def _keys(runs: pd.DataFrame) -> list[tuple[Any, ...]]:
    """Rounded, since a density may lose its last digit on the way through the file."""
    return list(runs[list(SETTINGS)].round(12).itertuples(index=False, name=None))
