"""The predictive distribution of a log time: a Normal from the GP, plus Student t noise.

The noise is a Normal whose variance has an inverse Gamma factor, which a quadrature integrates out.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr, ndtr, softmax

from forerun.data.arrays import Bools, Floats
from forerun.inference.runs.surface import Moments
from forerun.models.runs.process import JITTER, noise_factors

LOG_FACTORS = np.arange(-3, 15, 0.75)  # the nodes of the quadrature


@dataclass(frozen=True)
class Predictive:
    """For each column, a mixture over the draws of the parameters. A column's weights sum to 1."""

    moments: Moments
    nu: float
    weight: Floats

    @classmethod
    def of(cls, moments: Moments, nu: float, count: Floats | float = 1) -> "Predictive":
        """For the mean of `count` runs, with equal weights."""
        mean, variance, noise = moments
        return cls(Moments(mean, variance, noise / count), nu, np.full(mean.shape, 1 / len(mean)))

    @property
    def centre(self) -> Floats:
        return np.asarray((self.weight * self.moments.mean).sum(axis=0))

    def cdf(self, y: Floats) -> Floats:
        terms = (chance * ndtr((y - self.moments.mean) / self._sd(f)) for f, chance in self._nodes)
        return np.asarray((self.weight * sum(terms)).sum(axis=0))

    def log_density(self, y: Floats, censored: Bools) -> Floats:
        """As draw × column. For a timeout, it is the log chance of passing the limit `y`."""
        total = np.full(self.weight.shape, -np.inf)
        for factor, chance in self._nodes:
            sd = self._sd(factor)
            z = (y - self.moments.mean) / sd
            term = -(z**2) / 2 - np.log(sd * np.sqrt(2 * np.pi))
            term[:, censored] = log_ndtr(-z[:, censored])
            total = np.logaddexp(total, term + np.log(chance))
        return total

    def without(self, y: Floats, censored: Bools) -> "Predictive":
        """With truncated importance weights for the posterior that has not seen each column."""
        weight = softmax(-self.log_density(y, censored), axis=0).clip(max=len(self.weight) ** -0.5)
        return replace(self, weight=weight / weight.sum(axis=0))

    def replicate(self, rng: np.random.Generator) -> Floats:
        """One value for each draw and column."""
        factor = noise_factors(self.nu, self.weight.shape, rng)
        return rng.normal(self.moments.mean, self._sd(factor))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Column × draw."""
        draw = np.array([rng.choice(len(weight), count, p=weight) for weight in self.weight.T])
        mean, variance, noise = (np.take_along_axis(m.T, draw, axis=1) for m in self.moments)
        return rng.normal(mean, np.sqrt(variance + noise * noise_factors(self.nu, draw.shape, rng)))

    def _sd(self, factor: Floats | float) -> Floats:
        return np.sqrt(self.moments.variance + factor * self.moments.noise + JITTER)

    @property
    def _nodes(self) -> list[tuple[float, float]]:
        if np.isinf(self.nu):
            return [(1, 1)]
        factor = np.exp(LOG_FACTORS)
        chance = softmax(-self.nu / 2 * LOG_FACTORS - (self.nu / 2 - 1) / factor)
        return list(zip(factor, chance, strict=True))
