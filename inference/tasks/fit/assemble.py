"""From NUTS draws of the task model to the ArviZ tree that a fit holds."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.tasks.parts import PARTS
from forerun.data.tasks.trace import SETTINGS
from forerun.inference.fits.trees import by_chain, log_priors, select, thin
from forerun.inference.parallel import batches
from forerun.inference.sampling.nuts import sample_stats
from forerun.inference.tasks.draws import parameters
from forerun.inference.tasks.events import EventModel
from forerun.inference.tasks.fit.draw_back import Latents, draw_back
from forerun.inference.tasks.prior_draws import distributions, draw_prior, prior_events
from forerun.inference.tasks.stored_events import PHASE_NAMES, phase_of, store_events
from forerun.models.tasks import terms
from forerun.models.tasks.observations import Observations

SAMPLED = (
    "shape",
    "contention",
    "scatter",
    "misfit_share",
    "disturbance",
    "run_sd",
    "setting_sd",
    "amplitude",
    "r",
    "miss",
)
# Caps that keep the fit file small however long the trace and the chains are.
MOST_EFFECT_DRAWS = 2_000
MOST_EFFECT_VALUES = 3_000_000
MOST_LOCALITY_DRAWS = 100
MOST_LOCALITY_VALUES = 10_000_000
MOST_POINTWISE_EVENTS = 400
MOST_POINTWISE_VALUES = 1_600_000
SPREAD_PRIOR_TASKS = 4  # the prior on `task_spread` is worth this many tasks with a spread of 1


def assemble(observed: Observations, draws: xr.DataTree, rng: np.random.Generator) -> xr.DataTree:
    sampled = draws["posterior"].to_dataset()
    latents = draw_back(observed, sampled, rng)
    runs = observed.runs[list(SETTINGS)]
    model = EventModel(parameters(sampled), latents.run_rate, runs, observed.centre)
    posterior = _posterior(sampled, latents)
    posterior["task_spread"] = by_chain(sampled, _task_spread(observed, model, rng))
    prior = draw_prior(observed, posterior, rng)
    prior_model = prior_events(prior, runs, observed.centre, rng)
    groups = {
        "posterior": posterior,
        "sample_stats": sample_stats(draws),
        "prior": prior,
        "log_prior": log_priors(distributions(observed.priors), posterior),
        **pointwise(observed.events, sampled, model, rng, (prior, prior_model)),
        "effects": _effects(sampled, latents),
        "locality": _locality(observed, sampled, model, rng),
        "constant_data": _constants(observed, latents),
        "events": store_events(observed.events),
    }
    return xr.DataTree.from_dict(groups)


def _posterior(sampled: xr.Dataset, latents: Latents) -> xr.Dataset:
    names = [term.name for term in terms.TREND + terms.SLOPES]
    values = np.concatenate([latents.trend, parameters(sampled).slope], axis=1)
    coefficient = by_chain(sampled, values, "term").assign_coords(term=names)
    return sampled[list(SAMPLED)].assign(
        length_scale=(2 * sampled["r"]) ** -0.5,
        knot=by_chain(sampled, latents.knot.astype(np.int64)),
        coefficient=coefficient.sel(term=[term.name for term in terms.ALL]),
    )


def _task_spread(observed: Observations, model: EventModel, rng: np.random.Generator) -> Any:
    """How much more whole tasks vary than independent events would make them.

    A slow moment slows a run of events, so the ratio is usually above 1. It is drawn from its
    conjugate posterior given the tasks' residuals, and does not feed back into the events' model.
    """
    tasks = model.thinned(10).task_moments(observed.events)
    squares = ((tasks["seconds"] - tasks["mean"]) ** 2 / tasks["variance"]).sum()
    freedom = SPREAD_PRIOR_TASKS + len(tasks) - len(observed.runs) / 2  # run effects take some
    return np.sqrt((SPREAD_PRIOR_TASKS + squares) / rng.chisquare(freedom, len(model.run_rate)))


def pointwise(
    events: pd.DataFrame,
    sampled: xr.Dataset,
    model: EventModel,
    rng: np.random.Generator,
    prior: tuple[xr.Dataset, EventModel],
) -> dict[str, xr.Dataset]:
    """ArviZ's groups for single events, on a subsample that depends only on the trace."""
    draws = sampled.sizes["chain"] * sampled.sizes["draw"]
    each = max(10, min(MOST_POINTWISE_EVENTS, MOST_POINTWISE_VALUES // draws) // len(PHASE_NAMES))
    phases = phase_of(events)
    of_phase = [np.flatnonzero(phases == phase) for phase in PHASE_NAMES]
    rows = np.concatenate(
        [r[np.unique(np.linspace(0, len(r) - 1, each, dtype=int))] for r in of_phase]
    )
    some = events.iloc[rows]
    coords = {"event": rows, "phase": ("event", phases[rows])}

    def group(array: xr.DataArray) -> xr.Dataset:
        return xr.Dataset({"log_seconds": array.astype(np.float32)}, coords)

    return {
        "observed_data": group(xr.DataArray(np.log(some["seconds"].to_numpy()), dims="event")),
        "log_likelihood": group(by_chain(sampled, model.log_likelihood(some), "event")),
        "posterior_predictive": group(
            by_chain(sampled, np.log(model.replicate(some, rng)), "event")
        ),
        "prior_predictive": group(
            by_chain(prior[0], np.log(prior[1].replicate(some, rng)), "event")
        ),
    }


def _effects(sampled: xr.Dataset, latents: Latents) -> xr.Dataset:
    dims = {"surface": "node", "setting_effect": "setting", "run_rate": "run"}
    size = sum(getattr(latents, name)[0].size for name in dims)
    kept, rows = thin(sampled, min(MOST_EFFECT_DRAWS, max(400, MOST_EFFECT_VALUES // size)))
    effects = {
        name: by_chain(kept, getattr(latents, name)[rows].astype(np.float32), "part", dim)
        for name, dim in dims.items()
    }
    effects["run_scale"] = by_chain(kept, latents.run_scale[rows].astype(np.float32), "run")
    return xr.Dataset(effects, {"part": list(PARTS)})


def _locality(
    observed: Observations, sampled: xr.Dataset, model: EventModel, rng: np.random.Generator
) -> xr.Dataset:
    reads = observed.events[observed.events["phase"] == "read"]
    kept, rows = thin(sampled, min(MOST_LOCALITY_DRAWS, MOST_LOCALITY_VALUES // len(reads)))
    model = EventModel(select(model.p, rows), model.run_rate[rows], model.runs, model.centre)
    p_local = reads["local"].to_numpy(np.float32, copy=True)
    local = np.tile(p_local == 1, (len(rows), 1)).astype(np.int8)
    unknown = np.flatnonzero(np.isnan(p_local))
    for batch in batches(len(unknown), 10_000):
        chance = model.p_local(reads.iloc[unknown[batch]])
        local[:, unknown[batch]] = rng.random(chance.shape) < chance
        p_local[unknown[batch]] = chance.mean(axis=0)
    return xr.Dataset({"local": by_chain(kept, local, "read"), "p_local": ("read", p_local)})


def _constants(observed: Observations, latents: Latents) -> xr.Dataset:
    runs = observed.runs
    return xr.Dataset(
        {
            "run_settings": (("run", "name"), runs[list(SETTINGS)].to_numpy()),
            "setting_of_run": ("run", runs["setting"].to_numpy()),
            "centre": ("name", [observed.centre[name] for name in SETTINGS]),
            "nodes": (("part", "node", "input"), observed.nodes),
            "knot_probability": ("knot", latents.knot_probability.mean(axis=0)),
            "load_measured": bool(observed.events["busy"].notna().any()),
        },
        coords={"name": list(SETTINGS), "part": list(PARTS), "knot": observed.knots.astype(int)},
    )
