"""A tiled matrix product as a job: its settings, and the stages and tasks that it is split into.

The product (m × l) · (l × n) is split fm × fl × fn ways, and each task multiplies one pair of
blocks. After `Job` come the reading of its settings, the memory that a task needs, the splits that
the planner searches, and the same blocks as `dask.array` chunks.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.tables import Table
from forerun.data.tasks import sparsity
from forerun.data.tasks.reader import read_setting

SIDES = ("m", "l", "n")
SPLITS = ("fm", "fl", "fn")
REQUIRED = (*SIDES, *SPLITS, "machines", "slots")
MAX_TASKS = 10_000_000
MAX_CACHED_TASKS = 5_000
# Finer splits only move more data, so the search ends at this many waves of tasks,
# or at this many times the fewest tasks that fit in memory.
MAX_WAVES = 40
MAX_TASK_RATIO = 8
CHUNK_COLUMNS = ("left_chunks", "right_chunks")


class Transfer(NamedTuple):
    """One operand's tiles, for each shape of task."""

    tiles: Floats
    size: Floats  # the mean bytes of one


@dataclass(frozen=True)
class Stage:
    """Tasks that can run side by side. They come in a few shapes, since edge tasks are smaller.

    The other arrays hold one value for each shape. Tasks are in order of their band of rows.
    """

    shape_of_task: Ints
    blocks: Floats  # rows, inner and cols, in elements
    share: Floats  # of the tasks
    left: Transfer
    right: Transfer
    written: Transfer
    multiply_adds: Floats  # dense ones, or their equivalent in cost
    skew: float = 0.0  # of the left operand

    @property
    def volumes(self) -> dict[str, Floats]:
        """The tiles and the bytes that a task reads and writes."""
        left, right, written = self.left, self.right, self.written
        return {
            "reads": left.tiles + right.tiles,
            "writes": written.tiles,
            "read_bytes": left.tiles * left.size + right.tiles * right.size,
            "written_bytes": written.tiles * written.size,
        }


@dataclass(frozen=True)
class Job:
    """The product (m × l) · (l × n), split fm × fl × fn ways on a cluster."""

    m: int
    l: int  # noqa: E741
    n: int
    fm: int
    fl: int
    fn: int
    machines: int
    slots: int
    replication: int
    tile: int
    stream: int = 1  # or 0 to load the right-hand block whole
    density: float = 1.0
    right_density: float = 1.0
    skew: float = 0.0

    def stages(self, sum_stage: bool) -> list[Stage]:
        """The products, and then the sums if they are wanted and the inner side is split."""
        return [self.products(), self.sums()] if sum_stage and self.fl > 1 else [self.products()]

    def products(self) -> Stage:
        """The fm·fl·fn tasks that each multiply two blocks."""
        blocks, share, shape_of_task = self._cut(self.fl)
        rows, inner, cols = blocks.T
        return Stage(
            shape_of_task,
            blocks,
            share,
            left=self._transfer(rows * inner, self.density),
            right=self._transfer(inner * cols, self.right_density),
            written=self._transfer(rows * cols, self._product_density(inner)),
            multiply_adds=rows
            * inner
            * cols
            * sparsity.work_share(self.density, self.right_density),
            skew=self.skew,
        )

    def sums(self) -> Stage:
        """The fm·fn tasks that each add up fl partial products."""
        whole, share, shape_of_task = self._cut(1)
        blocks = whole / [1, self.fl, 1]
        area = blocks[:, 0] * blocks[:, 2]
        return Stage(
            shape_of_task,
            blocks,
            share,
            left=self._transfer(self.fl * area, self._product_density(self.l / self.fl)),
            right=self._transfer(0 * area, 1.0),
            written=self._transfer(area, self._product_density(self.l)),
            multiply_adds=0 * area,
        )

    def _transfer(self, elements: Floats, density: Floats | float) -> Transfer:
        if isinstance(density, float):
            size = _cached_tile_bytes(self.tile, density)
        else:
            size = sparsity.tile_bytes(self.tile, density)
        return Transfer(elements / self.tile**2, np.full(len(elements), size))

    def _product_density(self, inner: Floats | float) -> Floats | float:
        if max(self.density, self.right_density) == 1:
            return 1.0
        return np.asarray(
            sparsity.product_density(inner, self.density, self.right_density, self.skew)
        )

    def _cut(self, fl: int) -> tuple[Floats, Floats, Ints]:
        """The distinct blocks, the share of the tasks that has each, and which each task has."""
        cut = _cached_blocks if self.fm * fl * self.fn <= MAX_CACHED_TASKS else _blocks
        return cut(self.tile, (self.m, self.fm), (self.l, fl), (self.n, self.fn))


