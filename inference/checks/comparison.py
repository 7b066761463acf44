"""Comparing fits of the same data by PSIS-LOO."""

import hashlib
import warnings
from collections.abc import Mapping

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from forerun.inference.checks.model import MIN_DRAWS


def fingerprint(*arrays: ArrayLike) -> str:
    """A short digest of these numbers, which shows whether two fits have the same data."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, "<f8").data)
    return digest.hexdigest()[:12]


def obstacle(idatas: Mapping[str, xr.DataTree]) -> str:
    """Why LOO cannot compare these fits of the same data, or "" if it can."""
    for name, idata in idatas.items():
        if "log_likelihood" not in idata.children:
            return f"{name} has no log likelihood for single observations"
        if idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"] < MIN_DRAWS:
            return f"{name} has fewer than {MIN_DRAWS} draws"
    kept = [idata["log_likelihood"].to_dataset().isel(chain=0, draw=0) for idata in idatas.values()]
    try:
        xr.align(*kept, join="exact")
    except ValueError:
        return (
            "they keep different subsamples of the data. "
            "Fit them with the same --draws and --chains"
        )
    return ""


def compare(idatas: Mapping[str, xr.DataTree]) -> pd.DataFrame:
    """ArviZ's table, best first, with the counts of `observations` and of `unreliable` ones."""
    with warnings.catch_warnings(action="ignore"):
        scores = {name: azs.loo(t, pointwise=True, reff=1.0) for name, t in idatas.items()}
        table: pd.DataFrame = azs.compare(scores, method="stacking", round_to="none")
    return table.assign(
        observations=pd.Series({name: s.n_data_points for name, s in scores.items()}),
        unreliable=pd.Series(
            {name: int((s.pareto_k > s.good_k).sum()) for name, s in scores.items()}
        ),
    )
