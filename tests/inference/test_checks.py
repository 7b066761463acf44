"""Every check passes on a sound fit, and fires on the fault that it is for."""

import json
from dataclasses import replace

import arviz as az
import numpy as np
import pytest
import xarray as xr

import forerun
from forerun.data.tasks.parts import PARTS
from forerun.inference.checks.check import Diagnosis, Rule
from forerun.inference.checks.model import calibration, pareto_k, prior_sensitivity
from forerun.inference.checks.sampler import sampler_checks
from forerun.inference.sampling.convergence import BATCH_PARAMETERS, convergence
from forerun.inference.tasks.checks import _length_scales, compute_errors, task_checks
from forerun.inference.tasks.events import FittedTrace

FIRED = {"REVIEW", "FAIL"}


def statuses(checks):
    return {check.name: check.status for check in checks}


def of_model(fit):
    return statuses(task_checks(fit.trace, fit.seed, thorough=True))


def edited(trace, group, name, change):
    """A copy of the trace in which `change` has altered one variable's values in place."""
    trace = trace.copy(deep=True)
    change(trace[group][name].values)
    return trace


def test_a_sound_fit_passes_every_check_but_that_of_its_few_block_shapes(task_fit):
    found = task_fit.diagnose()
    assert len(found.checks) == 23
    assert {check.title for check in found.checks if check.status != "PASS"} == {"GP length scales"}
    assert all(c.value is not None and c.threshold and c.message and c.remedy for c in found.checks)
    assert (found.verdict, task_fit.verdict) == ("REVIEW", "PASS")  # a fit runs the quick checks


@pytest.mark.parametrize(
    ("value", "status"), [(1, "PASS"), (1.5, "REVIEW"), (2.1, "FAIL"), (np.nan, "FAIL")]
)
def test_a_rule_grades_a_value_in_either_direction(value, status):
    assert Rule("x", "", review=1, fail=2).judge(value, "", "").status == status
    mirrored = Rule("x", "", review=-1, fail=-2, higher_is_better=True)
    assert mirrored.judge(-value, "", "").status == status


def test_twenty_draws_fail_and_the_failure_follows_the_fit(small_trace_file, job, cli, tmp_path):
    path = tmp_path / "short.nc"
    fitted = cli("fit", "tasks", small_trace_file, "-o", path, "--draws", 20, "--tune", 50)
    assert fitted.status == 0
    assert "FAIL on R-hat" in fitted.stderr

    diagnosed = cli("diagnose", path, "--format", "json")
    found = json.loads(diagnosed.stdout)
    assert (diagnosed.status, found["verdict"]) == (3, "FAIL")
    failed = {check["name"] for check in found["checks"] if check["status"] == "FAIL"}
    assert {"R-hat", "bulk effective draws", "tail effective draws", "Monte Carlo error"} <= failed

    predicted = cli("predict", path, *(f"{name}={value}" for name, value in job.items()))
    assert predicted.status == 0
    assert "FAIL: Do not rely on this fit" in predicted.stderr


def test_diagnose_exits_with_0_on_a_sound_fit(task_fit_file, cli):
    outcome = cli("diagnose", task_fit_file)
    assert outcome.status == 0
    assert outcome.stdout.startswith("REVIEW: This fit can be used")


@pytest.mark.parametrize(
    ("check", "group", "name", "change"),
    [
        ("stuck chains", "posterior", "shape", lambda x: x[2].fill(x[2].mean())),
        ("divergences", "sample_stats", "diverging", lambda x: x[0, :3].fill(True)),
        ("energy", "sample_stats", "energy", lambda x: x[1].sort()),
        ("tree depth", "sample_stats", "reached_max_treedepth", lambda x: x[0].fill(True)),
    ],
)
def test_a_sampler_fault_fires_its_check(task_fit, check, group, name, change):
    assert statuses(sampler_checks(edited(task_fit.trace, group, name, change)))[check] in FIRED


