"""What the whole-run model observes: the runs, reduced to one point for each distinct setting.

The count, mean and sum of squares of a setting's log times are sufficient statistics.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.runs.reader import Runs
from forerun.data.runs.space import Space

MAX_TIMEOUTS = 3  # at one setting: further ones add little information, and each is a parameter
# More points than this are split into blocks that are independent given the parameters.
# A gradient then costs time in proportion to the points, and not to their cube.
MAX_EXACT = 64
MAX_BLOCK = 48


@dataclass(frozen=True)
class Points:
    """`y` is the mean log time for a unit of volume, less `level`.

    A run that timed out is a separate point, whose `y` is a lower bound.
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
    """`members` holds points as block × member. Point i is `members.ravel()[position[i]]`.

    A block that is one point short repeats its first point in the place that is left.
    """

    members: Ints
    position: Ints


def random_blocks(count: int) -> Blocks:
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


def collapse(runs: Runs, space: Space, resource: str, max_timeouts: int = MAX_TIMEOUTS) -> Points:
    """The points of one resource's times. `resource` is a key of `runs.times()`."""
    x = space.encode(runs.settings)
    y = np.log(runs.times()[resource]) - log_volume(runs, runs.settings)
    censored = runs.results["timed_out"].to_numpy()
    setting = np.unique(np.column_stack([x, np.zeros(len(x))]), axis=0, return_inverse=True)[1]
    # The timeouts of a setting are ranked from 1, longest first. Its finished runs share rank 0.
    rank = np.where(censored, pd.Series(-y).groupby([setting, censored]).rank(method="first"), 0)
    kept = np.flatnonzero(rank <= max_timeouts)
    keys = np.column_stack([setting, rank])[kept]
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
