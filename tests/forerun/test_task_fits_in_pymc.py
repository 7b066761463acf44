"""Task fits with PyMC's and ArviZ's own functions, and fits from draws that users made."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import forerun
from forerun.inference.sampling.nuts import Sampler, sample
from forerun.inference.sampling.predictive import constant_data
from forerun.inference.tasks import fitting
from forerun.models.tasks import terms

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
# A few draws need no compiling.
PLAIN = {"compile_kwargs": {"mode": "FAST_COMPILE"}}
QUIET = PLAIN | {"progressbar": False}


@pytest.fixture(scope="module")
def explicit(simulated_trace):
    return forerun.task_model(simulated_trace, marginalize=False)


@pytest.fixture(scope="module")
def few(task_fit_file):
    return forerun.load(task_fit_file).trace.isel(draw=slice(0, 10))


def test_the_explicit_form_has_every_unknown_and_every_event(explicit, simulated_trace):
    assert {"local", "knot", "coefficient", "r"} <= {rv.name for rv in explicit.basic_RVs}
    assert len(explicit.coords["event"]) == len(simulated_trace)
    assert len(explicit.coords["run"]) == simulated_trace["run"].nunique()
    assert not explicit.potentials


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_posterior_predictive_is_like_the_data(explicit, few):
    drawn = pm.sample_posterior_predictive(few, model=explicit, random_seed=1, **QUIET)
    for name in ("seconds", "local"):
        found, measured = drawn.posterior_predictive[name], drawn.observed_data[name]
        assert float(found.mean()) == pytest.approx(float(measured.mean()), rel=0.01)


def test_the_stored_groups_are_those_that_pymc_gives(explicit, few, task_fit):
    prior = pm.stats.compute_log_prior(few, model=explicit, extend_inferencedata=False, **QUIET)
    for name, stored in few["log_prior"].items():
        np.testing.assert_allclose(stored, prior[name], atol=1e-4)

    found = pm.compute_log_likelihood(few, model=explicit, extend_inferencedata=False, **QUIET)
    is_write = few["log_likelihood"]["phase"] == "write"
    writes = few["log_likelihood"]["event"][is_write]
    expected = found["seconds"].sel(event=writes) + few["observed_data"]["log_seconds"][is_write]
    stored = few["log_likelihood"]["log_seconds"].sel(event=writes)
    # All the stored values of a draw carry the same share of the other events' log likelihood.
    assert float((stored - expected).std("event").max()) < 1e-3
    assert float(abs(stored - expected).max()) < 0.15


def test_the_default_form_takes_the_fit_too(simulated_trace, few):
    model = forerun.task_model(simulated_trace)
    found = pm.compute_log_likelihood(few, model=model, extend_inferencedata=False, **QUIET)
    assert np.isfinite(found["events"]).all()
    assert float(found["events"].std()) < 20
    drawn = pm.sample_posterior_predictive(few, model=model, random_seed=1, **QUIET)
    assert drawn.posterior_predictive["events"].shape[2:] == drawn.observed_data["events"].shape


def test_unlabelled_reads_can_be_conditioned_on_their_indicators(quick_fit, small_trace):
    trace = small_trace.drop(columns="local")
    fit, model = quick_fit(trace), forerun.task_model(trace, marginalize=False)
    assert "local" in [rv.name for rv in model.free_RVs]
    local = fit.trace["locality"]["local"][:, :5]
    posterior = fit.trace["posterior"].to_dataset().sel(draw=local["draw"]).assign(local=local)
    idata = xr.DataTree.from_dict(
        {"posterior": posterior, "constant_data": fit.trace["constant_data"]}
    )
    drawn = pm.sample_posterior_predictive(idata, model=model, random_seed=1, **QUIET)
    is_read = fit.trace["events"]["part"].to_numpy() <= 1
    found = np.log(drawn.posterior_predictive["seconds"]).mean(["chain", "draw"])
    measured = np.log(drawn.observed_data["seconds"])
    assert np.corrcoef(found[is_read], measured[is_read])[0, 1] > 0.9
    assert np.isfinite(
        pm.compute_log_likelihood(idata, model=model, **QUIET).log_likelihood.seconds
    ).all()


@pytest.mark.filterwarnings("ignore")
def test_arviz_gives_the_same_answers_as_with_the_whole_likelihood(quick_fit, small_trace):
    fit = quick_fit(small_trace)
    stored, whole, exact = fit.trace, fit.trace.copy(), fit.trace.copy()
    whole["log_likelihood"] = fit.log_likelihood()
    assert whole["log_likelihood"].sizes["event"] == len(small_trace)
    exact["log_likelihood"] = fit.log_likelihood().sel(event=stored["log_likelihood"]["event"])
    assert az.loo(stored).elpd == pytest.approx(az.loo(exact).elpd, abs=0.5)

    def sensitivity(tree):
        return az.psense_summary(tree, var_names=["shape", "coefficient"])["likelihood"]

    # The stored total is that of the pools, whose events share a load.
    totals = [
        t["log_likelihood"]["log_seconds"].sum("event").values.ravel() for t in (stored, whole)
    ]
    assert np.corrcoef(totals)[0, 1] > 0.96
    with_rest, without = (
        (sensitivity(t) - sensitivity(whole)).abs().mean() for t in (stored, exact)
    )
    assert with_rest < 0.02 < without


def test_a_long_traces_fit_keeps_its_effects_for_some_draws(
    quick_fit, small_trace, monkeypatch, tmp_path
):
    trace = small_trace.drop(columns="local")
    whole = quick_fit(trace, draws=400)
    monkeypatch.setattr(fitting, "MAX_EFFECT_VALUES", 1_000)
    quick_fit(trace, draws=400).save(tmp_path / "fit.nc")
    long = forerun.load(tmp_path / "fit.nc")
    left_out = set(whole.trace["posterior"]) - set(long.trace["posterior"])
    assert left_out == {"setting_effect", "run_effect", "run_rate", "read_noise"}
    every_other = whole.log_likelihood().isel(draw=slice(0, None, 2))
    xr.testing.assert_equal(long.log_likelihood(), every_other)
    with pytest.raises(forerun.InputError, match=r"not complete.*lacks read_noise"):
        forerun.from_draws(forerun.task_model(trace), long.trace)

    model = forerun.task_model(trace, marginalize=False)
    few = long.trace.isel(draw=slice(0, 10))
    drawn = pm.sample_posterior_predictive(few, model=model, random_seed=1, **QUIET)
    found, measured = drawn.posterior_predictive["seconds"], drawn.observed_data["seconds"]
    assert float(found.mean()) == pytest.approx(float(measured.mean()), rel=0.05)


def test_a_term_that_a_fit_was_made_without_counts_as_zero(task_fit, job, tmp_path):
    tree = xr.load_datatree(_saved(task_fit, tmp_path))
    posterior, term = tree["posterior"].to_dataset(), "write: write_share"
    zeroed = posterior["coefficient"].where(posterior["term"] != term, 0)
    forecasts = []
    for changed in (posterior.drop_sel(term=term), posterior.assign(coefficient=zeroed), posterior):
        tree["posterior"] = changed
        tree.to_netcdf(tmp_path / "changed.nc", engine="h5netcdf")
        forecasts.append(forerun.load(tmp_path / "changed.nc").predict(job)["median"].item())
    assert forecasts[0] == forecasts[1] != forecasts[2]

    names = ["write: moon_phase" if name == term else name for name in posterior["term"].values]
    tree["posterior"] = posterior.assign_coords(term=names)
    tree.to_netcdf(tmp_path / "changed.nc", engine="h5netcdf")
    with pytest.raises(forerun.InputError, match="moon_phase"):
        forerun.load(tmp_path / "changed.nc").predict(job)


def test_forecasts_do_not_read_todays_constants(task_fit, job, monkeypatch):
    before = task_fit.predict(job | {"machines": 7})
    monkeypatch.setattr(terms, "CLUSTER_R", terms.CLUSTER_R * 10)
    assert task_fit.predict(job | {"machines": 7}).equals(before)


def _saved(fit, folder):
    fit.save(folder / "fit.nc")
    return folder / "fit.nc"


@pytest.fixture(scope="module")
def model(small_trace):
    return forerun.task_model(small_trace)


@pytest.fixture(scope="module")
def draws(model):
    """As `pm.sample` returns them, with the model's data."""
    drawn = sample(model, Sampler(100, 150, 2), seed=1)
    drawn["constant_data"] = constant_data(model, [data.name for data in model.data_vars])
    return drawn


