"""The graph of whole runs against dense SciPy twins, and in the hands of a PyMC user."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import integrate, stats

import forerun
from forerun.data.runs.reader import read_runs
from forerun.data.runs.roles import Roles
from forerun.data.runs.space import Space
from forerun.inference.runs.surface import Surface
from forerun.inference.sampling import compiling
from forerun.models.runs import process
from forerun.models.runs.distribution import CensoredMvNormal
from forerun.models.runs.model import BLOCK_VARIANCE, run_model
from forerun.models.runs.observations import collapse, random_blocks, sampled_points

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
NUMPY = pytensor.compile.Mode("py", "fast_compile")  # nothing is compiled
QUIET = {"progressbar": False, "compile_kwargs": {"mode": NUMPY}}
PRIORS = {
    "noise": pm.HalfNormal.dist(0.1),
    "amplitude": pm.Gamma.dist(2, 8),
    "length_scale": pm.InverseGamma.dist(4, 10),
    "length_spread": pm.Uniform.dist(0.2, 1),
    "slope": pm.Normal.dist(0, 1),
    "bend": pm.Normal.dist(0, 0.2),
    "short_noise": pm.HalfNormal.dist(0.02),
    "floor_odds": pm.Exponential.dist(2),
    "category_sd": pm.Uniform.dist(0.5, 0.6),
}


def simulated(size):
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "machines": rng.integers(1, size // 4, size),
            "kind": rng.choice(list("abc"), size),
            "delay": rng.integers(0, 2, size),
            "seconds": rng.lognormal(3, 0.3, size),
        }
    )


def graph_of(size, timeout):
    runs = read_runs(simulated(size), Roles("seconds"), timeout=timeout)
    points = collapse(runs, Space.of(runs.settings), "")
    return runs, points, run_model(points, forerun.RunPriors())


def random_values(model, rng):
    """A value for each of the model's value variables, which are on the log scale if positive."""
    shapes = {
        model.rvs_to_values[rv].name: [
            len(model.coords[dim]) for dim in model.named_vars_to_dims.get(rv.name, ())
        ]
        for rv in model.free_RVs
    }
    return {
        name: rng.normal(-1 if name.endswith("_log__") else 0, 0.4, shape)
        for name, shape in shapes.items()
    }


def plain_curve(settings, p):
    """The log of floor + (1 − floor) · Π (a + b · u^q), with each a and b solved for directly."""
    columns = []
    for u, slope, bend in zip(settings.T, p["slope"], p["bend"], strict=True):
        u = u / np.exp(np.log(u).mean())
        elasticity = np.sinh(slope)
        q = np.tanh(elasticity / 0.05) * (1 + bend)
        ends = [[1, u.min() ** q], [1, u.max() ** q]]
        a, b = np.linalg.solve(ends, [1, (u.max() / u.min()) ** elasticity])
        columns.append((a + b * u**q) / (a + b))
    floor = p["floor_odds"] / (1 + p["floor_odds"]) * np.min(columns)
    return np.log(floor + (1 - floor) * np.prod((np.array(columns) - floor) / (1 - floor), axis=0))


