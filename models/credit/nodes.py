"""Interpolation in the log length scale, so that sampling never has to form a kernel matrix."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from forerun.data.arrays import Floats

LOG_LENGTH_RANGE = (-1.0, 1.6)


class Nodes:
    """Something that is computed at the Chebyshev nodes `log_lengths`, and interpolated."""

    log_lengths: Floats

    @cached_property
    def interpolation(self) -> Floats:
        """Turns the Chebyshev polynomials into the weight of each node, as degree × node."""
        return np.linalg.inv(self._polynomials(self.log_lengths))

    def node_weights(self, log_length_scale: Any) -> Any:
        """Lagrange interpolation weights, which depend only on where the nodes are."""
        return self._polynomials(log_length_scale) @ self.interpolation

    def _polynomials(self, log_length_scale: Any) -> Floats:
        values = chebvander(to_unit(log_length_scale), len(self.log_lengths) - 1)
        return values.reshape(*np.shape(log_length_scale), -1)


def chebyshev_nodes(count: int) -> Floats:
    return np.interp(chebpts1(count), (-1, 1), LOG_LENGTH_RANGE)


def to_unit(log_length_scale: Any) -> Any:
    """From `LOG_LENGTH_RANGE` to (−1, 1), for arrays and tensors alike."""
    low, high = LOG_LENGTH_RANGE
    return (2 * log_length_scale - low - high) / (high - low)
