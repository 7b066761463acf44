"""The total time of a step's repeats."""

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.workflows.workflow import Repeats
from forerun.inference.forecasts.times import Forecaster
from forerun.inference.seeds import stream

RUNS = 12  # the most that are simulated for a step


def step_seconds(
    forecaster: Forecaster,
    settings: pd.DataFrame,
    repeats: Repeats,
    count: int,
    position: int,
    seed: int,
) -> Floats:
    """As row × draw, for the step at this `position`. Rows share each draw's number of repeats."""

    def runs(first: int, number: int) -> Floats:
        return np.stack([forecaster.draws(settings, count, first + run) for run in range(number)])

    rng = stream(seed, "repeats", position)
    times, most = _draw_counts(repeats, count, rng), repeats.counts[-1]
    if most > RUNS:
        # All such steps learn from the same runs, so that they stay as correlated as their fit is.
        return _long_sum(runs(0, RUNS), times, rng)
    made = np.arange(most)[:, None, None] < times
    total: Floats = (runs((position + 1) * RUNS, most) * made).sum(axis=0)
    return total


def _draw_counts(repeats: Repeats, count: int, rng: np.random.Generator) -> Ints:
    """Stratified, so that each count turns up as nearly as can be in its share of the draws."""
    levels = (rng.permutation(count) + 0.5) / count
    counts: Ints = np.array(repeats.counts)[np.cumsum(repeats.chances).searchsorted(levels)]
    return counts


def _long_sum(runs: Floats, times: Ints, rng: np.random.Generator) -> Floats:
    """The sum of many runs, from a few (run × row × draw).

    Given a posterior draw, runs are independent with a mean μ and a variance σ², so n of them
    have mean nμ and variance nσ². The sum is drawn from the log-normal with those moments.
    """

    def over_draws(values: Floats) -> Floats:
        mean: Floats = np.nanmean(values, axis=1, keepdims=True)
        return mean

    averages, noise = runs.mean(axis=0), over_draws(runs.var(axis=0, ddof=1))
    centre = over_draws(averages)
    # An average of a few runs varies more than μ does, and n times it would never average out.
    spread = np.maximum(over_draws((averages - centre) ** 2), np.finfo(float).tiny)
    real = np.maximum(spread - noise / len(runs), 0)
    mean = centre + np.sqrt(real / spread) * (averages - centre)
    variance = np.log1p(noise / over_draws(mean**2) / times)
    luck = np.sqrt(variance) * rng.standard_normal(len(times)) - variance / 2
    total: Floats = times * mean * np.exp(luck)
    return total
