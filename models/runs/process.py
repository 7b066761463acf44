"""The whole-run model's mean and covariance, for many draws of its parameters at once.

Forecasts use these in place of the graph in `model.py`, so that they need no PyMC.
"""

from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Bools, Floats

LEVEL_VARIANCE = 1.0
CATEGORY_GAP = 2.0  # the squared distance between two categories
JITTER = 1e-8


class Parameters(NamedTuple):
    """A first axis holds the draws. The level is not among them: the covariance stands for it."""

    noise: Floats
    amplitude: Floats
    floor_odds: Floats
    category_sd: Floats
    length_scale: Floats  # for each setting, as is the next
    slope: Floats
    excess: Floats  # for each timeout: by how much its log time would have passed the limit


def mean(p: Parameters, x: Floats, is_category: Bools) -> Floats:
    """A power law above a floor, as draw × row. It is 0 at the centre of the runs."""
    odds = p.floor_odds[:, None]
    result: Floats = np.logaddexp(np.log(odds), p.slope @ (x * ~is_category).T) - np.log1p(odds)
    return result


def squared_gaps(
    a: Floats, b: Floats, is_category: Bools, category_gap: float = CATEGORY_GAP
) -> Floats:
    """Between every row of `a` and every row of `b`, along each setting."""
    gaps = a[:, None] - b[None]
    return np.where(is_category, category_gap * (gaps != 0), gaps**2)


def covariance(
    p: Parameters, gaps: Floats, is_category: Bools, level_variance: float = LEVEL_VARIANCE
) -> Floats:
    """An unknown level, an effect for each category, and a Matérn 3/2 GP, as draw × a × b."""
    distance = np.sqrt(3 * np.tensordot(p.length_scale**-2, gaps, axes=(-1, -1)))
    shared = (gaps[..., is_category] == 0).sum(axis=-1)
    total: Floats = (1 + distance) * np.exp(-distance) * p.amplitude[:, None, None] ** 2
    total += level_variance + p.category_sd[:, None, None] ** 2 * shared
    return total
