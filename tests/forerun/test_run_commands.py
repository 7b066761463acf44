"""Fits of runs from the command line, and through plain PyMC."""

import io
import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import forerun
from forerun.cli.output import Format, show_table
from forerun.data.quantities import parse_duration
from forerun.inference.forecasts import accuracy
from forerun.inference.runs.stored import stored_runs
from forerun.records import open_record, predictor_of
from forerun.reports.numbers import long_duration

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
SHORT = ("--seed=1", "--chains=2", "--draws=50", "--tune=100")
JOB = ("size=2", "colour=red")


def rows(outcome):
    assert outcome.status == 0, outcome.stderr
    return pd.read_csv(io.StringIO(outcome.stdout))


def test_a_saved_fit_forecasts_the_truth(cli, run_fit, run_fit_file):
    found = rows(cli("predict", run_fit_file, "machines=2,5,10", *JOB, "--format=csv"))
    np.testing.assert_allclose(found["median"], 10 + 400 / found["machines"], rtol=0.1)
    job = {"machines": [2, 5], "size": 2, "colour": "red"}
    assert_frame_equal(forerun.load(run_fit_file).predict(job), run_fit.predict(job))


def test_an_unseen_category_widens_the_interval_and_warns(cli, run_fit_file):
    outcome = cli("predict", run_fit_file, "machines=4", "size=2", "colour=red,rad", "--format=csv")
    measured, unseen = rows(outcome).eval("upper / lower")
    assert unseen > 1.2 * measured
    assert "colour='rad' was not seen in the runs" in outcome.stderr


def test_a_plan_is_the_cheapest_that_meets_the_deadline(cli, run_fit_file):
    flags = ("--price=0.5", "--deadline=130", "--format=csv")
    best = rows(cli("plan", run_fit_file, "machines=1,2,4,8,16", *JOB, *flags)).iloc[0]
    assert best["machines"] == 4
    assert best["cost"] == pytest.approx(4 * 0.5 * 110 / 3600, rel=0.1)


def test_candidates_may_have_a_price_column(cli, run_fit_file, tmp_path):
    among = tmp_path / "among.csv"
    among.write_text("machines,size,colour,price_per_hour\n2,2,red,9\n8,2,red,1\n")
    best = rows(cli("plan", run_fit_file, "--among", among, "--format=csv")).iloc[0]
    assert (best["machines"], best["cost"]) == pytest.approx((8, 60 / 3600), rel=0.1)


def test_a_workflow_adds_up_its_runs(run_fit_file, tmp_path):
    flow = tmp_path / "flow.toml"
    flow.write_text(
        "[settings]\nmachines = 4\ncolour = 'red'\n"
        f"[steps.a]\nfit = '{run_fit_file}'\nsettings = {{ size = 2 }}\n"
        f"[steps.b]\nfit = '{run_fit_file}'\nafter = 'a'\nrepeat = 3\nsettings = {{ size = 1 }}\n"
    )
    found = forerun.plan_workflow(flow, price=0.5)
    assert found["median"].iloc[0] == pytest.approx(110 + 3 * 60, rel=0.1)


def test_fit_says_what_it_found_and_a_next_command_that_runs(cli, run_table, tmp_path):
    run_table.to_csv(table := tmp_path / "runs.csv", index=False)
    flags = ["--time=took", "--seed=1", "--chains=2", "--draws=400", "--tune=200"]
    found, verdict, following = cli(
        "fit", "runs", table, "-o", tmp_path / "a b.nc", *flags
    ).stdout.split("\n\n")
    assert "machines matters most" in found
    assert verdict.startswith("Quick checks: ")
    forecast = cli(*shlex.split(following)[2:], "--format=json")
    assert f"takes {long_duration(json.loads(forecast.stdout)[0]['median'])} (" in found


