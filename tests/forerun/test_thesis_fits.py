"""Fits of the thesis's model, as users make and use them."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.reports.thesis import thesis_contents

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")

ROUTES = {"conditional": {"method": "conditional"}, "joint": {"likelihood": "thesis"}}
FAR_AND_NEAR = {
    "m": 4608,
    "l": 4608,
    "n": 4608,
    "fm": 5,
    "fl": [1, 5],
    "fn": 6,
    "machines": [1, 200],
    "slots": [1, 8],
}


@pytest.fixture(params=ROUTES)
def route(request):
    return ROUTES[request.param]


def one_event_of_each_phase(trace):
    return trace.groupby("phase").head(1)


def identical_rates(trace):
    seconds = trace["phase"].map({"read": 0.01, "write": 0.02, "compute": 0.1, "task": 1.0})
    return trace.assign(seconds=seconds, inner=256)


THIN = {
    "one cluster size": (lambda t: t[t["machines"] == 8], "one cluster size"),
    "one machine": (lambda t: t[t["machines"] == 1], "remote read is a guess"),
    "no remote label": (lambda t: t[t["machines"] <= 3].drop(columns="local"), "is a guess"),
    "no local read": (lambda t: t[t["local"] != 1], "local read is a guess"),
    "one event": (one_event_of_each_phase, "does not vary each"),
    "identical rates": (identical_rates, "does not vary each"),
    "overlap": (lambda t: t.assign(seconds=t["seconds"].mask(t["phase"] == "task", 0)), "shorter"),
    "replication": (lambda t: t.assign(replication=1 + t["run"] % 2), "values of replication"),
}


@pytest.mark.parametrize("case", THIN)
def test_thin_traces_give_a_note_and_positive_forecasts(case, route, small_trace, quick_fit):
    change, note = THIN[case]
    fit = quick_fit(change(small_trace), chains=1, draws=20, tune=40, **route)
    assert any(note in text for text in fit.notes)
    draws = fit.predict_draws(FAR_AND_NEAR).to_numpy()
    assert np.isfinite(draws).all()
    assert (draws > 0).all()


def test_a_part_without_degrees_of_freedom_is_named(small_trace, quick_fit):
    fit = quick_fit(one_event_of_each_phase(small_trace), method="conditional")
    assert sum("too few" in note for note in fit.notes) == 4
    assert "write" in fit.figures()


def test_six_unlabelled_runs_forecast_the_simulated_cluster(cluster, route, job, quick_fit):
    trace = cluster.trace(cluster.design(6), seed=3)
    fit = quick_fit(trace.drop(columns="local"), chains=1, **route)
    local = fit.trace["locality"]["p_local"].to_numpy() > 0.5
    assert np.mean(local == trace["local"].dropna()) > 0.98
    truth = cluster.time_jobs(pd.DataFrame([job]), seed=1)[0]
    assert fit.predict(job)["median"][0] == pytest.approx(truth, rel=0.25)
    assert fit.predict(job, sum_stage=False)["median"][0] < fit.predict(job)["median"][0]
    assert "runs agree" in [check.name for check in fit.diagnose().problems]


def test_machine_types_are_fitted_apart_and_survive_saving(
    route, small_trace, job, quick_fit, tmp_path
):
    slow = small_trace.assign(machine_type="slow", seconds=3 * small_trace["seconds"])
    fit = quick_fit([small_trace.assign(machine_type="fast"), slow], chains=1, **route)
    jobs = job | {
        "m": 1024,
        "l": 1024,
        "n": 1024,
        "fm": 4,
        "fn": 2,
        "machine_type": ["fast", "slow"],
    }
    forecast = fit.predict(jobs)
    assert forecast["median"][1] / forecast["median"][0] == pytest.approx(3, rel=0.1)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(forerun.load(tmp_path / "fit.nc").predict(jobs), forecast)


def test_the_same_seed_gives_the_same_fit(route, small_trace, job, quick_fit):
    trace = small_trace.assign(local=small_trace["local"].where(small_trace["run"] > 1))
    first, second = (quick_fit(trace, chains=1, draws=50, tune=50, **route) for _ in range(2))
    assert first.predict_draws(job).equals(second.predict_draws(job))


def test_the_conditional_command_needs_neither_pymc_nor_arviz(small_trace, tmp_path):
    small_trace.drop(columns="local").to_csv(tmp_path / "trace.csv", index=False)
    script = """
