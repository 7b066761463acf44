"""The simulated cohort has the shape that the thesis describes."""

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.data.credit.reader import read_survey


@pytest.fixture(scope="module", params=range(3))
def cohort(request):
    return forerun.simulate_cohort(seed=request.param)


def test_every_cut_of_the_sweep_fills_every_band(cohort):
    for low, high in [*np.linspace((420, 750), (820, 850), 9), (620, 800)]:
        assert pd.cut(cohort["score"], [-1, low, high, 1000]).value_counts().min() >= 30


def test_the_score_is_skewed_and_high_at_every_answer(cohort):
    assert cohort["score"].skew() < -0.8
    for item in cohort.filter(regex=r"_\d$"):
        assert (cohort.groupby(item)["score"].max() > 800).all()


def test_items_go_with_their_trait_and_traits_with_the_score(cohort):
    correlation = cohort.corr(numeric_only=True)
    assert correlation.loc["control_1", "control_2"] > 0.4
    assert correlation.loc["control_1", "control_3"] < -0.35
    assert abs(correlation.loc["control_1", "wellbeing_1"]) < 0.15
    assert correlation.loc["control_1", "score"] > 0.1


def test_it_is_read_as_simulated(cohort):
    survey = read_survey(cohort, score="score", cuts=(620, 800))
    assert survey.simulated
    assert survey.answers.shape == (1000, 31)
    assert set(survey.answers["gender"]) == {"female", "male"}


def test_the_seed_decides_the_cohort():
    first, again, other = (forerun.simulate_cohort(20, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("name", "value"), [("people", 0), ("people", 2.5), ("people", 10**9), ("seed", -1)]
)
def test_bad_arguments_are_named(name, value):
    with pytest.raises(forerun.InputError, match=f"{name}: found {value}"):
        forerun.simulate_cohort(**{name: value})