def test_only_a_terminal_gets_durations_with_units(capsys, monkeypatch):
    seconds = [0.25, 59.96, 125, 3599.9, 5400, 200_000, -61]
    frame = pd.DataFrame({"median": seconds, "cost": 125.0})
    show_table(frame, Format.table, rounded=list(frame))
    assert capsys.readouterr().out.splitlines()[3].split() == ["125.0", "125.0"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show_table(frame, Format.table, rounded=list(frame))
    cells = [line.removesuffix("125.0").strip() for line in capsys.readouterr().out.splitlines()]
    assert cells[1:] == ["250 ms", "1m 00s", "2m 05s", "1h 00m", "1h 30m", "2d 08h", "-1m 01s"]
    assert parse_duration(cells[5]) == 5400
    show_table(frame, Format.csv)
    assert "5400" in capsys.readouterr().out


def test_diagnose_lists_the_checks_of_runs(cli, run_fit_file):
    outcome = cli("diagnose", run_fit_file)
    assert "r_hat" in outcome.stdout
    assert outcome.status == 0
    for name in ("left-out error", "outlying runs", "drift"):
        assert f"PASS   {name}" in outcome.stdout


def test_a_fit_is_extended_in_place(cli, run_table, tmp_path):
    first, later, fit = tmp_path / "first.csv", tmp_path / "later.csv", tmp_path / "fit.nc"
    table = run_table.assign(took=run_table["took"].clip(upper=250) * 1000)
    table = table.sort_values("took", ignore_index=True)
    table.iloc[:-1].to_csv(first, index=False)
    table.iloc[-1:, ::-1].to_csv(later, index=False)
    flags = ("--time=took", "--unit=ms", "--timeout=250", "--ignore=colour")
    assert cli("fit", "runs", first, *flags, "-o", fit, *SHORT).status == 0
    assert cli("fit", "runs", later, "--extend", fit, "-o", fit, *SHORT).status == 0
    runs = stored_runs(forerun.load(fit).trace)[0]
    assert_frame_equal(runs.settings, table[["machines", "size"]].astype(float))
    np.testing.assert_allclose(runs.results["seconds"], table["took"] / 1000)
    assert runs.results["timed_out"].iloc[-1]
    days = pd.to_datetime(runs.results["date"], unit="s").astype(str)
    assert list(days) == list(table["date"])
    # Other runs are read in the fit's unit, too.
    tested = predictor_of(open_record(fit), 1, {})
    found = accuracy(tested, table.head(3), None, None)
    np.testing.assert_allclose(found.jobs["measured"], table["took"].head(3) / 1000)


def test_settings_that_move_together_point_to_among(cli, quick_run_fit, run_table, tmp_path):
    fit = quick_run_fit(run_table.assign(memory=8 * run_table["machines"]), draws=20)
    assert any("move together" in note for note in fit.notes)
    fit.save(tmp_path / "fit.nc")
    outcome = cli("plan", tmp_path / "fit.nc", "machines=2..8", "memory=32", *JOB)
    assert outcome.status == 2
    assert "--among" in outcome.stderr


def test_mistakes_in_the_command_are_explained(cli, run_table, run_fit_file, tmp_path):
    table = tmp_path / "runs.csv"
    run_table.to_csv(table, index=False)
    for flags, message in [
        ([], "as in --time seconds"),
        (["--time=took", "--timeout=soon"], "timeout: found 'soon'"),
        (["--extend", run_fit_file, "--ignore=size"], "the columns are the earlier fit's"),
    ]:
        outcome = cli("fit", "runs", table, "-o", tmp_path / "fit.nc", *flags)
        assert outcome.status == 2
        assert message in outcome.stderr
    assert json.loads(cli("inspect", table, "--format=json").stdout)["runs"] == len(run_table)


def test_inspecting_forecasting_and_planning_import_neither_pymc_nor_arviz(run_fit_file):
    script = (
        "import sys, forerun, pandas\n"
        "forerun.inspect(pandas.DataFrame({'threads': [1, 2, 4], 'time': [9, 5, 3]}))\n"
        "fit, job = forerun.load(sys.argv[1]), {'machines': 4, 'size': 2, 'colour': 'red'}\n"
        "fit.predict(job), fit.plan(job, price=1)\n"
        "print([name for name in sys.modules if name.startswith(('pymc', 'pytensor', 'arviz'))])"
    )
    command = [sys.executable, "-c", script, run_fit_file]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"


def test_the_example(run_example, quick_pymc):
    with quick_pymc():
        lines = run_example("runs")
    assert any("elpd_loo" in line for line in lines)
    found = pd.read_csv(io.StringIO("\n".join(lines[-6:])), sep=r"\s+")
    assert (found["median"] / found["seconds"] - 1).abs().mean() < 0.2