import sys
from forerun.cli.main import main
try:
    main(["fit", "tasks", "trace.csv", "--method", "conditional", "-o", "fit.nc"])
finally:
    print([name for name in sys.modules if name.startswith(("pymc", "pytensor", "arviz"))])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1] == "[]"
    assert "leaves out" in done.stderr


def test_the_commands_take_both_routes(cli, small_trace_file, job, tmp_path):
    fits = [tmp_path / "conditional.nc", tmp_path / "joint.nc"]
    flags = [["--method", "conditional"], ["--likelihood", "thesis"]]
    short = ["--seed", 1, "--chains", 1, "--draws", 200, "--tune", 200]
    for fit, route_flags in zip(fits, flags, strict=True):
        assert cli("fit", "tasks", small_trace_file, *route_flags, *short, "-o", fit).status == 0
        words = [f"{name}={value}" for name, value in job.items()]
        (row,) = json.loads(cli("predict", fit, *words, "--format", "json").stdout)
        assert 0 < row["lower"] < row["median"] < row["upper"]
    assert "fixed knot" in cli("diagnose", fits[0]).stdout
    assert cli("report", fits[0], "-o", tmp_path / "report.html").status == 0
    page = (tmp_path / "report.html").read_text()
    assert "conditional method fixes the knot" in page
    assert "take it as certain" in page
    joint = thesis_contents(forerun.load(fits[1]).trace, "joint", seed=1)
    assert "average over all" in joint.sections[1].charts[1].caption


def test_inspect_does_not_offer_the_thesis_as_an_input(cli):
    assert "thesis" not in cli("inspect", "--help").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "exact"}, "method: found 'exact', expected 'joint' or 'conditional'"),
        ({"likelihood": "normal"}, "likelihood: found 'normal', expected 'full' or 'thesis'"),
        ({"method": "conditional", "likelihood": "full"}, "has only the thesis's"),
        ({"method": "conditional", "priors": {"r": (1, 1)}}, "flat priors"),
        ({"likelihood": "thesis", "priors": forerun.TaskPriors()}, "expected a dict"),
        ({"likelihood": "thesis", "priors": {"contention": (1, 1)}}, "contention"),
        ({"likelihood": "thesis", "priors": {"noise": (0, 1)}}, "positive numbers"),
        ({"likelihood": "thesis", "priors": {"rate": {"init": 1}}}, "found 'init'"),
    ],
)
def test_bad_options_are_refused(small_trace, options, message):
    with pytest.raises(forerun.InputError, match=message):
        forerun.fit_tasks(small_trace, **options)


def test_bad_options_are_refused_by_the_builder_and_the_command(cli, small_trace_file, tmp_path):
    with pytest.raises(forerun.InputError, match="likelihood: found 'normal'"):
        forerun.task_model(small_trace_file, likelihood="normal")
    flags = ["--method", "conditional", "--likelihood", "full"]
    outcome = cli("fit", "tasks", small_trace_file, *flags, "-o", tmp_path / "fit.nc")
    assert outcome.status == 2
    assert "has only the thesis's" in outcome.stderr


def test_too_many_block_shapes_are_refused(small_trace):
    task = one_event_of_each_phase(small_trace)
    trace = pd.concat([task.assign(run=run, rows=256 + run) for run in range(201)])
    with pytest.raises(forerun.InputError, match="201 combinations"):
        forerun.fit_tasks(trace, method="conditional")
