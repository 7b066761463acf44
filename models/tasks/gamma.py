"""The Gamma distribution of single events."""

import numpy as np
from scipy.special import gammaln

from forerun.data.arrays import Floats


def log_density(shape: Floats | float, log_mean: Floats, value: Floats) -> Floats:
    """The log density of log(value), which does not depend on the unit."""
    ratio = np.log(value) - log_mean
    return shape * (np.log(shape) + ratio - np.exp(ratio)) - gammaln(shape)
