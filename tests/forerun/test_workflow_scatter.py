"""Steps that scatter into many tasks, against sums by hand, closed forms and single runs."""

import heapq
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun import workflows
from forerun.data.settings import as_table
from forerun.records import forecaster_of

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")


class Exact:
    """A `TaskForecaster` whose runs take exactly `work` divided by `speed`."""

    names, size = ("work", "speed"), 400

    def given_settings(self, table):
        given = {name: table.numbers(name) for name in self.names if table.find(name)}
        return pd.DataFrame(given, range(len(table.frame)))

    def settings(self, table):
        table.require("work")
        return pd.DataFrame({"speed": 1.0, **self.given_settings(table)})

    def outside(self, settings):
        return pd.DataFrame({"work": np.where(settings["work"] > 5000, "too much", "")})

    def draws(self, settings, count, run=0):
        return np.outer(settings["work"] / settings["speed"], np.ones(count))

    def task_draws(self, settings, rows, count, rng):
        return self.draws(settings, count)[rows]

    def machines(self, settings):
        raise forerun.InputError("no column counts them")

    def alternatives(self, wanted, memory):
        return wanted

    def warn_of_failing(self, settings):
        pass


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*parts, **options):
        Path("flow.toml").write_text("\n".join(parts))
        return forerun.plan_workflow("flow.toml", **options)

    return run


@pytest.fixture
def exact(monkeypatch):
    monkeypatch.setattr(workflows, "load", lambda path: SimpleNamespace(seed=1))
    monkeypatch.setattr(workflows, "forecaster_of", lambda *arguments: Exact())


def step(name, scatter, fit="a.nc", extra="", **settings):
    lines = [f"[steps.{name}]", f"fit = {str(fit)!r}", f"scatter = {scatter!r}", extra]
    return "\n".join(lines + [f"settings.{key} = {value!r}" for key, value in settings.items()])


def test_the_search_chooses_the_machines_and_bills_one_rental(plan, exact):
    tiles = step("tiles", 2794, work=100, slots=8)
    merge = step("merge", 1, work=50, extra="after = 'tiles'")
    options = {"price": 3600, "startup": 30, "increment": 60, "deadline": 4000}
    best = plan("settings.machines = '6..12'", tiles, merge, **options).iloc[0]
    seconds = {n: 30 + 100 * math.ceil(2794 / (8 * n)) + 50 for n in range(6, 13)}
    cost, machines = min((n * 60 * math.ceil(s / 60), n) for n, s in seconds.items() if s <= 4000)
    assert (best["machines"], best["tiles.slots"], best["merge.slots"]) == (machines, 8, 1)
    assert (best["tiles.tasks"], best["mean"], best["cost"]) == (2794, seconds[machines], cost)


def test_the_rows_of_a_table_are_scheduled_in_order(plan, exact):
    work = np.append(np.random.default_rng(1).integers(1, 900, 1200), 6000)
    pd.DataFrame({"sample": "a", "Work": work}).to_csv("tasks.csv", index=False)
    scattered = step("x", "tasks.csv", extra="repeat = 2", machines=[2, 5], slots=3, speed=[1, 2])
    plans = plan("settings.work = 7", scattered)
    assert len(plans) == 4
    for machines, speed, mean in plans[["machines", "x.speed", "mean"]].to_numpy():
        idle = [0] * int(3 * machines)
        for seconds in work / speed:
            heapq.heapreplace(idle, idle[0] + seconds)
        assert mean == pytest.approx(2 * max(idle))
    assert set(plans["outside"]) == {"x.work"}


def test_a_lost_machine_costs_only_its_running_tasks(plan, exact):
    scattered = step("x", 400, work=100, machines=4, slots=2)
    plans = plan(scattered, price=1, discount=0.5, interruption_rate=18).set_index("market")
    # Each of 50 waves takes (e^λt − 1)/λ. Some slots then wait for the last task.
    busy = 50 * math.expm1(0.5) / 0.005
    assert plans["mean"]["on-demand"] == 5000
    assert busy < plans["mean"]["interruptible"] < 1.03 * busy


