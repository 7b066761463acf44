"""Excel workbooks: finding the sheet that holds the table."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from forerun.data.errors import InputError, counted, quoted
from forerun.data.files import ACCEPTED, check_size, damaged
from forerun.data.tables.cells import spell, trim
from forerun.data.tables.grid import (
    SAMPLE_ROWS,
    Grid,
    check_cells,
    check_shape,
    count_expected,
    find_header,
)

type Rows = dict[int, list[object]]  # those that are not empty, by their number

# The address of a cell that has content. One that is only formatted closes its own tag.
_ADDRESS = re.compile(rb"""<(?:\w++:)?c\s(?>[^<>]*?\br=["']([A-Za-z]++)([0-9]++)["'])[^<>/]*+>""")
# A text that cells share, and a cell's reference to one by its position.
_SHARED_TEXT = re.compile(rb"<(?:\w++:)?si\b")
_REFERENCE = re.compile(rb"""t=["']s["'][^<>]{0,200}+>\s*+<(?:\w++:)?v>([0-9]++)<""")


@dataclass(frozen=True)
class Sheet:
    """A sheet that is not empty, and where its header is."""

    title: str
    rows: Rows  # under the header
    header_row: int
    header: list[str]
    titles: int

    def score(self, expect: Collection[str]) -> tuple[bool, int, bool, bool]:
        """Sorts higher for a sheet that looks more like the table and less like notes on it."""
        below = list(islice(self.rows.values(), SAMPLE_ROWS))
        has_numbers = any(isinstance(cell, int | float) for row in below for cell in row)
        wide = sum(map(bool, self.header)) > 1
        return bool(below), count_expected(self.header, expect), wide, has_numbers


def read_workbook(content: bytes, name: str, expect: Collection[str]) -> Grid:
    """The header and cells of the first visible sheet that looks most like a table."""
    loaded, hidden = _load(content, name)
    sheets = [sheet for title, rows in loaded.items() if (sheet := _as_sheet(title, rows, expect))]
    if not sheets:
        advice = " or hidden; unhide the one to read" if hidden else ""
        raise InputError(f"{name}: every sheet of the workbook is empty{advice}")
    sheet = max(sheets, key=lambda sheet: sheet.score(expect))

    notes = []
    if len(loaded) > 1:
        notes.append(f"read only sheet {quoted(sheet.title)}, of {len(loaded)} sheets")
    if hidden:
        notes.append(f"skipped {counted(hidden, 'hidden sheet')}")
    if sheet.titles:
        notes.append(f"skipped {counted(sheet.titles, 'title row')}")
    cells = pd.DataFrame(
        # Excel stores every number as a float, so only its value tells that it is whole.
        [[_whole_as_text(cell) for cell in row] for row in sheet.rows.values()],
        index=list(sheet.rows),
        columns=range(len(sheet.header)),
        dtype=object,
    )
    prefix = f"{name}, sheet {quoted(sheet.title)}, row"
    return Grid(
        name, sheet.header, cells, prefix, f"{prefix} {sheet.header_row}", notes=tuple(notes)
    )


def _whole_as_text(cell: object) -> object:
    return (
        spell(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell
    )


def _as_sheet(title: str, rows: Rows, expect: Collection[str]) -> Sheet | None:
    texts = ((number, [trim(spell(cell)) for cell in row]) for number, row in rows.items())
    filled = ((number, row) for number, row in texts if any(row))
    sample = list(islice(filled, SAMPLE_ROWS))
    if not sample:
        return None
    position = find_header([row for _, row in sample], expect)
    header_row, header = sample[position]
    below = {number: row for number, row in rows.items() if number > header_row}
    return Sheet(title, below, header_row, header, titles=position)


def _load(content: bytes, name: str) -> tuple[dict[str, Rows], int]:
    """The visible sheets by their titles, and the number of hidden ones."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        _check_archive(content, name)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        visible = {
            sheet.name: _filled(book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False))
            for sheet in sheets
            if sheet.visible == SheetVisibleEnum.Visible
        }
        return visible, len(sheets) - len(visible)
    except (InputError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in calamine's Rust is not an Exception.
        raise damaged(name, "xlsx", error) from None


def _filled(rows: Iterable[Sequence[object]]) -> Rows:
    """One stray cell at the foot of a sheet brings a million empty rows."""
    return {n: list(row) for n, row in enumerate(rows, start=1) if row.count("") < len(row)}


def _check_archive(content: bytes, name: str) -> None:
    """Measure first: calamine aborts the process if it runs out of memory.

    It fills each sheet's rectangle up to the last cell, however empty, and gives every cell its
    own copy of a shared text.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{name}: found a zip archive that is not a workbook, {ACCEPTED}")
        check_size(name, sum(part.file_size for part in archive.infolist()))
        cells, lengths = 0, {}
        uses: Counter[int] = Counter()
        for part in archive.namelist():
            xml = archive.read(part)
            if part.lower().endswith("sharedstrings.xml"):
                lengths = dict(enumerate(map(len, _SHARED_TEXT.split(xml)[1:])))
            rows, columns = _extent(xml)
            check_shape(name, rows, columns)
            check_cells(name, cells := cells + rows * columns)
            uses.update(int(found[1]) for found in _REFERENCE.finditer(xml))
    check_size(name, sum(lengths.get(text, 0) * count for text, count in uses.items()))


def _extent(xml: bytes) -> tuple[int, int]:
    """The last row and the last column that have content."""
    rows, letters = 0, set()
    for found in _ADDRESS.finditer(xml):
        letters.add(found[1])
        rows = max(rows, int(found[2]))
    return rows, max(map(_column_number, letters), default=0)


def _column_number(letters: bytes) -> int:
    """1 for column A, 27 for AA."""
    number = 0
    for letter in letters.upper():
        number = 26 * number + letter - ord("A") + 1
    return number
