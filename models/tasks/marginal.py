"""The distribution of a trace's events, with the task model's Normal layers integrated out.

For each part, from the top down:

    nodes    = basis · weights             the trend and the GP together; weights ~ Normal(0, 1)
    settings ~ Normal(nodes, setting_sd)
    θ        ~ Normal(settings, run_sd)    a run's log rate
    rate     ~ usual or stalled, with mean exp(θ + log_scale), as in `data/tasks/noise.py`

Given which events are stalls, a run's likelihood is a Gamma's, and is very nearly Normal in θ. The
events are shared out between the two kinds by one step of EM from a first guess at θ, and the
resulting `NormalFactor` is passed up the layers by inverse-variance pooling. That leaves one small
Normal regression for each part, and for the writes one at each knot. The cost is linear in the
runs.

Unlabelled reads are a mixture, whose likelihood is not Normal in θ. Their θ is drawn, through
`read_noise`, from its posterior under a first guess at the labels, and is weighted by the exact
likelihood over the guessed one. So that guess cancels (this is a pseudo-marginal method), and NUTS
sees noise that is close to standard normal.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from forerun.data.tasks.noise import Component, EventNoise
from forerun.data.tasks.parts import Part
from forerun.models.priors import Tensor

READS = [Part.local_read, Part.remote_read]
# The parts of the regressions over cluster settings. The writes follow, once for each knot.
KNOTLESS = [*READS, Part.lone_write, Part.init]
TINY = 1e-9  # takes the place of a count or precision of 0, which would be divided by


class Layers(NamedTuple):
    """The distribution's parameters. `observations.py` says what cells, pools and pairs are."""

    shape: Tensor  # part, as are the next three
    stall: Tensor
    stall_delay: Tensor
    stall_shape: Tensor
    log_scale: Tensor  # cell
    p_local: Tensor  # run
    colocation: Tensor
    run_sd: Tensor  # part × run
    setting_sd: Tensor  # part
    cluster_basis: Tensor  # regression × node × weight
    compute_covariance: Tensor  # node × node, of basis · weights
    read_noise: Tensor  # kind of read × its runs, settings, nodes and weights
    pool_cell: Tensor  # kind × pool, where there are two kinds if any read is unlabelled
    pool_count: Tensor  # kind × pool: its events, shared out by the first guess
    pool_stalls: Tensor  # pool: the first guess at its share of stalls
    pair_guess: Tensor  # read of the two × pair: the first guess at its being local
    pair_count: Tensor
    pair_run: Tensor
    cell_part: Tensor
    cell_run: Tensor
    setting_of_run: Tensor
    node_of_setting: Tensor  # part × setting
    regression_part: Tensor

    def components(self) -> Component:
        """The two Gammas' parameters, each as usual or stalled × part."""
        noise = EventNoise(self.shape, self.stall, self.stall_delay, self.stall_shape)
        return Component(*map(pt.stack, zip(*noise.components(), strict=True)))


class NormalFactor(NamedTuple):
    """A likelihood for u, of the form exp(−precision · (u − estimate)² / 2)."""

    estimate: Tensor
    precision: Tensor


class GammaFactor(NamedTuple):
    """A likelihood for θ, of the form exp(−weight · θ − total · exp(−θ))."""

    weight: Tensor
    total: Tensor

    def log(self, theta: Tensor) -> Tensor:
        return -self.weight * theta - self.total * pt.exp(-theta)

    def normal(self) -> NormalFactor:
        """With the same moments, by series that stay finite as the weight goes to 0."""
        weight = self.weight
        return NormalFactor(
            estimate=pt.log(self.total / weight) + 0.5 / (weight + 0.1),
            precision=weight * (weight + 1) / (weight + 1.5),
        )


