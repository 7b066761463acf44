"""Between the plain draws of the credit GP and ArviZ's named dimensions."""

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.inference.credit.latent import Latent
from forerun.inference.fits.trees import flatten
from forerun.models.credit.basis import CONTRAST_NAMES

DIMS = {"intercept": ("contrast",), "weights": ("direction", "contrast")}


def as_latent(posterior: xr.Dataset) -> Latent:
    ordered = posterior.transpose(..., "direction", "contrast")
    return Latent(*(flatten(ordered[name]) for name in Latent._fields))


def as_tree(latent: Latent, bound: Floats) -> xr.DataTree:
    """A variational fit's draws as one chain, with the history of its bound."""
    posterior = xr.Dataset(
        {
            name: (("chain", "draw", *DIMS.get(name, ())), x[None])
            for name, x in latent._asdict().items()
        },
        coords={
            "chain": [0],
            "draw": np.arange(len(latent.amplitude)),
            "contrast": list(CONTRAST_NAMES),
        },
    )
    return xr.DataTree.from_dict(
        {"posterior": posterior, "variational": xr.Dataset({"bound": ("step", bound)})}
    )
