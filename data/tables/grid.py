"""From the cells of a file, in any format, to a table of named and typed columns."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forerun.data.errors import InputError, counted, quoted
from forerun.data.files import too_large
from forerun.data.tables.cells import (
    as_text,
    distinct_text,
    empty_rows,
    is_blank,
    matches,
    spell,
    trim,
)
from forerun.data.tables.numerals import assign_types
from forerun.data.tables.table import Table, check_distinct, column_key
from forerun.data.tables.units import TIME_UNITS

MAX_ROWS = 5_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 50_000_000
#: How many non-empty rows are searched for the header.
SAMPLE_ROWS = 200

type Row = Sequence[str]

_NUMBER = re.compile(r"[-+\u2212]?[.,]?[0-9][0-9.,\s']*(?:[eE][-+]?[0-9]+)?")
# What pandas and R's readr call a column that had no name when they read it.
_PLACEHOLDER = re.compile(r"(?:unnamed: ?[0-9]+(?:\.[0-9]+)?|\.\.\.[0-9]+)?", re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand )?totals?:?", re.IGNORECASE)
_UNIT = re.compile(r"|[-–#%$€]|\[.*\]|\(.*\)|(?:[kmgt]i?)?b|[kmgt]?bytes|count|h+:m+(?::s+)?|m+:s+")
_AMOUNT = re.compile(r"[>≥]? ?[-0-9.,:]*[0-9](?:e[-+]?[0-9]+)?")


@dataclass(frozen=True)
class Grid:
    """A header and the cells under it, as a format's reader found them."""

    name: str
    header: list[str]
    #: Columns are labelled by position, and rows by their number in the file.
    cells: pd.DataFrame
    #: What goes before a row's number in a message, such as "trace.csv, line".
    row_prefix: str
    header_place: str
    usual_decimal: str | None = "."
    notes: tuple[str, ...] = ()


def check_cells(name: str, cells: int) -> None:
    """Refuse more than `MAX_CELLS`, for cells that need not form one rectangle."""
    if cells > MAX_CELLS:
        raise too_large(name, f"{MAX_CELLS:,} cells")


def check_shape(name: str, rows: int, columns: int) -> None:
    """Refuse a table with too many rows, columns or cells, counting empty ones."""
    for count, limit, noun in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > limit:
            raise too_large(name, f"{limit:,} {noun}")
    check_cells(name, rows * columns)


def find_header(rows: Sequence[Row], expect: Collection[str]) -> int:
    """The position of the header among trimmed rows, none of them empty."""
    by_shape = _first_full_row(rows)
    others = [position for position, row in enumerate(rows) if expect and not _numbers(row)]
    return max([by_shape, *others], key=lambda position: count_expected(rows[position], expect))


def count_expected(row: Row, expect: Collection[str]) -> int:
    """How many of the expected names the row holds."""
    return len(set(map(column_key, expect)) & set(map(column_key, uncommented(row))))


def has_names(row: Row) -> bool:
    """Whether the row could be a header at all: not every cell is a number."""
    return _numbers(row) < _filled(row)


def extent(row: Row) -> int:
    """The row's length without the empty cells at its end."""
    return next((length for length in range(len(row), 0, -1) if row[length - 1]), 0)


def uncommented(row: Row) -> list[str]:
    """A header without the "# " that NumPy puts before it. "# of machines" is a name."""
    return [re.sub(r"^# +(?!of\b)", "", row[0]), *row[1:]]


def _first_full_row(rows: Sequence[Row]) -> int:
    """The first row as wide and full as the last rows. Titles and comments are less so."""
    data = rows[-9:] if len(rows) > 20 else rows[-3:]
    width = median_low(map(extent, data))
    filled = median_low(map(_filled, data))
    for position, row in enumerate(rows):
        below = rows[position + 1] if position + 1 < len(rows) else None
        if below and (_is_comment(row, below, width) or _is_padded_title(row, below)):
            continue
        if extent(row) >= width and 2 * _filled(row) >= filled:
            return _names_above(rows, position, width) if _numbers(row) else position
    return 0


def _names_above(rows: Sequence[Row], position: int, width: int) -> int:
    """The header above a first full row of numbers. R's is one cell shorter than its rows."""
    for above in reversed(range(position)):
        if 2 * extent(rows[above]) <= width:
            break
        if not _numbers(rows[above]):
            return above
    return position


def _is_comment(row: Row, below: Row, width: int) -> bool:
    """A header can start with "#" too, but then it is as wide as the data that follows it."""
    if not row[0].startswith("#"):
        return False
    if extent(row) != width or below[0].startswith("# "):
        return True
    return row[0] != "#" and not _numbers(below)


def _is_padded_title(row: Row, below: Row) -> bool:
    """A lone first cell above a row of names is a title, however sparse the data may be."""
    return extent(row) == 1 < _filled(below) <= len(row) and not _numbers(below)


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _numbers(row: Row) -> int:
    return sum(_NUMBER.fullmatch(cell) is not None for cell in row)


