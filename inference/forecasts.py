"""Forecasts from any model family, and how they compare with measured times.

A `Predictor` is what `Fit.predict` asks of a family. The families that forecast time supply only a
`Forecaster`, which draws the seconds of a new run. `TimePredictor` summarises those draws, the
planner ranks them, and `accuracy` scores them against jobs that were timed.
"""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, warn
from forerun.data.quantities import read_durations, unit_seconds
from forerun.data.runs.times import choose_unit
from forerun.data.settings import warn_of_misspellings
from forerun.data.tables import Source, Table, read_table
from forerun.inference.parallel import batches

BATCH_ROWS = 1_000
LEVEL = 0.9  # of the intervals that are scored against measured times
MIN_COVERAGE_P_VALUE = 0.02
MIN_RISK, MAX_RISK = 0.001, 0.5


class Predictor(Protocol):
    @property
    def names(self) -> tuple[str, ...]:
        """The columns that it reads."""

    def predict(self, table: Table, level: float) -> pd.DataFrame:
        """The table, with the forecast beside each row."""

    def draws(self, table: Table) -> xr.DataArray:
        """The draws behind that, by `row` and `sample`."""


class Forecaster(Protocol):
    """All that forecasting and planning ask of a fit."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the settings that it takes."""

    @property
    def size(self) -> int:
        """The largest number of draws that it can give."""

    def settings(self, table: Table) -> pd.DataFrame:
        """Checked settings with defaults filled in, one row for each of the table's."""

    def outside(self, settings: pd.DataFrame) -> pd.DataFrame:
        """For each row and each setting, how it lies outside what was measured, or ""."""

    def draws(self, settings: pd.DataFrame, count: int, run: int = 0) -> Floats:
        """The seconds of one new run, as row × draw. Rows share their posterior draws.

        Each `run` is an independent repeat of the job: it has the same posterior draws and the same
        model error at these settings, but new noise for the run and its tasks.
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
    """The suffix for the names of random streams that makes a repeat's noise independent."""
    return ("repeat", run) if run else ()


def forecast(forecaster: Forecaster, table: Table, level: float) -> pd.DataFrame:
    """The table, with the summary of each row's draws beside it."""
    check_level(level)
    settings = _checked_settings(forecaster, table)
    summaries, heavy_tailed = [], 0
    for rows in batches(len(settings), BATCH_ROWS):
        draws = forecaster.draws(settings.iloc[rows], forecaster.size)
        summaries.append(summarise(draws, level))
        heavy_tailed += _count_heavy_tailed(draws)
    if heavy_tailed:
        warn(
            f"A few very long draws set the mean{_in_rows(heavy_tailed, len(settings))}, so it "
            "varies with the seed. Go by the median and the interval, or measure nearer these "
            "settings."
        )
    return beside(table.labelled(settings).frame, pd.concat(summaries))


def summarise(draws: Floats, level: float) -> pd.DataFrame:
    """The mean, median and equal-tailed interval of each row of draws."""
    tail = (1 - level) / 2
    median, lower, upper = _quantiles(draws, [0.5, tail, 1 - tail])
    return pd.DataFrame(
        {"mean": np.nanmean(draws, axis=1), "median": median, "lower": lower, "upper": upper}
    )


def _quantiles(draws: Floats, levels: list[float]) -> Floats:
    """Of each row. `np.nanquantile` loops over the rows in Python, so it is the last resort."""
    if np.isnan(draws).any():
        return np.nanquantile(draws, levels, axis=1)
    return np.quantile(np.sort(draws), levels, axis=1)  # sorting is quicker than its partitioning


def _count_heavy_tailed(draws: Floats) -> int:
    """The rows in which the longest 1% of the draws make up over a tenth of the sum."""
    longest = draws > _quantiles(draws, [0.99]).T
    return int((np.nansum(draws, axis=1, where=longest) > np.nansum(draws, axis=1) / 10).sum())


def _in_rows(some: int, rows: int) -> str:
    return f" in {some:,} of {rows:,} rows" if rows > 1 else ""


def _checked_settings(forecaster: Forecaster, table: Table) -> pd.DataFrame:
    """The table's settings, with a warning for each that needs extrapolation."""
    settings = forecaster.settings(table)
    warn_of_extrapolation(forecaster, settings)
    return settings


