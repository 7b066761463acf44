"""Spending a time budget: fit what has been measured, choose runs, measure them, and again."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import pandas as pd

from forerun.inference.benchmarking.choice import Forecast, contenders, most_telling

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


class Belief(NamedTuple):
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
    believe: Callable[[pd.DataFrame], Belief],
    show: Callable[[str], None],
) -> None:
    """Fits count against the budget, so none starts unless it would leave time to use it."""
    rounds, fitting = ROUNDS, FIT_SECONDS
    while budget - bench.elapsed > 1.5 * fitting:
        trace, before = bench.trace(), bench.elapsed
        if not 0 < trace["run"].nunique() < MOST_RUNS:
            return
        show("Choosing the next runs")
        belief = believe(trace)
        fitting, left = bench.elapsed - before, budget - bench.elapsed
        seconds = left / rounds if left > 2 * rounds * fitting else left
        chosen = _choose(bench, belief, candidates, seconds)
        if not measure_all(bench, chosen, budget, show):
            return
        rounds = max(rounds - 1, 1)


def _choose(bench: Bench, belief: Belief, candidates: pd.DataFrame, seconds: float) -> pd.DataFrame:
    options = [candidates]
    if belief.plans is not None:
        options.insert(0, contenders(belief.plans, candidates, belief.forecast, seconds / 3))
    for runs in options:
        able = runs.loc[[bench.can_run(run) for run in runs.to_dict("records")]]
        if len(able):
            return able.iloc[most_telling(belief.forecast(able), seconds, ROUND_RUNS)]
    return candidates.iloc[:0]
