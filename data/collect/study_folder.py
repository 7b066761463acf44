"""The files of a `learn` study: its folder, its log of runs, and runs added from production."""

import csv
import io
import json
import math
import os
import shlex
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.collect.candidates import RESULTS, CandidateRuns, megabytes
from forerun.data.collect.journal import open_journal
from forerun.data.errors import InputError, quoted, warn
from forerun.data.files import Location, check_writable, write_atomically
from forerun.data.prices import CLUSTER_PRICE, read_money
from forerun.data.quantities import read_durations, read_timestamps
from forerun.data.runs.roles import FAILED, RESOURCES, TIMED_OUT
from forerun.data.tables import Source, Table, read_table, to_csv
from forerun.data.tables.cells import spell

FORMAT_VERSION = 1
DESCRIPTION = "study.json"
RUNS = "runs.csv"
OUTPUT = "output"
FIT = "fit.nc"
SUMMARY = "summary.json"
LOCK = ".lock"
# Runs that differ in any of these do not measure the same thing.
FIXED = {
    "command": "the command",
    "settings": "the settings",
    "cores": "--cores",
    "memory": "--memory",
    "fixed_fraction": "--fraction",
    "priced": "prices",
}
_REMEDY = "Name another folder with -o."


class StudyFolder:
    def __init__(self, path: Location):
        self.path = Path(path)
        self.description: dict[str, Any] = {}

    @contextmanager
    def locked(self, fixed: Mapping[str, Any]) -> Iterator[None]:
        """Lock the folder, and check that a study already in it has the same `fixed` options."""
        check_writable(self.path / DESCRIPTION)
        self._read_description()  # first, so that no lock file is left in a foreign folder
        # The log itself cannot hold the lock, because a study that starts afresh moves it aside.
        with open_journal(self.path / LOCK) as lock_file:
            lock_file.lock(
                f"Another forerun learn is at work in {self.path}. Wait for it, or name another "
                "folder with -o."
            )
            self._resume_or_start(self._read_description(), fixed)
            yield

    def describe(self, **entries: Any) -> None:
        self.description |= entries
        self.write_json(DESCRIPTION, self.description)

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        write_atomically(self.path / name, f"{json.dumps(content, indent=2)}\n".encode())

    def sync(self) -> None:
        """A new file survives a power cut only once its folder has been synced too."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:  # some network file systems cannot
            pass
        finally:
            os.close(descriptor)

    def _resume_or_start(self, saved: dict[str, Any], fixed: Mapping[str, Any]) -> None:
        if saved.get("gave_up"):
            self._set_aside()
        elif saved and self._has_runs():
            for key, label in FIXED.items():
                if saved.get(key) != fixed[key]:
                    raise InputError(
                        f"{self.path} holds a study that differs in {label}: it has "
                        f"{_format_option(saved.get(key))}, and this has "
                        f"{_format_option(fixed[key])}. {_REMEDY}"
                    )
        elif saved:
            (self.path / RUNS).unlink(missing_ok=True)  # only a header, maybe of other settings
        self.description = {**saved, "format_version": FORMAT_VERSION, **fixed, "gave_up": False}

    def _has_runs(self) -> bool:
        log = self.path / RUNS
        return log.is_file() and b"\n" in log.read_bytes().strip()

    def _set_aside(self) -> None:
        """Move away runs that all failed. The cause may be fixed now, so each is tried again."""
        aside = next(p for n in count(1) if not (p := self.path / f"failed-{n}").exists())
        aside.mkdir()
        for path in filter(Path.exists, (self.path / RUNS, self.path / OUTPUT)):
            path.rename(aside / path.name)
        warn(f"No run finished last time, so the study starts afresh. Those runs are in {aside}.")

    def _read_description(self) -> dict[str, Any]:
        path = self.path / DESCRIPTION
        if not path.exists():
            for name in (RUNS, FIT, SUMMARY):
                if (self.path / name).exists():
                    raise InputError(
                        f"{self.path / name} is not from forerun learn, as there is no "
                        f"{DESCRIPTION} beside it. {_REMEDY}"
                    )
            return {}
        try:
            saved: dict[str, Any] = json.loads(path.read_bytes())
            newer = saved["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not the description of a study. {_REMEDY}") from error
        if newer:
            raise InputError(
                f"{path} has format version {saved['format_version']}, and this forerun reads up "
                f"to {FORMAT_VERSION}. Upgrade forerun."
            )
        return saved


def _format_option(value: object) -> str:
    if isinstance(value, list):
        return f"`{shlex.join(map(str, value))}`"
    return "some" if value is True else str(value or "none")


type Row = Mapping[str, object]

PRODUCTION = "production"  # in `chosen_by`, for a run that was made elsewhere
_TEXT = ("chosen_by", "date")
_FLAGS = (TIMED_OUT, FAILED)


class StudyLog:
    """`runs` is the file as it reads back, with the settings as text."""

    def __init__(self, path: Path, names: Sequence[str], *, priced: bool):
        self.path, self.names = path, list(names)
        self.columns = [*names, *([CLUSTER_PRICE] if priced else []), *RESULTS]
        if not path.exists() or not path.stat().st_size:
            write_atomically(path, to_csv(pd.DataFrame(columns=self.columns)).encode())
        self.runs = self._read()

    @property
    def local_runs(self) -> pd.DataFrame:
        """The runs that the study made itself."""
        return self.runs[self.runs["chosen_by"] != PRODUCTION]

    def add(self, rows: Sequence[Row]) -> None:
        """The rows are on the disk when this returns."""
        cells = [[_escaped(row.get(name, "")) for name in self.columns] for row in rows]
        with open_journal(self.path) as journal:
            journal.append(to_csv(pd.DataFrame(cells, dtype=object), header=False).encode())
        self.runs = self._read()

    def _read(self) -> pd.DataFrame:
        """Parse the file, and repair a last line that lacks its line end."""
        try:
            complete, newline, tail = self.path.read_bytes().rpartition(b"\n")
            lines = _cells(complete if newline else tail)
            runs = self._parse(lines)  # first, so that a damaged file is left as it is
            if not tail:
                return runs
            with open_journal(self.path) as journal:
                if newline and not self._is_complete(tail, len(lines[0])):
                    journal.truncate(len(complete) + 1)
                    warn(f"{self.path}: the last line was cut short, so that run does not count.")
                else:  # an editor may save the file without a last line end
                    journal.append(b"\n")
        except (OSError, csv.Error) as error:
            raise InputError(f"{self.path} cannot be read: {error}.") from error
        return self._read()

    def _is_complete(self, line: bytes, width: int) -> bool:
        """The last column is a flag of one character, so a line with every cell is complete."""
        cells = [] if b"\0" in line else _cells(line)[0]
        return len(cells) == width and cells[-1] in ("0", "1")

    def _parse(self, lines: list[list[str]]) -> pd.DataFrame:
        header = list(map(_unescaped, lines[0])) if lines else []
        if sorted(header) != sorted(self.columns):
            raise InputError(
                f"{self.path}, line 1: found the columns {', '.join(header)}, expected "
                f"{', '.join(self.columns)}."
            )
        self.columns = header
        rows = [self._row(cells, line) for line, cells in enumerate(lines[1:], start=2) if cells]
        dtypes = dict.fromkeys(header, "float") | dict.fromkeys(_FLAGS, "bool")
        dtypes |= dict.fromkeys([*self.names, *_TEXT], "object")
        return pd.DataFrame(rows, columns=header).astype(dtypes)

    def _row(self, cells: list[str], line: int) -> list[object]:
        place = f"{self.path}, line {line}"
        if len(cells) != len(self.columns):
            raise InputError(
                f"{place}: found {len(cells)} cells, expected {len(self.columns)}. "
                "Mend or delete that line."
            )
        return [self._value(*pair, place) for pair in zip(self.columns, cells, strict=True)]

    def _value(self, name: str, cell: str, place: str) -> object:
        if name in self.names or name in _TEXT:
            return _unescaped(cell)
        try:
            number = float(cell) if cell else math.nan
        except ValueError:
            accepted = "a number"
        else:
            if name in _FLAGS and number not in (0, 1):
                accepted = "0 or 1"
            elif name == "seconds" and not 0 < number < math.inf:
                accepted = "a time above 0"
            else:
                return number
        raise InputError(
            f"{place}, column {quoted(name)}: found {quoted(cell)}, expected {accepted}"
        )


def date_text(timestamp: float) -> str:
    """The ISO 8601 form of a Unix timestamp."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds")


