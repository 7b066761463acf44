"""Both forms of the task model, against a dense twin that works event by event."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import stats
from scipy.special import digamma, logsumexp, softmax

import forerun
from forerun.data.tasks.noise import STALL_SHAPE
from forerun.data.tasks.parts import PARTS, UNLABELLED, Part
from forerun.data.tasks.reader import SETTINGS, read_trace
from forerun.data.tasks.simulator import CONTENTION, SHAPE
from forerun.inference.fits.draws import flatten
from forerun.inference.sampling.predictive import evaluate, log_densities
from forerun.inference.tasks.events import EventModel, with_label_before
from forerun.inference.tasks.fitting import recover_marginals
from forerun.inference.tasks.posterior import parameters
from forerun.models.kernels import JITTER
from forerun.models.tasks import terms
from forerun.models.tasks.model import explicit_model, marginal_model
from forerun.models.tasks.observations import observe
from forerun.models.tasks.priors import term_sds

READS = [Part.local_read, Part.remote_read]


class Twin:
    """The model as its equations state it. θ is a run's log rate, measured from the prior's."""

    def __init__(self, observed, point):
        self.observed, self.p, self.runs = observed, point, observed.runs
        self.amplitude = np.insert(
            point["cluster_amplitude"], Part.compute, point["compute_amplitude"]
        )
        events = observed.events
        self.events = events.assign(load=events["cell_load"], rate=events["cell_rate"])

    def regressors(self, listed, part, rows, knot=1.0):
        columns = {name: rows[name].to_numpy(float) for name in rows if name in SETTINGS}
        columns["streamed"] = np.asarray(rows.get("streamed", 0), float)
        design = terms.design(listed, terms.with_volumes(columns), self.observed.centre, knot)
        return design * [term.part == part for term in listed]

    def prior_covariance(self, part, knot=1.0):
        p, setting = self.p, self.runs["setting"].to_numpy()
        trend = self.regressors(terms.TREND, part, self.runs, knot)
        trend = trend * term_sds(self.observed.priors, terms.TREND)
        inputs = terms.gp_inputs(part, self.runs)
        r = p["r"] if part == Part.compute else terms.CLUSTER_R
        distance = (inputs[:, None] - inputs) ** 2 @ r
        variance, share = p["scatter"][part] ** 2, p["misfit_share"][part]
        run_scale = np.exp(terms.log_run_scale(p["disturbance"] * p["disturbed"]))
        return (
            trend @ trend.T
            + self.amplitude[part] ** 2 * (np.exp(-distance) + JITTER * (distance == 0))
            + variance * share * (setting[:, None] == setting)
            + variance * (1 - share) * np.diag(run_scale**2)
        )

    def log_density(self, part, events, theta):
        load = events["load"].to_numpy()
        if part == Part.compute:
            load = load * events["machines"].to_numpy() ** self.p["core_sharing"]
        mean = (
            self.observed.priors.rate[part.name]
            * np.exp(theta + self.regressors(terms.SLOPES, part, events) @ self.p["slope"])
            * (1 + self.p["contention"][part] * load)
        )
        stall, delay = self.p["stall"][part], self.p["stall_delay"][part]
        usual = mean / (1 + stall * delay)
        return np.logaddexp(
            *(
                np.log(weight) + stats.gamma.logpdf(events["rate"].to_numpy(), k, scale=m / k)
                for weight, k, m in [
                    (1 - stall, self.p["shape"][part], usual),
                    (stall, STALL_SHAPE[part], usual * (1 + delay)),
                ]
            )
        )

    def evidence(self, part):
        """The log area, mean and variance of each run's likelihood in θ, by quadrature."""
        found = {}
        for run, events in self.events[self.events["part"] == part].groupby("run"):
            coarse = np.linspace(-5, 5, 201)
            peak = coarse[self.log_density(part, events, coarse[:, None]).sum(axis=1).argmax()]
            half_width = 0.05 + 12 / np.sqrt(self.p["shape"][part] * len(events))
            theta, step = np.linspace(peak - half_width, peak + half_width, 201, retstep=True)
            height = self.log_density(part, events, theta[:, None]).sum(axis=1)
            mean = softmax(height) @ theta
            found[run] = logsumexp(height, b=step), mean, softmax(height) @ (theta - mean) ** 2
        return pd.DataFrame(found, index=["area", "mean", "variance"]).T

    def marginals(self, part):
        """The log likelihood of a part's events, at each knot."""
        runs = self.evidence(part)
        among = np.ix_(runs.index, runs.index)
        covariances = (self.prior_covariance(part, knot)[among] for knot in self.observed.knots)
        return runs["area"].sum() + np.array(
            [log_normal(runs["mean"], 0, c + np.diag(runs["variance"])) for c in covariances]
        )

    def conditional(self, part, knot):
        """The mean and covariance of every run's θ."""
        runs, prior = self.evidence(part), self.prior_covariance(part, knot)
        across = prior[:, runs.index]
        gain = across @ np.linalg.inv(across[runs.index] + np.diag(runs["variance"]))
        return gain @ runs["mean"].to_numpy(), prior - gain @ across.T

    def chance_local(self, reads):
        share = np.minimum(1, reads["replication"] / reads["machines"]).to_numpy()
        return share * (1 - self.p["miss"])

    def labels(self):
        reads = self.events[self.events["phase"] == "read"]
        reads = reads.sort_values(["task", "start"])
        p, together = self.chance_local(reads), self.p["colocation"]
        before = reads.groupby("task")["local"].shift()
        chance = np.where(before.isna(), p, together * before + (1 - together) * p)
        return stats.bernoulli.logpmf(reads["local"], chance).sum()

    def mixture(self, theta):
        """The log likelihood of the reads and their labels, given the θ of both kinds of read.

        The forward algorithm sums over each task's chain of localities.
        """
        reads = self.events[self.events["phase"] == "read"].sort_values(["task", "start"])
        local, remote = (
            np.where(
                reads["part"].isin([part, UNLABELLED]),
                self.log_density(part, reads, theta[part][reads["run"]]),
                -np.inf,
            )
            for part in READS
        )
        is_first, together = ~reads["task"].duplicated(), self.p["colocation"]
        total, was_local = 0, np.nan
        for first, p, if_local, if_remote in zip(
            is_first, self.chance_local(reads), local, remote, strict=True
        ):
            chance = p if first else together * was_local + (1 - together) * p
            joint = np.log(chance) + if_local, np.log1p(-chance) + if_remote
            evidence = np.logaddexp(*joint)
            total, was_local = total + evidence, np.exp(joint[0] - evidence)
        return total


