"""From the cells of a file, in any format, to a table of named and typed columns."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forerun.data.errors import InputError
from forerun.data.tables.cells import as_text, is_blank, is_numeric, spell, trim
from forerun.data.tables.header import has_names
from forerun.data.tables.names import column_key, counted, quoted
from forerun.data.tables.numerals import UNAMBIGUOUS, Convention, Numerals
from forerun.data.tables.table import Table, check_distinct

# What pandas and R's readr call a column that had no name when they read it.
_PLACEHOLDER = re.compile(r"(?:unnamed: ?[0-9]+(?:\.[0-9]+)?|\.\.\.[0-9]+)?", re.IGNORECASE)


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


def tidy(grid: Grid) -> Table:
    """Drop the rows and columns that are not data, and turn numerals into numbers."""
    names = {i: name for i, name in enumerate(grid.header) if not _PLACEHOLDER.fullmatch(name)}
    if not has_names(list(names.values())):
        raise InputError(
            f"{grid.header_place}: found {quoted(', '.join(grid.header))}, "
            "expected a header that names the columns"
        )
    check_distinct(names.values(), grid.header_place)

    blank = np.column_stack([is_blank(column) for _, column in grid.cells.items()])
    empty = blank[:, list(names)].all(axis=1)
    repeated = _repeated_headers(grid, names)
    keep = ~(empty | repeated)
    if not keep.any():
        raise InputError(f"{grid.header_place}: found a header, but no rows under it")

    notes = [*grid.notes, *_unnamed_columns(grid, names, blank[keep])]
    for rows, noun in ((empty, "empty row"), (repeated, "repeated header row")):
        if rows.any():
            notes.append(f"skipped {counted(int(rows.sum()), noun)}")

    cells = grid.cells.loc[keep, list(names)].rename(columns=names)
    frame, convention = _typed_frame(cells, grid)
    if "," in convention.seen.decimal:
        notes.append("read commas in numbers as decimal marks")
    return Table(grid.name, frame, tuple(notes), grid.row_prefix, cells.index, convention)


def _repeated_headers(grid: Grid, names: dict[int, str]) -> NDArray[np.bool_]:
    """The rows where another file begins, in files that were joined end to end."""
    keys = [column_key(name) for name in names.values()]
    cells = grid.cells[list(names)]
    repeated = np.zeros(len(cells), dtype=bool)
    if any(is_numeric(column) for _, column in cells.items()):
        return repeated
    # Whatever its order, a header has one of the names in each of its first columns.
    suspect = np.ones(len(cells), dtype=bool)
    for _, column in cells.iloc[:, :2].items():
        codes, distinct = as_text(column).factorize()
        wordy = np.flatnonzero(~distinct.str.fullmatch("[-0-9.,]*"))
        suspect &= np.isin(codes, [code for code in wordy if column_key(distinct[code]) in keys])
    rows = cells[suspect].itertuples(index=False)
    for position, row in zip(np.flatnonzero(suspect), rows, strict=True):
        found = [column_key(trim(spell(cell))) for cell in row]
        repeated[position] = found == keys
        if found != keys and sorted(found) == sorted(keys):
            raise InputError(
                f"{grid.row_prefix} {cells.index[position]}: found the header again in another "
                "order; give every part of the file the same order of columns"
            )
    return repeated


def _unnamed_columns(grid: Grid, names: dict[int, str], blank: NDArray[np.bool_]) -> list[str]:
    """Notes on the columns without a name. One that looks like data is an error."""
    notes = []
    for position, label in enumerate(grid.header):
        if position in names or blank[:, position].all():
            continue
        if position < min(names) or label.lower().startswith("unnamed: 0"):
            notes.append("skipped a saved index column")
        elif blank[:, position].mean() >= 0.5:
            notes.append(f"skipped column {position + 1}, which has no name and few values")
        else:
            raise InputError(
                f"{grid.header_place}: column {position + 1} has values but no name; "
                "name it or delete it"
            )
    return notes


def _typed_frame(cells: pd.DataFrame, grid: Grid) -> tuple[pd.DataFrame, Convention]:
    written = {name: Numerals.of(cells[name]) for name in cells if not is_numeric(cells[name])}
    convention = Convention.of(written.values(), grid.usual_decimal)
    columns = {}
    for name, column in cells.items():
        if name not in written:
            columns[name] = _widened(column)
        elif written[name].all_numbers:
            columns[name] = _parsed(column, written[name], convention, grid.row_prefix)
        else:
            columns[name] = _words(column)
    return pd.DataFrame(columns).reset_index(drop=True), convention


def _widened(column: pd.Series) -> pd.Series:
    """Stored numbers of any width as int64 or float64."""
    if column.dtype.kind == "f":
        return column.astype(np.float64)
    if column.hasnans:
        exact = column.dropna().between(-(2**53), 2**53).all()
        return column.astype(np.float64) if exact else _words(column)
    return column.astype(np.int64) if column.max() < 2**63 else _words(column)


def _parsed(column: pd.Series, numerals: Numerals, convention: Convention, rows: str) -> pd.Series:
    """A column of numerals as numbers, unless that would lose digits of an identifier."""
    values, ambiguous = numerals.read(convention)
    if ambiguous.any():
        position = int(ambiguous.argmax())
        raise InputError(
            f"{rows} {column.index[position]}, column {quoted(column.name)}: "
            f"found {quoted(column.iloc[position])}, expected {UNAMBIGUOUS}"
        )
    if np.isinf(values).any():
        return _words(column)
    plain = numerals.plain(convention)
    if np.isnan(numerals.stored).all() and plain.dropna().str.fullmatch("-?[0-9]+").all():
        if (np.abs(values) >= 2**63).any():
            return _words(column)
        integers = plain.astype("int64[pyarrow]").take(numerals.codes)
        return _widened(integers.set_axis(column.index))
    return pd.Series(values, index=column.index)


def _words(column: pd.Series) -> pd.Series:
    text = as_text(column)
    return text.mask(text == "")
