"""Sums of t variables and task times, against convolution, Fourier inversion and simulation."""

from math import inf, isnan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from forerun import InputError, exact
from forerun.inference.baselines.exact.scale_mixture import normal_mixture
from forerun.inference.baselines.exact.walker_saw import walker_saw

quick = settings(derandomize=True, max_examples=20, deadline=None, database=None)
scales, points = st.floats(0.3, 3), st.floats(-12, 12)
odd = st.integers(0, 30).map(lambda m: 2 * m + 1)


def convolved(x, scale, dfs):
    """P(T₀ + scale · T₁ ≤ x), by the trapezium rule over T₀ = sinh(u)."""
    u = np.linspace(-25, 25, 10_001)
    density = stats.t.pdf(np.sinh(u), dfs[0]) * np.cosh(u)
    return np.trapezoid(density * special.stdtr(dfs[1], (x - np.sinh(u)) / scale), u)


@pytest.mark.parametrize(
    ("dfs", "expected"),
    [((3, 5, 7), 0.819582), ((31, 41, 51), 0.857858), ((101, 61, 91), 0.859882)],
)
def test_the_reference_values(dfs, expected):
    total = exact.t_sum([1, 2, 0.5], dfs)
    assert total.error == 0
    assert total.cdf(2.5) == pytest.approx(expected, abs=5e-7)


@quick
@given(points, scales, st.tuples(odd, odd))
def test_odd_degrees_of_freedom_match_convolution(x, scale, dfs):
    assert exact.t_sum([1, scale], dfs).cdf(x) == pytest.approx(convolved(x, scale, dfs), abs=1e-9)


@quick
@given(points, scales, st.tuples(*[st.sampled_from([1, 1.5, 2, 3, 4, 10, 1_001, 20_000, inf])] * 2))
def test_any_degrees_of_freedom_are_within_the_stated_error_and_the_bounds(x, scale, dfs):
    total, truth = exact.t_sum([1, scale], dfs), convolved(x, scale, dfs)
    lower, upper = total.cdf_bounds(x)
    assert abs(total.cdf(x) - truth) <= total.error + 1e-9 < 3e-5
    assert lower - 1e-9 <= truth <= upper + 1e-9


def test_the_bounds_for_even_degrees_of_freedom_are_the_odd_neighbours():
    heavier, lighter = convolved(2, 2, (3, 9)), convolved(2, 2, (5, 11))
    lower, upper = exact.t_sum([1, 2], [4, 10]).cdf_bounds([-2, 2])
    assert_allclose([lower, upper], [[1 - lighter, heavier], [1 - heavier, lighter]])


def test_exact_weights_are_a_distribution_at_1001_degrees_of_freedom():
    weights, widths, dfs = walker_saw([1, 2], [1_001, 3])
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1, abs=1e-12)
    assert special.stdtr(dfs, 2.5 / widths) @ weights == pytest.approx(
        convolved(2.5, 2, (1_001, 3))
    )


def test_the_approximation_is_a_distribution_at_1001_degrees_of_freedom():
    total, x = exact.t_sum([1, 2, 0.5], 1_001), np.linspace(-20, 20, 2_001)
    assert 0 < total.error < 1e-4
    assert np.diff(total.cdf(x)).min() >= -1e-15
    assert_allclose(total.cdf([-inf, 0, inf]), [0, 0.5, 1])
    assert np.trapezoid(x**2 * total.pdf(x), x) == pytest.approx(5.25 * 1_001 / 999)


@pytest.mark.parametrize("copies", [2, 7, 1_000])
def test_many_copies_match_the_inverse_of_their_characteristic_function(copies):
    weights, widths, error = normal_mixture([1 / np.sqrt(3 * copies)], [3], [copies])

    def integrand(t, x):
        u = t / np.sqrt(copies)
        return np.sin(t * x) / t * np.exp(copies * (np.log1p(u) - u)) / np.pi

    for x in (0.7, 2.3):
        truth = 0.5 + integrate.quad(integrand, 0, 30, args=(x,))[0]
        assert abs(special.ndtr(x / widths) @ weights - truth) < error


