"""Validating a fit on its training runs: leave-one-out forecasts, a backtest and a test for drift.

Conditioning a GP on fewer runs has a closed form, so nothing is sampled again.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from forerun.data.arrays import Ints
from forerun.data.runs.reader import MIN_RUNS, Runs
from forerun.inference.forecasts import LEVEL, scored, summarise
from forerun.inference.runs.forecast import RunForecaster
from forerun.inference.runs.predictive import Predictive
from forerun.inference.runs.surface import Moments, Surface
from forerun.inference.seeds import stream
from forerun.models.runs.observations import log_outcome, log_volume
from forerun.models.runs.process import JITTER

FORECAST_DRAWS = 1_000
MAX_DATED_RUNS = 300
BACKTEST_DRAWS = 40  # of the parameters
MAX_CHANGE_POINTS = 12  # the dates at which a step is tested
DRIFT_ALPHA = 0.005  # the chance of finding a step at any of them when there is none
OUTLIER_FACTOR = 50  # a run with this noise factor keeps it in the backtest, and so counts little


def settings_left_out(surface: Surface, *, new_run: bool = False) -> Predictive:
    """Each point's mean log time given the other points, or that of one new run there."""
    points, moments = surface.points, surface.left_out()
    forecast = Predictive.of(moments, surface.constants.noise_nu, points.count)
    forecast = forecast.without(points.y, points.censored)
    return replace(forecast, moments=moments) if new_run else forecast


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

    def __init__(self, idata: xr.DataTree):
        surface = Surface(idata, BACKTEST_DRAWS, sampled_only=True)
        runs, self.nu = surface.runs, surface.constants.noise_nu
        self.rows = dated_rows(runs)
        self.dates = runs.results["date"].to_numpy()[self.rows]
        self.earlier = np.searchsorted(self.dates, self.dates)
        settings = runs.settings.iloc[self.rows]
        x, self.log_volume = surface.space.encode(settings), log_volume(runs, settings)
        self.trend, self.noise = surface.prior_moments(x)
        factor = np.append(np.median(surface.draws("noise_factor"), axis=0), 1)
        factor = np.where(factor > OUTLIER_FACTOR, factor, 1)[surface.points.of_run[self.rows]]
        self.assumed_noise = self.noise * factor + JITTER
        cov = surface.prior_covariance(x, x) + self.assumed_noise[:, None] * np.eye(len(x))
        self.lower = np.linalg.cholesky(cov)
        residual = log_outcome(runs, surface.resource)[self.rows] - self.trend
        self.innovations = np.linalg.solve(self.lower, residual[..., None])

    def backtest(self) -> Predictive:
        """Each run's log seconds, given the runs of earlier dates."""
        past = np.arange(len(self.rows)) < self.earlier[:, None]
        mean = self.trend + self.log_volume + ((self.lower * past) @ self.innovations)[..., 0]
        variance = np.maximum(((self.lower * ~past) ** 2).sum(axis=2) - self.assumed_noise, 0)
        return Predictive.of(Moments(mean, variance, self.noise), self.nu)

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
    """Each finished run that the sampler saw, forecast without the repeats of its point."""
    runs, idatas = forecaster.runs, forecaster.record.idatas
    surfaces = [Surface(idatas[name], sampled_only=True) for name in forecaster.surfaces]
    of_run = np.array([surface.points.of_run for surface in surfaces])
    rows = np.flatnonzero(~runs.results["timed_out"] & (of_run >= 0).all(axis=0))
    # Runs that share a point in every model share their forecast.
    points, shared = np.unique(of_run[:, rows], axis=1, return_inverse=True)
    parts = [settings_left_out(surface, new_run=True) for surface in surfaces]
    forecasts = _total(forecaster, zip(parts, points, strict=True))
    volume = np.exp(log_volume(runs, runs.settings))[rows]
    return _with_measured(forecaster, forecasts.take(shared).mul(volume, axis="index"), rows)


def backtest(forecaster: RunForecaster) -> pd.DataFrame:
    """In order of time, the runs that have enough before them, with their `date`."""
    histories = [DatedRuns(forecaster.record.idatas[name]) for name in forecaster.surfaces]
    first = histories[0]
    parts = ((history.backtest(), np.arange(len(first.rows))) for history in histories)
    forecasts = _total(forecaster, parts)
    jobs = _with_measured(forecaster, forecasts, first.rows).assign(date=first.dates)
    return jobs[first.earlier >= MIN_RUNS]


def _total(forecaster: RunForecaster, parts: Iterable[tuple[Predictive, Ints]]) -> pd.DataFrame:
    """The sum over the resources of these columns of their forecasts."""
    rng = stream(forecaster.seed, "tested")
    draws = [np.exp(part.sample(FORECAST_DRAWS, rng))[columns] for part, columns in parts]
    return summarise(np.sum(draws, axis=0), LEVEL)


def _with_measured(forecaster: RunForecaster, forecasts: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    return scored(forecasts, forecaster.runs.results["seconds"].to_numpy()[rows])
