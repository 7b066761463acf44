"""Linear algebra on small square matrices, in place."""

import math

import numpy as np

from forerun.data.arrays import Floats
from forerun.models.compiled import allocating, inner


@allocating
def multiply(a: Floats, b: Floats, product: Floats) -> None:
    np.dot(a, b, product)


@inner
def cholesky(matrix: Floats, diagonal: float, lower: Floats) -> None:
    """The lower triangle of the factor of matrix + diagonal · I."""
    for j in range(len(matrix)):
        for i in range(j, len(matrix)):
            left = matrix[i, j]
            for k in range(j):
                left -= lower[i, k] * lower[j, k]
            lower[i, j] = math.sqrt(left + diagonal) if i == j else left / lower[j, j]


@inner
def invert(lower: Floats, inverse: Floats) -> None:
    for i in range(len(lower)):
        for j in range(len(lower)):
            inverse[i, j] = i == j
        for k in range(i):
            for j in range(k + 1):
                inverse[i, j] -= lower[i, k] * inverse[k, j]
        for j in range(i + 1):
            inverse[i, j] /= lower[i, i]