def test_a_copy_gives_the_same_fit(model, draws, job):
    original, copied = (forerun.from_draws(m, draws, seed=1) for m in (model, model.copy()))
    assert copied.predict(job).equals(original.predict(job))


def test_what_an_intervention_fixed_reaches_the_fit(model, draws, job):
    fixed = pm.do(model, {"miss": 0.5, "run_sd": np.full(6, 1e-3)})
    with pytest.raises(forerun.InputError, match="Sample the model after changing it"):
        forerun.from_draws(fixed, draws)
    fit = forerun.from_draws(fixed, _without(draws, "miss", "run_sd"), seed=1)
    for group in ("posterior", "prior"):
        assert (fit.trace[group]["miss"] == 0.5).all()
    assert float(fit.trace["posterior"]["run_effect"].std()) < 0.01
    assert "miss" not in fit.trace["log_prior"]
    assert any("miss, run_sd" in note for note in fit.notes)
    usual = forerun.from_draws(model, draws, seed=1)
    assert fit.predict(job)["median"].item() > 1.2 * usual.predict(job)["median"].item()


def _without(draws, *names):
    return draws.map_over_datasets(lambda group: group.drop_vars(names, errors="ignore"))


def test_interventions_may_switch_a_part_of_the_model_off(quick_fit, small_trace):
    trace = small_trace.drop(columns="local")
    fixed = pm.do(forerun.task_model(trace), {"miss": 0.0, "compute_amplitude": 0.0})
    draws = _without(quick_fit(trace, draws=20).trace, "miss", "compute_amplitude")
    fit = forerun.from_draws(fixed, draws, seed=1)
    assert np.isfinite(fit.trace["log_likelihood"]["log_seconds"]).all()
    assert not fit.trace["posterior"]["compute_gp"].any()