def pooled_events(name: str, layers: Layers, statistics: Tensor, *, mixture: bool) -> Tensor:
    """Observe each pool's mean rate and mean log rate, as one joint random variable."""
    dims = [",".join(f"{key}_{i}" for i in range(v.ndim)) for key, v in layers._asdict().items()]
    return pm.CustomDist(
        name,
        *layers,
        logp=lambda value, *given: log_density(value, Layers(*given), mixture=mixture),
        dist=lambda *given: _random(Layers(*given[:-1])),
        signature=f"({'),('.join(dims)})->(pool_cell_1,statistic)",
        observed=statistics,
        dims=("pool", "statistic"),
    )


def layers_of(events: Tensor) -> Layers:
    """The parameters that `pooled_events` was given."""
    return Layers(*events.owner.op.dist_params(events.owner))


def log_density(statistics: Tensor, layers: Layers, *, mixture: bool) -> Tensor:
    """The log marginal likelihood of the pools' statistics.

    It is the integral of the Normal factors over all the layers, corrected by the ratio of the
    exact likelihood to the runs' factors at one value of θ.
    """
    guess, gamma = run_factors(statistics, layers)
    (runs, settings, nodes), log_integral = upward_pass(gamma, layers)
    basis, covariance = layers.cluster_basis, layers.compute_covariance
    cluster = NormalFactor(*(values[layers.regression_part, : basis.shape[1]] for values in nodes))
    compute = NormalFactor(*(values[None, Part.compute, : covariance.shape[0]] for values in nodes))
    marginal, inverse = integrate(pt, basis @ basis.mT, cluster)
    by_knot = marginal[len(KNOTLESS) :]
    log_integral += (
        integrate(pt, covariance[None], compute)[0].sum()
        + marginal[: len(KNOTLESS)].sum()
        + pt.logsumexp(by_knot - pt.log(by_knot.shape[0]))
    )

    if not mixture:
        # The step of EM has the likelihood at the guess, and `gamma` says how it changes nearby.
        gain = (gamma.log(runs.estimate) - gamma.log(guess)).sum()
        return log_integral + gain + log_likelihood(statistics, layers, guess, mixture=False)

    reads, estimate = slice(len(READS)), runs.estimate
    runs, settings, cluster = (
        NormalFactor(e.estimate[reads], e.precision[reads]) for e in (runs, settings, cluster)
    )
    noise = split_noise(layers.read_noise, runs, settings, cluster)
    weights = draw_weights(basis[reads], inverse[reads], cluster, *noise[2:])
    drawn = (basis[reads] * weights[:, None]).sum(axis=-1)[:, layers.node_of_setting[0]]
    drawn = draw_children(drawn, layers.setting_sd[reads, None], settings, noise[1])
    drawn = draw_children(drawn[:, layers.setting_of_run], layers.run_sd[reads], runs, noise[0])
    return (
        log_integral
        + (runs.precision * (drawn - runs.estimate) ** 2).sum() / 2
        + log_likelihood(statistics, layers, estimate[reads].set(drawn), mixture=True)
        + _log_dependence(layers)
    )


def log_likelihood(
    statistics: Tensor, layers: Layers, run_rate: Tensor, *, mixture: bool
) -> Tensor:
    """The density of all the events' log rates, given each run's θ."""
    usual, stalled = _log_densities(statistics, layers, run_rate)
    density = usual + pt.softplus(stalled - usual)
    if not mixture:
        return (layers.pool_count * density).sum()
    # A pool of one definite part has the same density twice, so mixing leaves it as it is.
    run = layers.cell_run[layers.pool_cell[0]]
    local = density[0] + pt.log(layers.p_local)[run]
    remote = density[1] + pt.log(1 - layers.p_local + TINY**2)[run]
    return (layers.pool_count.sum(axis=0) * (remote + pt.softplus(local - remote))).sum()


def _log_densities(statistics: Tensor, layers: Layers, run_rate: Tensor) -> list[Tensor]:
    """The mean log joint density of a pool's events and their being usual, and being stalls."""
    weight, shape, mean = layers.components()
    normaliser = pt.log(weight + TINY**2) + shape * pt.log(shape / mean) - pt.gammaln(shape)
    log_mean = run_rate[layers.cell_part, layers.cell_run] + layers.log_scale
    ratio = statistics[:, 0] * pt.exp(-log_mean)[layers.pool_cell]
    log_ratio = statistics[:, 1] - log_mean[layers.pool_cell]
    part = layers.cell_part[layers.pool_cell]
    return [
        normaliser[i][part] + shape[i][part] * log_ratio - (shape / mean)[i][part] * ratio
        for i in range(2)
    ]


