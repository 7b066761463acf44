"""Fitting whole runs: sampling each outcome's model, and building the record with its groups."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, quoted
from forerun.data.runs.reader import Runs
from forerun.data.runs.space import Space, find_collinearities
from forerun.inference.fits.draws import as_nuisance, by_chain
from forerun.inference.fits.record import Record
from forerun.inference.parallel import batches
from forerun.inference.runs.cells import MAX_CELLS, cells
from forerun.inference.runs.predictive import Predictive
from forerun.inference.runs.stored import store_runs
from forerun.inference.runs.surface import BATCH_VALUES, Moments, Process, Surface
from forerun.inference.sampling import predictive
from forerun.inference.sampling.nuts import Sampled, Sampler, sample, sample_stats
from forerun.inference.seeds import stream
from forerun.models.priors import recorded
from forerun.models.runs.distribution import from_standard
from forerun.models.runs.model import run_model
from forerun.models.runs.observations import (
    MAX_BLOCK,
    MAX_EXACT,
    MEMORY,
    Points,
    collapse,
    memory_runs,
    random_blocks,
    sampled_points,
)
from forerun.models.runs.priors import RunPriors

FAMILY = "runs"
TARGET_ACCEPT = 0.95  # at 0.9, short tables that the curve fits closely often diverge
# Chains start by doubting every point. Otherwise one can get stuck bending the GP to an outlier.
INITIAL = {"noise_factor_log__": 5.0}

MAX_BLOCKS = 6  # a fit stores the pointwise groups only for the points of this many blocks
OBSERVED = "log_seconds"
# The free variables that are only devices, for heavy tails, timeouts and pooling.
AUXILIARY = ("noise_factor", "excess", "floor_offset", "bend_offset")
LOG_LIKELIHOOD_NOTE = (
    "Each point is conditioned on the others, as az.loo needs. These terms do not add up to the "
    "joint log likelihood, which az.psense needs and pm.compute_log_likelihood gives."
)


def outcomes(runs: Runs, space: Space) -> dict[str, tuple[Runs, Space]]:
    """What each model describes: the time or each of its resources, and any peak memory."""
    found = dict.fromkeys(runs.times(), (runs, space))
    if runs.roles.memory:
        peaks = memory_runs(runs)
        if peaks.results["timed_out"].all():
            raise InputError(
                f"{', '.join(runs.sources)}: no finished run has its peak memory in "
                f"{quoted(runs.roles.memory)}. At least one must."
            )
        found[MEMORY] = peaks, Space.of(peaks.settings, runs.roles.by)
    return found


def run_models(
    runs: Runs, space: Space, priors: RunPriors, *, keep_empty: bool = True
) -> dict[str, pm.Model]:
    """A model for each outcome. `space` may be wider than the runs', as in a learning loop."""
    return {
        name: run_model(sampled_points(collapse(*described, name)), priors, keep_empty=keep_empty)
        for name, described in outcomes(runs, space).items()
    }


def draw_posterior(
    model: pm.Model,
    sampler: Sampler,
    seed: int,
    progress: bool = False,
    target_accept: float = TARGET_ACCEPT,
) -> xr.DataTree:
    # Settings that move together have slopes that do too, which a diagonal matrix cannot follow.
    options = {"target_accept": target_accept, "adaptation": "low_rank"}
    return sample(model, sampler, seed, progress=progress, initial=INITIAL, **options)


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
    """The record of each outcome's draws. Without `groups`, it keeps only what forecasts need."""
    idatas: dict[str, xr.DataTree] = {}
    notes: list[str] = []
    for name, (its_runs, its_space) in outcomes(runs, space).items():
        model, draws = sampled[name]
        if model["level"] not in model.free_RVs:
            raise InputError(
                "The model was changed to set 'level', but forecasts work the level out from the "
                "runs and would ignore the change. Use pm.sample_posterior_predictive on it."
            )
        points = collapse(its_runs, its_space, name)
        seen = sampled_points(points)
        idata = bare_idata(its_runs, seen, name, draws)
        if groups:
            idata = with_groups(idata, model, stream(seed, "groups", name))
        if len(seen.y) < len(points.y) and points.space.axes:
            idata["cells"] = xr.DataTree(cells(idata, points))
        idatas[name], notes = idata, notes or _notes(points, seen)
    return Record(
        family=FAMILY,
        idatas=idatas,
        settings={**settings, "priors": recorded(priors), "models_are": "resource"},
        seed=seed,
        sources=runs.sources,
        notes=(*runs.notes, *notes),
    )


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
        name: (model, draw_posterior(model, sampler, seed, progress, target_accept))
        for name, model in run_models(runs, space, priors).items()
    }
    return run_record(runs, space, priors, sampled, asdict(sampler), seed, groups=groups)


def bare_idata(runs: Runs, points: Points, name: str, draws: xr.DataTree) -> xr.DataTree:
    """The groups that a `Surface` needs, and the sampler's statistics."""
    posterior = draws["posterior"].to_dataset().drop_attrs()
    posterior = posterior.drop_dims([dim for dim, size in posterior.sizes.items() if not size])
    for variable, values in posterior.items():
        # A constant, such as the floor of a single setting, has no R-hat.
        if variable in AUXILIARY or ("floor" in str(variable) and not values.any()):
            posterior[variable] = as_nuisance(values)
    groups = {"posterior": posterior, "runs": store_runs(runs, points, name)}
    if (stats := sample_stats(draws)) is not None:
        groups["sample_stats"] = stats
    return xr.DataTree.from_dict(groups)


