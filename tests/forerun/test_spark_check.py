"""`check` of Spark logs, finished and running, with causes planted in made-up runs."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from spark_logs import START, Stage, application, event, moment, write_log

import forerun
from forerun.cli import check as command
from forerun.data.spark.archives import EventStreams

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")


def stages(seed, scale=1, pace=1.0):
    rng = np.random.default_rng(seed)

    def seconds(count, each):
        return list(pace * each * rng.lognormal(0, 0.04, count))

    written, read = {"written": 10**6}, {"read": 10**6, "fetch": 0.05}
    return [
        Stage(seconds(48 * scale, 4), input_bytes=2**27, name="map at a.py:1", metrics=written),
        Stage(
            seconds(32, 5 * scale),
            (0,),
            name="join at a.py:2",
            metrics=read | {"read": 10**6 * scale},
        ),
        Stage(seconds(16, 3 * scale), (1,), name="save at a.py:3", metrics={"read": 10**5 * scale}),
    ]


def run(plan, executors=4, name="nightly 2025-01-01"):
    return application([plan], executors, cores=2, gap=2, name=name)


def duration(events):
    return (events[-1]["Timestamp"] - START) / 1000


def until(events, seconds):
    """The log as it stood at that time, with each stage announced when it was submitted."""
    kept = []
    for one in events:
        task, stage = one.get("Task Info", {}), one.get("Stage Info", {})
        times = [task.get("Launch Time"), task.get("Finish Time"), stage.get("Completion Time")]
        times += [one.get(name) for name in ("Timestamp", "Submission Time", "Completion Time")]
        if max(time or 0 for time in times) <= moment(seconds):
            kept.append(one)
        elif stage and stage["Submission Time"] <= moment(seconds):
            kept.append(event("StageSubmitted", Stage_Info=stage | {"Completion Time": None}))
    return kept


@pytest.fixture(scope="module")
def fit(quick_spark_fit):
    return quick_spark_fit(run(stages(1)), run(stages(2)), chains=1)


@pytest.fixture(scope="module")
def fit_file(fit, tmp_path_factory):
    fit.save(path := tmp_path_factory.mktemp("check") / "fit.nc")
    return path


@pytest.fixture
def check(fit, tmp_path):
    return lambda events, **options: fit.check(write_log(tmp_path / "log", events), **options)


def first(result):
    return result.status, *result.stages.iloc[0][["stage", "cause"]]


def test_a_run_is_compared_with_the_forecast_for_its_own_cluster(fit, check):
    events = run(stages(3), executors=2, name="nightly 2025-02-07")
    found, expected = check(events), fit.predict({"executors": 2}).iloc[0]
    assert (found.status, found.seconds) == ("usual", pytest.approx(duration(events)))
    assert [found.lower, found.upper] == pytest.approx(list(expected[["lower", "upper"]]), 0.02)
    assert set(found.stages["cause"]) == {""}


def test_more_input_is_usual_and_explained(check):
    status, _, cause = first(check(run(stages(3, scale=2))))
    assert (status, cause) == ("usual", "more data")


def test_a_quick_run_is_fast(check):
    assert check(run(stages(3, pace=0.5))).status == "fast"


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ({}, "slower tasks"),
        ({"fetch": 0.6}, "slower fetches"),
        ({"spilled": 10**8}, "spill"),
        ({"gc": 0.6}, "garbage collection"),
        ({"read": 3 * 10**6}, "more data"),
    ],
)
def test_a_slow_stage_is_named_with_its_cause(check, metrics, cause):
    plan = stages(3)
    plan[1].seconds = [2.5 * seconds for seconds in plan[1].seconds]
    plan[1].metrics |= metrics
    assert first(check(run(plan))) == ("slow", 1, cause)


def test_skew(check):
    plan = stages(3)
    plan[2].seconds[9] *= 12
    assert first(check(run(plan))) == ("slow", 2, "skew")


def test_one_bad_host(check):
    plan = stages(3)
    for index in (0, 4, 8, 12):  # the first two waves of the executor's two slots
        plan[2].seconds[index] *= 10
    events = run(plan)
    for one in events:
        if one.get("Stage ID") == 2:
            index = one["Task Info"]["Index"]
            one["Task Info"]["Executor ID"] = str(index % 4)
    found = check(events)
    assert first(found) == ("slow", 2, "bad host")
    assert "host-0" in found.stages["detail"][0]


def test_a_lost_executor(check):
    plan = stages(3)
    plan[1].seconds = [2 * seconds for seconds in plan[1].seconds]
    events = run(plan)
    events.insert(-1, event("ExecutorRemoved", Timestamp=moment(40), Executor_ID="3"))
    assert first(check(events)) == ("slow", 1, "lost executors")


def test_a_changed_plan(check):
    plan = stages(3)
    plan.insert(2, Stage([15.0] * 16, (1,), name="sort at a.py:9"))
    plan[3].parents = (2,)
    assert first(check(run(plan))) == ("slow", 2, "changed plan")


def test_a_failed_job_and_a_driver_that_stopped_early(check):
    events = run(stages(3)[:2])
    assert first(check(events)) == ("failed", "driver", "failed")
    events[-2]["Job Result"] = {"Result": "JobFailed"}
    events[-3]["Stage Info"]["Failure Reason"] = "Task 3 failed 4 times"
    assert first(check(events)) == ("failed", 1, "failed")


def test_another_application_is_refused(check):
    with pytest.raises(forerun.InputError, match=r"another application.*'billing'"):
        check(run([Stage([1.0] * 8, name="count at b.py:1")], name="billing"))


@pytest.mark.parametrize("pace", [1, 1.6])
def test_a_running_job_is_forecast_ever_more_closely(check, pace):
    events = run(stages(3, pace=pace))
    found = [check(until(events, share * duration(events))) for share in (0.3, 0.9)]
    assert [one.status for one in found] == ["running"] * 2
    assert found[1].median == pytest.approx(duration(events), rel=0.04)
    assert found[0].lower < duration(events) < found[0].upper
    assert found[1].upper - found[1].lower < (found[0].upper - found[0].lower) / 2
    assert list(found[0].stages["status"]) == ["running", "waiting", "waiting"]


def test_a_job_with_no_finished_task_has_the_plain_forecast(fit, check):
    expected = fit.predict({"executors": 4})["median"][0]
    found = check(until(run(stages(3)), 3), deadline=expected)
    assert found.median == pytest.approx(expected, rel=0.04)
    assert 0.25 < found.p_on_time < 0.75


def test_stages_that_share_the_slots_in_a_real_log(quick_spark_fit, tmp_path):
    log = next((Path(__file__).parents[1] / "samples").rglob("branches-4-cores.lzf"))
    fitted = quick_spark_fit(log, chains=1, draws=100, tune=60)
    whole = fitted.check(log)
    assert set(whole.stages["status"]) == {"usual"}
    events = [json.loads(line) for stream in EventStreams(log) for line in stream.text]
    ends = [n for n, one in enumerate(events) if one["Event"] == "SparkListenerTaskEnd"]
    early = fitted.check(write_log(tmp_path / "log", events[: ends[4]]))
    assert early.median == pytest.approx(whole.seconds, rel=0.2)


def test_the_command_exits_with_3_and_loads_no_sampler(fit_file, tmp_path):
    log = write_log(tmp_path / "log", run(stages(3, pace=2)))
    code = (
        "import atexit, sys; from forerun.cli.main import main; atexit.register(lambda: print("
        "{'pymc', 'pytensor', 'arviz'} & set(sys.modules), file=sys.stderr)); main(sys.argv[1:])"
    )
    words = [sys.executable, "-c", code, "check", fit_file, log, "--format", "json"]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (3, "slow")
    assert done.stderr.endswith("set()\n")


def test_follow_reads_until_spark_renames_the_log(cli, fit_file, tmp_path, monkeypatch):
    events = run(stages(3))
    log = write_log(tmp_path / "app.inprogress", until(events, 20))

    def finish(_):
        write_log(log, events).rename(tmp_path / "app")

    monkeypatch.setattr(command.time, "sleep", finish)
    status, stdout, stderr = cli("check", fit_file, log, "--follow", "--deadline", "1h")
    assert "The chance of meeting the deadline is over 99%" in stderr
    assert (status, stdout.split(":")[0]) == (0, "usual")


def test_a_run_that_is_killed_in_its_last_stage_has_failed(check):
    events = run(stages(3))
    cut = duration(events) - 3
    ended = event("ApplicationEnd", Timestamp=moment(cut))
    assert check([*until(events, cut), ended]).status == "failed"


def test_a_log_whose_times_leap_by_years_is_refused(check):
    events = run(stages(3))
    added = next(one for one in events if one["Event"].endswith("ExecutorAdded"))
    with pytest.raises(forerun.InputError, match="days after its last task"):
        check([*until(events, 20), added | {"Timestamp": moment(1e8), "Executor ID": "99"}])


def test_the_command_takes_a_url_and_keeps_its_secret(cli, fit_file, tmp_path):
    log = write_log(tmp_path / "log", run(stages(3)))
    assert cli("check", fit_file, f"file://{log}").stdout.startswith("usual")
    assert "SECRET" not in cli("check", fit_file, "memory://user:SECRET@b/log?sig=SECRET").stderr
