"""One reader for every table: DataFrames, CSV, TSV, Parquet and xlsx, as people save them."""

from forerun.data.tables.names import column_key
from forerun.data.tables.reader import Source, read_table
from forerun.data.tables.table import Table

__all__ = ["Source", "Table", "column_key", "read_table"]
