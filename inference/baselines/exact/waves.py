"""A job's time by the wave formulas (section 3.6.2).

Tasks run in q1 waves, of which the last has q2 tasks. While the waves stay apart, the job's time is
the latest of q2 slots that each run q1 tasks in a row [3.37, 3.38, 3.40].
"""

from dataclasses import dataclass
from functools import cached_property
from math import inf, isnan, sqrt

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate, special

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, warn
from forerun.inference.baselines.exact import arguments
from forerun.inference.baselines.exact.sums import TMixture

MAX_OVERSHOOT = 0.01


@dataclass(frozen=True)
class Waves:
    """`count` is q1 [3.33], and `last` is the q2 tasks in the last wave [3.34]."""

    count: int
    last: int
    slots: int

    def mix_slowly(self, mean: float, sd: float, confidence: float = 0.95) -> bool:
        """[3.36]: √q1 · sd · K < mean, where q2 Normals all stay below K with this confidence."""
        mean, sd = _checked_mean_and_sd(mean, sd)
        confidence = arguments.single(
            "confidence", arguments.probabilities("confidence", confidence)
        )
        return bool(sqrt(self.count) * sd * special.ndtri(confidence ** (1 / self.last)) < mean)

    def overshoot(self, mean: float, sd: float) -> float:
        """A generous estimate of the share by which the wave formulas overstate the job's time.

        They give the last wave to any q2 slots, but a scheduler gives it to the first that are
        free. This compares when the latest of those slots starts, in each case.
        """
        mean, sd = _checked_mean_and_sd(mean, sd)
        earlier = _normal_order_statistic(self.last, self.last) - _normal_order_statistic(
            self.last, self.slots
        )
        return sqrt(self.count - 1) * sd * earlier / (self.count * mean)


def waves(tasks: int, slots: int) -> Waves:
    """The waves of this many tasks, on a cluster with N · S slots in all."""
    slots = arguments.count("slots", slots)
    before, last = divmod(arguments.count("tasks", tasks) - 1, slots)
    return Waves(before + 1, last + 1, slots)


def _checked_mean_and_sd(mean: float, sd: float) -> tuple[float, float]:
    """A task's mean time and its standard deviation, checked."""
    return (
        arguments.single("mean", arguments.positive("A task's mean time", mean)),
        arguments.single("sd", arguments.not_negative("A task's standard deviation", sd)),
    )


def _normal_order_statistic(rank: int, among: int) -> float:
    """The mean of the rank-th smallest among independent standard Normals."""
    z = np.linspace(-9, 9, 1801)
    below, above = (rank - 1) * special.log_ndtr(z), (among - rank) * special.log_ndtr(-z)
    return float(z @ special.softmax(below + above - z**2 / 2))


@dataclass(frozen=True)
class JobTime:
    """`slot` is the distribution of q1 tasks in a row. `doubt` says why waves are a poor model."""

    slot: TMixture
    waves: Waves
    doubt: str | None

    def cdf(self, x: ArrayLike) -> Floats:
        return self.slot.cdf(x) ** self.waves.last

    def pdf(self, x: ArrayLike) -> Floats:
        """[3.37]."""
        return self.waves.last * self.slot.cdf(x) ** (self.waves.last - 1) * self.slot.pdf(x)

    def quantile(self, probability: float) -> float:
        chance = arguments.single(
            "probability", arguments.probabilities("probability", probability)
        )
        return self.slot.quantile(chance ** (1 / self.waves.last))

    @cached_property
    def mean(self) -> float:
        """[3.38], integrated by parts, because the cdf has no narrow peaks to miss."""
        if isnan(self.slot.mean):
            raise InputError("A job has no mean time when a term has 1 degree of freedom.")
        low, high = self.quantile(0.01), self.quantile(0.99)
        centre, unit = (low + high) / 2, (high - low) / 2

        def tails(u: float) -> float:
            # Steps in sinh(u) are fine near the centre and long in heavy tails.
            below, above = self.cdf(centre + unit * np.sinh([-u, u]))
            return float((1 - above - below) * np.cosh(u))

        return centre + unit * integrate.quad(tails, 0, 12, epsabs=1e-6, limit=500)[0]


def job_time(task: TMixture, tasks: int, slots: int) -> JobTime:
    """The job's time on N · S slots in all. It warns if the wave formulas do not apply."""
    layout = waves(tasks, slots)
    if doubt := _why_inapplicable(layout, task.mean, sqrt(task.variance)):
        warn(doubt)
    return JobTime(task.repeated(layout.count), layout, doubt)


def normal_job_mean(mean: float, sd: float, tasks: int, slots: int) -> float:
    """[3.40]: q1 · mean + √q1 · sd · E[the largest of q2 standard Normals]. It warns likewise."""
    layout, (mean, sd) = waves(tasks, slots), _checked_mean_and_sd(mean, sd)
    if doubt := _why_inapplicable(layout, mean, sd):
        warn(doubt)
    return layout.count * mean + sqrt(layout.count) * sd * _normal_order_statistic(
        layout.last, layout.last
    )


def _why_inapplicable(layout: Waves, mean: float, sd: float) -> str | None:
    if layout.count == 1 or layout.slots == 1:
        return None
    if sd == inf:
        reason = "task times have no finite variance"
    elif not layout.mix_slowly(mean, sd):
        reason = f"{layout.count} waves mix when task times vary by {sd / mean:.0%}"
    elif (overshoot := layout.overshoot(mean, sd)) > MAX_OVERSHOOT:
        reason = (
            f"the last wave takes the first {layout.last} of {layout.slots} slots to be free, "
            f"so they may overstate the time by about {overshoot:.1%}"
        )
    else:
        return None
    return f"The wave formulas do not apply: {reason}. Simulate the job instead, with `predict`."
