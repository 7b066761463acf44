"""The trace's events as a fit keeps them, for its checks and its report."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.tasks.parts import Part
from forerun.data.tasks.trace import SETTINGS, SIZES
from forerun.models.tasks.terms import with_volumes

PHASE_NAMES = ("read", "write", "compute", "init")
COLUMNS = {
    "run": np.int16,
    "task": np.int32,
    "part": np.int8,
    "streamed": np.int8,
    "volume": np.float32,
    "seconds": np.float32,
    "load": np.float32,
}


def phase_of(events: pd.DataFrame) -> Any:
    firsts = [Part.write, Part.compute, Part.init]
    return np.array(PHASE_NAMES)[np.searchsorted(firsts, events["part"], "right")]


def store_events(events: pd.DataFrame) -> xr.Dataset:
    return xr.Dataset(
        {name: ("event", events[name].to_numpy(kind)) for name, kind in COLUMNS.items()}
    )


def stored_runs(trace: xr.DataTree) -> pd.DataFrame:
    runs = trace["constant_data"]["run_settings"].sel(name=list(SETTINGS))
    return pd.DataFrame(runs.to_numpy(), columns=list(SETTINGS)).astype(
        dict.fromkeys(SIZES, np.int64)
    )


def stored_centre(trace: xr.DataTree) -> dict[str, Any]:
    centre = trace["constant_data"].to_dataset()["centre"]
    return with_volumes({name: float(centre.sel(name=name)) for name in SETTINGS})


def stored_events(trace: xr.DataTree) -> pd.DataFrame:
    """The stored columns, with `phase`, each read's `p_local` and the settings of its run."""
    events = pd.DataFrame({name: trace["events"][name].to_numpy() for name in COLUMNS})
    events = events.astype(
        {name: float if kind is np.float32 else int for name, kind in COLUMNS.items()}
    )
    events["phase"] = phase_of(events)
    events.loc[events["phase"] == "read", "p_local"] = trace["locality"]["p_local"].to_numpy()
    return events.join(stored_runs(trace), on="run")
