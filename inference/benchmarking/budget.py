"""Spending a time budget: fit what has been measured, choose runs, measure them, and repeat."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.tasks.jobs import SIDES, SPLITS
from forerun.data.tasks.reader import BLOCK, SETTINGS

type Forecast = Callable[[pd.DataFrame], Floats]  # draws of each run's seconds

MIN_P_BEST = 0.02  # the least probability of being the best, for a plan to be in contention
SHRINK_FACTORS = (1, 2, 4, 8, 16)


def most_informative(draws: Floats, seconds: float, limit: int) -> list[int]:
    """Greedy choice of up to `limit` rows that together take at most `seconds`.

    Each step takes the row that most reduces the total variance of the log times. These are treated
    as jointly normal, so measuring one run also informs those that are correlated with it.
    """
    cost = np.median(draws, axis=1)
    covariance = np.atleast_2d(np.cov(np.log(draws)))
    available = np.ones(len(draws), bool)
    chosen: list[int] = []
    while len(chosen) < limit and (available := available & (cost <= seconds)).any():
        variance = np.maximum(covariance.diagonal(), 1e-12)
        row = int(np.where(available, np.square(covariance).sum(axis=1) / variance, -1).argmax())
        covariance = covariance - np.outer(covariance[row], covariance[row]) / variance[row]
        chosen.append(row)
        available[row] = False
        seconds -= cost[row]
    return chosen


def contenders(
    plans: pd.DataFrame, largest: pd.DataFrame, forecast: Forecast, seconds: float
) -> pd.DataFrame:
    """Runs with the clusters and blocks of the plans that may yet be the best.

    Clusters are cut down to the maximum in `largest`, and blocks until a run fits in `seconds`.
    """
    plans = plans[(plans["p_best"] >= MIN_P_BEST) | (np.arange(len(plans)) < 2)]
    runs = plans.reset_index(drop=True)
    for name in ("machines", "slots"):
        runs[name] = runs[name].clip(upper=largest[name].max())
    versions = pd.concat([_shrunk(runs, factor) for factor in SHRINK_FACTORS])
    quick = versions[np.median(forecast(versions), axis=1) <= seconds]
    return quick[~quick.index.duplicated()].sort_index().drop_duplicates(ignore_index=True)


def _shrunk(plans: pd.DataFrame, factor: int) -> pd.DataFrame:
    blocks = {
        name: np.ceil(plans[side] / plans[split] / plans["tile"] / factor).astype(int)
        * plans["tile"]
        for name, side, split in zip(BLOCK, SIDES, SPLITS, strict=True)
    }
    return plans.assign(**blocks)[list(SETTINGS)]


ROUNDS = 3  # of fitting and measuring, at least, if time allows
ROUND_RUNS = 24
FIT_SECONDS = 5.0  # a guess, until one has been timed
MAX_RUNS = 1_000


class Recorder(Protocol):
    """What this module needs of `TraceRecorder`, which cannot be imported without Dask."""

    @property
    def elapsed(self) -> float: ...

    def trace(self) -> pd.DataFrame: ...

    def can_run(self, run: Mapping[Any, Any]) -> bool: ...

    def measure(self, run: Mapping[Any, Any]) -> bool: ...


class InterimFit(NamedTuple):
    """The results of a short fit. `plans` are the best for the user's job, if there is one."""

    forecast: Forecast
    plans: pd.DataFrame | None


def measure_all(
    recorder: Recorder, runs: pd.DataFrame, budget: float, show: Callable[[str], None]
) -> int:
    """Start each run in turn while there is time, and count those that finish."""
    finished = 0
    for run in runs.to_dict("records"):
        if recorder.elapsed >= budget:
            break
        show(f"Timing machines={run['machines']} slots={run['slots']}")
        finished += recorder.measure(run)
    return finished


def spend_budget(
    recorder: Recorder,
    candidates: pd.DataFrame,
    budget: float,
    refit: Callable[[pd.DataFrame], InterimFit],
    show: Callable[[str], None],
) -> None:
    """Fits count against the budget, so none starts unless it would leave time to use it."""
    rounds, fit_seconds = ROUNDS, FIT_SECONDS
    while budget - recorder.elapsed > 1.5 * fit_seconds:
        trace, before = recorder.trace(), recorder.elapsed
        if not 0 < trace["run"].nunique() < MAX_RUNS:
            return
        show("Choosing the next runs")
        interim = refit(trace)
        fit_seconds, left = recorder.elapsed - before, budget - recorder.elapsed
        seconds = left / rounds if left > 2 * rounds * fit_seconds else left
        chosen = _choose(recorder, interim, candidates, seconds)
        if not measure_all(recorder, chosen, budget, show):
            return
        rounds = max(rounds - 1, 1)


def _choose(
    recorder: Recorder, interim: InterimFit, candidates: pd.DataFrame, seconds: float
) -> pd.DataFrame:
    options = [candidates]
    if interim.plans is not None:
        options.insert(0, contenders(interim.plans, candidates, interim.forecast, seconds / 3))
    for runs in options:
        feasible = runs.loc[[recorder.can_run(run) for run in runs.to_dict("records")]]
        if len(feasible):
            return feasible.iloc[most_informative(interim.forecast(feasible), seconds, ROUND_RUNS)]
    return candidates.iloc[:0]
