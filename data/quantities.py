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
from forerun.data.tables.units import MEMORY_POWERS, TIME_UNITS, memory_power_in, time_unit_in

type Duration = float | str | timedelta | np.timedelta64

MEGABYTE = 1e6
_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "minutes": 60.0,
    "hours": 3600.0,
    "days": 86400.0,
}
_SECONDS_IN = {word: _SECONDS[unit] for word, unit in TIME_UNITS.items()}
_FULL_NAMES = {"ns": "nanoseconds", "us": "microseconds", "ms": "milliseconds", "s": "seconds"}
_NUMPY_UNITS = ("ns", "us", "ms", "s", "m", "h", "D", "W")  # months and years have no fixed length
_AMOUNT = re.compile(rf"((?>{DECIMAL}))\s*([a-zµμ]++)\s*")
_CLOCK = re.compile(r"([0-9]+)(?::([0-5][0-9]))?:([0-5][0-9](?:\.[0-9]+)?)")
# As Slurm writes days, and as Python and pandas write a timedelta.
_DAYS_AND_CLOCK = re.compile(r"([0-9]++)(?:-| days?,? )([0-9]++:[0-9]{2}:[0-9.]++)")
_ISO_DURATION = re.compile(r"p([0-9]++d)?(?:t([0-9.hms]++))?")
_MEMORY = r"^[>≥= ]*([0-9.,][0-9.,' ]{0,30}(?:e[+-]?[0-9]{1,3})?)\s?([a-z]*)$"
_SIZE = re.compile(rf"({DECIMAL})\s*(?:([kmgt])(i?)b?|b)")
_A_DATE = "a date such as 2025-03-31 14:00"
_DAY_AND_MONTH = r"^([0-9]{1,2})[/.-] ?([0-9]{1,2})[/.-] ?[0-9]{2,4}\b"
_SERIAL_DATES = (36_526, 73_051)  # the years 2000 to 2099, as spreadsheets count them
_MAX_DATE_LENGTH = 100
_MAX_EPOCH_SECONDS = 1e11  # a larger timestamp must be in milliseconds or a smaller unit
_A_DURATION = (
    "a duration: seconds (90), amounts of ms, s, m, h or d (20m, 1h30m), m:s (1:30), "
    "h:m:s (0:01:30) or d-h:m:s (1-02:00:00)"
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
    if isinstance(given, np.timedelta64) and np.datetime_data(given.dtype)[0] in _NUMPY_UNITS:
        given = float(given / np.timedelta64(1, "s"))
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    return as_amount(name, seconds, zero=zero)


def unit_seconds(unit: str) -> float:
    """The seconds in one of a unit such as "ms" or "hours"."""
    if str(unit).strip().lower() not in _SECONDS_IN:
        raise InputError(f"unit: found {quoted(unit)}, expected ns, us, ms, s, m, h or d.")
    return _SECONDS_IN[unit.strip().lower()]


def as_amount(name: str, given: object, *, zero: bool = False) -> float:
    """An argument that is a finite number above 0, or with `zero` at least 0."""
    amount = math.nan
    if isinstance(given, Real) and not isinstance(given, bool | np.timedelta64):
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


def unit_name(unit: str) -> str:
    """A unit of time in full: "milliseconds" for "ms"."""
    unit_seconds(unit)
    usual = TIME_UNITS[unit.strip().lower()]
    return _FULL_NAMES.get(usual, usual)


def header_unit(table: Table, column: str) -> str | None:
    """The unit of time in a column's name. Beside a `time_max`, `time_min` is a minimum."""
    table.require(column)
    label = str(table.find(column))
    maximum = re.sub(r"(?i)min(?=\W*$)", "max", label)
    if maximum != label and table.find(maximum):
        label = re.sub(r"(?i)min\W*$", "", label)
    return time_unit_in(label)


def stated_unit(table: Table, column: str) -> str | None:
    """The unit of time that the table gives for a column, in its header or its units row."""
    named = header_unit(table, column)
    in_row = time_unit_in(table.units.get(table.find(column) or column, ""))
    if named and in_row and named != in_row:
        raise InputError(
            f"{table.name}, column {quoted(column)}: its header says {unit_name(named)} and its "
            f"units row {unit_name(in_row)}; correct one of them"
        )
    return in_row or named


def read_durations(
    table: Table, column: str, *, unit: float | None = None, blank: bool = False
) -> Floats:
    """A column in seconds, with NaN for blanks.

    Plain numbers count `unit` seconds each: by default the unit that the table states, or else 1.
    """
    stated = stated_unit(table, column)
    with np.errstate(over="ignore"):
        seconds = table.numbers_or_nan(column) * (unit or unit_seconds(stated or "s"))
    if (overflowed := np.isinf(seconds)).any():
        raise table.reject(int(overflowed.argmax()), column, _A_DURATION)
    if not (written := np.isnan(seconds)).any():
        return seconds
    text = table.text(column, blank=True)
    written &= (text != "") | (not blank)
    codes, distinct = pd.factorize(text[written])
    if stated == "hours":  # Under such a header, 1:30 is an hour and a half.
        distinct = np.array([re.sub(r"^([0-9]+:[0-9]{2})$", r"\1:00", cell) for cell in distinct])
    seconds[written] = np.array([_seconds(cell.lower()) for cell in distinct])[codes]
    if (invalid := written & ~np.isfinite(seconds)).any():
        raise table.reject(int(invalid.argmax()), column, _A_DURATION)
    return seconds


def _seconds(text: str) -> float:
    """NaN for text that is not a duration."""
    if re.fullmatch(DECIMAL, text):
        return float(text)
    if days := _DAYS_AND_CLOCK.fullmatch(text):
        return float(days[1]) * _SECONDS["days"] + _seconds(days[2])
    if clock := _CLOCK.fullmatch(text):
        parts = [float(part) for part in reversed(clock.groups()) if part is not None]
        return sum(part * 60.0**power for power, part in enumerate(parts))
    if iso := _ISO_DURATION.fullmatch(text):
        text = "".join(iso.groups(""))
    if re.fullmatch(f"(?:{_AMOUNT.pattern})+", text):
        amounts = _AMOUNT.findall(text)
        return sum(float(amount) * _SECONDS_IN.get(unit, math.nan) for amount, unit in amounts)
    return math.nan


def stated_memory_power(table: Table, column: str) -> int | None:
    """The power of the unit of memory in a column's units row or header: 2 for megabytes."""
    table.require(column)
    label = table.find(column) or column
    in_row = memory_power_in(table.units.get(label, ""))
    return memory_power_in(str(label)) if in_row is None else in_row


def memory_or_nan(table: Table, column: str, *, base: float = 1024) -> Floats:
    """A column of amounts of memory in bytes, with NaN for every other cell.

    Plain numbers are in the unit that the table states, or else bytes. A leading > is passed over.
    The tools that measure memory count in powers of 1,024 however they spell the unit.
    """
    plain = base ** (stated_memory_power(table, column) or 0)
    amounts, units = table.numbers_or_nan(column), np.full(len(table.frame), plain, float)
    if len(written := np.flatnonzero(np.isnan(amounts))):
        parts = table.raw(column).iloc[written].str.lower().str.extract(_MEMORY).fillna("")
        numerals = table.take(written, {column: parts[0].to_numpy(object)})
        amounts[written] = numerals.numbers_or_nan(column)
        factors = {"": plain} | {word: 1024.0**power for word, power in MEMORY_POWERS.items()}
        units[written] = parts[1].map(factors).to_numpy(float)
    with np.errstate(over="ignore"):
        amounts *= units
    return np.where(np.isfinite(amounts) & (amounts >= 0), amounts, np.nan)


def read_memory(table: Table, column: str, *, base: float = 1024) -> Floats:
    """The same as `memory_or_nan`, but a cell that is neither an amount nor blank is an error."""
    amounts = memory_or_nan(table, column, base=base)
    if np.isnan(amounts).any():
        unread = np.isnan(amounts) & ~np.isin(table.text(column, blank=True), ("", "-"))
        if unread.any():
            accepted = "an amount of memory, such as 3.1 MB, 2252800K or a number of bytes"
            raise table.reject(int(unread.argmax()), column, accepted)
    return amounts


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
