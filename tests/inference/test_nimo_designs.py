"""NIMO's designs and regressions, against their defining properties and closed forms."""

import numpy as np
import pytest

from forerun.inference.baselines.nimo import regression
from forerun.inference.baselines.nimo.designs import (
    binary_search_order,
    plackett_burman,
    with_foldover,
)


@pytest.mark.parametrize("runs", range(8, 52, 4))
def test_a_design_is_balanced_orthogonal_and_as_small_as_it_can_be(runs):
    for factors in range(runs - 4, runs):
        design = plackett_burman(factors)
        assert design.shape == (runs, factors)
        assert set(design.flat) == {-1, 1}
        assert not design.sum(axis=0).any()
        assert (design.T @ design == runs * np.eye(factors)).all()


def test_a_size_without_a_construction_gives_way_to_the_next():
    design = plackett_burman(50)
    assert (design.T @ design == 56 * np.eye(50)).all()


def test_three_factors_get_every_corner():
    assert len(np.unique(plackett_burman(3), axis=0)) == 8


@pytest.mark.parametrize("factors", [7, 11, 32])
def test_foldover_frees_main_effects_from_pairwise_interactions(factors):
    def aliasing(design):
        return np.einsum("ri,rj,rk->ijk", design, design, design)

    design = plackett_burman(factors)
    assert aliasing(design).any()
    assert not aliasing(with_foldover(design)).any()


def test_levels_come_in_binary_search_order():
    assert binary_search_order(9) == [0, 8, 4, 2, 6, 1, 3, 5, 7]
    for levels in range(1, 40):
        assert sorted(binary_search_order(levels)) == list(range(levels))


def test_a_regression_solves_the_normal_equations():
    rng = np.random.default_rng(0)
    x, y, at = rng.normal(size=(12, 3)), rng.normal(size=12), rng.normal(size=(5, 3))
    full = np.c_[np.ones(12), x]
    weights = np.linalg.solve(full.T @ full, full.T @ y)
    assert regression.predict(x, y, at) == pytest.approx(weights[0] + at @ weights[1:])


def test_an_attribute_that_never_varied_has_no_slope():
    x, y = np.full((3, 1), 0.1), np.array([1.0, 2.0, 6.0])
    assert regression.predict(x, y, np.array([[5.0]])) == pytest.approx(3)


@pytest.mark.parametrize(("rows", "terms"), [(2, 0), (2, 1), (4, 3), (3, 5), (12, 3)])
def test_leave_one_out_equals_refitting(rows, terms):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(rows, terms)), rng.normal(size=rows)
    x[1:, :1] = 0  # so the first row alone fixes a slope
    expected = []
    for row in range(rows):
        others, times = np.delete(x, row, axis=0), np.delete(y, row)
        centre = others.mean(axis=0)
        slopes = np.linalg.lstsq(others - centre, times - times.mean(), rcond=1e-9)[0]
        expected.append(times.mean() + (x[row] - centre) @ slopes)
    assert regression.leave_one_out(x, y) == pytest.approx(expected)