@pytest.mark.parametrize("dfs", [(3, 5), (4, 7), (1, 1), (inf, inf)])
def test_the_density_and_quantiles_agree_with_the_cdf(dfs):
    total, x = exact.t_sum([1e-9, 2e-9], dfs, locations=[1e-9, 0]), np.linspace(-4e-9, 6e-9, 11)
    assert_allclose(total.pdf(x), (total.cdf(x + 1e-13) - total.cdf(x - 1e-13)) / 2e-13, rtol=1e-6)
    assert_allclose(total.cdf([total.quantile(0.01), total.quantile(0.7)]), [0.01, 0.7])


def task(dfs=(5, 7, 3, 9), **changes):
    events = map(exact.StudentT, [1, 3, 2, 10], [0.1, 0.4, 0.3, 1.0], dfs)
    return exact.task_time(
        *events, **{"reads": 6, "local_chance": 0.3, "writes": 2, "init": 0.5} | changes
    )


def test_cauchy_scales_add_and_normal_variances_add():
    j, x = np.arange(7), np.array([[20.0], [29.0], [33.0]])
    weights, centres = stats.binom.pmf(j, 6, 0.3), j + 3 * (6 - j) + 14.5
    cauchy = stats.cauchy(centres, 0.1 * j + 0.4 * (6 - j) + 0.6 + 1)
    normal = stats.norm(centres, np.sqrt(0.01 * j + 0.16 * (6 - j) + 0.18 + 1))
    assert_allclose(task(df=1).cdf(x.ravel()), cauchy.cdf(x) @ weights)
    assert_allclose(task(df=inf).pdf(x.ravel()), normal.pdf(x) @ weights)
    assert isnan(task(df=1).mean)
    assert task(df=2).variance == inf


@pytest.mark.parametrize(("dfs", "is_exact"), [((5, 7, 9, 9), True), ((800, 1_500, 40, 6), False)])
def test_task_time_matches_simulation(dfs, is_exact):
    rng, draws = np.random.default_rng(0), 50_000
    local = 1 + 0.1 * rng.standard_t(dfs[0], (draws, 6))
    remote = 3 + 0.4 * rng.standard_t(dfs[1], (draws, 6))
    seconds = np.where(rng.random((draws, 6)) < 0.3, local, remote).sum(axis=1)
    seconds += (2 + 0.3 * rng.standard_t(dfs[2], (draws, 2))).sum(axis=1)
    seconds += 10.5 + rng.standard_t(dfs[3], draws)

    time, levels = task(dfs), np.linspace(0.02, 0.98, 13)
    assert (time.error == 0) == is_exact
    assert_allclose(time.cdf(np.quantile(seconds, levels)), levels, atol=0.01)
    assert time.mean == pytest.approx(seconds.mean(), abs=0.06)
    assert time.variance == pytest.approx(seconds.var(), rel=0.04)


def test_a_task_with_nothing_but_compute_is_its_t():
    time = task(reads=0, writes=0)
    assert time.quantile(0.9) == pytest.approx(stats.t.ppf(0.9, 9, 10.5))


@pytest.mark.parametrize(("chance", "mean"), [(0, 32.5), (1, 20.5)])
def test_reads_may_all_be_of_one_kind(chance, mean):
    assert task(local_chance=chance).quantile(0.5) == pytest.approx(mean)


def test_a_rate_scales_to_a_time():
    assert exact.StudentT(2.0, 0.5, 7).times(4) == exact.StudentT(8.0, 2.0, 7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.t_sum([1, 2], [3, 0]), "Degrees of freedom must be at least 1"),
        (lambda: exact.t_sum([1, 2], [3, np.nan]), "Degrees of freedom"),
        (lambda: exact.t_sum([1, -2], 3), "scales must be positive, not -2"),
        (lambda: exact.t_sum([1, 2], [3, 5, 7]), "one length"),
        (lambda: exact.t_sum([], []), "at least one term"),
        (lambda: exact.t_sum(1, 3).quantile(1), "between 0 and 1"),
        (lambda: task(reads=2.5), "reads must be a whole number"),
        (lambda: task(local_chance=1.5), "local_chance must be between"),
        (lambda: task().repeated(0), "times must be"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
