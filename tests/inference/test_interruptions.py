"""Interruptible machines, against closed forms and the same plans on demand."""

import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import forerun
from forerun.data.prices import Prices
from forerun.data.tables import read_table
from forerun.inference.planning.candidates import FitCandidates
from forerun.inference.planning.goal import Goal
from forerun.inference.planning.interruptible import InterruptibleCandidates
from forerun.inference.planning.markets import read_market
from forerun.inference.planning.ranking import compare_markets
from forerun.records import forecaster_of

DRAWS = 4_000
FIRST = np.arange(1)
RELEASED = Path(__file__).parents[1] / "released" / "format-1"


class WholeRuns:
    """A fit without tasks, whose runs take exactly the `seconds` in their settings."""

    size = DRAWS

    def settings(self, table):
        return table.frame

    def alternatives(self, wanted, memory):
        return wanted

    def machines(self, settings):
        return settings["machines"].to_numpy(float)

    def outside(self, settings):
        return pd.DataFrame({"machines": ""}, index=settings.index)

    def draws(self, settings, count, run=0):
        return settings[["seconds"]].to_numpy(float).repeat(count, axis=1)


def both_markets(settings, *market, startup=0, increment=0, forecaster=None):
    """A machine costs 1 a second on demand."""
    prices, table = (
        Prices.read(3600, None, increment, startup, 0),
        read_table(pd.DataFrame(settings)),
    )
    plans = FitCandidates.of(forecaster or WholeRuns(), table, prices, None, "fit")
    return plans, InterruptibleCandidates.of(plans, read_market(*market), 1, "fit")


def bidding(times, prices, bid, rate=0):
    return None, rate, pd.DataFrame({"time": times, "price": prices}), bid


def assert_mean(draws, expected):
    assert draws.mean() == pytest.approx(expected, abs=4.5 * stats.sem(draws))


@pytest.mark.parametrize("startup", [0, 120])
def test_a_whole_run_starts_again_from_scratch(startup):
    _, plans = both_markets(
        {"machines": [4], "seconds": [900]}, 0.75, 1.5, None, None, startup=startup
    )
    (seconds,), (cost,) = plans.simulate(FIRST, DRAWS)
    rate = 4 * 1.5 / 3600
    assert_mean(seconds, startup + np.expm1(rate * 900) * (1 / rate + startup))
    assert_mean(seconds == 900 + startup, np.exp(-rate * 900))
    np.testing.assert_allclose(cost, 4 * 0.25 * seconds)


def test_a_run_waits_while_the_price_is_above_the_bid_and_pays_nothing_then():
    # Asked for within the first 70 s, it runs through. Otherwise it ends at 230.
    _, plans = both_markets(
        {"machines": [2], "seconds": [30]}, *bidding([0, 100], [360, 9000], 500)
    )
    (seconds,), (cost,) = plans.simulate(FIRST, DRAWS)
    assert seconds.mean() == pytest.approx(0.35 * 30 + 0.65 * (230 - 135), rel=0.01)
    assert cost.mean() == pytest.approx(2 * 0.1 * (30 + 0.15 * 15), rel=0.01)


@pytest.mark.parametrize("bid", [None, 9000])
def test_machines_are_reclaimed_whatever_the_price(bid):
    history = bidding([0, 100], [900, 900], bid, rate=1.5)
    _, plans = both_markets({"machines": [4], "seconds": [900]}, *history, startup=120)
    (seconds,), (cost,) = plans.simulate(FIRST, DRAWS)
    rate = 4 * 1.5 / 3600
    assert_mean(seconds, 120 + np.expm1(rate * 900) * (1 / rate + 120))
    np.testing.assert_allclose(cost, 4 * 0.25 * seconds)


def test_a_history_without_an_interruption_rate_is_warned_of():
    with pytest.warns(forerun.ForerunWarning, match="whatever the price"):
        read_market(*bidding([0, 100], [1, 1], 5, rate=None))


def test_a_window_runs_over_the_end_of_the_history():
    history = bidding([0, 100, 200], [1, 9, 1], 5)
    (seconds,), _ = both_markets({"machines": [1], "seconds": [150]}, *history)[1].simulate(
        FIRST, DRAWS
    )
    assert (seconds == 150).mean() == pytest.approx(50 / 300, abs=0.005)


def test_the_going_price_is_paid_in_whole_increments():
    history = bidding([0, 10, 40], [3600, 7200, 1800], 9000)  # the last holds for 20 s
    _, plans = both_markets({"machines": [3], "seconds": [120]}, *history, increment=100)
    np.testing.assert_allclose(plans.simulate(FIRST, 50).cost, 3 * 200 * (10 + 60 + 10) / 60)


@pytest.mark.parametrize("market", [(0, 0, None, None), bidding([0, 60], [3600, 3600], 3600)])
def test_without_interruptions_the_draws_are_those_on_demand(task_fit, job, market):
    settings = pd.DataFrame([job, job | {"fm": 18, "fn": 18, "fl": 3}, job | {"fl": 1}])
    forecaster = forecaster_of("fit", task_fit, 1, {})
    on_demand, spot = (
        plans.simulate(np.arange(3), 300)
        for plans in both_markets(settings, *market, startup=7, increment=2, forecaster=forecaster)
    )
    np.testing.assert_array_equal(spot.seconds, on_demand.seconds)
    np.testing.assert_allclose(spot.cost, on_demand.cost)


