"""From NUTS draws of the task model to the ArviZ tree that a fit holds."""

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.tasks.parts import PARTS
from forerun.data.tasks.trace import PHASES, SETTINGS
from forerun.inference.parallel import batches
from forerun.inference.tasks.draw_back import Latents, draw_back
from forerun.inference.tasks.draws import parameters, select
from forerun.inference.tasks.events import EventModel
from forerun.models.tasks import terms
from forerun.models.tasks.observations import Observations

SAMPLED = (
    "shape",
    "contention",
    "run_sd",
    "setting_sd",
    "amplitude",
    "r",
    "miss",
    "scatter",
    "misfit_share",
)
# Caps that keep the fit file small however long the trace and the chains are.
MOST_EFFECT_DRAWS = 2_000
MOST_EFFECT_VALUES = 3_000_000
MOST_LOCALITY_DRAWS = 100
MOST_LOCALITY_VALUES = 10_000_000
EVENT_COLUMNS = {
    "run": np.int16,
    "task": np.int32,
    "host": np.int32,
    "part": np.int8,
    "streamed": np.int8,
    "volume": np.float32,
    "seconds": np.float32,
    "load": np.float32,
}


def assemble(observed: Observations, draws: xr.DataTree, rng: np.random.Generator) -> xr.DataTree:
    sampled = draws["posterior"].to_dataset()
    latents = draw_back(observed, sampled, rng)
    groups = {
        "posterior": _posterior(sampled, latents),
        "effects": _effects(sampled, latents),
        "locality": _locality(observed, sampled, latents, rng),
        "constant_data": _constants(observed, latents),
        "events": _events(observed.events),
    }
    if "sample_stats" in draws:
        groups["sample_stats"] = draws["sample_stats"].to_dataset()
    return xr.DataTree.from_dict(groups)


def _by_chain(sampled: xr.Dataset, values: Floats, *dims: str) -> tuple[tuple[str, ...], Floats]:
    return ("chain", "draw", *dims), values.reshape(sampled.sizes["chain"], -1, *values.shape[1:])


def _thin(sampled: xr.Dataset, most: int) -> tuple[xr.Dataset, Ints]:
    """At most this many evenly spaced draws, and their rows among the flattened draws."""
    chains, draws = sampled.sizes["chain"], sampled.sizes["draw"]
    kept = np.arange(0, draws, -(-draws // max(1, most // chains)))
    return sampled.isel(draw=kept), (draws * np.arange(chains)[:, None] + kept).ravel()


def _posterior(sampled: xr.Dataset, latents: Latents) -> xr.Dataset:
    listed = terms.TREND + terms.SLOPES
    order = np.argsort([term.part for term in listed], kind="stable")
    coefficients = np.concatenate([latents.trend, parameters(sampled).slope], axis=1)[:, order]
    return (
        sampled[list(SAMPLED)]
        .assign(
            length_scale=(2 * sampled["r"]) ** -0.5,
            knot=_by_chain(sampled, latents.knot.astype(np.int64)),
            coefficient=_by_chain(sampled, coefficients, "term"),
        )
        .assign_coords(term=[listed[i].name for i in order])
    )


def _effects(sampled: xr.Dataset, latents: Latents) -> xr.Dataset:
    dims = {"surface": "node", "setting_effect": "setting", "run_rate": "run"}
    size = sum(getattr(latents, name)[0].size for name in dims)
    kept, rows = _thin(sampled, min(MOST_EFFECT_DRAWS, max(400, MOST_EFFECT_VALUES // size)))
    return xr.Dataset(
        {
            name: _by_chain(kept, getattr(latents, name)[rows].astype(np.float32), "part", dim)
            for name, dim in dims.items()
        },
        coords={"chain": kept["chain"], "draw": kept["draw"], "part": list(PARTS)},
    )


def _locality(
    observed: Observations, sampled: xr.Dataset, latents: Latents, rng: np.random.Generator
) -> xr.Dataset:
    reads = observed.events[observed.events["phase"] == "read"]
    kept, rows = _thin(sampled, min(MOST_LOCALITY_DRAWS, MOST_LOCALITY_VALUES // len(reads)))
    model = EventModel(
        select(parameters(sampled), rows), latents.run_rate[rows], observed.runs, observed.centre
    )
    local = np.empty((len(rows), len(reads)), np.int8)
    p_local = np.empty(len(reads), np.float32)
    for batch in batches(len(reads), 10_000):
        chance = model.p_local(reads.iloc[batch])
        local[:, batch] = rng.random(chance.shape) < chance
        p_local[batch] = chance.mean(axis=0)
    return xr.Dataset(
        {"local": _by_chain(kept, local, "read"), "p_local": ("read", p_local)},  # type: ignore[arg-type]
        coords={
            "chain": kept["chain"],
            "draw": kept["draw"],
            "read": np.arange(len(reads), dtype=np.int32),
        },
    )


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


def _events(events: pd.DataFrame) -> xr.Dataset:
    columns = {name: ("event", events[name].to_numpy(kind)) for name, kind in EVENT_COLUMNS.items()}
    phase = ("event", events["phase"].cat.codes.to_numpy(np.int8), {"meanings": " ".join(PHASES)})
    return xr.Dataset({**columns, "phase": phase})