def test_tasks_share_the_fit_and_not_their_noise(run_fit):
    fit = forecaster_of("fit", run_fit, 1, {})
    wanted = {"machines": 1, "size": [1, 9], "colour": "red"}
    settings = fit.settings(as_table(wanted, fit.names))
    rows = np.repeat([0, 1], 100)
    tasks = np.log(fit.task_draws(settings, rows, 500, np.random.default_rng(1)))
    runs = np.log([fit.draws(settings, 500, run) for run in range(100)])
    for row in (0, 1):
        ours, single = tasks[rows == row], runs[:, row]
        # In each draw, the tasks are like that draw's repeats of one run.
        noise = single.var(axis=0).mean()
        assert ours.var(axis=0).mean() == pytest.approx(noise, rel=0.1)
        gap = ours.mean(axis=0) - single.mean(axis=0)
        assert np.mean(gap**2) == pytest.approx(2 * noise / 100, rel=0.3)
        assert single.mean(axis=0).var() > 5 * np.mean(gap**2)


def test_tasks_on_one_slot_add_up_like_repeats(plan, run_fit_file):
    scattered = step("x", 12, run_fit_file, machines=1, size=2, colour="red")
    repeated = scattered.replace("scatter = ", "repeat = ")
    ours, expected = (plan(text).loc[0, ["lower", "upper"]] for text in (scattered, repeated))
    assert ours.tolist() == pytest.approx(expected.tolist(), rel=0.01)


def test_a_scattered_step_shares_a_cluster_with_a_whole_run(plan, run_fit, run_fit_file):
    tasks = step("x", 8, run_fit_file, slots=2)
    whole = f"[steps.y]\nfit = {str(run_fit_file)!r}"
    best = plan("settings = { machines = 4, size = 2, colour = 'red' }", tasks, whole).iloc[0]
    single = run_fit.predict({"machines": [1, 4], "size": 2, "colour": "red"})["mean"]
    # The slowest of eight tasks on one machine each, and then a run on all four.
    assert single.sum() < best["mean"] < 1.15 * single.sum()


@pytest.mark.parametrize(
    ("table", "scattered", "message"),
    [
        ("", step("x", 5, work=1), "step 'x': its tasks need a cluster.*machines"),
        ("", step("x", 5, machines=2), "step 'x'.*missing setting 'work'"),
        ("", step("x", 5, work=1, machines=0), "step 'x'.*machines.*found '0'"),
        ("", step("x", 5, work=1, machines=2, slots=1.5), "step 'x'.*slots.*whole"),
        ("", step("x", 5, work=1, machines=10**9), "limit of 1,000,000"),
        ("", step("x", 5, extra="memory = '1GB'", work=1, machines=1), "'memory' does not"),
        ("", step("x", 99_000, work=1, machines="1..200"), "limit of 10,000,000"),
        ("", step("x", "none.csv", machines=1), "key 'scatter': none.csv"),
        ("work\n1\nlots", step("x", "t.csv", machines=1), "key 'scatter': t.csv, line 3.*'lots'"),
        ("name\na", step("x", "t.csv", machines=1), r"no column is a setting.*\(work, speed\)"),
        ("work\n1", step("x", "t.csv", work=2, machines=1), "'work' is also a column of 'scatter'"),
        ("work,machines\n1,4", step("x", "t.csv"), "t.csv, line 2.*a task takes one slot"),
    ],
)
def test_bad_input_is_named(plan, exact, table, scattered, message):
    Path("t.csv").write_text(table)
    with pytest.raises(forerun.InputError, match=message):
        plan(scattered)


def test_only_a_fit_of_runs_can_scatter(plan, exact, monkeypatch):
    monkeypatch.setattr(workflows, "forecaster_of", lambda *arguments: object())
    with pytest.raises(forerun.InputError, match="key 'scatter': its tasks need a fit of runs"):
        plan(step("x", 5, machines=2))