def test_a_fit_with_tasks_loses_less_than_one_without(task_fit, job):
    staged = forecaster_of("fit", task_fit, 1, {})
    names = ("size", "settings", "alternatives", "machines", "draws")
    whole = SimpleNamespace(**{name: getattr(staged, name) for name in names})
    on_demand = (
        both_markets([job], 0, 0, None, None, forecaster=staged)[0]
        .simulate(FIRST, 500)
        .seconds.mean()
    )
    rate = 2 * 3600 / on_demand / job["machines"]  # two losses in a run
    by_task, from_scratch = (
        both_markets([job], 0.5, rate, None, None, forecaster=one)[1]
        .simulate(FIRST, 500)
        .seconds.mean()
        for one in (staged, whole)
    )
    assert on_demand < by_task < 1.3 * on_demand
    assert from_scratch > 2.5 * on_demand


@pytest.fixture(scope="module")
def spark():
    """A real application of three stages, of which the last two read shuffle data."""
    with warnings.catch_warnings(action="ignore"):  # of its short chains
        return forecaster_of("fit", forerun.load(RELEASED / "spark.nc"), 1, {})


@pytest.mark.parametrize("market", [(0.75, 0, None, None), bidding([0, 60], [900, 900], 900)])
def test_sparks_driver_stays_on_demand_and_only_its_workers_are_cheaper(spark, market):
    settings = {"executors": [3, 3], "executors_per_machine": [1, 2], "driver_machines": [1, 0]}
    on_demand, spot = (
        plans.simulate(np.arange(2), spark.size)
        for plans in both_markets(settings, *market, startup=7, forecaster=spark)
    )
    np.testing.assert_array_equal(spot.seconds, on_demand.seconds)
    np.testing.assert_allclose(spot.cost / spot.seconds / [[1 + 3 / 4], [2 / 4]], 1)


def test_spark_loses_running_tasks_and_shuffle_output_and_not_the_application(spark, monkeypatch):
    def mean(rate):
        plans = both_markets({"executors": [8]}, 0.5, rate, None, None, forecaster=spark)[1]
        return plans.simulate(FIRST, spark.size).seconds.mean()

    assert list(spark.app.edges["reads"]) == [True, True]
    on_demand = mean(0)
    rate = (
        3 * 3600 / on_demand / 8
    )  # three losses in a run, so restarts would take 6.4 times as long
    with_shuffles = mean(rate)
    monkeypatch.setitem(vars(spark.app), "edges", spark.app.edges.assign(reads=False))
    assert on_demand < mean(rate) < with_shuffles < 2 * on_demand


def test_executors_on_one_machine_are_lost_together(spark):
    settings = {"executors": [6, 6], "executors_per_machine": [6, 1]}
    on_demand, spot = (
        plans.simulate(np.arange(2), spark.size).seconds
        for plans in both_markets(settings, 0.5, 40, None, None, forecaster=spark)
    )
    for machines, before, after in zip((1, 6), on_demand, spot, strict=True):
        # A run is untouched at least if no machine is lost during it.
        untouched = np.isclose(before, after, rtol=1e-9)
        assert untouched.mean() > np.exp(-machines * 40 / 3600 * before).mean() - 0.15
    together, apart = (
        (after - before)[after > before + 1e-6]
        for before, after in zip(on_demand, spot, strict=True)
    )
    assert len(together) < len(apart)
    assert together.mean() > apart.mean()


def test_a_spark_plan_that_would_never_finish_is_left_out(spark):
    found = compared(
        both_markets({"executors": [2, 3]}, 0.5, 1e9, None, None, forecaster=spark), 50
    )
    assert "Left out all interruptible plans" in found.cautions[0]


def compared(plans, deadline, top=1):
    return compare_markets(*plans, Goal(deadline), top, 0.9, "")


def test_the_race_finds_the_cheapest_plan_that_survives_interruptions():
    machines = np.arange(1, 61)
    settings = {"machines": machines, "seconds": 3000 / machines + 20}
    plans = both_markets(settings, 0.7, 0.12, None, None)
    in_full = compared(plans, 600, top=0).leaders
    assert list(in_full["market"]) == ["interruptible", "on-demand"]
    assert in_full["machines"].iloc[0] > in_full["machines"].iloc[1]
    assert list(compared(plans, 600).leaders["machines"]) == list(in_full["machines"])


@pytest.mark.parametrize(
    ("market", "startup", "which"),
    [
        ((0.5, 10, None, None), 0, "1 of the"),
        ((0.5, 1e12, None, None), 0, "all"),
        (bidding([0, 100], [1, 9], 5), 0, "1 of the"),
        (bidding([0, 100], [1, 9], 5), 100, "all"),
    ],
)
def test_plans_that_would_never_finish_are_left_out(market, startup, which):
    found = compared(
        both_markets({"machines": [1, 1], "seconds": [10, 1e5]}, *market, startup=startup), 50
    )
    assert f"Left out {which} interruptible plans" in found.cautions[0]
    assert len(found.ranking.plans) == 2 + (which != "all")
    assert (found.ranking.plans.select_dtypes("number") < 1e6).all(axis=None)


@pytest.mark.parametrize(
    ("market", "message"),
    [
        ((0.7, None, None, None), "either a discount and an interruption rate"),
        ((0.7, 1, None, 0.2), "either a discount"),
        (bidding([0, 1], [0.3, 0.2], None, None), "an interruption rate, a bid, or both"),
        ((70, 1, None, None), "0.7 for 70% off"),
        ((0.7, -1, None, None), "interruption rate: found -1"),
        (bidding([0, 1], [0.3, 0.2], 0.1), "below every price.*lowest price is 0.2"),
    ],
)
def test_bad_terms_are_refused(market, message):
    with pytest.raises(forerun.InputError, match=message):
        read_market(*market)