def _notes(points: Points, seen: Points) -> list[str]:
    notes = [relation.advice for relation in find_collinearities(points.space, points.x)]
    if len(seen.y) < len(points.y):
        merged = f", averaged into about {MAX_CELLS:,} cells" if len(points.y) > MAX_CELLS else ""
        notes.append(
            f"The parameters are learned from {len(seen.y):,} of the {len(points.y):,} distinct "
            f"settings, in blocks of up to {MAX_BLOCK}. Forecasts use all the runs{merged}."
        )
    elif len(points.y) > MAX_EXACT and np.bincount(points.program).max() > MAX_BLOCK:
        notes.append(
            f"With over {MAX_EXACT} distinct settings, the parameters are learned from blocks of "
            f"up to {MAX_BLOCK}. Forecasts still use all the runs together."
        )
    return notes


def with_groups(idata: xr.DataTree, model: pm.Model, rng: np.random.Generator) -> xr.DataTree:
    """Add the prior, predictive and likelihood groups. `model` is the graph that was sampled."""
    posterior = idata["posterior"].to_dataset()
    free = [rv.name for rv in model.free_RVs if rv.name in posterior]
    auxiliary = [name for name in free if name in AUXILIARY]
    derived = [value.name for value in model.deterministics if value.name in posterior]
    prior = predictive.prior_draws(model, [*free, *derived], rng)

    surface = Surface(idata, posterior.sizes["chain"] * posterior.sizes["draw"])
    points, (kept, left_out) = surface.points, _left_out(surface, MAX_BLOCKS)
    density = left_out.log_density(points.y[kept], points.censored[kept])
    about = {"repeats": points.count.astype(int), "timed_out": points.censored}
    constants = xr.Dataset({name: ("point", values) for name, values in about.items()})
    name = _observed_name(surface)
    groups = {
        "prior": prior.drop_vars([*auxiliary, "point"]),
        "log_prior": predictive.log_densities(
            model, [n for n in free if n not in auxiliary], posterior
        ),
        "prior_predictive": _prior_predictive(model, name, prior, rng).isel(point=kept),
        "observed_data": xr.Dataset({name: ("point", points.y[kept])}, {"point": kept}),
        "constant_data": predictive.constant_data(model).merge(constants),
        "log_likelihood": _pointwise(posterior, name, density, kept),
        "posterior_predictive": _pointwise(posterior, name, left_out.replicate(rng), kept),
    }
    groups["constant_data"].coords["point"] = np.arange(len(points.y))
    groups["log_likelihood"][name].attrs["note"] = LOG_LIKELIHOOD_NOTE
    return xr.DataTree.from_dict(
        {name: node.to_dataset() for name, node in idata.children.items()} | groups
    )


def log_likelihood(idata: xr.DataTree) -> xr.Dataset:
    """The log likelihood of every point that was sampled, given the other points of its block."""
    posterior = idata["posterior"].to_dataset()
    surface = Surface(idata, posterior.sizes["chain"] * posterior.sizes["draw"], sampled_only=True)
    kept, left_out = _left_out(surface, None)
    density = left_out.log_density(surface.points.y, surface.points.censored)
    return _pointwise(posterior, _observed_name(surface), density, kept)


def _observed_name(surface: Surface) -> str:
    return "log_bytes" if surface.resource == MEMORY else OBSERVED


def _pointwise(posterior: xr.Dataset, name: str, values: Floats, kept: Ints) -> xr.Dataset:
    return xr.Dataset({name: by_chain(posterior, values, "point")}, {"point": kept})


def _prior_predictive(
    model: pm.Model, name: str, prior: xr.Dataset, rng: np.random.Generator
) -> xr.Dataset:
    """PyTensor cannot vectorise the observed variable, but can the function behind its draws."""
    node, normal = model[OBSERVED].owner, pt.dmatrix("normal")
    draw = from_standard(normal, *node.op.dist_params(node)[:4])
    shape = 1, prior.sizes["draw"], len(model.coords["block"]), len(model.coords["member"])
    draws = prior.assign(normal=(("chain", "draw", "block", "member"), rng.standard_normal(shape)))
    drawn = predictive.evaluate(model, {OBSERVED: draw}, draws, rng, inputs=[normal])
    return drawn.rename({OBSERVED: name})


def _left_out(surface: Surface, blocks: int | None) -> tuple[Ints, Predictive]:
    """The points of the first `blocks` blocks, and each one's forecast from the rest of its block.

    The level and the point's noise factor are integrated out, which steadies importance weights.
    The draws are in the order of the posterior.
    """
    points = surface.points
    members = random_blocks(points.program).members[:blocks]
    moments = np.empty((3, surface.size, len(points.y)))
    for block in map(np.unique, members):
        for draws in batches(surface.size, BATCH_VALUES // len(block) ** 2):
            process = Process(surface, int(points.program[block[0]]), block, draws)
            moments[:, surface.draw_indices[draws, None], block] = process.left_out()
    kept = np.unique(members)
    nu = surface.constants.noise_nu
    return kept, Predictive.of(Moments(*moments[..., kept]), nu, points.count[kept])
