"""Time forecasts from any model family that can draw them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.errors import warn
from forerun.data.tables import Table
from forerun.inference.forecasts.predictor import beside, by_row, check_level
from forerun.inference.parallel import batches

BATCH_ROWS = 1_000


class Forecaster(Protocol):
    """All that forecasting and planning ask of a fit."""

    @property
    def names(self) -> tuple[str, ...]:
        """The settings that it knows."""

    @property
    def size(self) -> int:
        """The most draws that it can give."""

    def settings(self, table: Table) -> pd.DataFrame:
        """Checked settings with defaults filled in, one row for each of the table's."""

    def outside(self, settings: pd.DataFrame) -> pd.DataFrame:
        """For each row and each setting, how it lies outside what was measured, or ""."""

    def draws(self, settings: pd.DataFrame, count: int, run: int = 0) -> Floats:
        """The seconds of one new run, as row × draw. Rows share their posterior draws.

        Another `run` has the same posterior draws and misfits, and its own run and task noise.
        A row that is very costly to simulate may end in NaN.
        """

    def machines(self, settings: pd.DataFrame) -> Floats:
        """How many machines each row rents. Raises `InputError` if the fit cannot tell."""

    def alternatives(self, wanted: Table, memory: float | None) -> Table:
        """The plans that a table stands for, once the settings that it leaves open are filled in.

        `memory` is the bytes that a slot has, if the user gave a limit.
        """


@dataclass(frozen=True)
class TimePredictor:
    """The `Predictor` of every family that forecasts time."""

    forecaster: Forecaster

    @property
    def names(self) -> tuple[str, ...]:
        return self.forecaster.names

    def predict(self, table: Table, level: float) -> pd.DataFrame:
        return forecast(self.forecaster, table, level)

    def draws(self, table: Table) -> xr.DataArray:
        settings = _checked_settings(self.forecaster, table)
        return by_row(table, self.forecaster.draws(settings, self.forecaster.size), "seconds")


def run_name(run: int) -> tuple[str | int, ...]:
    """What a run adds to the names of its streams of noise."""
    return ("repeat", run) if run else ()


def forecast(forecaster: Forecaster, table: Table, level: float) -> pd.DataFrame:
    check_level(level)
    settings = _checked_settings(forecaster, table)
    summaries, lopsided = [], 0
    for rows in batches(len(settings), BATCH_ROWS):
        draws = forecaster.draws(settings.iloc[rows], forecaster.size)
        summaries.append(summarise(draws, level))
        lopsided += _count_lopsided(draws)
    if lopsided:
        warn(
            f"A few very long draws set the mean{_in_rows(lopsided, len(settings))}, so it varies "
            "with the seed. Go by the median and the interval, or measure nearer these settings."
        )
    return beside(table.frame, pd.concat(summaries))


def summarise(draws: Floats, level: float) -> pd.DataFrame:
    tail = (1 - level) / 2
    median, lower, upper = np.nanquantile(draws, [0.5, tail, 1 - tail], axis=1)
    return pd.DataFrame(
        {"mean": np.nanmean(draws, axis=1), "median": median, "lower": lower, "upper": upper}
    )


def _count_lopsided(draws: Floats) -> int:
    """The rows in which the longest 1% of the draws make up over a tenth of the sum."""
    longest = draws > np.nanquantile(draws, 0.99, axis=1, keepdims=True)
    return int((np.nansum(draws, axis=1, where=longest) > np.nansum(draws, axis=1) / 10).sum())


def _in_rows(some: int, rows: int) -> str:
    return f" in {some:,} of {rows:,} rows" if rows > 1 else ""


def _checked_settings(forecaster: Forecaster, table: Table) -> pd.DataFrame:
    settings = forecaster.settings(table)
    outside = forecaster.outside(settings)
    for name in outside:
        rows = np.flatnonzero(outside[name] != "")
        if len(rows):
            where = _in_rows(len(rows), len(settings))
            warn(f"{outside[name].iloc[rows[0]]}. The forecast is an extrapolation{where}.")
    return settings


def outside_range(
    name: str, values: "pd.Series[float]", measured: "pd.Series[float]"
) -> "pd.Series[str]":
    low, high = measured.min(), measured.max()
    span = f"{low:.10g}" if low == high else f"{low:.10g} to {high:.10g}"
    words = values[(values < low) | (values > high)].map(
        lambda value: f"{name}={value:.10g} is outside the measured range ({span})"
    )
    return words.astype(object).reindex(values.index, fill_value="")
