"""The peak memory of each run, and the least that a run killed for memory needed."""

import re

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.errors import quoted
from forerun.data.quantities import memory_or_nan, read_memory, stated_memory_power
from forerun.data.runs.roles import PEAK_MEMORY, logged_settings
from forerun.data.tables import Table, column_key

_LIMIT_NAME = re.compile(r"(mem(ory)?_(limit|request(ed)?)|req(uested)?_mem(ory)?)(_.*)?")


def likely_memory(table: Table) -> str | None:
    """The first column whose name suggests peak memory."""
    return next(
        (name for name in map(str, table.frame) if PEAK_MEMORY.fullmatch(column_key(name))), None
    )


def read_peaks(table: Table, column: str) -> tuple[Floats, list[str]]:
    """Bytes, with NaN where they are unknown, and a note on the unit of plain numbers.

    Tools record 0 for a run that ended before their first sample.
    """
    peaks = read_memory(table, column, base=_base(table))
    power, notes = stated_memory_power(table, column), []
    if power != 0 and (table.numbers_or_nan(column) > 0).any():
        unit = "bytes, since the table names no unit"
        if power:
            unit = f"{' kMGTP'[power]}B" if _base(table) == 1000 else f"{' KMGTP'[power]}iB"
        notes.append(f"Plain numbers in {quoted(column)} are taken as {unit}.")
    return np.where(peaks > 0, peaks, np.nan), notes


def least_needed(table: Table, column: str | None, limits: Floats | None) -> Floats:
    """For runs that were killed for memory, the larger of their peak and their limit, or NaN."""
    bounds = [np.zeros(len(table.frame)) if limits is None else limits]
    named = (name for name in map(str, table.frame) if _LIMIT_NAME.fullmatch(column_key(name)))
    bounds += [memory_or_nan(table, name, base=_base(table)) for name in (column, *named) if name]
    largest = np.fmax.reduce(bounds)
    return np.where(largest > 0, largest, np.nan)


def _base(table: Table) -> float:
    """A learning log counts its megabytes in millions."""
    return 1000 if logged_settings(table) else 1024
