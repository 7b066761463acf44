"""Arrays of posterior draws: reshaped, thinned and labelled.

ArviZ keeps draws along `chain` and `draw`. Forecasts use plain arrays with one row for each draw.
"""

from typing import Any

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats, Ints

PRIOR_DRAWS = 500


def flatten(array: xr.DataArray) -> Floats:
    """One row for each draw, chain after chain."""
    values = array.transpose("chain", "draw", ...).to_numpy()
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:]).astype(float)


def by_chain(like: xr.Dataset, values: Any, *dims: str) -> xr.DataArray:
    """The inverse of `flatten`, with the chains and draws of `like`."""
    shaped = values.reshape(like.sizes["chain"], -1, *values.shape[1:])
    coords = {"chain": like["chain"], "draw": like["draw"]}
    return xr.DataArray(shaped, coords, ("chain", "draw", *dims))


def select[P: tuple[Any, ...]](parameters: P, draws: Any) -> P:
    """Some draws of a named tuple of flattened arrays."""
    return type(parameters)(*(values[draws] for values in parameters))


def as_nuisance(draws: xr.DataArray) -> xr.DataArray:
    """Mark a variable that is stored only so that PyMC finds it. Checks and reports skip it."""
    return draws.astype(np.float32).assign_attrs(nuisance=1)


def thin(sampled: xr.Dataset, max_draws: int) -> tuple[xr.Dataset, Ints]:
    """At most this many evenly spaced draws, and their rows among the flattened draws."""
    chains, draws = sampled.sizes["chain"], sampled.sizes["draw"]
    kept = np.arange(0, draws, -(-draws // max(1, max_draws // chains)))
    return sampled.isel(draw=kept), (draws * np.arange(chains)[:, None] + kept).ravel()
