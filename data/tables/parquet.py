"""Parquet files, and the folders of them that Spark and Dask write."""

from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from forerun.data.errors import InputError, first_few
from forerun.data.files import ACCEPTED, Location, check_size, damaged, files_in, load, starts_with
from forerun.data.tables.cells import spell, trim
from forerun.data.tables.grid import Grid, check_cells, check_shape

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(content: bytes, name: str) -> Grid:
    """The header and cells of a Parquet file. A saved index is kept only if it has a name."""
    from pyarrow.parquet import ParquetFile

    try:
        _check_limits(content, name)
        table = ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        table.validate(full=True)
        frame: pd.DataFrame = table.to_pandas(use_threads=False)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Damage surfaces from Arrow, Thrift, JSON or pandas.
        raise damaged(name, "Parquet", error) from None

    if named := [level for level in frame.index.names if level not in (None, *frame.columns)]:
        frame = frame.reset_index(named)
    header = [trim(spell(label)) for label in frame.columns]
    cells = frame.set_axis(range(len(header)), axis="columns").set_axis(range(1, len(frame) + 1))
    return Grid(name, header, cells, row_prefix=f"{name}, row", header_place=name)


def is_parquet_folder(folder: Location) -> bool:
    return any(starts_with(path, b"PAR1") for path in files_in(folder))


def read_parquet_folder(folder: Location, name: str) -> Grid:
    """The parts, end to end. A subfolder such as `machines=4` gives its parts that column."""
    if not is_parquet_folder(folder):
        raise InputError(f"{name}: this is a directory without Parquet files; {ACCEPTED}")
    if Path(folder, "_delta_log").exists():
        raise InputError(
            f"{name}: found a Delta table, whose files may hold deleted rows; "
            "save it as plain Parquet"
        )
    header: list[str] = []
    parts, size, rows = [], 0, 0
    for path in files_in(folder):
        if not (content := load(path, str(path))):
            continue
        check_size(name, size := size + len(content))
        part = read_parquet(content, str(path))
        columns, cells = list(part.header), part.cells
        for level in path.relative_to(folder).parent.parts:
            key, equals, value = map(unquote, level.partition("="))
            if equals and key not in columns:
                cells[len(columns)] = "" if value == _NO_VALUE else value
                columns.append(key)
        if columns != (header := header or columns):
            raise InputError(
                f"{path}: found the columns {first_few(columns, 10)}, expected "
                f"{first_few(header, 10)} as in the other parts"
            )
        check_shape(name, rows := rows + len(cells), len(header))
        parts.append(cells)
    cells = pd.concat([part for part in parts if len(part)] or parts).set_axis(range(1, rows + 1))
    return Grid(name, header, cells, row_prefix=f"{name}, row", header_place=name)


def _check_limits(content: bytes, name: str) -> None:
    from pyarrow.parquet import ParquetFile

    metadata = ParquetFile(pa.BufferReader(content)).metadata
    check_shape(name, metadata.num_rows, metadata.num_columns)
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    check_size(name, sum(group.total_byte_size for group in groups))
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    check_cells(name, sum(chunk.num_values for chunk in chunks))  # A cell may be a list.

    # A text that many rows share is stored once, and the sizes above count it once.
    shared = {
        chunk.path_in_schema
        for chunk in chunks
        if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
    }
    file = ParquetFile(pa.BufferReader(content), read_dictionary=list(shared))
    columns = file.read(list(shared), use_threads=False).columns
    check_size(name, sum(_text_bytes(part) for column in columns for part in column.chunks))


def _text_bytes(values: pa.Array) -> int:
    if not pa.types.is_dictionary(values.type):
        return 0
    return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)
