"""The Spark graph, against the forward pass that forecasts use and against PyMC's own functions."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from spark_logs import Stage, application, later, write_log

import forerun
from forerun.data.spark.reader import read_application
from forerun.inference.fits.draws import flatten
from forerun.inference.sampling.predictive import log_densities
from forerun.inference.spark.growth import Change, Growth
from forerun.inference.spark.posterior import expected, parameters
from forerun.inference.spark.spill import Margins, spilled_share
from forerun.models.spark import process
from forerun.models.spark.load import Load
from forerun.models.spark.observations import observe

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    def run(executors, scale):
        rng = np.random.default_rng(executors)
        scan = Stage(
            list(rng.lognormal(1, 0.2, 20 * scale)), input_bytes=10**8, metrics={"gc": 0.1}
        )
        metrics = {"fetch": 0.3, "read": scale * 10**8, "spilled": (scale - 1) * 10**8}
        join = Stage(list(scale * rng.lognormal(1, 0.2, 16)), (0,), warm_up=1, metrics=metrics)
        return later(application([[scan, join]], executors, 2, gap=executors), 5_000 * executors)

    folder = tmp_path_factory.mktemp("logs")
    return [write_log(folder / str(n), run(n, scale)) for n, scale in [(2, 1), (4, 1), (3, 2)]]


@pytest.fixture(scope="module")
def fit(quick_spark_fit, logs):
    return quick_spark_fit(*logs)


@pytest.fixture(scope="module")
def model(logs):
    return forerun.spark_model(logs)


def test_the_forward_pass_gives_the_graphs_likelihood(logs, fit, model):
    observed = observe(read_application(logs), forerun.SparkPriors())
    posterior, tasks = fit.trace["posterior"].to_dataset().isel(draw=slice(5)), observed.tasks
    p, previous = parameters(posterior), tasks["previous"].to_numpy()
    work, warm_up, residual, spread = expected(p, observed.application, tasks)
    first, repeated = tasks["first"].to_numpy(), previous >= 0
    assert 10 < repeated.sum() < len(tasks)

    kept, scale = process.repeat(residual[:, previous], spread[:, previous], p.jitter)
    kept, scale = kept * repeated, np.where(repeated, scale, spread)
    centre = np.log(work * np.exp(kept) + first * warm_up * np.exp(kept * first[previous]))
    rounding = process.MIN_SPREAD**2 + (process.TICK / tasks["work"].to_numpy()) ** 2
    plain = stats.t(
        process.NU + 1, centre + p.offset[:, tasks["cell"]], np.sqrt(scale**2 + rounding)
    )
    found = flatten(log_densities(model, ["log_seconds"], posterior)["log_seconds"])
    np.testing.assert_allclose(found, plain.logpdf(np.log(tasks["work"])), atol=1e-3)


def test_pymc_predicts_and_scores_from_a_fit(fit, model):
    few = fit.trace.isel(draw=slice(20), missing_dims="ignore")
    options = {"model": model, "compile_kwargs": {"mode": "FAST_COMPILE"}, "progressbar": False}
    drawn = pm.sample_posterior_predictive(few, random_seed=1, **options)
    for name in ("log_seconds", "log_transfer"):
        gap = drawn["posterior_predictive"][name].mean() - drawn["observed_data"][name].mean()
        assert abs(gap) < 0.2
    scored = pm.compute_log_likelihood(few, extend_inferencedata=False, **options)
    assert set(scored.data_vars) == {"log_seconds", "log_transfer", "failures", "driver_contrast"}
    assert all(np.isfinite(values).all() for values in scored.data_vars.values())


def test_a_fit_goes_back_through_from_draws_unless_its_logs_differ(logs, fit, model):
    again = forerun.from_draws(model, fit.trace, seed=fit.seed)
    np.testing.assert_allclose(
        *(one.predict({"executors": 6})["median"] for one in (again, fit)), rtol=1e-4
    )
    with pytest.raises(forerun.InputError, match="other data"):
        forerun.from_draws(forerun.spark_model(logs[::-1]), fit.trace)


def test_priors_take_distributions(logs):
    priors = {"jitter": pm.HalfNormal.dist(0.01), "day_noise": pm.Uniform.dist(0.2, 0.3)}
    model = forerun.spark_model(logs, priors=priors)
    jitter, day = pm.draw([model["jitter"], model["day_noise"]], 200, 1, mode="FAST_COMPILE")
    assert jitter.max() < 0.05
    assert 0.2 <= day.min() < day.max() <= 0.3


@pytest.mark.parametrize(("executors", "per_host"), [(1, 1), (3, 2), (7, 3), (2, 8)])
def test_load_matches_a_count_over_pairs_of_executors(executors, per_host):
    host = np.arange(executors) // per_host
    together = host[:, None] == host
    load = Load.of(1_000, 4 * executors, executors, per_host, 2**30)
    assert load.remote_share == pytest.approx(1 - together.mean())
    assert load.per_host == pytest.approx(4 * together.sum(axis=1).mean())


def test_every_margin_that_is_drawn_agrees_with_the_logs(logs):
    app = observe(read_application(logs), forerun.SparkPriors()).application
    margin = Margins.of(app).draw(np.random.default_rng(1), 100)[:, app.cells["stage"]]
    shares = spilled_share(margin, app.cells["pressure"].to_numpy())
    assert set(app.cells["spilled"]) == {0, 1}
    np.testing.assert_allclose(shares - app.cells["spilled"].to_numpy(), 0, atol=1e-6)


def growth_of(tmp_path, *runs):
    paths = [
        write_log(tmp_path / str(n), application([run], 2, gap=n)) for n, run in enumerate(runs)
    ]
    return Growth.of(read_application(paths))


@pytest.mark.parametrize(("scans", "exponent"), [(21, 0.95), (80, 0)])
def test_a_shuffle_that_did_not_grow_counts_as_far_as_the_input_did(tmp_path, scans, exponent):
    def run(count):
        shuffle = Stage([1.0] * 4, (0,), metrics={"read": 10**8})
        return [Stage([1.0] * count, input_bytes=10**8), shuffle]

    assert growth_of(tmp_path, run(20), run(scans)).data[1] == pytest.approx(exponent, abs=0.03)


@pytest.mark.parametrize(("mebibytes", "tasks"), [(1, 1), (64, 50), (500, 1)])
def test_a_lone_scan_splits_unless_it_is_small_or_cannot(tmp_path, mebibytes, tasks):
    growth = growth_of(tmp_path, [Stage([1.0], input_bytes=mebibytes * 2**20)])
    assert growth.task_counts(np.array([1]), Change(1, 100, 1), 200, 0) == tasks
