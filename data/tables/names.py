from forerun.data.errors import counted, first_few, quoted
from forerun.data.tables import column_key, nearest_name

__all__ = ["column_key", "counted", "first_few", "nearest_name", "quoted"]
