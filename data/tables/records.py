"""A table from records, such as the objects of a JSON file."""

from collections.abc import Mapping, Sequence

import pandas as pd

from forerun.data.errors import InputError
from forerun.data.tables.cells import TEXT, spell, trim
from forerun.data.tables.grid import Grid, check_shape, tidy
from forerun.data.tables.table import Table


def table_of(
    records: Sequence[Mapping[str, object]], places: Sequence[str], name: str, noun: str = "runs"
) -> Table:
    """A table with a row for each record. `places` say where in the file `name` each one is."""
    if not records:
        raise InputError(f"{name}: found no {noun}")
    header = list(dict.fromkeys(key for record in records for key in record))
    check_shape(name, len(records), len(header))
    rows = [[_cell(record.get(key)) for key in header] for record in records]
    cells = pd.DataFrame(rows, list(places), range(len(header)), dtype=TEXT)
    return tidy(Grid(name, [trim(spell(key)) for key in header], cells, f"{name},", name))


def _cell(value: object) -> str:
    return "" if value is None else spell(value)
