"""Logs that once gave a confident and wrong forecast, with their right results."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from spark_logs import (
    Stage,
    application,
    environment,
    event,
    executor_added,
    job,
    moment,
    stage_completed,
    task_end,
)

import forerun

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
FAULTS = Path(__file__).parents[1] / "samples" / "spark-faults"


@pytest.mark.parametrize(
    ("log", "right", "warning"),
    [
        ("aborted-job", {1: 103.5}, "failed after 3 of the 20 tasks"),
        ("dropped-tasks", {1: 123, 12: 14.7}, "lacks 12 of the 24 tasks"),
        ("stage-level-cpus", {1: 480, 8: 73}, None),
        ("mixed-cores", {3: 46}, None),
        ("one-task-stages", {1: 11.2, 16: 11.2, 64: 11.2}, None),
    ],
)
def test_the_forecast_is_right_and_repeats_any_warning(
    cli, quick_spark_fit, tmp_path, log, right, warning
):
    quick_spark_fit(FAULTS / log).save(tmp_path / "fit.nc")
    words = tmp_path / "fit.nc", f"executors={','.join(map(str, right))}", "--format=csv"
    predicted, planned = cli("predict", *words), cli("plan", *words)
    medians = pd.read_csv(io.StringIO(predicted.stdout))["median"]
    np.testing.assert_allclose(medians, list(right.values()), rtol=0.15)
    for outcome in (predicted, planned):
        assert warning in outcome.stderr if warning else "whole logs" not in outcome.stderr


def test_a_plan_from_a_log_that_was_cut_off_says_so(quick_spark_fit):
    events = application([[Stage([1.0] * 20)], [Stage([5.0] * 20)]], 2)
    fit = quick_spark_fit(events[: int(0.4 * len(events))])
    assert fit.verdict != "PASS"
    with pytest.warns(forerun.ForerunWarning, match="is cut off"):
        fit.plan({"executors": [2, 4]}, deadline=60)


def test_a_barrier_stage_needs_all_its_slots(cli, quick_spark_fit, tmp_path):
    quick_spark_fit(FAULTS / "barrier.zstd").save(fit := tmp_path / "fit.nc")
    planned = cli("plan", fit, "cores=1..8", "--top=0", "--format=json")
    assert sorted(plan["cores"] for plan in json.loads(planned.stdout)) == [4, 5, 6, 7, 8]
    assert "Left out 3 plans" in planned.stderr
    for command in ("predict", "plan"):
        refused = cli(command, fit, "cores=3")
        assert refused.status == 2
        assert "needs 4 slots at once" in refused.stderr


def test_an_executor_needs_the_cores_of_a_task(quick_spark_fit):
    events = application([[Stage([1.0] * 8)]], 2)
    for one in events:
        one.get("Executor Info", {})["Total Cores"] = 4
    fit = quick_spark_fit([environment(task_cpus=4), *events])
    assert sorted(fit.plan({"cores": range(1, 6)}, top=0)["cores"]) == [4, 5]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("eventlog_v2_compacted1", "compaction"),
        ("eventlog_v2_compacted2", "compaction"),
        ("driver-output.txt", "text output of Spark's driver"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_its_cause(cli, tmp_path, log, cause):
    for words in (["inspect"], ["fit", "spark", "-o", tmp_path / "fit.nc"]):
        outcome = cli(*words, FAULTS / log)
        assert outcome.status == 2
        assert cause in outcome.stderr


def test_a_stage_keeps_to_the_executors_of_its_profile(quick_spark_fit):
    """Of five executors, only the last takes the second job's tasks."""
    events = application([[Stage([5.0] * 8)]], 4, 2)[:-1]
    special = executor_added("gpu", 2)
    special["Executor Info"]["Resource Profile Id"] = 1
    stage = stage_completed(1, 10, 5, 105)
    stage["Stage Info"]["Resource Profile Id"] = 1
    needs = {"Resource_Profile_Id": 1, "Task_Resource_Requests": {"gpu": {"Amount": 1}}}
    tasks = [task_end(1, n, 5 + 10 * n, 15 + 10 * n, Executor_ID="gpu") for n in range(10)]
    events += [special, event("ResourceProfileAdded", **needs), *tasks, stage, *job(1, [1], 5, 105)]
    fit = quick_spark_fit([*events, event("ApplicationEnd", Timestamp=moment(105))])
    np.testing.assert_allclose(fit.predict({"executors": [5, 10]})["median"], [105, 55], rtol=0.1)
