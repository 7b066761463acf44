"""The approximation for long tables: neighbouring points are averaged into cells.

The sampler sees a few hundred points. All the points then enter the forecasts, as each cell's
weighted mean residual from the curve, placed at the cell's centroid.
"""

import numpy as np
import xarray as xr
from scipy import stats

from forerun.data.arrays import Floats, Ints
from forerun.inference.runs.surface import Surface
from forerun.models.runs.observations import Points
from forerun.models.runs.process import squared_gaps

MAX_CELLS, MIN_CELLS_EACH = 1_000, 20  # in all, and for each program
PILOT_DRAWS = 16


def cells(idata: xr.DataTree, points: Points) -> xr.Dataset:
    """The group `cells`, with the fields of `Observed`, from all the points of the table."""
    pilot = Surface(idata, PILOT_DRAWS)
    y, weight = _robust(pilot, points)
    cell, x = np.empty(len(y), np.int64), np.empty((0, points.x.shape[1]))
    length = np.median(pilot.draws("length_scale"), axis=0)
    is_category = points.space.is_category
    for program in np.unique(points.program):
        rows = np.flatnonzero(points.program == program)
        scaled = pilot.ranges.inputs(points.x[rows]).x
        limit = max(MIN_CELLS_EACH, MAX_CELLS * len(rows) // len(y))
        centres, nearest = _voronoi(scaled, is_category[~points.space.is_program], length, limit)
        cell[rows], x = len(x) + nearest, np.vstack([x, points.x[rows[centres]]])

    def cell_mean(values: Floats) -> Floats:
        return np.bincount(cell, weight * values) / np.bincount(cell, weight)

    for axis in np.flatnonzero(~is_category):
        x[:, axis] = cell_mean(points.x[:, axis])
    at_points, at_cells = (pilot.prior_moments(at)[0].mean(axis=0) for at in (points.x, x))
    return xr.Dataset(
        {
            "x": (("cell", "axis"), x),
            "y": ("cell", at_cells + cell_mean(y - at_points)),
            "noise_scale": ("cell", 1 / np.bincount(cell, weight)),
        }
    )


def _robust(pilot: Surface, points: Points) -> tuple[Floats, Floats]:
    """Each point's value and weight, by one step of the EM algorithm for Student t noise.

    A timeout takes its expected value beyond its limit.
    """
    mean, variance, noise = (m.mean(axis=0) for m in pilot.moments(points.x))
    sd, nu = np.sqrt(variance + noise / points.count), pilot.constants.noise_nu
    z = (points.y - mean) / sd
    beyond = z[points.censored]
    z[points.censored] = np.exp(stats.norm.logpdf(beyond) - stats.norm.logsf(beyond))
    return mean + sd * z, points.count * np.minimum(1, (nu + 1) / (nu + z**2))


def _voronoi(x: Floats, is_category: np.ndarray, length: Floats, limit: int) -> tuple[Ints, Ints]:
    """Centres, each as far as possible from those before it, and each row's nearest centre."""
    centres, nearest = [0], np.zeros(len(x), np.int64)
    distance = np.full(len(x), np.inf)
    while True:
        to_last = squared_gaps(x[centres[-1:]], x, is_category)[0] @ length**-2
        nearest[to_last < distance] = len(centres) - 1
        distance = np.minimum(distance, to_last)
        if len(centres) == limit or not distance.any():
            return np.array(centres), nearest
        centres.append(int(distance.argmax()))
