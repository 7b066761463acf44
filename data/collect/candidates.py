"""The runs that a study may choose among."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, quoted
from forerun.data.prices import CLUSTER_PRICE, read_money
from forerun.data.quantities import MEGABYTE, as_bytes
from forerun.data.runs.reader import MAX_SETTINGS
from forerun.data.runs.roles import FAILED, LOGGED, TIMED_OUT
from forerun.data.settings import check_names, format_settings, grid_table, is_number, settings_grid
from forerun.data.tables import Source, column_key, read_table
from forerun.data.tables.cells import is_blank, spell
from forerun.data.tables.table import check_distinct

# The log's columns after the settings. It relies on a flag coming last to detect a partial line.
RESULTS = ("seconds", *LOGGED, "date", TIMED_OUT, FAILED)
_UNWRITABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class CandidateRuns:
    """`written` is the text that the command gets, and `logged` the text that the log gets.

    They differ for a limit on memory, which the model needs as a number: megabytes.
    """

    written: pd.DataFrame
    logged: pd.DataFrame
    price: Floats | None
    memory: str | None

    @classmethod
    def read(cls, given: Source | Mapping[str, Any], memory: str | None = None) -> "CandidateRuns":
        # A table tidies its text, while values that were given one by one must stay as they are.
        if isinstance(given, Mapping):
            table = grid_table(exact := _grid(given))
        else:
            table, exact = read_table(given), None
        written = pd.DataFrame(
            {
                column_key(name): table.as_written(name)
                if exact is None
                else exact[name].to_numpy()
                for name in table.frame.columns
                if column_key(name) != CLUSTER_PRICE
            },
            dtype=object,
        )
        _check(written)
        price = read_money(table, CLUSTER_PRICE) if table.find(CLUSTER_PRICE) else None
        if price is not None:
            _check_one_price(written, price)
        first = ~written.duplicated().to_numpy()
        written = written[first].reset_index(drop=True)
        logged = written.copy()
        if memory is not None:
            check_names([memory], list(written.columns))
            logged[memory] = [megabytes(memory, text) for text in written[memory]]
        return cls(written, logged, None if price is None else price[first], memory)

    def __len__(self) -> int:
        return len(self.written)

    @property
    def names(self) -> list[str]:
        return list(self.written.columns)

    def is_numeric(self, name: str) -> bool:
        """Whether a setting's values are numbers. 3.1 and 3.10 side by side are versions."""
        texts = set(self.logged[name])
        return all(map(is_number, texts)) and len(set(map(float, texts))) == len(texts)

    def positive(self, name: str, *, whole: bool = False) -> Floats:
        """The values of a setting that must be a number above 0."""
        check_names([name], self.names)
        for text in self.logged[name].unique():
            if not is_number(text) or float(text) <= 0 or (whole and float(text) % 1):
                kind = "a whole number" if whole else "a number"
                raise InputError(f"{name}: found {quoted(text)}, expected {kind} above 0.")
        return self.logged[name].to_numpy(float)

    def align(self, runs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, Ints]:
        """The candidates and some logged runs, as floats and strings, and each run's position.

        The position is -1 for a run that is not among the candidates.
        """
        both = pd.concat([self.logged, runs[self.names]], ignore_index=True).astype(object)
        for name in self.names:
            if self.is_numeric(name) and all(map(is_number, set(runs[name]))):
                both[name] = both[name].astype(float)
        rows = list(both.itertuples(index=False, name=None))
        place = {row: position for position, row in enumerate(rows[: len(self)])}
        positions = np.array([place.get(row, -1) for row in rows[len(self) :]], np.int64)
        return both[: len(self)], both[len(self) :].reset_index(drop=True), positions


def megabytes(name: str, text: str) -> str:
    """From a size such as "2GiB", or a plain number of megabytes."""
    return spell(as_bytes(name, f"{text}MB" if is_number(text) else text) / MEGABYTE)


def _grid(settings: Mapping[str, Any]) -> pd.DataFrame:
    if not settings:
        raise InputError("settings: found none, expected at least one, such as threads=1..8.")
    check_distinct(settings, "settings")
    listed = {}
    for name, given in settings.items():
        several = isinstance(given, Iterable) and not isinstance(given, str)
        listed[str(name)] = list(map(str, given if several else [given]))
    grid = settings_grid(listed)
    _check(grid)  # now, as a table would drop a row that looks empty
    return grid


def _check(written: pd.DataFrame) -> None:
    if not 0 < (count := len(written.columns)) <= MAX_SETTINGS:
        raise InputError(f"settings: found {count}, expected 1 to {MAX_SETTINGS}.")
    for name, values in written.items():
        if name in RESULTS:
            raise InputError(f"The log has its own column {quoted(name)}. Rename that setting.")
        distinct = values.drop_duplicates()
        for text, blank in zip(distinct, is_blank(distinct), strict=True):
            if blank or _UNWRITABLE.search(text):
                raise InputError(
                    f"{name}: found {quoted(text)}, expected one line of text that a table would "
                    "not take for a missing value."
                )


def _check_one_price(written: pd.DataFrame, price: Floats) -> None:
    twice = written.duplicated() & ~written.assign(**{CLUSTER_PRICE: price}).duplicated()
    if twice.any():
        settings = format_settings(written[twice].iloc[0].to_dict())
        raise InputError(f"The candidate {settings} has two prices. Give it one.")
