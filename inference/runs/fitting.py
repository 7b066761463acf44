"""Fitting whole runs: sampling each resource's model, and building the record with its groups."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.data.runs.reader import Runs
from forerun.data.runs.space import Space, find_collinearities
from forerun.inference.fits.draws import by_chain, select
from forerun.inference.fits.record import Record
from forerun.inference.parallel import batches
from forerun.inference.runs.posterior import (
    BATCH_VALUES,
    imputed,
    parameters,
    store_runs,
    stored_constants,
    stored_points,
)
from forerun.inference.runs.validation import log_density
from forerun.inference.sampling import predictive
from forerun.inference.sampling.nuts import Sampled, Sampler, sample, sample_stats
from forerun.inference.seeds import stream
from forerun.models.priors import recorded
from forerun.models.runs import process
from forerun.models.runs.distribution import from_standard
from forerun.models.runs.model import run_model
from forerun.models.runs.observations import MAX_BLOCK, MAX_EXACT, Points, collapse, random_blocks
from forerun.models.runs.priors import RunPriors

FAMILY = "runs"
TARGET_ACCEPT = 0.95  # at 0.9, short tables that a power law fits closely often diverge

MAX_BLOCKS = 5  # a fit stores the pointwise groups only for the points of this many blocks
OBSERVED = "log_seconds"
# `excess` is not among these, since its prior is only a device for integrating over it.
PARAMETERS = (
    *("noise", "amplitude", "floor_odds", "category_sd", "slope", "level"),
    *("typical_length", "length_spread", "length_offset"),
)
LOG_LIKELIHOOD_NOTE = (
    "Each point is conditioned on the others, as az.loo needs. These terms do not add up to the "
    "joint log likelihood, which az.psense needs and pm.compute_log_likelihood gives."
)


def run_models(
    runs: Runs, space: Space, priors: RunPriors, *, keep_empty: bool = True
) -> dict[str, pm.Model]:
    """A model for each resource. `space` may be wider than the runs', as in a learning loop."""
    return {
        resource: run_model(collapse(runs, space, resource), priors, keep_empty=keep_empty)
        for resource in runs.times()
    }


def draw_posterior(
    model: pm.Model,
    sampler: Sampler,
    seed: int,
    progress: bool = False,
    target_accept: float = TARGET_ACCEPT,
) -> xr.DataTree:
    # Settings that move together have slopes that do too, which a diagonal matrix cannot follow.
    return sample(
        model, sampler, seed, progress=progress, target_accept=target_accept, adaptation="low_rank"
    )


def run_record(
    runs: Runs,
    space: Space,
    priors: RunPriors,
    sampled: Sampled,
    settings: Mapping[str, Any],
    seed: int,
    *,
    groups: bool = True,
) -> Record:
    """The record of each resource's draws. Without `groups`, it keeps only what forecasts need."""
    idatas = {}
    for resource, (model, draws) in sampled.items():
        if model["level"] not in model.free_RVs:
            raise InputError(
                "The model was changed to set 'level', but forecasts work the level out from the "
                "runs and would ignore the change. Use pm.sample_posterior_predictive on it."
            )
        idata, rng = _idata(runs, space, resource, draws), stream(seed, "groups", resource)
        idatas[resource] = with_groups(idata, model, rng) if groups else idata
    return _record(runs, collapse(runs, space, resource), priors, idatas, settings, seed)


def sample_runs(
    runs: Runs,
    space: Space,
    priors: RunPriors,
    sampler: Sampler,
    seed: int,
    *,
    progress: bool = False,
    target_accept: float = TARGET_ACCEPT,
    groups: bool = True,
) -> Record:
    """The three steps above, for the learning loop, which has its runs at hand."""
    sampled = {
        resource: (model, draw_posterior(model, sampler, seed, progress, target_accept))
        for resource, model in run_models(runs, space, priors).items()
    }
    return run_record(runs, space, priors, sampled, asdict(sampler), seed, groups=groups)


def _idata(runs: Runs, space: Space, resource: str, draws: xr.DataTree) -> xr.DataTree:
    posterior = draws["posterior"].to_dataset().drop_attrs()
    empty = [dim for dim, size in posterior.sizes.items() if not size]
    groups = {"posterior": posterior.drop_dims(empty), "runs": store_runs(runs, space, resource)}
    if (stats := sample_stats(draws)) is not None:
        groups["sample_stats"] = stats
    return xr.DataTree.from_dict(groups)


def _record(
    runs: Runs,
    points: Points,
    priors: RunPriors,
    idatas: Mapping[str, xr.DataTree],
    settings: Mapping[str, Any],
    seed: int,
) -> Record:
    notes = [relation.advice for relation in find_collinearities(points.space, points.x)]
    if len(points.y) > MAX_EXACT:
        notes.append(
            f"With over {MAX_EXACT} distinct settings, the parameters are learned from blocks of "
            f"up to {MAX_BLOCK}. Forecasts still use all the runs together."
        )
    return Record(
        family=FAMILY,
        idatas=idatas,
        settings={**settings, "priors": recorded(priors), "models_are": "resource"},
        seed=seed,
        sources=runs.sources,
        notes=(*runs.notes, *notes),
    )


