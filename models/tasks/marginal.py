"""The distribution of a trace's events, with the task model's Normal layers integrated out.

For each part, from the top down:

    nodes    = basis · weights             the trend and the GP together; weights ~ Normal(0, 1)
    settings ~ Normal(nodes, setting_sd)
    θ        ~ Normal(settings, run_sd)    a run's log rate
    rate     ~ Gamma(shape, mean = exp(θ + log_scale))

A run's Gamma likelihood is very nearly Normal in θ. That `NormalFactor` is passed up the layers by
inverse-variance pooling, which leaves one small Normal regression for each part, and for the writes
one at each knot. The cost is linear in the runs.

Unlabelled reads are a mixture, whose likelihood is not Normal in θ. Their θ is drawn, through
`read_noise`, from its posterior under a first guess at the labels, and is weighted by the exact
likelihood over the guessed one. So the guess never enters the posterior (this is a pseudo-marginal
method), and NUTS sees noise that is close to standard normal.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from forerun.data.tasks.parts import Part
from forerun.models.priors import Tensor

READS = [Part.local_read, Part.remote_read]
# The parts of the regressions over cluster settings. The writes follow, once for each knot.
KNOTLESS = [*READS, Part.lone_write, Part.init]
TINY = 1e-9  # takes the place of a count or precision of 0, which would be divided by


class Layers(NamedTuple):
    """The distribution's parameters. `observations.py` says what cells and pools are."""

    shape: Tensor  # part
    log_scale: Tensor  # cell
    p_local: Tensor  # run
    run_sd: Tensor  # part × run
    setting_sd: Tensor  # part
    cluster_basis: Tensor  # regression × node × weight
    compute_covariance: Tensor  # node × node, of basis · weights
    read_noise: Tensor  # kind of read × its runs, settings, nodes and weights
    pool_cell: Tensor  # kind × pool, where there are two kinds if any read is unlabelled
    pool_count: Tensor  # kind × pool: its events, shared out by the first guess
    cell_part: Tensor
    cell_run: Tensor
    setting_of_run: Tensor
    node_of_setting: Tensor  # part × setting
    regression_part: Tensor


class NormalFactor(NamedTuple):
    """A likelihood for u, of the form exp(−precision · (u − estimate)² / 2)."""

    estimate: Tensor
    precision: Tensor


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
    (runs, settings, nodes), log_integral = upward_pass(statistics, layers)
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

    run_rate = runs.estimate
    if mixture:
        reads = slice(len(READS))
        runs, settings, cluster = (
            NormalFactor(e.estimate[reads], e.precision[reads]) for e in (runs, settings, cluster)
        )
        noise = split_noise(layers.read_noise, runs, settings, cluster)
        weights = draw_weights(basis[reads], inverse[reads], cluster, *noise[2:])
        drawn = (basis[reads] * weights[:, None]).sum(axis=-1)[:, layers.node_of_setting[0]]
        drawn = draw_children(drawn, layers.setting_sd[reads, None], settings, noise[1])
        drawn = draw_children(drawn[:, layers.setting_of_run], layers.run_sd[reads], runs, noise[0])
        run_rate = run_rate[reads].set(drawn)
        log_integral += (runs.precision * (drawn - runs.estimate) ** 2).sum() / 2
    return log_integral + log_likelihood(statistics, layers, run_rate, mixture=mixture)


def log_likelihood(
    statistics: Tensor, layers: Layers, run_rate: Tensor, *, mixture: bool
) -> Tensor:
    """The Gamma density of all the events' log rates, given each run's θ."""
    log_mean = run_rate[layers.cell_part, layers.cell_run] + layers.log_scale
    normaliser = layers.shape * pt.log(layers.shape) - pt.gammaln(layers.shape)
    shape, cell = layers.shape[layers.cell_part], layers.pool_cell
    density = (
        (normaliser[layers.cell_part] - shape * log_mean)[cell]
        + shape[cell] * statistics[:, 1]
        - (shape * pt.exp(-log_mean))[cell] * statistics[:, 0]
    )
    if not mixture:
        return (layers.pool_count * density).sum()
    # A pool of one definite part has the same density twice, so mixing leaves it as it is.
    run = layers.cell_run[cell[0]]
    local = density[0] + pt.log(layers.p_local)[run]
    remote = density[1] + pt.log(1 - layers.p_local + TINY**2)[run]
    return (layers.pool_count.sum(axis=0) * (remote + pt.softplus(local - remote))).sum()


def upward_pass(statistics: Tensor, layers: Layers) -> tuple[list[NormalFactor], Tensor]:
    """The Normal factors of runs, settings and nodes, and the log of their omitted constants."""
    per_cell = partial(_sum_into, pt.zeros(layers.cell_part.shape), layers.pool_cell)
    by_run = pt.zeros((len(Part), layers.setting_of_run.shape[0]))
    per_run = partial(_sum_into, by_run, (layers.cell_part, layers.cell_run))
    count = per_run(per_cell(layers.pool_count)) + TINY
    total = per_run(per_cell(layers.pool_count * statistics[:, 0]) * pt.exp(-layers.log_scale))
    # The moments of a log-Gamma, by series that stay finite as the weight goes to 0.
    weight = layers.shape[:, None] * count
    runs = NormalFactor(
        estimate=pt.log((total + TINY) / count) + 0.5 / (weight + 0.1),
        precision=weight * (weight + 1) / (weight + 1.5),
    )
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
    count, shape = layers.pool_count.sum(axis=0), layers.shape[layers.cell_part[cell]]
    rate = pm.Gamma.dist(count * shape, count * shape / mean)
    # Bartlett's approximation to how far the mean of the logs lies below the log of the mean.
    gap = pm.Gamma.dist(pt.maximum(count - 1, TINY) / 2, count * shape) * (1 + 1 / (6 * shape))
    return pt.stack([rate, pt.log(rate) - gap], axis=-1)
