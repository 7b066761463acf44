"""Validating a fit on its training runs: leave-one-out forecasts, a backtest and a test for drift.

Conditioning a GP on fewer runs has a closed form, so nothing is sampled again.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import log_ndtr, ndtr, softmax

from forerun.data.arrays import Floats, Ints
from forerun.data.runs.reader import MIN_RUNS, Runs
from forerun.inference.fits.draws import select
from forerun.inference.forecasts import LEVEL, scored, summarise
from forerun.inference.runs.forecast import RunForecaster
from forerun.inference.runs.posterior import Surface
from forerun.inference.seeds import stream
from forerun.models.runs import process
from forerun.models.runs.observations import Points, log_volume

FORECAST_DRAWS = 1_000
MAX_DATED_RUNS = 300
BACKTEST_DRAWS = 40  # of the parameters
MAX_CHANGE_POINTS = 12  # the dates at which a step is tested
DRIFT_ALPHA = 0.005  # the chance of finding a step at any of them when there is none


@dataclass(frozen=True)
class NormalMixture:
    """For each column, a Normal under each draw of the parameters. A column's weights sum to 1."""

    mean: Floats
    sd: Floats
    weight: Floats

    @property
    def centre(self) -> Floats:
        return np.asarray((self.weight * self.mean).sum(axis=0))

    def cdf(self, y: Floats) -> Floats:
        return np.asarray((self.weight * ndtr((y - self.mean) / self.sd)).sum(axis=0))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Column × draw."""
        values = rng.standard_normal((self.mean.shape[1], count))
        for column, weight in enumerate(self.weight.T):
            draw = rng.choice(len(weight), count, p=weight)
            values[column] = self.mean[draw, column] + self.sd[draw, column] * values[column]
        return values


def log_density(points: Points, mean: Floats, variance: Floats) -> Floats:
    """Each point's Normal log density, or for a timeout the log chance of passing its limit."""
    z = (points.y + points.level - mean) / np.sqrt(variance)
    return np.where(points.censored, log_ndtr(-z), -(z**2 + np.log(2 * np.pi * variance)) / 2)


def settings_left_out(surface: Surface, *, new_run: bool = False) -> NormalMixture:
    """Each point's mean log time given the other points, or that of one new run there."""
    mean, variance = surface.left_out()
    weight = _loo_weights(log_density(surface.points, mean, variance))
    if new_run:
        variance = variance + surface.params.noise[:, None] ** 2 * (1 - 1 / surface.points.count)
    return NormalMixture(mean, np.sqrt(variance), weight)


def runs_left_out(surface: Surface, rows: Ints, y: Floats) -> NormalMixture:
    """The log times `y` of these finished runs, each given all others, its repeats included."""
    points, noise = surface.points, surface.params.noise[:, None] ** 2
    point = points.of_run[rows]
    mean, variance = (values[:, point] for values in surface.left_out())
    count = points.count[point]
    # The forecast from the other points is a prior, which the run's repeats then update.
    prior_variance = np.maximum(variance - noise / count, 1e-12)
    repeats_sum = count * (points.y[point] + points.level) - y
    precision = 1 / prior_variance + (count - 1) / noise
    mean = (mean / prior_variance + repeats_sum / noise) / precision
    sd = np.sqrt(1 / precision + noise)
    return NormalMixture(mean, sd, _loo_weights(-(((y - mean) / sd) ** 2) / 2 - np.log(sd)))


def _loo_weights(log_likelihood: Floats) -> Floats:
    """Truncated importance weights for the posterior without each column's observation."""
    weight = np.minimum(softmax(-log_likelihood, axis=0), len(log_likelihood) ** -0.5)
    return np.asarray(weight / weight.sum(axis=0))


class Shift(NamedTuple):
    """A step in log time from a date on. `lower_bound` is a confidence bound on |size|."""

    date: float
    size: float
    lower_bound: float
    later_runs: int


def dated_rows(runs: Runs) -> Ints:
    """The finished runs with a date, in order. A long history is thinned evenly."""
    dated = runs.results.dropna(subset="date").query("not timed_out")
    rows = dated.sort_values("date", kind="stable").index.to_numpy()
    return np.asarray(rows[evenly_spaced(len(rows), MAX_DATED_RUNS)])


def evenly_spaced(count: int, limit: int) -> Ints:
    return np.linspace(0, count - 1, min(count, limit)).round().astype(np.int64)


def has_history(runs: Runs) -> bool:
    """Whether any run has enough others before it to be forecast."""
    dates = runs.results["date"].to_numpy()[dated_rows(runs)]
    return len(dates) > MIN_RUNS and bool(dates[MIN_RUNS - 1] < dates[-1])


