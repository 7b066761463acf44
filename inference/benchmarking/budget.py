"""Spending a time budget: fit what has been measured, choose runs, measure them, and again."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.tasks.jobs import SIDES, SPLITS
from forerun.data.tasks.reader import BLOCK, SETTINGS

type Forecast = Callable[[pd.DataFrame], Floats]  # draws of each run's seconds

LEAST_CHANCE = 0.02  # of being the best, for a plan to be in contention
SHRINKS = (1, 2, 4, 8, 16)


def most_telling(draws: Floats, seconds: float, most: int) -> list[int]:
    """Rows that fit in `seconds` together, each removing the most doubt that the others leave.

    Log times are taken as jointly normal, so a run also settles those that move with it.
    """
    cost = np.median(draws, axis=1)
    doubt = np.atleast_2d(np.cov(np.log(draws)))
    is_open = np.ones(len(draws), bool)
    chosen: list[int] = []
    while len(chosen) < most and (is_open := is_open & (cost <= seconds)).any():
        own = np.maximum(doubt.diagonal(), 1e-12)
        row = int(np.where(is_open, np.square(doubt).sum(axis=1) / own, -1).argmax())
        doubt = doubt - np.outer(doubt[row], doubt[row]) / own[row]
        chosen.append(row)
        is_open[row] = False
        seconds -= cost[row]
    return chosen


def contenders(
    plans: pd.DataFrame, largest: pd.DataFrame, forecast: Forecast, seconds: float
) -> pd.DataFrame:
    """Runs with the clusters and blocks of the plans that may yet be the best.

    Clusters are cut down to the `largest` of those runs, and blocks until a run takes `seconds`.
    """
    plans = plans[(plans["p_best"] >= LEAST_CHANCE) | (np.arange(len(plans)) < 2)]
    runs = plans.reset_index(drop=True)
    for name in ("machines", "slots"):
        runs[name] = runs[name].clip(upper=largest[name].max())
    versions = pd.concat([_shrunk(runs, factor) for factor in SHRINKS])
    quick = versions[np.median(forecast(versions), axis=1) <= seconds]
    return quick[~quick.index.duplicated()].sort_index().drop_duplicates(ignore_index=True)


def _shrunk(plans: pd.DataFrame, factor: int) -> pd.DataFrame:
    blocks = {
        name: np.ceil(plans[side] / plans[split] / plans["tile"] / factor).astype(int)
        * plans["tile"]
        for name, side, split in zip(BLOCK, SIDES, SPLITS, strict=True)
    }
    return plans.assign(**blocks)[list(SETTINGS)]


ROUNDS = 3  # the fewest, if time allows
ROUND_RUNS = 24
FIT_SECONDS = 5.0  # a guess, until one has been timed
MOST_RUNS = 1_000


class Bench(Protocol):
    @property
    def elapsed(self) -> float: ...

    def trace(self) -> pd.DataFrame: ...

    def can_run(self, run: Mapping[Any, Any]) -> bool: ...

    def measure(self, run: Mapping[Any, Any]) -> bool: ...


class InterimFit(NamedTuple):
    """What a short fit says. `plans` are the best for the user's job, if there is one."""

    forecast: Forecast
    plans: pd.DataFrame | None


def measure_all(
    bench: Bench, runs: pd.DataFrame, budget: float, show: Callable[[str], None]
) -> int:
    """Start each run in turn while there is time, and count those that finish."""
    finished = 0
    for run in runs.to_dict("records"):
        if bench.elapsed >= budget:
            break
        show(f"Timing machines={run['machines']} slots={run['slots']}")
        finished += bench.measure(run)
    return finished


def spend(
    bench: Bench,
    candidates: pd.DataFrame,
    budget: float,
    refit: Callable[[pd.DataFrame], InterimFit],
    show: Callable[[str], None],
) -> None:
    """Fits count against the budget, so none starts unless it would leave time to use it."""
    rounds, fitting = ROUNDS, FIT_SECONDS
    while budget - bench.elapsed > 1.5 * fitting:
        trace, before = bench.trace(), bench.elapsed
        if not 0 < trace["run"].nunique() < MOST_RUNS:
            return
        show("Choosing the next runs")
        belief = refit(trace)
        fitting, left = bench.elapsed - before, budget - bench.elapsed
        seconds = left / rounds if left > 2 * rounds * fitting else left
        chosen = _choose(bench, belief, candidates, seconds)
        if not measure_all(bench, chosen, budget, show):
            return
        rounds = max(rounds - 1, 1)


def _choose(
    bench: Bench, belief: InterimFit, candidates: pd.DataFrame, seconds: float
) -> pd.DataFrame:
    options = [candidates]
    if belief.plans is not None:
        options.insert(0, contenders(belief.plans, candidates, belief.forecast, seconds / 3))
    for runs in options:
        able = runs.loc[[bench.can_run(run) for run in runs.to_dict("records")]]
        if len(able):
            return able.iloc[most_telling(belief.forecast(able), seconds, ROUND_RUNS)]
    return candidates.iloc[:0]
