"""A small simulation-based calibration, and proof that it can fail."""

import calibration
import numpy as np
import pandas as pd
import pytest
from scipy import stats

TRACES = 10


@pytest.fixture(scope="module")
def quantiles():
    ranks = pd.DataFrame([calibration.ranks(seed, 7, labelled=True) for seed in range(TRACES)])
    return (ranks + 0.5) / (calibration.DRAWS + 1)


@pytest.mark.parametrize("name", ["coefficient", "knot", "r", "job time", "shape"])
def test_the_truth_has_a_uniform_rank(quantiles, name):
    assert stats.kstest(quantiles[[name]].to_numpy().ravel(), "uniform").pvalue > 0.001


def test_posteriors_are_neither_too_narrow_nor_too_wide(quantiles):
    assert stats.norm.ppf(quantiles["coefficient"]).std() == pytest.approx(1, abs=0.15)


def test_the_band_holds_uniform_ranks_and_rejects_those_of_a_narrow_posterior():
    rng, tail = np.random.default_rng(1), calibration.band_tail(200, 1)
    truth = rng.standard_normal((200, 300))

    def outside(sd):
        ranks = rng.binomial(calibration.DRAWS, stats.norm.cdf(truth / sd))
        return (calibration.surprise(ranks) < tail).mean()

    assert outside(1) == pytest.approx(0.05, abs=0.04)
    assert outside(0.7) > 0.95