def test_every_one_of_many_parameters_has_arviz_s_statistics():
    walks = np.random.default_rng(0).standard_normal((2, 30, BATCH_PARAMETERS + 3)).cumsum(axis=1)
    posterior = xr.Dataset({"x": (("chain", "draw", "entry"), walks)})
    table = convergence(posterior)
    assert table.index[-1] == f"x[{BATCH_PARAMETERS + 2}]"
    np.testing.assert_allclose(table["r_hat"], az.rhat(posterior)["x"])
    np.testing.assert_allclose(table["ess_bulk"], az.ess(posterior)["x"])


def test_a_certain_knot_is_no_failure_but_chains_at_different_knots_are(task_fit):
    certain = edited(task_fit.trace, "posterior", "knot", lambda x: x.fill(4))
    nearly = edited(certain, "posterior", "knot", lambda x: x[0, 7:8].fill(5))
    split = edited(certain, "posterior", "knot", lambda x: x[0].fill(5))
    assert Diagnosis(sampler_checks(certain)).verdict == "PASS"
    assert Diagnosis(sampler_checks(nearly)).verdict == "PASS"
    assert statuses(sampler_checks(split))["R-hat"] == "FAIL"


def test_a_fit_without_chains_shows_the_sampler_checks_as_not_applying(task_fit):
    checks = sampler_checks(task_fit.trace.drop_nodes("sample_stats"))
    assert set(statuses(checks).values()) == {"N/A"}
    assert "N/A" in str(Diagnosis(checks))


def test_stalls_fire_every_calibration_check_unless_the_model_has_room_for_them(quick_fit):
    cluster = forerun.SimulatedCluster(
        stall=dict.fromkeys(PARTS, 0.1), stall_delay=dict.fromkeys(PARTS, 4)
    )
    trace = cluster.trace(cluster.design(14), seed=1)
    without = {"stall": (100, 1e14), "stall_delay": (0.01, 0.1)}
    rigid, roomy = (of_model(quick_fit(trace, priors=priors)) for priors in (without, None))
    for subject in ("reads", "writes", "compute", "initialisation"):
        assert rigid[f"calibration: {subject}"] in FIRED, subject
        assert roomy[f"calibration: {subject}"] == "PASS", subject


def test_hidden_labels_show_a_model_that_is_too_sure(task_fit):
    def stall_some_local_reads(seconds):
        events = task_fit.trace["events"]
        rows = np.flatnonzero(events["part"] == 0)[::40]
        seconds[rows] *= 50

    checks = task_checks(
        edited(task_fit.trace, "events", "seconds", stall_some_local_reads), 1, False
    )
    assert statuses(checks)["hidden labels"] == "REVIEW"


def test_length_scales_that_are_still_their_priors_are_named(task_fit):
    def check(shift):
        def redraw(r):
            r[:] = np.random.default_rng(0).lognormal(np.log(0.3) + np.array(shift), 1, r.shape)

        return _length_scales(edited(task_fit.trace, "posterior", "r", redraw))

    assert check([0, 0, 0, 0]).status == "REVIEW"
    found = check([0, 1, 0, 0])
    assert found.status == "PASS"
    assert "Along rows, cols, slots it is still its prior" in found.message


def test_stragglers_fire_the_checks_on_whole_tasks(simulated_trace, quick_fit):
    trace = simulated_trace.copy()
    task = trace.groupby(["run", "task"]).ngroup()
    trace["seconds"] *= np.where(np.random.default_rng(0).random(task.max() + 1) < 0.05, 6, 1)[task]
    found = of_model(quick_fit(trace.drop(columns="start")))
    assert {found["calibration: whole tasks"], found["task spread"]} <= FIRED


def test_shuffled_labels_do_not_separate(simulated_trace, quick_fit):
    trace, rng = simulated_trace.copy(), np.random.default_rng(0)
    reads = trace[trace["phase"] == "read"]
    trace["local"] = reads.groupby("run")["local"].transform(rng.permutation)
    found = of_model(quick_fit(trace))
    assert (found["read separation"], found["local share"]) == ("REVIEW", "PASS")


def test_a_wrong_replication_factor_shows_in_the_local_share(simulated_trace, quick_fit):
    assert of_model(quick_fit(simulated_trace.assign(replication=1)))["local share"] == "FAIL"


