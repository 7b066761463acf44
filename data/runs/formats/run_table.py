"""A table of runs, with what its format says about its columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.data.tables import Table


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
