"""Bringing a fit from an earlier format up to the current one, as it is loaded.

A step takes one model's tree from a format to the next, and changes it in place. It may add to
the tree but never takes from it. It must spell out the constants that its format was written
with, since the current ones may differ.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.errors import warn
from forerun.inference.fits.record import Record
from forerun.inference.runs.stored import stored_runs
from forerun.models.runs.observations import collapse

FORMAT_VERSION = 2


def _tasks_from_1(idata: xr.DataTree) -> None:
    """Format 2 stores the cluster GPs' fixed r, the GPs' jitter and the bound on a run's noise.

    It also has stalls, tiles that are stored together, and a load for each resource. The earlier
    model is the case without the first two, in which every busy slot loads every resource.
    """
    constants = idata["constant_data"]
    constants["cluster_r"] = xr.DataArray(
        [2.0, 0.5, 2.0], {"cluster_input": ["machines", "slots", "replication"]}
    )
    constants["jitter"] = xr.DataArray(1e-4)
    constants["max_run_scale"] = xr.DataArray(12.0)
    constants["load_by_resource"] = xr.DataArray(False)
    constants["tail_power"] = xr.DataArray(1.0)
    constants["stall_shape"] = xr.DataArray(np.ones(6), dims="part")
    posterior = idata["posterior"].to_dataset()
    like = {"stall": "shape", "stall_delay": "shape", "core_sharing": "miss", "colocation": "miss"}
    for name, other in like.items():
        idata["posterior"][name] = xr.zeros_like(posterior[other]).assign_attrs(nuisance=1)
    idata["events"]["position"] = xr.zeros_like(idata["events"].to_dataset()["task"])


def _credit_from_1(idata: xr.DataTree) -> None:
    """Format 2 stores the classes, their contrasts, the kernel's components, and the encoder."""
    nodes = idata["basis"].sizes["node"]
    idata["basis"].attrs |= {"kernel": "isotropic", "adverse": "low"}
    idata["basis"]["ordered"] = xr.DataArray(True)
    idata["basis"]["components"] = xr.DataArray(np.eye(nodes), dims=("node", "component"))
    idata["basis"]["contrasts"] = xr.DataArray(
        [[-(2**-0.5), 0.0, 2**-0.5], [6**-0.5, -2 * 6**-0.5, 6**-0.5]],
        {"contrast": ["ordinal", "middle"], "level": ["low", "medium", "high"]},
    )
    idata["encoder"] = _credit_encoder_of_1(idata["survey"].to_dataset())


def _credit_encoder_of_1(survey: xr.Dataset) -> xr.Dataset:
    """The encoder that format 1 learned from its stored answers whenever it was opened.

    A number is standardised, beside an unscaled flag for a missing one. The 50 commonest
    categories that occur twice are one-hot columns with a total variance of 1. A constant column
    has no scale, and a question with only such columns is left out.
    """
    questions, means, scales = [], [], []
    for name, codes, listed in zip(
        survey["question"].to_numpy(),
        survey["answers"].to_numpy().T,
        survey["categories"].to_numpy(),
        strict=True,
    ):
        categories = None
        if (words := json.loads(listed)) is None:
            columns = pd.DataFrame(np.column_stack([codes, np.isnan(codes)]))
        else:
            counts = np.bincount(codes.astype(int))
            repeated = np.flatnonzero(counts > 1)
            kept = [code for *_, code in sorted((-counts[c], words[c], c) for c in repeated)][:50]
            categories = [words[code] for code in kept]
            is_kept = np.isin(codes, kept)[:, None]
            columns = pd.DataFrame(np.where(is_kept, codes[:, None] == kept, np.nan))
        sd = columns.std(ddof=0).where(columns.nunique() > 1).to_numpy()
        if np.isnan(sd).all():
            continue
        size = [sd[0], 1.0] if categories is None else np.sqrt(np.nansum(sd**2))
        questions.append({"name": str(name), "categories": categories, "knots": None})
        means += columns.mean().tolist()
        scales += np.where(np.isnan(sd), np.nan, size).tolist()
    return xr.Dataset(
        {"mean": ("column", np.array(means)), "scale": ("column", np.array(scales)), "limit": 1e3},
        attrs={"questions": json.dumps(questions)},
    )


