"""The thesis's regressions. A rate is the seconds for a byte, or for a multiply-add."""

from typing import Any

import numpy as np

from forerun.data.arrays import Floats

type Settings = Any  # a table or a dict, of values that broadcast together

INPUTS = ("rows", "inner", "cols", "slots")
REGRESSORS = {
    "local_read": ("level", "streamed"),
    "remote_read": ("level", "streamed", "machines"),
    "write": ("level", "machines", "above_knot"),
    "compute": ("level", *INPUTS),
}
PARTS = tuple(REGRESSORS)
READS = PARTS[:2]
MISS = 0.01  # the chance that a local copy is passed over


def names(*parts: str) -> list[str]:
    """The labels of these parts' coefficients."""
    return [f"{part}: {regressor}" for part in parts for regressor in REGRESSORS[part]]


def transfer_rows(part: str, machines: Any, streamed: Any = 0, knot: Any = 0) -> Floats:
    """The regressors of a read or a write, along a last axis [3.2, 3.3, 3.9]."""
    above_knot = np.maximum(machines - knot, 0)
    columns = np.broadcast_arrays(1, streamed, machines, above_knot)
    by_name = dict(zip(("level", "streamed", "machines", "above_knot"), columns, strict=True))
    return np.stack([by_name[name] for name in REGRESSORS[part]], axis=-1, dtype=float)


def log_inputs(settings: Settings) -> Floats:
    """The inputs of the compute GP, along a last axis."""
    columns = np.broadcast_arrays(*(settings[name] for name in INPUTS))
    return np.log(np.stack(columns, axis=-1), dtype=float)


def compute_rows(inputs: Floats) -> Floats:
    """The regressors of the GP's linear mean [3.17]."""
    return np.column_stack([np.ones(len(inputs)), inputs])


def local_chance(settings: Settings) -> Floats:
    """The chance that a read is local, before its time is observed [3.4]."""
    share = np.minimum(1, settings["replication"] / settings["machines"])
    return np.asarray(share * (1 - MISS))
