"""How many of a plan's executors fit on each type of machine."""

import numpy as np
import pandas as pd

from forerun.data.errors import InputError, first_few, warn
from forerun.data.prices import TYPE_NAMES
from forerun.data.spark.sizing import MEBIBYTE
from forerun.data.tables import Table

# Spark's defaults for the memory that an executor's container has beyond the heap.
OVERHEAD_FACTOR, MIN_OVERHEAD = 0.1, 384 * MEBIBYTE


def pack(wanted: Table, settings: pd.DataFrame, machine_types: pd.DataFrame) -> Table:
    """Each plan on each type that holds its executors, with `executors_per_machine` filled in.

    A plan that names its type, or its number of executors for each machine, keeps them.
    """
    cores, heap = np.ceil(settings["cores"].to_numpy()), settings["executor_memory"].to_numpy()
    memory = heap + np.maximum(OVERHEAD_FACTOR * heap, MIN_OVERHEAD)
    room = np.minimum(  # plan × type
        machine_types["cores"].to_numpy() // cores[:, None],
        machine_types["memory"].to_numpy() // memory[:, None],
    )
    least, per_machine = np.ones_like(room), room
    if wanted.find("executors_per_machine"):
        least = per_machine = least * settings["executors_per_machine"].to_numpy()[:, None]

    names, key = machine_types.index.to_numpy(object), next(filter(wanted.find, TYPE_NAMES), None)
    allowed = np.ones(room.shape, bool)
    if key:
        allowed = wanted.text(key)[:, None] == names
        if len(unlisted := np.flatnonzero(~allowed.any(axis=1))):
            listed = first_few(list(names), 20)
            raise wanted.reject(unlisted[0], key, f"a type in the table of prices: {listed}")
    fits = allowed & (room >= least)
    if len(left_out := np.flatnonzero(~fits.any(axis=1))):
        row = left_out[0]
        need = (
            f"{least[row, 0] * cores[row]:g} cores and {least[row, 0] * memory[row] / 2**30:.3g} "
            "GiB on a machine, with Spark's memory overhead"
        )
        if not fits.any():
            raise InputError(
                f"No machine type has room for these executors, which need {need}. "
                "List a larger type, or give smaller cores or executor_memory."
            )
        warn(f"Left out the plans that fit no machine type. The first needs {need}.")
    plans, types = np.nonzero(fits)
    added = {
        key or "machine_type": names[types],
        "executors_per_machine": per_machine[plans, types].astype(int),
    }
    return wanted.take(plans, added)
