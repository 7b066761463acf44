"""From runs to the record of their fit."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from forerun.data.runs.space import Space
from forerun.data.runs.table import Runs
from forerun.data.runs.ties import find_ties
from forerun.inference.fits.record import Record
from forerun.inference.fits.trees import entries
from forerun.inference.runs.forecaster import tie_advice
from forerun.inference.runs.stored import store_runs
from forerun.inference.sampling.nuts import Sampler, sample, sample_stats
from forerun.models.runs.graph import run_graph
from forerun.models.runs.likelihood import BLOCK, MOST_EXACT
from forerun.models.runs.points import Points, collapse
from forerun.models.runs.priors import RunPriors

FAMILY = "runs"
SCALARS = ("noise", "amplitude", "floor_odds", "category_sd", "typical_length")
TARGET_ACCEPT = 0.95  # at 0.9, short tables that a power law fits closely often diverge


def sample_runs(
    runs: Runs,
    space: Space,
    priors: RunPriors,
    sampler: Sampler,
    seed: int,
    *,
    progress: bool,
    target_accept: float = TARGET_ACCEPT,
) -> Record:
    """`space` may be wider than the runs', as that of the candidates is in a learning loop."""
    # Settings that move together have slopes that do too, which a diagonal matrix cannot follow.
    nuts = {"target_accept": target_accept, "adaptation": "low_rank"}

    def draw(points: Points) -> xr.DataTree:
        return sample(run_graph(points, priors), sampler, seed, progress=progress, **nuts)

    return run_record(runs, space, priors, draw, asdict(sampler), seed)


def run_record(
    runs: Runs,
    space: Space,
    priors: RunPriors,
    draw: Callable[[Points], xr.DataTree],
    settings: Mapping[str, Any],
    seed: int,
) -> Record:
    """The record of each resource's model, with NUTS draws from `draw`."""
    traces = {}
    for model in runs.times():
        points = collapse(runs, space, model)
        draws = draw(points)
        traces[model] = xr.DataTree.from_dict(
            {
                "posterior": _posterior(draws["posterior"].to_dataset(), points, priors),
                "sample_stats": sample_stats(draws),
                "runs": store_runs(runs, space, model),
            }
        )
    return Record(
        family=FAMILY,
        traces=traces,
        settings={**settings, "priors": asdict(priors), "models_are": "resource"},
        seed=seed,
        sources=runs.sources,
        notes=(*runs.notes, *_notes(runs, points)),
    )


def _posterior(sampled: xr.Dataset, points: Points, priors: RunPriors) -> xr.Dataset:
    """The draws without the graph's spare entries."""
    posterior, space = sampled[list(SCALARS)], points.space
    if space.axes:
        offset = entries(sampled["length_offset"], "setting", space.names)
        posterior["length_scale"] = sampled["typical_length"] * np.exp(
            priors.length_spread * offset
        )
    if not space.is_category.all():
        posterior["slope"] = entries(sampled["slope"], "number", space.names)[
            ..., ~space.is_category
        ]
    if timeouts := int(points.censored.sum()):
        posterior["excess"] = entries(sampled["excess"], "timeout", range(timeouts))
    return posterior


def _notes(runs: Runs, points: Points) -> list[str]:
    notes = [tie_advice(tie) for tie in find_ties(points.space, points.x)]
    if len(points.y) > MOST_EXACT:
        notes.append(
            f"With over {MOST_EXACT} distinct settings, the parameters are learned from blocks of "
            f"up to {BLOCK}. Forecasts still use all the runs together."
        )
    return notes
