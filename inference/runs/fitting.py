"""From runs to the record of their fit."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pymc as pm
import xarray as xr

from forerun.data.errors import InputError
from forerun.data.runs.space import Space
from forerun.data.runs.table import Runs
from forerun.data.runs.ties import find_ties
from forerun.inference.fits.record import Record
from forerun.inference.runs.forecaster import tie_advice
from forerun.inference.runs.groups import with_groups
from forerun.inference.runs.stored import store_runs
from forerun.inference.sampling.nuts import Sampler, sample, sample_stats
from forerun.inference.seeds import stream
from forerun.models.priors import recorded
from forerun.models.runs.model import run_model
from forerun.models.runs.points import MAX_BLOCK, MAX_EXACT, Points, collapse
from forerun.models.runs.priors import RunPriors

FAMILY = "runs"
TARGET_ACCEPT = 0.95  # at 0.9, short tables that a power law fits closely often diverge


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
    """Fit a model to each resource. Without `groups`, it keeps only what forecasts need.

    `space` may be wider than the runs', as that of the candidates is in a learning loop.
    """
    # Settings that move together have slopes that do too, which a diagonal matrix cannot follow.
    nuts = {"target_accept": target_accept, "adaptation": "low_rank"}
    traces = {}
    for resource in runs.times():
        points = collapse(runs, space, resource)
        model = run_model(points, priors, keep_empty=True)
        trace = _trace(
            runs, space, resource, sample(model, sampler, seed, progress=progress, **nuts)
        )
        rng = stream(seed, "groups", resource)
        traces[resource] = with_groups(trace, model, rng) if groups else trace
    return _record(runs, points, priors, traces, asdict(sampler), seed)


def record_of_draws(
    runs: Runs,
    space: Space,
    priors: RunPriors,
    model: pm.Model,
    draws: xr.DataTree,
    settings: Mapping[str, Any],
    seed: int,
) -> Record:
    """The record of draws that a user made from the model of these runs, or from a variant."""
    if model["level"] not in model.free_RVs:
        raise InputError(
            "The model was changed to set 'level', but forecasts work the level out from the runs "
            "and would ignore the change. Use pm.sample_posterior_predictive on this model."
        )
    trace = with_groups(_trace(runs, space, "", draws), model, stream(seed, "groups", ""))
    return _record(runs, collapse(runs, space, ""), priors, {"": trace}, settings, seed)


def _trace(runs: Runs, space: Space, resource: str, draws: xr.DataTree) -> xr.DataTree:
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
    traces: Mapping[str, xr.DataTree],
    settings: Mapping[str, Any],
    seed: int,
) -> Record:
    notes = [tie_advice(tie) for tie in find_ties(points.space, points.x)]
    if len(points.y) > MAX_EXACT:
        notes.append(
            f"With over {MAX_EXACT} distinct settings, the parameters are learned from blocks of "
            f"up to {MAX_BLOCK}. Forecasts still use all the runs together."
        )
    return Record(
        family=FAMILY,
        traces=traces,
        settings={**settings, "priors": recorded(priors), "models_are": "resource"},
        seed=seed,
        sources=runs.sources,
        notes=(*runs.notes, *notes),
    )
