"""Forecasts beside measured times, for any model family that forecasts time."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd
from scipy.special import bdtr

from forerun.data.arrays import Floats
from forerun.data.quantities import read_durations, unit_seconds
from forerun.data.tables import Source, Table, read_table
from forerun.inference.forecasts.times import TimePredictor, forecast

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


@runtime_checkable
class ReadsTimes(Protocol):
    """A predictor whose fit came from a table of times, and so knows how to read another."""

    @property
    def time(self) -> str:
        """The column that had them."""

    def measured(self, table: Table, time: str, unit: str | None) -> tuple[Table, Floats]:
        """The rows that can be scored, and their seconds."""


def accuracy(
    predictor: TimePredictor, source: Source, time: str | None, unit: str | None
) -> Accuracy:
    """`time` is the column of measured times, and `unit` that of its plain numbers."""
    time = time or (predictor.time if isinstance(predictor, ReadsTimes) else "seconds")
    table = read_table(source, expect=(*predictor.names, time))
    if isinstance(predictor, ReadsTimes):
        table, measured = predictor.measured(table, time, unit)
    else:
        measured = read_durations(table, time, unit=unit_seconds(unit or "s"))
        for row in np.flatnonzero(measured <= 0)[:1]:
            raise table.reject(row, time, "a time above 0")
    forecaster = predictor.forecaster
    settings = forecaster.settings(table)
    jobs = scored(forecast(forecaster, table, LEVEL), measured)
    jobs["outside"] = (forecaster.outside(settings) != "").any(axis="columns").to_numpy()
    return Accuracy(table.name, settings.reset_index(drop=True), jobs)


def scored(forecasts: pd.DataFrame, measured: Floats) -> pd.DataFrame:
    jobs = forecasts[["median", "lower", "upper"]].reset_index(drop=True)
    return jobs.assign(
        measured=measured,
        error=jobs["median"] / measured - 1,
        held=(jobs["lower"] <= measured) & (measured <= jobs["upper"]),
    )
