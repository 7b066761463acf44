"""What the whole-run model observes: the runs, reduced to one point for each distinct setting.

The count, mean and sum of squares of a setting's log times are sufficient statistics.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.runs.reader import Failures, Runs
from forerun.data.runs.space import Space

MEMORY = "peak memory"  # the name of that model, beside those of the time or of its resources
KILLED_MARGIN = 1.5  # for a request, what was killed is taken to need this much of its limit
# A repeat stands alone, so that it can be an outlier, if its log time is further from their median
# than this, and than so many of the usual distances. Above this share, strays are the job's way.
STRAY_GAP, STRAY_DISTANCES, MAX_STRAY_SHARE = 0.25, 8, 0.05
# The parameters are learned from at most this many points: of one program, and of several.
MAX_SAMPLED, MAX_SAMPLED_BY_PROGRAM, MIN_SAMPLED_EACH = 480, 1_000, 4
# More points than this are split into blocks that are independent given the parameters.
# A gradient then costs time in proportion to the points, and not to their cube.
MAX_EXACT = 64
MAX_BLOCK = 40


@dataclass(frozen=True)
class Points:
    """`y` is the mean log time for a unit of volume.

    A run that timed out is a separate point, whose `y` is a lower bound.
    """

    space: Space
    x: Floats
    y: Floats
    count: Floats
    censored: Bools
    squares: Floats  # the sum of squares of the repeats around their mean
    of_run: Ints  # each run's point, or -1 for a run that was left out

    @property
    def program(self) -> Ints:
        return self.space.program(self.x)

    @property
    def factor_index(self) -> Ints:
        """Which point's noise factor each point has, which is usually its own.

        Timeouts that are too many to be strays have that of their setting's finished runs. Those
        beyond their program's finished runs may show a cliff, and have none, which is marked -1.
        """
        points = np.arange(len(self.y))
        setting = _setting_codes(self.x)
        largest = pd.Series(self.count).groupby(setting).transform("idxmax")
        runs, timeouts = np.bincount(setting, self.count), np.bincount(setting, self.censored)
        index = np.where(self.censored & ~_are_few(timeouts, runs)[setting], largest, points)
        for x in self.x.T:
            finished = pd.Series(x).mask(self.censored).groupby(self.program)
            index[~pd.Series(x).between(finished.transform("min"), finished.transform("max"))] = -1
        return index

    def take(self, kept: Ints) -> "Points":
        position = np.full(len(self.y) + 1, -1)
        position[kept] = np.arange(len(kept))
        x, y, count, squares = (part[kept] for part in (self.x, self.y, self.count, self.squares))
        return Points(self.space, x, y, count, self.censored[kept], squares, position[self.of_run])


def memory_runs(runs: Runs) -> Runs:
    """The runs with peak bytes in place of seconds, so that the same model describes them.

    A run that was stopped, for time or for memory, gives a lower bound.
    """
    killed = pd.DataFrame({"memory_bytes": runs.failures.memory_bytes, "timed_out": True})
    results = pd.concat([runs.results, killed], ignore_index=True)
    settings = runs.settings
    if len(killed):
        settings = pd.concat([settings, runs.failures.settings], ignore_index=True)
    return replace(
        runs,
        settings=settings,
        results=results.assign(seconds=results["memory_bytes"]),
        resources=results[[]],
        roles=replace(runs.roles, volume=None, resources=()),
        failures=Failures(),
    ).take(results["memory_bytes"].notna().to_numpy())


def log_volume(runs: Runs, settings: pd.DataFrame) -> Floats:
    volume = runs.roles.volume
    return np.log(settings[volume].to_numpy(float)) if volume else np.zeros(len(settings))


def log_outcome(runs: Runs, resource: str) -> Floats:
    """What one model describes, for a unit of volume. For `MEMORY`, pass the `memory_runs`."""
    values = runs.times()["" if resource == MEMORY else resource]
    return np.log(values) - log_volume(runs, runs.settings)


def collapse(
    runs: Runs,
    space: Space,
    resource: str,
    max_timeouts: float = np.inf,
    stray_gap: float = STRAY_GAP,
) -> Points:
    """The points of one model. `resource` is a key of `runs.times()`, or `MEMORY`."""
    x, y = space.encode(runs.settings), log_outcome(runs, resource)
    censored = runs.results["timed_out"].to_numpy()
    setting = _setting_codes(x)
    # The timeouts of a setting are ranked from 1, longest first. Its finished runs share rank 0,
    # but for any strays, which each get a negative rank.
    rank = np.where(censored, pd.Series(-y).groupby([setting, censored]).rank(method="first"), 0)
    strays = np.flatnonzero(~censored)[_is_stray(y[~censored], setting[~censored], stray_gap)]
    rank[strays] = -1 - np.arange(len(strays))
    kept = np.flatnonzero(rank <= max_timeouts)
    keys = np.column_stack([setting, rank])[kept]
    of_run = np.full(len(y), -1)
    of_run[kept] = np.unique(keys, axis=0, return_inverse=True)[1]
    return group_runs(runs, space, resource, of_run)


def group_runs(runs: Runs, space: Space, resource: str, of_run: Ints) -> Points:
    """The points, given each run's."""
    kept = np.flatnonzero(of_run >= 0)
    y, point = log_outcome(runs, resource)[kept], of_run[kept]
    _, first, count = np.unique(point, return_index=True, return_counts=True)
    mean = np.bincount(point, y) / count
    return Points(
        space=space,
        x=space.encode(runs.settings.iloc[kept[first]]),
        y=mean,
        count=count.astype(float),
        censored=runs.results["timed_out"].to_numpy()[kept[first]],
        squares=np.bincount(point, (y - mean[point]) ** 2),
        of_run=of_run,
    )


