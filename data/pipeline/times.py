"""When each attempt was submitted, started and ended, from whichever fields the trace has."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forerun.data.arrays import Floats
from forerun.data.errors import counted
from forerun.data.pipeline import values
from forerun.data.pipeline.values import ROUNDING
from forerun.data.tables import Table


def read_times(
    table: Table, process: pd.Series, cached: NDArray[np.bool_], notes: list[str]
) -> dict[str, Floats]:
    """The columns `submit`, `start`, `end` and `seconds`. What was assumed is added to `notes`."""
    submit, start, end = (values.timestamp(table, f) for f in ("submit", "start", "complete"))
    duration, realtime = (values.seconds(table, field) for field in ("duration", "realtime"))
    if (differing := np.abs(end - submit - duration) > 60).any():
        notes.append(
            f"in {counted(int(differing.sum()), 'row')}, such as "
            f"{table.place(int(differing.argmax()))}, 'duration' is not the time from 'submit' to "
            "'complete'; if the clocks changed during the run, its timeline is off by that much"
        )

    submit = _or_else(submit, end - duration)
    end = _or_else(_or_else(end, submit + duration), start + realtime)
    start = _or_else(start, end - realtime)
    if np.isnan(start).all() and not np.isnan(submit + _or_else(end, realtime)).all():
        start, end = submit, _or_else(end, submit + realtime)
        notes.append("the trace does not say when tasks started, so each starts when submitted")
    # Grid executors see that a task has started only when they next poll.
    start = np.where(realtime > end - start + ROUNDING, end - realtime, start)

    disordered = (start < submit - ROUNDING) | (end < np.fmax(submit, start) - ROUNDING)
    if disordered.any():
        notes.append(
            f"in {counted(int(disordered.sum()), 'row')}, such as "
            f"{table.place(int(disordered.argmax()))}, a task starts before its submission or "
            "ends before its start; the later time is used for both"
        )
    start = np.where(start < submit, submit, start)
    end = np.where(end < np.fmax(submit, start), np.fmax(submit, start), end)

    seconds = _without_zeros(_or_else(realtime, (end - start).round(3)), process)
    origin = _origin(_or_else(submit, start), end, cached)
    moments = {"submit": submit, "start": start, "end": end}
    return {name: (time - origin).round(3) for name, time in moments.items()} | {"seconds": seconds}


def _or_else(first: Floats, second: Floats) -> Floats:
    return np.where(np.isnan(first), second, first)


def _without_zeros(seconds: Floats, process: pd.Series) -> Floats:
    """Half a tick for each 0. Where a container's `date` has no milliseconds, a tick is 1 s."""
    fractional = pd.Series(seconds.round(3) % 1 > 0).groupby(process).transform("any")
    return np.where(seconds == 0, np.where(fractional, 0.0005, 0.5), seconds)


def _origin(began: Floats, end: Floats, cached: NDArray[np.bool_]) -> float:
    """The run's first moment or, if every task was cached, the last of the earlier run."""
    if np.isnan(began[~cached]).all():
        return float(pd.Series(np.fmax(began, end)).max())
    return float(np.nanmin(began[~cached]))
