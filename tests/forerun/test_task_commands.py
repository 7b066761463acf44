"""Task fits from the command line."""

import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import forerun
from forerun.data import example

READERS = {
    "table": lambda text: pd.read_csv(io.StringIO(text), sep=r"\s+"),
    "csv": lambda text: pd.read_csv(io.StringIO(text)),
    "json": lambda text: pd.DataFrame(json.loads(text)),
}


def words(settings):
    return [f"{name}={value}" for name, value in settings.items()]


def test_inspect_counts_what_was_read(cli, small_trace, small_trace_file):
    facts = json.loads(cli("inspect", small_trace_file, "--format", "json").stdout)
    assert (facts["rows"], facts["runs"]) == (len(small_trace), 7)
    assert facts["write_rows"] == (small_trace["phase"] == "write").sum()
    assert facts["local_reads"] == small_trace["local"].sum()
    assert facts["machines"] == [1, 2, 3, 4, 5, 6, 8]
    assert "1, 2, 3, 4, 5, 6, 8" in cli("inspect", small_trace_file).stdout


def test_fit_saves_and_summarises_the_same_for_the_same_seed(cli, small_trace_file, tmp_path):
    path = tmp_path / "fit.nc"
    flags = ["--seed=7", "--draws=30", "--tune=30", "--chains=3", "--format=csv"]
    first, again = (cli("fit", "tasks", small_trace_file, "-o", path, *flags) for _ in range(2))
    assert first == again
    assert first.status == 0
    assert {"r_hat", "ess_bulk", "divergences"} <= set(READERS["csv"](first.stdout))
    assert f"Saved {path}" in first.stderr
    assert forerun.load(path).trace["posterior"]["knot"].shape == (3, 30)


@pytest.mark.parametrize(("form", "precision"), [("table", 1e-3), ("csv", 1e-12), ("json", 1e-12)])
def test_predict_prints_what_python_returns(cli, task_fit, task_fit_file, job, form, precision):
    settings = words(job | {"machines": "2..4", "slots": "1,2"})
    outcome = cli("predict", task_fit_file, *settings, "--format", form)
    assert (outcome.status, outcome.stderr) == (0, "")
    expected = task_fit.predict(job | {"machines": [2, 3, 4], "slots": [1, 2]})
    assert_frame_equal(READERS[form](outcome.stdout), expected, rtol=precision)


def test_predict_passes_on_its_flags(cli, task_fit, task_fit_file, job, tmp_path):
    jobs = pd.DataFrame([job | {"name": "nightly, large"}])
    jobs.to_csv(tmp_path / "jobs.csv", index=False)
    flags = ["--no-sum", "--level=0.5", "--seed=3", "--format=csv"]
    outcome = cli("predict", task_fit_file, "--at", tmp_path / "jobs.csv", *flags)
    expected = task_fit.predict(jobs, level=0.5, seed=3, sum_stage=False)
    assert_frame_equal(READERS["csv"](outcome.stdout), expected)


def test_warnings_stay_off_standard_output(cli, task_fit_file, job):
    outcome = cli("predict", task_fit_file, *words(job | {"machines": 20}), "--format=json")
    assert outcome.stderr.startswith("Warning: machines=20 is outside the measured range (1 to 8)")
    assert len(json.loads(outcome.stdout)) == 1


@pytest.mark.parametrize("command", ["--help", "inspect", "predict"])
def test_light_commands_import_neither_pymc_nor_arviz(
    command, small_trace_file, task_fit_file, job
):
    arguments = {"inspect": [small_trace_file], "predict": [task_fit_file, *words(job)]}
    python = [sys.executable, "-X", "importtime", "-m", "forerun"]
    done = subprocess.run(
        [*python, command, *arguments.get(command, [])], capture_output=True, text=True, check=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    slow = ("pymc", "pytensor", "arviz", "scipy.special")
    assert not [name for name in imported if name.startswith(slow)]


def test_the_demo_forecasts_the_real_jobs(cli, tmp_path):
    outcome = cli("demo", "-o", tmp_path, "--format=csv")
    assert outcome.status == 0
    jobs = READERS["csv"](outcome.stdout)
    assert list(jobs["seconds"]) == list(pd.read_csv(example.JOBS)["seconds"])
    assert (jobs["median"] / jobs["seconds"] - 1).abs().mean() < 0.05
    assert jobs["seconds"].between(jobs["lower"], jobs["upper"]).mean() >= 0.8
    assert forerun.load(tmp_path / "fit.nc").family == "tasks"


def test_the_example(run_example, quick_pymc):
    with quick_pymc():
        jobs = READERS["table"]("\n".join(run_example("tasks")[-4:]))
    assert list(jobs["machines"]) == [4, 6, 8]
    assert jobs["median"].between(8, 30).all()
