"""Between the plain draws of the credit GP and ArviZ's named dimensions."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.inference.credit.latent import Latent
from forerun.inference.fits.trees import flatten
from forerun.inference.sampling.predictive import evaluate
from forerun.models.credit.basis import LOG_LENGTH_RANGE

if TYPE_CHECKING:
    import pymc as pm

DIMS = {"intercept": ("contrast",), "weights": ("direction", "contrast")}


def as_latent(posterior: xr.Dataset) -> Latent:
    ordered = posterior.transpose(..., "direction", "contrast")
    return Latent(*(flatten(ordered[name]) for name in Latent._fields))


def as_tree(model: "pm.Model", latent: Latent, bound: Floats) -> xr.DataTree:
    """A variational fit's draws as one chain of the model's, with the history of its bound."""
    posterior = xr.Dataset(
        {
            name: (("chain", "draw", *DIMS.get(name, ())), values[None])
            for name, values in latent._asdict().items()
        },
        coords={
            "chain": [0],
            "draw": np.arange(len(latent.amplitude)),
            **{dim: list(model.coords[dim]) for dim in DIMS["weights"]},
        },
    ).transpose(..., "contrast", "direction")
    return xr.DataTree.from_dict(
        {
            "posterior": _with_free_variables(model, posterior),
            "variational": xr.Dataset({"bound": ("step", bound)}),
        }
    )


def _with_free_variables(model: "pm.Model", posterior: xr.Dataset) -> xr.Dataset:
    """Adds the free variables from which the model derives these draws."""
    low, high = LOG_LENGTH_RANGE
    inverses = {
        "length_share": (posterior["log_length_scale"] - low) / (high - low),
        "length_scale": np.exp(posterior["log_length_scale"]),
        "correlation_share": (posterior["correlation"] + 1) / 2,
    }
    posterior = posterior.assign({k: v for k, v in inverses.items() if k in model.named_vars})
    # weights = stretched / stretch, and the stretch is the same in every draw.
    first = posterior.isel(draw=[0])
    first["stretched"] = xr.ones_like(first["weights"])
    shrinkage = evaluate(model, {"weights": model["weights"]}, first)["weights"]
    return posterior.assign(stretched=posterior["weights"] / shrinkage.isel(draw=0, drop=True))
