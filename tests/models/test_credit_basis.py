"""The credit GP's bases, against the dense kernels that they stand for."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.linalg import norm
from scipy.spatial.distance import cdist
from scipy.stats import zscore

from forerun.models.credit import ard
from forerun.models.credit.ard import ArdBasis, communalities
from forerun.models.credit.isotropic import IsotropicBasis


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
    kernel, basis = dense_kernel(x, new, log_length), IsotropicBasis.build(x)
    root, weights = basis.at(log_length), basis.node_weights(log_length)
    rows, residual = (np.tensordot(weights, part, axes=1) for part in basis.new_rows(new))
    np.testing.assert_allclose(root @ root.T, kernel[:60, :60], atol=2e-3)
    np.testing.assert_allclose(rows @ root.T, kernel[60:, :60], atol=1e-2)
    np.testing.assert_allclose((rows**2).sum(axis=1) + residual, kernel.diagonal()[60:], atol=1e-2)


def test_a_low_rank_is_nearly_the_best_of_its_rank():
    x = np.random.default_rng(0).normal(size=(200, 8))
    for log_length in (-0.2, 0.9):
        kernel, root = (
            dense_kernel(x, x[:0], log_length),
            IsotropicBasis.build(x, rank=40).at(log_length),
        )
        best = np.linalg.eigvalsh(kernel)[-40:].sum()
        assert 0.97 * best < (root**2).sum() < 1.01 * best


@pytest.mark.parametrize("inputs", [3, 30])
def test_the_components_left_out_add_little_to_the_error_of_interpolating(inputs):
    basis = IsotropicBasis.build(np.random.default_rng(0).normal(size=(200, inputs)), rank=40)
    whole = replace(basis, components=np.eye(len(basis.log_lengths)))
    assert basis.components.shape[1] < len(basis.log_lengths)
    errors = []
    for log_length in np.linspace(-1, 1.6, 9):
        product = dense_kernel(basis.x, basis.x[:0], log_length) @ basis.directions
        exact = product @ np.linalg.solve(basis.directions.T @ product, product.T)
        roots = basis.at(log_length), whole.at(log_length)
        errors.append([norm(root @ root.T - exact) / norm(exact) for root in roots])
    with_components, with_interpolation_alone = np.max(errors, axis=0)
    assert with_components < 1.25 * with_interpolation_alone
    assert np.median(errors, axis=0)[0] < 0.01


def ard_kernel(basis, part_scale, relevance, log_length):
    root = basis.training * basis.scales(np.array(part_scale), np.array(relevance), log_length)
    return root @ root.T


def test_the_ard_basis_is_its_documented_kernel():
    x = zscore(np.random.default_rng(0).normal(size=(80, 3)) @ np.triu(np.ones((3, 3))))
    basis, relevance = ArdBasis.build(x, np.arange(3)), np.array([1.5, 0.8, 0.3])
    linear = ard_kernel(basis, [1, 0, 0], relevance, 0)
    np.testing.assert_allclose(linear, x * relevance**2 @ x.T / 3, atol=1e-4)

    curves = ard_kernel(basis, [0, 1, 0], relevance, 0)
    assert curves.diagonal().mean() == pytest.approx(np.mean(relevance**2), rel=0.01)
    own = ard_kernel(basis, [0, 1, 0], [1, 1e-9, 1e-9], 0)
    np.testing.assert_allclose(own @ np.column_stack([np.ones(80), x[:, 0]]), 0, atol=1e-3)

    weighted = x * np.sqrt(communalities(x, np.arange(3)) + ard.MIN_COMMUNALITY)
    exact = dense_kernel(weighted, x[:0], ard.CENTRAL_LOG_LENGTH)
    joint = ard_kernel(basis, [0, 0, 1], relevance, ard.CENTRAL_LOG_LENGTH)
    assert norm(joint - exact) < 0.005 * norm(exact)
    # At other length scales it has the kernel's variance along each of the same directions.
    leading = np.linalg.eigh(exact)[1][:, -20:]
    for log_length in (-0.8, 0.3, 1.2):
        exact = dense_kernel(weighted, x[:0], log_length)
        joint = ard_kernel(basis, [0, 0, 1], relevance, log_length)
        found, expected = ((leading.T @ kernel @ leading).diagonal() for kernel in (joint, exact))
        np.testing.assert_allclose(found, expected, rtol=0.05)  # they are interpolated


def test_communalities_are_adjusted_r_squared_and_ignore_a_question_s_own_columns():
    rng = np.random.default_rng(0)
    shared, category = rng.normal(size=(400, 1)), np.eye(3)[rng.integers(3, size=400)]
    x = zscore(np.hstack([shared + rng.normal(size=(400, 2)), category]))
    found = communalities(x, np.array([0, 1, 2, 2, 2]))
    unexplained = np.linalg.lstsq(x[:, 1:4], x[:, 0])[1].item() / 400
    assert found[0] == pytest.approx(1 - unexplained * 399 / 396, abs=0.005)
    assert found[2] < 0.02
