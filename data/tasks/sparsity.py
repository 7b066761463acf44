"""Sparse operands: their density, and the bytes and multiply-adds that follow from it.

`density` is the left operand's share of non-zeros, and `right_density` the right one's. With
`skew`, each row of the left operand's tiles has its density multiplied by a log-normal factor with
mean 1 and that coefficient of variation. A sparse tile is stored as compressed sparse rows (CSR).
A product is sparse only if both its operands are.
"""

from typing import Any

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.tables import Table

DENSE = {"density": 1.0, "right_density": 1.0, "skew": 0.0}
SPARSITY = tuple(DENSE)
MAX_SKEW = 10
ELEMENT_BYTES = 8
INDEX_BYTES = 4
# A sparse multiply-add costs about this many dense ones. A fit learns the true factor.
SPARSE_COST = 10
MAX_SPARSE_DENSITY = 1 - 1e-9  # since a density of exactly 1 means the dense format

# Gauss-Hermite quadrature, for averages over the log-normal factor.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


def tile_bytes(tile: Any, density: Any) -> Any:
    """The stored size of a square tile with this side."""
    area = np.square(tile, dtype=float)
    sparse = (ELEMENT_BYTES + INDEX_BYTES) * density * area + INDEX_BYTES * (tile + 1)
    return np.where(np.less(density, 1), sparse, ELEMENT_BYTES * area)


def sparse_density(tile: Any, size: Any) -> Any:
    """The density of a sparse tile of this many bytes, with at least one non-zero."""
    stored = (size - INDEX_BYTES * (tile + 1)) / (ELEMENT_BYTES + INDEX_BYTES)
    return np.maximum(stored, 1) / np.square(tile, dtype=float)


def product_density(inner: Any, density: Any, right_density: Any, skew: Any = 0.0) -> Any:
    """The expected density of a product.

    An element is zero only if each of its `inner` pairs of factors includes a zero.
    """
    sd = np.sqrt(np.log1p(np.square(skew)))[..., None]
    pairs = np.asarray(inner * density * right_density)[..., None] * np.exp(sd * _NODES - sd**2 / 2)
    share = -np.expm1(-pairs) @ _WEIGHTS / _WEIGHTS.sum()
    return np.where(
        np.maximum(density, right_density) < 1, np.minimum(share, MAX_SPARSE_DENSITY), 1.0
    )


def work_share(density: Any, right_density: Any) -> Any:
    """What a product costs, as a share of the dense one's multiply-adds."""
    left, right = (np.where(np.less(d, 1), SPARSE_COST * d, 1.0) for d in (density, right_density))
    return left * right


def skew_factors(skew: Any, size: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Factors with this coefficient of variation, whose mean along the last axis is exactly 1."""
    factors = rng.lognormal(0, np.sqrt(np.log1p(np.square(skew))), size)
    result: Floats = factors / factors.mean(axis=-1, keepdims=True)
    return result


def read_sparsity(table: Table, defaults: dict[str, Any] = DENSE) -> dict[str, Floats]:
    """The optional columns of `SPARSITY`, where a blank stands for the default."""
    columns = {}
    for name in SPARSITY:
        given = table.numbers(name, blank=True) if table.find(name) else np.nan
        values = np.where(np.isnan(given), defaults[name], given) + np.zeros(len(table.frame))
        if name == "skew":
            wrong, accepted = (values < 0) | (values > MAX_SKEW), f"a number from 0 to {MAX_SKEW}"
        else:
            wrong, accepted = (values <= 0) | (values > 1), "a share above 0 and at most 1"
        if wrong.any():
            raise table.reject(int(np.argmax(wrong)), name, accepted)
        columns[name] = values
    columns["skew"] = np.where(columns["density"] < 1, columns["skew"], 0.0)  # dense is even
    return columns