def log_normal(value, mean, covariance):
    return stats.multivariate_normal.logpdf(value - mean, cov=covariance)


def observations(unlabelled_share, stall=0.0):
    """Runs that repeat a setting and that share a cluster, with reads whose times overlap."""
    cluster = forerun.SimulatedCluster(
        rate={"remote_read": 3e-9}, stall=dict.fromkeys(PARTS, stall)
    )
    design = cluster.design(10).iloc[[*range(10), 1, 2]]
    trace = cluster.trace(design, seed=1)
    hidden = np.random.default_rng(1).random(len(trace)) < unlabelled_share
    return observe(
        read_trace(trace.assign(local=trace["local"].mask(hidden))), forerun.TaskPriors()
    )


@pytest.fixture(scope="module")
def labelled():
    return observations(0)


def points(model, count, stall=1e-8):
    """Values of the marginal form's variables, scattered far more widely than a posterior's."""
    rng = np.random.default_rng(2)
    centres = {
        "shape": ([SHAPE[part] for part in PARTS], 0.1),
        "contention": ([CONTENTION[part] for part in PARTS], 0.3),
        "scatter": (0.04, 0.5),
        "misfit_share": (0.4, 0.2),
        "cluster_amplitude": (0.1, 0.5),
        "compute_amplitude": (0.1, 0.5),
        "r": (0.3, 1),
        "miss": (0.005, 0.5),
        "stall": (stall, 0.2),
        "stall_delay": (3, 0.2),
        "core_sharing": (0.2, 0.3),
        "colocation": (0.1, 0.3),
        "disturbance": (0.5, 0.2),
    }
    streamed = [0.2 * (term.feature == "streamed") for term in terms.SLOPES]

    def draw(name):
        size = [len(model.coords[dim]) for dim in model.named_vars_to_dims.get(name, ())]
        if name in centres:
            return rng.lognormal(np.log(centres[name][0]), centres[name][1], size)
        return rng.normal(streamed, 0.05) if name == "slope" else rng.standard_normal(size)

    return [{rv.name: draw(rv.name) for rv in model.free_RVs} for _ in range(count)]


