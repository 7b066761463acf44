"""Runs, reduced to one point for each distinct setting."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.runs.reader import Runs
from forerun.data.runs.space import Space

MAX_TIMEOUTS = 3  # at one setting: more of them say little more, and each is a parameter
# Past this many points, they are dealt into blocks that share only the parameters.
# A gradient then costs time in proportion to the points, and not to their cube.
MAX_EXACT = 64
MAX_BLOCK = 48


@dataclass(frozen=True)
class Points:
    """`y` is the mean log time for a unit of volume, less `level`.

    A run that timed out is a point of its own, whose `y` is a lower bound.
    """

    space: Space
    x: Floats
    y: Floats
    count: Floats
    censored: Bools
    squares: Floats  # the sum of squares of the repeats around their mean
    level: float
    of_run: Ints  # each run's point, or -1 for a timeout that was left out


class Blocks(NamedTuple):
    """`members` holds points, as block × member, and `members.ravel()[position]` is all in order.

    A block that is one point short repeats its first point in the place that is left.
    """

    members: Ints
    position: Ints


def deal(count: int) -> Blocks:
    """Random blocks of nearly equal size, which depend only on the number of points."""
    if count <= MAX_EXACT:
        return Blocks(np.arange(count)[None], np.arange(count))
    blocks = -(-count // MAX_BLOCK)
    edges = np.linspace(0, count, blocks + 1).astype(np.int64)
    parts = np.split(np.random.default_rng(0).permutation(count), edges[1:-1])
    members = np.array([np.resize(part, np.diff(edges).max()) for part in parts])
    return Blocks(members, np.unique(members, return_index=True)[1])


def log_volume(runs: Runs, settings: pd.DataFrame) -> Floats:
    volume = runs.roles.volume
    return np.log(settings[volume].to_numpy(float)) if volume else np.zeros(len(settings))


def collapse(runs: Runs, space: Space, model: str, max_timeouts: int = MAX_TIMEOUTS) -> Points:
    """`model` is a key of `runs.times()`."""
    x = space.encode(runs.settings)
    y = np.log(runs.times()[model]) - log_volume(runs, runs.settings)
    censored = runs.results["timed_out"].to_numpy()
    setting = np.unique(np.column_stack([x, np.zeros(len(x))]), axis=0, return_inverse=True)[1]
    # 0 for a finished run. A timeout has its place among those of its setting, longest first.
    place = pd.Series(-y).groupby([setting, censored]).rank(method="first").to_numpy() * censored
    kept = np.flatnonzero(place <= max_timeouts)
    keys = np.column_stack([setting, place])[kept]
    _, first, point, count = np.unique(
        keys, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    mean = np.bincount(point, y[kept]) / count
    of_run = np.full(len(y), -1)
    of_run[kept] = point
    return Points(
        space=space,
        x=x[kept[first]],
        y=mean - mean.mean(),
        count=count.astype(float),
        censored=censored[kept[first]],
        squares=np.bincount(point, (y[kept] - mean[point]) ** 2),
        level=float(mean.mean()),
        of_run=of_run,
    )
