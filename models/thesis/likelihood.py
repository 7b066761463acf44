"""The thesis's log likelihood in standard form, up to a constant, and its gradient, for Numba.

Locality and the knot are summed out. The coefficients of writes and compute, and the GP, are
integrated out. The parameters are, in order:

    5 coefficients of reads, 4 variances of events (by part), the GP's variance, 4 values of r
"""

from typing import Any

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.models.compiled import allocating, inner
from forerun.models.packing import view
from forerun.models.thesis.standard import Standard

VARIANCE, WRITE, COMPUTE, PROCESS, R = 5, 7, 8, 9, 10  # places among the parameters


def likelihood_data(standard: Standard) -> list[Floats]:
    """The arrays that `log_likelihood` reads."""
    measured, writes = standard.measured, standard.writes
    label = measured.reads["local"].to_numpy()
    grams, unlabelled = [], []
    for (x, y, weight), own in zip(standard.reads, (label == 1, label == 0), strict=True):
        rows = np.column_stack([np.pad(x, [(0, 0), (0, 3 - x.shape[1])]), y])
        grams.append(rows[own].T @ rows[own])
        unlabelled.append(np.column_stack([rows, weight])[np.isnan(label)])
    x, means, within = standard.compute
    return [
        np.array([np.sum(label == 1), np.sum(label == 0), writes.events, within], dtype=float),
        np.array(grams),
        np.stack(unlabelled, axis=1),
        np.column_stack([writes.lengths**2, writes.along**2, writes.left]),
        np.column_stack([measured.inputs, means, measured.repeats]),
        x @ x.T,
    ]


def log_likelihood(p: Floats, floats: Floats, ints: Ints, gradient: Floats) -> float:
    totals = view(floats, ints, 0)[0, 0]
    inputs, trend = view(floats, ints, 4)[0], view(floats, ints, 5)[0]
    return (
        _labelled_reads(p, view(floats, ints, 1), totals, gradient)
        + _unlabelled_reads(p, view(floats, ints, 2), gradient)
        + _writes(p, view(floats, ints, 3)[0], totals[2], gradient)
        + _compute(p, inputs, trend, totals[3], gradient)
    )


@inner
def _normal(count: float, squares: float, variance: float) -> tuple[float, float]:
    """The log density of Normal errors with this sum of squares, and its slope in the variance."""
    value = -(count * np.log(variance) + squares / variance) / 2
    return value, (squares / variance - count) / (2 * variance)


@inner
def _residual(p: Floats, kind: int, row: Floats) -> float:
    """A row's response, in its fourth place, less its regression as this kind of read."""
    error: float = row[3]
    for j in range(2 + kind):
        error -= p[2 * kind + j] * row[j]
    return error


@inner
def _labelled_reads(p: Floats, grams: Floats, counts: Floats, gradient: Floats) -> float:
    total = 0.0
    for kind in range(2):
        variance, squares = p[VARIANCE + kind], _residual(p, kind, grams[kind, 3])
        for j in range(2 + kind):
            pull = _residual(p, kind, grams[kind, j])
            squares -= p[2 * kind + j] * pull
            gradient[2 * kind + j] += pull / variance
        value, slope = _normal(counts[kind], squares, variance)
        gradient[VARIANCE + kind] += slope
        total += value
    return total


