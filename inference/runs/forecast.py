"""Forecasts from a fit of runs: draws of one new run's seconds, or its bytes, at any settings."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import InputError, counted, first_few, quoted, warn
from forerun.data.runs.reader import read_setting, scorable_runs
from forerun.data.runs.space import Collinearity, find_collinearities
from forerun.data.settings import format_settings
from forerun.data.tables import Source, Table, nearest_name
from forerun.inference.checks.check import Diagnosis
from forerun.inference.fits.record import Record
from forerun.inference.forecasts import TimePredictor, forecast, outside_range
from forerun.inference.parallel import batches
from forerun.inference.runs.failures import FailureRisk, is_risky
from forerun.inference.runs.largest import LARGEST, LargestRuns
from forerun.inference.runs.surface import MAX_DRAWS, Surface
from forerun.inference.seeds import stream
from forerun.models.runs.observations import MEMORY, log_volume
from forerun.models.runs.process import noise_factors

DRAWS = 4_000
# A table of more rows than this is forecast with fewer draws: of the parameters, and of the time.
MANY_ROWS, FEWER_PARAMETER_DRAWS, FEWER_DRAWS = 5_000, 40, 600
FOURIER_FEATURES = 4
BATCH_ROWS = 250
# The runs say nothing about a column that was constant. This is the prior standard deviation of its
# effect on log time: for a unit of its logarithm if it is positive, or else for any change.
UNTRIED_SD = 0.6
MAX_LOG_SECONDS = 40.0  # far beyond any run, and far below overflow
LIKELY = 0.5
MEMORY_QUANTILE = 0.95  # of a plan's peak, which must fit in the memory that the user has


class RunForecaster:
    """Implements `Forecaster`. With a model for each resource, the times add up."""

    def __init__(self, record: Record, seed: int, max_draws: int = MAX_DRAWS, size: int = DRAWS):
        self.record, self.seed, self.size = record, seed, size
        names = [name for name in record.idatas if name != MEMORY] or [MEMORY]
        self.surfaces = {name: Surface(record.idatas[name], max_draws) for name in names}
        self.runs, self.space = self.surfaces[names[0]].runs, self.surfaces[names[0]].space
        self.names = tuple(map(str, self.runs.settings))
        self.constants = self.runs.settings.drop(columns=self.space.names).iloc[0].to_dict()

    @cached_property
    def memory(self) -> "RunForecaster | None":
        """The forecaster of peak bytes, if the fit has that model."""
        if MEMORY not in self.record.idatas:
            return None
        alone = replace(self.record, idatas={MEMORY: self.record.idatas[MEMORY]})
        return RunForecaster(alone, self.seed)

    @cached_property
    def _failure_risk(self) -> FailureRisk:
        return FailureRisk(self.runs)

    def failure_chance(self, settings: pd.DataFrame) -> Floats:
        if not len(self.runs.failures):
            return np.zeros(len(settings))
        return self._failure_risk.chance(settings)

    def warn_of_failing(self, settings: pd.DataFrame) -> None:
        if likely := int((self.failure_chance(settings) > LIKELY).sum()):
            warn(
                f"A run is likely to fail in {likely:,} of {counted(len(settings), 'row')}, since "
                "runs failed at or near such settings. The time is that of one that finishes."
            )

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
        given = self.given_settings(table)
        settings = pd.DataFrame(self.constants, given.index)
        settings[given.columns] = given
        self.repeat_reviews(settings)
        return settings

    def given_settings(self, table: Table) -> pd.DataFrame:
        """The settings that the table has, checked."""
        spaces = [self.space, *([self.memory.space] if self.memory else [])]
        logged = [axis for space in spaces for axis in space.axes if axis.logged]
        positive = {axis.name for axis in logged if not axis.offset}
        positive |= {self.runs.roles.machines or "", self.runs.roles.volume or ""}
        settings = pd.DataFrame(index=range(len(table.frame)))
        for name in filter(table.find, self.names):
            numeric = self.runs.settings[name].dtype.kind == "f"
            settings[name] = read_setting(table, name, numeric=numeric)
            if name in positive and (invalid := settings[name] <= 0).any():
                accepted = "a number above 0, as in all the runs"
                raise table.reject(int(invalid.argmax()), name, accepted)
            if name in [axis.name for axis in logged] and (invalid := settings[name] < 0).any():
                accepted = "a number of at least 0, as in all the runs"
                raise table.reject(int(invalid.argmax()), name, accepted)
        return settings

    def repeat_reviews(self, settings: pd.DataFrame) -> None:
        """Warn if a row goes beyond the runs where the largest of them were forecast badly."""
        if MEMORY in self.surfaces:  # the fit's other checks are repeated whenever it is used
            for check in Diagnosis(self.record.checks).problems:
                if check.model == MEMORY and check.name != LARGEST.name:
                    warn(check.warning)
        x = self.space.encode(settings)
        for name, surface in self.surfaces.items():
            if review := LargestRuns(self.record.idatas[name], surface).review(x):
                warn(review)

    def outside(self, settings: pd.DataFrame) -> pd.DataFrame:
        warnings, by = {}, self.space.by
        for name, measured in self.runs.settings.items():
            if measured.dtype.kind != "f":
                warnings[name] = _new_categories(str(name), settings[name], measured)
            elif by is None:
                warnings[name] = outside_range(str(name), settings[name], measured)
            else:
                ends = measured.groupby(self.runs.settings[by]).agg(["min", "max"]).T
                warnings[name] = pd.concat(
                    outside_range(str(name), values, ends.get(program, measured))
                    for program, values in settings[name].groupby(settings[by])
                )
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
        streams = {name: stream(self.seed, "run", name, run) for name in self.surfaces}
        return self._seconds(settings, slice(None), (count,), streams)

    def task_draws(
        self, settings: pd.DataFrame, rows: Ints, count: int, rng: np.random.Generator
    ) -> Floats:
        """Implements `TaskForecaster`."""
        streams = dict.fromkeys(self.surfaces, rng)
        seconds = self._seconds(settings, rows, (len(rows), count), streams)
        total: Floats = sum(seconds.values(), start=np.zeros(1))
        return total

    def _seconds(
        self,
        settings: pd.DataFrame,
        rows: Ints | slice,
        noise_shape: tuple[int, ...],
        streams: dict[str, np.random.Generator],
    ) -> dict[str, Floats]:
        """For these rows of the settings. They share their run noise if it has only a draw axis."""
        count = noise_shape[-1]
        x, untried = self.space.encode(settings), self._untried_effects(settings, count)
        offset = log_volume(self.runs, settings)[:, None] + untried
        seconds = {}
        for name, surface in self.surfaces.items():
            draw = np.arange(count) % surface.size
            mean, variance, noise = surface.moments(x, count)
            error = streams[name].standard_normal(noise_shape)
            error *= np.sqrt(noise_factors(surface.constants.noise_nu, noise_shape, streams[name]))
            log_time = self._random_field(x, count, name)
            log_time *= np.sqrt(variance).T[:, draw]
            log_time = log_time[rows]
            log_time += (mean.T[:, draw] + offset)[rows] + np.sqrt(noise).T[:, draw][rows] * error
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
        """The candidates, without those that are likely to fail or need more than `memory`."""
        settings = self.candidate_settings(wanted)
        kept = np.ones(len(settings), bool) if memory is None else self._fits_in(settings, memory)
        chance = self.failure_chance(settings[kept])
        warn_of_failures(settings[kept], chance, "Left out")
        kept[kept] = ~is_risky(chance)
        return wanted if kept.all() else wanted.take(np.flatnonzero(kept), {})

    def candidate_settings(self, wanted: Table) -> pd.DataFrame:
        settings = self.settings(wanted)
        if wanted.is_grid and len(settings) > 1:
            for relation in self.collinearities:
                if relation.violated(self.space.encode(settings)).any():
                    raise InputError(relation.advice)
        return settings

    def details(self, settings: pd.DataFrame) -> pd.DataFrame:
        """Implements `HasDetails`."""
        chance = pd.DataFrame({"p_fail": self.failure_chance(settings)})
        return chance if len(self.runs.failures) else chance[[]]

    def _fits_in(self, settings: pd.DataFrame, limit: float) -> Bools:
        if self.memory is None:
            raise InputError("memory: this fit has no model of it. Fit again with --memory COLUMN.")
        self.memory.repeat_reviews(settings)
        parts = (
            self.memory.draws(settings.iloc[rows], FEWER_DRAWS)
            for rows in batches(len(settings), BATCH_ROWS)
        )
        peak = np.concatenate([np.quantile(part, MEMORY_QUANTILE, axis=1) for part in parts])
        if peak.min() > limit:
            raise InputError(
                f"memory: no candidate is likely to fit in {limit / 2**30:.3g} GiB. "
                f"The smallest may need {peak.min() / 2**30:.3g} GiB."
            )
        if too_large := int((peak > limit).sum()):
            warn(f"Left out {counted(too_large, 'candidate')} that may need more memory.")
        return np.asarray(peak <= limit)

    def _random_field(self, x: Floats, count: int, resource: str) -> Floats:
        """Standard Normal values as row × draw, correlated between nearby rows.

        They come from random Fourier features, so a row's values do not depend on which other rows
        are asked for. With Rayleigh amplitudes and uniform phases, the sum is exactly Normal.
        """
        rng, shape = stream(self.seed, "field", resource), (FOURIER_FEATURES, count)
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
            waves = np.cos(angle.astype(np.float32))  # several times as quick as in float64
            field[rows] = np.einsum("rwd,wd->rd", waves, amplitude)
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


def warn_of_failures(settings: pd.DataFrame, chance: Floats, fate: str) -> None:
    """Say which candidates are avoided, and whether even the safest is likely to fail."""
    risky, varied = is_risky(chance), settings.loc[:, settings.nunique() > 1]
    if risky.any():
        worst = varied.iloc[np.argsort(-chance, kind="stable")[: min(risky.sum(), 4)]]
        named = [format_settings(row) for row in worst.to_dict("records")]
        warn(
            f"{fate} {counted(int(risky.sum()), 'candidate')}, since runs failed at or near such "
            f"settings: {first_few(named)}."
        )
    if chance.min() > LIKELY:
        warn(f"Runs at these settings are likely to fail: the least chance is {chance.min():.0%}.")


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

    def predict(self, table: Table, level: float) -> pd.DataFrame:
        forecaster = self.forecaster
        if len(table.frame) > MANY_ROWS:
            record, seed = forecaster.record, forecaster.seed
            forecaster = RunForecaster(record, seed, FEWER_PARAMETER_DRAWS, FEWER_DRAWS)
        found = forecast(forecaster, table, level)
        if len(forecaster.runs.failures):
            forecaster.warn_of_failing(forecaster.settings(table))
        return found

    def measured(self, source: Source, time: str | None, unit: str | None) -> tuple[Table, Floats]:
        return scorable_runs(source, self.forecaster.runs, time, unit, self.timeout)
