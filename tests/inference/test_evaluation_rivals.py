"""The rival classifiers, against known truths and optimality conditions."""

import numpy as np
import pytest
from scipy.special import softmax

from forerun.inference.evaluation import methods
from forerun.inference.evaluation.methods import EFFORTS, METHODS

RIVALS = [name for name in METHODS if not name.startswith("gp")]


def linear_truth(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, 5))
    truth = softmax(np.outer(x[:, 0] + x[:, 1], [-1, 0, 1]) + np.array([-1, 0.5, 0]), axis=1)
    return x, rng.multinomial(1, truth).argmax(axis=1), truth


@pytest.mark.parametrize("name", RIVALS)
def test_probabilities_are_near_the_true_ones(name):
    x, band, _ = linear_truth(400, seed=0)
    x_test, _, truth = linear_truth(500, seed=1)
    found = METHODS[name](x, band, x_test, 0)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert np.abs(found - truth).mean() < 0.5 * np.abs(truth.mean(axis=0) - truth).mean()
    np.testing.assert_allclose(found.mean(axis=0), truth.mean(axis=0), atol=0.08)


def test_the_radial_kernel_finds_rings():
    x = np.random.default_rng(0).standard_normal((400, 2))
    band = np.digitize(np.hypot(*x.T), [0.9, 1.5])
    found = METHODS["svm-radial"](x[:200], band[:200], x[200:], 0)
    assert (found.argmax(axis=1) == band[200:]).mean() > 0.8


@pytest.mark.parametrize("name", ["elastic-net", "naive-bayes", "svm-sigmoid", "gradient-boosting"])
@pytest.mark.parametrize("classes", [2, 3, 4])
def test_two_rows_a_class_and_more_questions_than_rows(name, classes):
    x = np.random.default_rng(0).standard_normal((2 * classes, 9))
    found = METHODS[name](x, np.arange(len(x)) % classes, x, 0)
    assert found.shape == (len(x), classes)
    np.testing.assert_allclose(found.sum(axis=1), 1)


def test_constant_answers_give_the_shares():
    found = METHODS["naive-bayes"](
        np.zeros((8, 1)), np.arange(8).clip(1, 5) // 2, np.ones((1, 1)), 0
    )
    np.testing.assert_allclose(found, [[0.25, 0.25, 0.5]])


def test_the_elastic_net_solves_its_stated_problem():
    x, band, _ = linear_truth(300, seed=0)
    l1_ratio, penalty = 0.5, 0.05
    (model,) = methods.fit_path(x, band, l1_ratio, np.array([penalty]), tolerance=1e-8)
    beta = model.coef_
    gradient = (np.eye(3)[band] - model.predict_proba(x)).T @ x / len(x) - penalty * (
        1 - l1_ratio
    ) * beta
    np.testing.assert_allclose(
        gradient[beta != 0], penalty * l1_ratio * np.sign(beta[beta != 0]), atol=1e-5
    )
    assert (np.abs(gradient[beta == 0]) <= penalty * l1_ratio + 1e-5).all()


def test_the_path_starts_where_the_first_coefficient_enters():
    x, band, _ = linear_truth(300, seed=0)
    start = methods.penalty_path(x, band, 0.5, 5)[0]
    models = methods.fit_path(x, band, 0.5, start * np.array([1.02, 0.98]), tolerance=1e-8)
    assert [model.coef_.any() for model in models] == [False, True]


def test_the_one_standard_error_rule():
    losses = np.array([[1.3, 1.3], [1.09, 1.09], [0.9, 1.1], [1.05, 1.05]])  # best: 1 ± 0.1
    assert methods.one_standard_error_rule(losses) == 1


@pytest.mark.parametrize(("effort", "tolerance"), [("short", 0.5), ("full", 1 / 6)])
def test_refining_closes_in_on_the_best_point(effort, tolerance):
    for target in np.random.default_rng(0).uniform(methods.GRID_LOWER, methods.GRID_UPPER, (20, 2)):
        _, found = methods.refined_search(
            lambda at, to=target: ((at - to) ** 2).sum(), EFFORTS[effort]
        )
        assert np.abs(found - target).max() <= tolerance + 1e-9
