"""A table that has been read, and checked access to its columns."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forerun.data.errors import InputError, quoted, warn
from forerun.data.tables.cells import (
    as_spelt,
    as_text,
    is_blank,
    is_numeric,
    matches,
    spell,
    stored_numbers,
)
from forerun.data.tables.numerals import UNAMBIGUOUS, Convention, Numerals

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_WORD_BREAKS = re.compile(r"[\s_.\-\u2010-\u2015\u2212]+")
_FLAG_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
#: Numerals that may be labels, and that would not be spelt the same again as numbers.
LABEL_NUMERAL = r"[0-9]+\.[0-9]*[1-9]0+|[0-9]+[eE]-?[0-9]+"
_MAX_COLUMNS_LISTED = 40


@dataclass(frozen=True, eq=False)
class Table:
    """Rows under the user's column names, each with its place in the file for error messages.

    Every `column` argument is matched through `column_key`, and `position` counts rows from 0.
    """

    name: str
    frame: pd.DataFrame = field(repr=False)
    #: What was skipped or assumed.
    notes: tuple[str, ...]
    _row_prefix: str = field(repr=False)
    _row_labels: pd.Index = field(repr=False)
    _convention: Convention = field(repr=False)
    #: Whether the rows are a grid of settings that forerun generated, not rows of a file.
    is_grid: bool = False
    #: What a units row, or the tool that wrote the file, says of each column, by its label.
    units: Mapping[str, str] = field(default_factory=dict)
    #: A file's cells before they became numbers, by row label.
    _raw_cells: pd.DataFrame | None = field(default=None, repr=False)

    def find(self, column: str) -> str | None:
        """The frame's label for a column, or None if it has no such column."""
        return self._labels.get(column_key(column))

    def require(self, *columns: str) -> None:
        """Raise an error that names all of these columns that are missing."""
        missing = [column for column in columns if column_key(column) not in self._labels]
        if not missing:
            return
        wanted = set(map(column_key, columns))
        spare = [label for key, label in self._labels.items() if key not in wanted]
        found = [quoted(label) for label in self.frame.columns]
        if len(found) > _MAX_COLUMNS_LISTED:
            found[_MAX_COLUMNS_LISTED:] = [f"and {len(found) - _MAX_COLUMNS_LISTED} more"]
        hints = [
            f". Is {quoted(near)} meant to be {quoted(column)}?"
            for column in missing
            if (near := nearest_name(column, spare))
        ]
        noun = "setting" if self.is_grid else "column"
        raise InputError(
            f"{self.name}: missing {noun}{'s' if len(missing) > 1 else ''} "
            f"{', '.join(map(quoted, missing))}; found {', '.join(found)}"
            + "".join(hints).replace("?. ", "? ")
        )

    def with_names(self, names: Iterable[str]) -> "Table":
        """The table with these names for columns that differ only in their word breaks."""
        known = list(map(column_key, names))
        absent = {_squashed(name): name for name in known if not self.find(name)}
        others = [label for key, label in self._labels.items() if key not in known]
        found = {label: absent.pop(_squashed(label), None) for label in others}
        return self.renamed({label: name for label, name in found.items() if name})

    def warn_of_near_misses(
        self, spellings: Iterable[Sequence[str]], used: Iterable[str] = ()
    ) -> None:
        """A reader would pass over a misspelt optional column in silence.

        `spellings` has the names that each column may have, and `used` any other known columns.
        """
        groups = list(spellings)
        known = {column_key(name) for group in [*groups, used] for name in group}
        absent = {n: group[0] for group in groups if not any(map(self.find, group)) for n in group}
        for key, label in self._labels.items():
            if key in known:
                continue
            long = [name for name in absent if len(name) > 3]
            within = [name for name in long if _squashed(name) in _squashed(key)]
            begun = [n for n in long for w in key.split("_") if len(w) > 2 and n.startswith(w)]
            if (
                near := next(iter(within), None)
                or nearest_name(key, long)
                or next(iter(begun), None)
            ):
                warn(f"{self.name}: {quoted(label)} is not used. Is {quoted(absent[near])} meant?")

    def numbers(
        self,
        column: str,
        *,
        minimum: float | None = None,
        whole: bool = False,
        blank: bool = False,
        rows: NDArray[np.bool_] | None = None,
    ) -> NDArray[np.float64]:
        """A column as finite numbers, with NaN for blanks if `blank` allows them.

        Only `rows` are checked. The others come back as their number, or as NaN.
        """
        cells = self._cells(column)
        values, ambiguous = self._read_numbers(cells)
        good = ~np.isnan(values)
        if blank and not good.all():
            good |= is_blank(cells)
        if minimum is not None:
            good &= ~(values < minimum)
        if whole:
            good &= ~(np.floor(values) < values)
        if rows is not None:
            good |= ~rows
        if good.all():
            return values

        position = int(good.argmin())
        accepted = "a whole number" if whole else "a number"
        accepted += "" if minimum is None else f" of at least {spell(minimum)}"
        accepted += ", or a blank" if blank else ""
        raise self.reject(position, column, UNAMBIGUOUS if ambiguous[position] else accepted)

    def numbers_or_nan(self, column: str) -> NDArray[np.float64]:
        """A column's finite numbers, with NaN for every other cell."""
        return self._read_numbers(self._cells(column))[0]

    def flags(self, column: str) -> NDArray[np.float64]:
        """A yes-or-no column as 1 and 0, with NaN for blanks."""
        cells = self._cells(column)
        values, _ = self._read_numbers(cells)
        if not is_numeric(cells):
            words = as_text(cells).str.lower().map(_FLAG_WORDS).to_numpy(dtype=np.float64)
            values = np.where(np.isnan(words), values, words)
        good = np.isin(values, (0, 1)) | is_blank(cells)
        if not good.all():
            raise self.reject(int(good.argmin()), column, "1 or 0, true or false, or yes or no")
        return values

    def text(self, column: str, *, blank: bool = False) -> NDArray[np.object_]:
        """A column as trimmed strings, with "" for blanks if `blank` allows them."""
        text = as_text(self._cells(column)).str.replace(r"^(-?[0-9]+)\.0+$", r"\1", regex=True)
        empty = (text == "").to_numpy()
        if empty.any() and not blank:
            raise self.reject(int(empty.argmax()), column, "a value")
        return text.to_numpy(dtype=object)

    def raw(self, column: str) -> pd.Series:
        """A column's trimmed text from before any of it became a number or a blank."""
        cells = self._cells(column)
        if self._raw_cells is not None and cells.name in self._raw_cells:
            cells = self._raw_cells[cells.name].loc[self._row_labels]
        return as_spelt(cells).reset_index(drop=True)

    def as_written(self, column: str, *, blank: bool = False) -> NDArray[np.object_]:
        """`text`, but 3.10 and 1e3 keep their spelling, since they may be a version and a name."""
        text = self.text(column, blank=blank)
        if self._raw_cells is not None and is_numeric(self._cells(column)):
            raw = self.raw(column).str.replace(",", ".")
            kept = matches(raw, LABEL_NUMERAL)
            # The mark in 4.610 may have been read as a thousands separator.
            kept[kept] = raw[kept].to_numpy(float) == self.numbers_or_nan(column)[kept]
            text = np.where(kept, raw.to_numpy(object), text)
        return text

    def labels(self, column: str, *, blank: bool = False) -> NDArray[np.object_]:
        """A column of categories: `as_written`, but NA and null are names like any other."""
        text = self.as_written(column, blank=True)
        if (text == "").any():
            raw = self.raw(column)
            text = np.where((text == "") & ~matches(raw, "[#<].*"), raw.to_numpy(object), text)
        if not blank and (text == "").any():
            raise self.reject(int((text == "").argmax()), column, "a value")
        return text

    def labelled(self, settings: pd.DataFrame) -> "Table":
        """The table to show beside its settings: where these are categories, 3.10 is not 3.1."""
        categories = (str(name) for name, values in settings.items() if not is_numeric(values))
        changed = {}
        for name in filter(None, map(self.find, categories)):
            if self._raw_cells is not None and name in self._raw_cells:
                changed[name] = self.raw(name).to_numpy(object)
        return replace(self, frame=self.frame.assign(**changed)) if changed else self

    def take(self, positions: NDArray[np.int64], added: Mapping[str, Any]) -> "Table":
        """These rows, which may repeat, with these columns added or replaced."""
        added = {self.find(name) or name: values for name, values in added.items()}
        frame = self.frame.iloc[positions].reset_index(drop=True).assign(**added)
        raw = self._raw_cells
        if raw is not None:
            raw = raw.drop(columns=list(added), errors="ignore")
        return replace(self, frame=frame, _row_labels=self._row_labels[positions], _raw_cells=raw)

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """The table with new labels for these columns."""
        frame, raw = self.frame.rename(columns=names), self._raw_cells
        check_distinct(frame.columns, self.name)
        units = {names.get(name, name): unit for name, unit in self.units.items()}
        raw = None if raw is None else raw.rename(columns=names)
        return replace(self, frame=frame, units=units, _raw_cells=raw)

    def place(self, position: int) -> str:
        """Where the user will find a row, such as "trace.csv, line 12"."""
        if self.is_grid:
            return self.name
        (label,) = self._row_labels[[position]].tolist()
        return f"{self._row_prefix} {label}"

    def cell(self, position: int, column: str) -> str:
        """Where the user will find a value, such as "trace.csv, line 12, column 'seconds'"."""
        name = quoted(self._cells(column).name)
        return f"setting {name}" if self.is_grid else f"{self.place(position)}, column {name}"

    def reject(self, position: int, column: str, accepted: str) -> InputError:
        """The error for one cell, for the caller to raise."""
        text = as_text(self._cells(column).iloc[[position]]).iloc[0]
        return InputError(
            f"{self.cell(position, column)}: "
            f"found {quoted(text) if text else 'a blank'}, expected {accepted}"
        )

    @cached_property
    def _labels(self) -> dict[str, str]:
        return {column_key(label): label for label in self.frame.columns}

    def _cells(self, column: str) -> pd.Series:
        self.require(column)
        return self.frame[self._labels[column_key(column)]]

    def _read_numbers(self, cells: pd.Series) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        if is_numeric(cells):
            values, ambiguous = stored_numbers(cells), np.zeros(len(cells), dtype=bool)
        else:
            values, ambiguous = Numerals.of(cells).read(self._convention)
        return np.where(np.isfinite(values), values, np.nan), ambiguous


def column_key(name: object) -> str:
    """The form in which names are compared: "Machine Type " gives "machine_type"."""
    visible = _INVISIBLE.sub("", unicodedata.normalize("NFKC", str(name)))
    return _WORD_BREAKS.sub("_", visible.casefold()).strip("_")


def _squashed(name: str) -> str:
    return column_key(name).replace("_", "")


def nearest_name(name: str, candidates: Iterable[object]) -> str | None:
    """The candidate that `name` most likely misspells, if any is close."""
    by_key = {column_key(candidate): str(candidate) for candidate in candidates}
    matches = difflib.get_close_matches(column_key(name), by_key, n=1, cutoff=0.7)
    return by_key[matches[0]] if matches else None


def check_distinct(labels: Iterable[object], place: str) -> None:
    """Refuse two columns that `column_key` cannot tell apart."""
    by_key: dict[str, object] = {}
    for label in labels:
        key = column_key(label)
        if key in by_key:
            raise InputError(
                f"{place}: columns {quoted(by_key[key])} and {quoted(label)} have the same name; "
                "rename or delete one of them"
            )
        by_key[key] = label
