"""A surface whose draws keep their places in the chains."""

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.inference.fits.trees import by_chain, thin
from forerun.inference.runs.stored import stored_points
from forerun.inference.runs.surface import Surface

MATRIX_VALUES = 6_000_000  # over all the draws, each of which has a matrix over the points


class Thinned:
    """Evenly spaced draws of each chain: as many as the size of the table allows, up to `most`."""

    def __init__(self, trace: xr.DataTree, most: int):
        affordable = MATRIX_VALUES // len(stored_points(trace).y) ** 2
        self.posterior = thin(trace["posterior"].to_dataset(), min(most, affordable))[0]
        groups = {"posterior": self.posterior, "runs": trace["runs"].to_dataset()}
        size = self.posterior.sizes["chain"] * self.posterior.sizes["draw"]
        self.surface = Surface(xr.DataTree.from_dict(groups), size)

    def by_chain(self, values: Floats, dim: str) -> xr.DataArray:
        """From the surface's own order of draws."""
        return by_chain(self.posterior, values[np.argsort(self.surface.rows)], dim)
