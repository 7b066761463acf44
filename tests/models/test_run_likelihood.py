"""The compiled likelihood of whole runs, against a dense Normal over every single run."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from forerun.data.runs.roles import Roles
from forerun.data.runs.space import Space
from forerun.data.runs.table import read_runs
from forerun.models.density import compiled_density
from forerun.models.runs.likelihood import likelihood_data, log_likelihood
from forerun.models.runs.points import collapse

ENTRIES = 4


def simulated(size, timeout):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "machines": rng.integers(1, size // 4, size),
            "kind": rng.choice(list("abc"), size),
            "delay": rng.integers(0, 2, size),
            "seconds": rng.lognormal(3, 0.3, size),
        }
    )
    runs = read_runs(table, Roles("seconds"), timeout=timeout)
    return runs, collapse(runs, Space.of(runs.settings), "")


def compiled(points):
    with pm.Model():
        point = pt.dvector()
        value = compiled_density(log_likelihood, [point], likelihood_data(points, ENTRIES))
    return pytensor.function([point], [value, pytensor.grad(value, point)], mode="NUMBA")


def random_point(rng, timeouts):
    scalars = rng.lognormal(np.log([0.2, 0.3, 0.5, 0.2]), 0.4)
    lengths, slopes = rng.lognormal(0.5, 0.5, ENTRIES), rng.normal(0, 0.4, ENTRIES)
    return np.concatenate([scalars, lengths, slopes, rng.exponential(0.3, timeouts)])


def dense(runs, points, p):
    noise, amplitude, odds, category_sd = p[:4]
    (machines, kind, delay), y = (
        points.space.encode(runs.settings).T,
        np.log(runs.results["seconds"]),
    )
    excess = np.zeros(len(points.y))
    excess[points.censored] = p[12:]
    gaps = [np.subtract.outer(x, x) ** 2 for x in (machines, kind, delay)]
    gaps[1] = 2.0 * (gaps[1] > 0)
    r = np.sqrt(3 * sum(gap / length**2 for gap, length in zip(gaps, p[4:7], strict=True)))
    covariance = 1 + category_sd**2 * (gaps[1] == 0) + amplitude**2 * (1 + r) * np.exp(-r)
    floor = odds / (1 + odds)
    mean = points.level + np.log(floor + (1 - floor) * np.exp(p[8] * machines + p[10] * delay))
    normal = stats.multivariate_normal(mean, covariance + noise**2 * np.eye(len(y)))
    return normal.logpdf(y + excess[points.of_run]) + excess.sum()


def test_it_matches_the_dense_normal_but_for_a_constant():
    (runs, points), rng = simulated(30, timeout=28), np.random.default_rng(2)
    assert points.censored.any()
    assert points.count.max() > 1
    function = compiled(points)
    at = [random_point(rng, points.censored.sum()) for _ in range(5)]
    found, expected = [function(p)[0] for p in at], [dense(runs, points, p) for p in at]
    np.testing.assert_allclose(np.diff(found), np.diff(expected), atol=1e-4)


@pytest.mark.parametrize("size", [30, 120])
def test_its_gradient_matches_finite_differences_whole_or_in_blocks(size):
    _, points = simulated(size, timeout=33)
    function = compiled(points)
    p = random_point(np.random.default_rng(3), points.censored.sum())
    steps = 1e-6 * np.eye(len(p))
    differences = [(function(p + h)[0] - function(p - h)[0]) / 2e-6 for h in steps]
    np.testing.assert_allclose(function(p)[1], differences, rtol=1e-4, atol=1e-4)
