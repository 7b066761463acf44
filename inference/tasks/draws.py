"""A task posterior as plain arrays, with one row for each draw, chain after chain."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.inference.fits.trees import flatten
from forerun.models.tasks import terms


class Draws(NamedTuple):
    """The parameters that all runs share."""

    shape: Floats
    contention: Floats
    run_sd: Floats
    setting_sd: Floats
    amplitude: Floats
    r: Floats
    miss: Floats
    slope: Floats


def parameters(posterior: xr.Dataset) -> Draws:
    shared = (np.atleast_2d(flatten(posterior[name]).T).T for name in Draws._fields[:-1])
    return Draws._make([*shared, coefficients(posterior, terms.SLOPES)])


def coefficients(posterior: xr.Dataset, listed: tuple[terms.Term, ...]) -> Floats:
    """As draw × term. A term that the fit was made without has a coefficient of 0."""
    stored = posterior["coefficient"]
    if unknown := set(stored.indexes["term"]) - {term.name for term in terms.ALL}:
        raise InputError(
            f"This fit has the regression term {min(unknown)!r}, which this forerun does not "
            "know. Open it with the forerun that made it."
        )
    return flatten(stored.reindex(term=[term.name for term in listed], fill_value=0.0))
