"""Bringing a fit from an earlier format up to the current one, as it is loaded.

A step takes one model's tree from a format to the next, and changes it in place. It may add to
the tree but never takes from it. It must spell out the constants that its format was written
with, since the current ones may differ.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr

from forerun.inference.fits.record import Record

FORMAT_VERSION = 2


def _tasks_from_1(idata: xr.DataTree) -> None:
    """Format 2 stores the cluster GPs' fixed r, the GPs' jitter and the bound on a run's noise."""
    constants = idata["constant_data"]
    constants["cluster_r"] = xr.DataArray(
        [2.0, 0.5, 2.0], {"cluster_input": ["machines", "slots", "replication"]}
    )
    constants["jitter"] = xr.DataArray(1e-4)
    constants["max_run_scale"] = xr.DataArray(12.0)


def _credit_from_1(idata: xr.DataTree) -> None:
    """Format 2 stores the bands' names, their contrasts, and the components of the basis."""
    nodes = idata["basis"].sizes["node"]
    idata["basis"]["components"] = xr.DataArray(np.eye(nodes), dims=("node", "component"))
    idata["basis"]["contrasts"] = xr.DataArray(
        [[-(2**-0.5), 0.0, 2**-0.5], [6**-0.5, -2 * 6**-0.5, 6**-0.5]],
        {"contrast": ["ordinal", "middle"], "level": ["low", "medium", "high"]},
    )


def _runs_from_1(idata: xr.DataTree) -> None:
    """Format 2 stores the model's fixed numbers."""
    idata["runs"].attrs |= {"level_variance": 1.0, "category_gap": 2.0, "max_timeouts": 3}


# For each format, the step that takes each family's fits to the next. The others need none.
STEPS: dict[int, dict[str, Callable[[xr.DataTree], None]]] = {
    1: {
        "runs": _runs_from_1,
        "tasks": _tasks_from_1,
        "credit": _credit_from_1,
    },
}


def migrate(record: Record, version: int) -> Record:
    """The record of a fit that was saved in this format, as the current format holds it."""
    idatas = {name: idata.copy() for name, idata in record.idatas.items()}
    for earlier in range(version, FORMAT_VERSION):
        if step := STEPS[earlier].get(record.family):
            for idata in idatas.values():
                step(idata)
    return replace(record, idatas=idatas)