@inner
def _unlabelled_reads(p: Floats, reads: Floats, gradient: Floats) -> float:
    """`reads` is read × kind × (three regressors, response, log weight).

    This loop is most of a fit's time, so it is written out in scalars, and takes few logarithms.
    """
    near, far = 1 / p[VARIANCE], 1 / p[VARIANCE + 1]  # the precisions of local and remote reads
    near_height, far_height = np.log(near) / 2, np.log(far) / 2
    total = g0 = g1 = g2 = g3 = g4 = g5 = g6 = 0.0
    product = 1.0
    for i in range(len(reads)):
        x0, x1 = reads[i, 0, 0], reads[i, 0, 1]
        x2, x3, x4 = reads[i, 1, 0], reads[i, 1, 1], reads[i, 1, 2]
        as_local = reads[i, 0, 3] - p[0] * x0 - p[1] * x1
        as_remote = reads[i, 1, 3] - p[2] * x2 - p[3] * x3 - p[4] * x4
        local = reads[i, 0, 4] + near_height - as_local * as_local * near / 2
        remote = reads[i, 1, 4] + far_height - as_remote * as_remote * far / 2
        gap = abs(local - remote)
        odds = np.exp(-gap) if gap < 40 else 0.0  # of the less likely kind
        total, product = total + max(local, remote), product * (1 + odds)
        if product > 1e300:
            total, product = total + np.log(product), 1.0
        share = (1.0 if local > remote else odds) / (1 + odds)
        pull = share * as_local * near
        g0, g1, g5 = g0 + pull * x0, g1 + pull * x1, g5 + pull * as_local - share
        pull = (1 - share) * as_remote * far
        g2, g3, g4 = g2 + pull * x2, g3 + pull * x3, g4 + pull * x4
        g6 += pull * as_remote - (1 - share)
    for j, slope in enumerate((g0, g1, g2, g3, g4, g5 * near / 2, g6 * far / 2)):
        gradient[j] += slope
    return float(total + np.log(product))


@inner
def _writes(p: Floats, knots: Floats, count: float, gradient: Floats) -> float:
    """Along each principal axis the response is Normal, with the prior's variance added."""
    total, mean_slope = -np.inf, 0.0
    for k in range(len(knots)):
        value, slope = _normal(count - 3, knots[k, 6], p[WRITE])
        for axis in range(3):
            own = _normal(1.0, knots[k, 3 + axis], p[WRITE] + knots[k, axis])
            value, slope = value + own[0], slope + own[1]
        total = np.logaddexp(total, value)
        mean_slope += np.exp(value - total) * (slope - mean_slope)
    gradient[WRITE] += mean_slope
    return total


@inner
def _invert(matrix: Floats) -> float:
    """Invert a positive definite matrix in place, and give the log of its determinant.

    Where rounding has spoilt the matrix that is NaN, which a sampler rejects. LAPACK would raise.
    """
    size, log_determinant = len(matrix), 0.0
    for k in range(size):
        pivot, matrix[k, k] = matrix[k, k], 1.0
        log_determinant += np.log(pivot)
        for j in range(size):
            matrix[k, j] /= pivot
        for i in range(size):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
    return log_determinant


@allocating
def _compute(p: Floats, inputs: Any, trend: Floats, within: float, gradient: Floats) -> float:
    """`inputs` has a row for each distinct one: its four values, mean response and repeats."""
    size, tasks = len(inputs), 0.0
    kernel, inverse, pull = np.empty((size, size)), np.empty((size, size)), np.zeros(size)
    for i in range(size):
        for j in range(i + 1):
            distance = 0.0
            for d in range(4):
                distance += p[R + d] * (inputs[i, d] - inputs[j, d]) ** 2
            kernel[i, j] = kernel[j, i] = np.exp(-distance)
            inverse[i, j] = inverse[j, i] = trend[i, j] + p[PROCESS] * kernel[i, j]
        inverse[i, i] += p[COMPUTE] / inputs[i, 5]
        tasks += inputs[i, 5]
    total, slope = _normal(tasks - size, within, p[COMPUTE])
    gradient[COMPUTE] += slope
    total -= _invert(inverse) / 2
    for i in range(size):
        for j in range(size):
            pull[i] += inverse[i, j] * inputs[j, 4]
        total -= pull[i] * inputs[i, 4] / 2
    for i in range(size):
        gradient[COMPUTE] += (pull[i] ** 2 - inverse[i, i]) / (2 * inputs[i, 5])
        for j in range(size):
            slope = (pull[i] * pull[j] - inverse[i, j]) * kernel[i, j] / 2
            gradient[PROCESS] += slope
            for d in range(4):
                gradient[R + d] -= slope * p[PROCESS] * (inputs[i, d] - inputs[j, d]) ** 2
    return total
