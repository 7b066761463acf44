"""The predictor of a fit of runs, which can also read the runs that it is tested on."""

from dataclasses import dataclass

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, warn
from forerun.data.runs.times import read_times, without_failures
from forerun.data.tables import Table
from forerun.data.tables.names import counted
from forerun.inference.forecasts.times import TimePredictor
from forerun.inference.runs.forecaster import RunForecaster


@dataclass(frozen=True)
class RunPredictor(TimePredictor):
    """Implements `ReadsTimes`: other runs are read as the fit's own were."""

    forecaster: RunForecaster
    timeout: float | None

    @property
    def time(self) -> str:
        return self.forecaster.runs.roles.time

    def measured(self, table: Table, time: str, unit: str | None) -> tuple[Table, Floats]:
        table, notes = without_failures(table)
        seconds, stopped = read_times(table, time, unit or self.forecaster.runs.unit, self.timeout)
        if stopped.all():
            raise InputError(f"{table.name}: every run timed out, so no error can be measured.")
        if stopped.any():
            notes.append(f"{counted(int(stopped.sum()), 'run')} timed out, and cannot be scored.")
        for note in notes:
            warn(f"{table.name}: {note}")
        return table.take(np.flatnonzero(~stopped), {}), seconds[~stopped]
