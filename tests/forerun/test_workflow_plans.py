"""Workflows of stand-in fits with given log-normal times, against sums by hand and brute force."""

import math
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun import workflows
from forerun.inference.workflows.search import frontier_sample

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")

DRAWS = 4000


def mean_seconds(work, executors, overhead=0, tuning=0):
    """The best `tuning` depends on the cluster, and 0 leaves it out."""
    detuned = (tuning > 0) * 0.05 * (tuning - 1.3 - executors % 3) ** 2
    return (work / executors + overhead * executors) * (1 + detuned)


class LogNormal:
    """A `Forecaster` whose log time has a `posterior_sd`, and a `run_sd` between runs."""

    names = ("work", "executors", "overhead", "tuning", "posterior_sd", "run_sd")
    size = DRAWS

    def __init__(self, seed, asked):
        self.seed, self.asked = seed, asked

    def settings(self, table):
        rows = len(table.frame)
        return pd.DataFrame(
            {n: table.numbers(n) if table.find(n) else np.zeros(rows) for n in self.names}
        )

    def outside(self, settings):
        return pd.DataFrame({"work": np.where(settings["work"] > 5000, "too much", "")})

    def draws(self, settings, count, run=0):
        self.asked.append(len(settings))
        work, executors, overhead, tuning, posterior_sd, run_sd = settings.to_numpy().T[..., None]
        posterior = np.random.default_rng([self.seed, 0]).standard_normal(count)
        noise = np.random.default_rng([self.seed, 1, run]).standard_normal(count)
        factor = np.exp(
            posterior_sd * posterior + run_sd * noise - (posterior_sd**2 + run_sd**2) / 2
        )
        return mean_seconds(work, executors, overhead, tuning) * factor

    def machines(self, settings):
        return settings["executors"].to_numpy()

    def alternatives(self, wanted, memory):
        return wanted


@pytest.fixture
def asked():
    """The number of rows in each request for draws."""
    return []


@pytest.fixture
def plan(tmp_path, monkeypatch, asked):
    monkeypatch.setattr(workflows, "load", lambda path: SimpleNamespace(seed=1))
    monkeypatch.setattr(workflows, "forecaster_of", lambda _, fit, seed, o: LogNormal(seed, asked))
    monkeypatch.chdir(tmp_path)

    def run(*parts, draws=DRAWS, **options):
        monkeypatch.setattr(LogNormal, "size", draws)
        Path("flow.toml").write_text("\n".join(parts))
        return forerun.plan_workflow("flow.toml", **options)

    return run


def step(name, after=(), fit="a.nc", repeat=1, **settings):
    lines = [f"[steps.{name}]", f"fit = {fit!r}", f"after = {list(after)}", f"repeat = {repeat}"]
    return "\n".join(lines + [f"settings.{key} = {value!r}" for key, value in settings.items()])


def relative_sd(row):
    """From an interval of one sd to each side, for a time that is close to log-normal."""
    return math.log(row["upper"] / row["lower"]) / 2


ONE_SD = 0.6827
NOISY = {"work": 100, "executors": 1, "posterior_sd": 0.03, "run_sd": 0.06}
CLOSE = 0.07  # over four standard errors of that sd


@pytest.mark.parametrize(("second", "posteriors"), [("a.nc", 1), ("./a.nc", 1), ("b.nc", 2)])
def test_steps_share_a_posterior_only_if_they_share_a_fit(plan, second, posteriors):
    noisy = NOISY | {"posterior_sd": 0.06}
    steps = step("x", **noisy), step("y", fit=second, **noisy)
    row = plan(*steps, level=ONE_SD).iloc[0]
    assert row["mean"] == pytest.approx(200, rel=0.01)
    assert relative_sd(row) == pytest.approx(0.06 * math.sqrt(1 / posteriors + 1 / 2), rel=CLOSE)


@pytest.mark.parametrize("times", [1, 4, 12, 13, 50, 1_000_000])
def test_repeats_average_out_run_noise_and_keep_the_posterior(plan, asked, times):
    row = plan(step("x", repeat=times, **NOISY), level=ONE_SD).iloc[0]
    assert row["mean"] == pytest.approx(100 * times, rel=0.01)
    assert relative_sd(row) == pytest.approx(math.hypot(0.03, 0.06 / times**0.5), rel=CLOSE)
    assert len(asked) < 20


def test_long_steps_of_one_fit_move_together(plan):
    noisy = NOISY | {"run_sd": 0.1}
    row = plan(*(step(name, repeat=5000, **noisy) for name in "wxyz"), level=ONE_SD).iloc[0]
    assert relative_sd(row) == pytest.approx(0.03, rel=1.5 * CLOSE)


