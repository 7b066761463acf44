"""A predictor's attributes, and the two ways to decide when it takes another (step 2.2)."""

from abc import ABC, abstractmethod

import numpy as np

from forerun.inference.learning.nimo.samples import Attributes, Samples


class Predictor(ABC):
    """It starts as a constant, and takes attributes from the front of `order`."""

    def __init__(self, resource: int, order: Attributes, samples: Samples, threshold: float):
        self.resource, self.order = resource, order
        self.samples, self.threshold = samples, threshold
        self.gain = np.inf  # the fall in error for each run of its last turn

    @abstractmethod
    def explored(self) -> Attributes:
        """The attributes that its runs vary."""

    @abstractmethod
    def used(self) -> Attributes:
        """The attributes that it predicts from."""

    @abstractmethod
    def wants_attribute(self) -> bool: ...

    @abstractmethod
    def extend(self) -> None: ...

    def error(self) -> float:
        return self.samples.error(self.resource, self.used())


class Growing(Predictor):
    """One set, which grows when new runs no longer improve it by the threshold."""

    size = 0

    def explored(self) -> Attributes:
        return self.order[: self.size]

    def used(self) -> Attributes:
        return self.explored()

    def wants_attribute(self) -> bool:
        return self.gain < self.threshold

    def extend(self) -> None:
        self.size += 1


class Competing(Predictor):
    """Two sets. When one leads by the threshold, the other grows."""

    sizes = (0, 1)

    def explored(self) -> Attributes:
        return self.order[: max(self.sizes)]

    def used(self) -> Attributes:
        return self.order[: min(self.sizes, key=self._error)]

    def wants_attribute(self) -> bool:
        low, high = sorted(map(self._error, self.sizes))
        return high > low + self.threshold

    def extend(self) -> None:
        winner, loser = sorted(self.sizes, key=self._error)
        # Equal sets could not compete, so the loser passes over the winner.
        grown = loser + 1 + (loser + 1 == winner)
        if grown <= len(self.order):
            self.sizes = (min(winner, grown), max(winner, grown))

    def _error(self, size: int) -> float:
        return self.samples.error(self.resource, self.order[:size])
