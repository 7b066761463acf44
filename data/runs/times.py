"""How the runs of a table ended, and after how long."""

import re

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import InputError
from forerun.data.quantities import read_durations, unit_seconds
from forerun.data.runs.roles import FAILED, TIMED_OUT
from forerun.data.tables import Table
from forerun.data.tables.names import column_key, counted

# A bare "min" is left out, since it may be a minimum.
_UNITS = {
    "ms": r"ms|msecs?|millis|milliseconds",
    "minutes": r"mins|minutes|[(\[]min",
    "hours": r"hrs|hours|[(\[]h",
}
_DAYS_AND_CLOCK = r"^(\d+) days?,? (\d+):(\d\d):([\d.]+)$"  # as pandas and Python write a timedelta
_STOPPED = r"time[d _-]*out"


def unit_in_name(column: str) -> str | None:
    """The unit that ends a header such as "runtime_ms" or "Time (min)"."""
    for unit, words in _UNITS.items():
        if re.search(rf"(^|[_(\[]|(?=[(\[]))({words})[)\]]?$", column_key(column)):
            return unit
    return None


def without_failures(table: Table) -> tuple[Table, list[str]]:
    """The runs that have a time to learn from, and a note about any others."""
    failed = _flagged(table, FAILED) & ~_flagged(table, TIMED_OUT)
    if failed.all():
        raise InputError(f"{table.name}: every run failed, so there is no time to learn from.")
    if not failed.any():
        return table, []
    note = f"{counted(int(failed.sum()), 'failed run')} cannot be used."
    return table.take(np.flatnonzero(~failed), {}), [note]


def read_times(table: Table, column: str, unit: str, timeout: float | None) -> tuple[Floats, Bools]:
    """Each run's seconds, and whether it was stopped, so that they are only a lower bound."""
    text = pd.Series(table.text(column, blank=True), dtype=object)
    flagged, marked = _flagged(table, TIMED_OUT), text.str.match("[>≥]").to_numpy(bool)
    unstated = text.str.fullmatch(_STOPPED, case=False).to_numpy(bool) | (flagged & (text == ""))
    for row in np.flatnonzero(unstated & (timeout is None))[:1]:
        raise table.reject(row, column, "when it was stopped, as in >600, or else give --timeout")
    stated = np.flatnonzero(~unstated)
    plain = text.str.lstrip(">≥= ").str.replace(_DAYS_AND_CLOCK, r"\1d\2h\3m\4s", regex=True)
    bare = {} if plain.equals(text) else {column: plain.to_numpy()[stated]}
    seconds = np.full(len(text), timeout or np.inf, float)
    if len(stated):
        seconds[stated] = read_durations(table.take(stated, bare), column, unit=unit_seconds(unit))
    for row in np.flatnonzero(seconds <= 0)[:1]:
        raise table.reject(row, column, "a time above 0")
    return seconds, marked | flagged | (seconds >= (timeout or np.inf))


def _flagged(table: Table, column: str) -> Bools:
    return table.flags(column) == 1 if table.find(column) else np.zeros(len(table.frame), bool)