@pytest.mark.parametrize(
    ("repeat", "mean", "within_five"),
    [
        ("'3..6'", 4.5, 0.75),
        ("[2, 100]", 51, 0.5),
        ("{ counts = [40, 5, 7], weights = [1, 9, 0] }", 8.5, 0.9),
    ],
)
def test_an_uncertain_number_of_repeats(plan, repeat, mean, within_five):
    row = plan(step("x", repeat=repeat, work=10, executors=1), deadline=51).iloc[0]
    assert (row["mean"], row["p_on_time"]) == pytest.approx((10 * mean, within_five))


def diamond(*executors):
    after, work = [(), "a", "a", "bc"], [40, 80, 200, 20]
    rows = zip("abcd", after, work, executors, strict=True)
    return [step(name, before, work=w, executors=n) for name, before, w, n in rows]


def test_on_one_cluster_branches_take_turns_and_are_billed_once(plan):
    row = plan(*diamond(2, 2, 2, 2), price=3600, startup=15, increment="1m").iloc[0]
    assert (row["executors"], row["mean"], row["cost"]) == pytest.approx((2, 15 + 170, 2 * 240))


def test_with_a_switch_branches_run_side_by_side(plan):
    row = plan("switch = { time = 5, cost = 7 }", *diamond(2, 2, 4, 2), price=3600, startup=15)
    # a ends at 35 and b, on its machines, at 75. c starts 4 more and ends at 35 + 15 + 5 + 50.
    # d waits on b's machines, fetches what c made and ends at 105 + 5 + 10.
    assert row["mean"][0] == pytest.approx(120)
    assert row["cost"][0] == pytest.approx(2 * 120 + 4 * 70 + 2 * 7)


def test_a_cluster_passes_to_one_branch_only(plan):
    row = plan("[switch]", *diamond(2, 2, 2, 2)[:3], price=3600, startup=15).iloc[0]
    assert (row["mean"], row["cost"]) == pytest.approx((35 + 15 + 100, 2 * 75 + 2 * 115))


def test_a_dependency_that_is_implied_changes_nothing(plan):
    first = "switch.time = 5", step("a", work=8, executors=2), step("b", "a", work=8, executors=4)
    plans = [plan(*first, step("c", after, work=8, executors=2), price=1) for after in ("b", "ab")]
    pd.testing.assert_frame_equal(*plans)


def by_hand(after, seconds, executors, switching):
    """Time and cost at 1 a machine-second, with a start-up of 6 and a switch of 4 and 10."""
    if not switching:
        total = 6 + sum(seconds)
        return (total, total * executors[0]) if len(set(executors)) == 1 else (math.inf, math.inf)
    ends, machines, last, cost = [], [], {}, 0
    for i, before in enumerate(after):
        ready = max((ends[j] for j in before), default=0)
        free = [j for j in before if executors[j] == executors[i] and last[machines[j]] == j]
        machines.append(machines[free[0]] if free else i)
        last[machines[i]] = i
        moves = any(machines[j] != machines[i] for j in before)
        ends.append(ready + 6 * (not free) + 4 * moves + seconds[i])
        cost += executors[i] * (ends[i] - (ends[free[0]] if free else ready)) + 10 * moves
    return max(ends), cost


SHAPES = {
    "chain": [(), (0,), (1,), (2,), (3,)],
    "diamond": [(), (0,), (0,), (1,), (2, 3)],
    "apart": [(), (0,), (), (), (2, 3)],
}


@pytest.mark.parametrize(("shape", "switching"), [("diamond", False), *product(SHAPES, [True])])
def test_the_choice_is_that_of_brute_force(plan, asked, shape, switching):
    after, sizes, tunings = SHAPES[shape], [1, 2, 3, 5, 8, 13], list(range(1, 10))
    jobs = [(300, 0.2), (40, 3), (900, 0.5), (150, 1), (500, 0.1)]
    best = [{n: min(mean_seconds(w, n, o, t) for t in tunings) for n in sizes} for w, o in jobs]
    time, cost = np.transpose(
        [
            by_hand(after, [times[n] for times, n in zip(best, ns, strict=True)], ns, switching)
            for ns in product(sizes, repeat=len(jobs))
        ]
    )
    parts = ["switch = { time = 4, cost = 10 }"] * switching
    parts += [f"settings = {{ executors = {sizes}, tuning = {tunings} }}"]
    for i, (work, overhead) in enumerate(jobs):
        parts += [step(f"s{i}", [f"s{j}" for j in after[i]], work=work, overhead=overhead)]

    def first(**goal):
        return plan(*parts, price=3600, startup=6, draws=8, **goal).iloc[0]

    assert first()["mean"] == pytest.approx(time.min())
    deadline, budget = 1.7 * time.min(), 1.2 * cost.min()
    assert first(deadline=deadline)["cost"] == pytest.approx(cost[time <= deadline].min(), rel=0.01)
    assert first(budget=budget)["mean"] == pytest.approx(time[cost <= budget].min(), rel=0.01)
    assert max(asked) <= len(sizes) * len(tunings)


