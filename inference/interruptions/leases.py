"""When machines come and go."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forerun.data.arrays import Floats


class Leases(NamedTuple):
    """A lease is the time from a machine's arrival to its loss.

    The clock reads 0 when on-demand machines would be ready. Without windows, each lease lasts an
    exponential time with the mean `lifetime`, and the next begins `startup` later. With them, all
    machines arrive `startup` after a window opens and are lost when it closes.
    """

    startup: float
    lifetime: float
    keys: NDArray[np.uint64]  # for each draw, the seed of its lifetimes
    opens: Floats
    closes: Floats
    period: float  # after which the windows repeat
    starts: Floats  # for each draw, where among the windows the machines are asked for

    @classmethod
    def independent(cls, startup: float, lifetime: float, keys: NDArray[np.uint64]) -> "Leases":
        none = np.empty(0)
        return cls(startup, lifetime, keys, none, none, 0.0, np.zeros(len(keys)))

    @classmethod
    def together(
        cls, startup: float, opens: Floats, closes: Floats, period: float, starts: Floats
    ) -> "Leases":
        """There must be a window, and each must be longer than `startup`."""
        return cls(startup, np.inf, np.zeros(len(starts), np.uint64), opens, closes, period, starts)

    def of_draws(self, draws: slice) -> "Leases":
        return self._replace(keys=self.keys[draws], starts=self.starts[draws])

    def as_one(self, machines: float) -> "Leases":
        """For a cluster that is lost as soon as any of its machines is."""
        return self._replace(lifetime=self.lifetime / machines)
