"""Where the posterior of the reads' parameters lies, roughly, and how wide it is.

The sampler takes its steps from here. That leaves the posterior as it is, and starts every chain
with the fast reads as the local ones, so that the two kinds do not swap.
"""

import numpy as np
from scipy.linalg import block_diag

from forerun.data.arrays import Floats
from forerun.models.thesis.measurements import fastest_as_local
from forerun.models.thesis.standard import LEAST_VARIANCE, Standard

ROUNDS = 20


def read_start(standard: Standard) -> tuple[Floats, Floats]:
    """The mode by EM, and a root of the covariance, of five coefficients and two log noises."""
    reads, (median, spread) = standard.measured.reads, standard.priors.noise
    local, variances = fastest_as_local(reads), np.full(2, median**2)
    for _ in range(ROUNDS if reads["local"].isna().any() else 2):
        shares = [local, 1 - local]
        fits = [
            _regress(x, y, share, variance, median)
            for (x, y, _), share, variance in zip(standard.reads, shares, variances, strict=True)
        ]
        coefficients, roots, found = zip(*fits, strict=True)
        variances = np.array(found)
        local = standard.p_local(list(coefficients), variances)
    noise_sds = (2 * np.sum(shares, axis=1) + spread**-2) ** -0.5
    mode = np.concatenate([*coefficients, np.log(variances) / 2])
    return mode, np.asarray(block_diag(*roots, np.diag(noise_sds)), dtype=float)


def _regress(
    x: Floats, y: Floats, weight: Floats, variance: float, prior_noise: float
) -> tuple[Floats, Floats, float]:
    """Weighted coefficients, the root of their covariance, and the residual variance."""
    precisions, axes = np.linalg.eigh(x.T * weight @ x / variance)
    root = axes / np.sqrt(1 + np.maximum(precisions, 0))
    beta = root @ (root.T @ (x.T @ (weight * y))) / variance
    squares = weight @ (y - x @ beta) ** 2 + prior_noise**2
    return beta, root, float(squares / (weight.sum() + 1)) + LEAST_VARIANCE
