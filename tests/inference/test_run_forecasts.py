"""Run fits against simulated truth, their surface against scikit-learn's, and their suggestions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import forerun
from forerun.data.settings import settings_grid
from forerun.inference.runs import suggest
from forerun.inference.runs.forecast import RunForecaster
from forerun.inference.runs.predictive import Predictive
from forerun.inference.runs.surface import Moments, Surface

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
GRID = settings_grid({"machines": range(1, 17), "size": [1, 2, 4, 8]})
NOISE = 0.05


def truth(settings):
    return (
        10 + 120 * settings["size"] / settings["machines"] + 2 * settings["machines"]
    ).to_numpy()


def timed(settings, seed=1):
    noise = np.random.default_rng(seed).lognormal(0, NOISE, len(settings))
    return settings.assign(seconds=truth(settings) * noise, price_per_hour=settings["machines"])


def fit(table, **options):
    return forerun.fit_runs(table, "seconds", seed=1, chains=1, draws=250, tune=200, **options)


@pytest.fixture(scope="module")
def fitted():
    return fit(timed(GRID.sample(24, replace=True, random_state=1)))


@pytest.fixture(scope="module")
def few_machines():
    """Nothing was run on more than 4 machines."""
    return fit(timed(GRID.query("machines <= 4")))


def test_forecasts_are_near_the_truth_and_hold_new_runs(fitted):
    new = timed(pd.concat([GRID] * 5), seed=2)
    found = fitted.predict(new)
    assert np.abs(found["median"] / truth(new) - 1).mean() < 0.06
    # One table's forecasts err together, so the share that they hold varies from 80% to 98%.
    others = [fit(timed(GRID.sample(24, replace=True, random_state=k), k)) for k in (3, 4, 5)]
    found = pd.concat([found, *(other.predict(new) for other in others)])
    assert 0.85 < found["seconds"].between(found["lower"], found["upper"]).mean() < 0.95


def test_the_surface_is_scikit_learns_gp_at_the_same_parameters(fitted):
    surface = Surface(fitted.trace, max_draws=3)
    points, p, x = surface.points, surface.parameters(0), surface.space.encode(GRID)
    x = x[surface.ranges.inputs(x).beyond == 0]
    (trend, _), (at_points, noise) = surface.prior_moments(x), surface.prior_moments(points.x)
    found, left_out = surface.moments(x), surface.left_out()
    for i in range(3):
        kernel = 1 + p.amplitude[i] ** 2 * kernels.Matern(p.length_scale[i], nu=1.5)
        alpha, y = noise[i] * surface.observed.noise_scale[i], points.y - at_points[i]

        def twin(rows, kernel=kernel, alpha=alpha, y=y):
            model = GaussianProcessRegressor(kernel, alpha=alpha[rows], optimizer=None)
            return model.fit(points.x[rows], y[rows])

        mean, covariance = twin(slice(None)).predict(x, return_cov=True)
        np.testing.assert_allclose(found.mean[i], trend[i] + mean, atol=1e-5)
        np.testing.assert_allclose(found.variance[i], covariance.diagonal(), atol=1e-6)
        np.testing.assert_allclose(surface.covariance(x, x)[i], covariance, atol=1e-6)
        mean, sd = twin(slice(1, None)).predict(points.x[:1], return_std=True)
        assert left_out.mean[i, 0] == pytest.approx(at_points[i, 0] + mean, abs=1e-5)
        assert left_out.variance[i, 0] == pytest.approx(sd**2, abs=1e-6)


def test_draws_have_the_surfaces_distribution_whichever_rows_are_asked_for(few_machines):
    surface, rows = Surface(few_machines.trace), GRID.iloc[[0, 40, 63]]
    draws = few_machines.predict_draws(rows).to_numpy()
    for row, values in zip(surface.space.encode(rows), draws, strict=True):
        forecast = Predictive.of(surface.moments(row[None]), surface.constants.noise_nu)
        assert stats.kstest(np.log(values), forecast.cdf).pvalue > 1e-3
    np.testing.assert_allclose(few_machines.predict_draws(rows[2:])[0], draws[2], rtol=1e-5)


def test_without_a_gp_the_predictive_distribution_is_a_student_t():
    y, zero = np.array([-30, -2, 0.3, 4]), np.zeros((1, 4))
    forecast, exact = Predictive.of(Moments(zero, zero, zero + 2), 4), stats.t(4)
    np.testing.assert_allclose(forecast.cdf(y), exact.cdf(y), rtol=1e-2)
    found = forecast.log_density(y, np.array([False, False, False, True]))[0]
    np.testing.assert_allclose(found, [*exact.logpdf(y[:3]), exact.logsf(y[3])], atol=1e-2)


def test_intervals_widen_with_the_distance_from_the_runs(few_machines):
    found = few_machines.predict({"machines": [3, 8, 32, 128], "size": 2})
    assert (found["upper"] / found["lower"]).is_monotonic_increasing


def test_another_run_has_the_same_surface_and_new_noise(few_machines):
    forecaster = RunForecaster(few_machines._record, 1)
    first, second = (np.log(forecaster.draws(GRID[-1:], 4_000, run)) for run in (0, 1))
    surface = forecaster.surfaces[""]
    noise = np.sqrt(surface.moments(surface.space.encode(GRID[-1:])).noise.mean())
    assert (first - second).std() == pytest.approx(2**0.5 * noise, rel=0.1)


def test_a_timeout_counts_as_a_lower_bound():
    table = timed(GRID.query("machines in (1, 2, 4, 8, 16) and size in (1, 4, 8)"))
    slowest, cut = (
        GRID.query("machines == 1 and size == 8"),
        table.assign(seconds=table["seconds"].clip(upper=300)),
    )
    believed = fit(cut).predict(slowest).iloc[0]  # heavy tails doubt these runs, but not enough
    assert believed["median"] < 0.5 * truth(slowest)
    assert believed["upper"] < truth(slowest)
    found = fit(cut, timeout=300).predict(slowest).iloc[0]
    assert 300 < found["lower"] < truth(slowest) < found["upper"]


def test_resources_add_up_in_proportion_to_the_volume():
    table = GRID.sample(16, random_state=1).rename(columns={"size": "gigabytes"})
    table = table.assign(
        cpu=table["gigabytes"] * 90 / table["machines"], disk=table["gigabytes"] * 8
    )
    table["seconds"] = table["cpu"] + table["disk"]
    found = fit(table, volume="gigabytes", resources=["cpu", "disk"])
    median = found.predict({"machines": 6, "gigabytes": [4, 16]})["median"]
    assert median.tolist() == pytest.approx([4 * 23, 16 * 23], rel=0.08)


def test_for_accuracy_the_next_run_is_far_from_the_measured_ones(few_machines):
    ranked = few_machines.suggest(GRID.set_axis(GRID.index + 100))
    assert ranked["machines"].iloc[0] > 8
    assert ranked["score"].is_monotonic_decreasing
    pd.testing.assert_frame_equal(ranked.sort_index()[list(GRID)], GRID.set_axis(GRID.index + 100))


def test_a_batch_spreads_out_more_than_the_top_of_the_ranking(few_machines):
    def spread(batch):
        return np.log(few_machines.suggest(GRID, batch=batch)[list(GRID)].head(4)).var().sum()

    assert spread(4) > 1.5 * spread(1)


def test_the_goals_lead_to_the_fastest_or_the_cheapest_on_time():
    line = timed(GRID.query("size == 8"))
    found = fit(line.query("machines in (2, 3, 6, 9)"))
    assert found.suggest(line, "time")["machines"].iloc[0] >= 12
    assert found.suggest(line, "cost")["machines"].iloc[0] == 1
    assert found.suggest(line, "cost", deadline=240)["machines"].iloc[0] == 5


def test_expected_improvement_matches_simulation():
    y = np.random.default_rng(1).normal(1, 0.5, 400_000)
    found = suggest._expected_improvement(
        np.array([[1.0]]), np.array([[0.25]]), np.array([1.2]), 0.8
    )
    assert found == pytest.approx(((1.2 - y) * (y < 0.8)).mean(), rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "speed"}, "expected one of"),
        ({"goal": "cost"}, "candidates lack"),
        ({"batch": 0}, "batch"),
    ],
)
def test_bad_requests_are_named(fitted, options, message):
    with pytest.raises(forerun.InputError, match=message):
        fitted.suggest(GRID, **options)


def test_next_prints_the_ranking(cli, fitted, tmp_path):
    fitted.save(tmp_path / "fit.nc")
    outcome = cli("next", tmp_path / "fit.nc", "machines=1..16", "size=1,2,4,8", "--format", "csv")
    best = fitted.suggest(GRID).iloc[0]
    assert outcome.stdout.splitlines()[1].startswith(f"{best['machines']:.0f},{best['size']:.0f},")
    assert len(outcome.stdout.splitlines()) == 11
