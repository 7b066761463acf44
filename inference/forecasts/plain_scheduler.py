"""The scheduler in plain NumPy, for jobs so small that loading Numba would take longer."""

import numpy as np

from forerun.data.arrays import Floats

MOST_WORK = 50_000_000  # draws × tasks × slots


def free_times(seconds: Floats, slots: int) -> Floats:
    """The same, to the last bit, as `scheduler.free_times`."""
    draws, used = np.arange(len(seconds)), min(slots, seconds.shape[1])
    free_at = seconds[:, :used].copy()
    for task in seconds.T[used:]:
        free_at[draws, free_at.argmin(axis=1)] += task
    return np.sort(free_at, axis=1)