def as_draws(model, listed):
    """A posterior of these points, with the model's Deterministics."""
    draws = xr.Dataset(
        {
            name: (
                ("chain", "draw", *model.named_vars_to_dims.get(name, ())),
                np.array([[point[name] for point in listed]]),
            )
            for name in listed[0]
        },
        {"chain": [0], "draw": range(len(listed))},
    )
    return draws.merge(evaluate(model, {d.name: d for d in model.deterministics}, draws))


def recover(observed, listed):
    """All the explicit form's variables at these points, and θ as draw × part × run."""
    model, explicit = marginal_model(observed), explicit_model(observed)
    draws = as_draws(model, listed)
    draws = draws.merge(recover_marginals(observed, model, draws, np.random.default_rng(3)))
    draws = draws.merge(evaluate(explicit, {"run_rate": explicit["run_rate"]}, draws))
    level = np.log([observed.priors.rate[part] for part in PARTS])
    return draws, flatten(draws["run_rate"]) - level[:, None]


def assert_same_but_for_a_constant(observed, twin_value, tolerance, stall=1e-8, **fixed):
    model = pm.model.transform.conditioning.remove_value_transforms(marginal_model(observed))
    function = model.compile_fn(model.datalogp, mode=pytensor.compile.Mode("py", None))
    at = [point | fixed for point in points(model, 6, stall)]
    found = np.array([function(point) for point in at])
    expected = np.array([twin_value(Twin(observed, point)) for point in at])
    assert np.ptp(expected) > min(100 * tolerance, 30)
    np.testing.assert_allclose(np.diff(found), np.diff(expected), rtol=0, atol=tolerance)


def dense_marginal(twin):
    return twin.labels() + sum(logsumexp(twin.marginals(part)) for part in Part)


def test_with_stalls_the_marginal_likelihood_is_near_the_dense_twins():
    """Stalls are pooled and take one step of EM, which are both approximations."""
    assert_same_but_for_a_constant(observations(0, 0.03), dense_marginal, tolerance=1, stall=0.03)


def test_the_marginal_likelihood_matches_the_dense_twin(labelled):
    # The graph takes each run's moments from series, good to about 1 / (shape · events).
    assert_same_but_for_a_constant(labelled, dense_marginal, tolerance=0.01)


@pytest.mark.parametrize(
    ("stall", "fixed", "tolerance"),
    [(1e-8, {"colocation": np.array(0.0)}, 0.2), (0.03, {}, 2)],
    ids=["plain", "with stalls and colocation"],
)
def test_with_unlabelled_reads_it_is_an_importance_weight(stall, fixed, tolerance):
    """However the reads' θ is proposed, its weight must be prior × likelihood / proposal.

    Reads that are nearly alike are pooled. Stalls, and the pairs that stand for the chain of
    localities, are two further approximations, which are each allowed about one log unit.
    """
    partly_labelled = observations(0.6, stall)

    def value(twin):
        # θ is linear in the noise, so unit vectors give the proposal's moments exactly.
        noise = twin.p["read_noise"]
        units = np.eye(noise.shape[1])[:, None].repeat(len(READS), axis=1)
        varied = [twin.p | {"read_noise": z} for z in [noise, 0 * noise, *units]]
        theta, mean, *moved = recover(partly_labelled, varied)[1]
        loadings = np.stack(moved, axis=-1) - mean[..., None]
        weights = [
            log_normal(theta[part], 0, twin.prior_covariance(part))
            - log_normal(theta[part], mean[part], loadings[part] @ loadings[part].T)
            for part in READS
        ]
        others = [logsumexp(twin.marginals(part)) for part in Part if part not in READS]
        return twin.mixture(theta) + sum(weights) + sum(others)

    assert_same_but_for_a_constant(partly_labelled, value, tolerance, stall, **fixed)


@pytest.fixture(scope="module")
def recovered(labelled):
    (point,) = points(marginal_model(labelled), 1)
    return Twin(labelled, point), *recover(labelled, [point] * 4_000)


def test_knots_are_drawn_with_their_dense_probabilities(recovered, labelled):
    twin, draws, _ = recovered
    expected = softmax(twin.marginals(Part.write))
    np.testing.assert_allclose(draws["knot_probability"], expected, atol=0.002)
    shares = (flatten(draws["knot"])[:, None] == labelled.knots).mean(axis=0)
    np.testing.assert_allclose(shares, expected, atol=0.03)