def _is_stray(y: Floats, setting: Ints, gap: float) -> Bools:
    distance = np.abs(y - pd.Series(y).groupby(setting).transform("median").to_numpy())
    repeated = distance[np.bincount(setting)[setting] > 1]
    # With few repeats, the usual distance might be that of the strays themselves.
    usual = np.median(repeated) if len(repeated) > 6 else 0
    is_far = distance > max(gap, STRAY_DISTANCES * usual)
    return np.asarray(
        is_far & _are_few(np.bincount(setting, is_far), np.bincount(setting))[setting]
    )


def _are_few(some: ArrayLike, runs: ArrayLike) -> Bools:
    return np.asarray(some <= np.maximum(2, MAX_STRAY_SHARE * np.asarray(runs)))


def _setting_codes(x: Floats) -> Ints:
    return np.unique(np.column_stack([x, np.zeros(len(x))]), axis=0, return_inverse=True)[1]


def sampled_points(points: Points) -> Points:
    """The points that the sampler sees: all those of a short table, or a random share of them.

    Programs get equal shares, which start with the ends of each number's range, and with a few
    points of each category.
    """
    sizes = np.bincount(points.program)
    limit = MAX_SAMPLED_BY_PROGRAM if points.space.by else MAX_SAMPLED
    if len(points.y) <= limit:
        return points
    quotas = np.arange(MIN_SAMPLED_EACH, limit + 1)
    fitting = np.minimum(sizes, quotas[:, None]).sum(axis=1) <= limit
    quota = quotas[fitting].max(initial=MIN_SAMPLED_EACH)

    priority = np.random.default_rng(0).random(len(points.y))
    for number in points.x[:, ~points.space.is_category].T:
        by_program = pd.Series(number).groupby(points.program)
        priority[np.append(by_program.idxmin(), by_program.idxmax())] -= 2
    for category in points.x[:, points.space.is_category].T:
        priority[pd.Series(priority).groupby(category).rank() <= MIN_SAMPLED_EACH] -= 1
    rank = pd.Series(priority).groupby(points.program).rank(method="first")
    return points.take(np.flatnonzero(rank <= quota))


class Blocks(NamedTuple):
    """`members` holds points as block × member. Point i is `members.ravel()[position[i]]`.

    A block that is short repeats its first points in the places that are left.
    """

    members: Ints
    position: Ints


def random_blocks(program: Ints) -> Blocks:
    """Each program's points in one block or, if they are many, in random blocks of equal size."""
    parts = []
    for rows in pd.Series(program).groupby(program).indices.values():
        if len(program) <= MAX_EXACT or len(rows) <= MAX_BLOCK:
            parts.append(rows)
        else:
            shuffled = np.random.default_rng(0).permutation(rows)
            parts += np.array_split(shuffled, -(-len(rows) // MAX_BLOCK))
    members = np.array([np.resize(part, max(map(len, parts))) for part in parts])
    return Blocks(members, np.unique(members, return_index=True)[1])
