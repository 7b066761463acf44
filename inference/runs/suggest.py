"""Which run to try next: the acquisition functions, and the greedy choice of a batch.

The goal "accuracy" ranks candidates by variance reduction per second. The goals "time" and "cost"
rank them by expected improvement.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, quoted, warn
from forerun.data.prices import CLUSTER_PRICE, read_money
from forerun.data.tables import Table
from forerun.inference.forecasts import beside, summarise
from forerun.inference.parallel import batches
from forerun.inference.runs.failures import is_risky
from forerun.inference.runs.forecast import RunForecaster, warn_of_failures
from forerun.models.runs.observations import log_volume

GOALS = ("accuracy", "time", "cost")
DRAWS = 60  # of the parameters
FORECAST_DRAWS = 1_000
MAX_CANDIDATES = 10_000
MAX_REFERENCES = 200  # the candidates over which the variance reduction is averaged
BATCH_ROWS = 200
MEAN_ABSOLUTE = (2 / np.pi) ** 0.5  # E|z| for a standard Normal z
# With more resources than any run had, there may be a cliff that no smooth model foresees, as when
# the data come to fit in memory. These are the chance of one over the whole range of total
# resources, and the mean and standard deviation of the drop in log time that it brings.
CLIFF_CHANCE, CLIFF_DROP, CLIFF_SD = 0.2, 0.7, 0.5


class Suggestions(NamedTuple):
    order: Ints  # positions among the candidates, best first
    score: Floats  # for each candidate


class CandidateTimes:
    """The candidates' log times, as a Normal for each draw of the parameters."""

    def __init__(self, forecaster: RunForecaster, settings: pd.DataFrame):
        self.forecaster, self.surfaces = forecaster, list(forecaster.surfaces.values())
        self.x = forecaster.space.encode(settings)
        means, variances, noise = np.stack([s.moments(self.x) for s in self.surfaces], axis=1)
        # The log of a sum of resources is taken as linear in their logs.
        self.share = softmax(means, axis=0)
        self.mean = np.logaddexp.reduce(means) + log_volume(forecaster.runs, settings)
        self.variance = (self.share**2 * variances).sum(axis=0)
        self.noise = (self.share**2 * noise).sum(axis=0).mean(axis=0)
        self.failure_chance = forecaster.failure_chance(settings)

    def total_variance(self) -> Floats:
        total: Floats = self.variance.mean(axis=0) + self.mean.var(axis=0)
        return total

    def expected_error(self, failed: Ints) -> float:
        """The mean relative error for a new run. Candidates that fail have no time to get wrong."""
        errors = np.expm1(MEAN_ABSOLUTE * np.sqrt(self.total_variance() + self.noise))
        working = np.delete(errors, failed[failed >= 0])
        return float((working if len(working) else errors).mean())

    def covariance(self, rows: Ints) -> Floats:
        """The covariance of these candidates with all, by the law of total covariance."""
        centred = self.mean - self.mean.mean(axis=0)
        total: Floats = centred[:, rows].T @ centred / len(centred)
        for batch in batches(len(self.x), BATCH_ROWS):
            for share, surface in zip(self.share, self.surfaces, strict=True):
                within = surface.covariance(self.x[rows], self.x[batch])
                weighted = share[:, rows, None] * within * share[:, None, batch]
                total[:, batch] += weighted.mean(axis=0)
        return total


def check_request(goal: str, candidates: int) -> None:
    if goal not in GOALS:
        raise InputError(f"goal: found {goal!r}, expected one of {', '.join(GOALS)}.")
    if candidates > MAX_CANDIDATES:
        raise InputError(
            f"There are {candidates:,} candidates, over the limit of {MAX_CANDIDATES:,}."
        )


def suggest(
    times: CandidateTimes,
    goal: str,
    *,
    price: Floats | None = None,
    deadline: float | None = None,
    batch: int = 1,
) -> Suggestions:
    """Rank the candidates. Each of the first `batch` is chosen as if those before had been run."""
    limit = np.inf if deadline is None else np.log(deadline)
    acquisition = (
        _VarianceReduction(times, limit)
        if goal == "accuracy"
        else _ExpectedImprovement(times, price if goal == "cost" else None, goal, limit)
    )
    usable = np.where(is_risky(times.failure_chance), 0, 1 - times.failure_chance)
    chosen: list[int] = []
    score = np.zeros(len(times.x))
    # A partial Cholesky factor: the chosen runs will lower the covariance by factorᵀ · factor.
    factor = np.zeros((0, len(times.x)))
    while True:
        remaining = np.delete(np.arange(len(score)), chosen)
        score[remaining] = (acquisition.score(factor, chosen) * usable)[remaining]
        order = remaining[np.lexsort([times.failure_chance[remaining], -score[remaining]])]
        if len(chosen) + 1 >= min(batch, len(score)):
            return Suggestions(np.concatenate([chosen, order]).astype(np.int64), score)
        chosen.append(best := int(order[0]))
        row = times.covariance(order[:1])[0] - factor[:, best] @ factor
        factor = np.vstack([factor, row / np.sqrt(row[best] + times.noise[best])])


