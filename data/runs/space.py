"""The settings of runs as the model's standardised inputs, and the collinearities among them.

Collinear settings, such as machines and total memory, cannot be varied one at a time. Forecasts
warn of a combination that no run had, and reports move such settings together.
"""

import zlib
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import quoted

MIN_RESIDUAL_DF = 3  # degrees of freedom, so that a perfect fit is not a coincidence
# The largest residual of a collinearity, and the least that violates it, in standard deviations.
MAX_RESIDUAL, MIN_VIOLATION = 0.02, 0.1
MAX_SETTINGS_FOR_PAIRS = 12  # with more, trying every pair of regressors takes too long
MAX_ROWS, MAX_LEVELS = 2_000, 50  # of a table and of a category, in the search for collinearities
ZERO_OFFSET = 0.1  # of the smallest positive value, which is added to a number that has been 0


@dataclass(frozen=True)
class Axis:
    """A category if it has `levels`, or else a number.

    A number that was never negative is `logged`, after adding an `offset` if it has been 0.
    """

    name: str
    levels: tuple[str, ...] = ()
    logged: bool = False
    centre: float = 0.0
    scale: float = 1.0
    offset: float = 0.0

    @classmethod
    def of(cls, name: str, values: "pd.Series[Any]") -> "Axis":
        if values.dtype.kind not in "iuf":
            return cls(name, tuple(sorted(set(map(str, values)))))
        logged = bool(values.min() >= 0)
        offset = ZERO_OFFSET * float(values[values > 0].min()) if values.min() == 0 else 0.0
        plain = np.log(values + offset) if logged else values
        return cls(name, (), logged, float(plain.mean()), float(np.std(plain)) or 1.0, offset)

    def encode(self, values: "pd.Series[Any]") -> Floats:
        """A category is its position among the levels. A new one gets a hash of its name."""
        if not self.levels:
            numbers: Floats = values.to_numpy(float) + self.offset
            return ((np.log(numbers) if self.logged else numbers) - self.centre) / self.scale
        codes, names = pd.factorize(values.astype(str))
        position = {level: code for code, level in enumerate(self.levels)}
        encoded = [position.get(name, len(position) + zlib.crc32(name.encode())) for name in names]
        return np.array(encoded, float)[codes]


@dataclass(frozen=True)
class Space:
    """The settings that vary. `by` is the one that names the program, if there are several."""

    axes: tuple[Axis, ...]
    by: str | None = None

    @classmethod
    def of(cls, settings: pd.DataFrame, by: str | None = None) -> "Space":
        distinct = settings.drop_duplicates()
        varied = [name for name in distinct if distinct[name].nunique() > 1]
        axes = tuple(Axis.of(str(name), distinct[name]) for name in varied)
        return cls(axes, by if by in varied else None)

    @property
    def names(self) -> list[str]:
        return [axis.name for axis in self.axes]

    @property
    def is_category(self) -> Bools:
        return np.array([bool(axis.levels) for axis in self.axes], bool)

    @property
    def is_program(self) -> Bools:
        return np.array([axis.name == self.by for axis in self.axes], bool)

    @property
    def programs(self) -> tuple[str, ...]:
        return self.axes[self.names.index(self.by)].levels if self.by else ("all",)

    def program(self, x: Floats) -> Ints:
        """Each encoded row's position in `programs`, or their number for a new one."""
        codes = x[:, self.is_program].sum(axis=1)
        return np.asarray(np.minimum(codes, len(self.programs)), np.int64)

    def encode(self, settings: pd.DataFrame) -> Floats:
        """Row × setting."""
        columns = [axis.encode(settings[axis.name]) for axis in self.axes]
        return np.array(columns).reshape(len(self.axes), len(settings)).T


@dataclass(frozen=True)
class Collinearity:
    """One encoded setting is a linear function of one or two others. All are given by position."""

    space: Space
    dependent: int
    regressors: tuple[int, ...]
    coefficients: Floats

    @property
    def names(self) -> list[str]:
        return [self.space.names[axis] for axis in sorted([self.dependent, *self.regressors])]

    @property
    def description(self) -> str:
        *others, last = map(quoted, self.names)
        return f"{', '.join(others)} and {last} move together in the runs"

    @property
    def advice(self) -> str:
        return (
            f"{self.description}, so they cannot be varied one at a time. "
            "Give whole rows with --at or --among."
        )

    def violated(self, x: Floats) -> Bools:
        """Which rows depart from the relation. A row with a new category never counts."""
        residual = np.abs(_columns(self.space, x, self.dependent) - self._fitted(x)).max(axis=1)
        for axis in (self.dependent, *self.regressors):
            if levels := self.space.axes[axis].levels:
                residual[x[:, axis] >= len(levels)] = 0
        result: Bools = residual > MIN_VIOLATION
        return result

    def implied(self, x: Floats) -> NDArray[Any]:
        """The dependent setting's values that go with these rows, in the table's units."""
        axis, fitted = self.space.axes[self.dependent], self._fitted(x)
        if axis.levels:
            return np.array(axis.levels, object)[fitted.argmax(axis=1)]
        plain: Floats = axis.centre + axis.scale * fitted[:, 0]
        return np.maximum(np.exp(plain) - axis.offset, 0) if axis.logged else plain

    def _fitted(self, x: Floats) -> Floats:
        return _design(self.space, x, self.regressors) @ self.coefficients


def find_collinearities(space: Space, x: Floats, keep: str | None = None) -> list[Collinearity]:
    """Regress each setting on one other, then on two, and return the fits that are exact.

    A setting that proves dependent is no longer tried as a regressor. The setting `keep` is the
    last to be tried as a dependent, and numbers are tried before categories.
    """
    x, found = np.unique(x, axis=0), []
    x = x[np.random.default_rng(0).permutation(len(x))[:MAX_ROWS]]
    # Programs often have their usual settings, but each has a curve, and so may be asked about any.
    free = [
        position
        for position, axis in enumerate(space.axes)
        if len(axis.levels) <= MAX_LEVELS and axis.name != space.by
    ]

    def priority(axis: int) -> tuple[bool, bool, int]:
        return space.names[axis] == keep, bool(space.is_category[axis]), -axis

    for count in (1, 2) if len(free) <= MAX_SETTINGS_FOR_PAIRS else (1,):
        for dependent in sorted(free, key=priority):
            for regressors in combinations([axis for axis in free if axis != dependent], count):
                design, target = _design(space, x, regressors), _columns(space, x, dependent)
                coefficients, _, rank, _ = np.linalg.lstsq(design, target)
                residual = np.abs(design @ coefficients - target).max()
                if len(x) - rank >= MIN_RESIDUAL_DF and residual < MAX_RESIDUAL:
                    found.append(Collinearity(space, dependent, regressors, coefficients))
                    free.remove(dependent)
                    break
    return found


def _columns(space: Space, x: Floats, axis: int) -> Floats:
    """One column for a number, or an indicator for each level of a category."""
    levels = len(space.axes[axis].levels)
    return (x[:, [axis]] == np.arange(levels)).astype(float) if levels else x[:, [axis]]


def _design(space: Space, x: Floats, axes: tuple[int, ...]) -> Floats:
    return np.column_stack([np.ones(len(x)), *(_columns(space, x, axis) for axis in axes)])
