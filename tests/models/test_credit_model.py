"""The credit model as a PyMC user meets it, and its graph against a plain twin."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import stats
from scipy.special import log_softmax

import forerun
from forerun.data.credit.classes import THREE_BANDS, Classes
from forerun.inference.credit import fitting
from forerun.inference.sampling import compiling
from forerun.inference.sampling.convergence import scalars
from forerun.inference.sampling.nuts import Sampler, sample
from forerun.inference.sampling.predictive import log_densities
from forerun.models.credit.ard import ArdBasis
from forerun.models.credit.inputs import Training
from forerun.models.credit.isotropic import IsotropicBasis
from forerun.models.credit.model import ard_information, band_model
from forerun.models.priors import as_priors

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
PLAIN = pytensor.compile.Mode("py", "fast_compile")  # nothing here is called often
UNCOMPILED = {"compile_kwargs": {"mode": PLAIN}, "progressbar": False}
SHORT = {"band": "band", "seed": 1, "draws": 150, "tune": 150, "chains": 2}
DISTRIBUTIONS = {
    "length_scale": pm.Uniform.dist(1, 3),
    "amplitude": pm.Gamma.dist(2, 4),
    "second_scale": pm.HalfNormal.dist(0.5),
    "correlation": pm.Uniform.dist(-0.5, 0.9),
    "intercept_sd": pm.StudentT.dist(4, sigma=2),
}


def people(count, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 3)), columns=["a", "b", "c"])
    return table.assign(band=np.digitize(2 * table["a"] + rng.logistic(size=count), [-1, 1]))


@pytest.fixture(scope="module")
def table():
    return people(80)


@pytest.fixture(scope="module")
def model(table):
    return forerun.credit_model(table, band="band")


@pytest.fixture(scope="module")
def fit(table):
    return forerun.fit_credit(table, **SHORT)


@pytest.fixture(scope="module")
def draws(model):
    return sample(model, Sampler(100, 100, 2), 1)


def without(draws, name):
    """Draws as a model that fixes this variable would give them."""
    return draws.map_over_datasets(lambda group: group.drop_vars(name, errors="ignore"))


CONTRASTS = {
    2: [[-1, 1]],
    3: [[-1, 0, 1], [1, -2, 1]],
    4: [[-3, -1, 1, 3], [1, -1, -1, 1], [-1, 3, -3, 1]],
}


def plain_log_density(training, point, changed):
    """The documented model, with its weights stretched as the graph samples them."""
    _, basis, band, classes = training
    contrasts = np.array(CONTRASTS[len(classes)], float)
    contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True)
    amplitude, second_scale = point["amplitude"], point.get("second_scale", 1)
    if changed:
        log_length, correlation = np.log(point["length_scale"]), point["correlation"]
        prior = (
            -np.log(2 * 1.4)
            + stats.gamma.logpdf(amplitude, 2, scale=1 / 4)
            + stats.halfnorm.logpdf(second_scale, scale=0.5)
            + stats.t.logpdf(point["intercept"], 4, scale=2).sum()
        )
    else:
        log_length, correlation = -1 + 2.6 * point["length_share"], 0
        prior = (
            stats.beta.logpdf(point["length_share"], 3, 3)
            + stats.lognorm.logpdf(amplitude, 0.6)
            + stats.norm.logpdf(point["intercept"], 0, 2).sum()
        )
        if classes.ordered and len(classes) > 2:
            correlation = 2 * point["correlation_share"] - 1
            prior += stats.beta.logpdf(point["correlation_share"], 3, 3)
            prior += stats.lognorm.logpdf(second_scale, 0.6, scale=0.35)
    scales = amplitude * np.array([1] + [second_scale] * (len(contrasts) - 1))
    correlations = np.eye(len(contrasts))
    correlations[:1, 1:2] = correlations[1:2, :1] = correlation
    lower = np.linalg.cholesky(np.outer(scales, scales) * correlations)

    if isinstance(basis, ArdBasis):
        spread, *ratios = (point[n] for n in ("relevance_spread", "linear_ratio", "curve_ratio"))
        prior += stats.lognorm.logpdf(
            [spread, *ratios], [0.5, 0.7, 0.6], 0, [0.55, 0.6, 0.35]
        ).sum()
        prior += stats.norm.logpdf(point["relevance_z"]).sum()
        relevance, parts = np.exp(spread * point["relevance_z"]), np.array([*ratios, 1])
        relevance /= np.sqrt(np.mean(relevance**2))
        scale = basis.scales(parts / np.linalg.norm(parts), relevance, log_length)
        root, information = basis.training * scale, ard_information(training) * scale**2
    else:
        at_nodes = np.log(0.2 * (basis.training**2).sum(axis=1) + 1e-3)
        root, information = basis.at(log_length), np.exp(basis.node_weights(log_length) @ at_nodes)
    stretch = np.sqrt(1 + np.outer(lower.diagonal() ** 2, information))
    f = point["intercept"] + root @ (lower @ (point["stretched"] / stretch)).T
    likelihood = log_softmax(f @ contrasts, axis=1)[np.arange(len(band)), band].sum()
    return prior + stats.norm.logpdf(point["stretched"], 0, stretch).sum() + likelihood


@pytest.mark.parametrize(
    ("kernel", "classes", "changed"),
    [
        ("ard", THREE_BANDS, True),
        ("ard", Classes(("0", "1"), True, 1), False),
        ("ard", Classes(tuple("ABCD"), True, 3), False),
        ("isotropic", Classes(tuple("ABCD"), False, 3), False),
        ("low rank", THREE_BANDS, False),
    ],
)
def test_the_graph_matches_its_plain_twin(table, kernel, classes, changed):
    band = np.arange(len(table)) % len(classes)
    training = Training.of(table.drop(columns="band"), band, classes, kernel)
    if kernel == "low rank":
        training = training._replace(basis=IsotropicBasis.build(training.basis.x, 10))
    priors = as_priors(forerun.CreditPriors, DISTRIBUTIONS if changed else None)
    graph = band_model(training, priors)
    assert ([rv.name for rv in graph.observed_RVs], graph.potentials) == (["band"], [])

    outputs = [graph.logp(jacobian=False), *graph.replace_rvs_by_values(graph.free_RVs)]
    function = pm.compile(graph.value_vars, outputs, mode=PLAIN)
    rng, size = np.random.default_rng(0), len(classes) - 1
    shapes = {"intercept": size, "stretched": (size, training.basis.size), "relevance_z": 3}
    for _ in range(3):
        found, *values = function(*(rng.normal(size=shapes.get(v.name)) for v in graph.free_RVs))
        point = {rv.name: value for rv, value in zip(graph.free_RVs, values, strict=True)}
        assert found == pytest.approx(plain_log_density(training, point, changed), abs=1e-3)


@pytest.mark.filterwarnings("error::UserWarning", "ignore::forerun.ForerunWarning")
@pytest.mark.parametrize(
    "options",
    [{}, {"kernel": "isotropic"}, {"classes": [2, 0, 1], "ordered": False}],
    ids=["sampled", "isotropic", "unordered"],
)
def test_pymc_reproduces_a_saved_fit_from_its_posterior(table, model, fit, options, tmp_path):
    if options:
        fit = forerun.fit_credit(table, method="variational", **options, **SHORT)
        model = forerun.credit_model(table, band="band", **options)
    fit.save(tmp_path / "fit.nc")
    fit = forerun.load(tmp_path / "fit.nc")
    found = pm.compute_log_likelihood(
        fit.trace, model=model, extend_inferencedata=False, **UNCOMPILED
    )
    # The forward pass that forecasts use gives both of these.
    xr.testing.assert_allclose(fit.log_likelihood()["band"], found["band"], atol=1e-4)
    np.testing.assert_allclose(fit.trace["log_likelihood"]["band"], found["band"], atol=1e-4)

    new = pm.sample_posterior_predictive(fit.trace, model=model, random_seed=1, **UNCOMPILED)
    chance = np.exp(found["band"]).mean(["chain", "draw"])
    observed = fit.trace["survey"]["band"].to_numpy()
    for idata in (new, fit.trace):
        hits = (idata["posterior_predictive"]["band"] == observed).mean(["chain", "draw"])
        assert abs(hits - chance).max() < 0.13  # 4.5 standard errors


def test_the_prior_predictive_treats_low_and_high_alike(model):
    prior = pm.sample_prior_predictive(
        500, model=model, random_seed=1, compile_kwargs={"mode": PLAIN}
    )
    low, _, high = np.bincount(prior["prior_predictive"]["band"].to_numpy().ravel()) / (500 * 80)
    assert low == pytest.approx(high, abs=0.08)
    assert float(prior["prior"]["weights"].std()) == pytest.approx(1, abs=0.02)


def test_the_prior_groups_are_the_documented_priors(fit):
    amplitude = stats.lognorm(0.6)
    assert stats.kstest(fit.trace["prior"]["amplitude"][0], amplitude.cdf).pvalue > 1e-3
    expected = amplitude.logpdf(fit.trace["posterior"]["amplitude"])
    np.testing.assert_allclose(fit.trace["log_prior"]["amplitude"], expected, atol=1e-4)


def test_a_subsample_gives_arviz_the_answers_of_the_whole(model, draws, monkeypatch):
    monkeypatch.setattr(fitting, "STORED_ROWS", 50)
    long = forerun.from_draws(model, draws, seed=1)
    short = forerun.from_draws(model, draws.isel(draw=slice(60), missing_dims="ignore"), seed=1)
    whole, stored = long.log_likelihood()["band"], long.trace["log_likelihood"]["band"]
    assert (whole.sizes["row"], stored.sizes["row"]) == (80, 50)
    assert np.ptp((whole.sum("row") - stored.sum("row")).to_numpy()) < 1e-3
    exact = long.trace.copy()
    exact["log_likelihood"] = whole.sel(row=stored["row"]).to_dataset()
    assert az.loo(long.trace).elpd == pytest.approx(az.loo(exact).elpd, abs=1)
    compared = az.compare({"long": long.trace, "short": short.trace})
    assert compared["elpd_diff"].abs().max() < 1


def test_other_lengths_and_other_numbers_in_priors_compile_nothing(fit):
    before = len(compiling._compiled)
    for count in (9, 320):
        table = people(count).assign(band=np.arange(count) % 3)
        compiling.for_nutpie(
            forerun.credit_model(table, band="band", priors={"amplitude": (2, 1)}), {}
        )
    assert len(compiling._compiled) == before


def test_a_large_fit_is_accepted_by_the_model_of_its_table_and_by_no_other():
    table = people(600)
    fit = forerun.fit_credit(table, method="variational", **SHORT)
    stored = fit.trace["observed_data"]["row"].to_numpy()
    assert len(stored) == 500
    again = forerun.from_draws(forerun.credit_model(table, band="band"), fit.trace, seed=1)
    assert not any("could not be checked" in note for note in again._record.notes)
    pd.testing.assert_frame_equal(again.predict(table[:20]), fit.predict(table[:20]), atol=1e-5)

    def with_another_band(row):
        return table.assign(band=(table["band"] + (table.index == row)) % 3)

    others = [
        people(600, seed=1),
        people(600, seed=1).assign(band=table["band"]),
        with_another_band(stored[-1]),
        with_another_band(np.setdiff1d(table.index, stored)[0]),
    ]
    for other in others:
        with pytest.raises(forerun.InputError, match="made from other data"):
            forerun.from_draws(forerun.credit_model(other, band="band"), fit.trace)


def test_the_checks_cover_the_weights_and_skip_their_rescaled_copies(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    posterior = forerun.load(tmp_path / "fit.nc").trace["posterior"].to_dataset()
    checked = {label.split("[")[0] for label in scalars(posterior)["parameter"].to_numpy()}
    assert set(posterior) - checked == {"stretched", "relevance_z"}


def test_a_copy_gives_the_same_fit(table, model, draws):
    fits = (forerun.from_draws(graph, draws, seed=1) for graph in (model, model.copy()))
    pd.testing.assert_frame_equal(*(fit.predict(table) for fit in fits))


@pytest.mark.parametrize(("name", "value"), [("amplitude", 0.3), ("log_length_scale", 1.2)])
def test_an_intervention_reaches_the_fit_and_its_report(model, draws, name, value, tmp_path):
    changed = pm.do(model, {name: value})
    with pytest.raises(forerun.InputError, match="Sample the model after changing it"):
        forerun.from_draws(changed, draws)
    fit = forerun.from_draws(changed, without(draws, name), seed=1)
    np.testing.assert_allclose(fit.trace["posterior"][name], value, rtol=1e-6)
    assert name not in fit.trace["prior"]
    assert name not in fit.trace["log_prior"]
    expected = log_densities(changed, ["band"], draws["posterior"].to_dataset())
    np.testing.assert_allclose(fit.log_likelihood()["band"], expected["band"], atol=1e-4)
    if name == "amplitude":
        fit.report(tmp_path / "report.html")
        assert "0.30 (0.30 to 0.30)" in (tmp_path / "report.html").read_text()


def test_a_length_scale_set_beyond_the_basis_is_refused(model, draws):
    with pytest.raises(forerun.InputError, match=r"holds only from -1 to 1\.6"):
        forerun.from_draws(
            pm.do(model, {"log_length_scale": 2.0}), without(draws, "log_length_scale")
        )


def test_approximate_draws_with_an_extra_variable_make_a_fit(table, model, fit):
    with model.copy() as extended:
        pm.Normal("extra", 5, 1)
        approximation = pm.fit(
            600,
            obj_optimizer=pm.adam(learning_rate=0.02),
            random_seed=1,
            progressbar=False,
            compile_kwargs={"mode": PLAIN},
        )
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            draws = approximation.sample(200, random_seed=1)
    found = forerun.from_draws(extended, draws, seed=1)
    assert "sample_stats" not in found.trace.children
    assert float(found.trace["posterior"]["extra"].mean()) == pytest.approx(5, abs=0.5)
    assert (found.predict(table)["p_low"] - fit.predict(table)["p_low"]).abs().mean() < 0.08


def test_distributions_are_recorded_checked_and_reported(table, tmp_path):
    priors = DISTRIBUTIONS | {
        "amplitude": pm.Truncated.dist(pm.Gamma.dist(2, 1), 0.5, 4),
        "intercept_sd": 2,
    }
    fit = forerun.fit_credit(table, method="variational", priors=priors, **SHORT)
    fit.save(tmp_path / "fit.nc")
    fit = forerun.load(tmp_path / "fit.nc")
    recorded = json.dumps(fit._record.settings["priors"]["length_scale"])
    assert recorded == '{"distribution": "Uniform", "lower": 1.0, "upper": 3.0}'
    length = np.exp(fit.trace["prior"]["log_length_scale"][0])
    assert stats.kstest(length, stats.uniform(1, 2).cdf).pvalue > 1e-3

    model = forerun.credit_model(table, band="band", priors=priors)
    expected = log_densities(model, ["band"], fit.trace["posterior"].to_dataset())
    np.testing.assert_allclose(fit.log_likelihood()["band"], expected["band"], atol=1e-4)
    assert fit.diagnose().checks
    fit.report(tmp_path / "report.html")
    assert "chosen value and prior" in (tmp_path / "report.html").read_text()


def test_a_uniform_prior_does_not_stop_the_sensitivity_check(table, draws):
    model = forerun.credit_model(table, band="band", priors={"correlation": pm.Uniform.dist(-1, 1)})
    fit = forerun.from_draws(model, draws, seed=1)
    np.testing.assert_allclose(fit.trace["log_prior"]["correlation"], np.log(0.5), rtol=1e-6)
    (check,) = (check for check in fit.diagnose().checks if check.name == "prior sensitivity")
    assert check.value > 0
    assert "'correlation'" not in check.message


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        ("length_scale", pm.Gamma.dist(2, 1), r"outside the range from 0\.36\d* to 4\.95"),
        ("length_scale", pm.Beta.dist(3, 3), "outside the range"),
        ("correlation", pm.Normal.dist(0, 0.1), "outside the range from -1 to 1"),
        ("amplitude", pm.Normal.dist(1, 1), "outside the range from 0"),
        ("intercept_sd", pm.HalfNormal.dist(2), "not of their standard deviation"),
    ],
)
def test_a_distribution_that_cannot_be_meant_is_refused(name, given, cause):
    with pytest.raises(forerun.InputError, match=f"{name}: .*{cause}"):
        forerun.CreditPriors(**{name: given})
