"""The runs and their space as a fit keeps them."""

import json
from dataclasses import asdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.runs.reader import Runs
from forerun.data.runs.roles import Roles
from forerun.data.runs.space import Axis, Space
from forerun.inference.fits.trees import flatten, select
from forerun.inference.parallel import batches
from forerun.models.runs import process
from forerun.models.runs.observations import MAX_TIMEOUTS, Points, collapse
from forerun.models.runs.process import CATEGORY_GAP, LEVEL_VARIANCE, Parameters

RESULTS = ["seconds", "timed_out", "price", "date"]


class Constants(NamedTuple):
    """The model's fixed numbers that forecasts need. A fit is read with those it was made with."""

    level_variance: float = LEVEL_VARIANCE
    category_gap: float = CATEGORY_GAP
    max_timeouts: int = MAX_TIMEOUTS


def store_runs(runs: Runs, space: Space, model: str) -> xr.Dataset:
    """Categories are stored as codes. Their words, and all names, are in one JSON attribute."""
    values, levels = np.empty(runs.settings.shape), []
    for position, (_, column) in enumerate(runs.settings.items()):
        codes, words = (column, None) if column.dtype.kind == "f" else pd.factorize(column)
        values[:, position] = codes
        levels.append(None if words is None else list(words))
    about = {
        "model": model,
        "roles": asdict(runs.roles),
        "unit": runs.unit,
        "levels": levels,
        "axes": [asdict(axis) for axis in space.axes],
    }
    arrays = {"settings": (("run", "column"), values)}
    arrays["resources"] = (("run", "resource"), runs.resources.to_numpy(float))
    return xr.Dataset(
        {name: ("run", runs.results[name].to_numpy()) for name in RESULTS}
        | {name: array for name, array in arrays.items() if array[1].size},
        attrs={"about": json.dumps(about), **Constants()._asdict()},
    )


def stored_runs(trace: xr.DataTree) -> tuple[Runs, Space, str]:
    """The runs, their space, and which of their times this trace models."""
    group = trace["runs"]
    about = json.loads(group.attrs["about"])
    roles, index = Roles(**about["roles"] | {"ignore": ()}), range(group.sizes["run"])

    def frame(name: str) -> pd.DataFrame:
        values = group[name].to_numpy() if name in group else None
        return pd.DataFrame(values, index, list(getattr(roles, name)))

    settings = frame("settings")
    for name, words in zip(settings, about["levels"], strict=True):
        if words is not None:
            settings[name] = pd.Series(
                np.array(words, object)[settings[name].astype(int)], dtype=object
            )
    results = pd.DataFrame({name: group[name].to_numpy() for name in RESULTS})
    axes = (Axis(**axis | {"levels": tuple(axis["levels"])}) for axis in about["axes"])
    runs = Runs(settings, results, frame("resources"), roles, about["unit"])
    return runs, Space(tuple(axes)), about["model"]


def stored_constants(trace: xr.DataTree) -> Constants:
    return Constants(*(trace["runs"].attrs[name] for name in Constants._fields))


def stored_points(trace: xr.DataTree) -> Points:
    return collapse(*stored_runs(trace), stored_constants(trace).max_timeouts)


# Each draw of the parameters needs a matrix over the points, so a long table gets fewer.
MOST_DRAWS, FEWEST_DRAWS = 250, 20
MATRIX_VALUES = 20_000_000
BATCH_VALUES = 2_000_000


class Moments(NamedTuple):
    """Of the log time for a unit of volume, before run noise, as draw × row."""

    mean: Floats
    variance: Floats


