"""The search and the ranking, on plans whose times have given log-normal distributions."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from forerun.data.errors import InputError
from forerun.data.prices import Tariff
from forerun.inference.planning.candidates import Pool
from forerun.inference.planning.goal import Goal, Outcomes
from forerun.inference.planning.ranking import rank


@dataclass
class LogNormalPlans:
    median: np.ndarray
    spread: np.ndarray
    price: np.ndarray | None = None
    size: int = 2_000
    simulated: list = field(default_factory=list)

    def __len__(self):
        return len(self.median)

    @property
    def priced(self):
        return self.price is not None

    def simulate(self, rows, count):
        self.simulated.append(len(rows) * count)
        noise = np.array([np.random.default_rng(row).standard_normal(count) for row in rows])
        seconds = np.take(self.median, rows)[:, None] * np.exp(
            np.take(self.spread, rows)[:, None] * noise
        )
        return Outcomes(seconds, self.price and seconds * np.take(self.price, rows)[:, None])

    def describe(self, rows):
        return pd.DataFrame({"plan": rows})

    def outside(self, rows):
        return [""] * len(rows)


def random_plans(seed, count):
    rng = np.random.default_rng(seed)
    machines = rng.integers(1, 30, count)
    median = 1_000 / machines**0.7 * rng.lognormal(0, 0.3, count)
    return LogNormalPlans(median, rng.uniform(0.02, 0.15, count), machines.tolist())


GOALS = [Goal(), Goal(deadline=150), Goal(budget=1_200), Goal(150, 1_500, 0.8), Goal(deadline=10)]


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("seed", range(3))
def test_the_race_finds_what_simulating_every_plan_in_full_does(goal, seed):
    plans = random_plans(seed, 600)
    found = rank(plans, goal, 5, 0.9)
    assert sum(plans.simulated) < 600 * plans.size / 10
    in_full = goal.score(plans.simulate(np.arange(600), plans.size))
    assert found.rows.tolist() == np.argsort(in_full)[:5].tolist()


def test_chances_and_costs_match_their_closed_forms():
    plans = LogNormalPlans([100, 105], [0.1, 0.2], [2, 1.7], size=40_000)
    table = rank(plans, Goal(130, 500, 0.8), 0, 0.9).plans
    time = stats.lognorm([0.2, 0.1], scale=[105, 100])
    assert table["plan"].tolist() == [1, 0]
    assert table["p_on_time"].to_numpy() == pytest.approx(time.cdf(130), abs=0.01)
    assert table["cost"].to_numpy() == pytest.approx(time.mean() * [1.7, 2], rel=0.005)
    assert table["cost_upper"].to_numpy() == pytest.approx(time.ppf(0.95) * [1.7, 2], rel=0.01)
    cheaper = stats.norm.cdf(np.log(200 / (105 * 1.7)) / np.hypot(0.1, 0.2))
    assert table["p_best"].to_numpy() == pytest.approx([cheaper, 1 - cheaper], abs=0.01)


def test_a_cheap_plan_that_is_usually_on_time_loses_to_one_that_nearly_always_is():
    table = rank(LogNormalPlans([100, 110], [0.2, 0.02], [1, 2]), Goal(120), 0, 0.9).plans
    assert table[["plan", "meets", "p_best"]].to_numpy().tolist() == [[1, True, 1], [0, False, 0]]


def test_the_fastest_plan_within_the_budget_wins():
    plans = LogNormalPlans([10, 20, 40], [0.01] * 3, [10, 3, 1])
    assert rank(plans, Goal(budget=70), 0, 0.9).rows.tolist() == [1, 2, 0]


def test_with_no_plan_on_time_the_nearest_comes_first():
    found = rank(LogNormalPlans([300, 200, 400], [0.05] * 3, [1, 9, 1]), Goal(100), 0, 0.9)
    assert (found.rows.tolist(), found.met) == ([1, 0, 2], False)
    assert "No plan meets" in found.cautions[0]


@pytest.mark.parametrize(("second", "ties"), [(101, 1), (150, 0)])
def test_close_leaders_are_reported(second, ties):
    assert rank(LogNormalPlans([100, second], [0.05] * 2), Goal(), 1, 0.9).ties == ties


def test_a_budget_needs_prices():
    with pytest.raises(InputError, match="budget needs prices"):
        rank(LogNormalPlans([1], [0.1]), Goal(budget=1), 1, 0.9)


def test_a_pool_keeps_each_plan_with_its_source():
    pool = Pool(
        "fit",
        {"a": LogNormalPlans([30, 10], [0.01] * 2), "b": LogNormalPlans([40, 20, 50], [0.01] * 3)},
    )
    table = rank(pool, Goal(), 3, 0.9).plans
    assert table[["fit", "plan"]].to_numpy().tolist() == [["a", 1], ["b", 1], ["a", 0]]


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(0.01, 1e5), st.sampled_from([0, 1, 60, 3600]), st.sampled_from([0, 60]))
def test_a_bill_is_at_least_the_minimum_and_is_rounded_up(seconds, increment, minimum):
    tariff = Tariff(*np.array([[3600.0], [increment], [0], [minimum]]))
    billed, seconds = tariff.cost(np.array([[seconds]])).item(), max(seconds, minimum)
    assert seconds * (1 - 1e-12) <= billed <= seconds * (1 + 1e-12) + increment
    assert not increment or billed / increment == pytest.approx(round(billed / increment))


@pytest.mark.parametrize("others", [0, 300])
def test_when_no_plan_is_on_time_the_likeliest_come_first(others):
    """The steady plans have the lower 95% quantiles, and next to no chance."""
    median = np.array([103.0, 104, 90, 110, *np.linspace(105, 200, others)])
    spread = np.array([0.01, 0.01, 0.5, 0.5, *[0.01] * others])
    plans = rank(LogNormalPlans(median, spread), Goal(deadline=100), 4, 0.9).plans
    assert list(plans["plan"]) == [2, 3, 0, 1]
    assert plans["p_on_time"].is_monotonic_decreasing


class RarelySlowPlans(LogNormalPlans):
    """The first 100 plans take ten times as long in 3% of runs, but not in the first 200."""

    def simulate(self, rows, count):
        seconds, cost = super().simulate(rows, count)
        is_slow = (rows[:, None] < 100) & (np.arange(count) >= 200) & (np.arange(count) % 30 == 0)
        return Outcomes(seconds * np.where(is_slow, 10, 1), cost)


def test_a_rare_delay_of_the_cheapest_plans_does_not_hide_those_that_qualify():
    plans = RarelySlowPlans(np.full(150, 100.0), np.full(150, 0.01), list(range(1, 151)))
    ranking = rank(plans, Goal(deadline=120, confidence=0.99), 1, 0.9)
    assert (ranking.met, ranking.plans["plan"].item()) == (True, 100)
