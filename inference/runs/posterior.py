"""A stored fit of runs, read back as arrays without PyMC.

A fit keeps its runs in the group `runs`, beside the draws of the parameters. `Surface` conditions
the Gaussian process on those runs, once for each draw.
"""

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
from forerun.inference.fits.draws import flatten, select
from forerun.inference.parallel import batches
from forerun.models.runs import process
from forerun.models.runs.observations import MAX_TIMEOUTS, Points, collapse
from forerun.models.runs.process import CATEGORY_GAP, LEVEL_VARIANCE, RunParameters

RESULTS = ["seconds", "timed_out", "price", "date"]
# Each draw of the parameters needs a point × point matrix, so a long table gets fewer draws.
MIN_DRAWS, MAX_DRAWS = 20, 250
MATRIX_VALUES = 20_000_000  # over all the draws
BATCH_VALUES = 2_000_000  # in a temporary array


class Constants(NamedTuple):
    """The model's fixed numbers that forecasts need. A fit is read with those it was made with."""

    level_variance: float = LEVEL_VARIANCE
    category_gap: float = CATEGORY_GAP
    max_timeouts: int = MAX_TIMEOUTS


def store_runs(runs: Runs, space: Space, resource: str) -> xr.Dataset:
    """Categories are stored as codes. Their words, and all names, are in one JSON attribute."""
    values, levels = np.empty(runs.settings.shape), []
    for position, (_, column) in enumerate(runs.settings.items()):
        codes, words = (column, None) if column.dtype.kind == "f" else pd.factorize(column)
        values[:, position] = codes
        levels.append(None if words is None else list(words))
    about = {
        "model": resource,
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


def stored_runs(idata: xr.DataTree) -> tuple[Runs, Space, str]:
    """The runs, their space, and the resource that this posterior models, or "" for whole runs."""
    group = idata["runs"]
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


def stored_constants(idata: xr.DataTree) -> Constants:
    return Constants(*(idata["runs"].attrs[name] for name in Constants._fields))


def stored_points(idata: xr.DataTree) -> Points:
    return collapse(*stored_runs(idata), stored_constants(idata).max_timeouts)


class Moments(NamedTuple):
    """Of the log time for a unit of volume, before run noise, as draw × row."""

    mean: Floats
    variance: Floats


class Surface:
    """The GP's posterior of log time, under evenly spaced draws of its parameters.

    The draws are shuffled, so that the first few of them are a fair sample too. With K the
    covariance of the points, L its Cholesky factor and r their residuals from the mean function:

        mean(x) = level + mean function(x) + (L⁻¹r)ᵀ · L⁻¹k(points, x)
        covariance(a, b) = k(a, b) − (L⁻¹k(points, a))ᵀ · L⁻¹k(points, b)
    """

    def __init__(self, idata: xr.DataTree, max_draws: int = MAX_DRAWS):
        self.runs, self.space, self.resource = stored_runs(idata)
        self.constants = stored_constants(idata)
        self.points = collapse(self.runs, self.space, self.resource, self.constants.max_timeouts)
        all_draws = parameters(idata["posterior"].to_dataset(), self.space.is_category)
        affordable = max(MIN_DRAWS, MATRIX_VALUES // len(self.points.y) ** 2)
        self.size = min(max_draws, affordable, len(all_draws.noise))
        spaced = np.linspace(0, len(all_draws.noise) - 1, self.size).astype(np.int64)
        self.rows: Ints = np.random.default_rng(0).permutation(spaced)
        self.params = select(all_draws, self.rows)

    def moments(self, x: Floats, count: int | None = None) -> Moments:
        """At encoded settings, for the first `count` draws or for all."""
        draws = slice(count)
        params, residual = select(self.params, draws), self._whitened_residual[draws]
        mean = self.points.level + process.mean(params, x, self.space.is_category)
        variance = np.repeat(self.prior_covariance(params, x[:1], x[:1])[:, 0], len(x), axis=1)
        for rows in batches(len(x), BATCH_VALUES // residual.size):
            cross = self._whitened_covariance(x[rows], draws)
            mean[:, rows] += (residual[:, None] @ cross)[:, 0]
            variance[:, rows] -= (cross**2).sum(axis=1)
        return Moments(mean, np.maximum(variance, 0))

    def covariance(self, a: Floats, b: Floats) -> Floats:
        """Between two sets of encoded settings, as draw × a × b."""
        cross_a, cross_b = (self._whitened_covariance(x, slice(None)) for x in (a, b))
        return self.prior_covariance(self.params, a, b) - cross_a.mT @ cross_b

    def left_out(self) -> Moments:
        """Each point's mean log time given the other points, with its noise included.

        The draws of the parameters still depend on all the points.
        """
        inverse = self._inverse_cholesky
        precision = np.einsum("dij,dij->dj", inverse, inverse)  # the diagonal of K⁻¹
        alpha = (self._whitened_residual[:, None] @ inverse)[:, 0]  # K⁻¹r
        y = imputed(self.points, self.params)
        return Moments(self.points.level + y - alpha / precision, 1 / precision)

    def prior_covariance(self, params: RunParameters, a: Floats, b: Floats) -> Floats:
        """k(a, b) between two sets of encoded settings, as draw × a × b."""
        is_category = self.space.is_category
        gaps = process.squared_gaps(a, b, is_category, self.constants.category_gap)
        return process.covariance(params, gaps, is_category, self.constants.level_variance)

    def _whitened_covariance(self, x: Floats, draws: slice) -> Floats:
        """L⁻¹k(points, x)."""
        cross = self.prior_covariance(select(self.params, draws), self.points.x, x)
        return self._inverse_cholesky[draws] @ cross

    @cached_property
    def _whitened_residual(self) -> Floats:
        """L⁻¹r."""
        trend = process.mean(self.params, self.points.x, self.space.is_category)
        residual = imputed(self.points, self.params) - trend
        return (self._inverse_cholesky @ residual[..., None])[..., 0]

    @cached_property
    def _inverse_cholesky(self) -> Floats:
        """L⁻¹."""
        points, is_category, unit = self.points, self.space.is_category, np.eye(len(self.points.y))
        gaps = process.squared_gaps(points.x, points.x, is_category, self.constants.category_gap)
        inverse = np.empty((self.size, *unit.shape))
        for draws in batches(self.size, BATCH_VALUES // unit.size):
            params = select(self.params, draws)
            noise = (params.noise[:, None] ** 2 / points.count + process.JITTER)[:, None] * unit
            cov = process.covariance(params, gaps, is_category, self.constants.level_variance)
            inverse[draws] = np.linalg.inv(np.linalg.cholesky(cov + noise))
        return inverse


def imputed(points: Points, params: RunParameters) -> Floats:
    """The points' `y` as draw × point, with each timeout raised from its limit by its `excess`."""
    y = np.tile(points.y, (len(params.noise), 1))
    y[:, points.censored] += params.excess
    return y


def parameters(posterior: xr.Dataset, is_category: np.ndarray) -> RunParameters:
    """One row for each draw. A category has no slope, so it gets 0."""
    size = posterior.sizes["chain"] * posterior.sizes["draw"]
    draws = {
        name: flatten(posterior[name]) if name in posterior else np.zeros((size, 0))
        for name in RunParameters._fields
    }
    slope = np.zeros((size, len(is_category)))
    slope[:, ~is_category] = draws["slope"]
    return RunParameters(**draws | {"slope": slope})