def _blocks(tile: int, *cuts: tuple[int, int]) -> tuple[Floats, Floats, Ints]:
    (rows, i), (inner, j), (cols, k) = (cut_side(*cut, tile) for cut in cuts)
    shape_of_task = ((i[:, None, None] * len(inner) + j[:, None]) * len(cols) + k).ravel()
    blocks = np.array(list(product(rows, inner, cols)))
    return blocks, np.bincount(shape_of_task) / len(shape_of_task), shape_of_task


# The planner asks for the same few blocks and tile sizes again for every cluster that it tries.
_cached_blocks = lru_cache(maxsize=1_024)(_blocks)
_cached_tile_bytes = lru_cache(maxsize=64)(sparsity.tile_bytes)


@lru_cache(maxsize=256)
def cut_side(side: int, pieces: int, tile: int) -> tuple[Floats, Ints]:
    """The distinct lengths of a side's pieces, and which one each piece has.

    Cuts fall between tiles where there are enough tiles, and the smaller pieces come last.
    """
    unit = tile if pieces <= -(-side // tile) else 1
    each, extra = divmod(-(-side // unit), pieces)
    lengths = (each + (np.arange(pieces) < extra)) * float(unit)
    lengths[-1] -= lengths.sum() - side
    return np.unique(lengths, return_inverse=True)


def read_jobs(table: Table, defaults: Mapping[str, Floats]) -> pd.DataFrame:
    """Checked settings for `Job`, one row for each row of the table.

    `defaults` gives `replication` and `tile` for each row, to use where the table does not.
    Operands are dense, unless the table or `defaults` says otherwise.
    """
    table.require(*REQUIRED)
    columns = {name: read_setting(table, name) for name in REQUIRED}
    for name in ("replication", "tile"):
        given = read_setting(table, name, blank=True) if table.find(name) else defaults[name]
        columns[name] = np.where(np.isnan(given), defaults[name], given)
    for side, split in zip(SIDES, SPLITS, strict=True):
        too_fine = columns[split] > columns[side]
        if too_fine.any():
            row = int(np.argmax(too_fine))
            accepted = f"a split no larger than the matrix ({side} = {columns[side][row]:.0f})"
            raise table.reject(row, split, accepted)
    stream = table.flags("stream") if table.find("stream") else np.ones(len(table.frame))
    columns["stream"] = np.nan_to_num(stream, nan=1)
    tasks = columns["fm"] * columns["fl"] * columns["fn"]
    if (tasks > MAX_TASKS).any():
        row = int(np.argmax(tasks > MAX_TASKS))
        accepted = (
            f"splits with fm·fl·fn at most {MAX_TASKS:,} tasks (these give {tasks[row]:,.0f})"
        )
        raise table.reject(row, "fm", accepted)
    return (
        pd.DataFrame(columns)
        .astype(np.int64)
        .assign(**sparsity.read_sparsity(table, {**sparsity.DENSE, **defaults}))
    )


def slot_bytes(jobs: Mapping[str, Any] | pd.DataFrame) -> Floats:
    """The memory that each job's largest task needs.

    A task holds its left block, its output and its right block. If it streams the right block, it
    holds only one column of that block's tiles.
    """
    tile = np.asarray(jobs["tile"], float)
    rows, inner, cols = (
        _longest_piece(np.asarray(jobs[side], float), np.asarray(jobs[split], float), tile)
        for side, split in zip(SIDES, SPLITS, strict=True)
    )
    held = np.where(jobs["stream"], np.minimum(cols, tile), cols)
    left, right, skew = (np.asarray(jobs[name], float) for name in sparsity.SPARSITY)
    output = sparsity.product_density(inner, left, right, skew)
    parts = [(rows * inner, left), (rows * cols, output), (inner * held, right)]
    total: Floats = (
        np.sum([area * sparsity.tile_bytes(tile, d) for area, d in parts], axis=0) / tile**2
    )
    return total


def splits(
    job: Mapping[str, Any], searched: list[str], memory: float | None, step: float
) -> dict[str, Ints]:
    """The combinations to try, as a column for each of the `searched` among fm, fl, fn and stream.

    A side's splits grow by a factor of at least `step`. If no combination fits in `memory`, those
    that need the least are returned.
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
    max_tasks = max(MAX_WAVES * job["machines"] * job["slots"], MAX_TASK_RATIO * tasks[fits].min())
    return {name: grid[name][fits & (tasks <= max_tasks)] for name in searched}


def _side_splits(tiles: int, step: float) -> list[int]:
    """Numbers of pieces to cut a side into, about one for each factor of `step`.

    A number is useful only if fewer pieces would make the longest piece longer. Among the useful
    numbers within one step, the one that cuts most evenly is taken.
    """
    pieces = np.unique(np.geomspace(1, tiles, 2_000).round().astype(np.int64))
    useful = np.unique(-(-tiles // -(-tiles // pieces)))
    waste = useful * -(-tiles // useful) - tiles
    band = np.floor(np.log(useful) / np.log(step) + 1e-9)
    order = np.lexsort([useful, waste, band])
    return sorted({*useful[order][np.unique(band[order], return_index=True)[1]].tolist(), tiles})


def _longest_piece(side: Floats, pieces: Floats, tile: Floats) -> Floats:
    tiles = np.ceil(side / tile)
    whole_tiles = np.minimum(np.ceil(tiles / pieces) * tile, side)
    return np.where(pieces <= tiles, whole_tiles, np.ceil(side / pieces))


def dask_chunks(jobs: pd.DataFrame) -> pd.DataFrame:
    """The text of `chunks=` for each job's left and right operand."""
    rows, inner, cols = (
        list(map(_chunk_lengths, jobs[side], jobs[split], jobs["tile"]))
        for side, split in zip(SIDES, SPLITS, strict=True)
    )
    pairs = dict(zip(CHUNK_COLUMNS, [(rows, inner), (inner, cols)], strict=True))
    return pd.DataFrame({name: map(str, zip(*both, strict=True)) for name, both in pairs.items()})


def without_chunks(plans: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The plans for display, without their wide chunk columns, and sentences on the first's chunks.

    A workflow has a pair of those columns for each step, with the step's name and a dot in front.
    """
    left, right = CHUNK_COLUMNS
    first = plans.iloc[0]
    steps = [str(name).removesuffix(left) for name in plans if str(name).endswith(left)]
    steps = [step for step in steps if step + right in plans]
    sentences = [
        f"In dask.array, the first plan's operands{f' in {step[:-1]}' if step else ''} have "
        f"chunks={first[step + left]} and chunks={first[step + right]}."
        for step in steps
        if pd.notna(first[step + left])
    ]
    return plans.drop(columns=[step + name for step in steps for name in CHUNK_COLUMNS]), sentences


def _chunk_lengths(side: int, pieces: int, tile: int) -> int | tuple[int, ...]:
    """One length if Dask would cut the same pieces by it, and otherwise every length."""
    distinct, index = cut_side(side, pieces, tile)
    lengths: list[int] = distinct[index].astype(int).tolist()
    return lengths[0] if set(lengths[:-1]) <= {lengths[0]} else tuple(lengths)
