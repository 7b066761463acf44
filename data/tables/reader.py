"""`read_table`, which recognises a source's format and calls the reader for it."""

import os
from collections.abc import Collection

import pandas as pd

from forerun.data.errors import InputError, counted
from forerun.data.files import ACCEPTED, decode, is_folder, load, name_of
from forerun.data.tables.cells import empty_rows, is_numeric
from forerun.data.tables.delimited import read_delimited
from forerun.data.tables.fixed_width import read_fixed_width
from forerun.data.tables.grid import check_shape, tidy
from forerun.data.tables.numerals import Convention, Numerals
from forerun.data.tables.parquet import read_parquet, read_parquet_folder
from forerun.data.tables.table import Table, check_distinct
from forerun.data.tables.workbook import read_workbook

type Source = str | os.PathLike[str] | pd.DataFrame

_ZIP = b"PK\x03\x04"
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected workbook",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
    b"\xfd7zXZ": "an xz archive",
    b"\x89HDF": "an HDF5 or netCDF file, such as a saved fit",
    b"%PDF-": "a PDF document",
}


def read_table(source: Source, *, expect: Collection[str] = (), name: str | None = None) -> Table:
    """Read a DataFrame, or a CSV, TSV, Parquet or xlsx file, recognised by its content.

    The path may also be a pipe, "-" for standard input, or a folder of Parquet parts.

    `expect` holds the column names that the caller is looking for. It only helps to find the
    header and the sheet, and `Table.require` checks for them. `name` is what messages call the
    table. Raises `InputError` for anything that cannot be read.
    """
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, name or "the DataFrame")
    check_source(source, name or "the table")
    name = name or name_of(source)
    if is_folder(source):
        return tidy(read_parquet_folder(source, name))
    content = load(source, name)
    if _is_parquet(content):
        return tidy(read_parquet(content, name))
    if content.startswith(_ZIP):
        return tidy(read_workbook(content, name, expect))
    for signature, kind in _OTHER_FORMATS.items():
        if content.startswith(signature):
            raise InputError(f"{name}: found {kind}, {ACCEPTED}")
    check_shape(name, content.count(b"\n"), 1)  # before decoding makes its copies
    text, notes = decode(content, name)
    return tidy(read_fixed_width(text, name, notes) or read_delimited(text, name, expect, notes))


def check_source(source: object, name: str = "source") -> None:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise InputError(f"{name}: found {type(source).__name__}, expected a path or a DataFrame")


def is_binary(content: bytes) -> bool:
    """Whether a file is in one of the binary formats that `read_table` reads or names."""
    return _is_parquet(content) or content.startswith((_ZIP, *_OTHER_FORMATS))


def _is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1") and (content.endswith(b"PAR1") or content[4:5] == b"\x15")


def _from_frame(frame: pd.DataFrame, name: str) -> Table:
    check_distinct(frame.columns, name)
    empty = empty_rows(frame)
    if empty.all():
        raise InputError(f"{name}: found no rows")
    notes = (f"skipped {counted(int(empty.sum()), 'empty row')}",) if empty.any() else ()
    # Copying joins a wide frame's columns into blocks. Otherwise pandas warns at each new one.
    frame = frame.loc[~empty].copy()
    written = (Numerals.of(column) for _, column in frame.items() if not is_numeric(column))
    return Table(name, frame, notes, f"{name}, row", frame.index, Convention.of(written, "."))
