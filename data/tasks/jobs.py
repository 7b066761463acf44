"""A job's settings, and the tasks that they cut it into."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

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

    @property
    def tasks_of_shape(self) -> Ints:
        return np.bincount(self.shape_of_task, minlength=len(self.blocks))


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

    def stages(self, sum_stage: bool) -> list[Stage]:
        return [self.products(), self.sums()] if sum_stage and self.fl > 1 else [self.products()]

    def products(self) -> Stage:
        """The fm·fl·fn tasks that each multiply two blocks."""
        blocks, shape_of_task = self._cut(self.fl)
        rows, inner, cols = blocks.T
        area = self.tile**2
        return Stage(
            shape_of_task,
            blocks,
            loaded=rows * inner / area,
            streamed=inner * cols / area,
            multiply_adds=rows * inner * cols,
            written=rows * cols / area,
        )

    def sums(self) -> Stage:
        """The fm·fn tasks that each add up fl partial products."""
        blocks, shape_of_task = self._cut(1)
        blocks[:, 1] /= self.fl
        tiles = blocks[:, 0] * blocks[:, 2] / self.tile**2
        nothing = np.zeros_like(tiles)
        return Stage(shape_of_task, blocks, self.fl * tiles, nothing, nothing, tiles)

    def _cut(self, fl: int) -> tuple[Floats, Ints]:
        cuts = [
            _cut_side(side, pieces, self.tile)
            for side, pieces in [(self.m, self.fm), (self.l, fl), (self.n, self.fn)]
        ]
        sizes, indices = zip(*cuts, strict=True)
        blocks = np.stack(np.meshgrid(*sizes, indexing="ij"), axis=-1).reshape(-1, 3)
        shape_of_task = np.ravel_multi_index(np.ix_(*indices), [len(s) for s in sizes])
        return blocks, np.ravel(shape_of_task).astype(np.int64)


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
    tasks = columns["fm"] * columns["fl"] * columns["fn"]
    for row in np.flatnonzero(tasks > MAX_TASKS)[:1]:
        accepted = (
            f"splits with fm·fl·fn at most {MAX_TASKS:,} tasks (these give {tasks[row]:,.0f})"
        )
        raise table.reject(row, "fm", accepted)
    return pd.DataFrame(columns).astype(np.int64)