def with_groups(idata: xr.DataTree, model: pm.Model, rng: np.random.Generator) -> xr.DataTree:
    """Add the prior, predictive and likelihood groups. `model` is the graph that was sampled."""
    posterior, points = idata["posterior"].to_dataset(), stored_points(idata)
    free = [rv.name for rv in model.free_RVs if rv.name in PARAMETERS and rv.name in posterior]
    derived = [name for name in ["length_scale"] if name in posterior]
    prior = predictive.prior_draws(model, [*free, *derived], rng)

    kept = np.unique(random_blocks(len(points.y)).members[:MAX_BLOCKS])
    mean, variance = _left_out(idata, points, MAX_BLOCKS)
    replicated = rng.normal(mean, np.sqrt(variance))
    about = {"repeats": points.count.astype(int), "timed_out": points.censored}
    constants = xr.Dataset({name: ("point", values) for name, values in about.items()})
    observed = xr.Dataset({OBSERVED: ("point", points.y + points.level)})
    groups = {
        "prior": prior,
        "log_prior": predictive.log_densities(model, free, posterior),
        "prior_predictive": _prior_predictive(model, prior, rng).isel(point=kept),
        "observed_data": observed.isel(point=kept).assign_coords(point=kept),
        "constant_data": predictive.constant_data(model).merge(constants),
        "log_likelihood": _pointwise(posterior, log_density(points, mean, variance), kept),
        "posterior_predictive": _pointwise(posterior, replicated, kept),
    }
    groups["constant_data"].coords["point"] = np.arange(len(points.y))
    groups["log_likelihood"][OBSERVED].attrs["note"] = LOG_LIKELIHOOD_NOTE
    return xr.DataTree.from_dict(
        {name: node.to_dataset() for name, node in idata.children.items()} | groups
    )


def log_likelihood(idata: xr.DataTree) -> xr.Dataset:
    """The log likelihood of every point, given the other points of its block."""
    points = stored_points(idata)
    density = log_density(points, *_left_out(idata, points, None))
    return _pointwise(idata["posterior"].to_dataset(), density, np.arange(len(points.y)))


def _pointwise(posterior: xr.Dataset, values: Floats, kept: Ints) -> xr.Dataset:
    return xr.Dataset({OBSERVED: by_chain(posterior, values[:, kept], "point")}, {"point": kept})


def _prior_predictive(model: pm.Model, prior: xr.Dataset, rng: np.random.Generator) -> xr.Dataset:
    """PyTensor cannot vectorise the observed variable, but can the function behind its draws."""
    node, normal = model[OBSERVED].owner, pt.dmatrix("normal")
    draw = from_standard(normal, *node.op.dist_params(node)[:4])
    shape = 1, prior.sizes["draw"], len(model.coords["block"]), len(model.coords["member"])
    draws = prior.assign(normal=(("chain", "draw", "block", "member"), rng.standard_normal(shape)))
    return predictive.evaluate(model, {OBSERVED: draw}, draws, rng, inputs=[normal])


def _left_out(idata: xr.DataTree, points: Points, blocks: int | None) -> tuple[Floats, Floats]:
    """Each point's mean and variance given the rest of its block, as draw × point.

    With precision Q and residuals r, they are y − (Qr)ᵢ / Qᵢᵢ and 1 / Qᵢᵢ. The level is integrated
    out, which steadies the importance weights. Points beyond the first `blocks` blocks get NaN.
    """
    constants, is_category = stored_constants(idata), points.space.is_category
    all_draws = parameters(idata["posterior"].to_dataset(), is_category)
    y = imputed(points, all_draws)
    mean, variance = np.full((2, *y.shape), np.nan)
    for block in map(np.unique, random_blocks(len(points.y)).members[:blocks]):
        x = points.x[block]
        gaps = process.squared_gaps(x, x, is_category, constants.category_gap)
        for draws in batches(len(y), BATCH_VALUES // len(block) ** 2):
            params = select(all_draws, draws)
            cov = process.covariance(params, gaps, is_category, constants.level_variance)
            noise = params.noise[:, None] ** 2 / points.count[block] + process.JITTER
            precision = np.linalg.inv(cov + noise[:, None] * np.eye(len(block)))
            residual = y[draws, block] - process.mean(params, x, is_category)
            variance[draws, block] = 1 / precision.diagonal(axis1=1, axis2=2)
            error = (precision @ residual[..., None])[..., 0] * variance[draws, block]
            mean[draws, block] = points.level + y[draws, block] - error
    return mean, variance
