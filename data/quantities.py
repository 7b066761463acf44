"""Durations, amounts of memory and timestamps, as people write them."""

import math
import re
import warnings
from contextlib import suppress
from datetime import timedelta
from numbers import Real

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, quoted
from forerun.data.tables import Table
from forerun.data.tables.numerals import DECIMAL

type Duration = float | str | timedelta

MEGABYTE = 1e6
_UNITS = {
    0.001: "ms msec msecs millisecond milliseconds",
    1.0: "s sec secs second seconds",
    60.0: "m min mins minute minutes",
    3600.0: "h hr hrs hour hours",
    86400.0: "d day days",
}
_SECONDS_IN = {unit: seconds for seconds, units in _UNITS.items() for unit in units.split()}
_AMOUNT = re.compile(rf"((?>{DECIMAL}))\s*([a-z]++)\s*")
_CLOCK = re.compile(r"([0-9]+)(?::([0-5][0-9]))?:([0-5][0-9](?:\.[0-9]+)?)")
_SIZE = re.compile(rf"({DECIMAL})\s*(?:([kmgt])(i?)b?|b)")
_A_DATE = "a date such as 2025-03-31 14:00"
_DAY_AND_MONTH = r"^([0-9]{1,2})[/.-] ?([0-9]{1,2})[/.-] ?[0-9]{2,4}\b"
_SERIAL_DATES = (36_526, 73_051)  # the years 2000 to 2099, as spreadsheets count them
_MAX_DATE_LENGTH = 100
_MAX_EPOCH_SECONDS = 1e11  # a larger timestamp must be in milliseconds or a smaller unit
_A_DURATION = (
    "a duration: seconds (90), amounts of ms, s, m, h or d (20m, 1h30m), m:s (1:30) "
    "or h:m:s (0:01:30)"
)


def parse_duration(text: str) -> float:
    """The seconds in a duration such as "90", "250ms", "1m30s", "1:30" (m:s) or "0:01:30"."""
    seconds = _seconds(text.strip().lower())
    if not math.isfinite(seconds):
        raise InputError(f"found {quoted(text)}, expected {_A_DURATION}")
    return seconds


def as_seconds(name: str, given: Duration, *, zero: bool = False) -> float:
    """An argument that is a number of seconds, a written duration or a `timedelta`."""
    try:
        if isinstance(given, str):
            given = parse_duration(given)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    return as_amount(name, seconds, zero=zero)


def unit_seconds(unit: str) -> float:
    """The seconds in one of a unit such as "ms" or "hours"."""
    if str(unit).strip().lower() not in _SECONDS_IN:
        raise InputError(f"unit: found {quoted(unit)}, expected ms, s, m, h or d.")
    return _SECONDS_IN[unit.strip().lower()]


def as_amount(name: str, given: object, *, zero: bool = False) -> float:
    """An argument that is a finite number above 0, or with `zero` at least 0."""
    amount = math.nan
    if isinstance(given, Real) and not isinstance(given, bool):
        with suppress(OverflowError):  # a whole number too large for a float
            amount = float(given)
    if not (0 < amount < math.inf or (zero and amount == 0)):
        raise InputError(
            f"{name}: found {given!r}, expected a number {'of at least' if zero else 'above'} 0."
        )
    return amount


def as_bytes(name: str, given: float | str) -> float:
    """An argument that is a number of bytes, or a size such as "512MB" or "2GiB"."""
    if not isinstance(given, str) or re.fullmatch(DECIMAL, given):
        return as_amount(name, float(given) if isinstance(given, str) else given)
    if not (size := _SIZE.fullmatch(given.strip().lower())):
        raise InputError(f"{name}: found {quoted(given)}, expected a size such as 512MB or 2GiB.")
    power = " kmgt".index(size[2] or " ")
    return as_amount(name, float(size[1]) * (1024 if size[3] else 1000) ** power)


def read_durations(table: Table, column: str, *, unit: float = 1, blank: bool = False) -> Floats:
    """A column in seconds, with NaN for blanks. Plain numbers count `unit` seconds each."""
    with np.errstate(over="ignore"):
        plain = table.numbers_or_nan(column) * unit
    if (overflowed := np.isinf(plain)).any():
        raise table.reject(int(overflowed.argmax()), column, _A_DURATION)
    text = table.text(column, blank=True)
    for row in np.flatnonzero(np.isnan(plain) & ((text != "") | (not blank))):
        plain[row] = _seconds(text[row].lower())
        if not math.isfinite(plain[row]):
            raise table.reject(int(row), column, _A_DURATION)
    return plain


def _seconds(text: str) -> float:
    """NaN for text that is not a duration."""
    if re.fullmatch(DECIMAL, text):
        return float(text)
    if clock := _CLOCK.fullmatch(text):
        parts = [float(part) for part in reversed(clock.groups()) if part is not None]
        return sum(part * 60.0**power for power, part in enumerate(parts))
    if re.fullmatch(f"(?:{_AMOUNT.pattern})+", text):
        amounts = _AMOUNT.findall(text)
        return sum(float(amount) * _SECONDS_IN.get(unit, math.nan) for amount, unit in amounts)
    return math.nan


def read_timestamps(table: Table, column: str) -> Floats:
    """Seconds from any origin. Dates without a time zone are taken as UTC."""
    numbers = table.numbers_or_nan(column)
    if np.isnan(numbers).mean() > 0.5:
        return _dates(table, column)
    seconds = table.numbers(column)
    if _SERIAL_DATES[0] < seconds.min() and seconds.max() < _SERIAL_DATES[1]:
        raise table.reject(
            0, column, f"{_A_DATE}, or seconds from 0: these look like a spreadsheet's day numbers"
        )
    if (too_large := np.abs(seconds) > _MAX_EPOCH_SECONDS).any():
        row = int(too_large.argmax())
        raise table.reject(row, column, f"{_A_DATE}, or seconds (not milliseconds)")
    return seconds


def _dates(table: Table, column: str) -> Floats:
    text = pd.Series(table.text(column), dtype=object)
    # pandas would read "now" and "today" from the clock, and is slow on a long text.
    text = text.where(text.str.contains("[0-9]") & (text.str.len() <= _MAX_DATE_LENGTH), "")
    parts = text.str.extract(_DAY_AND_MONTH).astype(float)
    short = parts[0].notna()
    day_first, month_first = (bool((parts[part] > 12).any()) for part in (0, 1))
    if day_first == month_first and len(parts[short].drop_duplicates()) > 1:
        raise table.reject(
            int(short.argmax()), column, f"{_A_DATE}: the day cannot be told from the month"
        )
    seconds = _epoch_seconds(text, "ISO8601")
    # Without a year, pandas would make one up.
    other = np.isnan(seconds) & (short | text.str.contains("[0-9]{4}|-[A-Za-z]{3}-")).to_numpy()
    seconds[other] = _epoch_seconds(text[other], "mixed", day_first)
    if (unparsed := np.isnan(seconds)).any():
        raise table.reject(int(unparsed.argmax()), column, f"{_A_DATE}, or seconds in every row")
    return seconds


def _epoch_seconds(text: "pd.Series[str]", form: str, day_first: bool = False) -> Floats:
    with warnings.catch_warnings(action="ignore"):  # what it cannot read is reported by the caller
        dates = pd.to_datetime(text, format=form, dayfirst=day_first, utc=True, errors="coerce")
    # Nanoseconds, which a difference of dates would otherwise use, span only 584 years.
    since = dates.dt.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")
    return np.asarray(since.dt.total_seconds().to_numpy(float, copy=True), float)