def _log_dependence(layers: Layers) -> Tensor:
    """The log of how much likelier `colocation` makes consecutive reads than independent ones.

    Over reads whose locality is certain, these factors multiply to the Markov chain's likelihood.
    """
    p = layers.p_local[layers.pair_run]
    first, second = layers.pair_guess[0] - p, layers.pair_guess[1] - p
    agreement = first * second / (p * (1 - p) + TINY)
    return (layers.pair_count * pt.log1p(layers.colocation * agreement)).sum()


def run_factors(statistics: Tensor, layers: Layers) -> tuple[Tensor, GammaFactor]:
    """A first guess at each run's θ, and its likelihood after one step of EM, as part × run."""
    _, shape, mean = layers.components()

    def by_run(of_pool: Tensor, of_cell: Tensor) -> Tensor:
        cells = _sum_into(pt.zeros(layers.cell_part.shape), layers.pool_cell, of_pool)
        zeros = pt.zeros((len(Part), layers.setting_of_run.shape[0]))
        return _sum_into(zeros, (layers.cell_part, layers.cell_run), cells * of_cell)

    def given(stalls: Tensor) -> GammaFactor:
        """The likelihood if these shares of the pools' events are stalls."""

        def weighted(of_kind: Tensor, of_pool: Tensor, of_cell: Tensor) -> Tensor:
            usual, stalled = of_kind[0, :, None], of_kind[1, :, None]
            extra = (stalled - usual) * by_run(stalls * of_pool, of_cell)
            return usual * by_run(of_pool, of_cell) + extra + TINY

        rates = layers.pool_count * statistics[:, 0]
        return GammaFactor(
            weight=weighted(shape, layers.pool_count, 1),
            total=weighted(shape / mean, rates, pt.exp(-layers.log_scale)),
        )

    guess = given(layers.pool_stalls).normal().estimate
    usual, stalled = _log_densities(statistics, layers, guess)
    return guess, given(pt.sigmoid(stalled - usual))


def upward_pass(gamma: GammaFactor, layers: Layers) -> tuple[list[NormalFactor], Tensor]:
    """The Normal factors of runs, settings and nodes, and the log of their omitted constants."""
    runs = gamma.normal()
    size = layers.node_of_setting.shape[1]  # no part has more nodes than there are settings
    settings, run_constant = _pool(runs, layers.run_sd, layers.setting_of_run, size)
    nodes, setting_constant = _pool(
        settings, layers.setting_sd[:, None], layers.node_of_setting, size
    )
    return [runs, settings, nodes], run_constant + setting_constant


def _pool(
    children: NormalFactor, sd: Tensor, parent: Tensor, size: Tensor
) -> tuple[NormalFactor, Tensor]:
    """Integrate out children ~ Normal(their parent, sd), as part × child."""
    index = np.arange(len(Part))[:, None], parent
    per_parent = partial(_sum_into, pt.zeros((len(Part), size)), index)
    inflation = 1 + children.precision * sd**2
    weight = children.precision / inflation
    precision = per_parent(weight) + TINY
    estimate = per_parent(weight * children.estimate) / precision
    scatter = weight * (children.estimate - estimate[index]) ** 2
    return NormalFactor(estimate, precision), -(pt.log(inflation) + scatter).sum() / 2


def _sum_into(zeros: Tensor, index: Any, values: Tensor) -> Tensor:
    return zeros[index].inc(values)


# `recover_marginals` calls the next five functions on NumPy arrays. `xp` is NumPy or PyTensor.


