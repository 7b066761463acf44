"""Spark fits of simulated and real logs, against the truth and a plain twin."""

import io
import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from spark_logs import Stage, application, event, task_end, write_log

import forerun
from forerun.data import example
from forerun.data.spark.reader import read_application
from forerun.inference.spark.fitting import task_law
from forerun.inference.spark.new_runs import NewRuns
from forerun.inference.spark.summaries import Review
from forerun.models import density
from forerun.models.packing import pack
from forerun.models.spark import process
from forerun.models.spark.likelihood import likelihood_data, log_likelihood
from forerun.models.spark.observations import observe

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
SECRET, NAME = "hunter2-secret", "<script>alert(1)</script> at job.py:7"


def simulate(executors, seed, scale=1, power=0.0):
    """A scan, a side branch and a skewed join, and then a second job. Tasks slow by a `power`."""
    rng, lasting = np.random.default_rng(seed), np.random.default_rng(0)

    def stage(count, seconds, parents=(), heavy=1, **about):
        own = seconds * lasting.lognormal(0, 0.2, 400)[:count] * rng.lognormal(0, 0.05, count)
        own[count // 2] *= heavy
        own *= executors**power * rng.lognormal(0, 0.01)
        return Stage(list(own), parents, warm_up=0.5, **about)

    scan = stage(60 * scale, 2, input_bytes=10**8)
    join = stage(40, scale, (0, 1), heavy=12, name=NAME)
    jobs = [[scan, stage(6, 3 * scale), join], [stage(30, scale)]]
    secrets = event("EnvironmentUpdate", Spark_Properties={"password": SECRET})
    events = [secrets, *application(jobs, executors, 2, gap=2)]
    return [one | {"Properties": {"token": SECRET}} for one in events]


def truth(executors, **options):
    ends = [simulate(executors, seed, **options) for seed in range(100, 105)]
    return np.mean([(events[-1]["Timestamp"] - events[2]["Timestamp"]) / 1000 for events in ends])


@pytest.fixture(scope="module")
def fit_to(tmp_path_factory):
    def fit(*runs, **options):
        folder = tmp_path_factory.mktemp("logs")
        logs = [write_log(folder / f"log{n}", events) for n, events in enumerate(runs)]
        with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
            return forerun.fit_spark(logs, seed=1, chains=2, draws=300, tune=300, **options)

    return fit


@pytest.fixture(scope="module")
def one_log(fit_to):
    return fit_to(simulate(4, 1))


@pytest.fixture(scope="module")
def saved(one_log, tmp_path_factory):
    path = tmp_path_factory.mktemp("spark") / "fit.nc"
    one_log.save(path)
    return path


def test_the_compiled_likelihood_and_gradient_match_a_plain_twin(tmp_path):
    runs = [simulate(2, 1), simulate(8, 2), simulate(4, 3, scale=2)]
    runs[0] += [task_end(0, 3, 2, 2.5, "ExceptionFailure")]
    for number, one in enumerate(runs[1]):
        one.get("Task Info", {})["Locality"] = "ANY" if number % 3 else "NODE_LOCAL"
    seen = observe(read_application([write_log(tmp_path / str(n), e) for n, e in enumerate(runs)]))
    app, tasks, frailty = seen.application, seen.tasks, np.array([0.5, 1, 1.5, 2])
    app.stages[list(seen.stages)] = seen.stages
    data, sizes = pack(likelihood_data(seen, frailty, [4, 3, 8])), [1] * 6 + [4] * 7 + [3, 8, 8]

    def plain(vector):
        *parts, offset, warmed = np.split(vector[None], np.cumsum(sizes)[:-1], axis=1)
        p = process.Parameters(*parts, *np.pad([offset, warmed], [(0, 0), (0, 0), (4, 0)]))
        law = task_law(p, app, tasks, tasks.iloc[tasks["previous"]])
        total = law.logpdf(np.log(tasks["seconds"])).sum() + (offset**2).sum() / 2
        for stage, cells in app.cells.groupby("stage"):
            slowed = p.stage_slowdown[0, stage] * process.load(cells["slots"], p.knee[0])
            gaps = p.offset[0, cells.index] - slowed - p.run_effect[0, cells["run"]]
            floor = (p.jitter.item() ** 2 + process.FINEST**2) / (tasks["stage"] == stage).sum() * 3
            shape = ((p.stage_noise.item() * frailty[stage]) ** 2 + floor) * (np.eye(2) + 1)
            total += stats.multivariate_t(shape=shape, df=process.FREEDOM).logpdf(
                gaps[1:] - gaps[0]
            )
            a, mean = process.FAILURE_SHAPE, p.failure_rate.item() * cells["tasks"].sum()
            total += stats.nbinom(a, a / (a + mean)).logpmf(cells["failures"].sum())
        shape = p.driver_noise.item() ** 2 * (np.eye(2) + 1)
        return total + stats.multivariate_normal(cov=shape).logpdf(
            seen.log_driver[1:] - seen.log_driver[0]
        )

    def compiled(vector):
        return density._link(log_likelihood).from_python(vector, *data)

    here, there = np.random.default_rng(1).uniform(0.1, 0.9, (2, sum(sizes)))
    assert compiled(here)[0] - compiled(there)[0] == pytest.approx(plain(here) - plain(there))
    steps = 1e-6 * np.eye(len(here))
    slopes = [(compiled(here + step)[0] - compiled(here - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(compiled(here)[1], slopes, rtol=1e-4, atol=1e-4)


def test_one_log_gives_back_its_own_time_and_widens_with_distance(one_log):
    found = one_log.predict({"executors": [4, 16, 64]})
    assert found["median"][0] == pytest.approx(truth(4), rel=0.05)
    assert (found["upper"] / found["lower"]).is_monotonic_increasing
    assert "comes from the prior" in one_log.notes[0]
    warm_up = one_log.trace["posterior"]["warm_up"]
    assert warm_up.quantile(0.02) < 0.5 < warm_up.quantile(0.98)


@pytest.mark.parametrize("power", [0, 0.2])
def test_several_logs_learn_the_slowdown(fit_to, power):
    fit = fit_to(*(simulate(size, size, power=power) for size in (2, 4, 8)))
    found, expected = fit.predict({"executors": 16}).iloc[0], truth(16, power=power)
    assert found["median"] == pytest.approx(expected, rel=0.08)
    assert found["lower"] < expected < found["upper"]
    assert fit.trace["posterior"]["jitter"].mean() == pytest.approx(0.05, rel=0.35)


def test_more_input_takes_longer_as_far_as_the_logs_say(one_log, fit_to):
    larger = {"executors": 4, "input_scale": 3}
    assert one_log.predict(larger)["median"][0] == pytest.approx(truth(4, scale=3), rel=0.15)
    both = fit_to(simulate(4, 1), simulate(4, 2, scale=2))
    assert both.predict(larger)["median"][0] == pytest.approx(truth(4, scale=3), rel=0.06)


def test_failures_in_a_log_recur_in_forecasts(fit_to):
    events = application([[Stage([1.0] * 80)]], 1, 2)
    ends = [one for one in events if one["Event"] == "SparkListenerTaskEnd"]
    for failed, retry in zip(ends[::4], ends[2::4], strict=True):
        failed["Task End Reason"] = {"Reason": "ExceptionFailure"}
        retry["Task Info"]["Index"] = failed["Task Info"]["Index"]
    assert fit_to(events).predict({"cores": 2})["median"][0] == pytest.approx(40, rel=0.1)


def test_a_forecast_does_not_depend_on_the_others_asked_for(one_log, saved):
    together = one_log.predict_draws({"executors": [1, 4, 500], "input_scale": [0.01, 1]})
    alone = forerun.load(saved).predict_draws({"executors": 4})
    np.testing.assert_allclose(together[3], alone[0])
    assert (together > 0).all()


def test_no_cluster_beats_the_floor(one_log):
    floor, driver = Review(NewRuns(one_log.trace, 1)).floor()
    assert np.median(driver) == pytest.approx(6, rel=0.05)
    least = one_log.predict({"executors": [1, 8, 32, 128]})["median"].min()
    assert 0.6 * least < np.median(floor) < least


def test_a_plan_pays_for_the_driver_and_for_shared_machines(cli, saved):
    words = ["executors=2..9", "executors_per_machine=4", "--price=3600", "--deadline=60"]
    plans = pd.DataFrame(json.loads(cli("plan", saved, *words, "--top=0", "--format=json").stdout))
    assert list(plans["machines"]) == list(np.ceil(plans["executors"] / 4) + 1)
    np.testing.assert_allclose(plans["cost"], plans["machines"] * plans["mean"])
    assert plans["executors"][0] in (4, 8)
    assert plans["p_on_time"][0] >= 0.95


def test_the_report_names_the_skew_and_holds_no_secret(cli, one_log, saved, tmp_path):
    assert cli("report", saved, "-o", tmp_path / "r.html").status == 0
    page = (tmp_path / "r.html").read_text()
    for words in ("No cluster can beat", "In stage 2 the longest task", "The critical path has 3"):
        assert words in page
    assert "&lt;script&gt;alert(1)" in page
    assert SECRET not in page
    assert SECRET.encode() not in saved.read_bytes()


def test_a_log_of_other_code_fails_the_replay(one_log, fit_to):
    def replay(fit):
        return next(check.status for check in fit.diagnose().checks if check.name == "replay")

    assert replay(one_log) == "PASS"
    assert replay(fit_to(simulate(4, 1), simulate(4, 2, power=1))) == "FAIL"


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("executors=0", "a whole number of at least 1"),
        ("executor=2", "did you mean 'executors'"),
        ("input_scale=0", "a number from 0.0001"),
        ("executors=900000", "over the limit"),
    ],
)
def test_bad_settings_are_refused(cli, saved, word, message):
    outcome = cli("predict", saved, word)
    assert outcome.status == 2
    assert message in outcome.stderr


def test_a_plan_imports_neither_pymc_nor_arviz(saved):
    command = [sys.executable, "-X", "importtime", "-m", "forerun", "plan", saved, "executors=2,4"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "numba" in imported
    assert not [name for name in ("pymc", "pytensor", "arviz") if name in imported]


def test_real_pyspark_is_forecast_from_smaller_clusters(cli, tmp_path):
    flags = ["--draws=300", "--chains=2", "--seed=1", "-o", tmp_path / "fit.nc"]
    assert cli("fit", "spark", *example.SPARK_LOGS, *flags).status == 0
    runs = forerun.load(tmp_path / "fit.nc").predict(example.SPARK_RUNS)
    assert (runs["median"] / runs["seconds"] - 1).abs().mean() < 0.1


def test_the_example(run_example):
    plans = pd.read_csv(io.StringIO("\n".join(run_example("spark")[-4:])), sep=r"\s+")
    assert list(plans["machines"]) == list(plans["executors"] + 1)
    assert plans["p_on_time"][0] >= 0.95


def test_tasks_that_multiply_with_the_slots_stay_above_the_floor(fit_to):
    fit = fit_to(*(application([[Stage([200 / n] * 2 * n)]], n, gap=1) for n in (4, 8)))
    forecast = fit.predict({"executors": 32})["median"][0]
    assert np.median(Review(NewRuns(fit.trace, 1)).floor().seconds) < forecast < 25


def test_a_workflow_of_spark_steps_takes_as_long_as_they_do(cli, one_log, tmp_path):
    one_log.save(tmp_path / "fit.nc")
    step = 'fit = "fit.nc"\nrepeat = 2\nsettings = { executors = 4, input_scale = [1, 2] }'
    (tmp_path / "flow.toml").write_text(f"[steps.etl]\n{step}")
    shared, _, header, first, _ = cli("workflow", tmp_path / "flow.toml").stdout.splitlines()
    assert "machines=5" in shared.split()
    mean = float(first.split()[header.split().index("mean")])
    assert mean == pytest.approx(2 * one_log.predict({"executors": 4})["mean"].item(), rel=0.02)