def _cells(content: bytes) -> list[list[str]]:
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig", "replace"), newline="")))


def _escaped(value: object) -> object:
    """`to_csv` marks a formula with an apostrophe, so text that starts with one needs another."""
    return f"'{value}" if isinstance(value, str) and value.startswith("'") else value


def _unescaped(cell: str) -> str:
    return cell.removeprefix("'")


def read_production(source: Source, candidates: CandidateRuns, volume: str | None) -> pd.DataFrame:
    """Runs made elsewhere, as rows for the log. The table needs every setting and `seconds`."""
    table = read_table(source, expect=[*candidates.names, "seconds"])
    table.require(*candidates.names, "seconds")
    runs = pd.DataFrame({name: _setting(table, name, candidates) for name in candidates.names})
    runs["seconds"] = seconds = read_durations(table, "seconds")
    for name in filter(None, ["seconds", volume]):
        if (invalid := runs[name].to_numpy(float) <= 0).any():
            raise table.reject(int(invalid.argmax()), name, "a number above 0")
    for name in (TIMED_OUT, FAILED):
        runs[name] = (table.flags(name) == 1).astype(int) if table.find(name) else 0
    if any(map(table.find, RESOURCES)):
        runs[list(RESOURCES)] = _resources(table, seconds)
    if candidates.price is not None:
        position = candidates.align(runs)[2]
        stated = table.find(CLUSTER_PRICE) or (position < 0).any()
        runs[CLUSTER_PRICE] = (
            read_money(table, CLUSTER_PRICE) if stated else candidates.price[position]
        )
    dates = read_timestamps(table, "date") if table.find("date") else [time.time()] * len(runs)
    return runs.assign(date=list(map(date_text, dates)), chosen_by=PRODUCTION, timed_fraction=1)


