"""What a fit of runs keeps beside its draws, and how that is read back without PyMC.

The group `runs` has the runs, the failed ones and the model's fixed numbers. A long table also has
the group `cells`, which `cells.py` explains.
"""

import json
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.runs.reader import Failures, Runs
from forerun.data.runs.roles import Roles
from forerun.data.runs.space import Axis, Space
from forerun.models.runs import process
from forerun.models.runs.observations import Points

RESULTS = ["seconds", "timed_out", "price", "date", "memory_bytes"]


class Constants(NamedTuple):
    """The model's fixed numbers that forecasts need. A fit is read with those it was made with."""

    level_variance: float = process.LEVEL_VARIANCE
    category_gap: float = process.CATEGORY_GAP
    min_noise: float = process.MIN_NOISE
    noise_nu: float = process.NOISE_NU
    extrapolation_sd: float = process.EXTRAPOLATION_SD
    gp_is_flat_beyond_runs: int = 1  # netCDF has no Boolean attributes


def store_runs(runs: Runs, points: Points, resource: str) -> xr.Dataset:
    """Categories are stored as codes. Their words, and all names, are in one JSON attribute."""
    settings = runs.settings
    if len(runs.failures):
        settings = pd.concat([settings, runs.failures.settings])
    values, levels = np.empty(settings.shape), []
    for position, (_, column) in enumerate(settings.items()):
        codes, words = (column, None) if column.dtype.kind == "f" else pd.factorize(column)
        values[:, position] = codes
        levels.append(None if words is None else list(words))
    about = {
        "model": resource,
        "roles": asdict(runs.roles),
        "unit": runs.unit,
        "levels": levels,
        "axes": [asdict(axis) for axis in points.space.axes],
    }
    arrays = {
        "settings": (("run", "column"), values[: len(runs)]),
        "resources": (("run", "resource"), runs.resources.to_numpy(float)),
        "failed_settings": (("failure", "column"), values[len(runs) :]),
        "failed_memory_bytes": (("failure",), runs.failures.memory_bytes),
        "point": (("run",), points.of_run),
    }
    results = runs.results.reindex(columns=RESULTS)
    return xr.Dataset(
        {name: ("run", results[name].to_numpy()) for name in RESULTS}
        | {name: array for name, array in arrays.items() if array[1].size},
        attrs={"about": json.dumps(about), **Constants()._asdict()},
    )


def stored_runs(idata: xr.DataTree) -> tuple[Runs, Space, str]:
    """The runs, their space, and the resource that this posterior models, or "" for whole runs."""
    group = idata["runs"]
    about = json.loads(group.attrs["about"])
    roles = Roles(**about["roles"] | {"ignore": ()})

    def frame(name: str, dim: str, columns: list[str]) -> pd.DataFrame:
        values = group[name].to_numpy() if name in group else None
        return pd.DataFrame(values, range(group.sizes.get(dim, 0)), columns, float)

    def settings(name: str, dim: str) -> pd.DataFrame:
        decoded = frame(name, dim, list(roles.settings or ()))
        for column, words in zip(decoded, about["levels"], strict=True):
            if words is not None:
                codes = decoded[column].to_numpy(int)
                decoded[column] = pd.Series(np.array(words, object)[codes], dtype=object)
        return decoded

    killed = group["failed_memory_bytes"].to_numpy() if "failure" in group.sizes else np.empty(0)
    runs = Runs(
        settings("settings", "run"),
        pd.DataFrame({name: group[name].to_numpy() for name in RESULTS}),
        frame("resources", "run", list(roles.resources)),
        roles,
        about["unit"],
        failures=Failures(settings("failed_settings", "failure"), killed),
    )
    axes = tuple(Axis(**axis | {"levels": tuple(axis["levels"])}) for axis in about["axes"])
    by = roles.by if roles.by in [axis.name for axis in axes] else None
    return runs, Space(axes, by), about["model"]


def stored_constants(idata: xr.DataTree) -> Constants:
    return Constants._make(
        np.asarray(idata["runs"].attrs[name]).item() for name in Constants._fields
    )
