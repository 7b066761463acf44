"""From a log's events to stages, their tasks and their order."""

import pytest
from spark_logs import (
    Stage,
    application,
    event,
    executor_added,
    job,
    moment,
    opening,
    stage_completed,
    task_end,
    write_log,
)

from forerun import InputError
from forerun.data.spark.reader import read_application


@pytest.fixture
def read(tmp_path):
    def logs(*runs, **options):
        paths = [write_log(tmp_path / f"log{n}", events) for n, events in enumerate(runs)]
        return read_application(paths, **options)

    return logs


def lone(number, start, finish, parents=()):
    """A job of one stage with one task."""
    stage = stage_completed(number, 1, start, finish, parents)
    return [
        *job(number, [*parents, number], start, finish),
        task_end(number, 0, start, finish),
        stage,
    ]


def edges(app):
    return sorted(app.edges[["before", "stage"]].itertuples(index=False, name=None))


def test_stages_wait_for_parents_and_jobs_for_the_driver(read):
    join = [Stage([1.0] * 4), Stage([3.0]), Stage([1.0] * 2, (0, 1))]
    app = read(application([join, [Stage([2.0])]], 2, gap=0.5))
    assert edges(app) == [(0, 2), (1, 2), (2, 3)]
    # Stage 1 queued for two seconds, which is no delay of the driver's.
    assert list(app.cells["delay"]) == [0.5, 0.5, 0, 0.5]
    assert list(app.runs.loc[0, ["seconds", "busy", "tail"]]) == [9.5, 8, 0.5]
    assert list(app.tasks["first"][:4]) == [True, True, False, False]


def test_a_skipped_stage_is_left_out_and_its_job_still_waits(read):
    app = read([*opening(1, 2), *lone(0, 0, 1), *lone(2, 3, 4, parents=[1])])
    assert list(app.stages["id"]) == [0, 2]
    assert (edges(app), app.cells["delay"][1]) == ([(0, 1)], 2)


def test_a_second_log_removes_a_wait_that_was_only_chance(read):
    slow = [*opening(1, 2), *lone(0, 0, 2), *lone(1, 0.1, 1), *lone(2, 2.5, 3)]
    quick = [*opening(1, 3), *lone(0, 0, 2), *lone(1, 0.1, 3), *lone(2, 2.5, 3.1)]
    assert edges(read(slow)) == [(0, 2), (1, 2)]
    assert edges(read(slow, quick)) == [(0, 2)]


def test_a_retried_stage_is_one_stage_with_lost_work(read):
    first = [task_end(0, 0, 0, 1), task_end(0, 1, 0, 2, "FetchFailed")]
    again = [task_end(0, 0, 3, 4, attempt=1), task_end(0, 1, 3, 6, attempt=1)]
    lost = task_end(0, 0, 0, 1, "Resubmitted")
    stages = [stage_completed(0, 2, 0, 2), stage_completed(0, 2, 3, 6, attempt=1)]
    app = read([*opening(1, 2), *job(0, [0], 0, 6), *first, lost, *again, *stages])
    assert list(app.tasks["seconds"]) == [1, 1]
    assert list(app.cells.loc[0, ["tasks", "failures", "lost"]]) == [2, 2, 5]


def test_a_speculative_copy_shortens_its_task_and_is_no_failure(read):
    raced = [task_end(0, 1, 0, 5.1, "TaskKilled"), task_end(0, 1, 4, 5, Speculative=True)]
    app = read([*opening(1, 2), task_end(0, 0, 0, 1), *raced, stage_completed(0, 2, 0, 5)])
    assert (list(app.tasks["seconds"]), app.cells["failures"][0]) == ([1, 5], 0)


def test_waiting_for_an_executor_is_no_part_of_a_task_or_a_later_delay(read):
    gone = event("ExecutorRemoved", Timestamp=moment(2), Executor_ID="0")
    late = [task_end(1, index, 9, 10, Executor_ID="b") for index in range(2)]
    second = [*job(1, [1], 3, 10), executor_added("b", 2, 9), *late, stage_completed(1, 2, 3, 10)]
    app = read([*opening(1, 1), *lone(0, 0, 1), gone, *second])
    assert list(app.tasks["seconds"]) == [1, 1, 1]
    assert (list(app.cells["slots"]), app.cells["delay"][1]) == ([1, 2], 2)


def test_graphs_that_differ_are_refused_unless_that_is_allowed(read):
    jobs = [[Stage([1.0] * 2, name="count at a.py:3")], [Stage([2.0], name="save at a.py:9")]]
    moved = [[Stage([1.5] * 2, name="count at a.py:4")], *jobs[1:]]
    assert len(read(application(jobs, 1), application(moved, 2)).cells) == 4
    runs = application(jobs, 1), application(jobs[1:], 2)
    with pytest.raises(InputError, match=r"do not match: stage 0 of .*'count at a.py:3'"):
        read(*runs)
    assert list(read(*runs, allow_mismatch=True).cells["stage"]) == [0, 1, 1]


