"""Excel workbooks: finding the sheet that holds the table."""

import io
import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from forerun.data.errors import InputError
from forerun.data.tables import limits
from forerun.data.tables.cells import spell, trim
from forerun.data.tables.files import ACCEPTED, damaged
from forerun.data.tables.grid import Grid
from forerun.data.tables.header import SAMPLE_ROWS, count_expected, find_header
from forerun.data.tables.names import counted, quoted

# The address of a cell that has content. One that is only formatted closes its own tag.
_ADDRESS = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Za-z]+)([0-9]+)["'][^<>/]*>""")


@dataclass(frozen=True)
class Sheet:
    """A sheet that is not empty, and where its header is."""

    title: str
    rows: list[list[object]]
    header_row: int
    header: list[str]
    titles: int

    def merit(self, expect: Collection[str]) -> tuple[bool, int, bool, bool]:
        """Sorts higher for a sheet that looks more like the table and less like notes on it."""
        below = self.rows[self.header_row :][:SAMPLE_ROWS]
        has_numbers = any(isinstance(cell, int | float) for row in below for cell in row)
        wide = sum(map(bool, self.header)) > 1
        return bool(below), count_expected(self.header, expect), wide, has_numbers


def read_workbook(content: bytes, name: str, expect: Collection[str]) -> Grid:
    """The header and cells of the first sheet that looks most like a table."""
    loaded = _load(content, name)
    sheets = [sheet for title, rows in loaded.items() if (sheet := _survey(title, rows, expect))]
    if not sheets:
        raise InputError(f"{name}: every sheet of the workbook is empty")
    sheet = max(sheets, key=lambda sheet: sheet.merit(expect))

    notes = []
    if len(loaded) > 1:
        notes.append(f"read only sheet {quoted(sheet.title)}, of {len(loaded)} sheets")
    if sheet.titles:
        notes.append(f"skipped {counted(sheet.titles, 'title row')}")
    cells = pd.DataFrame(
        # Excel stores every number as a float, so only its value tells that it is whole.
        [[_whole_as_text(cell) for cell in row] for row in sheet.rows[sheet.header_row :]],
        index=range(sheet.header_row + 1, len(sheet.rows) + 1),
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


def _survey(title: str, rows: list[list[object]], expect: Collection[str]) -> Sheet | None:
    texts = ([trim(spell(cell)) for cell in row] for row in rows)
    filled = ((number, row) for number, row in enumerate(texts, start=1) if any(row))
    sample = list(islice(filled, SAMPLE_ROWS))
    if not sample:
        return None
    position = find_header([row for _, row in sample], expect)
    return Sheet(title, rows, *sample[position], titles=position)


def _load(content: bytes, name: str) -> dict[str, list[list[object]]]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    try:
        _check_archive(content, name)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        return {
            sheet.name: [
                list(row)
                for row in book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            ]
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
        }
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in calamine's Rust is not an Exception.
        raise damaged(name, "xlsx", error) from None


def _check_archive(content: bytes, name: str) -> None:
    """Calamine fills the whole rectangle up to the last cell, however empty: measure it first."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{name}: found a zip archive that is not a workbook, {ACCEPTED}")
        limits.check_size(name, sum(part.file_size for part in archive.infolist()))
        for part in archive.namelist():
            if addresses := _ADDRESS.findall(archive.read(part)):
                letters, rows = map(set, zip(*addresses, strict=True))
                limits.check_shape(name, max(map(int, rows)), max(map(_column_number, letters)))


def _column_number(letters: bytes) -> int:
    """1 for column A, 27 for AA."""
    number = 0
    for letter in letters.upper():
        number = 26 * number + letter - ord("A") + 1
    return number
