"""CSV and its relatives: finding the separator and splitting the lines."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from forerun.data.errors import InputError, counted
from forerun.data.tables.cells import NEEDS_TEXT_MARK, TEXT, trim
from forerun.data.tables.grid import (
    SAMPLE_ROWS,
    Grid,
    check_cells,
    check_shape,
    count_expected,
    extent,
    find_header,
    has_names,
    uncommented,
)
from forerun.data.tables.numerals import DECIMAL

# The comma loses a tie, because it also turns up inside numbers and names.
_SEPARATORS = "\t;|,"
_USUAL_DECIMAL = {",": ".", ";": ","}
_DECLARATION = re.compile(r'"?sep=(?P<separator>[^\w"\n])"?[,;\t ]*\n', re.IGNORECASE | re.ASCII)
_SAMPLE_CHARACTERS = 2**20
# No text holds this character, so it can show whether a quotation ran to the end of the file.
_END = "\0"
_NEEDS_ESCAPE = re.compile(rf"\s*{NEEDS_TEXT_MARK}|[\t\r]")
_NUMBER = re.compile(f"[+-]?{DECIMAL}")


@dataclass(frozen=True)
class CsvRow:
    """One row of the file, which spans several lines if a quoted cell does."""

    first_line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class CsvLayout:
    """The start of a file, as it looks under one separator."""

    separator: str
    titles: int
    header: CsvRow
    sample: list[CsvRow]

    def score(self, expect: Collection[str]) -> tuple[bool, int, float]:
        """Sorts higher for a likelier separator."""
        names = self.header.cells
        fitting = [
            extent(row.cells) <= len(names) and extent(names) <= len(row.cells)
            for row in self.sample
        ]
        share = sum(fitting) / len(fitting) if fitting else 1.0
        return len(names) > 1 and has_names(names), count_expected(names, expect), share


def read_delimited(text: str, name: str, expect: Collection[str], notes: list[str]) -> Grid:
    """The header and cells of a text file. `notes` are those on its decoding."""
    notes = list(notes)
    text = text.rstrip("\n") + "\n"
    if text.startswith("```") and text.endswith("\n```\n"):  # Copied with its Markdown fence.
        text = text[text.index("\n") : -len("```\n")]
    check_shape(name, text.count("\n"), 1)
    separators, declaration = _SEPARATORS, ""
    if declared := _DECLARATION.match(text):
        separators, declaration = declared["separator"], declared[0].rstrip("\n")
        text = text[len(declaration) :]
    layout = _find_layout(text, name, separators, expect)
    if layout.titles:
        notes.append(f"skipped {counted(layout.titles, 'title row')}")

    *above, body = text.split("\n", layout.header.last_line)
    body = _without_titles(body, [declaration + above[0], *above[1:]], layout.header)
    header = uncommented(layout.header.cells)
    if _has_row_names(layout, body):
        header.insert(0, "")
    check_shape(name, body.count("\n"), len(header))
    check_cells(name, body.count(layout.separator))

    first_line = len(above) + 1
    cells = split_with_arrow(body, layout.separator, len(header), first_line)
    if cells is None:
        cells, comments = split_with_csv(body, layout.separator, header, first_line, name)
        if comments:
            notes.append(f"skipped {counted(comments, 'comment row')}")
    return Grid(
        name,
        header,
        cells,
        row_prefix=f"{name}, line",
        header_place=f"{name}, line {layout.header.first_line}",
        usual_decimal=_USUAL_DECIMAL.get(layout.separator),
        notes=tuple(notes),
    )


def _without_titles(body: str, start: list[str], header: CsvRow) -> str:
    """Where joined files each begin with the same lines, blank those that are above the header."""
    titles = header.first_line - 1
    if not titles:
        return body
    blanked = [""] * titles + start[titles:]
    return body.replace("\n".join(["", *start, ""]), "\n".join(["", *blanked, ""]))


def _find_layout(text: str, name: str, separators: str, expect: Collection[str]) -> CsvLayout:
    start = text[:_SAMPLE_CHARACTERS]
    layouts, errors = [], []
    for separator in separators:
        rows: list[CsvRow] = []
        try:
            for row in islice(_filled_rows(start, separator, name), SAMPLE_ROWS):
                rows.append(row)  # One by one, to keep the rows that come before an error.
        except InputError as error:
            errors.append(error)
        if rows:
            position = find_header([row.cells for row in rows], expect)
            layouts.append(CsvLayout(separator, position, rows[position], rows[position + 1 :]))
    if not layouts:
        raise errors[0] if errors else InputError(f"{name}: the file is empty")
    return max(layouts, key=lambda layout: layout.score(expect))


def _filled_rows(text: str, separator: str, name: str) -> Iterator[CsvRow]:
    for record in _rows(text, separator, 1, name):
        if any(cells := [trim(cell) for cell in record.cells]):
            yield CsvRow(record.first_line, record.last_line, cells)


def _rows(text: str, separator: str, line: int, name: str) -> Iterator[CsvRow]:
    """The rows of a text whose first line is number `line`."""
    reader = csv.reader(
        chain(io.StringIO(text), [_END]), delimiter=separator, skipinitialspace=True
    )
    offset = line - 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                break
            if cells:
                yield CsvRow(line, offset + reader.line_num, cells)
            line = offset + reader.line_num + 1
        cause = "a quotation mark is never closed"
    except csv.Error:
        cause = f"a cell is over {csv.field_size_limit():,} characters long, or a quote is unclosed"
    raise InputError(f"{name}, line {line}: {cause}")


def _has_row_names(layout: CsvLayout, body: str) -> bool:
    """Whether each row starts with a name that the header leaves out, as R's write.table does."""
    rows = [row.cells for row in layout.sample]
    width = len(layout.header.cells) + 1
    if {len(row) for row in rows} != {width} or not any(row[-1] for row in rows):
        return False
    labels = [row[0] for row in rows]
    if body.startswith('"'):
        return len(set(labels)) == len(labels)
    # Between commas, one cell too many is as likely to be half of a number such as 12,5.
    return layout.separator != "," and labels == [str(n + 1) for n in range(len(rows))]


