"""Flags for spark-submit, dynamic allocation and machine types, on jobs whose truth is known."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from spark_logs import Stage, application, environment, event, moment

import forerun
from forerun.data.job_graph import JobGraph
from forerun.data.prices import Prices
from forerun.inference.simulate import Allocation, Durations, Machines, simulate
from forerun.inference.simulate.allocation import allocate

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
TYPES = pd.DataFrame(
    {
        "instance_type": ["tiny", "lean", "it's\nwide"],
        "vcpus": [1, 8, 8],
        "memory": ["64", "16 GiB", "64"],
        "price": [0.01, 0.9, 1.0],
    }
)


def allocated(graph, slots, policy, durations, tail=0.0, width=1.0):
    widths, tails = np.full(len(graph.task_counts), width), np.full(len(durations.seconds), tail)
    return np.array(allocate(graph, np.array(slots), widths, policy, durations, tails))


def one_stage(tasks, seconds, slots, policy, **options):
    durations = Durations(np.full((1, tasks), float(seconds)))
    return allocated(JobGraph.single_stage(tasks), slots, policy, durations, **options)[
        :, 0
    ].tolist()


def test_a_machine_that_is_wanted_again_within_its_minimum_is_billed_once():
    graph = JobGraph(np.array([4, 4, 4]), np.array([[0, 1], [1, 2]]))
    durations = Durations(np.full((1, 12), 3.0))
    policy = Allocation(1, 0.1, 20.0, minimum=60.0)  # requests are cancelled before they arrive
    assert allocated(graph, [1, 1], policy, durations)[:, 0].tolist() == [36, 2 * 60]


def test_a_floor_at_the_ceiling_is_the_fixed_schedule():
    rng = np.random.default_rng(1)
    graph = JobGraph(np.array([9, 14, 3, 20]), np.array([[0, 2], [1, 2], [0, 3]]))
    durations = Durations(*rng.exponential(3, (2, 30, 46)), *rng.uniform(0.5, 2, (4, 30, 4)))
    end, billed = allocated(graph, [2, 2, 3], Allocation(3, 0.1, 5.0), durations, tail=2.0)
    expected = simulate(graph, Machines.of_slots(7), durations).end + 2
    np.testing.assert_allclose([end, billed], [expected, 3 * expected])


def test_a_long_stage_ramps_up_like_machines_with_known_arrivals():
    durations = Durations(np.random.default_rng(2).uniform(5, 9, (10, 300)))
    graph, asked = JobGraph.single_stage(300), np.array([1.0, 2, 2, 3, 3, 3, 3, 4, 4])
    end, billed = allocated(graph, [2] * 10, Allocation(1, 60.0, 10.0), durations)
    machines = Machines(np.full(10, 2), arrives=np.append(0, asked + 10))
    expected = simulate(graph, machines, durations).end
    np.testing.assert_allclose([end, billed], [expected, 10 * expected - asked.sum()])


@pytest.mark.parametrize(
    ("tasks", "seconds", "policy", "tail", "expected"),
    [
        # Three tasks fill three executors, asked for at 1 s and 2 s. None is kept for the tail.
        (3, 100, Allocation(0, 60.0, 10.0), 500, [612, 3 * 170]),
        # The floor is kept: the last to fall idle stays to the end.
        (2, 100, Allocation(1, 60.0, 10.0), 500, [611, 160 + 610]),
        # The request at 1 s is cancelled at 4 s, when one task is left.
        (2, 4, Allocation(1, 60.0, 10.0), 0, [8, 8 + 3]),
        # A backlog of under a second asks for nothing.
        (2, 0.5, Allocation(1, 60.0, 10.0), 0, [1, 1]),
        # Two executors share a machine. The third waits 30 s for another, and both bill minutes.
        (3, 100, Allocation(1, 60.0, 10.0, 2, 30.0, 60.0), 0, [142, 180 + 180]),
        # The second machine is held for 3 s, and billed for the minimum.
        (2, 4, Allocation(1, 60.0, 10.0, minimum=5.0), 0, [8, 8 + 5]),
    ],
)
def test_requests_releases_and_bills_by_hand(tasks, seconds, policy, tail, expected):
    assert one_stage(tasks, seconds, [1] * 8, policy, tail=float(tail)) == expected


def test_released_executors_are_requested_again():
    graph = JobGraph(np.array([1, 1]), np.array([[0, 1]]))
    durations = Durations(np.full((1, 2), 20.0), delay=np.array([[0.0, 100.0]]))
    found = allocated(graph, [1, 1], Allocation(0, 60.0, 10.0), durations)
    assert found[:, 0].tolist() == [31 + 100 + 31, 90 + 30]


def test_wide_tasks_ask_for_more_executors():
    assert one_stage(2, 100, [2] * 8, Allocation(1, 60.0, 10.0), width=2.0) == [111, 111 + 110]


def job(*tasks_and_seconds, executors):
    rng, jobs = np.random.default_rng(1), []
    for tasks, seconds in tasks_and_seconds:
        times = list(seconds * rng.lognormal(0, 0.02, tasks))
        jobs.append([Stage(times, input_bytes=10**8, metrics={})])
    return [environment(executor_memory="4g"), *application(jobs, executors, 2, gap=1)]


@pytest.fixture(scope="module")
def fit(quick_spark_fit):
    """Eight tasks of 100 s and then one of 1,000 s, on 32 slots."""
    return quick_spark_fit(job((8, 100), (1, 1000), executors=16), chains=1, draws=100, tune=100)


@pytest.fixture(scope="module")
def file(fit, tmp_path_factory):
    fit.save(path := tmp_path_factory.mktemp("fit") / "fit.nc")
    return path


def test_idle_executors_are_given_up_with_no_loss_of_time(fit):
    today, best = fit.recommend(risk=0.05).to_dict("records")
    assert today["core_hours"] == pytest.approx(32 * today["mean"] / 3600)
    assert best["meets"]
    assert best["mean"] == pytest.approx(today["mean"], rel=0.01)
    # Four executors stay for the eight tasks, since waiting for them would take 1% longer.
    assert best["min_executors"] == 4
    assert best["core_hours"] == pytest.approx(today["core_hours"] / 4, rel=0.02)


def test_the_flags_are_those_of_the_best_plan(cli, file):
    found = cli(
        "recommend",
        file,
        "min_executors=1",
        "max_executors=4",
        "--for",
        "spark",
        "--deadline",
        "2h",
    )
    *comments, flags = found.stdout.splitlines()
    assert (found.status, comments[0][:34]) == (0, "# Today: 16 executors with 2 cores")
    assert shlex.split(found.stdout, comments=True) == flags.split()
    for flag in ("enabled=true", "minExecutors=1", "maxExecutors=4", "executorIdleTimeout=60s"):
        assert f"--conf spark.dynamicAllocation.{flag} " in flags
    assert "--executor-cores 2 --executor-memory 4g" in flags

    late = cli("recommend", file, "executors=2", "--for", "spark", "--deadline", "1m")
    assert (late.status, late.stdout.splitlines()[-1][:18]) == (3, "--num-executors 2 ")


def test_a_plan_pays_for_the_driver_throughout_and_for_executors_while_held(fit):
    def plan(**settings):
        return fit.plan({"executors": 4, **settings}, price=3600).iloc[0]

    fixed, dynamic = plan(), plan(min_executors=1)
    assert fixed["cost"] == pytest.approx(5 * fixed["mean"])
    # The last executors are requested after 2 s, and take 10 s to start.
    assert dynamic["mean"] - fixed["mean"] == pytest.approx(11, abs=1.5)
    assert 2 * dynamic["mean"] + 3 * 150 < dynamic["cost"] < 3 * dynamic["mean"]
    longer = plan(min_executors=1, idle_timeout="2m")
    assert longer["cost"] - dynamic["cost"] == pytest.approx(3 * 60, rel=0.02)
    assert dynamic["mean"] == fit.predict({"min_executors": 1, "max_executors": 4})["mean"][0]


def test_today_is_priced_from_a_table_without_sizes(fit):
    by_cores = pd.DataFrame({"cores": [2, 4], "price": [1.0, 3.0]})
    for settings, prices in [({}, by_cores), ({"machine_type": "lean"}, TYPES.assign(price=1.0))]:
        prices = prices.drop(columns="memory", errors="ignore")
        today = fit.recommend({"executors": 4, **settings}, prices=prices).iloc[0]
        assert today["cost"] == pytest.approx(17 * today["mean"] / 3600)


def test_executors_are_packed_by_cores_and_by_memory(cli, fit, file, tmp_path):
    plans = fit.plan({"executors": 4}, prices=TYPES).set_index("machine_type")
    # Four heaps of 4 GiB would fit in 16 GiB, but not with their overhead.
    assert plans["executors_per_machine"].to_dict() == {"lean": 3, "it's\nwide": 4}
    assert (3600 * plans["cost"] / plans["mean"]).tolist() == pytest.approx([3 * 0.9, 2 * 1.0])
    TYPES.to_csv(prices := tmp_path / "prices.csv", index=False)
    found = cli("recommend", file, "executors=4", "--prices", prices, "--for", "spark")
    assert '4 on each "it\'s\\nwide"' in found.stdout
    assert shlex.split(found.stdout, comments=True)[:2] == ["--num-executors", "4"]


def test_a_run_whose_executors_left_pays_for_those_that_it_held(quick_spark_fit):
    *events, end = job((8, 100), (1, 1000), executors=4)
    left = [event("ExecutorRemoved", Timestamp=moment(200), Executor_ID=name) for name in "123"]
    fit = quick_spark_fit([*events, *left, end], chains=1, draws=100, tune=100)
    today, best = fit.recommend({"executors": 4}).to_dict("records")
    seconds = (end["Timestamp"] - moment(0)) / 1000
    # Both sides are forecast alike, so the same cluster takes the same time.
    assert (best["median"], best["p_no_slower"]) == (today["median"], 1)
    held = today["core_hours"] * 3600 / today["mean"]
    assert held == pytest.approx(2 * (1 + 3 * 200 / seconds))


def test_recommend_bills_the_minimum(cli, file):
    found = cli("recommend", file, "executors=8", "--price=1", "--minimum=10h", "--format=csv")
    assert list(pd.read_csv(io.StringIO(found.stdout))["cost"]) == [10 * 17, 10 * 9]


def test_a_plan_that_is_slower_run_by_run_does_not_qualify(cli, fit, file):
    # Two executors need a second wave of 100 s, in a run of 1,100 s.
    best = fit.recommend({"executors": [2, 8]}).iloc[1]
    assert (best["executors"], best["meets"], best["p_no_slower"]) == (8, True, 1)
    today, slower = fit.recommend({"executors": 2}).to_dict("records")
    assert slower["p_no_slower"] < 0.05
    found = cli("recommend", file, "executors=2", "--for", "spark")
    assert found.status == 3
    assert f"less and takes {slower['mean'] / today['mean'] - 1:.0%} more time" in found.stdout


def test_local_mode_keeps_its_one_executor(quick_spark_fit):
    log = Path(__file__).parents[2] / "data/example/spark-4-cores.zstd"
    fit = quick_spark_fit(log, chains=1, draws=100, tune=100)
    best = fit.recommend({"cores": 2}, deadline="1s", price=3600).iloc[1]
    assert best["flags"] == "--master 'local[2]' --driver-memory 1g"
    assert best["cost"] == pytest.approx(best["mean"])  # the driver is no second machine
    assert fit.recommend({"executors": 2})["flags"][1].startswith("--num-executors 2 ")


def test_one_executor_on_a_cluster_is_not_local_mode(quick_spark_fit):
    fit = quick_spark_fit(job((8, 100), executors=1), chains=1, draws=100, tune=100)
    assert fit.recommend({"cores": 2})["flags"][0].startswith("--num-executors 1 ")


def test_a_released_fit_of_one_busy_executor_is_kept_as_local():
    fit = forerun.load(Path(__file__).parents[1] / "released/format-1/spark.nc")
    with pytest.warns(forerun.ForerunWarning, match="whether it ran in local mode"):
        plans = fit.recommend()
    assert plans.attrs["keep"]
    assert plans["flags"][1] == "--master 'local[2]' --driver-memory 1g"


def test_memory_with_a_unit_is_taken_as_written():
    prices = Prices.read(None, TYPES.assign(memory=["1TiB", "32768MiB", "32"]), 0, 0, 0)
    assert prices.machine_types("")["memory"].tolist() == [2**40, 2**35, 2**35]


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"min_executors": 5, "max_executors": 4}, {}, "above the ceiling of 4"),
        ({"executors": 3, "max_executors": 4}, {}, "not both"),
        ({"executors": 3, "idle_timeout": 5}, {}, "only beside min_executors"),
        ({"input_scale": [1, 2]}, {}, "input_scale: found 2 values"),
        (None, {"budget": 1}, "A budget needs prices"),
        (None, {"discount": 0.5}, "'discount' does not apply"),
        ({"cores": 16}, {"prices": TYPES}, "No machine type has room.*16 cores and 4.4 GiB"),
        ({"machine_type": "huge"}, {"prices": TYPES}, "a type in the table of prices"),
        (None, {"prices": TYPES.drop(columns="vcpus")}, "add the columns 'cores' and 'memory'"),
        (None, {"prices": TYPES.assign(memory="lots")}, "expected a number of GiB"),
        (None, {"prices": TYPES.assign(memory=32768)}, "128 for each core, or a size with its"),
        (None, {"prices": TYPES.assign(memory=0.5)}, "from 0.125 to 128 for each core"),
    ],
)
def test_bad_input_is_named(fit, settings, options, message):
    with pytest.raises(forerun.InputError, match=message):
        fit.recommend(settings, **options)


def test_interruptible_machines_take_only_fixed_clusters(fit):
    with pytest.raises(forerun.InputError, match="cannot be forecast on interruptible"):
        fit.plan({"max_executors": 4}, price=1, discount=0.5, interruption_rate=1)
