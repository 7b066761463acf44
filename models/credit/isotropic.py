"""The isotropic GP as a linear model: a matrix B(u), with B Bᵀ the kernel at log length scale u.

The kernel is exp(−d² / 2ℓ²), with distances scaled so that two people are √2 apart on average.
It is centred and given a mean variance of 1, or else amplitude and length scale would trade
off along a ridge. With Q its leading eigenvectors at a central u,

    B(u) = K(u) Q (Qᵀ K(u) Q)^(−1/2),

which is exact when Q has every eigenvector. B is computed at Chebyshev nodes in u and
interpolated between them, so sampling factorises no matrix. The matrices at the nodes are highly
correlated, so B(u) is held as a weighted sum of their few principal components.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from forerun.data.arrays import Floats
from forerun.models.credit.nodes import Nodes, chebyshev_nodes

CENTRAL_LOG_LENGTH = 0.2
EXACT_UP_TO = 300  # rows
RANK = 150
NODES = 7
EXACT_NODES = 13
# A component below this fraction of the first is dropped: the interpolation error exceeds it.
TOLERANCE = 4e-3
EXACT_TOLERANCE = 1e-4
JITTER = 1e-4
BLOCK_ROWS = 500


@dataclass(frozen=True)
class IsotropicBasis(Nodes):
    """The arrays from `log_lengths` to `components` have one entry for each node."""

    x: Floats  # the training inputs, standardised
    directions: Floats  # Q
    log_lengths: Floats
    whitening: Floats  # (QᵀKQ)^(−1/2)
    offset: Floats  # the column means of KQ before centring
    kernel_mean: Floats
    left_out: Floats  # the residual variance diag(K − B Bᵀ), averaged over the training inputs
    components: Floats  # node × component, with orthonormal columns

    @classmethod
    def build(cls, x: Floats, rank: int | None = None) -> "IsotropicBasis":
        rank = min(rank or (len(x) if len(x) <= EXACT_UP_TO else RANK), len(x) - 1)
        is_exact = rank == len(x) - 1
        nodes, tolerance = (EXACT_NODES, EXACT_TOLERANCE) if is_exact else (NODES, TOLERANCE)
        log_lengths = chebyshev_nodes(nodes)
        directions = _leading_directions(x, rank)
        products, means = _kernel_products(x, x, directions, log_lengths)
        kernel_mean, offset = means.mean(axis=1), products.mean(axis=1)
        gram = directions.T @ (products - offset[:, None]) / _variance(kernel_mean)[:, None, None]
        values, vectors = np.linalg.eigh(gram)
        whitening = vectors / np.sqrt(np.maximum(values, 0) + JITTER)[:, None] @ vectors.mT
        arrays = x, directions, log_lengths, whitening, offset, kernel_mean
        basis = cls(*arrays, np.zeros(nodes), np.eye(nodes))
        training, residual = basis._project(products, means)
        components = _principal_components(training, tolerance)
        basis = replace(basis, left_out=residual.mean(axis=1), components=components)
        vars(basis)["training"] = training  # fills the cached property
        return basis

    @cached_property
    def training(self) -> Floats:
        """B at each node, as node × row × direction."""
        return self.new_rows(self.x)[0]

    @property
    def size(self) -> int:
        return int(self.directions.shape[1])

    def component_weights(self, log_length_scale: Any) -> Any:
        return self.node_weights(log_length_scale) @ self.components

    def design(self, at_nodes: Floats) -> Floats:
        """Rows of B at each node, as row × component × direction in single precision."""
        return (self.components.T @ at_nodes.transpose(1, 0, 2)).astype(np.float32)

    def at(self, log_length_scale: float) -> Floats:
        """B at the training inputs, as row × direction."""
        weights = self.components @ self.component_weights(log_length_scale)
        return np.tensordot(weights, self.training, axes=1)

    def new_rows(self, x: Floats) -> tuple[Floats, Floats]:
        """B for new inputs at each node, and each input's residual variance, diag(K − B Bᵀ).

        A low-rank basis has a residual at the training inputs too. That is no part of the fitted
        model, so only the excess over it is returned.
        """
        products, means = _kernel_products(x, self.x, self.directions, self.log_lengths)
        rows, residual = self._project(products, means)
        return rows, np.maximum(residual - self.left_out[:, None], 0)

    def _project(self, products: Floats, means: Floats) -> tuple[Floats, Floats]:
        variance = _variance(self.kernel_mean)[:, None]
        rows = (products - self.offset[:, None]) @ self.whitening / variance[..., None]
        prior_variance = (1 - 2 * means + self.kernel_mean[:, None]) / variance
        return rows, prior_variance - (rows**2).sum(axis=-1)


def _principal_components(at_nodes: Floats, tolerance: float) -> Floats:
    flat = at_nodes.reshape(len(at_nodes), -1)
    values, vectors = np.linalg.eigh(flat @ flat.T)
    components: Floats = vectors[:, values >= tolerance**2 * values[-1]]
    return components


def _variance(kernel_mean: Floats) -> Floats:
    return np.maximum(1 - kernel_mean, 1e-12)


def _squared_distances(new: Floats, x: Floats) -> Iterator[tuple[slice, Floats]]:
    """In blocks of rows, so that the whole matrix is never held."""
    norms = (x**2).sum(axis=1)
    for start in range(0, len(new), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        squared = (new[rows] ** 2).sum(axis=1)[:, None] + norms - 2 * new[rows] @ x.T
        yield rows, np.maximum(squared, 0) / (norms.mean() or 1)


def _kernel_products(
    new: Floats, x: Floats, matrix: Floats, log_lengths: Any
) -> tuple[Floats, Floats]:
    """K(new, x) · matrix and the row means of K(new, x), at each length scale."""
    products = np.empty((len(log_lengths), len(new), matrix.shape[1]))
    means = np.empty(products.shape[:2])
    for rows, squared in _squared_distances(new, x):
        for i, log_length in enumerate(log_lengths):
            kernel = np.exp(squared * (-0.5 * np.exp(-2 * log_length)))
            products[i, rows], means[i, rows] = kernel @ matrix, kernel.mean(axis=1)
    return products, means


def _leading_directions(x: Floats, rank: int) -> Floats:
    """The centred kernel's leading eigenvectors, by subspace iteration from a fixed start."""
    image = np.random.default_rng(0).standard_normal((len(x), min(len(x) - 1, rank + 30)))
    for _ in range(3):
        # The constant comes first and is dropped, which keeps the rest orthogonal to it.
        span = np.linalg.qr(np.column_stack([np.ones(len(x)), image]))[0][:, 1:]
        image = _kernel_products(x, x, span, [CENTRAL_LOG_LENGTH])[0][0]
    leading: Floats = span @ np.linalg.eigh(span.T @ image)[1][:, : -rank - 1 : -1]
    return leading