def _runs_from_1(idata: xr.DataTree) -> None:
    """Format 2 stores the model's fixed numbers, each run's point, and a more general curve.

    The earlier model is the case with Normal noise, in which each exponent equals its elasticity.
    """
    runs, posterior = idata["runs"], idata["posterior"]
    runs.attrs |= {"level_variance": 1.0, "category_gap": 2.0}
    runs.attrs |= {"min_noise": 0.0, "noise_nu": np.inf, "extrapolation_sd": 0.0}
    runs.attrs["gp_is_flat_beyond_runs"] = 0
    runs["memory_bytes"] = runs["seconds"] * np.nan
    points = collapse(*stored_runs(idata), max_timeouts=3, stray_gap=np.inf)
    runs["point"] = xr.DataArray(points.of_run, dims="run")

    odds = posterior.to_dataset()["floor_odds"]
    ones = xr.ones_like(odds)
    added = {"floor": odds / (1 + odds), "short_noise": 0 * ones}
    added["noise_factor"] = ones * xr.DataArray(np.ones(len(points.y)), dims="point")
    if "slope" in posterior:
        numbers = [axis for axis in points.space.axes if not axis.levels]
        per_sd = [axis.scale if axis.logged else 0.5 for axis in numbers]
        added["elasticity"] = added["exponent"] = posterior.to_dataset()["slope"] / per_sd
    for name, values in added.items():
        posterior[name] = values.assign_attrs(nuisance=1)


def _spark_from_1(idata: xr.DataTree) -> None:
    """Format 2 has the parts of a task's time, hosts, memory and what tasks need.

    A fit without them becomes one of logs with no metrics, in which all slots count as busy.
    """
    runs, stages, edges, cells = (
        idata[name].to_dataset() for name in ("runs", "stages", "edges", "cells")
    )
    run = cells["run"].to_numpy()
    shuffles = np.bincount(cells["stage"], cells["volume"] > cells["input"]) > 0
    zero_in_cells = (
        "measured cold cold_seconds spilled pressure remote_share read fetch compute gc write "
        "overhead cold_start input_bytes shuffle_read shuffle_written spilled_memory spilled_disk "
        "peak_memory"
    )
    added: dict[str, dict[str, Any]] = {
        "runs": {
            "executors_per_host": 1,
            "executor_memory": 2.0**30,
            "shuffle_partitions": 200,
            "started": 0.0,
            "cold_seconds": 0.0,
        },
        "stages": {
            **dict.fromkeys(["overhead_share", "read_share", "compute_share", "gc_share"], 0.0),
            **dict.fromkeys(["barrier", "partitioned", "coalesced"], False),
            **dict.fromkeys(["width", "pool_share", "min_cores", "first_host_load"], 1.0),
            "max_tasks": np.inf,
            "short_task_factor": stages["frailty"],
            "first_busy": cells["slots"][: len(shuffles)],
        },
        "edges": {"reads": shuffles[edges["stage"]]},
        "cells": {
            **dict.fromkeys(zero_in_cells.split(), 0.0),
            **dict.fromkeys(["host_load", "per_host", "task_memory"], 1.0),
            **{name: runs[name][run] for name in ("executors", "cores")},
            "busy": cells["slots"],
            "alongside": np.inf,
            "remote_bytes": 1e-9,
        },
        "tasks": {"fetch": 0.0, "host_load": 1.0, "imputed": False},
    }
    for group, columns in added.items():
        ((dim, rows),) = idata[group].to_dataset().sizes.items()
        for name, values in columns.items():
            idata[group][name] = xr.DataArray(np.broadcast_to(values, rows).copy(), dims=[dim])
    defects = [
        "" if ended else "has no end, so any later stages are not forecast"
        for ended in runs["ended"].to_numpy()
    ]
    idata["runs"].attrs |= {"application": '""', "defects": json.dumps(defects)}


# For each format, the step that takes each family's fits to the next. The others need none.
STEPS: dict[int, dict[str, Callable[[xr.DataTree], None]]] = {
    1: {
        "runs": _runs_from_1,
        "tasks": _tasks_from_1,
        "credit": _credit_from_1,
        "spark": _spark_from_1,
    },
}


def run_priors_to_extend(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """A run fit's priors, without format 1's defaults, which were chosen for another curve."""
    if "bend" in recorded:
        return dict(recorded)
    defaults = {"slope": 0.25, "floor_odds": [0.35, 1.0], "amplitude": [0.25, 0.8]}
    defaults["length_scale"] = [3.3, 0.6]
    kept = {name: value for name, value in recorded.items() if value != defaults.get(name)}
    if changed := [name for name in ("slope", "floor_odds") if name in kept]:
        warn(
            f"The earlier fit's prior for {' and '.join(changed)} has a new meaning: see RunPriors."
        )
    return kept


def migrate(record: Record, version: int) -> Record:
    """The record of a fit that was saved in this format, as the current format holds it."""
    idatas = {name: idata.copy() for name, idata in record.idatas.items()}
    for earlier in range(version, FORMAT_VERSION):
        if step := STEPS[earlier].get(record.family):
            for idata in idatas.values():
                step(idata)
    return replace(record, idatas=idatas)
