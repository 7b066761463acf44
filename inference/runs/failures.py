"""The chance that a run fails, from the runs that finished and failed at nearby settings.

It is the mean of a Beta posterior. The runs at the setting itself count in full, and the prior is
a kernel-weighted share of failures at the others. Of several kernels, the one that best forecasts
each setting from the others is used, so failures that strike at random raise all chances alike.
"""

from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats
from forerun.data.runs.reader import Runs
from forerun.data.runs.space import Space
from forerun.inference.parallel import batches
from forerun.inference.runs.surface import row_keys
from forerun.models.runs.process import squared_gaps

BANDWIDTHS = (0.1, 0.3, 1.0)  # in standard deviations of a setting
MAX_NEIGHBOURS = 500  # distinct settings
PRIOR_RUNS = 0.8  # under 1, so that a setting whose only run failed is likelier than not to fail
BASE_RUNS = 0.1  # the weight of the overall share of failures among the neighbours
MIN_GAIN = 1.0  # in log likelihood, for a kernel to be preferred to the overall share
# A candidate is avoided if its chance of failing is this much above the safest candidate's.
MAX_EXTRA_CHANCE = 0.2
BATCH_ROWS = 1_000


class FailureRisk:
    def __init__(self, runs: Runs):
        self.settings = pd.concat([runs.settings, runs.failures.settings], ignore_index=True)
        self.space = Space.of(self.settings)
        x, failed = self.space.encode(self.settings), np.arange(len(self.settings)) >= len(runs)
        self.counts = pd.Series(failed).groupby(row_keys(x), sort=False).agg(["sum", "size"])
        self.base = failed.mean()

        chosen = np.random.default_rng(0).permutation(len(self.counts))[:MAX_NEIGHBOURS]
        self.x = x[~pd.Index(row_keys(x)).duplicated()][chosen]
        self.failed, self.tried = self.counts.to_numpy(float)[chosen].T
        self.scale = max(self._scales(), key=self._score)

    def chance(self, settings: pd.DataFrame) -> Floats:
        """Beyond the measured range, it is that at the range's edge."""
        numbers = self.settings.select_dtypes("number")
        within = {name: settings[name].clip(v.min(), v.max()) for name, v in numbers.items()}
        x = self.space.encode(settings.assign(**{str(name): v for name, v in within.items()}))
        parts = [self._nearby(self._gaps(x[b]), self.scale) for b in batches(len(x), BATCH_ROWS)]
        failed, tried = self.counts.reindex(row_keys(x), fill_value=0).to_numpy(float).T
        return np.asarray((failed + PRIOR_RUNS * np.concatenate(parts)) / (tried + PRIOR_RUNS))

    def _scales(self) -> list[Floats]:
        """Weights for the squared gaps: for no setting, for all, and for each alone."""
        size = len(self.space.axes)
        subsets = product([np.ones(size), *np.eye(size)], BANDWIDTHS)
        return [np.zeros(size), *(subset / bandwidth**2 for subset, bandwidth in subsets)]

    def _score(self, scale: Floats) -> float:
        chance, share = self._nearby(self._gaps_among_tried, scale), self.failed / self.tried
        fit = (share * np.log(chance) + (1 - share) * np.log1p(-chance)) @ np.sqrt(self.tried)
        return float(fit - MIN_GAIN * scale.any())

    @cached_property
    def _gaps_among_tried(self) -> Floats:
        return self._gaps(self.x)

    def _gaps(self, x: Floats) -> Floats:
        return squared_gaps(x, self.x, self.space.is_category)

    def _nearby(self, gaps: Floats, scale: Floats) -> Floats:
        """The share of failures at other settings, with a weight of 1 for the nearest."""
        distance = np.where(gaps.any(axis=-1), np.sqrt(gaps @ scale), np.inf)
        nearest = distance.min(axis=1, keepdims=True, initial=1e9)
        weight = np.exp(nearest - distance)
        failed, tried = weight @ self.failed, weight @ self.tried
        return np.asarray((failed + BASE_RUNS * self.base) / (tried + BASE_RUNS))


def is_risky(chance: Floats) -> Bools:
    return np.asarray(chance > chance.min() + MAX_EXTRA_CHANCE)
