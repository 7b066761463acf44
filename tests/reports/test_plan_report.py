"""The plan report, and interruptible machines as the user asks for them."""

import html
import io
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.inference.planning.ranking import pareto_front

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")

SPOT = ("--price", 0.4, "--discount", 0.7, "--interruption-rate", 5)


@pytest.fixture
def words(job):
    return [f"{name}={value}" for name, value in (job | {"machines": "2,4"}).items()]


def text_of(path):
    page = path.read_text(encoding="utf-8")
    text = html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", page))
    assert not re.search(r"\b(nan|inf|None)\b|e\+30", text)
    return text


def test_the_frontier_holds_the_plans_that_none_beats():
    seconds, cost = np.random.default_rng(1).integers(0, 12, (2, 60)).astype(float)
    plans = set(zip(seconds, cost, strict=True))
    expected = [
        a for a in plans if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in plans)
    ]
    assert [(seconds[row], cost[row]) for row in pareto_front(seconds, cost)] == sorted(expected)


def test_both_markets_are_compared_and_the_report_changes_nothing(
    cli, task_fit_file, words, tmp_path
):
    command = ("plan", task_fit_file, *words, *SPOT, "--deadline", "1h", "--top", 1)
    plain = cli(*command, "--format", "csv")
    assert cli(*command, "--format", "csv", "--report", tmp_path / "plan.html") == plain
    (best,) = pd.read_csv(io.StringIO(plain.stdout)).itertuples()
    assert (plain.status, best.market) == (0, "interruptible")
    assert "The best on-demand plan takes" in plain.stderr
    text = text_of(tmp_path / "plan.html")
    assert "Run with market=interruptible" in text
    assert f"machines={best.machines}" in text
    assert "On-demand against interruptible" in text
    assert (tmp_path / "plan.html").read_text(encoding="utf-8").count("<img") == 2


def test_one_plan_without_prices_or_a_deadline(task_fit, job, tmp_path):
    task_fit.plan(job, report=tmp_path / "plan.html")
    text = text_of(tmp_path / "plan.html")
    assert "the fastest plan. The search held 1 plan." in text
    assert "No prices were given" in text
    assert "deadline" not in text


def test_several_fits_of_which_none_qualifies(task_fit, job, tmp_path):
    fits, path = {"<script>$a$": task_fit, "b": task_fit}, tmp_path / "plan.html"
    forerun.plan(fits, job, price=0, deadline="1ms", budget=1, report=path)
    assert "The nearest plan has fit=<script>$a$" in text_of(path)
    assert "<script>" not in path.read_text(encoding="utf-8")


def test_a_history_under_which_nothing_finishes(task_fit, job, tmp_path):
    history = pd.DataFrame({"time": [0, 0.001], "price": [0.1, 0.9]})
    with pytest.warns(forerun.ForerunWarning, match="Left out all interruptible plans"):
        plans = task_fit.plan(job, price=1, price_history=history, bid=0.2, report=tmp_path / "p")
    assert list(plans["market"]) == ["on-demand"]
    assert "hardly ever finish" in text_of(tmp_path / "p")


def test_interruptible_machines_need_a_price_to_compare_with(task_fit, job):
    with pytest.raises(forerun.InputError, match="on-demand ones, which need a price"):
        task_fit.plan(job, discount=0.7, interruption_rate=1)


def test_a_bad_path_is_refused_before_the_search(cli, task_fit_file, tmp_path):
    history = tmp_path / "history.csv"
    history.write_text("time,price\n0,0.1\n")
    command = ("plan", task_fit_file, "unknown=1", "--price-history", history, "--bid", 1)
    for path, message in [
        (task_fit_file, "is also an input"),
        (history, "is also an input"),
        (history / "plan.html", "cannot be written"),
        (tmp_path, "is a folder"),
    ]:
        status, _, stderr = cli(*command, "--report", path)
        assert status == 2
        assert message in stderr


def test_heavy_libraries_stay_unloaded(task_fit_file, job, tmp_path):
    script = f"""
import sys, forerun
for report in (None, {str(tmp_path / "plan.html")!r}):
    forerun.plan(sys.argv[1], {job}, price=1, discount=0.5, interruption_rate=1, report=report)
    print([name for name in ("pymc", "arviz", "matplotlib") if name in sys.modules])
"""
    done = subprocess.run(
        [sys.executable, "-c", script, task_fit_file], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["[]", "['matplotlib']"]
