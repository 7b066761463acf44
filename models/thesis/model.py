"""The thesis's regressions under proper priors, as a PyMC model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import block_diag

from forerun.models import kernels
from forerun.models.priors import Tensor, prior
from forerun.models.thesis import terms
from forerun.models.thesis.observations import (
    MIN_VARIANCE,
    ThesisObservations,
    read_start,
    write_spectrum,
)

WRITE, COMPUTE = terms.PARTS.index("write"), terms.PARTS.index("compute")


def joint_model(observed: ThesisObservations) -> pm.Model:
    """The rate of an event, in seconds for a byte or a multiply-add, is

        local read   ~ Normal(β · [1, streamed], σ²)
        remote read  ~ Normal(β · [1, streamed, N], σ²)
        write        ~ Normal(β · [1, N, (N − knot)₊], σ²)
        compute      ~ Normal(β · [1, inputs] + amplitude · GP(inputs), σ²)
        local ~ Bernoulli(min(1, γ/N) · 0.99),  knot ~ Uniform{γ+1, …, 2γ}

    on N machines with γ copies of each tile. Each part has a β, which is Normal, and a σ. The GP's
    kernel is exp(−Σ r_d Δ_d²). Locality and the knot are summed out, and the GP and the β of writes
    and compute are integrated out.

    Events that share their regressors form a cell. The cells' means and each part's pooled variance
    within them are sufficient, so those are what is observed. Only unlabelled reads are observed
    one by one.
    """
    priors, reads = observed.priors, observed.measured.reads
    coords = {"part": terms.PARTS, "compute_input": terms.INPUTS}
    with pm.Model(coords=coords) as model:
        rate = pm.Data("rate", [priors.rate[part] for part in terms.PARTS], dims="part")
        noise = prior("noise", priors.noise, "part")
        sigma = pm.Deterministic("sigma", rate * pt.sqrt(noise**2 + MIN_VARIANCE), dims="part")
        relative_amplitude = prior("relative_amplitude", priors.amplitude)
        amplitude = pm.Deterministic("amplitude", rate[COMPUTE] * relative_amplitude)
        r = prior("r", priors.r, "compute_input")
        beta = _read_coefficients(model, observed)

        _labelled_reads(model, observed, beta, sigma)
        if reads["local"].isna().any():
            _unlabelled_reads(model, reads, beta, sigma)
        _writes(model, observed, rate[WRITE], sigma[WRITE])
        _compute(model, observed, rate[COMPUTE], sigma[COMPUTE], amplitude, r)
        _variances(model, observed, sigma)
    return model


def _read_coefficients(model: pm.Model, observed: ThesisObservations) -> Tensor:
    """β ~ Normal(prior mean, prior sd²), written as mode + root · step.

    The change of variables leaves the prior as it is. It makes the steps' posterior nearly standard
    Normal, and chains that start at 0 take the fast reads as local, so the two kinds do not swap.
    """
    mode, root = read_start(observed)
    kinds = [observed.regressions[part] for part in terms.READS]
    prior_mean = np.concatenate([kind.prior_mean for kind in kinds])
    prior_sd = np.concatenate([kind.prior_sd for kind in kinds])
    inverse = np.linalg.inv(root)
    model.add_coords({"read_term": terms.names(*terms.READS), "read_axis": range(len(mode))})
    step = pm.CustomDist(
        "read_step",
        pm.Data("step_mean", inverse @ (prior_mean - mode), dims="read_axis"),
        pm.Data("step_sd", np.linalg.norm(inverse * prior_sd, axis=1), dims="read_axis"),
        dist=lambda mu, sigma, size: pm.Normal.dist(mu, sigma, size=size),
        support_point=lambda step, *_: pt.zeros_like(step),
        dims="read_axis",
    )
    mode = pm.Data("read_mode", mode, dims="read_term")
    root = pm.Data("read_root", root, dims=("read_term", "read_axis"))
    return pm.Deterministic("read_coefficient", mode + root @ step, dims="read_term")


def _labelled_reads(
    model: pm.Model, observed: ThesisObservations, beta: Tensor, sigma: Tensor
) -> None:
    """A cell's mean ~ Normal(β · x, σ² / events), with the β and σ of its kind."""
    local, remote = (observed.regressions[part] for part in terms.READS)
    cells = "read_cell"
    model.add_coord(cells, range(len(local.x) + len(remote.x)))
    x = pm.Data("read_x", block_diag(local.x, remote.x), dims=(cells, "read_term"))
    kind = pm.Data("read_kind", np.repeat([0, 1], [len(local.x), len(remote.x)]), dims=cells)
    events = pm.Data("read_events", np.append(local.events, remote.events), dims=cells)
    means = pm.Data("read_mean_data", np.append(local.mean, remote.mean), dims=cells)
    pm.Normal("read_mean", x @ beta, sigma[kind] / pt.sqrt(events), observed=means, dims=cells)


