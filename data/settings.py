"""How settings are written on the command line."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.errors import InputError, quoted, warn
from forerun.data.tables import Source, Table, column_key, nearest_name, read_table
from forerun.data.tables.cells import is_numeric
from forerun.data.tables.grid import check_shape
from forerun.data.tables.numerals import DECIMAL, Convention
from forerun.data.tables.table import LABEL_NUMERAL, check_distinct

type Value = int | float | str
# A table, or a value or list of values for each setting, which stands for every combination.
type Settings = Source | Mapping[str, Any]

MAX_VALUES = 10_000
MAX_COMBINATIONS = 1_000_000

_SYNTAX = "NAME=VALUES, such as machines=8, slots=1,2 or machines=2..16"
# Longer runs of digits do not fit in 64 bits, and are identifiers as 007 is.
_WHOLE = r"[+-]?[0-9]{1,18}"
_IDENTIFIER = r"0[0-9]+|[0-9]{19,}"
_UNDECODED = re.compile(r"[\ud800-\udfff]")  # how Python passes on bytes that are not UTF-8


def parse_settings(words: Sequence[str]) -> dict[str, list[Value]]:
    """The values of each setting in words such as "slots=1,2" and "machines=2..4,8".

    A numeral that Python would spell otherwise, such as 3.10 or 1e3, stays text. Only a fit can
    tell whether it is a number or a label.
    """
    settings: dict[str, list[Value]] = {}
    for word in words:
        written_name, equals, items = word.partition("=")
        name = column_key(written_name)
        if not equals or not name:
            raise InputError(f"found {quoted(word)}, expected {_SYNTAX}")
        if _UNDECODED.search(word):
            raise InputError(f"found {quoted(word)}, expected text in UTF-8")
        if name in settings:
            raise InputError(
                f"setting {quoted(name)} is given twice; list its values once, as in {name}=1,2"
            )
        values: list[Value] = []
        for item in items.split(","):
            values += _expand(item.strip(), word)
            _check_count(len(values), word)
        settings[name] = list(dict.fromkeys(values))
    return settings


def _expand(item: str, word: str) -> Sequence[Value]:
    """The values that one item between commas stands for."""
    if not item:
        raise InputError(f"{quoted(word)}: a value is missing; expected {_SYNTAX}")
    numeric = item.replace("\u2212", "-").replace("…", "..")  # as editors "correct" them
    if ends := re.fullmatch(rf"({_WHOLE})\s*\.\.\s*({_WHOLE})", numeric):
        first, last = int(ends[1]), int(ends[2])
        if first > last:
            raise InputError(f"{quoted(word)}: the range {item} is empty; write {last}..{first}")
        _check_count(last - first + 1, word)
        return range(first, last + 1)
    # A mistyped range is an error, while a path such as ../input is text.
    if ".." in item and "/" not in item and re.match(r"[-+.0-9]", numeric):
        raise InputError(
            f"{quoted(word)}: found {quoted(item)}, expected a range of at most {MAX_VALUES:,} "
            "whole numbers, such as 2..16"
        )
    if re.fullmatch(_IDENTIFIER, item):
        return [item]
    if re.fullmatch(_WHOLE, numeric):
        return [int(numeric)]
    if re.fullmatch(f"[+-]?{DECIMAL}", numeric) and math.isfinite(float(numeric)):
        return [item if re.fullmatch(LABEL_NUMERAL, item) else float(numeric)]
    return [item]


def _check_count(count: int, word: str) -> None:
    if count > MAX_VALUES:
        raise InputError(
            f"{quoted(word)}: {count:,} values is over the limit of {MAX_VALUES:,} for one "
            "setting; narrow the range or list the values that matter"
        )


def settings_grid(settings: Mapping[str, Sequence[object]]) -> pd.DataFrame:
    """Every combination of the settings, one to a row, with the first name varying slowest."""
    count = math.prod(map(len, settings.values()))
    for name, values in settings.items():
        if len(values) == 0:
            raise InputError(f"setting {quoted(name)} has no values; give at least one")
    if count > MAX_COMBINATIONS:
        sizes = " × ".join(f"{len(values):,} of {name}" for name, values in settings.items())
        raise InputError(
            f"{count:,} combinations ({sizes}) is over the limit of {MAX_COMBINATIONS:,}; "
            "give fewer values"
        )
    check_shape("the settings", count, len(settings))
    columns, stride = {}, count
    for name, values in settings.items():
        stride //= len(values)
        positions = np.arange(count) // stride % len(values)
        columns[name] = pd.Series(list(values)).take(positions).reset_index(drop=True)
    return pd.DataFrame(columns, index=range(count))


def grid_table(grid: pd.DataFrame) -> Table:
    """A table whose errors speak of settings, since the user wrote no rows or columns."""
    name = "the settings"
    if grid.empty:
        raise InputError(f"{name}: found no rows")
    check_distinct(grid.columns, name)
    numbers = {
        label: pd.to_numeric(values)
        for label, values in grid.items()
        if not is_numeric(values) and _are_numerals(values)
    }
    frame = grid.assign(**{str(label): values for label, values in numbers.items()})
    written = grid[list(numbers)]
    return Table(name, frame, (), name, grid.index, Convention(), is_grid=True, _raw_cells=written)


def _are_numerals(values: pd.Series) -> bool:
    return all(map(is_number, set(map(str, values))))


def is_number(text: str) -> bool:
    """Whether a text is a finite number. 007 and very long runs of digits are names."""
    if re.fullmatch(_IDENTIFIER, text) or not re.fullmatch(f"[+-]?{DECIMAL}", text):
        return False
    return math.isfinite(float(text))


def check_names(given: Iterable[str], valid: Collection[str]) -> None:
    """Refuse a setting that is not among the valid ones, compared through `column_key`."""
    keys = set(map(column_key, valid))
    for name in given:
        if column_key(name) not in keys:
            near = nearest_name(name, valid)
            hint = f" (did you mean {quoted(near)}?)" if near else ""
            accepted = f"the settings are {', '.join(valid)}" if valid else "there are no settings"
            raise InputError(f"unknown setting {quoted(name)}{hint}; {accepted}")


def as_table(settings: Settings, names: Sequence[str]) -> Table:
    """The settings that a user passed, as a table. `names` are those that the fit takes."""
    if isinstance(settings, Mapping):
        check_names(settings, names)
        listed = {name: as_values(given) for name, given in settings.items()}
        return grid_table(settings_grid(listed))
    table = read_table(settings, expect=names)
    warn_of_misspellings(table, names)
    return table


def as_values(given: Any) -> list[Any]:
    """A setting's values, where one may be given without a list. A path is its text."""
    if isinstance(given, np.ndarray):
        given = given.tolist()
    values = list(given) if np.iterable(given) and not np.isscalar(given) else [given]
    return [os.fspath(value) if isinstance(value, os.PathLike) else value for value in values]


def warn_of_misspellings(table: Table, names: Collection[str]) -> None:
    """A setting that is misspelt would be carried through unread, and its default be used."""
    known = {*map(column_key, names), "time", "seconds"}
    absent = [name for name in names if not table.find(name)]
    for column in map(str, table.frame):
        if column_key(column) not in known and (near := nearest_name(column, absent)):
            warn(
                f"{table.name}: {quoted(column)} is not a setting, so it is not used. "
                f"Is {quoted(near)} meant?"
            )


def format_settings(settings: Mapping[Any, Any]) -> str:
    """As they are written on the command line."""
    return " ".join(
        f"{name}={value:.12g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in settings.items()
    )
