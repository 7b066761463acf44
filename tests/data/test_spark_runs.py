"""What a log says of its run: the parts of its tasks, its sizing, and whether it is whole."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spark_logs import (
    Stage,
    application,
    environment,
    event,
    job,
    later,
    moment,
    opening,
    stage_completed,
    task_end,
    task_metrics,
    write_log,
)

from forerun import InputError
from forerun.data.spark.metrics import PARTS
from forerun.data.spark.reader import read_application

SAMPLES, DAY = Path(__file__).parents[1] / "samples", 86_400


@pytest.fixture
def read(tmp_path):
    def logs(*runs, **options):
        paths = [write_log(tmp_path / f"log{n}", events) for n, events in enumerate(runs)]
        return read_application(paths, **options)

    return logs


def test_a_tasks_time_is_split_into_its_parts(read):
    metrics = task_metrics(9, fetch=3 / 9, gc=1 / 9, write=0.5 / 9, read=7, written=8, spilled=40)
    metrics |= {"Executor CPU Time": 2.5e9, "Input Metrics": {"Bytes Read": 10**9}}
    cold, warm = (task_end(0, n, *span) for n, span in enumerate([(0, 12), (12, 21.25)]))
    cell = read(
        [*opening(1, 1), *(t | {"Task Metrics": metrics} for t in (cold, warm))]
    ).cells.iloc[0]
    expected = {"read": 2, "fetch": 3, "compute": 2.5, "gc": 1, "write": 0.5, "overhead": 0.25}
    assert dict(cell[list(PARTS)]) == pytest.approx(expected | {"cold_start": 2.75 / 2})
    assert list(cell[["shuffle_read", "shuffle_written", "spilled_disk", "spilled"]]) == [
        7,
        8,
        10,
        1,
    ]


CLOCKS = ["Executor Run Time", "Executor CPU Time", "JVM GC Time"]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.floats(-5, 1e11), min_size=5, max_size=5))
def test_the_parts_add_up_whatever_the_clocks_say(tmp_path_factory, clocks):
    metrics = dict(zip(CLOCKS, clocks, strict=False)) | {
        "Shuffle Read Metrics": {"Fetch Wait Time": clocks[3]},
        "Shuffle Write Metrics": {"Shuffle Write Time": clocks[4]},
        "Input Metrics": {"Bytes Read": 10**8},
    }
    events = [*opening(1, 1), task_end(0, 0, 0, 8) | {"Task Metrics": metrics}]
    log = write_log(tmp_path_factory.getbasetemp() / "parts", events)
    parts = read_application(log).cells.loc[0, list(PARTS)]
    assert (parts >= 0).all()
    assert parts.sum() == pytest.approx(8)


@pytest.mark.parametrize(("per_host", "load"), [(1, 2), (2, 4), (4, 8)])
def test_a_hosts_load_counts_all_its_executors(read, per_host, load):
    app = read(application([[Stage([1.0] * 80)], [Stage([1.0])]], 4, 2, per_host=per_host))
    assert app.runs["executors_per_host"][0] == per_host
    np.testing.assert_allclose(app.cells["host_load"], [load, 1])


@pytest.mark.parametrize(
    ("written", "mebibytes"),
    [("4g", 4096), ("2048M", 2048), ("1536", 1536), ("1GB", 1024), ("x", 1024)],
)
def test_memory_is_read_as_spark_reads_it(read, written, mebibytes):
    app = read([environment(executor_memory=written), *application([[Stage([1.0])]], 1)])
    assert app.runs["executor_memory"][0] == mebibytes * 2**20


@pytest.mark.parametrize("name", ["sql_shuffle_partitions", "default_parallelism"])
def test_only_shuffles_of_that_many_tasks_follow_the_partitions(read, name):
    stages = [Stage([1.0] * 6), Stage([1.0] * 6, (0,)), Stage([1.0] * 2, (1,))]
    app = read([environment(**{name: 6}), *application([stages], 2)])
    assert app.runs["shuffle_partitions"][0] == 6
    assert list(app.stages["partitioned"]) == [False, True, False]


def needs(task, executor=None):
    def requests(amounts):
        return {name: {"Amount": amount} for name, amount in amounts.items()}

    fields = {"Executor_Resource_Requests": requests(executor or {})}
    return event("ResourceProfileAdded", Task_Resource_Requests=requests(task), **fields)


@pytest.mark.parametrize(
    ("sizing", "slots"),
    [
        (needs({"cpus": 0.5}), 16),
        (needs({"cpus": 1, "gpu": 0.25}, {"gpu": 1}), 4),
        (needs({"cpus": 1, "gpu": 1}, {"gpu": 2}), 2),
        (environment(task_cpus=4), 2),
        (environment(task_resource_gpu_amount=0.5, executor_resource_gpu_amount=3), 6),
    ],
)
def test_gpus_and_fractional_cores_set_the_slots(read, sizing, slots):
    app = read([*opening(1, 8), sizing, task_end(0, 0, 0, 1)])
    assert app.cells["slots"][0] == slots


def failed(events):
    return [*events[:-1], events[-1] | {"Job Result": {"Result": "JobFailed"}}]


def aborted_job():
    stage = stage_completed(0, 10, 0, 2)
    stage["Stage Info"]["Failure Reason"] = "Job aborted"
    tasks = [task_end(0, 0, 0, 1), task_end(0, 1, 1, 1.1, "ExceptionFailure")]
    return [*opening(1, 1), *tasks, stage, *failed(job(0, [0], 0, 2))]


def test_a_failure_that_ends_the_run_leaves_tasks_to_do(read):
    app = read([*aborted_job(), event("ApplicationEnd", Timestamp=moment(3))])
    assert list(app.tasks["seconds"]) == [1] * 10
    assert "failed after 1 of the 10 tasks" in app.runs["defect"][0]


def test_a_failure_that_the_run_outlives_is_part_of_it(read):
    after = [*job(1, [1], 3, 8), task_end(1, 0, 3, 8), event("ApplicationEnd", Timestamp=moment(9))]
    app = read([*aborted_job(), *after])
    assert (list(app.cells["tasks"]), app.runs["defect"][0]) == ([2, 1], "")
    assert "1 job failed and the application carried on" in app.notes[0]


def test_an_exit_code_is_a_failure_too(read):
    *events, end = application([[Stage([1.0])]], 1)
    assert "failed" in read([*events, end | {"ExitCode": 1}]).runs["defect"][0]


@pytest.mark.parametrize("lost", [range(3, 9), range(12, 16)], ids=["some tasks", "a stage"])
def test_tasks_that_spark_dropped_are_counted(read, lost):
    events = application([[Stage([1.0] * 12)], [Stage([1.0] * 4)]], 2)
    app = read([one for one in events if one.get("Task Info", {}).get("Task ID") not in lost])
    assert f"lacks {len(lost)} of the 16 tasks" in app.runs["defect"][0]
    assert (app.cells["tasks"][0], app.cells["wait"][0]) == (12, 0)


def night(number, seconds=1.0):
    return later(application([[Stage([seconds + number / 100] * 4)]], 2), number * DAY)


def test_a_folder_gives_its_runs_with_the_latest_first(tmp_path, monkeypatch):
    for number, name in enumerate(["b", "c", "a"]):
        write_log(tmp_path / name, night(number))
    (tmp_path / "eventlog_v2_d").mkdir()
    write_log(tmp_path / "eventlog_v2_d" / "events_1_d", night(3))
    write_log(tmp_path / "idle", later(opening(1, 1), 9 * DAY))
    (tmp_path / "notes.txt").write_text("to do")
    app = read_application(tmp_path)
    assert [Path(name).name for name in app.runs["name"]] == ["eventlog_v2_d", "a", "c", "b"]
    assert "idle has no task that finished" in app.notes[0]
    assert "notes.txt" in app.notes[1]
    monkeypatch.setattr("forerun.data.spark.reader.MAX_LOGS", 2)
    assert "the latest 2 of 4 runs" in read_application(tmp_path).notes[-1]


def test_a_folder_whose_latest_run_failed_follows_the_one_before(tmp_path):
    jobs = [[Stage([1.0] * 4)], [Stage([2.0] * 4)]]
    write_log(tmp_path / "good", application(jobs, 2))
    *events, end = application(jobs[:1], 4)
    write_log(tmp_path / "bad", later([*failed(events), end], DAY))
    app = read_application(tmp_path)
    assert (len(app.stages), list(app.runs["executors"])) == (2, [2, 4])


def test_a_folder_of_different_jobs_is_refused(tmp_path):
    write_log(tmp_path / "a", night(0))
    write_log(tmp_path / "b", later(application([[Stage([1.0], name="save")]], 1), DAY))
    with pytest.raises(InputError, match="do not match"):
        read_application(tmp_path)


@pytest.mark.parametrize("order", [1, -1])
def test_real_plans_that_differ_fit_together_and_follow_the_latest(order):
    logs = [SAMPLES / f"join-{plan}.zstd" for plan in ("merge", "broadcast")]
    alone = [read_application(log) for log in logs]
    assert len(alone[0].stages) != len(alone[1].stages)
    app = read_application(logs[::order])
    assert app.runs["name"][0] == str(logs[1])
    assert list(app.stages["id"]) == list(alone[1].stages["id"])
    assert 0 < (app.cells["run"] == 1).sum() < len(app.stages)


def test_tidying_up_after_a_failure_is_not_carrying_on(read):
    audit = [
        *job(1, [1], 3, 3.1),
        task_end(1, 0, 3, 3.1),
        event("ApplicationEnd", Timestamp=moment(4)),
    ]
    assert "failed after 1 of the 10" in read([*aborted_job(), *audit]).runs["defect"][0]


def test_a_job_that_left_no_event_is_noticed(read):
    events = application([[Stage([1.0] * 4)]] * 3, 2)
    starts = [n for n, one in enumerate(events) if one["Event"] == "SparkListenerJobStart"]
    app = read(events[: starts[1]] + events[starts[2] :])
    assert "lacks every event of 1 job" in app.runs["defect"][0]


def test_a_job_that_never_ended_is_noticed_in_a_log_that_did(read):
    *events, end = application([[Stage([1.0] * 4)]], 2)
    submitted = event("StageSubmitted", Stage_Info={"Stage ID": 1, "Number of Tasks": 8})
    app = read([*events, job(1, [1], 2, 0)[0], submitted, end])
    assert "lacks 8 of the 12 tasks" in app.runs["defect"][0]


def test_a_folder_skips_a_run_that_died_between_its_jobs(tmp_path):
    jobs = [[Stage([1.0] * 4)], [Stage([50.0] * 4, name="save")]]
    for day, count in enumerate([2, 2, 1]):
        events = application(jobs[:count], 2, gap=day, name="etl")
        write_log(
            tmp_path / str(day),
            [environment(sql_adaptive_enabled="true"), *later(events, day * DAY)],
        )
    app = read_application(tmp_path)
    assert (len(app.runs), len(app.stages)) == (2, 2)
    assert "ended before stages that most runs have" in app.notes[0]


def test_two_queries_are_not_two_plans_of_one(read):
    def query(name, stages):
        return [environment(sql_adaptive_enabled="true"), *application([stages], 2, name=name)]

    join = Stage([50.0] * 4, (0,), metrics={"read": 10**9})
    heavy = query("q26", [Stage([9.0] * 4, metrics={"written": 10**9}), join])
    with pytest.raises(InputError, match="do not match"):
        read(heavy, query("q52", [Stage([1.0] * 2, metrics={})]))