def add_production_runs(runs: pd.DataFrame, log: StudyLog) -> None:
    """Add those that the log lacks, so that the same table may be given again as it grows."""
    key = [*log.names, "seconds"]
    logged = Counter(log.runs.drop(log.local_runs.index)[key].itertuples(index=False, name=None))
    new = []
    for row in runs.to_dict("records"):
        logged[same := tuple(row[name] for name in key)] -= 1
        if logged[same] < 0:
            new.append({str(name): value for name, value in row.items()})
    if new:
        log.add(new)


def _setting(table: Table, name: str, candidates: CandidateRuns) -> list[str]:
    if name == candidates.memory:
        return [megabytes(f"{table.name}: {name}", text) for text in table.text(name)]
    if candidates.is_numeric(name):
        return list(map(spell, table.numbers(name)))
    return [" ".join(text.splitlines()) for text in table.as_written(name)]


def _resources(table: Table, seconds: Floats) -> Floats:
    table.require(*RESOURCES)
    parts = np.column_stack([read_durations(table, name) for name in RESOURCES])
    wrong = (parts < 0).any(axis=1) | (np.abs(parts.sum(axis=1) / seconds - 1) > 0.05)
    if wrong.any():
        expected = f"the sum of {', '.join(RESOURCES)}, none below 0"
        raise table.reject(int(wrong.argmax()), "seconds", expected)
    return parts