def tidy(grid: Grid) -> Table:
    """Drop the rows and columns that are not data, and turn numerals into numbers."""
    names = {i: name for i, name in enumerate(grid.header) if not _PLACEHOLDER.fullmatch(name)}
    numerals = [name for name in names.values() if _AMOUNT.fullmatch(name)]
    if not has_names(list(names.values())) or len(set(numerals)) < len(numerals):
        raise InputError(
            f"{grid.header_place}: found {quoted(', '.join(grid.header))}, "
            "expected a header that names the columns"
        )
    check_distinct(names.values(), grid.header_place)

    empty = empty_rows(grid.cells[list(names)])
    repeated = _repeated_headers(grid, names)
    units = _units_row(grid.cells[list(names)], ~(empty | repeated))
    totals = _totals_row(grid.cells[list(names)], ~empty)
    keep = ~(empty | repeated | units | totals)
    if not keep.any():
        raise InputError(f"{grid.header_place}: found a header, but no rows under it")

    notes = [*grid.notes, *_unnamed_columns(grid, names, keep)]
    for rows, noun in (
        (units, "units row"),
        (totals, "totals row"),
        (empty, "empty row"),
        (repeated, "repeated header row"),
    ):
        if rows.any():
            notes.append(f"skipped {counted(int(rows.sum()), noun)}")

    cells = grid.cells.loc[keep, list(names)].rename(columns=names)
    frame, convention = assign_types(cells, grid.usual_decimal, grid.row_prefix)
    if "," in convention.pooled.decimal:
        notes.append("read commas in numbers as decimal marks")
    frame = frame.reset_index(drop=True)
    stated = {}
    if units.any():
        row = as_text(grid.cells[list(names)].iloc[int(units.argmax())])
        stated = dict(zip(names.values(), row, strict=True))
    return Table(
        grid.name,
        frame,
        tuple(notes),
        grid.row_prefix,
        cells.index,
        convention,
        units=stated,
        _raw_cells=cells,
    )


def _units_row(cells: pd.DataFrame, filled: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The first row, if it holds only units and stands above numbers.

    Beside a known unit, any word above a number is one too, such as "cores".
    """
    units = np.zeros(len(cells), dtype=bool)
    rows = np.flatnonzero(filled)[:2]
    if len(rows) < 2:
        return units
    first, second = (as_text(cells.iloc[row]).str.lower().tolist() for row in rows)
    known = [cell in TIME_UNITS or bool(_UNIT.fullmatch(cell)) for cell in first]
    above_number = [bool(_AMOUNT.fullmatch(cell)) for cell in second]
    words = [cell.isalpha() and above for cell, above in zip(first, above_number, strict=True)]
    is_unit = np.array(known) & np.array(above_number) & (np.array(first) != "")
    units[rows[0]] = is_unit.any() and (np.array(known) | np.array(words)).all()
    return units


def _totals_row(cells: pd.DataFrame, filled: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The last row, if it has only numbers beside a "Total" that no other row has."""
    totals = np.zeros(len(cells), dtype=bool)
    if filled.sum() > 1:
        last = np.flatnonzero(filled)[-1]
        label, *others = as_text(cells.iloc[last]).tolist()
        totals[last] = (
            bool(_TOTAL.fullmatch(label))
            and not any(re.search(r"[^\W\d_]{2}", cell) for cell in others)
            and (as_text(cells.iloc[:, 0]) == label).sum() == 1
        )
    return totals


def _repeated_headers(grid: Grid, names: dict[int, str]) -> NDArray[np.bool_]:
    """The rows where another file begins, in files that were joined end to end."""
    keys = [column_key(name) for name in names.values()]
    cells = grid.cells[list(names)]
    repeated = np.zeros(len(cells), dtype=bool)
    # Whatever its order, a header has one of the names in each of its first columns.
    suspect = np.ones(len(cells), dtype=bool)
    for _, column in cells.iloc[:, :2].items():
        codes, text = distinct_text(column)
        is_name = ~matches(text, "[-0-9.,]*")
        is_name[is_name] = [column_key(word) in keys for word in text[is_name].tolist()]
        suspect &= is_name[codes]
        if not suspect.any():
            return repeated
    rows = cells[suspect].itertuples(index=False)
    for position, row in zip(np.flatnonzero(suspect).tolist(), rows, strict=True):
        found = [column_key(trim(spell(cell))) for cell in row]
        repeated[position] = found == keys
        if found != keys and sorted(found) == sorted(keys):
            raise InputError(
                f"{grid.row_prefix} {cells.index[position]}: found the header again in another "
                "order; give every part of the file the same order of columns"
            )
    return repeated


def _unnamed_columns(grid: Grid, names: dict[int, str], rows: NDArray[np.bool_]) -> list[str]:
    """Notes on the columns without a name. One that looks like data is an error."""
    notes = []
    for position, label in enumerate(grid.header):
        if position in names or (blank := is_blank(grid.cells[position])[rows]).all():
            continue
        if position < min(names) or label.lower().startswith("unnamed: 0"):
            notes.append("skipped a saved index column")
        elif blank.mean() >= 0.5:
            notes.append(f"skipped column {position + 1}, which has no name and few values")
        else:
            raise InputError(
                f"{grid.header_place}: column {position + 1} has values but no name; "
                "name it or delete it"
            )
    return notes
