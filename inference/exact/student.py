"""What the emulators predict: Student t variables, one at a time or jointly."""

from dataclasses import dataclass

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.inference.exact import arguments


@dataclass(frozen=True)
class StudentT:
    """location + scale · T, where T has `df` degrees of freedom."""

    location: Floats | float
    scale: Floats | float
    df: float

    def times(self, volume: float) -> "StudentT":
        """A rate turned into the time for this many bytes or multiply-adds [3.24]."""
        volume = arguments.single("volume", arguments.positive("volume", volume))
        return StudentT(self.location * volume, self.scale * volume, self.df)


@dataclass(frozen=True)
class JointT:
    """A multivariate t. The diagonal of `scale_matrix` holds the squares of the scales."""

    location: Floats
    scale_matrix: Floats
    df: float

    @property
    def covariance(self) -> Floats:
        if self.df <= 2:
            raise InputError(f"A covariance needs more than 2 degrees of freedom, not {self.df:g}.")
        return self.scale_matrix * self.df / (self.df - 2)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """One row for each draw."""
        count = arguments.count("count", count)
        # Unlike a Cholesky factor, this root exists when the matrix is singular.
        variances, axes = np.linalg.eigh(self.scale_matrix)
        root = axes * np.sqrt(np.maximum(variances, 0))
        normal = rng.standard_normal((count, len(root))) @ root.T
        return self.location + normal * np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
