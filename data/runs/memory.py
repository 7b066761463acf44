"""The peak memory of each run, and the least that a run killed for memory needed."""

import re

import numpy as np

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import quoted
from forerun.data.quantities import memory_or_nan, read_memory, stated_memory_power
from forerun.data.runs.roles import PEAK_MEMORY, logged_settings
from forerun.data.tables import Table, column_key
from forerun.data.tables.cells import matches

_LIMIT_NAME = re.compile(r"(mem(ory)?_(limit|request(ed)?)|req(uested)?_mem(ory)?)(_.*)?")
# Units are 1,024 apart, so a limit within this factor of the peaks suits no other unit better.
_NEAR = 32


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
    return np.where(peaks > 0, peaks, np.nan), _unit_notes(table, column)


def least_needed(
    table: Table, killed: Bools, column: str | None, limits: Floats | None
) -> tuple[Floats, list[str]]:
    """For runs `killed` for memory the larger of their peak and their limit, and notes on units.

    It is NaN for other runs, and where neither is known.
    """
    if not killed.any():
        return np.full(len(killed), np.nan), []
    bounds, notes = [np.zeros(len(killed)) if limits is None else limits], []
    if column:
        bounds.append(memory_or_nan(table, column, base=_base(table)))
        notes += _unit_notes(table, column)
    for name in map(str, table.frame):
        if not _LIMIT_NAME.fullmatch(column_key(name)):
            continue
        limit = memory_or_nan(table, name, base=_base(table))
        plain = killed & (table.numbers_or_nan(name) > 0)
        if plain.any() and stated_memory_power(table, name) is None:
            if column:
                limit[plain], note = _in_unit_of_peaks(table, name, plain, column)
                notes.append(note)
            else:
                limit[plain] = np.nan
        bounds.append(limit)
    largest = np.fmax.reduce(bounds)
    return np.where(killed & (largest > 0), largest, np.nan), notes


def _in_unit_of_peaks(table: Table, name: str, rows: Bools, column: str) -> tuple[Floats, str]:
    """Limits that name no unit, in bytes. They are refused unless the peaks' unit suits them."""
    power = stated_memory_power(table, column) or 0
    limits = table.numbers_or_nan(name)[rows] * _base(table) ** power
    peaks = memory_or_nan(table, column, base=_base(table))
    if len(peaks := peaks[peaks > 0]):
        far = (limits < peaks.min() / _NEAR) | (limits > peaks.max() * _NEAR)
        if far.any():
            accepted = f"a size such as 4GB, or a unit in the header, as in {column_key(name)}_gb"
            raise table.reject(int(np.flatnonzero(rows)[far.argmax()]), name, accepted)
    unit = _unit_name(table, power)
    return limits, f"Plain numbers in {quoted(name)} are taken as {unit}, as in {quoted(column)}."


def _unit_notes(table: Table, column: str) -> list[str]:
    power = stated_memory_power(table, column)
    plain = table.numbers_or_nan(column) > 0
    if power == 0 or not (plain.any() or matches(table.raw(column), "[>≥][= ]*[0-9.,]+").any()):
        return []
    unit = _unit_name(table, power) if power else "bytes, since the table names no unit"
    return [f"Plain numbers in {quoted(column)} are taken as {unit}."]


def _unit_name(table: Table, power: int) -> str:
    if not power:
        return "bytes"
    return f"{' kMGTP'[power]}B" if _base(table) == 1000 else f"{' KMGTP'[power]}iB"


def _base(table: Table) -> float:
    """A learning log counts its megabytes in millions."""
    return 1000 if logged_settings(table) else 1024