def test_a_steady_plan_wins_where_the_quickest_would_miss_the_deadline(plan, tmp_path):
    risky = [f"{work},0.5" for work in range(90, 140)]
    (tmp_path / "ways.csv").write_text("\n".join(["work,run_sd", *risky, "145,0.01"]))
    ways = step("x", executors=1).replace("repeat = 1", "among = 'ways.csv'")
    assert plan(ways, price=1, deadline=150)["x.work"][0] == 145
    assert plan(ways)["x.work"][0] == 90


def test_the_file_can_say_what_a_cluster_is(plan, tmp_path):
    for name, work in [("x", (10, 30)), ("y", (50, 20))]:
        rows = f"node,work,price_per_hour\nold,{work[0]},3600\nnew,{work[1]},3600"
        (tmp_path / f"{name}.csv").write_text(rows)
    steps = [
        step(name, after, executors=1).replace("repeat = 1", f"among = '{name}.csv'")
        for name, after in [("x", ""), ("y", "x")]
    ]
    together = plan("cluster = 'node'", *steps)
    assert together[["node", "mean"]].to_numpy().tolist() == [["new", 50], ["old", 60]]
    apart = plan("cluster = 'node'", "switch.time = 3", *steps).iloc[0]
    assert apart[["x.node", "y.node", "mean", "cost"]].tolist() == ["old", "new", 33, 33]


def test_the_step_that_is_outside_the_measured_range_is_named(plan):
    with pytest.warns(forerun.ForerunWarning, match=r"measured range in y\.work"):
        plan(step("x", work=1, executors=1), step("y", work=9000, executors=1))


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        (
            [step("x", work=1, executors="1..2"), step("y", work=1, executors=3)],
            {},
            r"flow.toml, step 'y': no cluster is common.*executors=3.*executors=1.*\[switch\]",
        ),
        ([step("x", wrok=1)], {}, "step 'x', key 'settings': unknown setting 'wrok'.*mean 'work'"),
        (["settings.executor = 1", step("x", work=1)], {}, "key 'settings'.*mean 'executors'"),
        (["cluster = 'executor'", step("x", executors=1)], {}, "key 'cluster'.*mean 'executors'"),
        ([step("x")], {}, "step 'x', key 'settings': found none"),
        ([step("x", executors="1..1001")], {}, "1,001 clusters is over the limit"),
        ([step("x", executors=1)], {"budget": 1}, "budget needs prices"),
        (
            [step("x", executors=1, price_per_hour=2), step("y", executors=1)],
            {},
            "step 'y': it has no 'price_per_hour'",
        ),
    ],
)
def test_bad_settings_are_refused_before_anything_is_simulated(
    plan, asked, parts, options, message
):
    with pytest.raises(forerun.InputError, match=message):
        plan(*parts, **options)
    assert not asked


# Interruptible machines


def by_market(plans):
    best = plans.drop_duplicates("market").set_index("market")
    return best.loc["on-demand"], best.loc["interruptible"]


@pytest.mark.parametrize("switch", ["", "switch = { time = 5 }"])
def test_without_losses_a_discount_changes_only_the_cost(plan, switch):
    steps = step("x", repeat=3, **NOISY), step("y", "x", repeat=40, **NOISY)
    options = {"price": 2, "startup": 15, "increment": 60, "draws": 200}
    full, cheap = by_market(plan(switch, *steps, discount=0.7, interruption_rate=0, **options))
    times = ["mean", "lower", "upper"]
    assert cheap[times].tolist() == pytest.approx(full[times].tolist())
    assert cheap["cost"] == pytest.approx(0.3 * full["cost"])


@pytest.mark.parametrize("repeat", [3, 500])
def test_a_loss_costs_only_the_run_that_it_interrupts(plan, repeat):
    steps = step("x", work=400, executors=2), step("y", repeat=repeat, work=200, executors=2)
    _, cheap = by_market(plan(*steps, price=1, discount=0.5, interruption_rate=9))
    rate = 2 * 9 / 3600
    expected = (math.expm1(rate * 200) + repeat * math.expm1(rate * 100)) / rate
    assert cheap["mean"] == pytest.approx(expected, rel=0.025)


