"""The variational fit, against Chai's equations as written, brute force and the sampler."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import log_softmax, logsumexp, softmax
from threadpoolctl import threadpool_limits

import forerun
from forerun.data.credit.classes import THREE_BANDS, Classes
from forerun.data.credit.reader import read_survey
from forerun.inference.credit import bound, variational
from forerun.inference.credit.bound import BoundTerms, approximate, tighten
from forerun.inference.credit.fitting import classify
from forerun.inference.credit.posterior import as_latent
from forerun.inference.credit.variational import (
    Hyperparameters,
    choose_hyperparameters,
    fit_variational,
    hyperprior,
    linear_model,
)
from forerun.models.credit.contrasts import contrast_matrix, mixing
from forerun.models.credit.inputs import Training
from forerun.models.credit.priors import CreditPriors

PRIORS = CreditPriors()
CONTRASTS = contrast_matrix(3)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """As in `fit_variational`, whose parts are called directly here."""
    with threadpool_limits(1):
        yield


def settings(classes=3, amplitude=1.3):
    return Hyperparameters(0.2, mixing(classes - 1, amplitude, 0.6, -0.4), np.ones(1), 0, {})


def cohort(people, seed):
    table = forerun.simulate_cohort(people, seed=seed)
    survey = read_survey(table, score="score", cuts=(620, 800))
    return survey.answers, survey.band


def tiny(people, seed, classes=3, kernel="isotropic"):
    rng = np.random.default_rng(seed)
    answers = pd.DataFrame(rng.standard_normal((people, 3)), columns=[*"abc"])
    labels = Classes(tuple("ABCDE"[:classes]), True, 0)
    return Training.of(answers, rng.integers(classes, size=people), labels, kernel)


def logit_covariance(training, kernel):
    """Of all the logits, person by person, with some variance along (1, …, 1)."""
    root, people = training.basis.at(kernel.log_length_scale), len(training.band)
    contrasts = contrast_matrix(size := len(training.classes))
    classes = contrasts.T @ kernel.mixing @ kernel.mixing.T @ contrasts
    intercepts = PRIORS.intercept_sd**2 * contrasts.T @ contrasts
    return (
        np.kron(root @ root.T, classes)
        + np.kron(np.ones((people, people)), intercepts)
        + np.kron(np.eye(people), np.full((size, size), 0.7))
    )


def log_prior(log_length_scale, amplitude, second_scale, correlation, **_):
    """Of the default priors, over the logits of the shares and the logs of the scales."""
    shares = np.array([(log_length_scale + 1) / 2.6, (correlation + 1) / 2])
    scales = stats.norm.logpdf(np.log([amplitude, second_scale]), np.log([1, 0.35]), 0.6)
    return np.sum(stats.beta.logpdf(shares, 3, 3) + np.log(shares * (1 - shares)) + scales)


def choose(training, priors):
    return choose_hyperparameters(training, priors, hyperprior(training, priors))


def variances(linear, q):
    return np.einsum("ij,ajbk,ik->iab", linear.design, q.covariance, linear.design, optimize=True)


def dense_chai(K, band, steps=150):
    """The bound, m and V from the updates on every logit, in function space and damped."""
    people, C = len(band), len(K) // len(band)
    eye = np.eye(C)
    y, identity = eye[band], np.eye(C * people)
    b, W, alpha = np.full((people, C), 1 / C), np.zeros((people, C, C)), np.zeros(C * people)
    for _ in range(steps):
        V, m = np.linalg.inv(np.linalg.inv(K) + block_diag(*W)), (K @ alpha).reshape(-1, C)
        V = (V + V.T) / 2  # or rounding grows from step to step
        h, g_bar = np.empty(people), np.empty((people, C))
        for i in range(people):
            V_i, gaps = V[C * i : C * i + C, C * i : C * i + C], b[i] - eye
            S = W[i] + np.linalg.inv(V_i)
            log_g = m[i] + np.diag(gaps @ np.linalg.solve(S, gaps.T)) / 2
            g_bar[i] = softmax(log_g)
            spread = np.linalg.slogdet(S @ V_i)[1] - np.trace(S @ V_i)
            h[i] = C / 2 + spread / 2 + m[i] @ y[i] - logsumexp(log_g)

            L = np.linalg.cholesky(V_i)
            values, P = np.linalg.eigh(L.T @ gaps.T @ np.diag(g_bar[i]) @ gaps @ L)
            turn = np.linalg.inv(L).T @ P
            W[i] += (turn @ np.diag(np.sqrt(values + 1 / 4) + 1 / 2) @ turn.T - S) / 2
        ratio = np.linalg.solve(K, V)
        kl = (np.trace(ratio) + alpha @ K @ alpha - C * people - np.linalg.slogdet(ratio)[1]) / 2
        b += (g_bar - b) / 2
        alpha += np.linalg.solve(identity + block_diag(*W) @ K, (y - g_bar).ravel() - alpha) / 4
    return h.sum() - kl, m, V


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_it_matches_the_dense_updates_on_every_logit(classes, monkeypatch):
    monkeypatch.setattr(bound, "BLOCK_ROWS", 5)
    training, kernel, contrasts = (
        tiny(8, classes, classes),
        settings(classes),
        contrast_matrix(classes),
    )
    expected, m, V = dense_chai(logit_covariance(training, kernel), training.band)
    linear = linear_model(training, PRIORS, kernel)
    q, _ = approximate(linear, tolerance=1e-11)
    blocks = np.einsum("iaib->iab", V.reshape(8, classes, 8, classes))
    assert q.bound == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(q.people.m, m @ contrasts.T, atol=1e-3)
    np.testing.assert_allclose(variances(linear, q), contrasts @ blocks @ contrasts.T, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_lies_a_little_below_the_log_evidence(seed):
    training = tiny(5, seed)
    prior = np.random.default_rng(seed).multivariate_normal(
        np.zeros(15), logit_covariance(training, settings()), 100_000
    )
    fits = log_softmax(prior.reshape(-1, 5, 3), axis=-1)[:, range(5), training.band].sum(axis=1)
    evidence = logsumexp(fits) - np.log(len(fits))
    q, _ = approximate(linear_model(training, PRIORS, settings()))
    assert evidence - 1 < q.bound < evidence


@pytest.mark.parametrize("amplitude", [0.01, 1.0, 30.0])
@pytest.mark.parametrize("bands", ["mixed", "separable", "all alike"])
def test_the_bound_never_falls_and_settles(amplitude, bands):
    training = tiny(40, 0)
    mixed, separable = training.band, np.digitize(training.basis.x[:, 0], [-0.5, 0.5])
    band = {"mixed": mixed, "separable": separable, "all alike": 0 * mixed}[bands]
    linear = linear_model(training._replace(band=band), PRIORS, settings(amplitude=amplitude))
    q, history = approximate(linear)
    assert np.diff(history).min() >= 0
    # Where it stopped, the gradient in the mean vanishes.
    prior_gradient = np.einsum("jab,bj->aj", linear.prior_precision, q.mean)
    gradient = (q.people.residual.T @ linear.design - prior_gradient).ravel()
    assert gradient @ q.covariance.reshape(len(gradient), -1) @ gradient < 0.01


@pytest.mark.parametrize("scale", [0.1, 1.0, 10.0])
def test_tightening_lowers_no_term_and_passes_no_expectation(scale):
    rng = np.random.default_rng(0)
    root, m = scale * rng.standard_normal((30, 2, 2)), 2 * rng.standard_normal((30, 2))
    band = rng.integers(3, size=30)
    terms = BoundTerms(CONTRASTS.T, CONTRASTS.T[band], m, root @ root.mT, b=0 * m, W=0 * root)
    for _ in range(30):
        before, terms = terms, tighten(terms)
        assert (terms.h >= before.h - 1e-9).all()

    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    grid = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    fits = log_softmax((m[:, None] + grid @ root.mT) @ CONTRASTS, axis=-1)[range(30), :, band]
    expected = fits @ np.outer(weights, weights).ravel() / (2 * np.pi)
    assert (terms.h <= expected + 1e-9).all()
    assert (expected - terms.h).max() < scale


@pytest.mark.parametrize("kernel", ["ard", "isotropic"])
def test_no_nearby_hyperparameters_score_higher(kernel):
    answers, band = cohort(100, 0)
    training = Training.of(answers.iloc[:, ::8], band, THREE_BANDS, kernel)
    prior, points = hyperprior(training, PRIORS), []
    watched = replace(prior, values=lambda point: points.append(point) or prior.values(point))
    choose_hyperparameters(training, PRIORS, watched)

    def score(point):
        at = prior.at(point)
        return approximate(linear_model(training, PRIORS, at))[0].bound + at.log_prior

    best, steps = score(points[-1]), 0.2 * np.diag(prior.unit)
    assert best > score(prior.median) + 0.1
    assert max(score(points[-1] + step) for step in [*steps, *-steps]) < best + 0.03


def test_tight_priors_fix_the_hyperparameters():
    priors = CreditPriors(amplitude=(3.0, 1e-4), length_scale=(1e6, 1e6))
    chosen = choose(tiny(30, 0, kernel="ard"), priors)
    assert (chosen.mixing[0, 0], chosen.log_length_scale) == pytest.approx((3.0, 0.3), abs=0.01)
    assert chosen.variables["relevance_spread"] == pytest.approx(0.55, abs=0.04)


def test_the_prior_term_is_the_documented_prior():
    prior = hyperprior(tiny(8, 0), PRIORS)
    for at in map(prior.at, np.random.default_rng(0).normal(size=(5, 4))):
        assert at.log_prior == pytest.approx(log_prior(**at.variables))


def test_tight_distributions_fix_the_quantities_that_they_name():
    priors = CreditPriors(
        length_scale=pm.Uniform.dist(2, 2.01),
        amplitude=pm.Gamma.dist(mu=3, sigma=0.001),
        second_scale=pm.Truncated.dist(pm.Gamma.dist(2, 2), 0.5, 0.501),
        correlation=pm.TruncatedNormal.dist(-0.6, 0.001, lower=-1, upper=1),
        intercept_sd=pm.Normal.dist(0, [1, 4]),
    )
    chosen = choose(training := tiny(30, 0), priors)
    names = "log_length_scale", "amplitude", "second_scale", "correlation"
    found = [float(chosen.variables[name]) for name in names]
    assert found == pytest.approx((np.log(2), 3, 0.5, -0.6), abs=0.01)
    precision = linear_model(training, priors, chosen).prior_precision[0]
    np.testing.assert_allclose(precision, np.diag([1, 1 / 16]))


@pytest.mark.parametrize("intercept", [pm.StudentT.dist(4), pm.Normal.dist(1, 2)])
def test_an_intercept_that_q_cannot_take_is_refused(intercept):
    with pytest.raises(forerun.InputError, match=r"intercept_sd.*Normal with a mean of zero"):
        linear_model(tiny(8, 0), CreditPriors(intercept_sd=intercept), settings())


def test_the_draws_come_from_q_on_every_row(monkeypatch):
    monkeypatch.setattr(variational, "MAX_SEARCH_ROWS", 8)
    training = tiny(12, 0, kernel="ard")
    posterior, history = fit_variational(training, PRIORS, np.random.default_rng(0), 20_000)
    latent = as_latent(posterior, training.basis, CONTRASTS)
    first = [posterior[name].to_numpy()[0, 0] for name in ("part_scale", "relevance")]
    scale = training.basis.scales(*first, latent.log_length_scale[0])
    linear = linear_model(training, PRIORS, Hyperparameters(0, latent.mixing[0], scale, 0, {}))
    q, _ = approximate(linear)
    gaps = latent.intercept[:, None] + training.basis.training @ latent.coefficients - q.people.m
    assert history[-1] == pytest.approx(q.bound)
    np.testing.assert_allclose(gaps.mean(axis=0), 0, atol=0.05)
    covariances = np.einsum("sia,sib->iab", gaps, gaps) / 20_000
    np.testing.assert_allclose(covariances, variances(linear, q), atol=0.07)


def test_it_predicts_as_the_sampler_does():
    answers, band = cohort(300, 0)
    training = Training.of(answers[:120], band[:120], THREE_BANDS, "ard")
    sampled, approximated = (
        classify(training, answers[120:], method=method, seed=0)
        for method in ("nuts", "variational")
    )
    assert np.abs(sampled - approximated).mean() < 0.03
    assert np.corrcoef(sampled[:, 0], approximated[:, 0])[0, 1] > 0.95
