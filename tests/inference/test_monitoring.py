"""The updates behind `check`, each against a route that shares none of its code."""

import numpy as np
import pytest
from scipy import stats

from forerun.inference.monitoring.result import Criteria, compare
from forerun.inference.monitoring.updating import (
    DRIFT,
    MAX_SCALES,
    NU,
    Observed,
    censored_mean,
    level_shifts,
    outlasting,
)

RUN_SD, STAGE_SD = 0.1, 0.07


@pytest.mark.parametrize("seen", [(0.15, 0.2), (0.0, 1.0)], ids=["a slow run", "one slow stage"])
def test_the_update_agrees_with_importance_sampling(seen):
    rng = np.random.default_rng(1)
    levels = rng.normal(0, RUN_SD, (8_000, 1)) + rng.normal(0, STAGE_SD, (8_000, 3))
    observed = Observed(np.array([*seen, np.nan]), np.full(3, 0.003))
    updated = levels + level_shifts(levels, observed, rng)

    # The levels that were seen are proposed from their likelihood, and the run from its prior.
    run = RUN_SD * rng.standard_t(NU, (400_000, 1))
    proposed = rng.normal(seen, np.sqrt(0.003 + DRIFT**2), (400_000, 2))
    weights = stats.t.pdf(proposed - run, NU, scale=STAGE_SD).prod(axis=1)
    exact = np.hstack([proposed, run + rng.normal(0, STAGE_SD, run.shape)])
    mean = np.average(exact, axis=0, weights=weights)
    sd = np.sqrt(np.average((exact - mean) ** 2, axis=0, weights=weights))
    assert updated.mean(axis=0) == pytest.approx(mean, abs=0.02)
    assert updated.std(axis=0) == pytest.approx(sd, rel=0.2)


def test_running_tasks_count_as_in_a_censored_fit():
    values = np.random.default_rng(1).normal(1, 0.5, 400)
    ended, running = values[values < 1.1], np.full((values >= 1.1).sum(), 1.1)
    mean, _, sd = censored_mean(ended, running, 0.5)
    expected = stats.norm.fit(stats.CensoredData(ended, right=running))
    assert (mean, sd) == pytest.approx(expected, abs=0.01)


def test_a_running_task_is_drawn_as_by_rejection():
    rng = np.random.default_rng(1)
    drawn = outlasting(np.full((20_000, 1), 10.0), np.array([0.2]), np.array([11.0]), rng)
    errors = rng.standard_t(NU, 400_000)
    every = 10 * np.exp(0.2 / stats.t.std(NU) * errors[errors < MAX_SCALES])
    levels = [0.1, 0.5, 0.9]
    assert np.quantile(drawn, levels) == pytest.approx(np.quantile(every[every > 11], levels), 0.02)


def test_usual_runs_raise_alarms_at_the_stated_rate():
    rng = np.random.default_rng(1)
    found = compare(
        rng.gamma(3, size=4_000), rng.gamma(3, size=(4_000, 500)), Criteria(0.9, 0.05, None)
    )
    shares = found["status"].value_counts(normalize=True)
    assert [shares["slow"], shares["fast"]] == pytest.approx([0.05, 0.05], abs=0.012)
