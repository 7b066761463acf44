"""A task posterior as plain arrays, with one row for each draw, chain after chain."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.inference.fits.trees import flatten
from forerun.models.tasks import terms


class Draws(NamedTuple):
    """The draws of `likelihood.Parameters`, but for those of single runs."""

    shape: Floats
    contention: Floats
    run_sd: Floats
    setting_sd: Floats
    amplitude: Floats
    r: Floats
    miss: Floats
    slope: Floats


def parameters(posterior: xr.Dataset) -> Draws:
    """From the sampler's own draws, or from a fit's, where slopes are among the coefficients."""
    if "slope" not in posterior:
        slopes = posterior["coefficient"].sel(term=[term.name for term in terms.SLOPES])
        posterior = posterior.assign(slope=slopes.rename(term="slope_term"))
    return Draws(*(np.atleast_2d(flatten(posterior[name]).T).T for name in Draws._fields))
