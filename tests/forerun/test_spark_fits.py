"""Spark fits of simulated and real logs, against the truth and a plain twin."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from spark_logs import Stage, application, event

import forerun
from forerun.data import example
from forerun.inference.spark.new_runs import NewRuns
from forerun.inference.spark.summaries import Review

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
SAMPLES, TITLE = Path(__file__).parents[1] / "samples", "Nightly <b>sales</b>"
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
    events = [secrets, *application(jobs, executors, 2, gap=2, name=TITLE)]
    return [one | {"Properties": {"token": SECRET}} for one in events]


def truth(executors, **options):
    ends = [simulate(executors, seed, **options) for seed in range(100, 105)]
    return np.mean([(events[-1]["Timestamp"] - events[2]["Timestamp"]) / 1000 for events in ends])


@pytest.fixture(scope="module")
def one_log(quick_spark_fit):
    return quick_spark_fit(simulate(4, 1), draws=600)  # with fewer, it can fail its checks


@pytest.fixture(scope="module")
def saved(one_log, tmp_path_factory):
    path = tmp_path_factory.mktemp("spark") / "fit.nc"
    one_log.save(path)
    return path


def test_one_log_gives_back_its_own_time_and_widens_with_distance(one_log):
    found = one_log.predict({"executors": [4, 16, 64]})
    assert found["median"][0] == pytest.approx(truth(4), rel=0.05)
    assert (found["upper"] / found["lower"]).is_monotonic_increasing
    assert "comes from the prior" in one_log.notes[0]
    warm_up = one_log.trace["posterior"]["warm_up"]
    assert warm_up.quantile(0.02) < 0.5 < warm_up.quantile(0.98)


@pytest.mark.parametrize("power", [0, 0.2])
def test_several_logs_learn_the_slowdown(quick_spark_fit, power):
    fit = quick_spark_fit(*(simulate(size, size, power=power) for size in (2, 4, 8)))
    found, expected = fit.predict({"executors": 16}).iloc[0], truth(16, power=power)
    assert found["median"] == pytest.approx(expected, rel=0.08)
    assert found["lower"] < expected < found["upper"]
    assert fit.trace["posterior"]["jitter"].mean() == pytest.approx(0.05, rel=0.35)


def test_more_input_takes_longer_as_far_as_the_logs_say(one_log, quick_spark_fit):
    larger = {"executors": 4, "input_scale": 3}
    assert one_log.predict(larger)["median"][0] == pytest.approx(truth(4, scale=3), rel=0.15)
    both = quick_spark_fit(simulate(4, 1), simulate(4, 2, scale=2))
    assert both.predict(larger)["median"][0] == pytest.approx(truth(4, scale=3), rel=0.06)


def test_failures_in_a_log_recur_in_forecasts(quick_spark_fit):
    events = application([[Stage([1.0] * 80)]], 1, 2)
    ends = [one for one in events if one["Event"] == "SparkListenerTaskEnd"]
    for failed, retry in zip(ends[::4], ends[2::4], strict=True):
        failed["Task End Reason"] = {"Reason": "ExceptionFailure"}
        retry["Task Info"]["Index"] = failed["Task Info"]["Index"]
    events[-3]["Stage Info"]["Number of Tasks"] = 60
    assert quick_spark_fit(events).predict({"cores": 2})["median"][0] == pytest.approx(40, rel=0.1)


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
    for words in ("No cluster can beat", "In stage 2 the longest task", "costs the most time"):
        assert words in page
    assert "&lt;script&gt;alert(1)" in page
    assert "<h1>Nightly &lt;b&gt;sales&lt;/b&gt;</h1>" in page
    assert SECRET not in page
    assert SECRET.encode() not in saved.read_bytes()


def test_a_log_of_other_code_fails_the_replay(one_log, quick_spark_fit):
    def replay(fit):
        return next(check.status for check in fit.diagnose().checks if check.name == "replay")

    assert replay(one_log) == "PASS"
    assert replay(quick_spark_fit(simulate(4, 1), simulate(4, 2, power=1))) == "FAIL"


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("executors=0", "a whole number of at least 1"),
        ("executor=2", "did you mean 'executors'"),
        ("input_scale=0", "a number from 0.0001"),
        ("executors=900000", "over the limit"),
        ("executor_memory=4", "a size such as 4g"),
        ("executor_memory=4g", "no Task Metrics"),
        ("shuffle_partitions=50", "would change nothing"),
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


@pytest.mark.parametrize("job", ["branches", "threads"])
def test_so_are_the_jobs_that_the_demo_does_not_show(quick_spark_fit, job):
    fit = quick_spark_fit(*sorted(SAMPLES.glob(f"{job}-*-cores.*")))
    runs = fit.predict(SAMPLES / f"{job}-runs.csv")
    assert (runs["median"] / runs["seconds"] - 1).abs().mean() < 0.15
    assert runs["seconds"].between(runs["lower"], runs["upper"]).mean() >= 0.75


def test_the_samplers_plots_are_folded_unless_it_failed(quick_spark_fit, one_log, tmp_path):
    for fit, folded in [(one_log, True), (quick_spark_fit(simulate(4, 1), draws=8), False)]:
        fit.report(tmp_path / "report.html")
        assert ("Plots and parameters" in (tmp_path / "report.html").read_text()) == folded


def test_the_stage_that_holds_the_slots_costs_the_time(quick_spark_fit):
    """The short stage ends last, so a path through the graph would pass the long one by."""
    stages = [Stage([10.0] * 40), Stage([1.0] * 8), Stage([2.0] * 4, (0, 1))]
    timeline = Review(NewRuns(quick_spark_fit(application([stages], 4)).trace, 1)).timeline()
    # It is one simulated run, in which a short stage's tasks may overlap more or less.
    np.testing.assert_allclose(timeline["cost"], [100, 2, 2], atol=1, rtol=0.05)


def test_the_example(run_example):
    plans = pd.read_csv(io.StringIO("\n".join(run_example("spark")[-4:])), sep=r"\s+")
    assert list(plans["machines"]) == list(plans["executors"] + 1)
    assert plans["p_on_time"][0] >= 0.95


def test_tasks_that_multiply_with_the_slots_stay_above_the_floor(quick_spark_fit):
    fit = quick_spark_fit(*(application([[Stage([200 / n] * 2 * n)]], n, gap=1) for n in (4, 8)))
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
