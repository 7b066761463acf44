"""Forecasts beside measured times, for any model family that forecasts time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtr

from forerun.data.tables import Table
from forerun.inference.forecasts.times import Forecaster, forecast

LEVEL = 0.9
UNLIKELY = 0.02


@dataclass(frozen=True)
class Accuracy:
    """Both frames have a row for each job.

    `jobs` has `measured`, `median`, `lower` and `upper` in seconds, the median's relative `error`,
    whether the interval `held` the time, and whether the job is `outside` the measured range.
    """

    source: str
    settings: pd.DataFrame
    jobs: pd.DataFrame

    @property
    def mean_error(self) -> float:
        return float(self.jobs["error"].abs().mean())

    @property
    def held(self) -> int:
        return int(self.jobs["held"].sum())

    @property
    def misses_too_many(self) -> bool:
        """Whether honest intervals would hardly ever hold so few."""
        return bool(bdtr(self.held, len(self.jobs), LEVEL) < UNLIKELY)


def accuracy(forecaster: Forecaster, table: Table, time: str) -> Accuracy:
    measured = table.numbers(time)
    for row in np.flatnonzero(measured <= 0)[:1]:
        raise table.reject(row, time, "a time above 0, in seconds")
    settings = forecaster.settings(table)
    jobs = forecast(forecaster, table, LEVEL)[["median", "lower", "upper"]].reset_index(drop=True)
    jobs = jobs.assign(
        measured=measured,
        error=jobs["median"] / measured - 1,
        held=(jobs["lower"] <= measured) & (measured <= jobs["upper"]),
        outside=(forecaster.outside(settings) != "").any(axis="columns").to_numpy(),
    )
    return Accuracy(table.name, settings.reset_index(drop=True), jobs)
