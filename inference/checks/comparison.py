"""Comparing fits of the same data by PSIS-LOO."""

import hashlib
import warnings
from collections.abc import Mapping

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from forerun.inference.checks.model import FEWEST_DRAWS, PARETO_LIMIT


def fingerprint(*arrays: ArrayLike) -> str:
    """A short name for these numbers, by which fits of the same data know each other."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, "<f8").data)
    return digest.hexdigest()[:12]


def obstacle(traces: Mapping[str, xr.DataTree]) -> str:
    """Why LOO cannot compare these fits of the same data, or "" if it can."""
    for name, trace in traces.items():
        if "log_likelihood" not in trace.children:
            return f"{name} has no log likelihood for single observations"
        if trace["posterior"].sizes["chain"] * trace["posterior"].sizes["draw"] < FEWEST_DRAWS:
            return f"{name} has fewer than {FEWEST_DRAWS} draws"
    kept = [trace["log_likelihood"].to_dataset().isel(chain=0, draw=0) for trace in traces.values()]
    try:
        xr.align(*kept, join="exact")
    except ValueError:
        return (
            "they keep different subsamples of the data. "
            "Fit them with the same --draws and --chains"
        )
    return ""


def compare(traces: Mapping[str, xr.DataTree]) -> pd.DataFrame:
    """ArviZ's table, best first, with the counts of `observations` and of `unreliable` ones."""
    with warnings.catch_warnings(action="ignore"):
        scores = {name: azs.loo(t, pointwise=True, reff=1.0) for name, t in traces.items()}
        table: pd.DataFrame = azs.compare(scores, method="stacking", round_to="none")
    return table.assign(
        observations=pd.Series({name: s.n_data_points for name, s in scores.items()}),
        unreliable=pd.Series(
            {name: int((s.pareto_k > PARETO_LIMIT).sum()) for name, s in scores.items()}
        ),
    )
