"""`forerun plan` and `fit.plan` on a task fit."""

import io
import json
import subprocess
import sys

import pandas as pd
import pytest

import forerun

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
PRODUCT = ["m=3072", "l=3072", "n=3072"]
SPLIT = [*PRODUCT, "fm=4", "fl=2", "fn=4", "slots=2"]
FORECAST = ["mean", "median", "lower", "upper"]


@pytest.fixture
def plan(cli, task_fit_file):
    def run(*arguments, status=0):
        outcome = cli("plan", task_fit_file, *arguments, "--format", "csv")
        assert outcome.status == status, outcome.stderr
        return pd.read_csv(io.StringIO(outcome.stdout))

    return run


def test_a_plan_has_the_forecast_that_predict_gives(task_fit, job):
    plans = task_fit.plan(job | {"machines": range(4, 9)}, top=0)
    assert plans["mean"].is_monotonic_increasing
    assert plans["p_best"].sum() == pytest.approx(1)
    pd.testing.assert_frame_equal(task_fit.predict(plans[list(job)])[FORECAST], plans[FORECAST])


def test_a_short_plan_is_billed_for_the_minimum_or_is_told_of_it(cli, plan, task_fit_file):
    flags = [*SPLIT, "machines=4", "--price=3600"]
    assert "add --minimum 1m" in cli("plan", task_fit_file, *flags).stderr
    assert "--minimum" not in cli("plan", task_fit_file, *flags, "--minimum=1m").stderr
    assert plan(*flags, "--minimum=1m")["cost"].item() == 4 * 60


def test_the_chosen_plan_is_the_cheapest_on_time_and_the_cluster_bears_it_out(plan, cluster):
    every = plan(*SPLIT, "machines=4..8", "--price", 3.6, "--top", 0)
    assert every["cost"].to_numpy() == pytest.approx(every["mean"] * every["machines"] / 1000)
    deadline = every["upper"].median() * 1.01
    plans = plan(*SPLIT, "machines=4..8", "--price", 3.6, "--deadline", deadline, "--top", 0)
    assert 0 < plans["meets"].sum() < 5
    assert plans["cost"][0] == plans.query("p_on_time >= 0.95")["cost"].min()
    assert (cluster.time_jobs(plans.iloc[[0] * 20], seed=1) <= deadline).mean() >= 0.8


def test_open_settings_are_searched_within_memory(plan):
    plans = plan(*PRODUCT, "machines=6", "--memory", "20MB", "--top", 30)
    assert plans["memory_mb"].max() <= 20
    assert set(plans["stream"]) == {0, 1}
    assert plans["mean"][0] <= plan(*SPLIT, "machines=6")["mean"][0] * 1.001


def test_start_up_is_timed_and_billed_in_increments(plan):
    plain = plan(*SPLIT, "machines=4")
    late = plan(*SPLIT, "machines=4", "--price", 2, "--startup", "1m", "--increment", "1h")
    assert late["median"][0] == pytest.approx(plain["median"][0] + 60)
    assert late["cost"][0] == 8


def test_candidates_keep_their_own_columns_and_prices(plan, job, tmp_path):
    rows = [job | {"machines": 4, "price_per_hour": 90}, job | {"machines": 8, "price_per_hour": 1}]
    pd.DataFrame(rows).assign(name=["small", "large"]).to_csv(tmp_path / "c.csv", index=False)
    plans = plan("--among", tmp_path / "c.csv", "--deadline", "1h")
    assert plans["name"].tolist() == ["large", "small"]
    assert plans["cost"][0] == pytest.approx(plans["mean"][0] / 3600)


def test_each_fit_is_priced_by_its_name(task_fit, job):
    prices = pd.DataFrame({"Machine type": ["dear", "cheap"], "Price": [2, 1]})
    plans = forerun.plan({"dear": task_fit, "cheap": task_fit}, job, prices=prices, deadline="1h")
    assert plans["fit"].tolist() == ["cheap", "dear"]
    with pytest.raises(forerun.InputError, match=r"no price for .*'cheep'\. Is 'cheap' meant"):
        forerun.plan({"cheep": task_fit}, job, prices=prices)


def test_an_impossible_deadline_shows_the_nearest_and_exits_with_3(plan):
    plans = plan(*SPLIT, "machines=4..8", "--price", 1, "--deadline", "1ms", status=3)
    assert not plans["meets"].any()
    assert plans["upper"][0] == pytest.approx(plans["upper"].min())


def test_a_plan_outside_the_measured_range_is_flagged(cli, task_fit_file):
    outcome = cli("plan", task_fit_file, *SPLIT, "machines=40", "--format", "json")
    assert json.loads(outcome.stdout)[0]["outside"] == "machines"
    assert "outside the measured range in machines" in outcome.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*SPLIT, "machine=4"], "did you mean 'machines'"),
        ([*SPLIT, "machines=8..4"], "is empty"),
        ([*SPLIT, "--deadline", "soon"], "deadline: found 'soon'"),
        ([*SPLIT, "--deadline", "1m", "--confidence", 95], "confidence: found 95"),
        ([*SPLIT, "--budget", 5], "needs prices"),
        ([*SPLIT, "--price", -1], "price: found -1"),
        ([*SPLIT, "--memory", "1MB"], "The smallest needs"),
        ([*SPLIT, "--top", -1], "top: found -1"),
        (["m=3072", "machines=4"], "missing settings 'l', 'n'"),
        ([*PRODUCT, "fm=1..100", "fl=1..100", "fn=1..100"], "over the limit of 100,000"),
        ([*PRODUCT, "fm=200", "fl=200", "fn=200", "machines=1..100"], "tasks in all"),
        ([*PRODUCT, "machines=1..5000"], "clusters at most"),
        ([], "Give either settings"),
    ],
)
def test_bad_input_is_named(cli, task_fit_file, arguments, message):
    outcome = cli("plan", task_fit_file, *arguments)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr


def test_planning_imports_neither_pymc_nor_arviz(task_fit_file):
    words = ["plan", str(task_fit_file), *SPLIT, "machines=4,6"]
    command = [sys.executable, "-X", "importtime", "-m", "forerun", *words]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "All with m=3072" in result.stdout
    assert "chunks=(768, 1536) and chunks=(1536, 768)" in result.stdout
    assert not [name for name in ("pymc", "arviz", "matplotlib") if f" {name}" in result.stderr]
