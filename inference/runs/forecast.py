"""Forecasts from a fit of runs: draws of one new run's seconds at any settings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, quoted
from forerun.data.runs.reader import read_setting, scorable_runs
from forerun.data.runs.space import Collinearity, find_collinearities
from forerun.data.tables import Source, Table, nearest_name
from forerun.inference.fits.record import Record
from forerun.inference.forecasts import TimePredictor, outside_range
from forerun.inference.parallel import batches
from forerun.inference.runs.posterior import MAX_DRAWS, Surface
from forerun.inference.seeds import stream
from forerun.models.runs.observations import log_volume

DRAWS = 4_000
FOURIER_FEATURES = 4
BATCH_ROWS = 250
# The runs say nothing about a column that was constant. This is the prior standard deviation of its
# effect on log time: for a unit of its logarithm if it is positive, or else for any change.
UNTRIED_SD = 0.6
MAX_LOG_SECONDS = 40.0  # far beyond any run, and far below overflow


class RunForecaster:
    """Implements `Forecaster`. With a model for each resource, the times add up."""

    size = DRAWS

    def __init__(self, record: Record, seed: int, max_draws: int = MAX_DRAWS):
        self.surfaces = {name: Surface(idata, max_draws) for name, idata in record.idatas.items()}
        first = next(iter(self.surfaces.values()))
        self.runs, self.space, self.seed = first.runs, first.space, seed
        self.names = tuple(map(str, self.runs.settings))
        self.constants = self.runs.settings.drop(columns=self.space.names).iloc[0].to_dict()

    @cached_property
    def collinearities(self) -> list[Collinearity]:
        return find_collinearities(self.space, self.space.encode(self.runs.settings))

    def settings(self, table: Table) -> pd.DataFrame:
        try:
            table.require(*self.space.names)
        except InputError as error:
            for relation in self.collinearities:
                if not all(map(table.find, relation.names)):
                    raise InputError(f"{error}. {relation.advice}") from None
            raise
        positive = {axis.name for axis in self.space.axes if axis.logged}
        positive |= {self.runs.roles.machines or "", self.runs.roles.volume or ""}
        settings = pd.DataFrame(self.constants, index=range(len(table.frame)))
        for name in filter(table.find, self.names):
            numeric = self.runs.settings[name].dtype.kind == "f"
            settings[name] = read_setting(table, name, numeric=numeric)
            if name in positive and (invalid := settings[name] <= 0).any():
                accepted = "a number above 0, as in all the runs"
                raise table.reject(int(invalid.argmax()), name, accepted)
        return settings

    def outside(self, settings: pd.DataFrame) -> pd.DataFrame:
        warnings = {}
        for name, measured in self.runs.settings.items():
            check = outside_range if measured.dtype.kind == "f" else _new_categories
            warnings[name] = check(str(name), settings[name], measured)
        x = self.space.encode(settings)
        for relation in self.collinearities:
            message = f"{relation.description}, but not here (see --at and --among)"
            messages = np.where(relation.violated(x), message, "")
            warnings[" with ".join(relation.names)] = pd.Series(messages, settings.index, object)
        return pd.DataFrame(warnings, settings.index)

    def draws(self, settings: pd.DataFrame, count: int, run: int = 0) -> Floats:
        total: Floats = sum(self.by_resource(settings, count, run).values(), start=np.zeros(1))
        return total

    def by_resource(self, settings: pd.DataFrame, count: int, run: int = 0) -> dict[str, Floats]:
        """The seconds on each resource, as row × draw. Each `run` has different run noise."""
        x, untried = self.space.encode(settings), self._untried_effects(settings, count)
        offset = log_volume(self.runs, settings)[:, None] + untried
        seconds = {}
        for name, surface in self.surfaces.items():
            draw = np.arange(count) % surface.size
            mean, variance = surface.moments(x, min(count, surface.size))
            field = self._random_field(x, count, name)
            normal = stream(self.seed, "run", name, run).standard_normal(count)
            log_time = mean.T[:, draw] + np.sqrt(variance).T[:, draw] * field
            log_time += offset + surface.params.noise[draw] * normal
            seconds[name] = np.exp(log_time.clip(-MAX_LOG_SECONDS, MAX_LOG_SECONDS))
        return seconds

    def machines(self, settings: pd.DataFrame) -> Floats:
        if self.runs.roles.machines is None:
            raise InputError(
                "A price for a machine needs the column that counts them. Fit again with "
                "--machines COLUMN, or give the candidates a price_per_hour column."
            )
        return settings[self.runs.roles.machines].to_numpy(float)

    def alternatives(self, wanted: Table, memory: float | None) -> Table:
        if memory is not None:
            raise InputError("memory: a limit for each slot applies only to task fits.")
        if wanted.is_grid and len(wanted.frame) > 1:
            x = self.space.encode(self.settings(wanted))
            for relation in self.collinearities:
                if relation.violated(x).any():
                    raise InputError(relation.advice)
        return wanted

    def _random_field(self, x: Floats, count: int, resource: str) -> Floats:
        """Standard Normal values as row × draw, correlated between nearby rows.

        They come from random Fourier features, so a row's values do not depend on which other rows
        are asked for. With Rayleigh amplitudes and uniform phases, the sum is exactly Normal.
        """
        rng, shape = stream(self.seed, "field", resource), (count, FOURIER_FEATURES)
        amplitude = rng.rayleigh(FOURIER_FEATURES**-0.5, shape)
        phase = rng.uniform(0, 2 * np.pi, shape)
        frequency = rng.standard_normal((x.shape[1], *shape))
        field = np.empty((len(x), count))
        for rows in batches(len(x), BATCH_ROWS):
            angle = phase + np.tensordot(x[rows] * ~self.space.is_category, frequency, 1)
            # Categories have no order, so each shifts the phase by an independent amount instead.
            for axis in np.flatnonzero(self.space.is_category):
                for code in np.unique(x[rows, axis]):
                    category_rng = stream(self.seed, "category", resource, int(axis), int(code))
                    angle[x[rows, axis] == code] += category_rng.standard_normal(shape)
            field[rows] = np.einsum("rdw,dw->rd", np.cos(angle), amplitude)
        return field

    def _untried_effects(self, settings: pd.DataFrame, count: int) -> Floats:
        """Prior draws of the effect on log time of changing the columns that were constant."""
        total = np.zeros((len(settings), 1))
        for name, constant in self.constants.items():
            values = settings[name].to_numpy()
            change = (values != constant).astype(float)
            if isinstance(constant, float) and constant > 0:
                change = np.where(values > 0, np.log(values.clip(1e-300) / constant), change)
            if change.any():
                # Time is proportional to the volume, so only the time for each unit is in doubt.
                sd = UNTRIED_SD / (4 if name == self.runs.roles.volume else 1)
                total = total + np.outer(change, stream(self.seed, str(name)).normal(0, sd, count))
        return total


def _new_categories(
    name: str, values: "pd.Series[str]", measured: "pd.Series[str]"
) -> "pd.Series[str]":
    """A warning for each value that no run had, and "" for the others."""
    levels = set(measured)

    def warning(value: str) -> str:
        near = nearest_name(value, levels)
        hint = f" (is {quoted(near)} meant?)" if near else ""
        return f"{name}={quoted(value)} was not seen in the runs{hint}"

    warnings = {value: "" if value in levels else warning(value) for value in set(values)}
    return values.map(warnings).astype(object)


@dataclass(frozen=True)
class RunPredictor(TimePredictor):
    """Implements `ReadsTimes`: test runs are read in the same way as the fitted ones."""

    forecaster: RunForecaster
    timeout: float | None

    def measured(self, source: Source, time: str | None, unit: str | None) -> tuple[Table, Floats]:
        return scorable_runs(source, self.forecaster.runs, time, unit, self.timeout)
