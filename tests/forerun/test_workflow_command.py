"""Workflows of a real task fit, end to end."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from forerun.data.settings import as_table
from forerun.records import forecaster_of

FLOW = """
[settings]
m = 4608
l = 4608
n = 4608
fm = 6
fl = 2
fn = 6
machines = [2, 4]
slots = 2

[steps.first]
fit = "fit.nc"
sum_stage = false

[steps.second]
fit = "fit.nc"
after = "first"
repeat = 3
"""


@pytest.fixture
def flow(task_fit_file):
    path = task_fit_file.with_name("flow.toml")
    path.write_text(FLOW)
    return path


def test_the_whole_takes_as_long_as_its_steps(cli, flow, task_fit, job):
    outcome = cli("workflow", flow, "--price", 0.9, "--startup", "1m", "--format", "json")
    plans = pd.DataFrame(json.loads(outcome.stdout))
    jobs = job | {"machines": plans["machines"]}
    first, second = (task_fit.predict(jobs, sum_stage=s)["mean"] for s in (False, True))
    assert (outcome.status, sorted(plans["machines"])) == (0, [2, 4])
    assert plans["mean"].is_monotonic_increasing
    np.testing.assert_allclose(plans["mean"] - 60, first + 3 * second, rtol=0.02)
    np.testing.assert_allclose(plans["cost"], plans["mean"] * plans["machines"] * 0.9 / 3600)


def test_a_missed_deadline_exits_with_3_and_needs_no_sampler(cli, flow):
    arguments = ["workflow", str(flow), "--deadline", "1s", "--seed", "5"]
    command = [sys.executable, "-X", "importtime", "-m", "forerun", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 3
    assert "No plan meets" in done.stderr
    assert imported & {"pandas", "pymc", "arviz"} == {"pandas"}
    assert done.stdout == cli(*arguments).stdout


def test_interruptible_machines_and_the_report(cli, flow, tmp_path):
    named = tmp_path / "flow.toml"
    text = FLOW.replace("fit.nc", flow.with_name("fit.nc").as_posix()).replace("[2, 4]", "4")
    named.write_text(text.replace("steps.second", 'steps."<b>$x$"').replace("= 3", "= 2"))
    market = "--price", 0.9, "--discount", 0.5, "--interruption-rate", 0, "--deadline", "1h"
    outcome = cli("workflow", named, *market, "--report", tmp_path / "a.html", "--format", "json")
    cheap, full = json.loads(outcome.stdout)
    assert (cheap["market"], full["market"]) == ("interruptible", "on-demand")
    assert (cheap["upper"], 2 * cheap["cost"]) == pytest.approx((full["upper"], full["cost"]))
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "the longest step is &lt;b&gt;$x$" in page
    assert "On-demand against interruptible" in page
    assert "<b>$x$" not in page

    assert cli("workflow", named, "--report", named).status == 2
    assert named.read_text().startswith("\n[settings]")


def test_a_missing_fit_is_named_with_its_step(cli, tmp_path):
    (tmp_path / "flow.toml").write_text(FLOW)
    outcome = cli("workflow", tmp_path / "flow.toml")
    assert outcome.status == 2
    assert f"flow.toml, step 'first', key 'fit': {tmp_path / 'fit.nc'}" in outcome.stderr


def test_another_run_keeps_the_posterior_draw_and_has_independent_noise(task_fit, job):
    forecaster = forecaster_of("fit", task_fit, 1, {})
    # Far from what was measured, the posterior uncertainty is a large part of the whole.
    settings = forecaster.settings(as_table(job | {"machines": 64}, forecaster.names))
    runs = np.concatenate([forecaster.draws(settings, forecaster.size, run) for run in range(3)])
    correlations = np.corrcoef(np.log(runs))[np.triu_indices(3, 1)]
    assert np.array_equal(runs[:1], forecaster.draws(settings, forecaster.size))
    assert ((correlations > 0.2) & (correlations < 0.9999)).all()


def test_a_workflow_on_one_cluster_pays_the_minimum_once(cli, flow):
    plans = json.loads(cli("workflow", flow, "--price=1", "--minimum=1h", "--format=json").stdout)
    assert sorted(plan["cost"] for plan in plans) == [2, 4]
