"""The settings of runs, as the standardised numbers that the model sees."""

import zlib
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import quoted


@dataclass(frozen=True)
class Axis:
    """A number, on the log scale if it was always positive, or a category if it has `levels`."""

    name: str
    levels: tuple[str, ...] = ()
    logged: bool = False
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, name: str, values: "pd.Series[Any]") -> "Axis":
        if values.dtype.kind not in "iuf":
            return cls(name, tuple(sorted(set(map(str, values)))))
        logged = bool((values > 0).all())
        plain = np.log(values) if logged else values
        return cls(name, (), logged, float(plain.mean()), float(np.std(plain)) or 1.0)

    def encode(self, values: "pd.Series[Any]") -> Floats:
        """A category is its position among the levels. One never seen gets a code of its own."""
        if not self.levels:
            numbers = values.to_numpy(float)
            return ((np.log(numbers) if self.logged else numbers) - self.centre) / self.scale
        codes, names = pd.factorize(values.astype(str))
        known = {level: float(code) for code, level in enumerate(self.levels)}
        new = [known.get(name, len(known) + zlib.crc32(name.encode())) for name in names]
        return np.array(new, float)[codes]


@dataclass(frozen=True)
class Space:
    """The settings that vary."""

    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, settings: pd.DataFrame) -> "Space":
        distinct = settings.drop_duplicates()
        varied = (name for name in distinct if distinct[name].nunique() > 1)
        return cls(tuple(Axis.of(str(name), distinct[name]) for name in varied))

    @property
    def names(self) -> list[str]:
        return [axis.name for axis in self.axes]

    @property
    def is_category(self) -> Bools:
        return np.array([bool(axis.levels) for axis in self.axes], bool)

    def encode(self, settings: pd.DataFrame) -> Floats:
        """Row × setting."""
        columns = [axis.encode(settings[axis.name]) for axis in self.axes]
        return np.array(columns).reshape(len(self.axes), len(settings)).T


SPARE_RUNS = 3  # a rule is believed once this many more runs obey it than were needed to find it
TIGHT, BROKEN = 0.02, 0.1  # in standard deviations of the setting
MOST_FOR_PAIRS = 12


@dataclass(frozen=True)
class Tie:
    """One setting is a linear function of one or two others, as the model sees them."""

    space: Space
    follower: int
    leaders: tuple[int, ...]
    weights: Floats

    @property
    def names(self) -> list[str]:
        return [self.space.names[axis] for axis in sorted([self.follower, *self.leaders])]

    @property
    def words(self) -> str:
        *others, last = map(quoted, self.names)
        return f"{', '.join(others)} and {last} move together in the runs"

    def broken(self, x: Floats) -> Bools:
        """Which rows do not obey it. A category never seen says nothing either way."""
        expected = _design(self.space, x, self.leaders) @ self.weights
        gap = np.abs(_columns(self.space, x, self.follower) - expected).max(axis=1)
        for axis in (self.follower, *self.leaders):
            if levels := self.space.axes[axis].levels:
                gap[x[:, axis] >= len(levels)] = 0
        result: Bools = gap > BROKEN
        return result

    def follow(self, x: Floats) -> NDArray[Any]:
        """The follower's values that go with these rows' leaders."""
        axis = self.space.axes[self.follower]
        expected = _design(self.space, x, self.leaders) @ self.weights
        if axis.levels:
            return np.array(axis.levels, object)[expected.argmax(axis=1)]
        plain: Floats = axis.centre + axis.scale * expected[:, 0]
        return np.exp(plain) if axis.logged else plain


def find_ties(space: Space, x: Floats, leading: str | None = None) -> list[Tie]:
    """At most one for each setting, by the fewest others that do not follow any themselves.

    The setting `leading` is the last to be made a follower.
    """
    x, free = np.unique(x, axis=0), list(range(len(space.axes)))
    ties: list[Tie] = []

    def reluctance(axis: int) -> tuple[bool, bool, int]:
        return space.names[axis] == leading, bool(space.is_category[axis]), -axis

    for count in (1, 2)[: 1 + (len(free) <= MOST_FOR_PAIRS)]:
        for follower in sorted(free, key=reluctance):
            for leaders in combinations([axis for axis in free if axis != follower], count):
                design, target = _design(space, x, leaders), _columns(space, x, follower)
                weights, _, rank, _ = np.linalg.lstsq(design, target)
                if len(x) - rank >= SPARE_RUNS and np.abs(design @ weights - target).max() < TIGHT:
                    ties.append(Tie(space, follower, leaders, weights))
                    free.remove(follower)
                    break
    return ties


def _columns(space: Space, x: Floats, axis: int) -> Floats:
    levels = len(space.axes[axis].levels)
    return (x[:, [axis]] == np.arange(levels)).astype(float) if levels else x[:, [axis]]


def _design(space: Space, x: Floats, axes: tuple[int, ...]) -> Floats:
    return np.column_stack([np.ones(len(x)), *(_columns(space, x, axis) for axis in axes)])
