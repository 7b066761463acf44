"""How one run compares with draws of its forecast, as a whole and stage by stage."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints

USUAL, SLOW, FAST, FAILED, RUNNING = "usual", "slow", "fast", "failed", "running"
DONE, WAITING = "done", "waiting"  # the other states of a running job's stages
MIN_EXCESS = 0.02  # of the run's time. A stage that is off by less is never called unusual


class Criteria(NamedTuple):
    """`level` is the interval's, and `risk` the chance that a usual run is called slow."""

    level: float
    risk: float
    deadline: float | None


@dataclass(frozen=True, eq=False)
class RunCheck:
    """The result of `Fit.check`. All times are seconds since the run started.

    status: "usual", "slow", "fast", "failed" or "running".
    seconds: how long the run took, or has taken so far.
    median, lower, upper: the forecast. For a running job, its total given what has happened.
    p_longer: the forecast's chance of a longer run than this one. NaN while it is running.
    p_on_time: the chance of meeting the deadline, or NaN without one.
    stages: a row for each stage, with those that explain the most first.
    """

    status: str
    seconds: float
    median: float
    lower: float
    upper: float
    p_longer: float
    p_on_time: float
    stages: pd.DataFrame = field(repr=False)


def compare(seconds: Floats, draws: Floats, criteria: Criteria) -> pd.DataFrame:
    """A row for each of several times, beside its row of draws."""
    tail, risk = (1 - criteria.level) / 2, criteria.risk
    median, lower, upper, least, most = np.quantile(
        draws, [0.5, tail, 1 - tail, risk, 1 - risk], axis=1
    )
    return pd.DataFrame(
        {
            "status": np.select([seconds > most, seconds < least], [SLOW, FAST], USUAL),
            "seconds": seconds,
            "median": median,
            "lower": lower,
            "upper": upper,
            "excess": seconds - median,
        }
    )


def status_of(seconds: float, draws: Floats, criteria: Criteria) -> str:
    return str(compare(np.array([seconds]), draws[None], criteria)["status"][0])


def run_check(
    status: str, seconds: float, draws: Floats, stages: pd.DataFrame, criteria: Criteria
) -> RunCheck:
    """`draws` are of the whole run's seconds."""
    tail = (1 - criteria.level) / 2
    median, lower, upper = map(float, np.quantile(draws, [0.5, tail, 1 - tail]))
    if criteria.deadline is None:
        on_time = np.nan
    elif status == RUNNING:
        on_time = float((draws <= criteria.deadline).mean())
    else:
        on_time = float(status != FAILED and seconds <= criteria.deadline)
    longer = np.nan if status in (RUNNING, FAILED) else float((draws > seconds).mean())
    stages = stages.reset_index(drop=True)
    return RunCheck(status, float(seconds), median, lower, upper, longer, on_time, stages)


def remaining_stages(tasks: Ints, done: Ints, begun: Ints, finish: Floats) -> pd.DataFrame:
    """The stages of a running job, from their numbers of tasks and draw × stage finish times."""
    return pd.DataFrame(
        {
            "status": np.select([done >= tasks, begun > 0], [DONE, RUNNING], WAITING),
            "tasks": tasks,
            "done": done,
            "finish": np.median(finish, axis=0),
        }
    )


def compare_stages(
    seconds: Floats, draws: Floats, run_seconds: float, criteria: Criteria
) -> pd.DataFrame:
    """As `compare`, for draw × stage. A difference that hardly bears on the run is usual."""
    stages = compare(seconds, draws.T, criteria)
    stages.loc[stages["excess"].abs() <= MIN_EXCESS * run_seconds, "status"] = USUAL
    return stages
