"""Draws of the credit GP, and the band probabilities that follow from them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.inference.parallel import batches
from forerun.inference.seeds import stream
from forerun.models.credit.basis import Basis
from forerun.models.credit.priors import mixing

BATCH_VALUES = 500_000


class Latent(NamedTuple):
    """The contrasts are intercept + B(log_length_scale) · weights · Lᵀ. The first axis is draws."""

    log_length_scale: Floats
    amplitude: Floats
    second_scale: Floats
    correlation: Floats
    intercept: Floats  # draw × contrast
    weights: Floats  # draw × direction × contrast

    def thinned(self, most: int) -> "Latent":
        return Latent(*(values[:: -(-len(self.amplitude) // most)] for values in self))


def probability_draws(
    basis: Basis, latent: Latent, x: Floats | None, seed: int = 0
) -> Iterator[Floats]:
    """Band probabilities as row × draw × band, a batch of rows at a time.

    They are for new people with inputs `x`, or for the training rows if that is None.
    """
    lower = mixing(latent.amplitude, latent.second_scale, latent.correlation)
    at_nodes, draws = basis.node_weights(latent.log_length_scale), len(lower)
    mixed = (latent.weights @ lower.mT).astype(np.float32)
    component_weights = basis.component_weights(latent.log_length_scale).astype(np.float32)
    coefficients = np.einsum("sj,src->jrsc", component_weights, mixed, order="C")
    # All rows share this noise, so that no row's result depends on which others were asked for.
    noise = (lower @ stream(seed, "people").standard_normal((draws, 2, 1)))[..., 0]
    for batch in batches(len(basis.x if x is None else x), BATCH_VALUES // draws):
        rows, left = (basis.training[:, batch], None) if x is None else basis.new_rows(x[batch])
        design = basis.design(rows).reshape(rows.shape[1], -1)
        contrasts = (design @ coefficients.reshape(design.shape[1], -1)).reshape(
            -1, draws, 2
        ) + latent.intercept
        if left is not None:
            contrasts += np.sqrt(np.maximum(left.T @ at_nodes.T, 0))[..., None] * noise
        odds = np.exp(np.clip(contrasts @ basis.contrasts, -200, 200))
        yield odds / (odds @ np.ones(odds.shape[-1]))[..., None]


def log_likelihoods(basis: Basis, latent: Latent, band: Ints) -> Iterator[Floats]:
    """Of the training rows' bands, as row × draw, a batch of rows at a time."""
    start = 0
    for draws in probability_draws(basis, latent, None):
        rows = np.arange(len(draws))
        yield np.log(draws[rows, :, band[start + rows]])
        start += len(draws)


def probabilities(basis: Basis, latent: Latent, x: Floats) -> Floats:
    """The posterior mean of each band's probability, as row × band."""
    return np.concatenate([batch.mean(axis=1) for batch in probability_draws(basis, latent, x)])