def _unlabelled_reads(model: pm.Model, reads: pd.DataFrame, beta: Tensor, sigma: Tensor) -> None:
    """rate ~ chance · Normal(as local) + (1 − chance) · Normal(as remote).

    A read's coordinate is its place among the trace's reads.
    """
    reads = reads.reset_index(drop=True)
    reads = reads[reads["local"].isna()]
    each, chance = "unlabelled_read", terms.local_chance(reads)
    model.add_coord(each, reads.index)
    streamed = pm.Data("streamed", reads["streamed"].to_numpy(float), dims=each)
    machines = pm.Data("machines", reads["machines"].to_numpy(float), dims=each)
    pm.CustomDist(
        "read_rate",
        pm.Data("log_chance_local", np.log(chance), dims=each),
        pm.Data("log_chance_remote", np.log1p(-chance), dims=each),
        beta[0] + beta[1] * streamed,
        beta[2] + beta[3] * streamed + beta[4] * machines,
        sigma[0],
        sigma[1],
        dist=_two_normals,
        logp=_two_normals_logp,
        observed=pm.Data("read_rate_data", reads["rate"].to_numpy(), dims=each),
        dims=each,
    )


def _two_normals(
    log_w0: Tensor, log_w1: Tensor, mu0: Tensor, mu1: Tensor, sd0: Tensor, sd1: Tensor, size: Tensor
) -> Tensor:
    weights = pt.exp(pt.stack([log_w0, log_w1], axis=-1))
    components = [pm.Normal.dist(mu0, sd0), pm.Normal.dist(mu1, sd1)]
    return pm.Mixture.dist(weights, components, size=size)


def _two_normals_logp(
    y: Tensor, log_w0: Tensor, log_w1: Tensor, mu0: Tensor, mu1: Tensor, sd0: Tensor, sd1: Tensor
) -> Tensor:
    """`pm.Mixture`'s log density, in a form that takes under half the time for each read."""
    first = log_w0 + _normal_logp(y - mu0, sd0**2)
    second = log_w1 + _normal_logp(y - mu1, sd1**2)
    return first + pt.softplus(second - first)


def _writes(model: pm.Model, observed: ThesisObservations, rate: Tensor, sigma: Tensor) -> None:
    """Given the knot, the cells' means ~ MvNormal(rate, X diag(sd²) Xᵀ + diag(σ² / events)).

    On the axes of `write_spectrum` that covariance is diagonal for every σ, so no matrix is
    factorised while sampling. A cell's coordinate is its number of machines.
    """
    writes, cells = observed.regressions["write"], "write_cell"
    axes, trend_variances = write_spectrum(writes)
    sizes = np.unique(observed.measured.writes["machines"])
    model.add_coords(
        {"write_knot": observed.measured.knots, cells: sizes, "write_axis": range(len(sizes))}
    )
    pm.CustomDist(
        "write_mean",
        rate,
        pm.Data("write_events", writes.events, dims=cells),
        pm.Data("write_axes", axes, dims=("write_knot", cells, "write_axis")),
        pm.Data("write_trend", trend_variances, dims=("write_knot", "write_axis")) + sigma**2,
        dist=_knot_mixture,
        logp=_knot_mixture_logp,
        signature="(),(cell),(knot,cell,axis),(knot,axis)->(cell)",
        observed=pm.Data("write_mean_data", writes.mean, dims=cells),
        dims=cells,
    )