def test_one_cluster_size_places_no_knot_and_informs_no_slope(simulated_trace, quick_fit):
    found = of_model(quick_fit(simulated_trace.query("machines == 8")))
    assert (found["knot placement"], found["uninformed parameters"]) == ("REVIEW", "REVIEW")


def test_erratic_compute_fires_the_gp_check(simulated_trace, quick_fit):
    trace = simulated_trace.copy()
    factor = np.random.default_rng(0).lognormal(-1.5, 0.7, trace["run"].max() + 1)[trace["run"]]
    trace["seconds"] *= np.where(trace["phase"] == "compute", factor, 1)
    assert of_model(quick_fit(trace))["compute GP"] == "REVIEW"


def test_held_out_errors_are_the_size_that_they_claim(task_fit):
    error, sd = compute_errors(FittedTrace(task_fit.trace, 1))
    assert error.shape[1] == 28
    assert 0.55 < np.sqrt(np.mean((error / sd) ** 2)) < 1.45  # three standard errors


def test_a_prior_at_odds_with_the_data_fires_the_sensitivity_check(small_trace, quick_fit):
    priors = {"rate": {"write": 4e-7}, "coefficient_sd": {"write: level": 0.05}}
    # Left free, these would grow until they took up most of the conflict.
    held = {"amplitude": (0.04, 0.05), "scatter": (0.03, 0.05), "disturbance": (0.1, 0.05)}
    fit = quick_fit(small_trace, priors=priors | held, draws=500)
    assert of_model(fit)["prior sensitivity"] == "REVIEW"


@pytest.mark.parametrize(("observations", "status"), [(1, "REVIEW"), (1000, "PASS")])
def test_sensitivity_of_a_normal_mean_falls_with_data(observations, status):
    """The prior is N(0, 1), and each observation is 4 with unit variance."""
    precision = 1 + observations
    draws = np.random.default_rng(0).normal(4 * observations / precision, precision**-0.5, (4, 500))
    mean = xr.DataArray(draws, {"chain": range(4), "draw": range(500)})
    groups = {"posterior": mean, "log_prior": -(mean**2) / 2}
    trace = xr.DataTree.from_dict({k: v.to_dataset(name="mean") for k, v in groups.items()})
    assert prior_sensitivity(trace, mean).status == status


def test_a_gross_outlier_has_a_high_pareto_k(small_trace, quick_fit):
    trace = small_trace.query("machines <= 3").copy()
    firsts = trace[trace["phase"] == "compute"].groupby("run").head(1).index
    trace.loc[firsts, "seconds"] *= 100
    fit = quick_fit(
        trace, priors={"shape": (40, 0.01), "stall": (100, 1e7), "stall_delay": (0.01, 0.1)}
    )
    assert pareto_k(fit.trace).status in FIRED


def test_calibration_weighs_cases():
    uniform = (np.arange(1000) + 0.5) / 1000
    pit = np.concatenate([uniform, np.zeros(1000)])
    assert calibration("x", pit, "", np.repeat([1, 0.001], 1000)).status == "PASS"
    assert calibration("x", pit, "", np.repeat([0.001, 1], 1000)).status == "FAIL"


def test_the_trace_works_with_plain_arviz(task_fit_file):
    import matplotlib.pyplot as plt

    trace = forerun.load(task_fit_file).trace
    assert "knot" in az.summary(trace).index
    assert az.loo(trace).n_data_points == trace["observed_data"].sizes["event"] <= 400
    for group in ("posterior_predictive", "prior_predictive"):
        figure = az.plot_ppc_dist(trace, group=group, num_samples=5).viz["figure"].item()
        assert len(figure.axes[0].lines) >= 5
        plt.close(figure)


def test_checks_name_their_machine_type(task_fit):
    traces = {"small": task_fit.trace, "large": task_fit.trace.drop_nodes("sample_stats")}
    found = forerun.Fit(replace(task_fit._record, idatas=traces)).diagnose()
    by_title = {check.title: check.status for check in found.checks}
    assert (by_title["R-hat (small)"], by_title["R-hat (large)"]) == ("PASS", "N/A")
