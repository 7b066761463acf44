"""Folds, scores and the mixture, each against an independent route."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from sklearn import metrics

from forerun.data.credit.classes import THREE_BANDS
from forerun.inference.evaluation.methods import stratified_folds
from forerun.inference.evaluation.mixture import MixtureGoal, least_cost_weights
from forerun.inference.evaluation.protocol import Cut, Protocol
from forerun.inference.evaluation.scores import Scored, calibration_error, repeat_band

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
shares = st.integers(0, 20).map(lambda twentieths: twentieths / 20)


def scored(band, probabilities):
    methods, repeats = tuple("ab"[: len(probabilities)]), probabilities.shape[1]
    protocol = Protocol(
        pd.DataFrame(), (Cut(None, band, THREE_BANDS),), methods, 4, repeats, "short", 0
    )
    return Scored.at(protocol, 0, probabilities)


@seeded
@given(st.lists(st.integers(0, 2), min_size=10, max_size=60), st.integers(2, 10))
def test_folds_share_out_every_band_evenly(bands, folds):
    band = np.array(bands)
    tests = np.array(stratified_folds(band, folds, np.random.default_rng(0)))
    assert (tests.sum(axis=0) == 1).all()
    for people in [band >= 0, band == 0, band == 1, band == 2]:
        assert np.ptp(tests[:, people].sum(axis=1)) <= 1


@seeded
@given(
    points=st.lists(st.tuples(shares, shares), max_size=6),
    costs=st.tuples(st.integers(1, 9), st.integers(0, 9)),
    low_share=st.floats(0.05, 0.95),
    cap=st.dictionaries(st.sampled_from(["max_fnr", "max_fpr"]), shares, max_size=1),
)
def test_the_mixture_matches_a_linear_programme(points, costs, low_share, cap):
    tpr, fpr = np.array([(0, 0), (1, 1), *points], float).T
    weights = least_cost_weights(tpr, fpr, low_share, MixtureGoal(*costs, **cap))
    cost = costs[0] * low_share * (1 - tpr) + costs[1] * (1 - low_share) * fpr
    errors, caps = (
        np.array([1 - tpr, fpr]),
        np.array([cap.get("max_fnr", 1), cap.get("max_fpr", 1)]),
    )
    best = linprog(cost, errors, caps, [np.ones(len(tpr))], [1])
    assert weights @ cost == pytest.approx(best.fun, abs=1e-9)
    assert (errors @ weights <= caps + 1e-12).all()
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert np.count_nonzero(weights) <= 1 + len(cap)


def test_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    band, probabilities = rng.integers(3, size=80), rng.dirichlet(np.ones(3), (2, 3, 80))
    at = scored(band, probabilities)
    found = at.quality.merge(at.rates("largest"))[["auc", "log_loss", "tpr", "fpr"]]

    def plain(p):
        rates = metrics.confusion_matrix(band == 0, p.argmax(axis=1) == 0, normalize="true")
        return metrics.roc_auc_score(band == 0, p[:, 0]), metrics.log_loss(band, p), *rates[::-1, 1]

    np.testing.assert_allclose(
        found, np.mean([[*map(plain, repeats)] for repeats in probabilities], axis=1)
    )


def test_a_table_sorted_by_band_wins_no_ties():
    at = scored(np.repeat([0, 1, 2], 100), np.full((1, 10, 300, 3), 1 / 3))
    np.testing.assert_allclose(at.rates("population")[["tpr", "fpr"]], 1 / 3, atol=0.06)
    assert at.quality["calibration_error"].item() == pytest.approx(0)


def test_calibration_error_measures_a_known_bias():
    rng = np.random.default_rng(0)
    truth = rng.uniform(0, 0.8, 50_000)
    assert calibration_error(truth + 0.1, rng.random(50_000) < truth) == pytest.approx(
        0.1, abs=0.01
    )


@pytest.mark.parametrize("repeats", [3, 50])
def test_bands_hold_95_percent_of_new_repeats(repeats):
    rates = np.random.default_rng(0).normal(0.5, 0.02, (10_000, repeats + 1))
    lower, upper = repeat_band(rates[:, 1:])
    assert np.mean((lower < rates[:, 0]) & (rates[:, 0] < upper)) == pytest.approx(0.95, abs=0.01)
