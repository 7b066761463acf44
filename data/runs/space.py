"""The settings of runs, as the standardised numbers that the model sees."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats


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