@pytest.mark.parametrize("part", Part)
def test_run_rates_are_drawn_from_their_dense_conditional(recovered, part):
    twin, draws, theta = recovered
    knots = flatten(draws["knot"])
    knot = stats.mode(knots).mode
    drawn = theta[knots == knot, part]
    mean, covariance = twin.conditional(part, knot)
    sd, error = np.sqrt(np.diag(covariance)), 5 / np.sqrt(len(drawn))
    assert np.abs((drawn.mean(axis=0) - mean) / sd).max() < error
    assert np.abs((np.cov(drawn.T) - covariance) / np.outer(sd, sd)).max() < 1.5 * error


def test_the_explicit_form_has_the_recovered_layers_as_its_conditional(recovered, labelled):
    """Under its own conditional, the explicit form's score for a layer has mean 0 (Stein)."""
    twin, draws, _ = recovered
    model = explicit_model(replace(labelled, events=twin.events.eval("seconds = rate * volume")))
    model = pm.model.transform.conditioning.remove_value_transforms(model)
    layers = ["coefficient", "cluster_gp", "compute_gp", "setting_effect", "run_effect"]
    gradient = model.dlogp([model[name] for name in layers])
    function = model.compile_fn(gradient, mode=pytensor.compile.Mode("py", None))
    kept = draws.isel(chain=0)
    scores = np.array(
        [function({rv.name: kept[rv.name].values[i] for rv in model.free_RVs}) for i in range(300)]
    )
    scores = np.delete(scores, terms.positions(terms.SLOPES), axis=1)  # those were not drawn
    assert np.abs(stats.ttest_1samp(scores, 0).statistic).max() < 4.5


def test_the_forward_pass_in_numpy_matches_the_explicit_form(labelled):
    draws, _ = recover(labelled, points(marginal_model(labelled), 3, stall=0.02))
    graph = log_densities(explicit_model(labelled), ["seconds", "local"], draws)
    events = with_label_before(labelled.events)
    expected = flatten(graph["seconds"]) + np.log(events["seconds"].to_numpy())
    expected[:, events["phase"] == "read"] += flatten(graph["local"])
    forward = EventModel(
        parameters(draws, STALL_SHAPE), flatten(draws["run_rate"]), labelled.runs, labelled.centre
    )
    np.testing.assert_allclose(forward.log_likelihood(events), expected, atol=1e-4)


def test_the_explicit_form_draws_localities_from_the_chain(labelled):
    model = pm.do(explicit_model(labelled), {"colocation": 0.6, "miss": 0.0})
    drawn = pm.draw(model["local"], 20, random_seed=1, mode="FAST_COMPILE")
    reads = labelled.events.query("phase == 'read'").reset_index().query("machines == 6")
    reads = reads.sort_values(["task", "start"])
    local, same_task = drawn[:, reads.index], np.diff(reads["task"]) == 0
    agree = local[:, 1:] == local[:, :-1]
    assert local.mean() == pytest.approx(0.5, abs=0.03)
    assert agree[:, same_task].mean() == pytest.approx(0.6 + 0.4 / 2, abs=0.02)
    assert agree[:, ~same_task].mean() == pytest.approx(0.5, abs=0.08)


def test_the_marginal_form_draws_pools_from_the_prior(labelled):
    model = marginal_model(labelled)
    (point,) = points(model, 1)
    events = pm.do(model, point)["events"]
    drawn = pm.draw(events, 200, random_seed=1, mode="FAST_COMPILE")
    pools = labelled.pools
    shape, count = point["shape"][pools["part"]], pools["count"].to_numpy()
    # How far the mean log rate lies below the log of the mean rate depends on the shape alone.
    gap = (np.log(drawn[..., 0]) - drawn[..., 1]).mean(axis=0)
    expected = digamma(count * shape) - np.log(count) - digamma(shape)
    np.testing.assert_allclose(gap[count > 10], expected[count > 10], rtol=0.15)
    level = np.log([labelled.priors.rate[part] for part in PARTS])[pools["part"]]
    load = labelled.cells["load"].to_numpy()[pools["local_cell"]]
    log_rate = np.log(drawn[..., 0] / (1 + point["contention"][pools["part"]] * load)) - level
    # The level's prior has an sd of 1.5, and the slopes move a mean by up to 0.3.
    assert np.abs(log_rate.mean(axis=0)).max() < 0.3 + 4 * 1.5 / np.sqrt(len(drawn))
    assert log_rate.std(axis=0).min() > 1.2
