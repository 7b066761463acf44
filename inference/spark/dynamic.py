"""The settings of dynamic allocation, under which a cluster's `executors` are its ceiling."""

import numpy as np
import pandas as pd

from forerun.data.prices import Tariff
from forerun.data.quantities import read_durations
from forerun.data.spark.run import MAX_SLOTS
from forerun.data.tables import Table
from forerun.inference.simulate import Allocation

BOUNDS = ("min_executors", "max_executors")
# Spark's default timeout, and a usual wait for a container on a running YARN cluster.
DURATIONS = {"idle_timeout": 60.0, "executor_startup": 10.0}
NAMES = (*BOUNDS, *DURATIONS)
MAX_DURATION = 86_400


def with_allocation(table: Table, settings: pd.DataFrame) -> pd.DataFrame:
    """Add `min_executors`, which is NaN for a cluster of fixed size, and the `DURATIONS`."""
    floor, ceiling, fixed = (
        table.numbers(name, minimum=minimum, whole=True, blank=True)
        if table.find(name)
        else np.full(len(settings), np.nan)
        for name, minimum in [("min_executors", 0), ("max_executors", 1), ("executors", 1)]
    )
    if len(both := np.flatnonzero(~np.isnan(ceiling + fixed) & (ceiling != fixed))):
        raise table.reject(both[0], "max_executors", "either this or `executors`, and not both")
    if len(extreme := np.flatnonzero(floor > MAX_SLOTS)):
        raise table.reject(extreme[0], "min_executors", f"at most {MAX_SLOTS:,}")
    floor = np.where(np.isnan(floor) & ~np.isnan(ceiling), 0, floor)
    columns = {
        "executors": np.where(np.isnan(ceiling), settings["executors"], ceiling),
        "min_executors": floor,
    }
    for name, default in DURATIONS.items():
        columns[name] = np.full(len(settings), default)
        if not table.find(name):
            continue
        given = read_durations(table, name, blank=True)
        if len(invalid := np.flatnonzero((given < 0) | (given > MAX_DURATION))):
            raise table.reject(invalid[0], name, "a duration from 0 to 24h")
        if np.isnan(floor).all() and not table.find("min_executors"):
            raise table.reject(0, name, "it only beside min_executors or max_executors")
        columns[name] = np.where(np.isnan(given), default, given)
    return settings.assign(**columns)


def allocations(settings: pd.DataFrame, tariff: Tariff | None = None) -> list[Allocation | None]:
    """For each row, or None if its cluster keeps its size, as when the floor is the ceiling."""
    found: list[Allocation | None] = [None] * len(settings)
    if "min_executors" not in settings:
        return found
    columns = ["min_executors", "executors", *DURATIONS, "executors_per_machine"]
    for row, values in enumerate(settings[columns].to_numpy(float).tolist()):
        floor, ceiling, timeout, startup, per_machine = values
        if np.isnan(floor) or floor == ceiling:
            continue
        terms = (tariff.startup[row], tariff.increment[row], tariff.minimum[row]) if tariff else ()
        found[row] = Allocation(int(floor), timeout, startup, int(per_machine), *map(float, terms))
    return found


def refusal(allocation: Allocation | None, ceiling: int, *, barrier: bool) -> str:
    """Why Spark would not run an application with this allocation, or ""."""
    if allocation is None:
        return ""
    if allocation.floor > ceiling:
        return f"min_executors={allocation.floor} is above the ceiling of {ceiling}"
    return "a barrier stage cannot run with dynamic allocation" if barrier else ""
