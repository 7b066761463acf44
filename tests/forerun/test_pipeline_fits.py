"""Pipeline fits against new runs of the simulated pipeline, which has its own scheduler."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest

import forerun
from forerun.data.pipeline.simulator import PROCESSES, simulated_trace
from forerun.reports.requests import nextflow_config

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
SHORT = {"seed": 1, "chains": 2, "draws": 200, "tune": 200}
GIB = 2**30


def seconds(trace):
    return (trace["complete"].max() - trace["submit"].min()) / 1000


def checks(fit):
    return {check.name: check for check in fit.diagnose().checks}


@pytest.fixture(scope="module")
def traces():
    return [simulated_trace(machines, seed=machines) for machines in (2, 6)]


@pytest.fixture(scope="module")
def fit(traces):
    return forerun.fit_pipeline(traces, [2, 6], **SHORT)


@pytest.fixture(scope="module")
def fit_file(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("pipeline") / "fit.nc"
    fit.save(path)
    return path


def test_forecasts_hold_new_runs_on_other_clusters_and_with_more_samples(fit_file):
    rows = pd.DataFrame({"machines": [1, 4, 10, 20, 6], "samples": [40, 40, 40, 40, 120]})
    truth = [seconds(simulated_trace(*row, seed=9)) for row in rows.to_numpy()]
    found = forerun.load(fit_file).predict(rows)
    np.testing.assert_allclose(found["median"], truth, rtol=0.08)
    assert ((found["lower"] < truth) & (truth < found["upper"])).all()
    assert (found["upper"] / found["lower"]).max() < 1.4


def test_the_process_that_slows_under_load_is_found(fit):
    share = fit.trace["posterior"]["slowed_share"].median(["chain", "draw"]).to_series()
    assert share.idxmax() == "SIMULATED:CALL"
    assert share["SIMULATED:CALL"] > 0.15 > 10 * share["SIMULATED:ALIGN"]


def test_a_queue_of_one_runs_the_tasks_one_after_another(fit, traces):
    found = fit.predict({"machines": 6, "queue_size": 1})["median"].item()
    assert found == pytest.approx(traces[1]["realtime"].sum() / 1000, rel=0.08)


def test_machines_twice_as_large_do_the_work_of_twice_as_many(fit):
    large = fit.predict({"machines": 2, "cores": 16, "memory": "64GB"})["median"].item()
    assert large == pytest.approx(fit.predict({"machines": 4})["median"].item(), rel=0.05)


def test_a_plan_leaves_out_small_machines_and_pays_for_interruptions(fit):
    with pytest.warns(forerun.ForerunWarning, match="asks for 4 cores"):
        plans = fit.plan(
            {"machines": 4, "cores": [2, 8]}, price=1, discount=0.7, interruption_rate=1
        )
    assert set(plans["cores"]) == {8}
    by_market = plans.set_index("market")
    assert by_market["mean"]["interruptible"] > 1.1 * by_market["mean"]["on-demand"]
    assert by_market["cost"]["on-demand"] == pytest.approx(
        4 * by_market["mean"]["on-demand"] / 3600
    )


def test_requests_hold_new_samples_and_the_saving_is_as_simulated(fit):
    found = fit.recommend(risk=0.01)
    asked, new = found.set_index("process"), simulated_trace(6, samples=200, seed=5)[200:]
    assert (new["peak_rss"] > new["process"].map(asked["memory_bytes"])).mean() < 0.02
    assert (new["realtime"] / 1000 > new["process"].map(asked["seconds"])).mean() < 0.01
    assert asked.loc["SIMULATED:ALIGN", "memory_bytes"] < 9 * GIB
    assert asked["cpus"].loc[["SIMULATED:ALIGN", "SIMULATED:CALL"]].tolist() == [4, 1]
    assert found.attrs["after"]["gib_hours"] < 0.5 * found.attrs["before"]["gib_hours"]

    changed = {
        name: process._replace(
            cpus=int(row["cpus"]), memory_gb=int(np.ceil(row["memory_bytes"] / GIB))
        )
        for name, process in PROCESSES.items()
        for row in [asked.loc[f"SIMULATED:{name}"]]
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("forerun.data.pipeline.simulator.PROCESSES", changed)
        assert found.attrs["after"]["median"] == pytest.approx(
            seconds(simulated_trace(6)), rel=0.12
        )


def test_the_config_has_each_process_and_keeps_names_as_text(cli, fit, fit_file):
    outcome = cli("recommend", fit_file, "--for", "nextflow")
    assert re.findall(r"withName: '(.*)' \{", outcome.stdout) == list(fit.recommend()["process"])
    assert "'retry'" in outcome.stdout
    odd = fit.recommend().head(1).assign(process="a'.*\n}")
    assert r"withName: 'a\\x{27}\\x{2e}\\x{2a}\\x{a}\\x{7d}' {" in nextflow_config(odd)
    assert "takes a runs fit" in cli("recommend", fit_file, "--for", "sbatch").stderr


def test_retries_are_counted_and_lengthen_the_run(traces):
    trace = traces[1].assign(attempt=1)
    again = trace[trace["process"] == "SIMULATED:ALIGN"][::2]
    failed = again.assign(status="FAILED", exit=137, task_id=again["task_id"] + 1_000)
    failed[["submit", "start", "complete"]] -= again[["realtime"]].to_numpy()
    trace.loc[again.index, "attempt"] = 2
    fit = forerun.fit_pipeline(pd.concat([failed, trace]), 6, cores=8, memory="32GB", **SHORT)
    chance = fit.trace["posterior"]["retry_chance"].median(["chain", "draw"]).to_series()
    assert chance["SIMULATED:ALIGN"] == pytest.approx(1 / 3, abs=0.1)
    assert fit.predict({"machines": 6})["median"].item() > 1.2 * seconds(traces[1])


def test_diagnose_replays_each_trace_and_explains_a_gap(fit, traces):
    assert checks(fit)["replay"].value < 0.05
    wrong = forerun.fit_pipeline(traces[0], 6, cores=8, memory="32GB", **SHORT)
    found = checks(wrong)["replay"]
    assert found.status != "PASS"
    assert "tasks at a time" in found.message
    with pytest.warns(forerun.ForerunWarning, match="on replay"):
        wrong.predict({"machines": 6})


def test_a_trace_without_times_gives_requests_alone(traces, tmp_path):
    fit = forerun.fit_pipeline(traces[0][["process", "status", "realtime", "peak_rss"]], **SHORT)
    assert fit.recommend()["memory_bytes"].notna().all()
    fit.report(tmp_path / "report.html")
    with pytest.raises(forerun.InputError, match="only recommend"):
        fit.predict({"machines": 2})


def test_the_commands_fit_an_unfinished_trace_and_keep_no_script(cli, traces, tmp_path):
    trace, path, out = (
        traces[0][:100].assign(script="run --token s3cret"),
        tmp_path / "t.csv",
        tmp_path / "f.nc",
    )
    trace.loc[98:, "status"] = "ABORTED"
    trace.to_csv(path, index=False)
    assert json.loads(cli("inspect", path, "--format=json").stdout)["kind"] == "pipeline"
    outcome = cli("fit", "pipeline", path, "-o", out, "--chains=1", "--draws=50", "--tune=100")
    assert "REVIEW on whole traces" in outcome.stderr
    assert b"s3cret" not in out.read_bytes()
    assert "--machines" in cli("predict", out, "machines=4").stderr
    assert cli("predict", out, "machines=4", "cores=8", "memory=32GB").status == 0


def test_the_report_shows_what_was_inferred(fit):
    assert {"timeline", "memory", "time", "cost"} <= set(fit.figures())


def test_pymc_predicts_from_the_fit_and_takes_it_back(fit, traces):
    model, numpy = (
        forerun.pipeline_model(traces, [2, 6]),
        pytensor.compile.Mode("py", "fast_compile"),
    )
    assert not model.potentials
    drawn = pm.sample_posterior_predictive(
        fit.trace, model=model, progressbar=False, compile_kwargs={"mode": numpy}, random_seed=1
    )["posterior_predictive"]
    measured = model["waiting_task_seconds"].get_value()
    assert float(drawn["handover_seconds"].mean()) == pytest.approx(measured.mean(), rel=0.15)
    again = forerun.from_draws(model, fit.trace, seed=1)
    pd.testing.assert_frame_equal(again.recommend(), fit.recommend(), rtol=1e-3)


def test_forecasts_and_requests_import_neither_pymc_nor_arviz(fit_file):
    script = (
        "import sys, forerun, forerun.reports.requests\n"
        "fit = forerun.load(sys.argv[1])\n"
        "fit.plan({'machines': 4}, price=1), fit.recommend()\n"
        "print([n for n in sys.modules if n.startswith(('pymc', 'pytensor', 'arviz', 'matplot'))])"
    )
    command = [sys.executable, "-c", script, fit_file]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"


def test_the_demo(cli, tmp_path):
    outcome = cli("demo", "pipeline", "-o", tmp_path)
    assert float(re.search(r"Mean error ([\d.]+)%", outcome.stdout)[1]) < 5
    assert "SIMULATED:ALIGN" in (tmp_path / "requests.config").read_text()


def test_the_example(run_example):
    lines = run_example("pipeline")
    assert sum("SIMULATED:" in line for line in lines[-6:]) == len(PROCESSES)
