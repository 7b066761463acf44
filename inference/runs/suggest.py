"""Which run to try next."""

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
from forerun.inference.runs.forecast import RunForecaster
from forerun.models.runs.observations import log_volume

GOALS = ("accuracy", "time", "cost")
DRAWS = 60  # of the parameters
MAX_CANDIDATES = 10_000
MOST_REFERENCES = 200  # the candidates over which the variance is summed
BATCH_ROWS = 200
MEAN_ABSOLUTE = (2 / np.pi) ** 0.5  # of a standard Normal
# With more resources than any run had, there may be a cliff that no smooth model foresees, as when
# the data come to fit in memory. These are its chance over the whole range of total resources, and
# the mean and standard deviation of its fall in log time.
CLIFF_CHANCE, CLIFF_FALL, CLIFF_SD = 0.3, 0.7, 0.5


class Suggestions(NamedTuple):
    order: Ints  # positions among the candidates, best first
    score: Floats  # for each candidate


class CandidateTimes:
    """The candidates' log times, as a Normal for each draw of the parameters."""

    def __init__(self, forecaster: RunForecaster, settings: pd.DataFrame):
        self.forecaster, self.surfaces = forecaster, list(forecaster.surfaces.values())
        self.x = forecaster.space.encode(settings)
        means, variances = np.stack([s.moments(self.x) for s in self.surfaces], axis=1)
        # The log of a sum of resources is taken as linear in their logs.
        self.share = softmax(means, axis=0)
        self.mean = np.logaddexp.reduce(means) + log_volume(forecaster.runs, settings)
        self.variance = (self.share**2 * variances).sum(axis=0)
        noise = np.array([surface.params.noise for surface in self.surfaces])[..., None]
        self.noise = ((self.share * noise) ** 2).sum(axis=0).mean(axis=0)

    def total_variance(self) -> Floats:
        total: Floats = self.variance.mean(axis=0) + self.mean.var(axis=0)
        return total

    def expected_error(self, failed: Ints) -> float:
        """The mean relative error for a new run. Candidates that fail have no time to get wrong."""
        errors = np.expm1(MEAN_ABSOLUTE * np.sqrt(self.total_variance() + self.noise))
        working = np.delete(errors, failed[failed >= 0])
        return float((working if len(working) else errors).mean())

    def covariance(self, rows: Ints) -> Floats:
        """Between these candidates and all, over all the draws together."""
        centred = self.mean - self.mean.mean(axis=0)
        total: Floats = centred[:, rows].T @ centred / len(centred)
        for some in batches(len(self.x), BATCH_ROWS):
            for share, surface in zip(self.share, self.surfaces, strict=True):
                within = surface.covariance(self.x[rows], self.x[some])
                total[:, some] += (share[:, rows, None] * within * share[:, None, some]).mean(
                    axis=0
                )
        return total


def check_request(goal: str, candidates: int) -> None:
    if goal not in GOALS:
        raise InputError(f"goal: found {goal!r}, expected one of {', '.join(GOALS)}.")
    if candidates > MAX_CANDIDATES:
        raise InputError(
            f"There are {candidates:,} candidates, over the limit of {MAX_CANDIDATES:,}."
        )


def suggest(
    belief: CandidateTimes,
    goal: str,
    *,
    price: Floats | None = None,
    deadline: float | None = None,
    batch: int = 1,
) -> Suggestions:
    """The first `batch` are chosen in turn, each as if those before it had been run."""
    limit = np.inf if deadline is None else np.log(deadline)
    scorer = (
        _Learning(belief, limit)
        if goal == "accuracy"
        else _Improving(belief, price if goal == "cost" else None, goal, limit)
    )
    chosen: list[int] = []
    score = np.zeros(len(belief.x))
    known = np.zeros((0, len(belief.x)))  # what the chosen runs will explain, whitened
    while True:
        left = np.delete(np.arange(len(score)), chosen)
        score[left] = scorer.score(known, chosen)[left]
        ranked = left[np.argsort(-score[left], kind="stable")]
        if len(chosen) + 1 >= min(batch, len(score)):
            return Suggestions(np.concatenate([chosen, ranked]).astype(np.int64), score)
        chosen.append(best := int(ranked[0]))
        row = belief.covariance(ranked[:1])[0] - known[:, best] @ known
        known = np.vstack([known, row / np.sqrt(row[best] + belief.noise[best])])


class _Learning:
    """The variance of log time that a run would remove, over all candidates, for each second."""

    def __init__(self, belief: CandidateTimes, limit: float):
        size = len(belief.x)
        self.references = np.random.default_rng(0).permutation(size)[:MOST_REFERENCES]
        self.belief, self.covariance = belief, belief.covariance(self.references)
        self.seconds = np.exp(belief.mean.mean(axis=0) + belief.total_variance() / 2)
        spread = np.sqrt(belief.variance + belief.noise)
        self.on_time = ndtr((limit - belief.mean) / spread).mean(axis=0)

    def score(self, known: Floats, chosen: list[int]) -> Floats:
        covariance = self.covariance - known[:, self.references].T @ known
        variance = self.belief.total_variance() - (known**2).sum(axis=0) + self.belief.noise
        score: Floats = (covariance**2).mean(axis=0) / variance * self.on_time / self.seconds
        return score


