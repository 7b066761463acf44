"""The knot and the locality of reads, against marginal likelihoods and enumeration."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from forerun import InputError, exact
from forerun.inference.baselines.exact.locality import PRIOR_WEIGHT


def writes(sizes, knot, noise):
    machines = np.repeat(sizes, 4)
    errors = np.random.default_rng(0).normal(0, noise, len(machines))
    return machines, 2 + machines - 0.8 * np.maximum(machines - knot, 0) + errors


def test_the_knot_matches_integration_under_a_wide_normal_prior():
    machines, rates = writes([2, 3, 5, 8, 12], knot=5, noise=1)
    evidence = np.zeros(3)
    for index, knot in enumerate([4, 5, 6]):
        x = np.column_stack([np.ones(20), machines, np.clip(machines - knot, 0, None)])
        for variance in np.geomspace(0.05, 20, 60):
            covariance = variance * np.eye(20) + 1e5 * x @ x.T
            evidence[index] += np.exp(
                -(np.linalg.slogdet(covariance)[1] + rates @ np.linalg.solve(covariance, rates)) / 2
            )
    assert_allclose(exact.knot_posterior(machines, rates, 3), evidence / evidence.sum(), atol=1e-4)


@pytest.mark.parametrize("sizes", [[4], [2, 9], [1, 2, 3], [8, 12, 16]])
def test_sizes_that_place_no_knot_return_the_prior(sizes):
    assert_allclose(exact.knot_posterior(*writes(sizes, 5, 0.1), 3), 1 / 3)


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_knots_beyond_the_sizes_are_weighed_as_a_straight_line(unit):
    machines, bent = writes([2, 3, 4, 5], knot=4, noise=0.02)
    assert exact.knot_posterior(machines, unit * bent, 3)[0] > 0.99
    straight = machines + np.tile([-0.1, 0.1], 8)
    assert_allclose(exact.knot_posterior(machines, unit * straight, 3), np.array([1, 4, 4]) / 9)


def test_writes_without_noise_give_their_knot():
    assert_allclose(exact.knot_posterior(*writes([2, 3, 8, 12], 5, 0), 3), [0, 1, 0], atol=1e-12)


def enumerated_locality(rates, streamed, machines, chance, labels):
    """Weigh every labelling by the multivariate t that each kind's rates follow."""
    y = (rates - rates.mean()) / rates.std()
    x = np.column_stack([np.ones(len(y)), streamed, machines / machines.max()])

    def log_marginal(rows, values):
        shape = PRIOR_WEIGHT * np.eye(len(rows)) + rows @ rows.T
        return stats.multivariate_t(shape=shape, df=1).logpdf(values) if len(rows) else 0

    choices = [(False, True) if np.isnan(label) else (label == 1,) for label in labels]
    labellings = np.array(list(product(*choices)))
    weights = [
        np.log(np.where(local, chance, 1 - chance)).sum()
        + log_marginal(x[local, :2], y[local])
        + log_marginal(x[~local], y[~local])
        for local in labellings
    ]
    return special.softmax(weights) @ labellings


def test_the_sampler_matches_enumeration():
    rng = np.random.default_rng(0)
    streamed, machines = np.arange(19) % 2, np.resize([3, 5, 8], 19)
    labels = np.r_[np.ones(6), np.zeros(6), np.full(7, np.nan)]
    rates = np.r_[rng.normal(3, 0.7, 6), rng.normal(5, 1, 6), np.linspace(2.5, 5.5, 7)]
    chance = 0.9 * np.minimum(1, 3 / machines)
    expected = enumerated_locality(rates, streamed, machines, chance, labels)
    assert np.sum((expected > 0.1) & (expected < 0.9)) >= 2
    found = exact.locality_gibbs(rates, streamed, machines, 3, labels, miss=0.1, sweeps=3_000)
    assert_allclose(found, expected, atol=0.02)


def test_unlabelled_reads_get_the_probabilities_that_the_true_model_gives():
    rng = np.random.default_rng(0)
    streamed, machines = rng.integers(0, 2, 1_000), rng.choice([2, 4, 6, 12], 1_000)
    chance = 0.99 * np.minimum(1, 3 / machines)
    local, remote = stats.norm(2 + streamed, 0.3), stats.norm(3 + streamed + 0.1 * machines, 0.6)
    rates = np.where(
        rng.random(1_000) < chance, local.rvs(random_state=rng), remote.rvs(random_state=rng)
    )
    odds = chance / (1 - chance) * local.pdf(rates) / remote.pdf(rates)
    found = exact.locality_gibbs(1e-9 * rates, streamed, machines, 3, sweeps=50)
    assert np.mean(np.abs(found - odds / (1 + odds))) < 0.02


def test_a_small_cluster_reads_locally_unless_it_may_miss():
    rates = np.r_[np.linspace(0.9, 1.1, 60), 9]
    assert exact.locality_gibbs(rates, 0, 2, 3, miss=0).min() == 1
    assert_allclose(exact.locality_gibbs(rates, 0, 2, 3), rates < 2, atol=0.05)


def test_the_seed_fixes_the_result():
    first, again = (exact.locality_gibbs([1, 2, 2, 5], 0, 6, 3, seed=4) for _ in range(2))
    assert np.array_equal(first, again)


@pytest.mark.parametrize(("machines", "slots"), [(4, 1), (10, 1), (7, 4), (200, 2)])
def test_the_bernoulli_error_matches_the_two_distributions(machines, slots):
    k = np.arange(5)
    shared = stats.hypergeom.pmf(k, machines * slots, 3 * slots, 4)
    distance = np.linalg.norm(shared - stats.binom.pmf(k, 4, 3 / machines))
    assert exact.bernoulli_error(machines, 3, slots) == pytest.approx(distance)


def test_the_bernoulli_error_vanishes_in_small_and_large_clusters():
    assert exact.bernoulli_error(2, 3) == exact.bernoulli_error(3, 3) == 0
    assert exact.bernoulli_error(1_000, 3) < 1e-4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.knot_posterior([2, 5, 9], [1, 2, 3], 0), "replication must be a whole"),
        (lambda: exact.locality_gibbs([1, 2], 0, 4, 3, [0, 2]), "0, 1 or NaN"),
        (lambda: exact.locality_gibbs([1, 2], 0, 4, 3, miss=2), "between 0 and 1"),
        (lambda: exact.locality_gibbs([1, 2], 0, 4, 3, sweeps=0), "sweeps must be"),
        (lambda: exact.bernoulli_error(0, 3), "machines must be"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
