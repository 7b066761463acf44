"""Helpers for PyMC graphs that compile quickly, and whose data can be swapped afterwards."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

type Tensor = Any


def shared_values(name: str, /, **values: Any) -> dict[str, Tensor]:
    """Arrays of fixed shape as slices of one `pm.Data`; `packing` says why there is only one."""
    arrays = {key: np.asarray(value, dtype=float) for key, value in values.items()}
    flat = np.concatenate([array.ravel() for array in arrays.values()])
    data = pt.specify_shape(pm.Data(name, flat), flat.shape)
    ends = np.cumsum([array.size for array in arrays.values()])
    return {
        key: data[end - array.size : end].reshape(array.shape)
        for (key, array), end in zip(arrays.items(), ends, strict=True)
    }


def sized(*dims: str) -> dict[str, Any]:
    """Named dimensions with their lengths spelled out, since each would be one more `pm.Data`."""
    coords = pm.modelcontext(None).coords
    return {"dims": dims, "shape": [len(coords[dim]) for dim in dims]} if dims else {}


def log_normal(name: str, priors: Mapping[str, Tensor], *dims: str) -> Tensor:
    """A positive variable whose prior is a (median, spread) pair."""
    return pm.LogNormal(name, pt.log(priors[name][0]), priors[name][1], **sized(*dims))
