"""From an `Estimate` of the thesis's model to the groups and notes that a fit stores.

`conditional.py` makes an estimate by the closed forms, and `joint.py` makes one from PyMC's draws.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.tasks.parts import MIN_SECONDS
from forerun.data.tasks.reader import SETTINGS, Trace
from forerun.inference.fits.draws import by_chain
from forerun.inference.fits.record import Record
from forerun.models.thesis import terms
from forerun.models.thesis.observations import Measurements

FAMILY = "thesis"
UNMODELLED = (
    "skewed times, differences between runs, the effect of busy slots on reads and writes, "
    "and variation in initialisation"
)
LEFT_OUT = {
    "conditional": "The conditional method fixes the knot, the GP's r and nugget, and which reads "
    f"were local, so it leaves out the uncertainty about them. It also leaves out {UNMODELLED}. "
    "Expect its intervals to be too narrow.",
    "joint": f"The thesis's likelihood leaves out {UNMODELLED}. "
    "Expect its intervals to be too narrow.",
}
UNMEASURED = {
    "conditional": "is taken to be nil, and intervals do not allow for it",
    "joint": "comes from the priors",
}


@dataclass(frozen=True)
class Estimate:
    """The arrays up to `knot` have a row for each draw. Rates are in seconds."""

    coefficient: Floats  # draw × term
    sigma: Floats  # draw × part
    amplitude: Floats
    r: Floats
    knot: Ints
    knot_probability: Floats
    p_local: Floats
    layout: xr.Dataset  # with the coordinates `chain` and `draw`
    label: Floats | None = None  # the one labelling that the draws are conditional on
    # From the PyMC model of a joint fit. They are added to the groups that every fit has.
    groups: Mapping[str, xr.Dataset] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def thesis_record(
    trace: Trace,
    fitted: Mapping[str, tuple[Measurements, Estimate]],
    settings: Mapping[str, Any],
    seed: int,
) -> Record:
    """`fitted` has each machine type. `settings` must name the `method`."""
    method = settings["method"]
    notes = [
        f"{name}: {note}" if len(fitted) > 1 else note
        for name, (measured, estimate) in fitted.items()
        for note in (*_gaps(measured, method), *estimate.notes)
    ]
    return Record(
        family=FAMILY,
        idatas={name: _tree(*pair) for name, pair in fitted.items()},
        settings={"likelihood": FAMILY, **settings},
        seed=seed,
        sources=trace.sources,
        notes=(*trace.notes, LEFT_OUT[method], *notes),
    )


def _gaps(measured: Measurements, method: str) -> list[str]:
    """A note on each thing that the trace cannot inform, or that contradicts the model."""
    notes, runs, reads = [], measured.runs, measured.reads
    unmeasured = UNMEASURED[method]
    if runs["machines"].nunique() == 1:
        notes.append(
            f"The trace has one cluster size (machines={runs['machines'].iloc[0]}). "
            f"The effect of size on the rates of reads and writes {unmeasured}."
        )
    if np.linalg.matrix_rank(terms.compute_rows(measured.inputs)) <= len(terms.INPUTS):
        notes.append(
            f"The trace does not vary each of {', '.join(terms.INPUTS)} independently. "
            f"The trend of compute speed in a direction that it misses {unmeasured}."
        )
    all_copies = reads["local"].isna() & (reads["machines"] <= reads["replication"])
    if ((reads["local"] == 1) | all_copies).all():
        notes.append("The trace's reads are local, so the time of a remote read is a guess.")
    elif (reads["local"] == 0).all():
        notes.append("The trace's reads are remote, so the time of a local read is a guess.")
    if runs["replication"].nunique() > 1:
        notes.append(
            "The trace has several values of replication. The thesis's writes do not depend on "
            f"it, and the knot's range is that of the commonest ({len(measured.knots)})."
        )
    if measured.init < 0:
        notes.append(
            "Tasks are shorter than the sum of their reads, compute and writes. "
            "Initialisation is taken to cost nothing, and forecasts will be too long."
        )
    return notes


def _tree(measured: Measurements, estimate: Estimate) -> xr.DataTree:
    locality = {"p_local": estimate.p_local, "label": estimate.label}
    groups = {
        "posterior": _posterior(estimate),
        "locality": xr.Dataset({k: ("read", v) for k, v in locality.items() if v is not None}),
        "constant_data": _constants(measured, estimate),
        "cells": _cells(measured, estimate.p_local if estimate.label is None else estimate.label),
    }
    for name, extra in estimate.groups.items():
        groups[name] = extra.assign(groups[name].data_vars) if name in groups else extra
    return xr.DataTree.from_dict(groups)


def _posterior(estimate: Estimate) -> xr.Dataset:
    like = estimate.layout
    return xr.Dataset(
        {
            "coefficient": by_chain(like, estimate.coefficient, "term"),
            "sigma": by_chain(like, estimate.sigma, "part"),
            "amplitude": by_chain(like, estimate.amplitude),
            "r": by_chain(like, estimate.r, "compute_input"),
            "knot": by_chain(like, estimate.knot),
        },
        {
            "term": terms.names(*terms.PARTS),
            "part": list(terms.PARTS),
            "compute_input": list(terms.INPUTS),
        },
    )


def _constants(measured: Measurements, estimate: Estimate) -> xr.Dataset:
    return xr.Dataset(
        {
            "run_settings": (("run", "name"), measured.runs.to_numpy()),
            "init": max(measured.init, MIN_SECONDS),
            "knot_probability": ("knot", estimate.knot_probability),
            "centre": ("compute_input", measured.centre),
            "inputs": (("node", "compute_input"), measured.inputs),
            "repeats": ("node", measured.repeats),
            "compute_mean": ("node", measured.compute_means),
        },
        {"name": list(SETTINGS), "knot": measured.knots, "compute_input": list(terms.INPUTS)},
    )


def _cells(measured: Measurements, local: Floats) -> xr.Dataset:
    """The number of events and their mean rate, by part, run and streaming."""
    sources = [measured.reads, measured.reads, measured.writes, measured.computes]
    shares: list[Floats | float] = [local, 1 - local, 1.0, 1.0]
    events = pd.concat(
        table[["run", "streamed", "rate"]].assign(part=part, count=share)
        for part, (table, share) in enumerate(zip(sources, shares, strict=True))
    )
    events["rate"] *= events["count"]
    cells = events.groupby(["part", "run", "streamed"]).sum().reset_index()
    cells = cells[cells["count"] > 0].astype({"streamed": int})
    cells["rate"] /= cells["count"]
    return xr.Dataset({name: ("cell", cells[name].to_numpy()) for name in cells})
