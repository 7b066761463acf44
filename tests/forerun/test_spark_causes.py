"""Each part of a Spark task follows its own cause, in applications whose truth is known."""

import warnings

import numpy as np
import pytest
from spark_logs import Stage, application, environment, later

import forerun

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
DAY, GIB = 86_400, 2**30


def times(count, seconds, seed):
    return list(seconds * np.random.default_rng(seed).lognormal(0, 0.05, count))


def scan(executors, scale=1, seed=1, seconds=10.0):
    stage = Stage(times(400 * scale, seconds, seed), input_bytes=10**8, metrics={})
    return application([[stage]], executors, 2, gap=1)


def shuffle(executors, seed=1):
    """Its data arrive in a time that follows the remote share and the root of the busy slots."""
    task = np.hypot(10, 12 * (1 - 1 / executors) * executors**0.5)
    metrics = {"fetch": 1 - 10 / task, "read": 10**8}
    return application([[Stage(times(400, task, seed), metrics=metrics)]], executors, 2, gap=1)


def sort(partitions, memory, seed=1):
    """8 GiB in memory, sorted by executors of two cores. Spilling adds half to a task."""
    wanted, available = 8 * GIB // partitions, int(0.6 * (memory - 0.3) * GIB / 2)
    spilled = max(wanted - available // 2, 0) if wanted > available else 0
    seconds = times(partitions, 320 / partitions * (1.5 if spilled else 1), seed)
    metrics = {"read": wanted // 4, "peak": min(wanted, available), "spilled": spilled}
    stages = [Stage([0.5] * 4, metrics={}), Stage(seconds, (0,), metrics=metrics)]
    sizing = environment(executor_memory=f"{memory}g", sql_shuffle_partitions=partitions)
    return [sizing, *application([stages], 2, 2, gap=1)]


def seconds_of(events):
    moments = [one["Timestamp"] for one in events if "Timestamp" in one]
    return (moments[-1] - moments[0]) / 1000


def forecast(fit, **settings):
    found = fit.predict(settings).iloc[0]
    found["width"] = (found["upper"] - found["lower"]) / found["median"]
    return found


@pytest.fixture(scope="module")
def scan_fit(quick_spark_fit):
    return quick_spark_fit(scan(2))


def test_a_scan_does_not_slow_down_and_stays_narrow(scan_fit):
    found = forecast(scan_fit, executors=16)
    assert found["median"] == pytest.approx(seconds_of(scan(16)), rel=0.05)
    assert found["width"] < 0.27


def test_one_log_of_a_shuffle_gives_a_long_upper_tail(quick_spark_fit, scan_fit):
    found = forecast(quick_spark_fit(shuffle(2)), executors=8)
    assert found["lower"] < seconds_of(shuffle(8)) < found["upper"]
    assert found["width"] > 3 * forecast(scan_fit, executors=8)["width"]
    assert found["upper"] - found["median"] > 1.3 * (found["median"] - found["lower"])


def test_several_logs_measure_how_fetches_slow_down(quick_spark_fit):
    fit = quick_spark_fit(*(shuffle(size, size) for size in (3, 6, 12)))
    power = fit.trace["posterior"]["fetch_slowdown"]
    assert abs(power.mean() - 0.5) < 2 * power.std() < 0.4
    assert forecast(fit, executors=24)["median"] == pytest.approx(seconds_of(shuffle(24)), rel=0.12)


def test_a_cold_start_is_not_multiplied_by_the_input(quick_spark_fit):
    """The small run has one wave, so only the logged overhead tells start-up from work."""

    def run(scale):
        stage = Stage(times(8 * scale, 3, 1), warm_up=6, input_bytes=10**8, metrics={})
        events = application([[stage]], 4, 2, gap=1)
        for one in [one for one in events if "Task Metrics" in one][:8]:
            one["Task Metrics"]["Executor Run Time"] -= 1500
        return events

    found, truth = forecast(quick_spark_fit(run(1)), input_scale=20), seconds_of(run(20))
    assert found["lower"] < truth < found["upper"]
    assert found["median"] < 1.3 * truth < 20 * 9 / 1.5


def test_runs_of_one_day_say_less_about_tomorrow_than_those_of_many(quick_spark_fit):
    def width(gap):
        runs = [later(scan(8, seed=n), n * gap) for n in range(16)]
        return forecast(quick_spark_fit(*runs), executors=8)["width"]

    # Over seeds the ratio is 1.9 ± 0.1. Without an effect that a day's runs share, it would be 1.
    assert width(600) > 1.5 * width(DAY)


def test_more_memory_or_partitions_end_a_spill(quick_spark_fit):
    fit = quick_spark_fit(sort(16, 1))
    spilling = forecast(fit, executors=2)["median"]
    assert spilling == pytest.approx(seconds_of(sort(16, 1)), rel=0.05)
    for settings, truth in [
        ({"executor_memory": "8g"}, sort(16, 8)),
        ({"shuffle_partitions": 128}, sort(128, 1)),
    ]:
        found = forecast(fit, **settings)
        assert found["lower"] < seconds_of(truth) < found["upper"]
        assert found["median"] < 0.95 * spilling
    plans = fit.plan({"executor_memory": ["1g", "8g"]}).set_index("executor_memory")
    assert (plans["p_spill"]["1g"], plans["p_spill"]["8g"]) == pytest.approx((1, 0), abs=0.01)


def test_a_forecast_warns_of_a_spill_that_the_logs_did_not_have(quick_spark_fit):
    fit = quick_spark_fit(sort(16, 8))
    for settings in ({"executor_memory": "1g"}, {"input_scale": 10}, {"shuffle_partitions": 2}):
        with pytest.warns(forerun.ForerunWarning, match="Stage 1 may spill to disk"):
            fit.predict(settings)
    found = forecast(fit, executor_memory="1g")
    assert found["lower"] < seconds_of(sort(16, 1)) < found["upper"]
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit.predict({"executors": [1, 2, 50]})
    assert not [warning for warning in caught if "spill" in str(warning.message)]


def test_the_report_says_what_to_do_about_fetches_and_spills(quick_spark_fit, tmp_path):
    for events, words in [(shuffle(8), "fetch wait is 6"), (sort(16, 1), "1 stage spilled 1.")]:
        quick_spark_fit(events).report(tmp_path / "report.html")
        assert words in (tmp_path / "report.html").read_text()
