"""A job's settings, and the tasks that they cut it into."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.tables import Table
from forerun.data.tasks.trace import read_setting

SIDES = ("m", "l", "n")
SPLITS = ("fm", "fl", "fn")
REQUIRED = (*SIDES, *SPLITS, "machines", "slots")
MAX_TASKS = 10_000_000


@dataclass(frozen=True)
class Stage:
    """Tasks that can run side by side. They come in a few shapes, since edge tasks are smaller.

    The other arrays hold one value for each shape, with volumes counted in tiles.
    """

    shape_of_task: Ints
    blocks: Floats  # rows, inner and cols, in elements
    loaded: Floats
    streamed: Floats
    multiply_adds: Floats
    written: Floats
    share: Floats  # of the tasks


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

    def stages(self, sum_stage: bool) -> list[Stage]:
        return [self.products(), self.sums()] if sum_stage and self.fl > 1 else [self.products()]

    def products(self) -> Stage:
        """The fm·fl·fn tasks that each multiply two blocks."""
        blocks, share, shape_of_task = self._cut(self.fl)
        rows, inner, cols = blocks.T
        area = self.tile**2
        return Stage(
            shape_of_task,
            blocks,
            loaded=inner * (rows + (1 - self.stream) * cols) / area,
            streamed=self.stream * inner * cols / area,
            multiply_adds=rows * inner * cols,
            written=rows * cols / area,
            share=share,
        )

    def sums(self) -> Stage:
        """The fm·fn tasks that each add up fl partial products."""
        whole, share, shape_of_task = self._cut(1)
        blocks = whole / [1, self.fl, 1]
        tiles = blocks[:, 0] * blocks[:, 2] / self.tile**2
        nothing = np.zeros_like(tiles)
        return Stage(shape_of_task, blocks, self.fl * tiles, nothing, nothing, tiles, share)

    def _cut(self, fl: int) -> tuple[Floats, Floats, Ints]:
        """The distinct blocks, the share of the tasks that has each, and which each task has."""
        cuts = [(self.m, self.fm), (self.l, fl), (self.n, self.fn)]
        (rows, i), (inner, j), (cols, k) = (_cut_side(*cut, self.tile) for cut in cuts)
        shape_of_task = ((i[:, None, None] * len(inner) + j[:, None]) * len(cols) + k).ravel()
        blocks = np.array(list(product(rows, inner, cols)))
        return blocks, np.bincount(shape_of_task) / len(shape_of_task), shape_of_task


@lru_cache(maxsize=256)
def _cut_side(side: int, pieces: int, tile: int) -> tuple[Floats, Ints]:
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
    """
    table.require(*REQUIRED)
    columns = {name: read_setting(table, name) for name in REQUIRED}
    for name, default in defaults.items():
        given = read_setting(table, name, blank=True) if table.find(name) else default
        columns[name] = np.where(np.isnan(given), default, given)
    for side, split in zip(SIDES, SPLITS, strict=True):
        for row in np.flatnonzero(columns[split] > columns[side])[:1]:
            accepted = f"a split no larger than the matrix ({side} = {columns[side][row]:.0f})"
            raise table.reject(row, split, accepted)
    stream = table.flags("stream") if table.find("stream") else np.ones(len(table.frame))
    columns["stream"] = np.nan_to_num(stream, nan=1)
    tasks = columns["fm"] * columns["fl"] * columns["fn"]
    for row in np.flatnonzero(tasks > MAX_TASKS)[:1]:
        accepted = (
            f"splits with fm·fl·fn at most {MAX_TASKS:,} tasks (these give {tasks[row]:,.0f})"
        )
        raise table.reject(row, "fm", accepted)
    return pd.DataFrame(columns).astype(np.int64)
