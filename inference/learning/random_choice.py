"""Choosing runs at random: the baseline that any other strategy should beat."""

from dataclasses import dataclass

import numpy as np

from forerun.data.arrays import Floats
from forerun.inference.learning.strategy import History, Step, Strategy
from forerun.inference.seeds import stream


@dataclass(frozen=True)
class RandomChoice:
    """Implements `Strategy`. It runs each candidate once, and `model` forecasts from the runs."""

    count: int
    seed: int
    model: Strategy

    def next(self, history: History) -> Step:
        order = stream(self.seed, "random choice").permutation(self.count)
        left = order[~np.isin(order, history.candidate)]
        return Step(int(left[0]) if len(left) else None, self.model.next(history).error, "random")

    def forecast(self, history: History) -> Floats | None:
        return self.model.forecast(history)
