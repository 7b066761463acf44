"""The variational fit, against Chai's equations as written, brute force and the sampler."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import log_softmax, logsumexp, softmax
from threadpoolctl import threadpool_limits

import forerun
from forerun.data.credit.reader import read_survey
from forerun.inference.credit.fitting import classify
from forerun.inference.credit.variational import (
    CORNERS,
    BoundTerms,
    Hyperparameters,
    approximate,
    choose_hyperparameters,
    fit_variational,
    hyperprior,
    linear_model,
    tighten,
)
from forerun.models.credit.basis import CONTRASTS, Basis
from forerun.models.credit.observations import Encoder
from forerun.models.credit.priors import CreditPriors

PRIORS = CreditPriors()
SETTINGS = Hyperparameters(0.2, 1.3, 0.6, -0.4)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """As in `fit_variational`, whose parts are called directly here."""
    with threadpool_limits(1):
        yield


def cohort(people, seed):
    table = forerun.simulate_cohort(people, seed=seed)
    survey = read_survey(table, score="score", cuts=(620, 800))
    return Encoder.learn(survey.answers).encode(survey.answers), survey.band


def tiny(people, seed):
    rng = np.random.default_rng(seed)
    return Basis.build(rng.standard_normal((people, 3))), rng.integers(3, size=people)


def logit_covariance(basis, settings):
    """Of the three logits, person by person, with some variance along (1, 1, 1)."""
    root, people = basis.at(settings.log_length_scale), len(basis.x)
    classes = CONTRASTS.T @ settings.mixing @ settings.mixing.T @ CONTRASTS
    intercepts = PRIORS.intercept_sd**2 * CONTRASTS.T @ CONTRASTS
    return (
        np.kron(root @ root.T, classes)
        + np.kron(np.ones((people, people)), intercepts)
        + np.kron(np.eye(people), np.full((3, 3), 0.7))
    )


def log_prior(log_length_scale, amplitude, second_scale, correlation):
    """Of the default priors, over the logits of the shares and the logs of the scales."""
    shares = np.array([(log_length_scale + 1) / 2.6, (correlation + 1) / 2])
    scales = stats.norm.logpdf(np.log([amplitude, second_scale]), np.log([1, 0.35]), 0.6)
    return np.sum(stats.beta.logpdf(shares, 3, 3) + np.log(shares * (1 - shares)) + scales)


def dense_chai(K, band, steps=150):
    """The bound, m and V from the updates on three logits, in function space and damped."""
    people, eye = len(band), np.eye(3)
    y, identity = eye[band], np.eye(3 * people)
    b, W, alpha = np.full((people, 3), 1 / 3), np.zeros((people, 3, 3)), np.zeros(3 * people)
    for _ in range(steps):
        V, m = np.linalg.inv(np.linalg.inv(K) + block_diag(*W)), (K @ alpha).reshape(-1, 3)
        h, g_bar = np.empty(people), np.empty((people, 3))
        for i in range(people):
            V_i, gaps = V[3 * i : 3 * i + 3, 3 * i : 3 * i + 3], b[i] - eye
            S = W[i] + np.linalg.inv(V_i)
            log_g = m[i] + np.diag(gaps @ np.linalg.solve(S, gaps.T)) / 2
            g_bar[i] = softmax(log_g)
            spread = np.linalg.slogdet(S @ V_i)[1] - np.trace(S @ V_i)
            h[i] = 3 / 2 + spread / 2 + m[i] @ y[i] - logsumexp(log_g)

            L = np.linalg.cholesky(V_i)
            values, P = np.linalg.eigh(L.T @ gaps.T @ np.diag(g_bar[i]) @ gaps @ L)
            turn = np.linalg.inv(L).T @ P
            W[i] += (turn @ np.diag(np.sqrt(values + 1 / 4) + 1 / 2) @ turn.T - S) / 2
        ratio = np.linalg.solve(K, V)
        kl = (np.trace(ratio) + alpha @ K @ alpha - 3 * people - np.linalg.slogdet(ratio)[1]) / 2
        b += (g_bar - b) / 2
        alpha += np.linalg.solve(identity + block_diag(*W) @ K, (y - g_bar).ravel() - alpha) / 4
    return h.sum() - kl, m, V


@pytest.mark.parametrize("seed", range(2))
def test_it_matches_the_dense_updates_on_three_logits(seed):
    basis, band = tiny(8, seed)
    bound, m, V = dense_chai(logit_covariance(basis, SETTINGS), band)
    q, _ = approximate(linear_model(basis, band, PRIORS, SETTINGS), tolerance=1e-11)
    blocks = np.einsum("iaib->iab", V.reshape(8, 3, 8, 3))
    assert q.bound == pytest.approx(bound, abs=1e-6)
    np.testing.assert_allclose(q.terms.m, m @ CONTRASTS.T, atol=1e-3)
    np.testing.assert_allclose(q.terms.V, CONTRASTS @ blocks @ CONTRASTS.T, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_lies_a_little_below_the_log_evidence(seed):
    basis, band = tiny(5, seed)
    prior = np.random.default_rng(seed).multivariate_normal(
        np.zeros(15), logit_covariance(basis, SETTINGS), 100_000
    )
    fits = log_softmax(prior.reshape(-1, 5, 3), axis=-1)[:, range(5), band].sum(axis=1)
    evidence = logsumexp(fits) - np.log(len(fits))
    q, _ = approximate(linear_model(basis, band, PRIORS, SETTINGS))
    assert evidence - 1 < q.bound < evidence


@pytest.mark.parametrize("amplitude", [0.01, 1.0, 30.0])
@pytest.mark.parametrize("bands", ["mixed", "separable", "all alike"])
def test_the_bound_never_falls_and_settles(amplitude, bands):
    basis, mixed = tiny(40, 0)
    separable = np.digitize(basis.x[:, 0], [-0.5, 0.5])
    band = {"mixed": mixed, "separable": separable, "all alike": 0 * mixed}[bands]
    linear = linear_model(basis, band, PRIORS, SETTINGS._replace(amplitude=amplitude))
    q, history = approximate(linear)
    assert np.diff(history).min() >= 0
    # Where it stopped, the gradient in the mean vanishes.
    prior_gradient = np.einsum("jab,bj->aj", linear.prior_precision, q.mean)
    gradient = (q.terms.residual.T @ linear.design - prior_gradient).ravel()
    assert gradient @ q.covariance.reshape(len(gradient), -1) @ gradient < 0.01


@pytest.mark.parametrize("scale", [0.1, 1.0, 10.0])
def test_tightening_lowers_no_term_and_passes_no_expectation(scale):
    rng = np.random.default_rng(0)
    root, m = scale * rng.standard_normal((30, 2, 2)), 2 * rng.standard_normal((30, 2))
    band = rng.integers(3, size=30)
    terms = BoundTerms(CORNERS[band], m, root @ root.mT, b=0 * m, W=0 * root)
    for _ in range(30):
        before, terms = terms, tighten(terms)
        assert (terms.h >= before.h - 1e-9).all()

    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    grid = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    fits = log_softmax((m[:, None] + grid @ root.mT) @ CONTRASTS, axis=-1)[range(30), :, band]
    expected = fits @ np.outer(weights, weights).ravel() / (2 * np.pi)
    assert (terms.h <= expected + 1e-9).all()
    assert (expected - terms.h).max() < scale


def test_no_nearby_hyperparameters_score_higher():
    x, band = cohort(200, 0)
    basis = Basis.build(x, rank=40)
    chosen = choose_hyperparameters(basis, band, PRIORS)

    def score(settings):
        q, _ = approximate(linear_model(basis, band, PRIORS, settings))
        return q.bound + log_prior(*settings)

    for name, value in chosen._asdict().items():
        for step in (-0.05, 0.05):
            assert score(chosen._replace(**{name: value + step})) < score(chosen) + 0.02


def test_tight_priors_fix_the_hyperparameters():
    priors = CreditPriors(amplitude=(3.0, 1e-4), length_scale=(1e6, 1e6))
    chosen = choose_hyperparameters(*tiny(30, 0), priors)
    assert (chosen.amplitude, chosen.log_length_scale) == pytest.approx((3.0, 0.3), abs=0.01)


def test_the_prior_term_is_the_documented_prior():
    for point in np.random.default_rng(0).normal(size=(5, 4)):
        settings, log_density = hyperprior(PRIORS).at(point)
        assert log_density == pytest.approx(log_prior(*settings))


def test_tight_distributions_fix_the_quantities_that_they_name():
    priors = CreditPriors(
        length_scale=pm.Uniform.dist(2, 2.01),
        amplitude=pm.Gamma.dist(mu=3, sigma=0.001),
        second_scale=pm.Truncated.dist(pm.Gamma.dist(2, 2), 0.5, 0.501),
        correlation=pm.TruncatedNormal.dist(-0.6, 0.001, lower=-1, upper=1),
        intercept_sd=pm.Normal.dist(0, [1, 4]),
    )
    basis, band = tiny(30, 0)
    chosen = choose_hyperparameters(basis, band, priors)
    assert chosen == pytest.approx((np.log(2), 3, 0.5, -0.6), abs=0.01)
    precision = linear_model(basis, band, priors, chosen).prior_precision[0]
    np.testing.assert_allclose(precision, np.diag([1, 1 / 16]))


@pytest.mark.parametrize("intercept", [pm.StudentT.dist(4), pm.Normal.dist(1, 2)])
def test_an_intercept_that_q_cannot_take_is_refused(intercept):
    with pytest.raises(forerun.InputError, match=r"intercept_sd.*Normal with a mean of zero"):
        choose_hyperparameters(*tiny(8, 0), CreditPriors(intercept_sd=intercept))


def test_the_draws_come_from_q():
    basis, band = tiny(12, 0)
    latent, history = fit_variational(basis, band, PRIORS, np.random.default_rng(0), 20_000)
    settings = Hyperparameters(*(values[0] for values in latent[:4]))
    q, _ = approximate(linear_model(basis, band, PRIORS, settings))
    varying = basis.at(settings.log_length_scale) @ latent.weights @ settings.mixing.T
    gaps = latent.intercept[:, None] + varying - q.terms.m
    assert history[-1] == pytest.approx(q.bound)
    np.testing.assert_allclose(gaps.mean(axis=0), 0, atol=0.05)
    np.testing.assert_allclose(np.einsum("sia,sib->iab", gaps, gaps) / 20_000, q.terms.V, atol=0.07)


def test_it_predicts_as_the_sampler_does():
    x, band = cohort(300, 0)
    sampled, variational = (
        classify(x[:120], band[:120], x[120:], method=method, seed=0)
        for method in ("nuts", "variational")
    )
    assert np.abs(sampled - variational).mean() < 0.03
    assert np.corrcoef(sampled[:, 0], variational[:, 0])[0, 1] > 0.95