def warn_of_extrapolation(forecaster: Forecaster, settings: pd.DataFrame) -> None:
    outside = forecaster.outside(settings)
    for name in outside:
        rows = np.flatnonzero(outside[name] != "")
        if len(rows):
            where = _in_rows(len(rows), len(settings))
            warn(f"{outside[name].iloc[rows[0]]}. The forecast is an extrapolation{where}.")


def outside_range(
    name: str, values: "pd.Series[float]", measured: "pd.Series[float]"
) -> "pd.Series[str]":
    """For each value of a setting, how it lies outside the measured range, or ""."""
    low, high = measured.min(), measured.max()
    span = f"{low:.10g}" if low == high else f"{low:.10g} to {high:.10g}"
    words = values[(values < low) | (values > high)].map(
        lambda value: f"{name}={value:.10g} is outside the measured range ({span})"
    )
    return words.astype(object).reindex(values.index, fill_value="")


def by_row(table: Table, draws: Floats, name: str, *dims: str) -> xr.DataArray:
    """Row × sample draws, labelled by the table's index."""
    rows = ("row", table.frame.index.to_flat_index())
    return xr.DataArray(draws, {"row": rows}, ("row", "sample", *dims), name)


def beside(frame: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """The user's columns and then the results. A column with a result's name is renamed."""
    for name in frame.columns.intersection(results.columns):
        moved = f"input_{name}"
        while moved in frame.columns:
            moved = f"input_{moved}"
        warn(f"The input's column {name!r} is returned as {moved!r}.")
        frame = frame.rename(columns={name: moved})
    return frame.assign(**{str(name): results[name].to_numpy() for name in results})


def check_level(level: float, name: str = "level") -> None:
    if not isinstance(level, int | float | np.floating) or not 0 < level < 1:
        raise InputError(
            f"{name}: found {level!r}, expected a number between 0 and 1, such as 0.9."
        )


def check_risk(risk: float) -> None:
    if not isinstance(risk, int | float | np.floating) or not MIN_RISK <= risk <= MAX_RISK:
        raise InputError(
            f"risk: found {risk!r}, expected a number from {MIN_RISK} to {MAX_RISK}, such as 0.01."
        )


@dataclass(frozen=True)
class Accuracy:
    """Forecasts beside measured times. Both frames have a row for each job.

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
        """Whether calibrated intervals would hardly ever hold so few, by a binomial test."""
        from scipy.special import bdtr  # slow to import, and `predict` has no use for it

        return bool(bdtr(self.held, len(self.jobs), LEVEL) < MIN_COVERAGE_P_VALUE)


@runtime_checkable
class ReadsTimes(Protocol):
    """A predictor whose fit came from a table of times, and so knows how to read another."""

    def measured(self, source: Source, time: str | None, unit: str | None) -> tuple[Table, Floats]:
        """The rows that can be scored, and their seconds."""


def accuracy(
    predictor: TimePredictor, source: Source, time: str | None, unit: str | None
) -> Accuracy:
    """`time` is the column of measured times, and `unit` that of its plain numbers."""
    if isinstance(predictor, ReadsTimes):
        table, measured = predictor.measured(source, time, unit)
    else:
        time = time or "seconds"
        table = read_table(source, expect=(*predictor.names, time))
        chosen = choose_unit(table, time, unit)
        if not chosen.is_evident:
            warn(f"{table.name}: {chosen.reason}")
        measured = read_durations(table, time, unit=unit_seconds(chosen.name))
        if (invalid := np.flatnonzero(measured <= 0)).size:
            raise table.reject(invalid[0], time, "a time above 0")
    warn_of_misspellings(table, predictor.names)
    forecaster = predictor.forecaster
    settings = forecaster.settings(table)
    jobs = scored(forecast(forecaster, table, LEVEL), measured)
    jobs["outside"] = (forecaster.outside(settings) != "").any(axis="columns").to_numpy()
    return Accuracy(table.name, settings.reset_index(drop=True), jobs)


def scored(forecasts: pd.DataFrame, measured: Floats) -> pd.DataFrame:
    """The forecasts beside the measured seconds, as in `Accuracy.jobs`."""
    jobs = forecasts[["median", "lower", "upper"]].reset_index(drop=True)
    return jobs.assign(
        measured=measured,
        error=jobs["median"] / measured - 1,
        held=(jobs["lower"] <= measured) & (measured <= jobs["upper"]),
    )
