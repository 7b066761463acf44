"""Forecasts of the runs that a fit has seen, each as if it had not."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtr, softmax

from forerun.data.arrays import Floats, Ints
from forerun.inference.runs.surface import Surface
from forerun.models.runs.points import Points


@dataclass(frozen=True)
class Mixture:
    """For each column, a Normal under each draw of the parameters. A column's weights sum to 1."""

    mean: Floats
    sd: Floats
    weight: Floats

    @property
    def centre(self) -> Floats:
        return np.asarray((self.weight * self.mean).sum(axis=0))

    def cdf(self, y: Floats) -> Floats:
        return np.asarray((self.weight * ndtr((y - self.mean) / self.sd)).sum(axis=0))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Column × draw."""
        values = rng.standard_normal((self.mean.shape[1], count))
        for column, weight in enumerate(self.weight.T):
            own = rng.choice(len(weight), count, p=weight)
            values[column] = self.mean[own, column] + self.sd[own, column] * values[column]
        return values


def log_density(points: Points, mean: Floats, variance: Floats) -> Floats:
    """Of each point under these moments. For a timeout, it is the chance of passing the limit."""
    z = (points.y + points.level - mean) / np.sqrt(variance)
    return np.where(points.censored, log_ndtr(-z), -(z**2 + np.log(2 * np.pi * variance)) / 2)


def settings_left_out(surface: Surface, *, new_run: bool = False) -> Mixture:
    """Each point's mean log time given the other points, or that of one new run there."""
    mean, variance = surface.left_out()
    weight = _forgetting(log_density(surface.points, mean, variance))
    if new_run:
        variance = variance + surface.p.noise[:, None] ** 2 * (1 - 1 / surface.points.count)
    return Mixture(mean, np.sqrt(variance), weight)


def runs_left_out(surface: Surface, rows: Ints, y: Floats) -> Mixture:
    """The log times `y` of these finished runs, each given all others, its repeats included."""
    points, noise = surface.points, surface.p.noise[:, None] ** 2
    own = points.of_run[rows]
    mean, variance = (values[:, own] for values in surface.left_out())
    count = points.count[own]
    unknown = np.maximum(variance - noise / count, 1e-12)
    repeats = count * (points.y[own] + points.level) - y
    precision = 1 / unknown + (count - 1) / noise
    mean, sd = (mean / unknown + repeats / noise) / precision, np.sqrt(1 / precision + noise)
    return Mixture(mean, sd, _forgetting(-(((y - mean) / sd) ** 2) / 2 - np.log(sd)))


def _forgetting(log_likelihood: Floats) -> Floats:
    """Truncated importance weights, which take out what each column taught the parameters."""
    weight = np.minimum(softmax(-log_likelihood, axis=0), len(log_likelihood) ** -0.5)
    return np.asarray(weight / weight.sum(axis=0))
