"""The runs in order of time: forecasts from earlier runs only, and whether the job has changed."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from forerun.data.arrays import Ints
from forerun.data.runs.table import FEWEST_RUNS, Runs
from forerun.inference.fits.trees import select
from forerun.inference.runs.review.left_out import Mixture
from forerun.inference.runs.surface import Surface
from forerun.models.runs import process
from forerun.models.runs.points import log_volume

MOST_RUNS, DRAWS = 300, 40
MOST_SPLITS = 12
FALSE_ALARMS = 0.005


class Shift(NamedTuple):
    """A step in log time from a date on. `certain` is the part that chance cannot explain."""

    date: float
    size: float
    certain: float
    later_runs: int


def dated_rows(runs: Runs) -> Ints:
    """The finished runs with a date, in order. Of a long history, an evenly spaced sample."""
    known = runs.results.dropna(subset="date").query("not timed_out")
    rows = known.sort_values("date", kind="stable").index.to_numpy()
    return np.asarray(rows[evenly(len(rows), MOST_RUNS)])


def evenly(count: int, most: int) -> Ints:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def has_history(runs: Runs) -> bool:
    """Whether any run has enough others before it to be forecast."""
    dates = runs.results["date"].to_numpy()[dated_rows(runs)]
    return len(dates) > FEWEST_RUNS and bool(dates[FEWEST_RUNS - 1] < dates[-1])


class History:
    """In order of time, the runs' Cholesky factor splits each into its past and its news."""

    def __init__(self, surface: Surface):
        runs, is_category = surface.runs, surface.space.is_category
        self.rows = dated_rows(runs)
        self.dates = runs.results["date"].to_numpy()[self.rows]
        self.earlier = np.searchsorted(self.dates, self.dates)
        settings, p = runs.settings.iloc[self.rows], select(surface.p, slice(DRAWS))
        x = surface.space.encode(settings)
        noise = (p.noise[:, None, None] ** 2 + process.JITTER) * np.eye(len(x))
        self.lower = np.linalg.cholesky(surface.prior_covariance(p, x, x) + noise)
        self.trend = surface.points.level + process.mean(p, x, is_category)
        self.trend += log_volume(runs, settings)
        residual = np.log(runs.times()[surface.model][self.rows]) - self.trend
        self.news = np.linalg.solve(self.lower, residual[..., None])

    def backtest(self) -> Mixture:
        """Each run's log seconds, given the runs of earlier dates."""
        past = np.arange(len(self.rows)) < self.earlier[:, None]
        mean = self.trend + ((self.lower * past) @ self.news)[..., 0]
        sd = np.linalg.norm(self.lower * ~past, axis=2)
        return Mixture(mean, sd, np.full(mean.shape, 1 / len(mean)))

    def shift(self) -> Shift:
        """The clearest step that the settings do not explain, by generalised least squares."""
        count, starts = len(self.rows), np.unique(self.earlier[self.earlier >= FEWEST_RUNS])
        # One odd run at the end is an outlier, and not yet a change.
        starts = starts[(starts < count - 1) | (starts == starts[0])]
        starts = starts[evenly(len(starts), MOST_SPLITS)]
        steps = np.linalg.solve(self.lower, (np.arange(count)[:, None] >= starts).astype(float))
        information = (steps**2).sum(axis=1)
        size = (steps * self.news).sum(axis=1) / information
        # A real step has inflated the fitted noise, so the scale comes from what the step leaves.
        left = np.maximum((self.news**2).sum(axis=1) - size**2 * information, 0) / (count - 1)
        chance = stats.t.isf(FALSE_ALARMS / 2 / len(starts), count - 1)
        certain = np.median(np.abs(size) - chance * np.sqrt(left / information), axis=0)
        best = int(certain.argmax())
        return Shift(
            date=float(self.dates[starts[best]]),
            size=float(np.median(size[:, best])),
            certain=max(0.0, float(certain[best])),
            later_runs=int(count - starts[best]),
        )
