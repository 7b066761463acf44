"""The thesis's model as PyMC users handle it, and its graph against a plain twin."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp

import forerun
from forerun.inference.sampling.nuts import Sampler, sample
from forerun.inference.sampling.predictive import evaluate

pytestmark = pytest.mark.filterwarnings("error", "ignore::forerun.ForerunWarning")

UNCOMPILED = {"mode": "FAST_COMPILE"}
QUIET = {"progressbar": False, "compile_kwargs": UNCOMPILED}
RATE = {"local_read": 1e-9, "remote_read": 8e-9, "write": 2e-8, "compute": 2e-10}
OBSERVED = {"read_mean", "read_rate", "write_mean", "compute_mean", "variance"}


@pytest.fixture(scope="module")
def trace(small_trace):
    """Half of the runs have lost their locality labels."""
    return small_trace.assign(local=small_trace["local"].where(small_trace["run"] % 2 == 0))


@pytest.fixture(scope="module")
def model(trace):
    return forerun.task_model(trace, likelihood="thesis", priors={"rate": RATE})


@pytest.fixture(scope="module")
def draws(model):
    return sample(model, Sampler(draws=100, tune=200, chains=1), seed=1)


@pytest.fixture(scope="module")
def fit(model, draws):
    return forerun.from_draws(model, draws, seed=1)


def plain_log_posterior(trace, beta, noise, amplitude, r):
    """Event by event, with dense covariance matrices and the default priors."""
    reads, writes, computes = (trace[trace["phase"] == p] for p in ("read", "write", "compute"))
    rate = np.array(list(RATE.values()))
    sigma, size = rate * np.sqrt(noise**2 + 1e-8), trace.groupby("run")["machines"].first().mean()
    total = (
        stats.lognorm(1.5, scale=0.3).logpdf(noise).sum()
        + stats.lognorm(0.8, scale=0.1).logpdf(amplitude)
        + stats.lognorm(1.0, scale=0.3).logpdf(r).sum()
        + stats.norm.logpdf(
            beta / rate[[0, 0, 1, 1, 1]], [1, 0, 1, 0, 0], [2, 2, 2, 2, 2 / size]
        ).sum()
    )

    y, streamed = reads["seconds"] / reads["bytes"], reads["streamed"].astype(float)
    chance = 0.99 * np.minimum(1, reads["replication"] / reads["machines"])
    local = np.log(chance) + stats.norm.logpdf(y, beta[0] + beta[1] * streamed, sigma[0])
    remote = np.log(1 - chance) + stats.norm.logpdf(
        y, beta[2] + beta[3] * streamed + beta[4] * reads["machines"], sigma[1]
    )
    label = reads["local"].mask(reads["local"].isna() & (reads["machines"] == 1), 1)
    total += np.select([label == 1, label == 0], [local, remote], np.logaddexp(local, remote)).sum()

    y, machines, by_knot = writes["seconds"] / writes["bytes"] / rate[2], writes["machines"], []
    for knot in (4, 5, 6):
        x = 2 * np.column_stack([machines**0, machines / size, (machines - knot).clip(0) / size])
        covariance = x @ x.T + (sigma[2] / rate[2]) ** 2 * np.eye(len(y))
        by_knot.append(stats.multivariate_normal.logpdf(y - 1, cov=covariance))

    y = computes["seconds"] / computes[["rows", "inner", "cols"]].prod(axis=1) / rate[3]
    inputs = np.log(computes[["rows", "inner", "cols", "slots"]].to_numpy(float))
    x = 0.5 * np.column_stack([np.ones(len(y)), inputs - np.unique(inputs, axis=0).mean(axis=0)])
    kernel = np.exp(-((inputs[:, None] - inputs) ** 2) @ r)
    covariance = x @ x.T + amplitude**2 * kernel + (sigma[3] / rate[3]) ** 2 * np.eye(len(y))
    return total + logsumexp(by_knot) + stats.multivariate_normal.logpdf(y - 1, cov=covariance)


def test_the_graph_matches_its_plain_twin_up_to_a_constant(model, trace):
    logp, rng = model.compile_logp(jacobian=False, **UNCOMPILED), np.random.default_rng(0)
    mode, root, gaps = model["read_mode"].get_value(), model["read_root"].get_value(), []
    for _ in range(4):
        step, noise, amplitude, r = rng.normal(0, 5, 5), *np.split(rng.uniform(0.1, 1, 9), [4, 5])
        point = {
            "read_step": step,
            "noise_log__": np.log(noise),
            "relative_amplitude_log__": np.log(amplitude[0]),
            "r_log__": np.log(r),
        }
        twin = plain_log_posterior(trace, mode + root @ step, noise, amplitude[0], r)
        gaps.append(logp(point) - twin)
    assert np.ptp(gaps) < 1e-6


def test_the_graph_is_ordinary(model, small_trace):
    assert {variable.name for variable in model.observed_RVs} == OBSERVED
    assert not model.potentials
    assert "read_rate" not in forerun.task_model(small_trace, likelihood="thesis").named_vars


def test_the_prior_predictive_has_the_priors_moments(trace):
    priors = {"rate": RATE, "noise": (0.3, 0.01)}
    model = forerun.task_model(trace, likelihood="thesis", priors=priors)
    found = pm.sample_prior_predictive(400, model=model, random_seed=1, compile_kwargs=UNCOMPILED)
    assert set(found["prior_predictive"].data_vars) == OBSERVED
    level = found["prior"]["read_coefficient"].sel(read_term="remote_read: level") / 8e-9
    assert [float(level.mean()), float(level.std())] == pytest.approx([1, 2], abs=0.35)

    writes = found["prior_predictive"]["write_mean"][0] / RATE["write"]
    machines, size = writes["write_cell"].to_numpy(), trace.groupby("run")["machines"].max().mean()
    hinge = np.mean([np.maximum(machines - knot, 0) ** 2 for knot in (4, 5, 6)], axis=0)
    sd = 2 * np.sqrt(1 + (machines**2 + hinge) / size**2)
    assert (writes.mean("draw").to_numpy() - 1) / sd == pytest.approx(0, abs=0.2)
    assert writes.std("draw").to_numpy() / sd == pytest.approx(1, abs=0.15)


def test_pymc_predicts_and_scores_with_a_saved_fit(model, fit, trace, tmp_path):
    fit.save(tmp_path / "fit.nc")
    saved = forerun.load(tmp_path / "fit.nc").trace
    found = pm.sample_posterior_predictive(saved, model=model, random_seed=1, **QUIET)
    beta = saved["posterior"]["read_coefficient"].mean(["chain", "draw"]).to_numpy()
    reads = trace[trace["phase"] == "read"].iloc[list(model.coords["unlabelled_read"])]
    chance = 0.99 * np.minimum(1, reads["replication"] / reads["machines"])
    local = beta[0] + beta[1] * reads["streamed"]
    remote = beta[2] + beta[3] * reads["streamed"] + beta[4] * reads["machines"]
    expected = {
        "read_rate": np.mean(chance * local + (1 - chance) * remote),
        "read_mean": np.mean(model["read_x"].get_value() @ beta),
    }
    for name, mean in expected.items():
        assert float(found["posterior_predictive"][name].mean()) / mean == pytest.approx(
            1, abs=0.05
        )
    variance = found["posterior_predictive"]["variance"].mean(["chain", "draw"])
    ratio = (variance / found["observed_data"]["variance"]).sel(repeated_part="compute")
    assert float(ratio) == pytest.approx(1, abs=0.2)

    # The sampler's density is the likelihood, the priors and the Jacobian of the logarithms.
    scores = pm.compute_log_likelihood(saved, model=model, extend_inferencedata=False, **QUIET)
    jacobian = np.log(saved["posterior"].to_dataset()[["noise", "relative_amplitude", "r"]])
    total = sum(
        values.sum(set(values.dims) - {"chain", "draw"})
        for group in (scores, saved["log_prior"], jacobian)
        for values in group.data_vars.values()
    )
    assert total.to_numpy() == pytest.approx(saved["sample_stats"]["lp"].to_numpy(), abs=1e-3)


def test_the_fit_holds_the_graphs_variables_beside_the_recovered_ones(model, fit):
    posterior = fit.trace["posterior"].to_dataset()
    free = {variable.name for variable in model.free_RVs}
    assert set(posterior) >= free | {"coefficient", "sigma", "amplitude", "r", "knot"}
    assert set(fit.trace["prior"].data_vars) == set(fit.trace["log_prior"].data_vars) == free
    graph = evaluate(model, {"read_coefficient": model["read_coefficient"]}, posterior)
    stored = posterior["coefficient"].sel(term=graph["read_term"].to_numpy())
    np.testing.assert_allclose(stored, graph["read_coefficient"])


def test_an_intervention_without_sampler_statistics_reaches_the_fit(model, draws, fit, job):
    changed = pm.do(model.copy(), {"relative_amplitude": 0.02, "r": np.full(4, 2.0)})
    posterior = draws["posterior"].to_dataset()[["noise", "read_step"]]
    fixed = forerun.from_draws(changed, xr.DataTree.from_dict({"posterior": posterior}), seed=1)
    np.testing.assert_allclose(fixed.trace["posterior"]["amplitude"], 0.02 * RATE["compute"])
    np.testing.assert_allclose(fixed.trace["posterior"]["r"], 2)
    assert set(fixed.trace["prior"].data_vars) == {"noise", "read_step"}
    assert "sample_stats" not in fixed.trace.children
    assert fixed.predict(job)["median"][0] == pytest.approx(fit.predict(job)["median"][0], rel=0.3)


def test_a_prior_may_be_a_pymc_distribution(trace, draws):
    priors = {"rate": RATE, "r": pm.Gamma.dist(2, 4)}
    fit = forerun.from_draws(forerun.task_model(trace, likelihood="thesis", priors=priors), draws)
    expected = stats.gamma(2, scale=1 / 4).logpdf(fit.trace["posterior"]["r"])
    np.testing.assert_allclose(fit.trace["log_prior"]["r"], expected, atol=1e-4)
    assert float(fit.trace["prior"]["r"].mean()) == pytest.approx(0.5, abs=0.05)
    (recorded,) = fit._record.settings["priors"].values()
    assert recorded["r"] == {"distribution": "Gamma", "alpha": 2, "beta": 4}


@pytest.mark.parametrize("name", ["transfer_sd", "compute_sd", "rate"])
def test_the_coefficients_prior_must_stay_normal(trace, name):
    with pytest.raises(forerun.InputError, match=f"{name}: found a distribution.*is fixed"):
        forerun.task_model(trace, likelihood="thesis", priors={name: pm.HalfNormal.dist(1)})
