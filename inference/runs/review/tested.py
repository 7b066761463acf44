"""Forecasts of whole runs beside their measured times."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from forerun.data.arrays import Ints
from forerun.data.runs.table import FEWEST_RUNS
from forerun.inference.forecasts.accuracy import LEVEL, scored
from forerun.inference.forecasts.times import summarise
from forerun.inference.runs.forecaster import RunForecaster
from forerun.inference.runs.review.history import History
from forerun.inference.runs.review.left_out import Mixture, settings_left_out
from forerun.inference.seeds import stream
from forerun.models.runs.points import log_volume

DRAWS = 1_000


def left_out_runs(forecaster: RunForecaster) -> pd.DataFrame:
    """Each finished run, forecast without any finished run of its settings."""
    runs, surfaces = forecaster.runs, forecaster.surfaces.values()
    rows = np.flatnonzero(~runs.results["timed_out"])
    # Finished runs fall into the same points for every resource.
    points = next(iter(surfaces)).points.of_run[rows]
    forecasts = _total(forecaster, (settings_left_out(own, new_run=True) for own in surfaces))
    volume = np.exp(log_volume(runs, runs.settings))[rows]
    return _beside_times(forecaster, forecasts.iloc[points].mul(volume, axis="index"), rows)


def backtest(forecaster: RunForecaster) -> pd.DataFrame:
    """In order of time, the runs that have enough before them, with their `date`."""
    histories = [History(surface) for surface in forecaster.surfaces.values()]
    forecasts = _total(forecaster, (history.backtest() for history in histories))
    first = histories[0]
    jobs = _beside_times(forecaster, forecasts, first.rows).assign(date=first.dates)
    return jobs[first.earlier >= FEWEST_RUNS]


def _total(forecaster: RunForecaster, parts: Iterable[Mixture]) -> pd.DataFrame:
    rng = stream(forecaster.seed, "tested")
    return summarise(np.sum([np.exp(part.sample(DRAWS, rng)) for part in parts], axis=0), LEVEL)


def _beside_times(forecaster: RunForecaster, forecasts: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    return scored(forecasts, forecaster.runs.results["seconds"].to_numpy()[rows])