class _Improving:
    """The expected fall in the log of the least time or cost, counting only runs on time."""

    def __init__(self, belief: CandidateTimes, price: Floats | None, goal: str, limit: float):
        fitted = belief.forecaster
        results = fitted.runs.results
        if goal == "cost" and (price is None or results["price"].isna().all()):
            which = "candidates" if price is None else "runs of this fit"
            raise InputError(
                f"The goal 'cost' needs a price_per_hour column, which the {which} lack."
            )
        self.belief, self.limit = belief, limit
        self.log_price = np.zeros(len(belief.x)) if price is None else np.log(price.clip(1e-12))
        self.space = fitted.space
        self.run_x = run_x = fitted.space.encode(fitted.runs.settings)

        # A run with another value of what every candidate shares, such as a smaller input, is no
        # rival to them.
        fixed = (belief.x == belief.x[0]).all(axis=0) & (len(belief.x) > 1)
        seconds = np.log(results["seconds"]).to_numpy()
        rivals = (run_x[:, fixed] == belief.x[0, fixed]).all(axis=1) & (seconds <= limit)
        rivals &= ~results["timed_out"].to_numpy()
        value = seconds + (0 if price is None else np.log(results["price"].to_numpy().clip(1e-12)))
        rivals &= ~np.isnan(value)
        by_setting = pd.Series(value[rivals]).groupby(list(map(bytes, run_x[rivals]))).mean()
        # With no rival yet, any run that is on time is an improvement.
        worst = (belief.mean.mean(axis=0) + self.log_price).max()
        self.best = by_setting.min() if rivals.any() else worst + 1

    def score(self, known: Floats, chosen: list[int]) -> Floats:
        belief = self.belief
        typical = belief.mean.mean(axis=0)
        hoped = [typical[i] + self.log_price[i] for i in chosen if typical[i] <= self.limit]
        target = min([self.best, *hoped]) - self.log_price
        kept = np.maximum(1 - (known**2).sum(axis=0) / belief.total_variance(), 1e-12)
        mean = typical + (belief.mean - typical) * np.sqrt(kept)
        smooth, fallen = (
            _improvement(mean - fall, belief.variance * kept + sd**2, target, self.limit)
            for fall, sd in [(0, 0), (CLIFF_FALL, CLIFF_SD)]
        )
        chance = CLIFF_CHANCE * self._beyond(np.vstack([self.run_x, belief.x[chosen]]))
        return (1 - chance) * smooth + chance * fallen

    def _beyond(self, tried: Floats) -> Floats:
        """The share of the range of total resources by which each candidate passes every run.

        The total is the product of the numbers, and is compared only within the same categories.
        """
        x, is_category = np.vstack([self.belief.x, tried]), self.space.is_category
        total = x @ [axis.scale if axis.logged else not axis.levels for axis in self.space.axes]
        kind = pd.factorize(np.array(list(map(bytes, x * is_category + 0.0)), object))[0]
        size, reached = len(self.belief.x), np.full(kind.max() + 1, total.min())
        np.maximum.at(reached, kind[size:], total[size:])
        share: Floats = np.maximum(total - reached[kind], 0)[:size] / (np.ptp(total) or 1)
        return share


def _improvement(mean: Floats, variance: Floats, target: Floats, limit: float) -> Floats:
    """E[(target − y) · 1(y < min(target, limit))] for Normal y, averaged over the draws."""
    sd = np.sqrt(variance + 1e-12)
    z = (np.minimum(target, limit) - mean) / sd
    gain: Floats = (target - mean) * ndtr(z) + sd * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return gain.mean(axis=0)


FORECAST_DRAWS = 1_000


def ranked(
    forecaster: RunForecaster, wanted: Table, goal: str, limit: float | None, batch: int
) -> pd.DataFrame:
    table = forecaster.alternatives(wanted, None)
    settings = forecaster.settings(table)
    check_request(goal, len(settings))
    for name in (name for name in forecaster.constants if settings[name].nunique() > 1):
        warn(f"{quoted(name)} was constant in the runs. Try another value of it first.")
    priced = goal == "cost" and table.find(CLUSTER_PRICE)
    price = read_money(table, CLUSTER_PRICE) if priced else None
    belief = CandidateTimes(forecaster, settings)
    found = suggest(belief, goal, price=price, deadline=limit, batch=batch)
    results = summarise(forecaster.draws(settings, FORECAST_DRAWS), 0.9).assign(score=found.score)
    return beside(table.frame, results).iloc[found.order]
