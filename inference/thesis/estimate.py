"""What both ways of fitting the thesis's model find, and the record that holds it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.tasks.parts import SHORTEST_SECONDS
from forerun.data.tasks.trace import SETTINGS, Trace
from forerun.inference.fits.record import Record
from forerun.inference.fits.trees import by_chain
from forerun.inference.thesis.notes import LEFT_OUT, gaps
from forerun.models.thesis import terms
from forerun.models.thesis.measurements import Measurements

FAMILY = "thesis"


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
    chains: int
    label: Floats | None = None  # the one labelling that the draws are conditional on
    sample_stats: xr.Dataset | None = None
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
        for note in (*gaps(measured, method), *estimate.notes)
    ]
    return Record(
        family=FAMILY,
        traces={name: _tree(*own) for name, own in fitted.items()},
        settings={"likelihood": FAMILY, **settings},
        seed=seed,
        sources=trace.sources,
        notes=(*trace.notes, LEFT_OUT[method], *notes),
    )


def _tree(measured: Measurements, estimate: Estimate) -> xr.DataTree:
    locality = {"p_local": estimate.p_local, "label": estimate.label}
    groups = {
        "posterior": _posterior(estimate),
        "sample_stats": estimate.sample_stats,
        "locality": xr.Dataset({k: ("read", v) for k, v in locality.items() if v is not None}),
        "constant_data": _constants(measured, estimate),
        "cells": _cells(measured, estimate.p_local if estimate.label is None else estimate.label),
    }
    return xr.DataTree.from_dict({k: v for k, v in groups.items() if v is not None})


def _posterior(estimate: Estimate) -> xr.Dataset:
    draws = len(estimate.knot) // estimate.chains
    like = xr.Dataset(coords={"chain": np.arange(estimate.chains), "draw": np.arange(draws)})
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
            "init": max(measured.init, SHORTEST_SECONDS),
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
        own[["run", "streamed", "rate"]].assign(part=part, count=share)
        for part, (own, share) in enumerate(zip(sources, shares, strict=True))
    )
    events["rate"] *= events["count"]
    cells = events.groupby(["part", "run", "streamed"]).sum().reset_index()
    cells = cells[cells["count"] > 0].astype({"streamed": int})
    cells["rate"] /= cells["count"]
    return xr.Dataset({name: ("cell", cells[name].to_numpy()) for name in cells})
