"""A trace's values, raw or human-readable. A field that is absent, or "-", gives NaN or ""."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.quantities import read_durations, read_memory, read_timestamps
from forerun.data.tables import Table
from forerun.data.tables.cells import TEXT, is_numeric

#: Seconds by which times may disagree, since Kubernetes and long durations give whole seconds.
ROUNDING = 2.0
_MILLISECOND = 1e-3
_A_TIMESTAMP = "a date such as 2025-03-31 14:00:00.000, or all the digits of its milliseconds"
# Dates that another program has converted: a spreadsheet's days, and seconds since 1970.
_OTHER_UNITS = ((36_526, 73_051), (1e9, 4e9))
_MAX_VALUE = 1e18


def text(table: Table, field: str) -> pd.Series:
    """A field as it was written."""
    if not table.find(field):
        return pd.Series("", index=range(len(table.frame)), dtype=TEXT)
    written = table.raw(field)
    return written.mask(written == "-", "")


def numbers(table: Table, field: str) -> Floats:
    """A count, such as of cores."""
    return _read(table, field, lambda rows: rows.numbers(field, minimum=0, blank=True))


def seconds(table: Table, field: str) -> Floats:
    """A duration such as "4m 19s", or raw milliseconds."""
    durations = _read(
        table, field, lambda rows: read_durations(rows, field, unit=_MILLISECOND, blank=True)
    )
    # Kubernetes cuts a completion to the second, which can put it just before the submission.
    if (negative := durations < -ROUNDING).any():
        raise table.reject(int(negative.argmax()), field, "a duration of at least 0, or '-'")
    return np.maximum(durations, 0)


def size(table: Table, field: str) -> Floats:
    """An amount such as "3.1 MB", which Nextflow counts in powers of 1,024, or raw bytes."""
    return _read(table, field, lambda rows: read_memory(rows, field))


def share(table: Table, field: str) -> Floats:
    """A percentage, with or without its sign, over 100."""

    def read(rows: Table) -> Floats:
        if not is_numeric(rows.frame[rows.find(field)]):
            bare = rows.raw(field).str.removesuffix("%").array
            rows = rows.take(np.arange(len(bare)), {field: bare})
        return rows.numbers(field, blank=True) / 100

    shares = _read(table, field, read)
    return np.where(shares >= 0, shares, np.nan)  # A negative share is a failed measurement.


def timestamp(table: Table, field: str) -> Floats:
    """A date, or raw milliseconds, as seconds since 1970."""

    def read(rows: Table) -> Floats:
        raw = rows.numbers_or_nan(field)
        if np.isnan(raw).mean() > 0.5:
            return read_timestamps(rows, field)
        raw = rows.numbers(field, minimum=0)
        is_converted = any(low < raw.min() and raw.max() < high for low, high in _OTHER_UNITS)
        # A spreadsheet saves 1719302359716 as 1.7193E+12, which is right to within hours.
        is_rounded = (raw % 1e6 == 0).all() and "e" in rows.raw(field)[0].lower()
        if is_converted or is_rounded:
            raise rows.reject(0, field, _A_TIMESTAMP)
        # A raw trace has 0 for what has not happened.
        return np.where((raw == 0) & (raw.max() > 1e11), np.nan, raw * _MILLISECOND)

    return _read(table, field, read)


def _read(table: Table, field: str, read: Callable[[Table], Floats]) -> Floats:
    """Apply a reader to the rows that have a value."""
    values = np.full(len(table.frame), np.nan)
    if not (label := table.find(field)):
        return values
    if is_numeric(table.frame[label]):
        filled = np.flatnonzero(table.frame[label].notna())
    else:
        filled = np.flatnonzero(~table.raw(field).isin(["", "-", "NA", "null"]))
    if len(filled):
        values[filled] = read(table if len(filled) == len(values) else table.take(filled, {}))
    if (huge := values > _MAX_VALUE).any():
        raise table.reject(int(huge.argmax()), field, "a value of at most 10^18, or '-'")
    return values
