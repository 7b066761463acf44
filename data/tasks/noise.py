"""How single events vary about their mean: most are usual, and a few are stalls.

    usual event ~ Gamma(shape,       mean = m)                      with probability 1 − stall
    stall       ~ Gamma(stall_shape, mean = m · (1 + stall_delay))  with probability stall

m is such that the two kinds together have the mean that the regression gives. A fit of a mixture of
Gammas matches the data's mean whatever their true skew, and the mean is what adds up over a task.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads `special` on first use. It is slow to import, and forecasts do without

from forerun.data.arrays import Floats
from forerun.data.tasks.parts import Part

# A local read is so brief that any pause dwarfs it, so its stalls span orders of magnitude. Remote
# reads are never quicker than their link, and a broad Gamma for them would claim those stalls.
STALL_SHAPE = np.array([{Part.local_read: 1 / 3, Part.remote_read: 4.0}.get(p, 2.0) for p in Part])


class Component(NamedTuple):
    """One of the two Gammas."""

    weight: Any
    shape: Any
    mean: Any


class EventNoise(NamedTuple):
    """The distribution of an event's time over its mean. The fields broadcast together."""

    shape: Any
    stall: Any
    stall_delay: Any
    stall_shape: Any

    def components(self) -> tuple[Component, Component]:
        """Usual events and stalls. This serves the graphs too, whose fields are tensors."""
        usual_mean, factor = 1 / (1 + self.stall * self.stall_delay), 1 + self.stall_delay
        return (
            Component(1 - self.stall, self.shape, usual_mean),
            Component(self.stall, self.stall_shape, usual_mean * factor),
        )

    def log_densities(self, ratio: Floats) -> list[Floats]:
        """The joint log density of log(ratio) and the event's being usual, and being a stall."""
        log_ratio = np.log(ratio)
        with np.errstate(divide="ignore"):
            return [
                (np.log(weight) + shape * np.log(shape / mean) - scipy.special.gammaln(shape))
                + shape * (log_ratio - ratio / mean)
                for weight, shape, mean in self.components()
            ]

    def log_density(self, ratio: Floats) -> Floats:
        """The density of log(ratio), on the log scale. It is free of units."""
        return np.asarray(np.logaddexp(*self.log_densities(ratio)))

    def cdf(self, ratio: Floats) -> Floats:
        each = (
            c.weight * scipy.special.gammainc(c.shape, c.shape * ratio / c.mean)
            for c in self.components()
        )
        return np.asarray(sum(each))

    def variance(self) -> Floats:
        return np.asarray(
            sum(c.weight * c.mean**2 * (1 + 1 / c.shape) for c in self.components()) - 1
        )

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> Floats:
        usual, stall = self.components()
        stalled = rng.random(size) < self.stall
        shape = np.where(stalled, stall.shape, usual.shape)
        return np.asarray(rng.gamma(shape, np.where(stalled, stall.mean, usual.mean) / shape))