def test_a_fit_with_a_driver_keeps_each_runs_noise_and_its_driver_on_demand(plan, monkeypatch):
    def delayed(self, settings, leases, count):
        return self.draws(settings, count) + 7

    monkeypatch.setattr(LogNormal, "interrupted_draws", delayed, raising=False)
    monkeypatch.setattr(LogNormal, "workers", lambda self, s: self.machines(s) - 1, raising=False)
    steps = step("x", repeat=4, **NOISY | {"executors": 3})
    full, cheap = by_market(plan(steps, price=3600, discount=0.5, interruption_rate=1, draws=200))
    assert cheap["upper"] == pytest.approx(full["upper"] + 4 * 7)
    assert cheap["cost"] == pytest.approx((1 + 2 * 0.5) * cheap["mean"])


def test_steps_meet_different_losses(plan):
    steps = (step(name, work=100, executors=1) for name in "xyz")
    plans = plan(*steps, price=1, discount=0.5, interruption_rate=9, deadline=300.001)
    assert by_market(plans)[1]["p_on_time"] == pytest.approx(math.exp(-9 * 300 / 3600), abs=0.03)


def in_history(asked, runs, startup):
    """The end and cost of runs on a machine that costs 1 a second for 600 s of every 1,000."""
    now, ready, cost = asked, None, 0
    for seconds in runs:
        while True:
            if now % 1000 >= 600:
                now, ready = now - now % 1000 + 1000, None
            ready = now + startup if ready is None else now
            closes = now - now % 1000 + 600
            cost, now = cost + min(ready + seconds, closes) - now, min(ready + seconds, closes)
            if now < closes:
                break
    return now, cost


@pytest.mark.parametrize("switching", [False, True])
def test_steps_and_repeats_follow_one_price_history(plan, switching):
    history = pd.DataFrame({"seconds": range(0, 1000, 200), "price": [3600] * 3 + [9000] * 2})
    parts = ["[switch]"] if switching else []
    parts += [step("x", work=250, executors=1)]
    parts += [step("y", "x", repeat=15, work=70 * (1 + switching), executors=1 + switching)]
    plans = plan(*parts, price=9000, startup=20, price_history=history, bid=4000, draws=500)

    def whole(asked):
        if not switching:
            end, cost = in_history(asked, [250] + [70] * 15, 20)
            return end - asked, cost
        middle, first_cost = in_history(asked, [250], 20)
        end, cost = in_history(middle, [70] * 15, 20)
        return end - asked, first_cost + 2 * cost

    expected = np.mean([whole(asked + 0.5) for asked in range(1000)], axis=0)
    assert by_market(plans)[1][["mean", "cost"]].tolist() == pytest.approx(expected, rel=0.003)


def test_only_the_plans_with_a_hopeless_step_are_left_out(plan):
    steps = step("x", work=100, executors=1, overhead=[0, 1e5]), step("y", "x", work=9, executors=1)
    options = {"price": 1, "discount": 0.5, "draws": 50, "top": 0}
    with pytest.warns(forerun.ForerunWarning, match="Left out 1 of the interruptible"):
        plans = plan("[switch]", *steps, interruption_rate=5, **options)
    assert plans.groupby("market")["x.overhead"].max().to_dict() == {
        "interruptible": 0,
        "on-demand": 1e5,
    }
    with pytest.warns(forerun.ForerunWarning, match="Left out all interruptible"):
        assert set(plan(*steps, interruption_rate=5000, **options)["market"]) == {"on-demand"}


def test_what_interruptible_machines_need_is_named(plan):
    history = pd.DataFrame({"seconds": [0], "price": [1]})
    with pytest.raises(forerun.InputError, match="need a price"):
        plan(step("x", **NOISY), discount=0.5, interruption_rate=1)
    with pytest.raises(forerun.InputError, match=r"step 'x', key 'repeat'.*limit is 100"):
        plan(step("x", repeat=101, **NOISY), price=2, price_history=history, bid=1)


def test_a_frontier_sample_takes_the_whole_frontier_before_any_other_point():
    points = np.random.default_rng().uniform(1, 2, (3, 300))
    frontier = {i for i, point in enumerate(points.T) if not (point > points.T).all(axis=1).any()}
    assert set(frontier_sample(points, len(frontier))) == frontier