class _VarianceReduction:
    """The mean variance of log time that a run would remove, per second that it should take."""

    def __init__(self, times: CandidateTimes, limit: float):
        size = len(times.x)
        self.references = np.random.default_rng(0).permutation(size)[:MAX_REFERENCES]
        self.times, self.covariance = times, times.covariance(self.references)
        self.seconds = np.exp(times.mean.mean(axis=0) + times.total_variance() / 2)
        spread = np.sqrt(times.variance + times.noise)
        self.on_time = ndtr((limit - times.mean) / spread).mean(axis=0)

    def score(self, factor: Floats, chosen: list[int]) -> Floats:
        covariance = self.covariance - factor[:, self.references].T @ factor
        variance = self.times.total_variance() - (factor**2).sum(axis=0) + self.times.noise
        score: Floats = (covariance**2).mean(axis=0) / variance * self.on_time / self.seconds
        return score


class _ExpectedImprovement:
    """The expected fall in the log of the least time or cost, counting only runs on time."""

    def __init__(self, times: CandidateTimes, price: Floats | None, goal: str, limit: float):
        forecaster = times.forecaster
        results = forecaster.runs.results
        if goal == "cost" and (price is None or results["price"].isna().all()):
            which = "candidates" if price is None else "runs of this fit"
            raise InputError(
                f"The goal 'cost' needs a price_per_hour column, which the {which} lack."
            )
        self.times, self.limit = times, limit
        self.log_price = np.zeros(len(times.x)) if price is None else np.log(price.clip(1e-12))
        self.space = forecaster.space
        self.run_x = run_x = forecaster.space.encode(forecaster.runs.settings)

        # The best run so far must match any setting that all candidates share. A run on a smaller
        # input, for example, is not comparable with them.
        fixed = (times.x == times.x[0]).all(axis=0) & (len(times.x) > 1)
        seconds = np.log(results["seconds"]).to_numpy()
        comparable = (run_x[:, fixed] == times.x[0, fixed]).all(axis=1) & (seconds <= limit)
        comparable &= ~results["timed_out"].to_numpy()
        value = seconds + (0 if price is None else np.log(results["price"].to_numpy().clip(1e-12)))
        comparable &= ~np.isnan(value)
        keys = list(map(bytes, run_x[comparable]))
        by_setting = pd.Series(value[comparable]).groupby(keys).mean()
        # With no comparable run yet, any run that is on time is an improvement.
        worst = (times.mean.mean(axis=0) + self.log_price).max()
        self.best = by_setting.min() if comparable.any() else worst + 1

    def score(self, factor: Floats, chosen: list[int]) -> Floats:
        times = self.times
        typical = times.mean.mean(axis=0)
        pending = [typical[i] + self.log_price[i] for i in chosen if typical[i] <= self.limit]
        target = min([self.best, *pending]) - self.log_price
        variance_share = np.maximum(1 - (factor**2).sum(axis=0) / times.total_variance(), 1e-12)
        mean = typical + (times.mean - typical) * np.sqrt(variance_share)
        variance = times.variance * variance_share + times.noise
        smooth, with_cliff = (
            _expected_improvement(mean - drop, variance + sd**2, target, self.limit)
            for drop, sd in [(0, 0), (CLIFF_DROP, CLIFF_SD)]
        )
        chance = CLIFF_CHANCE * self._extrapolation(np.vstack([self.run_x, times.x[chosen]]))
        return (1 - chance) * smooth + chance * with_cliff

    def _extrapolation(self, tried: Floats) -> Floats:
        """The share of the range of total resources by which each candidate exceeds every run.

        The total is the product of the numbers, and is compared only within the same categories.
        """
        x, is_category = np.vstack([self.times.x, tried]), self.space.is_category
        total = x @ [axis.scale if axis.logged else not axis.levels for axis in self.space.axes]
        kind = pd.factorize(np.array(list(map(bytes, x * is_category + 0.0)), object))[0]
        size, largest_tried = len(self.times.x), np.full(kind.max() + 1, total.min())
        np.maximum.at(largest_tried, kind[size:], total[size:])
        share: Floats = np.maximum(total - largest_tried[kind], 0)[:size] / (np.ptp(total) or 1)
        return share


def _expected_improvement(mean: Floats, variance: Floats, target: Floats, limit: float) -> Floats:
    """E[(target − y) · 1(y < min(target, limit))] for Normal y, averaged over the draws."""
    sd = np.sqrt(variance + 1e-12)
    z = (np.minimum(target, limit) - mean) / sd
    gain: Floats = (target - mean) * ndtr(z) + sd * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return gain.mean(axis=0)


def ranked(
    forecaster: RunForecaster, table: Table, goal: str, limit: float | None, batch: int
) -> pd.DataFrame:
    """The candidates with their forecasts and scores, the best to try first."""
    settings = forecaster.candidate_settings(table)
    check_request(goal, len(settings))
    if by := forecaster.space.by:
        unseen = forecaster.outside(settings)[by]
        for message in unseen[unseen != ""].unique():
            warn(f"{message}.")
    for name in (name for name in forecaster.constants if settings[name].nunique() > 1):
        warn(f"{quoted(name)} was constant in the runs. Try another value of it first.")
    priced = goal == "cost" and table.find(CLUSTER_PRICE)
    price = read_money(table, CLUSTER_PRICE) if priced else None
    times = CandidateTimes(forecaster, settings)
    suggestions = suggest(times, goal, price=price, deadline=limit, batch=batch)
    warn_of_failures(settings, times.failure_chance, "Put last")
    results = summarise(forecaster.draws(settings, FORECAST_DRAWS), 0.9)
    results = results.join(forecaster.details(settings)).assign(score=suggestions.score)
    return beside(table.labelled(settings).frame, results).iloc[suggestions.order]