def integrate(xp: Any, covariance: Tensor, factor: NormalFactor) -> tuple[Tensor, Tensor]:
    """The log of the factor averaged over MvNormal(0, covariance), and B⁻¹.

    With D the diagonal of precisions, B = I + D^½ · covariance · D^½, and the average is
    MvNormal(0, B) at D^½ · estimate, as in Rasmussen and Williams's section 3.4. It is written with
    an inverse because the gradient of a batch of Cholesky factors is slow to compile and to run.
    """
    root = factor.precision**0.5
    whitened = root * factor.estimate
    b = xp.eye(covariance.shape[-1]) + _outer(root) * covariance
    inverse = xp.linalg.inv(b)
    return -(xp.log(xp.linalg.det(b)) + (inverse * _outer(whitened)).sum((-2, -1))) / 2, inverse


def _outer(vectors: Tensor) -> Tensor:
    return vectors[..., :, None] * vectors[..., None, :]


def split_noise(noise: Tensor, *layers: NormalFactor) -> list[Tensor]:
    """Standard normal noise for each of these layers, and what is left for the weights."""
    pieces, start = [], 0
    for layer in layers:
        pieces.append(noise[:, start : start + layer.estimate.shape[1]])
        start += layer.estimate.shape[1]
    return [*pieces, noise[:, start:]]


def draw_weights(
    basis: Tensor, inverse: Tensor, factor: NormalFactor, noise: Tensor, prior_weights: Tensor
) -> Tensor:
    """A draw of the weights given the nodes' factor, by Matheron's rule.

    A draw from the weights' prior is corrected by regressing the weights on that draw's residuals.
    """
    root = factor.precision**0.5
    residual = root * (factor.estimate - (basis * prior_weights[:, None]).sum(-1)) - noise
    alpha = root * (inverse * residual[:, None]).sum(-1)
    return prior_weights + (basis * alpha[..., None]).sum(-2)


def draw_children(parent: Tensor, sd: Tensor, factor: NormalFactor, noise: Tensor) -> Tensor:
    """A draw from the posterior whose prior is Normal(parent, sd) and likelihood the `factor`."""
    shrinkage = 1 / (1 + factor.precision * sd**2)
    return shrinkage * parent + (1 - shrinkage) * factor.estimate + shrinkage**0.5 * sd * noise


def _random(layers: Layers) -> Tensor:
    """New statistics, with the layers drawn anew from their priors. A pool is of one kind."""
    basis, node = layers.cluster_basis, layers.node_of_setting
    weights = pm.Normal.dist(size=(basis.shape[0], 1, basis.shape[2]))
    cluster = (basis * weights).sum(axis=-1)[:, node[Part.write]]
    trends = {part: cluster[i] for i, part in enumerate(KNOTLESS)}
    trends[Part.write] = cluster[pm.DiscreteUniform.dist(len(KNOTLESS), basis.shape[0] - 1)]
    trends[Part.compute] = pm.MvNormal.dist(0, layers.compute_covariance)[node[Part.compute]]
    settings = pm.Normal.dist(pt.stack([trends[part] for part in Part]), layers.setting_sd[:, None])
    run_rate = pm.Normal.dist(settings[:, layers.setting_of_run], layers.run_sd)

    is_local = pm.Bernoulli.dist(layers.p_local[layers.cell_run[layers.pool_cell[0]]])
    cell = pt.where(is_local, layers.pool_cell[0], layers.pool_cell[-1])
    mean = pt.exp(run_rate[layers.cell_part, layers.cell_run] + layers.log_scale)[cell]
    count, part, gammas = layers.pool_count.sum(axis=0), layers.cell_part[cell], layers.components()
    stalled = pm.Bernoulli.dist(layers.stall[part])
    shape, mean = gammas.shape[stalled, part], mean * gammas.mean[stalled, part]
    rate = pm.Gamma.dist(count * shape, count * shape / mean)
    # Bartlett's approximation to how far the mean of the logs lies below the log of the mean.
    gap = pm.Gamma.dist(pt.maximum(count - 1, TINY) / 2, count * shape) * (1 + 1 / (6 * shape))
    return pt.stack([rate, pt.log(rate) - gap], axis=-1)