def dense(runs, points, values):
    """The Normal log density of every single run, with no covariance between blocks."""
    p = {
        name.removesuffix("_log__"): np.exp(v) if "_log__" in name else v
        for name, v in values.items()
    }
    machines, kind, delay = points.space.encode(runs.settings).T
    members, position = random_blocks(points.program)
    block = (position // members.shape[1])[points.of_run]
    excess = np.zeros(len(points.y))
    excess[points.censored] = p["excess"]
    setting = runs.settings.groupby(list(runs.settings), sort=False).ngroup()
    distinct = runs.settings.drop_duplicates()[["machines", "delay"]].to_numpy()
    curve = plain_curve(distinct + np.array([0, 0.1]), p)[setting]
    gaps = [np.subtract.outer(x, x) ** 2 for x in (machines, kind, delay)]
    gaps[1] = 2.0 * (gaps[1] > 0)
    lengths = p["typical_length"] * np.exp(0.8 * p["length_offset"])
    r = np.sqrt(3 * sum(gap / length**2 for gap, length in zip(gaps, lengths, strict=True)))
    cov = p["category_sd"] ** 2 * (gaps[1] == 0) + p["amplitude"] ** 2 * (1 + r) * np.exp(-r)
    noise = 0.003**2 + p["noise"] ** 2 + p["short_noise"] ** 2 / np.exp(curve)
    cov = (cov + BLOCK_VARIANCE) * np.equal.outer(block, block)
    cov += np.diag(noise * np.append(p["noise_factor"], 1)[points.factor_index][points.of_run])
    normal = stats.multivariate_normal(p["level"] + curve, cov)
    return normal.logpdf(np.log(runs.results["seconds"]) + excess[points.of_run]) + excess.sum()


@pytest.mark.parametrize(("size", "timeout", "blocks"), [(30, 28, 1), (150, 33, 3)])
def test_the_likelihood_is_the_dense_normal_but_for_a_constant(size, timeout, blocks):
    (runs, points, model), rng = graph_of(size, timeout), np.random.default_rng(2)
    assert points.censored.any()
    assert points.count.max() > 1
    assert len(model.coords["block"]) == blocks
    function = model.compile_fn(model.observedlogp, inputs=model.value_vars, mode=NUMPY)
    at = [random_values(model, rng) for _ in range(5)]
    found, expected = [function(v) for v in at], [dense(runs, points, v) for v in at]
    np.testing.assert_allclose(np.diff(found), np.diff(expected), atol=1e-3)


def test_the_gradient_matches_finite_differences_in_unequal_blocks():
    (_, points, model), rng = graph_of(150, 33), np.random.default_rng(3)
    assert random_blocks(points.program).members.size > len(points.y)
    density, gradient = model.compile_logp(mode=NUMPY), model.compile_dlogp(mode=NUMPY)
    at = random_values(model, rng)
    for _ in range(5):
        way = random_values(model, rng)
        ahead, behind = ({k: at[k] + h * way[k] for k in at} for h in (1e-6, -1e-6))
        slope = gradient(at) @ np.concatenate([np.ravel(way[v.name]) for v in model.value_vars])
        assert slope == pytest.approx((density(ahead) - density(behind)) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("count", [1, 64, 65, 97, 1000])
def test_every_point_has_one_position_in_the_blocks(count):
    members, position = random_blocks(np.zeros(count, int))
    np.testing.assert_array_equal(members.ravel()[position], np.arange(count))
    assert members.shape[1] <= (64 if count <= 64 else 40)
    assert members.size - count < len(members)


def test_a_block_holds_one_program():
    program = np.random.default_rng(1).permutation(np.repeat([0, 1, 2], [1, 7, 90]))
    members, position = random_blocks(program)
    np.testing.assert_array_equal(members.ravel()[position], np.arange(len(program)))
    assert [set(program[block]) for block in members] == [{0}, {1}, {2}, {2}, {2}]


def test_the_sampler_sees_every_program_of_a_long_table_and_the_ends_of_its_range():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"job": ["rare"] * 3 + ["a", "b"] * 2_000, "size": rng.random(4_003)})
    runs = read_runs(table.assign(seconds=1.0), Roles("seconds", by="job"))
    seen = sampled_points(collapse(runs, Space.of(runs.settings, "job"), ""))
    kept = table[seen.of_run >= 0].groupby("job")["size"]
    assert kept.size().to_dict() == {"a": 498, "b": 498, "rare": 3}
    assert kept.agg(["min", "max"]).equals(table.groupby("job")["size"].agg(["min", "max"]))


def test_over_its_excess_a_censored_value_has_the_chance_of_passing_its_limit():
    cov, excess = np.array([[[1.0, 0.6], [0.6, 2.0]]]), pytensor.tensor.dscalar()
    dist = CensoredMvNormal.dist([0.0, 0.5], cov, [0, 1], [np.inf, 1.2], [0, excess])
    density = pytensor.function([excess], pm.logp(dist, np.array([0.3, 1.2])), mode=NUMPY)
    found = integrate.quad(lambda e: np.exp(density(e)) * stats.expon.pdf(e), 0, 20)[0]
    beyond = stats.norm(0.5 + 0.6 * 0.3, np.sqrt(2 - 0.6**2)).sf(1.2)
    assert found == pytest.approx(stats.norm.pdf(0.3) * beyond)