class DatedRuns:
    """The dated runs in order of time, with the Cholesky factor L of their covariance.

    The residuals are L · innovations. L is lower triangular, so each run's residual splits into a
    part that earlier runs determine and a part that they leave open.
    """

    def __init__(self, surface: Surface):
        runs, is_category = surface.runs, surface.space.is_category
        self.rows = dated_rows(runs)
        self.dates = runs.results["date"].to_numpy()[self.rows]
        self.earlier = np.searchsorted(self.dates, self.dates)
        settings = runs.settings.iloc[self.rows]
        params = select(surface.params, slice(BACKTEST_DRAWS))
        x = surface.space.encode(settings)
        noise = (params.noise[:, None, None] ** 2 + process.JITTER) * np.eye(len(x))
        self.lower = np.linalg.cholesky(surface.prior_covariance(params, x, x) + noise)
        self.trend = surface.points.level + process.mean(params, x, is_category)
        self.trend += log_volume(runs, settings)
        residual = np.log(runs.times()[surface.resource][self.rows]) - self.trend
        self.innovations = np.linalg.solve(self.lower, residual[..., None])

    def backtest(self) -> NormalMixture:
        """Each run's log seconds, given the runs of earlier dates."""
        past = np.arange(len(self.rows)) < self.earlier[:, None]
        mean = self.trend + ((self.lower * past) @ self.innovations)[..., 0]
        sd = np.linalg.norm(self.lower * ~past, axis=2)
        return NormalMixture(mean, sd, np.full(mean.shape, 1 / len(mean)))

    def shift(self) -> Shift:
        """The clearest step that the settings do not explain, by generalised least squares."""
        count, starts = len(self.rows), np.unique(self.earlier[self.earlier >= MIN_RUNS])
        # One odd run at the end is an outlier, and not yet a change.
        starts = starts[(starts < count - 1) | (starts == starts[0])]
        starts = starts[evenly_spaced(len(starts), MAX_CHANGE_POINTS)]
        steps = np.linalg.solve(self.lower, (np.arange(count)[:, None] >= starts).astype(float))
        information = (steps**2).sum(axis=1)
        size = (steps * self.innovations).sum(axis=1) / information
        # A real step inflates the fitted noise, so the scale comes from the residuals around it.
        squares = (self.innovations**2).sum(axis=1) - size**2 * information
        variance = np.maximum(squares, 0) / (count - 1)
        critical = stats.t.isf(DRIFT_ALPHA / 2 / len(starts), count - 1)
        lower_bound = np.median(np.abs(size) - critical * np.sqrt(variance / information), axis=0)
        best = int(lower_bound.argmax())
        return Shift(
            date=float(self.dates[starts[best]]),
            size=float(np.median(size[:, best])),
            lower_bound=max(0.0, float(lower_bound[best])),
            later_runs=int(count - starts[best]),
        )


def left_out_runs(forecaster: RunForecaster) -> pd.DataFrame:
    """Each finished run, forecast without any finished run of its settings."""
    runs, surfaces = forecaster.runs, forecaster.surfaces.values()
    rows = np.flatnonzero(~runs.results["timed_out"])
    # Finished runs fall into the same points for every resource.
    points = next(iter(surfaces)).points.of_run[rows]
    forecasts = _total(forecaster, (settings_left_out(each, new_run=True) for each in surfaces))
    volume = np.exp(log_volume(runs, runs.settings))[rows]
    return _with_measured(forecaster, forecasts.iloc[points].mul(volume, axis="index"), rows)


def backtest(forecaster: RunForecaster) -> pd.DataFrame:
    """In order of time, the runs that have enough before them, with their `date`."""
    histories = [DatedRuns(surface) for surface in forecaster.surfaces.values()]
    forecasts = _total(forecaster, (history.backtest() for history in histories))
    first = histories[0]
    jobs = _with_measured(forecaster, forecasts, first.rows).assign(date=first.dates)
    return jobs[first.earlier >= MIN_RUNS]


def _total(forecaster: RunForecaster, parts: Iterable[NormalMixture]) -> pd.DataFrame:
    rng = stream(forecaster.seed, "tested")
    return summarise(
        np.sum([np.exp(part.sample(FORECAST_DRAWS, rng)) for part in parts], axis=0), LEVEL
    )


def _with_measured(forecaster: RunForecaster, forecasts: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    return scored(forecasts, forecaster.runs.results["seconds"].to_numpy()[rows])
