"""A study's runs on disk: a CSV file that only grows, and that survives a kill at any moment."""

import csv
import io
import math
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from forerun.data.errors import InputError, quoted, warn
from forerun.data.files import write_atomically
from forerun.data.prices import CLUSTER_PRICE
from forerun.data.runs.roles import FAILED, LOGGED, TIMED_OUT
from forerun.data.tables import to_csv

type Row = Mapping[str, object]

# A flag of one character comes last, so a line that has every cell is whole.
RESULTS = ("seconds", *LOGGED, "date", TIMED_OUT, FAILED)
PRODUCTION = "production"  # in `chosen_by`, for a run that was made elsewhere
_TEXT = ("chosen_by", "date")
_FLAGS = (TIMED_OUT, FAILED)


class Log:
    """`runs` is the file as it reads back, with the settings as text."""

    def __init__(self, path: Path, names: Sequence[str], *, priced: bool):
        self.path, self.names = path, list(names)
        self.columns = [*names, *([CLUSTER_PRICE] if priced else []), *RESULTS]
        if not path.exists() or not path.stat().st_size:
            write_atomically(path, to_csv(pd.DataFrame(columns=self.columns)).encode())
        self.runs = self._read()

    @property
    def own(self) -> pd.DataFrame:
        """The runs that the study made itself."""
        return self.runs[self.runs["chosen_by"] != PRODUCTION]

    def add(self, rows: Sequence[Row]) -> None:
        """The rows are on the disk when this returns."""
        cells = [[_escaped(row.get(name, "")) for name in self.columns] for row in rows]
        self._append(to_csv(pd.DataFrame(cells, dtype=object), header=False).encode())
        self.runs = self._read()

    def _append(self, content: bytes) -> None:
        try:
            with self.path.open("ab") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"{self.path} could not be written: {error.strerror}.") from error

    def _read(self) -> pd.DataFrame:
        try:
            content = self.path.read_bytes()
            whole, newline, tail = content.rpartition(b"\n")
            lines = _cells(whole if newline else tail)
            runs = self._parsed(lines)
            if not tail:
                return runs
            if newline and not self._is_whole(tail, len(lines[0])):
                os.truncate(self.path, len(whole) + 1)
                warn(f"{self.path}: the last line was cut short, so that run does not count.")
            else:
                self._append(b"\n")
        except (OSError, csv.Error) as error:
            raise InputError(f"{self.path} cannot be read: {error}.") from error
        return self._read()

    def _is_whole(self, line: bytes, width: int) -> bool:
        cells = [] if b"\0" in line else _cells(line)[0]
        return len(cells) == width and cells[-1] in ("0", "1")

    def _parsed(self, lines: list[list[str]]) -> pd.DataFrame:
        header = list(map(_unescaped, lines[0])) if lines else []
        if sorted(header) != sorted(self.columns):
            raise InputError(
                f"{self.path}, line 1: found the columns {', '.join(header)}, expected "
                f"{', '.join(self.columns)}."
            )
        self.columns = header
        rows = [self._row(cells, line) for line, cells in enumerate(lines[1:], start=2) if cells]
        kinds = dict.fromkeys(header, "float") | dict.fromkeys(_FLAGS, "bool")
        kinds |= dict.fromkeys([*self.names, *_TEXT], "object")
        return pd.DataFrame(rows, columns=header).astype(kinds)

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


def date_text(seconds: float) -> str:
    """From seconds since 1970."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _cells(content: bytes) -> list[list[str]]:
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig", "replace"), newline="")))


def _escaped(value: object) -> object:
    """`to_csv` marks a formula with an apostrophe, so text that starts with one needs another."""
    return f"'{value}" if isinstance(value, str) and value.startswith("'") else value


def _unescaped(cell: str) -> str:
    return cell.removeprefix("'")
