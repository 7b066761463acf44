"""Parquet files."""

import pandas as pd
import pyarrow as pa

from forerun.data.errors import InputError
from forerun.data.tables import limits
from forerun.data.tables.cells import spell, trim
from forerun.data.tables.files import damaged
from forerun.data.tables.grid import Grid


def read_parquet(content: bytes, name: str) -> Grid:
    """The header and cells of a Parquet file. A saved index is kept only if it has a name."""
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(pa.BufferReader(content))
        about = file.metadata
        limits.check_shape(name, about.num_rows, about.num_columns)
        groups = map(about.row_group, range(about.num_row_groups))
        limits.check_size(name, sum(group.total_byte_size for group in groups))
        table = file.read(use_threads=False)
        table.validate(full=True)
        frame: pd.DataFrame = table.to_pandas(use_threads=False)
    except InputError:
        raise
    except Exception as error:  # Damage surfaces from Arrow, Thrift, JSON or pandas.
        raise damaged(name, "Parquet", error) from None

    if named := [level for level in frame.index.names if level not in (None, *frame.columns)]:
        frame = frame.reset_index(named)
    header = [trim(spell(label)) for label in frame.columns]
    cells = frame.set_axis(range(len(header)), axis="columns").set_axis(range(1, len(frame) + 1))
    return Grid(name, header, cells, row_prefix=f"{name}, row", header_place=name)
