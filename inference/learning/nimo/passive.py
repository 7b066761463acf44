"""NIMO's regressions on every attribute, for runs that something else chooses."""

import pandas as pd

from forerun.data.arrays import Floats
from forerun.inference.learning.nimo.assignments import Assignments
from forerun.inference.learning.nimo.samples import Attributes, Samples
from forerun.inference.learning.strategy import History, Step


class Regressions:
    """Implements `Strategy`, but only forecasts and gives its leave-one-out error."""

    def __init__(self, candidates: pd.DataFrame, volume: str | None):
        self.assignments, self.volume = Assignments(candidates), volume

    def next(self, history: History) -> Step:
        samples, attributes = self._samples(history)
        enough = len(samples.training) > 2 * len(self.assignments.names)
        return Step(None, samples.overall_error(attributes) if enough else None, "regression")

    def forecast(self, history: History) -> Floats | None:
        samples, attributes = self._samples(history)
        return samples.forecast(attributes)

    def _samples(self, history: History) -> tuple[Samples, list[Attributes]]:
        samples = Samples(self.assignments, history, self.volume)
        samples.reveal(len(history))
        return samples, [tuple(range(len(self.assignments.names)))] * len(samples.resources)
