"""The effect of each setting on the time, found by varying it while the others are held fixed.

Settings that are collinear with it cannot be held, and take the values that it implies.
"""

from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.runs.space import find_collinearities
from forerun.inference.runs.forecast import RunForecaster
from forerun.inference.runs.surface import Surface
from forerun.inference.runs.validation import evenly_spaced
from forerun.inference.seeds import stream
from forerun.models.runs.observations import log_volume

MAX_BASES = 8  # the measured settings over which an effect is averaged
MAX_NUMBERS, MAX_CATEGORIES = 5, 12  # the values at which a setting is evaluated
DRAWS = 1_000
JITTER = 1e-8


class SettingEffects:
    """`free` names the settings that depend on no other, with the machines if that is possible."""

    def __init__(self, forecaster: RunForecaster):
        self.forecaster, self.runs, self.space = forecaster, forecaster.runs, forecaster.space
        settings = self.runs.settings
        self.distinct = settings.drop_duplicates() if self.space.axes else settings.iloc[:1]
        self.collinearities = find_collinearities(
            self.space, self.space.encode(settings), self.runs.roles.machines
        )
        dependents = {self.space.names[c.dependent] for c in self.collinearities}
        self.free = [name for name in self.space.names if name not in dependents]

    def is_number(self, name: str) -> bool:
        return self.runs.settings[name].dtype.kind == "f"

    def dependents(self, name: str) -> list[str]:
        """The collinear settings that change when this one does."""
        moved = [self.space.names.index(name)]
        for relation in reversed(self.collinearities):
            if set(relation.regressors) & set(moved):
                moved.append(relation.dependent)
        return [self.space.names[axis] for axis in sorted(moved[1:])]

    def moved(self, bases: pd.DataFrame, name: str, values: Any) -> pd.DataFrame:
        """Each of these rows at each value of one setting."""
        settings = bases.iloc[np.arange(len(bases)).repeat(len(values))].reset_index(drop=True)
        settings[name] = np.tile(values, len(bases))
        # A relation's regressors may depend on later relations, but never on earlier ones.
        for relation in reversed(self.collinearities):
            implied = relation.implied(self.space.encode(settings))
            settings[self.space.names[relation.dependent]] = implied
        return settings

    def levels(self, name: str) -> Any:
        """A few measured values: numbers from end to end, or the commonest categories."""
        values = self.runs.settings[name]
        if not self.is_number(name):
            return values.value_counts().index[:MAX_CATEGORIES].sort_values().to_numpy(object)
        measured = np.unique(values)
        return measured[evenly_spaced(len(measured), MAX_NUMBERS)]

    def reference(self, name: str) -> pd.DataFrame:
        """The measured row where this setting took the most values. Ties go to the centre."""
        others = [other for other in self.free if other != name]
        if not others:
            return self.distinct.iloc[:1]
        tried = self.distinct.groupby(others)[name].transform("nunique").to_numpy()
        numbers = [axis.name in others and not axis.levels for axis in self.space.axes]
        distance = (self.space.encode(self.distinct)[:, numbers] ** 2).sum(axis=1)
        return self.distinct.iloc[np.lexsort([distance, -tried])[:1]]

    def ratios(self) -> pd.DataFrame:
        """For each free setting, the slowest over the fastest of its values, the largest first.

        The ratio is averaged over measured runs, and comes with its 90% interval.
        """
        bases = self.distinct.iloc[evenly_spaced(len(self.distinct), MAX_BASES)]
        quantiles = {}
        for name in self.free:
            settings = self.moved(bases, name, self.levels(name))
            surfaces = self.forecaster.surfaces.values()
            parts = [self._joint_draws(surface, settings) for surface in surfaces]
            total = np.logaddexp.reduce(parts) + log_volume(self.runs, settings)
            log_ratio = np.ptp(total.reshape(DRAWS, len(bases), -1), axis=2).mean(axis=1)
            quantiles[name] = np.exp(np.quantile(log_ratio, [0.05, 0.5, 0.95]))
        table = pd.DataFrame(quantiles, ["lower", "median", "upper"]).T
        return table.sort_values("median", ascending=False)

    def _joint_draws(self, surface: Surface, settings: pd.DataFrame) -> Floats:
        """Draws of the surface as draw × row. Differences need its exact correlations."""
        x = self.space.encode(settings)
        lower = np.linalg.cholesky(surface.covariance(x, x) + JITTER * np.eye(len(x)))
        rng = stream(self.forecaster.seed, "effects", surface.resource)
        normal = rng.standard_normal((surface.size, len(x), -(-DRAWS // surface.size)))
        draws = surface.moments(x).mean[..., None] + lower @ normal
        return np.asarray(draws.transpose(2, 0, 1).reshape(-1, len(x))[:DRAWS])
