"""The t emulators and the t process, against textbook formulas and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from forerun import InputError, exact

quick = settings(derandomize=True, max_examples=25, deadline=None, database=None)
seeds = st.integers(0, 2**32 - 1)


def is_like(sample, distribution):
    return stats.kstest(sample, distribution.cdf).pvalue > 1e-5


def remote_reads(rng, count=12):
    streamed, machines = np.arange(count) % 2, 4 + np.arange(count) // 2
    return streamed, machines, 1e-9 * (5 + streamed + 0.3 * machines + rng.normal(size=count))


@quick
@given(seeds)
def test_the_emulator_matches_the_normal_equations(seed):
    streamed, machines, rates = remote_reads(np.random.default_rng(seed))
    x, new = np.column_stack([np.ones(12), streamed, machines]), np.array([[1, 0, 3], [1, 1, 40]])
    inverse = np.linalg.inv(x.T @ x)
    beta = inverse @ x.T @ rates
    scale_matrix = np.sum((rates - x @ beta) ** 2) / 9 * (np.eye(2) + new @ inverse @ new.T)

    fit = exact.remote_read_emulator(streamed, machines, rates)
    rows = exact.remote_read_rows([0, 1], [3, 40])
    assert fit.df == 9
    assert_allclose(fit.predict(rows).location, new @ beta)
    assert_allclose(fit.predict(rows).scale ** 2, np.diag(scale_matrix))
    assert_allclose(fit.joint(rows).covariance, scale_matrix * 9 / 7)


def test_new_observations_follow_the_predicted_t():
    rng, rows = np.random.default_rng(0), exact.write_rows([2, 3, 4, 6, 9, 12, 20], knot=4)
    errors = []
    for y in rows @ [1, 2, -1.5] + rng.normal(size=(800, 7)):
        predicted = exact.t_emulator(rows[:-1], y[:-1]).predict(rows[-1])
        errors.extend((y[-1] - predicted.location) / predicted.scale)
    assert is_like(errors, stats.t(3))


def test_posterior_draws_lead_to_the_predicted_t():
    rng = np.random.default_rng(0)
    fit, rows = exact.remote_read_emulator(*remote_reads(rng, 7)), exact.remote_read_rows(1, [9, 2])
    coefficients, sigma = fit.draw(20_000, rng)
    new, mean = fit.predict(rows), fit.predict(rows, noise=False)
    means = coefficients @ rows[0]
    assert is_like(means, stats.t(4, mean.location[0], mean.scale[0]))
    assert is_like(rng.normal(means, sigma), stats.t(4, new.location[0], new.scale[0]))

    joint, contrast = fit.joint(rows), np.array([1, -1])
    gap = stats.t(4, contrast @ joint.location, np.sqrt(contrast @ joint.scale_matrix @ contrast))
    assert is_like(joint.draw(20_000, rng) @ contrast, gap)


def test_redundant_columns_get_no_weight():
    rates = np.array([3.0, 4.0, 8.0, 5.0])
    fit = exact.remote_read_emulator(streamed=0, machines=6, rates=rates)
    assert fit.df == 3
    assert_allclose(fit.coefficients, [5, 0, 0])
    assert_allclose(fit.predict([1, 1, 9]).scale ** 2, rates.var(ddof=1) * (1 + 1 / 4))
    assert not fit.draw(5, np.random.default_rng(0))[0][:, 1:].any()


def test_local_reads_are_predicted_by_their_group_means():
    fit = exact.local_read_emulator([0, 0, 1, 1], [1, 3, 6, 8])
    assert_allclose(fit.predict(exact.local_read_rows([0, 1])).location, [2, 7])


@quick
@given(seeds, st.floats(0.01, 3))
def test_the_process_matches_the_dense_formulas_on_every_row(seed, nugget):
    rng, r = np.random.default_rng(seed), np.array([0.5, 2.0])
    inputs = rng.normal(size=(8, 2)).repeat(rng.integers(1, 5, 8), axis=0)
    y, new = rng.normal(size=len(inputs)), np.vstack([inputs[0], rng.normal(size=(2, 2))])

    def kernel(left, right):
        return np.array([[np.exp(-r @ (a - b) ** 2) for b in right] for a in left])

    h, h_new = np.insert(inputs, 0, 1, axis=1), np.insert(new, 0, 1, axis=1)
    precision = np.linalg.inv(kernel(inputs, inputs) + nugget * np.eye(len(y)))
    inverse, cross = np.linalg.inv(h.T @ precision @ h), kernel(new, inputs)
    beta = inverse @ h.T @ precision @ y
    residual, left = y - h @ beta, h_new - cross @ precision @ h
    scale2 = residual @ precision @ residual / (len(y) - 3)
    latent = scale2 * (kernel(new, new) - cross @ precision @ cross.T + left @ inverse @ left.T)

    fit = exact.t_process(inputs, y, r, nugget)
    assert fit.df == len(y) - 3
    assert_allclose(fit.predict(new).location, h_new @ beta + cross @ precision @ residual)
    assert_allclose(fit.predict(new).scale ** 2, np.diag(latent) + scale2 * nugget)
    assert_allclose(fit.joint(new, noise=False).scale_matrix, latent, atol=1e-9)
    assert_allclose(np.diag(fit.joint(new).scale_matrix), fit.predict(new).scale ** 2)


def test_a_process_observed_at_one_input_is_a_sample_mean():
    y = np.random.default_rng(0).normal(size=5_000)
    predicted = exact.t_process(np.full((5_000, 3), 7), y, 1.0, 0.1).predict([7, 7, 7])
    assert predicted.df == 4_999
    assert_allclose(predicted.location, y.mean())
    assert_allclose(predicted.scale**2, y.var(ddof=1) * (1 + 1 / 5_000))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.t_emulator([[1, 0], [1, 1]], [1, 2]), "degrees of freedom"),
        (lambda: exact.local_read_emulator([], []), "degrees of freedom"),
        (lambda: exact.t_emulator([1, 1, 1], [1, 2]), "each of 3 rows"),
        (lambda: exact.t_emulator([1, 1], [1, np.nan]), "finite, not nan"),
        (lambda: exact.t_emulator("x", [1, 2]), "array of numbers"),
        (lambda: exact.t_emulator([1, 1], [1, 2]).predict([[1, 2]]), "1 columns"),
        (lambda: exact.t_emulator([1, 1], [1, 2]).joint(1).covariance, "more than 2"),
        (lambda: exact.remote_read_rows([0, 1], [2, 3, 4]), "one length"),
        (lambda: exact.local_read_rows(2), "0 or 1"),
        (lambda: exact.write_rows(2.5, 4), "machines must be a whole number"),
        (lambda: exact.t_process([1, 2, 3], [1, 2, 4], 1, 0), "nugget must be positive"),
        (lambda: exact.t_process([1, 2, 3], [1, 2, 4], [1, 1], 1), "r must be one number"),
        (lambda: exact.t_process([1, 2, 3], [1, 2, 4], 0, 1e-30), "singular"),
        (lambda: exact.t_process([], [], 1, 1), "degrees of freedom"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
