"""The whole-run model's likelihood and its gradient, with the GP integrated out.

`process.py` states the same mean and covariance in plain NumPy.
"""

import math
from typing import Any

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.models.compiled import allocating, inner
from forerun.models.matrices import cholesky, invert
from forerun.models.packing import view
from forerun.models.runs.points import Points
from forerun.models.runs.process import CATEGORY_GAP, JITTER, LEVEL_VARIANCE

# Numba recompiles only when this file changes, so it carries a checksum of the code that it calls.
CALLED_CODE = "99b9d654"
# Past this many points, they are dealt into blocks that share only the parameters.
# A gradient then costs time in proportion to the points, and not to their cube.
MOST_EXACT = 64
BLOCK = 48
NOISE, AMPLITUDE, FLOOR_ODDS, CATEGORY_SD, LENGTH_SCALES = range(5)


def likelihood_data(points: Points, entries: int) -> list[Any]:
    """What `log_likelihood` reads. The vectors for settings have this many `entries`."""
    size = len(points.y)
    blocks = 1 if size <= MOST_EXACT else -(-size // BLOCK)
    order = np.random.default_rng(0).permutation(size)
    excess = np.where(points.censored, np.cumsum(points.censored) - 1, -1)
    return [
        points.x[order],
        np.stack([points.y, points.count])[:, order],
        np.array([points.squares, points.count.sum() - size]),
        excess[order],
        points.space.is_category.astype(np.int64),
        np.linspace(0, size, blocks + 1).astype(np.int64),
        np.array([entries]),
    ]


def log_likelihood(p: Floats, floats: Floats, ints: Ints, gradient: Floats) -> float:
    """The log likelihood, up to a constant. `gradient` comes in as zeros and is filled."""
    x, measured = view(floats, ints, 0)[0], view(floats, ints, 1)[0]
    squares, repeats = view(floats, ints, 2)[0, 0]
    excess, is_category = view(ints, ints, 3)[0, 0], view(ints, ints, 4)[0, 0]
    edges, entries = view(ints, ints, 5)[0, 0], view(ints, ints, 6)[0, 0, 0]
    slopes = LENGTH_SCALES + entries
    excesses = slopes + entries

    value = -squares / (2 * p[NOISE] ** 2) - repeats * math.log(p[NOISE])
    gradient[NOISE] = squares / p[NOISE] ** 3 - repeats / p[NOISE]
    odds, residual, share = p[FLOOR_ODDS], measured[0].copy(), np.empty(len(x))
    for i in range(len(x)):
        power = 0.0
        for d in range(x.shape[1]):
            power += p[slopes + d] * x[i, d] * (1 - is_category[d])
        total = np.logaddexp(math.log(odds), power)
        share[i] = math.exp(power - total)
        residual[i] -= total - math.log1p(odds)
        if excess[i] >= 0:
            residual[i] += p[excesses + excess[i]]

    pull = np.empty(len(x))  # the derivative for each point's mean
    for block in range(len(edges) - 1):
        a, b = edges[block], edges[block + 1]
        value += _block(
            p, x[a:b], is_category, measured[1, a:b], residual[a:b], pull[a:b], gradient
        )

    for i in range(len(x)):
        gradient[FLOOR_ODDS] += pull[i] * ((1 - share[i]) / odds - 1 / (1 + odds))
        for d in range(x.shape[1]):
            gradient[slopes + d] += pull[i] * share[i] * x[i, d] * (1 - is_category[d])
        if excess[i] >= 0:
            # The excess is integrated over, so its stand-in Exponential(1) prior is taken out.
            value += p[excesses + excess[i]]
            gradient[excesses + excess[i]] = 1 - pull[i]
    return float(value)


@allocating
def _block(
    p: Floats,
    x: Floats,
    is_category: Ints,
    count: Floats,
    residual: Floats,
    pull: Floats,
    d: Floats,
) -> float:
    """The Normal log density of the residuals. It fills `pull`, and adds to the gradient `d`."""
    size, settings = x.shape
    weight = np.empty(settings)
    for k in range(settings):
        weight[k] = 3 / p[LENGTH_SCALES + k] ** 2
    matrix, lower, inverse, decay, smooth, shared = np.zeros((6, size, size))
    for i in range(size):
        for j in range(i + 1):
            distance = 0.0
            for k in range(settings):
                distance += weight[k] * _gap(x[i, k], x[j, k], is_category[k])
                shared[i, j] += is_category[k] * (x[i, k] == x[j, k])
            distance = math.sqrt(distance)
            decay[i, j] = math.exp(-distance)
            smooth[i, j] = (1 + distance) * decay[i, j]
            matrix[i, j] = (
                LEVEL_VARIANCE
                + p[CATEGORY_SD] ** 2 * shared[i, j]
                + p[AMPLITUDE] ** 2 * smooth[i, j]
            )
        matrix[i, i] += p[NOISE] ** 2 / count[i]
    cholesky(matrix, JITTER, lower)
    invert(lower, inverse)
    precision = np.dot(inverse.T, inverse)

    value = 0.0
    for i in range(size):
        pull[i] = 0.0
        for j in range(size):
            pull[i] += precision[i, j] * residual[j]
        value -= pull[i] * residual[i] / 2 + math.log(lower[i, i])
    for i in range(size):
        d[NOISE] += (pull[i] ** 2 - precision[i, i]) * p[NOISE] / count[i]
        for j in range(i + 1):
            # Twice the derivative for this entry of the covariance and its mirror image.
            twice = (pull[i] * pull[j] - precision[i, j]) * (1 + (i != j))
            d[AMPLITUDE] += twice * p[AMPLITUDE] * smooth[i, j]
            d[CATEGORY_SD] += twice * p[CATEGORY_SD] * shared[i, j]
            twice *= p[AMPLITUDE] ** 2 * decay[i, j] / 2
            for k in range(settings):
                gap = weight[k] * _gap(x[i, k], x[j, k], is_category[k])
                d[LENGTH_SCALES + k] += twice * gap / p[LENGTH_SCALES + k]
    return value


@inner
def _gap(a: float, b: float, is_category: int) -> float:
    return CATEGORY_GAP * (a != b) if is_category else (a - b) ** 2