def split_with_arrow(body: str, separator: str, width: int, first_line: int) -> pd.DataFrame | None:
    """The cells of a text in which every line is one full row, or None for any other text."""
    if ' "' in body or "\n# " in f"\n{body}" or not separator.isascii():
        return None
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(f"{body}{separator * (width - 1)}\n".encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowException:
        return None
    # The empty row added above goes missing if a quotation is left open.
    lines = body.count("\n")
    if table.num_rows != lines + 1:
        return None
    cells = pd.DataFrame({n: pd.array(table[n][:lines], dtype=TEXT) for n in range(width)})
    return cells.set_axis(pd.RangeIndex(first_line, first_line + lines))


def split_with_csv(
    body: str, separator: str, header: list[str], first_line: int, name: str
) -> tuple[pd.DataFrame, int]:
    """The cells of any text whose rows fit the header, and the number of comments among them."""
    width, needed = len(header), extent(header)
    rows, lines, comments = [], [], 0
    for record in _rows(body, separator, first_line, name):
        cells = record.cells
        if cells[0].startswith("#" if len(cells) == 1 < needed else "# "):
            comments += 1
            continue
        if len(cells) != width:
            spills = bool(trim("".join(cells[width:])))
            if spills or (len(cells) < needed and any(map(trim, cells))):
                advice = f"put cells that contain {separator!r} in quotes"
                raise InputError(
                    f"{name}, line {record.first_line}: found {counted(len(cells), 'cell')}, "
                    f"expected {needed} as in the header; "
                    + (advice if spills else "complete the row or delete it")
                )
            cells = cells[:width] + [""] * (width - len(cells))
        rows.append(tuple(cells))  # Unlike lists, these do not burden the garbage collector.
        lines.append(record.first_line)
    return pd.DataFrame(rows, index=lines, columns=range(width), dtype=TEXT), comments


def to_csv(frame: pd.DataFrame, *, header: bool = True) -> str:
    """The table as CSV. Text that starts like a formula or a comment gets a leading apostrophe."""
    safe = frame.rename(columns=_escape_formula)
    for position, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            safe.isetitem(position, column.astype(object).map(_escape_formula).to_numpy())

    def write(quoting: Any) -> str:
        return safe.to_csv(index=False, header=header, lineterminator="\n", quoting=quoting)

    text = write(csv.QUOTE_MINIMAL)
    # Some versions of Python leave a carriage return unquoted, and it would start a new row.
    return write(csv.QUOTE_NONNUMERIC) if "\r" in text else text


def _escape_formula(cell: object) -> object:
    unsafe = isinstance(cell, str) and _NEEDS_ESCAPE.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if unsafe else cell
