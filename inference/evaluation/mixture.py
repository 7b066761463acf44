"""The mixture of classifiers with the least expected cost.

A mixture draws one classifier for each person, so its error rates are the weighted means of
theirs. The cost is linear in those rates, and so is least at a corner of the classifiers' convex
hull or, under a cap, where an edge crosses the cap.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Real

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.errors import InputError


@dataclass(frozen=True)
class MixtureGoal:
    """The costs of the two errors, and an optional cap on the rate of one of them.

    A miss is a person in the adverse class who is not labelled so. A false alarm is the reverse.
    """

    miss_cost: float = 1.0
    false_alarm_cost: float = 1.0
    max_fnr: float | None = None
    max_fpr: float | None = None

    def cost(self, tpr: Floats, fpr: Floats, share: float) -> Floats:
        """The expected cost for one person."""
        misses, false_alarms = share * (1 - tpr), (1 - share) * fpr
        return self.miss_cost * misses + self.false_alarm_cost * false_alarms

    def excess(self, tpr: Floats, fpr: Floats) -> Floats:
        """How far the capped rate is above its cap."""
        if self.max_fnr is not None:
            return 1 - tpr - self.max_fnr
        return fpr - (1 if self.max_fpr is None else self.max_fpr)

    def __str__(self) -> str:
        costs = f"a miss costs {self.miss_cost:g} and a false alarm {self.false_alarm_cost:g}"
        for cap, rate in [(self.max_fnr, "negative"), (self.max_fpr, "positive")]:
            if cap is not None:
                return f"{costs}, with a false {rate} rate of at most {cap:g}"
        return costs


def check_goal(costs: Sequence[float], max_fnr: float | None, max_fpr: float | None) -> MixtureGoal:
    try:
        miss, false_alarm = map(float, costs)
    except (TypeError, ValueError):
        miss = false_alarm = math.nan
    if not (miss >= 0 and false_alarm >= 0 and 0 < miss + false_alarm < math.inf):
        raise InputError(
            f"costs: found {costs!r}, expected the costs of a miss and of a false alarm, "
            "such as 5,1. Neither may be negative, and one must be above 0."
        )
    if max_fnr is not None and max_fpr is not None:
        raise InputError("Cap either the false negative rate or the false positive rate, not both.")
    for name, cap in [("max_fnr", max_fnr), ("max_fpr", max_fpr)]:
        if cap is not None and not (isinstance(cap, Real) and 0 <= float(cap) <= 1):
            raise InputError(f"{name}: found {cap!r}, expected a rate from 0 to 1, such as 0.1.")
    return MixtureGoal(miss, false_alarm, max_fnr, max_fpr)


def least_cost_weights(tpr: Floats, fpr: Floats, share: float, goal: MixtureGoal) -> Floats:
    """Each classifier's weight, with at most two above 0. Some classifier must meet the cap."""
    cost, excess, pure = goal.cost(tpr, fpr, share), goal.excess(tpr, fpr), np.eye(len(tpr))
    candidates = list(pure[excess <= 0])
    for under, over in product(np.flatnonzero(excess < 0), np.flatnonzero(excess > 0)):
        share = excess[under] / (excess[under] - excess[over])
        candidates.append((1 - share) * pure[under] + share * pure[over])
    # After rounding, ties go to the first candidate, and single classifiers come first.
    return np.asarray(candidates[np.argmin((candidates @ cost / (cost.max() or 1)).round(12))])