def test_a_fits_idata_is_taken_only_with_its_data(model, draws, small_trace):
    idata = forerun.from_draws(model, draws, seed=1).trace
    assert not any("data" in note for note in forerun.from_draws(model, idata).notes)
    slower = small_trace.assign(seconds=small_trace["seconds"] * 1.5)
    with pytest.raises(forerun.InputError, match="draws were made from other data"):
        forerun.from_draws(forerun.task_model(slower, marginalize=False), idata)


def test_draws_that_the_prior_rules_out_are_refused(draws, small_trace):
    model = forerun.task_model(small_trace, priors={"r": pm.Uniform.dist(5, 6)})
    with pytest.raises(forerun.InputError, match="rules out some of 'r'"):
        forerun.from_draws(model, draws)


def test_an_intervention_of_the_wrong_length_is_refused(model, draws):
    with pytest.raises(forerun.InputError, match="along compute_input"):
        forerun.from_draws(pm.do(model, {"r": np.ones(3)}), draws)


def test_extra_variables_are_kept(model, draws):
    with model.copy() as larger:
        pm.Normal("extra")
    more = draws.copy()
    more["posterior"]["extra"] = draws["posterior"]["miss"] * 2
    fit = forerun.from_draws(larger, more, seed=1)
    assert fit.trace["posterior"]["extra"].equals(more["posterior"]["extra"])
    assert any("extra" in note for note in fit.notes)
    with pytest.raises(forerun.InputError, match="lacks extra"):
        forerun.from_draws(larger, draws)


def test_draws_without_a_sampler_or_data_are_taken_with_a_note(model, draws, job, tmp_path):
    fit = forerun.from_draws(model, xr.DataTree.from_dict({"posterior": draws["posterior"]}))
    assert sum("not checked" in note or "not be checked" in note for note in fit.notes) == 2
    assert forerun.load(_saved(fit, tmp_path)).predict(job)["median"].item() > 0


def test_draws_of_the_explicit_form_give_the_same_forecast(model, draws, small_trace, job):
    fit = forerun.from_draws(model, draws, seed=1)
    explicit = forerun.task_model(small_trace, marginalize=False)
    posterior = fit.trace["posterior"].to_dataset()[[rv.name for rv in explicit.free_RVs]]
    again = forerun.from_draws(explicit, xr.DataTree.from_dict({"posterior": posterior}), seed=1)
    columns = ["median", "lower", "upper"]
    np.testing.assert_allclose(again.predict(job)[columns], fit.predict(job)[columns], rtol=0.01)


def test_draws_from_other_data_are_refused(draws, small_trace):
    slower = small_trace.assign(seconds=small_trace["seconds"] * 1.5)
    with pytest.raises(forerun.InputError, match="draws were made from other data"):
        forerun.from_draws(forerun.task_model(slower), draws)
    shorter = small_trace[small_trace["run"] != small_trace["run"].iloc[-1]]
    with pytest.raises(forerun.InputError, match="other labels along 'run'"):
        forerun.from_draws(forerun.task_model(shorter), draws)


def test_a_model_whose_data_were_changed_is_refused(model, draws):
    with model.copy() as changed:
        pm.set_data({"load": changed["load"].get_value() + 1})
    with pytest.raises(forerun.InputError, match="model's data 'load'"):
        forerun.from_draws(changed, draws)


def test_draws_of_another_model_are_refused(model):
    with pytest.raises(forerun.InputError, match="forerun builder"):
        forerun.from_draws(pm.Model(), xr.DataTree())
    with pytest.raises(forerun.InputError, match="need a 'posterior' group"):
        forerun.from_draws(model, xr.DataTree())