class Surface:
    """The GP given the runs, under evenly spaced draws of its parameters in a shuffled order."""

    def __init__(self, trace: xr.DataTree, most: int = MOST_DRAWS):
        self.runs, self.space, self.model = stored_runs(trace)
        self.constants = stored_constants(trace)
        self.points = collapse(self.runs, self.space, self.model, self.constants.max_timeouts)
        every = parameters(trace["posterior"].to_dataset(), self.space.is_category)
        affordable = max(FEWEST_DRAWS, MATRIX_VALUES // len(self.points.y) ** 2)
        self.size = min(most, affordable, len(every.noise))
        spaced = np.linspace(0, len(every.noise) - 1, self.size).astype(np.int64)
        self.rows: Ints = np.random.default_rng(0).permutation(spaced)
        self.p = select(every, self.rows)

    def moments(self, x: Floats, draws: int | None = None) -> Moments:
        """At encoded settings, for the first so many draws."""
        p, own = select(self.p, slice(draws)), slice(draws)
        mean = self.points.level + process.mean(p, x, self.space.is_category)
        variance = np.repeat(self.prior_covariance(p, x[:1], x[:1])[:, 0], len(x), axis=1)
        for rows in batches(len(x), BATCH_VALUES // self._whitened[own].size):
            reach = self._reach(x[rows], own)
            mean[:, rows] += (self._whitened[own, None] @ reach)[:, 0]
            variance[:, rows] -= (reach**2).sum(axis=1)
        return Moments(mean, np.maximum(variance, 0))

    def covariance(self, a: Floats, b: Floats) -> Floats:
        """Between two sets of encoded settings, as draw × a × b."""
        every = slice(None)
        return self.prior_covariance(self.p, a, b) - self._reach(a, every).mT @ self._reach(
            b, every
        )

    def left_out(self) -> Moments:
        """Each point's mean log time as the others forecast it, its own noise included.

        The draws of the parameters are still those of all the points.
        """
        precision = np.einsum("dij,dij->dj", self._inverse, self._inverse)
        pull = (self._whitened[:, None] @ self._inverse)[:, 0]
        return Moments(self.points.level + self._y - pull / precision, 1 / precision)

    def prior_covariance(self, p: Parameters, a: Floats, b: Floats) -> Floats:
        """Between two sets of encoded settings before any run is seen, as draw × a × b."""
        is_category = self.space.is_category
        gaps = process.squared_gaps(a, b, is_category, self.constants.category_gap)
        return process.covariance(p, gaps, is_category, self.constants.level_variance)

    def _reach(self, x: Floats, own: slice) -> Floats:
        return self._inverse[own] @ self.prior_covariance(select(self.p, own), self.points.x, x)

    @cached_property
    def _y(self) -> Floats:
        y = np.tile(self.points.y, (self.size, 1))
        y[:, self.points.censored] += self.p.excess
        return y

    @cached_property
    def _inverse(self) -> Floats:
        """Of the Cholesky factor of the points' covariance."""
        points, is_category, unit = self.points, self.space.is_category, np.eye(len(self.points.y))
        gaps = process.squared_gaps(points.x, points.x, is_category, self.constants.category_gap)
        inverse = np.empty((self.size, *unit.shape))
        for own in batches(self.size, BATCH_VALUES // unit.size):
            p = select(self.p, own)
            noise = (p.noise[:, None] ** 2 / points.count + process.JITTER)[:, None] * unit
            cov = process.covariance(p, gaps, is_category, self.constants.level_variance)
            lower = np.linalg.cholesky(cov + noise)
            inverse[own] = np.linalg.inv(lower)
        return inverse

    @cached_property
    def _whitened(self) -> Floats:
        residual = self._y - process.mean(self.p, self.points.x, self.space.is_category)
        return (self._inverse @ residual[..., None])[..., 0]


def parameters(posterior: xr.Dataset, is_category: np.ndarray) -> Parameters:
    """One row for each draw. A category has no slope, so it gets 0."""
    size = posterior.sizes["chain"] * posterior.sizes["draw"]
    draws = {
        name: flatten(posterior[name]) if name in posterior else np.zeros((size, 0))
        for name in Parameters._fields
    }
    slope = np.zeros((size, len(is_category)))
    slope[:, ~is_category] = draws["slope"]
    return Parameters(**draws | {"slope": slope})
