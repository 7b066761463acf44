"""The ways to split a product, and the memory that each needs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.tasks import fill
from forerun.data.tasks.jobs import MAX_TASKS, SIDES, SPLITS

# Finer splits only move more data, so the search ends at this many waves of tasks,
# or at this many times the fewest tasks that fit in memory.
MOST_WAVES = 40
BEYOND_FEWEST = 8


def slot_bytes(jobs: Mapping[str, Any] | pd.DataFrame) -> Floats:
    """The largest task's left block, its output, and its right block or one column of its tiles."""
    tile = np.asarray(jobs["tile"], float)
    rows, inner, cols = (
        _longest(np.asarray(jobs[side], float), np.asarray(jobs[split], float), tile)
        for side, split in zip(SIDES, SPLITS, strict=True)
    )
    held = np.where(jobs["stream"], np.minimum(cols, tile), cols)
    left, right, skew = (np.asarray(jobs[name], float) for name in fill.FILL)
    output = fill.product_density(inner, left, right, skew)
    parts = [(rows * inner, left), (rows * cols, output), (inner * held, right)]
    total: Floats = np.sum([area * fill.tile_bytes(tile, d) for area, d in parts], axis=0) / tile**2
    return total


def splits(
    job: Mapping[str, Any], searched: list[str], memory: float | None, step: float
) -> dict[str, Ints]:
    """Values for the `searched` among the splits and `stream`, as columns.

    A side's splits grow by a factor of at least `step`. If none fits, the finest is returned.
    """
    values = {
        split: _side_splits(-(-job[side] // job["tile"]), step)
        if split in searched
        else [job[split]]
        for side, split in zip(SIDES, SPLITS, strict=True)
    }
    values["stream"] = [1, 0] if "stream" in searched else [job["stream"]]
    grid = dict(zip(values, (g.ravel() for g in np.meshgrid(*values.values())), strict=True))
    tasks = grid["fm"].astype(float) * grid["fl"] * grid["fn"]
    needed = np.where(tasks <= MAX_TASKS, slot_bytes({**job, **grid}), np.inf)
    fits = needed <= max(np.finfo(float).max if memory is None else memory, needed.min())
    most = max(MOST_WAVES * job["machines"] * job["slots"], BEYOND_FEWEST * tasks[fits].min())
    return {name: grid[name][fits & (tasks <= most)] for name in searched}


def _side_splits(tiles: int, step: float) -> list[int]:
    """For each longest piece, the fewest pieces that give it. Even cuts are preferred."""
    pieces = np.unique(np.geomspace(1, tiles, 2_000).round().astype(np.int64))
    useful = np.unique(-(-tiles // -(-tiles // pieces)))
    waste = useful * -(-tiles // useful) - tiles
    band = np.floor(np.log(useful) / np.log(step) + 1e-9)
    order = np.lexsort([useful, waste, band])
    return sorted({*useful[order][np.unique(band[order], return_index=True)[1]].tolist(), tiles})


def _longest(side: Floats, pieces: Floats, tile: Floats) -> Floats:
    tiles = np.ceil(side / tile)
    whole_tiles = np.minimum(np.ceil(tiles / pieces) * tile, side)
    return np.where(pieces <= tiles, whole_tiles, np.ceil(side / pieces))
