"""The squared-exponential kernel in NumPy.

The task model, the thesis's model and the exact forms share it, in fitting and in forecasting.
"""

import numpy as np

from forerun.data.arrays import Floats

JITTER = 1e-4


def squared_gaps(a: Floats, b: Floats) -> Floats:
    """Squared differences along each input, between every row of `a` and every row of `b`."""
    return (a[:, None, :] - b[None, :, :]) ** 2


def squared_exponential(a: Floats, b: Floats, r: Floats) -> Floats:
    """exp(−Σ r_d Δ_d²) between the rows of `a` and `b`, for each row of `r`."""
    return np.exp(-np.tensordot(r, squared_gaps(a, b), axes=(-1, -1)))


def correlation(points: Floats, r: Floats, jitter: float = JITTER) -> Floats:
    """Among these points, with the jitter that keeps it invertible, for each row of `r`."""
    return squared_exponential(points, points, r) + jitter * np.eye(len(points))
