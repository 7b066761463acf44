"""The credit GP's basis and likelihood, against the dense forms that they stand for."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from forerun.models.credit.basis import CONTRASTS, Basis
from forerun.models.credit.likelihood import log_likelihood
from forerun.models.density import _link
from forerun.models.packing import pack


def dense_kernel(x, new, log_length):
    """Over the training rows and then the new ones, centred and scaled on the training rows."""
    both = np.vstack([x, new])
    squared = cdist(both, both, "sqeuclidean") / (x**2).sum(axis=1).mean()
    centring = np.eye(len(both)) - np.append(np.full(len(x), 1 / len(x)), np.zeros(len(new)))
    kernel = centring @ np.exp(-squared / 2 / np.exp(2 * log_length)) @ centring.T
    return kernel / kernel.diagonal()[: len(x)].mean()


@pytest.mark.parametrize("inputs", [2, 30])
@pytest.mark.parametrize("log_length", [-0.7, 0.1, 1.3])
def test_a_full_basis_is_the_exact_gp(inputs, log_length):
    x, new = np.split(np.random.default_rng(0).normal(size=(70, inputs)), [60])
    kernel, basis = dense_kernel(x, new, log_length), Basis.build(x)
    own, weights = basis.at(log_length), basis.node_weights(log_length)
    rows, left = (np.tensordot(weights, part, axes=1) for part in basis.new_rows(new))
    np.testing.assert_allclose(own @ own.T, kernel[:60, :60], atol=2e-3)
    np.testing.assert_allclose(rows @ own.T, kernel[60:, :60], atol=1e-2)
    np.testing.assert_allclose((rows**2).sum(axis=1) + left, kernel.diagonal()[60:], atol=1e-2)


def test_a_low_rank_is_nearly_the_best_of_its_rank():
    x = np.random.default_rng(0).normal(size=(200, 8))
    for log_length in (-0.2, 0.9):
        kernel, own = dense_kernel(x, x[:0], log_length), Basis.build(x, rank=40).at(log_length)
        best = np.linalg.eigvalsh(kernel)[-40:].sum()
        assert 0.97 * best < (own**2).sum() < 1.01 * best


@pytest.mark.parametrize("rows", [1, 6, 12])
def test_the_likelihood_and_its_gradient_match_a_plain_softmax(rows):
    rng = np.random.default_rng(rows)
    design, band = rng.normal(size=(rows, 21)).astype(np.float32), rng.integers(0, 3, rows)
    weights = rng.normal(size=(2, 21))
    log_p = log_softmax(design @ weights.T @ CONTRASTS, axis=1)
    value, gradient = _link(log_likelihood).from_python(weights.ravel(), *pack([design, band]))
    assert value == pytest.approx(log_p[np.arange(rows), band].sum(), rel=1e-4, abs=1e-5)
    expected = CONTRASTS @ (np.eye(3)[band] - np.exp(log_p)).T @ design
    np.testing.assert_allclose(gradient, expected.ravel(), atol=1e-4)
