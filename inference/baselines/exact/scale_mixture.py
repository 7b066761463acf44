"""A sum of t variables with any degrees of freedom, as a finite mixture of Normals.

T_ν is Normal with variance ν/χ²_ν, so a sum is Normal given the sum V of these variances. V is
kept on a geometric grid, with each value shared between its two neighbours so as to keep its mean.
Since V² |∂²Φ(x/√V)/∂V²| < 0.14, one round of sharing moves a probability by less than
0.14 · STEP²/8 = 7e-6. The weights are never negative, so the result is always a distribution.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from scipy import special

from forerun.data.arrays import Floats

STEP = 0.02  # of the grid, in log V
ERROR_PER_ROUND = 1e-5
TAIL = 1e-11  # the probability left out at each end of a χ²


class _Variance(NamedTuple):
    values: Floats
    weights: Floats


def normal_mixture(
    scales: Sequence[float], dfs: Sequence[float], copies: Sequence[int]
) -> tuple[Floats, Floats, float]:
    """Weights and scales of the Normals, and a bound on the error of any cumulative probability."""
    units = map(_of_copies, dfs, copies)
    terms = (
        _Variance(scale**2 * unit.values, unit.weights)
        for scale, unit in zip(scales, units, strict=True)
    )
    total = reduce(_add, terms)
    rounds = len(scales) + 2 * (max(copies).bit_length() - 1)
    return total.weights, np.sqrt(total.values), rounds * ERROR_PER_ROUND


# A task's mixture has a sum for each count of local reads, and they share most of these.
@lru_cache(maxsize=1024)
def _of_copies(df: float, copies: int) -> _Variance:
    """The variance behind a sum of independent standard t variables, by repeated doubling."""
    if copies == 1:
        return _of_one(df)
    half = _of_copies(df, copies // 2)
    doubled = _add(half, half)
    return _add(doubled, _of_one(df)) if copies % 2 else doubled


def _of_one(df: float) -> _Variance:
    """The trapezium rule in log(χ²/ν), whose error falls exponentially with its spacing."""
    if df == inf:
        return _Variance(np.ones(1), np.ones(1))
    shape = df / 2
    low, high = special.gammaincinv(shape, TAIL), special.gammainccinv(shape, TAIL)
    nodes = np.arange(np.log(low / shape), np.log(high / shape), min(0.35, 0.6 / sqrt(shape)))
    return _Variance(np.exp(-nodes), special.softmax(shape * (nodes - np.expm1(nodes))))


def _add(left: _Variance, right: _Variance) -> _Variance:
    values = np.add.outer(left.values, right.values).ravel()
    weights = np.outer(left.weights, right.weights).ravel()
    smallest = values.min()
    cells, within = np.divmod(np.log(values / smallest), STEP)
    below, upper = cells.astype(int), weights * np.expm1(within) / np.expm1(STEP)
    size = int(below.max()) + 2
    shared = np.bincount(below, weights - upper, size) + np.bincount(below + 1, upper, size)
    kept = np.flatnonzero(shared > TAIL / size)
    return _Variance(smallest * np.exp(STEP * kept), shared[kept] / shared[kept].sum())
