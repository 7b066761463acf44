"""Why a stage took longer or less time than was forecast, in terms that fit any engine."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.inference.monitoring.result import FAILED, FAST, SLOW

MORE_DATA, LESS_DATA, CHANGED_PLAN = "more data", "less data", "changed plan"
MIN_EXPLAINED = 1 / 3  # of a stage's excess, for a cause to be named
MIN_DATA_RATIO = 1.1
MIN_HOST_RATIO, MIN_HOST_TASKS = 1.3, 3
MIN_SKEW_RATIO = 1.5  # of the longest task over the median one, relative to that in the fit


class Cause(NamedTuple):
    """`seconds` is roughly what it added to the stage, and is negative if it saved time."""

    name: str = ""
    detail: str = ""
    seconds: float = 0.0


def main_cause(causes: Iterable[Cause], excess: float) -> Cause:
    """The cause that explains the most of the excess. Among those that explain all, the first."""
    best = max(causes, key=lambda cause: min(cause.seconds / excess, 1), default=Cause())
    if best.seconds / excess >= MIN_EXPLAINED:
        return best
    return Cause("slower tasks" if excess > 0 else "faster tasks", "the log shows no other cause")


def data_change(ratio: float, seconds: float) -> Cause:
    """For a stage that took `seconds` on `ratio` times its usual data."""
    if not ratio > 0 or abs(np.log(ratio)) < np.log(MIN_DATA_RATIO):
        return Cause()
    name = MORE_DATA if ratio > 1 else LESS_DATA
    return Cause(name, f"{ratio:.2f} times the usual data", seconds * (1 - 1 / ratio))


def skew(seconds: "pd.Series[float]", usual_ratio: float) -> Cause:
    """`usual_ratio` is the longest task over the median one, in the fit."""
    longest, median = seconds.max(), seconds.median()
    if not longest > MIN_SKEW_RATIO * usual_ratio * median > 0:
        return Cause()
    detail = (
        f"the longest task took {longest / median:.1f} times the median, "
        f"against {usual_ratio:.1f} in the fit"
    )
    return Cause("skew", detail, longest - usual_ratio * median)


def bad_host(seconds: "pd.Series[float]", host: "pd.Series[str]", slots: float) -> Cause:
    """A host on which even the quicker tasks were slower than most of those elsewhere."""
    by_host = seconds.groupby(host).agg(["median", "size"])
    by_host = by_host[by_host["size"] >= MIN_HOST_TASKS]
    if by_host.empty:
        return Cause()
    worst = by_host["median"].idxmax()
    there, elsewhere = seconds[host == worst], seconds[host != worst]
    if len(elsewhere) < MIN_HOST_TASKS or there.quantile(0.25) <= elsewhere.quantile(0.75):
        return Cause()
    slow, usual = there.median(), elsewhere.median()
    if not slow > MIN_HOST_RATIO * usual > 0:
        return Cause()
    # The other slots take on its work, and then wait for its last task.
    lost = (slow - usual) * (len(there) / slots + 1)
    return Cause("bad host", f"tasks on {worst} took {slow / usual:.1f} times as long", lost)


def ranked(stages: pd.DataFrame, status: str) -> pd.DataFrame:
    """Failures first, and then the stages that account for the most of the run's status.

    The column `explained`, which is dropped, has the seconds that each stage's cause stands for.
    """
    if status in (SLOW, FAST):
        weight = stages["excess"] * (1 if status == SLOW else -1)
    else:
        weight = stages["explained"].abs()
    keys = -stages["seconds"], -weight, stages["status"] != FAILED
    return stages.iloc[np.lexsort(keys)].drop(columns="explained")