def test_input_scale_is_the_input_over_the_first_logs(read):
    runs = [application([[Stage([1.0] * n, input_bytes=10**6)]], 2) for n in (4, 12)]
    assert list(read(*runs).runs["input_scale"]) == [1, 3]


def test_one_log_given_twice_counts_once(read):
    app = read(*[application([[Stage([1.0])]], 1)] * 2)
    assert len(app.runs) == 1
    assert "is the same run as" in app.notes[0]


def test_a_log_without_tasks_has_nothing_to_fit(read):
    with pytest.raises(InputError, match="no task that finished"):
        read(opening(1, 4))


def test_one_odd_name_is_borne_but_not_another_wiring(read):
    def chain(last, parent):
        stages = [Stage([1.0], name="map at /a/1/job.py"), Stage([2.0], (0,))]
        return [[*stages, Stage([1.0], (parent,), name=last)]]

    usual = application(chain("count at job.py:5", 1), 1)
    assert len(read(usual, application(chain("count at Method.java:0", 1), 2, gap=1)).cells) == 6
    with pytest.raises(InputError, match="do not match"):
        read(usual, application(chain("count at job.py:5", 0), 2, gap=1))


def test_slots_that_stand_idle_are_a_wait_and_not_work(read):
    pinned = [task_end(0, n, n // 4, n // 4 + 1) for n in range(40)]
    app = read([*opening(25, 4), *pinned, stage_completed(0, 40, 0, 10)])
    assert app.tasks["seconds"].sum() == pytest.approx(40, rel=0.01)
    assert app.cells["wait"][0] == pytest.approx(9, rel=0.01)


def test_the_cores_of_a_slot_are_read_or_else_seen(read):
    pairs = [task_end(0, n, n // 2, n // 2 + 1) for n in range(12)]
    needs = event("ResourceProfileAdded", Task_Resource_Requests={"cpus": {"Amount": 2}})
    assert read([*opening(1, 5), needs, *pairs]).runs["task_cores"][0] == 2
    app = read([*opening(1, 8), *pairs])
    assert (app.runs["task_cores"][0], app.cells["wait"][0]) == (4, 0)


@pytest.mark.parametrize("lost", ["SparkListenerJobEnd", "Submission Time"])
def test_a_job_without_its_times_still_comes_first(read, lost):
    events = application([[Stage([50.0] * 2)], [Stage([1.0])]], 1, gap=1)
    kept = [{k: v for k, v in one.items() if k != lost} for one in events if one["Event"] != lost]
    assert list(read(kept).cells["delay"]) == [1, 1]


def test_a_task_that_is_run_again_is_lost_work_and_no_delay(read):
    again = [task_end(0, 0, 0, 1), task_end(0, 0, 0, 1, "Resubmitted"), task_end(0, 0, 1, 11)]
    child = [task_end(1, 0, 11, 12), stage_completed(1, 1, 11, 12, parents=[0])]
    cells = read([*opening(1, 1), *job(0, [0, 1], 0, 12), *again, *child]).cells
    assert (list(cells["lost"]), list(cells["delay"])) == ([10, 0], [0, 0])


def test_a_replanned_stage_is_not_the_drivers_time(read):
    def run(name, executors):
        jobs = [[Stage([100.0], name=name)], [Stage([1.0], name="save")]]
        return application(jobs, executors, gap=1)

    assert list(read(run("join", 1), run("map", 2), allow_mismatch=True).cells["delay"]) == [1] * 3


@pytest.mark.parametrize("order", [1, -1])
def test_a_stage_that_was_cut_off_does_not_stand_for_a_whole_one(read, order):
    jobs = [[Stage([1.0] * count, input_bytes=100)] for count in (4, 80)]
    cut = [*application(jobs, 2)[:55], stage_completed(1, 80, 2, 99, name=jobs[1][0].name)]
    app = read(*[application(jobs, 4), cut][::order])
    assert (list(app.cells["tasks"]), list(app.runs["input_scale"])) == ([4, 80, 4], [1, 1])


@pytest.mark.parametrize("starts", [(0, 11), (1, 0)])
def test_jobs_that_race_are_matched_by_size(read, starts):
    def run(wide, narrow):
        events = opening(1, 10)
        for number, (start, count) in enumerate(sorted([(wide, 8), (narrow, 2)])):
            events += [task_end(number, index, start, start + 10) for index in range(count)]
            events += job(number, [number], start, start + 10)
        return events

    assert list(read(run(0, 9.9), run(*starts)).cells["tasks"]) == [8, 2, 8, 2]
