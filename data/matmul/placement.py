"""Cutting a job into tiles, and choosing their hosts at random."""

from typing import Any

import numpy as np

from forerun.data.arrays import Ints
from forerun.data.matmul.remote.layout import Layout
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job


def lay_out(job: Job, rng: np.random.Generator, *, bands: bool = False) -> Layout:
    """With `bands`, the tasks are equal bands of rows, each with a right operand of its own.

    One small operand for all would crowd their reads on to a few hosts, as no whole job does.
    """
    lengths = _lengths(job)
    if bands:
        lengths[0] = np.full(job.fm, job.m // job.fm)
    edges, pieces = zip(*(_tiled(own, job.tile) for own in lengths), strict=True)
    rows, inner, cols = (len(own) - 1 for own in edges)
    grids = [(1, rows, inner), (job.fm if bands else 1, inner, cols)]
    places = [_hosts(grid, job, rng) for grid in (*grids, (job.fl, rows, cols), (1, rows, cols))]
    for output in places[2:]:
        output[:] = (output - output[..., :1]) % job.machines  # the writer keeps the first copy
    return Layout(
        edges=list(edges),
        pieces=list(pieces),
        places=places,
        row_density=job.density * sparsity.uneven(job.skew, (rows,), rng) if job.density < 1 else None,
        right_density=job.right_density if job.right_density < 1 else None,
        machines=job.machines,
        stream=bool(job.stream),
        seed=int(rng.integers(2**31)),
    )


def _lengths(job: Job) -> list[Ints]:
    """The pieces of each side, as the forecast has them."""
    stage = job.products()
    shapes = stage.shape_of_task.reshape(job.fm, job.fl, job.fn)
    lines = shapes[:, 0, 0], shapes[0, :, 0], shapes[0, 0, :]
    return [stage.blocks[line, axis].astype(np.int64) for axis, line in enumerate(lines)]


def _tiled(lengths: Ints, tile: int) -> tuple[Ints, Ints]:
    """The edges of a side's tiles, and each piece's first tile. No tile lies in two pieces."""
    ends = np.cumsum(lengths)
    starts = [np.arange(end - length, end, tile) for end, length in zip(ends, lengths, strict=True)]
    edges = np.concatenate([*starts, ends[-1:]])
    return edges, edges.searchsorted([0, *ends])


def _hosts(grid: tuple[int, ...], job: Job, rng: np.random.Generator) -> Any:
    everyone = np.broadcast_to(np.arange(job.machines, dtype=np.int16), (*grid, job.machines))
    return rng.permuted(everyone, axis=-1)[..., : job.replication].copy()
