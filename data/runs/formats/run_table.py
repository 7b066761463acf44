"""A table of runs, with what its format says about its columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.data.tables import Table
from forerun.data.tables.cells import TEXT, spell, trim
from forerun.data.tables.grid import Grid, check_shape, tidy


@dataclass(frozen=True)
class RunTable:
    table: Table
    format: str = "table"
    #: The columns to use if the user names none.
    time: str | None = None
    date: str | None = None
    #: Other names by which the user may ask for the time.
    time_aliases: tuple[str, ...] = ()
    #: The column to suggest for peak memory.
    memory: str | None = None
    #: The columns that are settings only if the user names them.
    not_settings: tuple[str, ...] = ()
    #: The settings that are names, even if each is spelt as a number.
    categories: tuple[str, ...] = ()
    #: Each run's limit in bytes, on the same footing as its peak memory.
    memory_limit: Floats | None = None
    #: What to tell a user who asks for peak memory.
    memory_notes: tuple[str, ...] = ()
    #: The error for each column that cannot be read, which matters only if the column is used.
    faults: Mapping[str, InputError] = field(default_factory=dict)


def table_of(records: Sequence[Mapping[str, object]], places: Sequence[str], name: str) -> Table:
    """A table with a row for each record. `places` say where in the file `name` each one is."""
    if not records:
        raise InputError(f"{name}: found no runs")
    header = list(dict.fromkeys(key for record in records for key in record))
    check_shape(name, len(records), len(header))
    rows = [[_cell(record.get(key)) for key in header] for record in records]
    cells = pd.DataFrame(rows, list(places), range(len(header)), dtype=TEXT)
    return tidy(Grid(name, [trim(spell(key)) for key in header], cells, f"{name},", name))


def _cell(value: object) -> str:
    return "" if value is None else spell(value)
