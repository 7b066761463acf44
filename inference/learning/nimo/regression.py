"""The predictors' linear regressions."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from forerun.data.arrays import Floats

TOLERANCE = 1e-8


def terms(features: Sequence[Floats], rows: int, *, pairs: bool) -> Floats:
    """Row × term, with the products of every two attributes if `pairs`."""
    products = [
        a * column[:, None] for a, b in combinations(features, 2) if pairs for column in b.T
    ]
    return np.hstack([np.empty((rows, 0)), *features, *products])


def predict(x: Floats, y: Floats, at: Floats) -> Floats:
    """Least squares with an intercept. Slopes that the rows leave open are kept smallest."""
    centre = x.mean(axis=0)
    basis, inverse = _decompose(x - centre)
    fitted: Floats = y.mean() + (at - centre) @ inverse @ (basis.T @ y)
    return fitted


def leave_one_out(x: Floats, y: Floats) -> Floats:
    """Each row's prediction from the others. It needs two rows."""
    basis, _ = _decompose(x - x.mean(axis=0))
    slack = 1 - 1 / len(y) - (basis**2).sum(axis=1)
    residual = y - y.mean() - basis @ (basis.T @ y)
    predicted: Floats = y - residual / np.maximum(slack, TOLERANCE)
    # A row that alone fixes a slope has no residual to scale up.
    for row in np.flatnonzero(slack < TOLERANCE):
        others = np.arange(len(y)) != row
        predicted[row] = predict(x[others], y[others], x[[row]])[0]
    return predicted


def _decompose(centred: Floats) -> tuple[Floats, Floats]:
    """An orthonormal basis of the columns, and the map from its coordinates to the slopes."""
    left, sizes, right = np.linalg.svd(centred, full_matrices=False)
    # The terms are of order 1, and a relative cut would keep what is only rounding.
    kept = sizes > TOLERANCE
    return left[:, kept], right[kept].T / sizes[kept]