def _knot_mixture(
    rate: Tensor, events: Tensor, axes: Tensor, variances: Tensor, size: Tensor
) -> Tensor:
    # Numba cannot draw from pm.DiscreteUniform without falling back on Python, and warning.
    knot = pm.Categorical.dist(pt.ones(axes.shape[0]) / axes.shape[0], size=size)
    on_axes = pm.Normal.dist(0, pt.sqrt(variances[knot]))
    return rate + (axes[knot] * on_axes[..., None, :]).sum(axis=-1) / pt.sqrt(events)


def _knot_mixture_logp(
    means: Tensor, rate: Tensor, events: Tensor, axes: Tensor, variances: Tensor
) -> Tensor:
    on_axes = (axes * ((means - rate) * pt.sqrt(events))[:, None]).sum(axis=1)
    by_knot = _normal_logp(on_axes, variances).sum(axis=1) + pt.log(events).sum() / 2
    return pt.logsumexp(by_knot) - pt.log(axes.shape[0].astype(float))


def _normal_logp(error: Tensor, variance: Tensor) -> Tensor:
    return -pt.log(2 * np.pi * variance) / 2 - error**2 * (0.5 / variance)


def _compute(
    model: pm.Model,
    observed: ThesisObservations,
    rate: Tensor,
    sigma: Tensor,
    amplitude: Tensor,
    r: Tensor,
) -> None:
    """The cells' means ~ MvNormal(rate, X diag(sd²) Xᵀ + amplitude² K + diag(σ² / events))."""
    compute, inputs = observed.regressions["compute"], observed.measured.inputs
    pair = ("node", "other_node")
    model.add_coords(dict.fromkeys(pair, range(len(inputs))))
    trend = pm.Data("compute_trend", compute.x * compute.prior_sd**2 @ compute.x.T, dims=pair)
    gaps = kernels.squared_gaps(inputs, inputs)
    gaps = pm.Data("squared_gaps", gaps, dims=(*pair, "compute_input"))
    sampling = pm.Data("compute_sampling", np.diag(1 / compute.events), dims=pair)
    covariance = trend + amplitude**2 * pt.exp(-(gaps * r).sum(axis=-1)) + sigma**2 * sampling
    means = pm.Data("compute_mean_data", compute.mean, dims="node")
    pm.MvNormal("compute_mean", rate, covariance, observed=means, dims="node")


def _variances(model: pm.Model, observed: ThesisObservations, sigma: Tensor) -> None:
    """A part's pooled variance within cells ~ σ² χ²(df) / df, where a cell has several events."""
    regressions, parts = observed.regressions.values(), "repeated_part"
    df = np.array([np.sum(regression.events - 1) for regression in regressions])
    squares = np.array([regression.squares for regression in regressions])
    repeated = np.flatnonzero(df)
    model.add_coord(parts, np.array(terms.PARTS)[repeated])
    # Identical times have a variance of 0, where a Gamma has no density.
    pooled = np.maximum(squares[repeated] / df[repeated], 1e-60)
    alpha = pm.Data("variance_df", df[repeated], dims=parts) / 2
    beta = alpha / sigma[pm.Data("variance_part", repeated, dims=parts)] ** 2
    pooled = pm.Data("variance_data", pooled, dims=parts)
    pm.Gamma("variance", alpha, beta, observed=pooled, dims=parts)
