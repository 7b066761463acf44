"""A run fit as a source of times."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, counted, quoted, warn
from forerun.data.runs.reader import read_setting, read_times, without_failures
from forerun.data.runs.space import Tie, find_ties
from forerun.data.tables import Table, nearest_name
from forerun.inference.fits.record import Record
from forerun.inference.forecasts.times import TimePredictor, outside_range
from forerun.inference.parallel import batches
from forerun.inference.runs.posterior import MOST_DRAWS, Surface
from forerun.inference.seeds import stream
from forerun.models.runs.observations import log_volume

DRAWS = 4_000
WAVES = 4
BATCH_ROWS = 250
# The runs say nothing about a column that was constant. Changing it may move log time by this
# much, for each unit of its logarithm or else once.
UNTRIED_SD = 0.6
LONGEST_LOG_SECONDS = 40.0  # far beyond any run, and far below overflow


class RunForecaster:
    """Implements `Forecaster`. With a model for each resource, the times add up."""

    size = DRAWS

    def __init__(self, record: Record, seed: int, most: int = MOST_DRAWS):
        self.surfaces = {name: Surface(trace, most) for name, trace in record.traces.items()}
        first = next(iter(self.surfaces.values()))
        self.runs, self.space, self.seed = first.runs, first.space, seed
        self.names = tuple(map(str, self.runs.settings))
        self.constants = self.runs.settings.drop(columns=self.space.names).iloc[0].to_dict()

    @cached_property
    def ties(self) -> list[Tie]:
        return find_ties(self.space, self.space.encode(self.runs.settings))

    def settings(self, table: Table) -> pd.DataFrame:
        try:
            table.require(*self.space.names)
        except InputError as error:
            tied = [tie for tie in self.ties if not all(map(table.find, tie.names))]
            raise InputError(f"{error}. {tie_advice(tied[0])}" if tied else str(error)) from None
        positive = {axis.name for axis in self.space.axes if axis.logged}
        positive |= {self.runs.roles.machines or "", self.runs.roles.volume or ""}
        settings = pd.DataFrame(self.constants, index=range(len(table.frame)))
        for name in filter(table.find, self.names):
            numeric = self.runs.settings[name].dtype.kind == "f"
            settings[name] = read_setting(table, name, numeric=numeric)
            for row in np.flatnonzero(name in positive and settings[name] <= 0)[:1]:
                raise table.reject(row, name, "a number above 0, as in all the runs")
        return settings

    def outside(self, settings: pd.DataFrame) -> pd.DataFrame:
        words = {}
        for name, measured in self.runs.settings.items():
            check = outside_range if measured.dtype.kind == "f" else _unseen
            words[name] = check(str(name), settings[name], measured)
        x = self.space.encode(settings)
        for tie in self.ties:
            broken = np.where(
                tie.broken(x), f"{tie.words}, but not here (see --at and --among)", ""
            )
            words[" with ".join(tie.names)] = pd.Series(broken, settings.index, object)
        return pd.DataFrame(words, settings.index)

    def draws(self, settings: pd.DataFrame, count: int, run: int = 0) -> Floats:
        total: Floats = sum(self.by_resource(settings, count, run).values(), start=np.zeros(1))
        return total

    def by_resource(self, settings: pd.DataFrame, count: int, run: int = 0) -> dict[str, Floats]:
        """The seconds on each resource, as row × draw."""
        x, untried = self.space.encode(settings), self._untried(settings, count)
        offset = log_volume(self.runs, settings)[:, None] + untried
        seconds = {}
        for name, surface in self.surfaces.items():
            own = np.arange(count) % surface.size
            mean, variance = surface.moments(x, min(count, surface.size))
            noise = surface.p.noise[own] * stream(self.seed, "run", name, run).standard_normal(
                count
            )
            log_time = mean.T[:, own] + np.sqrt(variance).T[:, own] * self._field(x, count, name)
            log_time += offset + noise
            seconds[name] = np.exp(log_time.clip(-LONGEST_LOG_SECONDS, LONGEST_LOG_SECONDS))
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
            for tie in (tie for tie in self.ties if tie.broken(x).any()):
                raise InputError(tie_advice(tie))
        return wanted

    def _field(self, x: Floats, count: int, model: str) -> Floats:
        """Standard normal at every row, and alike at nearby rows, whichever others there are.

        A sum of waves with Rayleigh heights and uniform phases is exactly Normal at each point.
        """
        rng = stream(self.seed, "field", model)
        height = rng.rayleigh(WAVES**-0.5, (count, WAVES))
        phase = rng.uniform(0, 2 * np.pi, (count, WAVES))
        frequency = rng.standard_normal((x.shape[1], count, WAVES))
        field = np.empty((len(x), count))
        for rows in batches(len(x), BATCH_ROWS):
            # Codes of categories are not in any order, so each gets a phase of its own instead.
            angle = phase + np.tensordot(x[rows] * ~self.space.is_category, frequency, 1)
            for axis in np.flatnonzero(self.space.is_category):
                for code in np.unique(x[rows, axis]):
                    own = stream(self.seed, "category", model, int(axis), int(code))
                    angle[x[rows, axis] == code] += own.standard_normal((count, WAVES))
            field[rows] = np.einsum("rdw,dw->rd", np.cos(angle), height)
        return field

    def _untried(self, settings: pd.DataFrame, count: int) -> Floats:
        total = np.zeros((len(settings), 1))
        for name, constant in self.constants.items():
            values = settings[name].to_numpy()
            change = (values != constant).astype(float)
            if isinstance(constant, float) and constant > 0:
                change = np.where(values > 0, np.log(values.clip(1e-300) / constant), change)
            if change.any():
                # The volume's own effect is known, and only the time for each unit may change.
                sd = UNTRIED_SD / (4 if name == self.runs.roles.volume else 1)
                total = total + np.outer(change, stream(self.seed, str(name)).normal(0, sd, count))
        return total


def tie_advice(tie: Tie) -> str:
    return (
        f"{tie.words}, so they cannot be varied one at a time. "
        "Give whole rows with --at or --among."
    )


def _unseen(name: str, values: "pd.Series[str]", measured: "pd.Series[str]") -> "pd.Series[str]":
    known = set(measured)

    def words(value: str) -> str:
        near = nearest_name(value, known)
        hint = f" (is {quoted(near)} meant?)" if near else ""
        return f"{name}={quoted(value)} was not seen in the runs{hint}"

    found = {value: "" if value in known else words(value) for value in set(values)}
    return values.map(found).astype(object)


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