def test_draws_have_the_blocks_covariance_and_stop_at_the_limit():
    cov = np.array([[[1.0, 0.6], [0.6, 2.0]], [[0.25, 0.0], [0.0, 9.0]]])
    dist = CensoredMvNormal.dist(
        [1.0, 2.0, 3.0], cov, [1, 2, 0], [np.inf, 2.5, np.inf], np.zeros(3), size=20_000
    )
    draws = pm.draw(dist, random_seed=1, mode=NUMPY)
    np.testing.assert_allclose(draws[:, [2, 0]].mean(axis=0), [3, 1], atol=0.05)
    np.testing.assert_allclose(np.cov(draws[:, [2, 0]].T), cov[0], atol=0.08)
    assert draws[:, 1].max() == 2.5
    assert (draws[:, 1] == 2.5).mean() == pytest.approx(stats.norm.sf(1), abs=0.01)


@pytest.fixture(scope="module")
def model(run_table):
    return forerun.run_model(run_table, "took")


def assert_forecasts_use_the_graph(model, fit):
    surface, observed = Surface(fit.trace, 1), model["log_seconds"]
    draw = fit.trace["posterior"].to_dataset().isel(chain=0, draw=surface.draw_indices[0])
    mu, cov = observed.owner.op.dist_params(observed.owner)[:2]
    function = pytensor.function(model.free_RVs, [mu, cov], mode=NUMPY, on_unused_input="ignore")
    mu, cov = function(*(draw[rv.name].to_numpy() for rv in model.free_RVs))
    points = surface.points
    (mean,), (noise,) = surface.prior_moments(points.x)
    level = (draw["level"].to_numpy() - surface.ranges.level[:-1])[points.program]
    shift = mu - level - mean  # the graph centres the shared effects, and forecasts need not
    np.testing.assert_allclose(shift, shift[0] if points.space.by else 0, atol=1e-6)
    expected = surface.prior_covariance(points.x, points.x)[0]
    expected += np.diag(noise * surface.observed.noise_scale[0])
    for block, members in zip(cov, random_blocks(points.program).members, strict=True):
        size = len(set(members))
        found = block[:size, :size] + process.LEVEL_VARIANCE - BLOCK_VARIANCE
        np.testing.assert_allclose(found, expected[np.ix_(*[members[:size]] * 2)], atol=1e-6)


def test_forecasts_use_the_graphs_mean_and_covariance(model, run_fit):
    assert_forecasts_use_the_graph(model, run_fit)


def test_they_do_so_with_several_programs(program_table, program_fit):
    model = forerun.run_model(program_table, "seconds", by="program")
    assert_forecasts_use_the_graph(model, program_fit)


def test_the_graph_observes_its_data_and_has_nothing_spare(model):
    assert {rv.name for rv in model.observed_RVs} == {"log_seconds", "repeat_variance"}
    assert not model.potentials
    assert "excess" not in model.named_vars
    assert model.coords["setting"] == ("machines", "size", "colour")
    assert model.coords["number"] == ("machines", "size")


@pytest.mark.filterwarnings("error")
def test_pymc_predicts_from_a_saved_fit(model, run_fit_file):
    idata = forerun.load(run_fit_file).trace
    observed = idata["observed_data"]["log_seconds"]
    drawn = pm.sample_posterior_predictive(idata, model=model, random_seed=1, **QUIET)
    new = drawn["posterior_predictive"]["log_seconds"]
    assert abs(new.median(["chain", "draw"]) - observed).max() < 0.2
    assert new.std(["chain", "draw"]).max() < 0.5  # the level's prior alone has 1
    spread = drawn["posterior_predictive"]["repeat_variance"].mean()
    assert float(spread) ** 0.5 == pytest.approx(0.04, rel=0.4)
    prior = pm.sample_prior_predictive(model=model, random_seed=1, compile_kwargs={"mode": NUMPY})
    stored = idata["prior_predictive"]["log_seconds"]
    assert (
        stats.ks_2samp(prior["prior_predictive/log_seconds"][0, :, 0], stored[0, :, 0]).pvalue
        > 1e-3
    )


