"""The cheapest number of executors that is no slower than today's."""

import numpy as np
import pandas as pd
from msgspec import Struct

from forerun.data.settings import as_table
from forerun.data.spark.history import RunSummary
from forerun.inference.forecasts import Forecaster

CONFIDENCE = 0.95
# A test of "no slower" needs a margin, or a millisecond would count as slower.
MARGIN = 0.01
MAX_SIZES, DRAWS = 24, 1_000
MAX_GROWTH = 2  # more executors can cost less too, since the driver is then paid for less long


class Option(Struct, frozen=True):
    """A cluster, beside today's.

    time, cost: the ratios of its means to today's.
    p_no_slower, p_cheaper: the shares of the paired draws in which it is so.
    """

    executors: int
    time: float
    cost: float
    p_no_slower: float
    p_cheaper: float


def cheapest(options: list[Option]) -> Option | None:
    """None if today's cluster is the best that is known."""
    safe = [one for one in options if min(one.p_no_slower, one.p_cheaper) >= CONFIDENCE]
    return min(safe, key=lambda option: option.cost, default=None)


def compare_sizes(forecaster: Forecaster, today: RunSummary) -> list[Option]:
    """Sizes from 1 to twice today's, and then more closely just below the best of those.

    All sizes share their draws of the parameters and of the run's noise, so each pair of draws is
    the same night on two clusters.
    """
    if today.local or not today.executors or not today.seconds:
        return []
    sizes = np.geomspace(1, MAX_GROWTH * today.executors, MAX_SIZES).round().astype(int)
    options = _compare(forecaster, today, set(sizes.tolist()))
    best = cheapest(options)
    upper = best.executors if best else today.executors
    lower = max(sizes[sizes < upper], default=upper)
    if closer := set(np.linspace(lower, upper, 10).round().astype(int).tolist()) - {lower, upper}:
        options += _compare(forecaster, today, closer)
    return sorted({one.executors: one for one in options}.values(), key=lambda one: one.executors)


def _compare(forecaster: Forecaster, today: RunSummary, sizes: set[int]) -> list[Option]:
    wanted = pd.DataFrame({"executors": [today.executors, *sorted(sizes - {today.executors})]})
    settings = forecaster.settings(
        forecaster.alternatives(as_table(wanted, forecaster.names), None)
    )
    seconds = forecaster.draws(settings, min(DRAWS, forecaster.size))
    seconds = seconds[:, ~np.isnan(seconds).any(axis=0)]
    cost = forecaster.machines(settings)[:, None] * seconds
    # Where executors came and went, today's bill is for fewer than the most that there were.
    baseline = seconds[0] * today.machine_seconds / today.seconds
    cost[0] = baseline
    return [
        Option(
            executors=int(executors),
            time=float(seconds[row].mean() / seconds[0].mean()),
            cost=float(cost[row].mean() / baseline.mean()),
            p_no_slower=float((seconds[row] <= (1 + MARGIN) * seconds[0]).mean()),
            p_cheaper=float((cost[row] < baseline).mean()),
        )
        for row, executors in enumerate(settings["executors"])
    ]
