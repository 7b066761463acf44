"""The runs and their space as a fit keeps them."""

import json
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.runs.roles import Roles
from forerun.data.runs.space import Axis, Space
from forerun.data.runs.table import Runs
from forerun.models.runs.points import MAX_TIMEOUTS, Points, collapse
from forerun.models.runs.process import CATEGORY_GAP, LEVEL_VARIANCE

RESULTS = ["seconds", "timed_out", "price", "date"]


class Constants(NamedTuple):
    """The model's fixed numbers that forecasts need. A fit is read with those it was made with."""

    level_variance: float = LEVEL_VARIANCE
    category_gap: float = CATEGORY_GAP
    max_timeouts: int = MAX_TIMEOUTS


def store_runs(runs: Runs, space: Space, model: str) -> xr.Dataset:
    """Categories are stored as codes. Their words, and all names, are in one JSON attribute."""
    values, levels = np.empty(runs.settings.shape), []
    for position, (_, column) in enumerate(runs.settings.items()):
        codes, words = (column, None) if column.dtype.kind == "f" else pd.factorize(column)
        values[:, position] = codes
        levels.append(None if words is None else list(words))
    about = {
        "model": model,
        "roles": asdict(runs.roles),
        "unit": runs.unit,
        "levels": levels,
        "axes": [asdict(axis) for axis in space.axes],
    }
    arrays = {"settings": (("run", "column"), values)}
    arrays["resources"] = (("run", "resource"), runs.resources.to_numpy(float))
    return xr.Dataset(
        {name: ("run", runs.results[name].to_numpy()) for name in RESULTS}
        | {name: array for name, array in arrays.items() if array[1].size},
        attrs={"about": json.dumps(about), **Constants()._asdict()},
    )


def stored_runs(trace: xr.DataTree) -> tuple[Runs, Space, str]:
    """The runs, their space, and which of their times this trace models."""
    group = trace["runs"]
    about = json.loads(group.attrs["about"])
    roles, index = Roles(**about["roles"] | {"ignore": ()}), range(group.sizes["run"])

    def frame(name: str) -> pd.DataFrame:
        values = group[name].to_numpy() if name in group else None
        return pd.DataFrame(values, index, list(getattr(roles, name)))

    settings = frame("settings")
    for name, words in zip(settings, about["levels"], strict=True):
        if words is not None:
            settings[name] = pd.Series(
                np.array(words, object)[settings[name].astype(int)], dtype=object
            )
    results = pd.DataFrame({name: group[name].to_numpy() for name in RESULTS})
    axes = (Axis(**axis | {"levels": tuple(axis["levels"])}) for axis in about["axes"])
    runs = Runs(settings, results, frame("resources"), roles, about["unit"])
    return runs, Space(tuple(axes)), about["model"]


def stored_constants(trace: xr.DataTree) -> Constants:
    return Constants(*(trace["runs"].attrs[name] for name in Constants._fields))


def stored_points(trace: xr.DataTree) -> Points:
    return collapse(*stored_runs(trace), stored_constants(trace).max_timeouts)
