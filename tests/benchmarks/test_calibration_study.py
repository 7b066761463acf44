"""A small simulation-based calibration, and proof that it can fail."""

from dataclasses import replace

import calibration
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from truth import PRIORS

from forerun.inference.seeds import stream

TRACES = 24
WRONG_TRACES = 6
KINDS = [*calibration.LABELS, "job time"]
ALPHA = 0.001  # for each of the two statistics of each kind


@pytest.fixture(scope="module")
def tables():
    """For each trace, the truth in row 0 and posterior draws below it."""
    return [
        calibration.truth_and_draws(seed, 7, True, stream(seed, "study")) for seed in range(TRACES)
    ]


def p_values(tables, kind):
    """Permutation tests of the truth's ranks, pooled over the traces and the kind's quantities.

    If the posterior is calibrated, a trace's truth is exchangeable with its draws. Taking a random
    row of each trace as the truth therefore gives the null distribution of any statistic, however
    the quantities are correlated.
    """
    rng = np.random.default_rng(0)
    values = np.array([table[[kind]] for table in tables])  # trace × row × quantity
    ranks = np.lexsort([rng.random(values.shape), values], axis=1).argsort(axis=1)
    scores = stats.norm.ppf((ranks + 0.5) / values.shape[1])
    rows = rng.integers(values.shape[1], size=(10_000, len(values)))
    rows[0] = 0
    chosen = scores[np.arange(len(values)), rows]  # permutation × trace × quantity
    spread = (chosen**2).mean(axis=(1, 2))
    bias = (chosen.mean(axis=1) ** 2).mean(axis=1)
    return {
        "spread": 2 * min((spread >= spread[0]).mean(), (spread <= spread[0]).mean()),
        "bias": (bias >= bias[0]).mean(),
    }


def distorted(tables, kind, *, scale=1.0, shift=0.0):
    """The tables with each posterior stretched about its median, and moved by `shift` sds."""
    for table in tables:
        values = table[[kind]] if kind in ("coefficient", "knot") else np.log(table[[kind]])
        draws = values.iloc[1:]
        moved = draws.median() + scale * (draws - draws.median()) + shift * draws.std()
        yield pd.concat([values.iloc[:1], moved])


@pytest.mark.parametrize("kind", KINDS)
def test_the_truth_is_exchangeable_with_the_draws(tables, kind):
    assert min(p_values(tables, kind).values()) > ALPHA


@pytest.mark.parametrize(
    ("kind", "fault", "statistic"),
    [
        ("coefficient", {"scale": 0.8}, "spread"),
        ("coefficient", {"scale": 1.25}, "spread"),
        ("coefficient", {"shift": 0.3}, "bias"),
        ("shape", {"scale": 0.6}, "spread"),
        ("shape", {"shift": 0.6}, "bias"),
        ("r", {"scale": 0.6}, "spread"),
        ("r", {"shift": 0.75}, "bias"),
        ("knot", {"scale": 0}, "spread"),
        ("job time", {"scale": 0.33}, "spread"),
        ("job time", {"shift": 1.25}, "bias"),
    ],
    ids=str,
)
def test_a_miscalibrated_posterior_fails(tables, kind, fault, statistic):
    assert p_values(list(distorted(tables, kind, **fault)), kind)[statistic] < ALPHA


def test_a_model_without_contention_fails():
    """Its regression coefficients absorb the effect of load, and are wrong with confidence."""
    wrong = replace(PRIORS, contention=(1e-6, 0.1))
    tables = [
        calibration.truth_and_draws(seed, 7, True, stream(seed, "study"), wrong)
        for seed in range(WRONG_TRACES)
    ]
    assert p_values(tables, "coefficient")["spread"] < ALPHA


def test_posteriors_are_neither_too_narrow_nor_too_wide(tables):
    ranks = np.array([(t["coefficient"][1:] < t["coefficient"].iloc[0]).sum() for t in tables])
    scores = stats.norm.ppf((ranks + 0.5) / (calibration.DRAWS + 1))
    assert scores.std() == pytest.approx(1, abs=0.15)


def test_the_band_holds_uniform_ranks_and_rejects_those_of_a_narrow_posterior():
    rng, tail = np.random.default_rng(1), calibration.band_tail(200, 1)
    truth = rng.standard_normal((200, 300))

    def outside(sd):
        ranks = rng.binomial(calibration.DRAWS, stats.norm.cdf(truth / sd))
        return (calibration.min_tail_probability(ranks) < tail).mean()

    assert outside(1) == pytest.approx(0.05, abs=0.04)
    assert outside(0.7) > 0.95
