"""The whole-run model's mean and covariance, for many draws of its parameters at once.

Forecasts use these in place of the graph in `model.py`, so that they need no PyMC.
"""

from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Bools, Floats

LEVEL_VARIANCE = 1.0
CATEGORY_GAP = 2.0  # the squared distance between two categories
JITTER = 1e-8


class RunParameters(NamedTuple):
    """Draws along the first axis. The level is integrated out, as a term of the covariance."""

    noise: Floats
    amplitude: Floats
    floor_odds: Floats
    category_sd: Floats
    length_scale: Floats  # for each setting
    slope: Floats  # for each setting, and 0 for a category
    excess: Floats  # for each timeout: by how much its log time would have passed the limit


def mean(params: RunParameters, x: Floats, is_category: Bools) -> Floats:
    """A power law above a floor, as draw × row. It is 0 at the centre of the runs."""
    odds = params.floor_odds[:, None]
    power = params.slope @ (x * ~is_category).T
    result: Floats = np.logaddexp(np.log(odds), power) - np.log1p(odds)
    return result


def squared_gaps(
    a: Floats, b: Floats, is_category: Bools, category_gap: float = CATEGORY_GAP
) -> Floats:
    """Between every row of `a` and every row of `b`, along each setting."""
    gaps = a[:, None] - b[None]
    return np.where(is_category, category_gap * (gaps != 0), gaps**2)


def covariance(
    params: RunParameters, gaps: Floats, is_category: Bools, level_variance: float = LEVEL_VARIANCE
) -> Floats:
    """An unknown level, an effect for each category, and a Matérn 3/2 GP, as draw × a × b."""
    distance = np.sqrt(3 * np.tensordot(params.length_scale**-2, gaps, axes=(-1, -1)))
    shared = (gaps[..., is_category] == 0).sum(axis=-1)
    total: Floats = (1 + distance) * np.exp(-distance) * params.amplitude[:, None, None] ** 2
    total += level_variance + params.category_sd[:, None, None] ** 2 * shared
    return total