@pytest.mark.filterwarnings("error", "ignore:DataTree.ds:FutureWarning")  # ArviZ uses that
def test_pymcs_log_likelihood_is_the_joint_one_that_power_scaling_needs(model, run_fit):
    idata = run_fit.trace.copy()
    idata["log_likelihood"] = pm.compute_log_likelihood(
        idata, model=model, extend_inferencedata=False, **QUIET
    )
    assert idata["log_likelihood"]["log_seconds"].dims == ("chain", "draw")
    found = az.psense_summary(idata, var_names=["slope"])
    assert (found["likelihood"] > found["prior"]).all()


def test_fits_with_different_draws_can_be_compared(run_fit, quick_run_fit, run_table):
    noisy = quick_run_fit(run_table, draws=150, priors={"noise": (0.5, 0.01)})
    assert list(az.compare({"noisy": noisy.trace, "usual": run_fit.trace}).index) == [
        "usual",
        "noisy",
    ]
    stored = run_fit.trace["log_likelihood"]["log_seconds"]
    np.testing.assert_allclose(run_fit.log_likelihood()["log_seconds"], stored)


def test_a_long_table_keeps_whole_blocks_of_the_log_likelihood_at_every_draw(quick_run_fit):
    fit = quick_run_fit(simulated(350), "seconds", draws=10, tune=20, chains=1)
    stored, whole = fit.trace["log_likelihood"]["log_seconds"], fit.log_likelihood()["log_seconds"]
    assert stored.sizes["draw"] == 10
    assert stored.sizes["point"] <= 240 < whole.sizes["point"]
    assert np.isfinite(whole).all()
    np.testing.assert_allclose(whole.sel(point=stored["point"]), stored)


def test_no_table_needs_compiling_after_the_first(run_fit, quick_run_fit, run_table):
    before, short = len(compiling._compiled), {"draws": 10, "tune": 10, "chains": 1}
    for columns in (["machines"], ["colour"], ["machines", "size"], []):
        quick_run_fit(run_table[[*columns, "took"]], **short)
    quick_run_fit(run_table.drop_duplicates("machines"), **short, priors={"length_spread": 0.5})
    quick_run_fit(simulated(150), "seconds", timeout=33, **short, priors={"slope": 1})
    assert len(compiling._compiled) == before


def test_identical_repeats_shrink_the_noise(quick_run_fit, run_table):
    distinct = run_table.drop_duplicates(["machines", "size", "colour"])
    fit = quick_run_fit(pd.concat([distinct] * 2))
    assert fit.trace["posterior"]["noise"].median() < 0.01


def test_every_prior_can_be_a_distribution(quick_run_fit, run_table, tmp_path):
    quick_run_fit(run_table, priors=PRIORS).save(tmp_path / "fit.nc")
    first = forerun.load(tmp_path / "fit.nc")
    recorded = first._record.settings["priors"]
    assert recorded["noise"] == {"distribution": "HalfNormal", "sigma": 0.1}
    fit = quick_run_fit(run_table.tail(2), extend=first)
    assert json.dumps(fit._record.settings["priors"]) == json.dumps(recorded)
    for group in ("posterior", "prior"):
        assert (
            0.5
            <= fit.trace[group]["category_sd"].min()
            < fit.trace[group]["category_sd"].max()
            <= 0.6
        )
        assert fit.trace[group]["length_spread"].std() > 0.1
    expected = stats.halfnorm(scale=0.1).logpdf(fit.trace["posterior"]["noise"])
    np.testing.assert_allclose(fit.trace["log_prior"]["noise"], expected, rtol=1e-5)
    fit.report(tmp_path / "report.html")
    assert "HalfNormal" in (tmp_path / "report.html").read_text()


def test_an_intervention_reaches_the_forecasts(model, run_fit):
    def without(name):
        return run_fit.trace.map_over_datasets(lambda group: group.drop_vars(name, errors="ignore"))

    fit = forerun.from_draws(pm.do(model, {"noise": 0.5}), without("noise"), seed=1)
    assert "noise" not in fit.trace["log_prior"]
    found = fit.predict({"machines": 4, "size": 2, "colour": "red"})
    assert (found["upper"] / found["lower"]).item() > np.exp(
        2 * 0.5 * stats.t(4).ppf(0.95) / 2**0.5
    )
    with pytest.raises(forerun.InputError, match="forecasts work the level out"):
        forerun.from_draws(pm.do(model, {"level": np.array([3.0])}), without("level"))
