"""The checks of a fit of runs, and the forecasts behind them against plain conditioning."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest

from forerun.inference.runs.checks import run_checks
from forerun.inference.runs.predictive import Predictive
from forerun.inference.runs.surface import Surface
from forerun.inference.runs.validation import BACKTEST_DRAWS, DatedRuns


def checks(fit):
    return {check.name: check for check in run_checks(fit.trace, 1, thorough=False)}


def conditional(surface, draw, row, given):
    """One run's log time given some others, from the dense covariance of all runs."""
    x, y = surface.space.encode(surface.runs.settings), np.log(surface.runs.times()[""])
    mean, noise = (values[draw] for values in surface.prior_moments(x))
    matrix = surface.prior_covariance(x, x)[draw] + np.diag(noise)
    weights = np.linalg.solve(matrix[np.ix_(given, given)], matrix[given, row])
    variance = matrix[row, row] - weights @ matrix[given, row]
    return pytest.approx((mean[row] + weights @ (y - mean)[given], variance), rel=1e-3)


def test_the_backtest_sees_only_earlier_dates(quick_run_fit, run_table):
    days = np.random.default_rng(1).permutation(24) // 3
    fit = quick_run_fit(run_table.assign(date=days), date="date", draws=20)
    surface, history = Surface(fit.trace, BACKTEST_DRAWS), DatedRuns(fit.trace)
    mean, variance, noise = (values[2] for values in history.backtest().moments)
    for position, row in list(enumerate(history.rows))[3:]:
        expected = conditional(surface, 2, row, np.flatnonzero(days < days[row]))
        assert (mean[position], variance[position] + noise[position]) == expected


def test_the_groups_keep_each_draw_in_its_place(run_fit):
    idata, surface = run_fit.trace, Surface(run_fit.trace, 5)
    forecast = Predictive.of(surface.left_out(), surface.constants.noise_nu, surface.points.count)
    expected = forecast.log_density(surface.points.y, surface.points.censored)
    stored = idata["log_likelihood"]["log_seconds"].to_numpy()
    np.testing.assert_allclose(
        stored.reshape(-1, expected.shape[1])[surface.draw_indices], expected, 1e-6
    )
    assert az.loo(idata).n_data_points == len(surface.points.y)
    assert set(idata["prior"].data_vars) == set(idata["posterior"].data_vars) - {"noise_factor"}
    assert float(np.log(idata["prior"]["length_scale"]).std()) == pytest.approx(1, abs=0.15)


def test_well_behaved_runs_pass_every_check(run_fit):
    assert [check.status for check in checks(run_fit).values()] == ["PASS"] * 5


def test_a_mistyped_run_is_named(quick_run_fit, run_table):
    table = pd.concat([run_table, run_table.head(1).assign(took=run_table["took"][0] * 10)])
    found = checks(quick_run_fit(table))["outlying runs"]
    assert found.status == "REVIEW"
    assert f"took {table['took'].iloc[-1]:.4g} s" in found.message


def test_a_cliff_at_the_largest_runs_is_found_and_repeated_only_beyond_them(quick_run_fit):
    size = np.repeat([1.0, 2, 4, 8, 16, 32], 3)
    took = size * np.where(size > 20, 4, 1) * np.random.default_rng(1).lognormal(0, 0.02, 18)
    fit = quick_run_fit(pd.DataFrame({"size": size, "took": took}))
    assert checks(fit)["largest runs"].status == "REVIEW"
    for size, repeated in [(10, False), (64, True)]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit.predict({"size": size})
        assert any("REVIEW on largest runs" in str(w.message) for w in caught) == repeated


def test_drift_is_dated_and_sized(quick_run_fit, run_table):
    slower = run_table["took"] * np.where(run_table["date"] >= "2025-01-15", 1.6, 1)
    fit = quick_run_fit(run_table.assign(took=slower))
    assert checks(fit)["drift"].status == "REVIEW"
    shift = DatedRuns(fit.trace).shift()
    assert np.exp(shift.size) == pytest.approx(1.6, abs=0.15)
    assert abs(shift.later_runs - 10) <= 1


def test_a_surface_that_the_runs_cannot_pin_down_is_flagged(quick_run_fit, run_table):
    distinct = run_table.drop_duplicates(["machines", "size", "colour"])
    rough = distinct.assign(took=np.random.default_rng(1).lognormal(4, 1.2, len(distinct)))
    assert checks(quick_run_fit(pd.concat([rough] * 2)))["left-out error"].status == "REVIEW"


def test_intervals_that_are_far_too_wide_are_flagged(quick_run_fit, run_table):
    fit = quick_run_fit(run_table, priors={"noise": (1, 0.01)})
    assert checks(fit)["calibration: left-out settings"].status != "PASS"


def test_timeouts_are_bounds_in_the_checks_and_the_likelihood(quick_run_fit, run_table):
    fit = quick_run_fit(run_table.assign(took=run_table["took"].clip(upper=250)), timeout=250)
    assert [check.status for check in checks(fit).values()] == ["PASS"] * 5
    stopped = fit.trace["constant_data"]["timed_out"].to_numpy()
    assert stopped.any()
    assert (fit.trace["log_likelihood"]["log_seconds"][..., stopped] <= 0).all()
