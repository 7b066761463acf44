"""The time of each run: its column, its unit, and whether it is only a lower bound."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import counted, quoted
from forerun.data.quantities import (
    header_unit,
    read_durations,
    stated_unit,
    unit_name,
    unit_seconds,
)
from forerun.data.tables import Table, column_key
from forerun.data.tables.cells import is_numeric, matches

MAX_DECIMALS = 6
_TIMEOUT_WORD = r"time[d _-]*out"
# Headers that suggest a run time, the most reliable first, and those that are something else.
_TIME_NAMES = (
    "^seconds$",
    "run_?time|real_?time|duration|elapsed|wall",
    r"(^|_)(time|seconds|secs|ms|millis|minutes|mins|hours|hrs|latency)($|\W|_)",
)
_OTHER_NAME = "(start|end|finish|submit|date)_?time|time_?(stamp|limit|out)|per_hour"


class Unit(NamedTuple):
    """The unit of a column's plain numbers, and a sentence that says why it is that one."""

    name: str
    reason: str
    #: Whether it can come as no surprise, so that it needs no warning.
    is_evident: bool = False


def likely_times(table: Table) -> list[str]:
    """The columns whose names suggest a run's time, the likeliest first."""
    columns = [
        name for name in map(str, table.frame) if not re.search(_OTHER_NAME, column_key(name))
    ]
    likely = (name for form in _TIME_NAMES for name in columns if re.search(form, column_key(name)))
    return list(dict.fromkeys(likely))


def renamed_time(table: Table, taken: Collection[str]) -> str | None:
    """The one column that can hold the times, in a table that lacks the fit's column for them."""
    keys = set(map(column_key, taken))
    likely = [name for name in likely_times(table) if column_key(name) not in keys]
    return likely[0] if len(likely) == 1 and stated_unit(table, likely[0]) else None


def choose_unit(
    table: Table, column: str, given: str | None, fitted: tuple[str, str] | None = None
) -> Unit:
    """The unit that the user gave, or else the table's, or else the fit's, or else seconds.

    `fitted` is the time column and the unit of a fit that this table extends or tests.
    """
    stated = stated_unit(table, column)
    source = "its header" if header_unit(table, column) else "the file"
    if given is not None:
        unit, reason = given, "as --unit says"
    elif fitted and (not stated or _same_header(table, column, fitted[0])):
        # A header that the fit was told to overrule is overruled again.
        unit, reason = fitted[1], "as in the fit (see --unit)"
    elif stated:
        unit, reason = stated, f"as {source} says (see --unit)"
    else:
        unit, reason = "s", "since the table names no unit (see --unit)"
    name = unit_name(unit)
    agrees = stated is not None and unit_name(stated) == name
    if stated and not agrees:
        reason += f", although {source} says {unit_name(stated)}"
    if not _has_plain_numbers(table, column):
        return Unit(unit, f"The times in {quoted(column)} carry their own units.", True)
    is_evident = agrees and name == "seconds" if stated else given is not None
    return Unit(
        unit, f"Plain numbers in {quoted(column)} are taken as {name}, {reason}.", is_evident
    )


def _has_plain_numbers(table: Table, column: str) -> bool:
    if not _is_text(table, column):
        return True
    bounds = matches(table.raw(column), r"[>≥][= ]*[0-9.,]+")
    return bool((bounds | ~np.isnan(table.numbers_or_nan(column))).any())


def _is_text(table: Table, column: str) -> bool:
    return not is_numeric(table.frame[table.find(column)])


def _same_header(table: Table, column: str, fitted: str) -> bool:
    return column_key(column) == column_key(fitted) and header_unit(table, column) is not None


def read_times(
    table: Table, column: str, unit: str, timeout: float | None, flagged: Bools
) -> tuple[Floats, Bools, list[str]]:
    """Each run's seconds, whether it was stopped so that they are a lower bound, and any notes.

    `flagged` are the runs that another column says were stopped.
    """
    bounded = np.zeros(len(table.frame), bool)
    unstated, cleaned = flagged & np.isnan(table.numbers_or_nan(column)), {}
    if _is_text(table, column):
        text = pd.Series(table.text(column, blank=True), dtype=object)
        bounded = text.str.match("[>≥]").to_numpy(bool)
        unstated = text.str.fullmatch(_TIMEOUT_WORD, case=False).to_numpy(bool)
        unstated = unstated | (flagged & (text == "").to_numpy())
        if bounded.any():
            cleaned = {column: text.str.lstrip(">≥= ").to_numpy()[~unstated]}
    if timeout is None and unstated.any():
        accepted = "when it was stopped, as in >600, or else give --timeout"
        raise table.reject(int(unstated.argmax()), column, accepted)
    seconds = np.full(len(table.frame), timeout or np.inf, float)
    if len(stated := np.flatnonzero(~unstated)):
        timed = table.take(stated, cleaned)
        seconds[stated] = read_durations(timed, column, unit=unit_seconds(unit))
    if (negative := seconds < 0).any():
        raise table.reject(int(negative.argmax()), column, "a time of at least 0")
    notes = []
    if (zero := seconds == 0).any():
        plain = not np.isnan(table.numbers_or_nan(column)[zero]).any()
        seconds[zero] = half = _resolution(seconds[stated], unit_seconds(unit) if plain else 1) / 2
        notes.append(
            f"{counted(int(zero.sum()), 'time')} recorded as 0 in {quoted(column)} "
            f"{'is' if zero.sum() == 1 else 'are'} taken as {half:g} s, half of its resolution."
        )
    return seconds, bounded | flagged | (seconds >= (timeout or np.inf)), notes


def _resolution(seconds: Floats, unit: float) -> float:
    """The seconds in the last decimal place that the column uses."""
    for decimals in range(MAX_DECIMALS + 1):
        step = unit / 10**decimals
        with np.errstate(over="ignore"):
            if np.allclose(seconds / step, np.round(seconds / step), rtol=1e-12, atol=1e-6):
                break
    return float(step)
