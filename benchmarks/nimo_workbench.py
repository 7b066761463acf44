"""A simulated workbench, with the ranges of the one in NIMO's paper (Shivam, Babu and Chase)."""

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.settings import settings_grid

LEVELS = {
    "speed": [451, 797, 930, 996, 1396],  # MHz
    "memory": [256, 512, 1024, 2048],  # MB
    "latency": list(range(0, 20, 2)),  # ms
}
VOLUME = 1_000
NOISE = 0.03  # the standard deviation of each occupancy's logarithm


def assignments() -> pd.DataFrame:
    return settings_grid(LEVELS).astype(float)


def true_seconds(settings: pd.DataFrame) -> pd.DataFrame:
    """The time on each resource, without noise."""
    speed, memory, latency = (settings[name].to_numpy(float) for name in LEVELS)
    uncached: Floats = np.minimum(1, 600 / memory) + 0.2
    occupancies = {
        "compute": 900 / speed,
        "network": 0.05 + 0.04 * latency * uncached,
        "storage": 0.3 * uncached * (speed / 900) ** 0.2,
    }
    return VOLUME * pd.DataFrame(occupancies, settings.index)


def measure(settings: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """The time on each resource in one run of each row."""
    seconds = true_seconds(settings)
    return seconds * rng.lognormal(0, NOISE, seconds.shape)
