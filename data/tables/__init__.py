"""One reader for every table: DataFrames, CSV, TSV, Parquet and xlsx, as people save them."""

from forerun.data.tables.delimited import to_csv
from forerun.data.tables.reader import Source, read_table
from forerun.data.tables.table import Table, column_key, nearest_name

__all__ = ["Source", "Table", "column_key", "nearest_name", "read_table", "to_csv"]
