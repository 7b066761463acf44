"""The loss by which classifiers are tuned and compared."""

import numpy as np

from forerun.data.arrays import Floats, Ints

LEAST_PROBABILITY = 1e-15


def log_losses(probabilities: Floats, band: Ints) -> Floats:
    """Minus the log of the probability given to each row's band. The last axes are rows × bands."""
    given = probabilities[..., np.arange(len(band)), band]
    return -np.log(given.clip(LEAST_PROBABILITY))
