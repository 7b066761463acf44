"""ArviZ's convergence statistics for each scalar in a posterior."""

import warnings

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr

from forerun.inference.parallel import batches

MIN_DRAWS = 4  # ArviZ needs this many in each chain
BATCH_PARAMETERS = 500  # ArviZ holds about eight copies of the draws that it is given


def scalars(posterior: xr.Dataset) -> xr.DataArray:
    """The posterior as chain × draw × parameter, with labels such as "shape[write]"."""
    labels, variables, discrete, blocks = [], [], [], []
    for name, array in posterior.filter_by_attrs(nuisance=None).data_vars.items():
        array = array.transpose("chain", "draw", ...)
        names = [str(name)]
        if dims := array.dims[2:]:
            index = pd.MultiIndex.from_product([array[dim].to_numpy() for dim in dims])
            names = [f"{name}[{', '.join(map(str, key))}]" for key in index]
        labels += names
        variables += [str(name)] * len(names)
        discrete += [array.dtype.kind != "f"] * len(names)
        blocks.append(array.to_numpy().reshape(*array.shape[:2], -1))
    return xr.DataArray(
        np.concatenate(blocks, axis=2, dtype=float),
        dims=("chain", "draw", "parameter"),
        coords={
            "parameter": labels,
            "variable": ("parameter", variables),
            "discrete": ("parameter", discrete),
        },
    )


def convergence(posterior: xr.Dataset) -> pd.DataFrame:
    """R-hat, effective draws and the Monte Carlo error of the mean, in standard deviations.

    A statistic that does not exist is NaN: all of them for a discrete variable that is `certain`,
    which means that all its draws are equal.
    """
    draws = scalars(posterior)
    parts = batches(draws.sizes["parameter"], BATCH_PARAMETERS)
    return pd.concat(_convergence(draws[..., part]) for part in parts)


def _convergence(draws: xr.DataArray) -> pd.DataFrame:
    table = draws.coords.to_dataset().to_dataframe()
    table["certain"] = table["discrete"] & (draws == draws[0, 0]).all(["chain", "draw"]).to_numpy()
    statistics = ["r_hat", "ess_bulk", "ess_tail", "mcse"]
    table[statistics] = np.nan
    if draws.sizes["draw"] < MIN_DRAWS:
        return table
    if draws.sizes["chain"] == 1:  # its halves stand in for chains
        half = draws.sizes["draw"] // 2
        halves = [draws.isel(draw=slice(start, start + half)) for start in (0, half)]
        draws = xr.concat(halves, "chain")
    with warnings.catch_warnings(action="ignore"):
        table["r_hat"] = azs.rhat(draws).to_numpy()
        table["ess_bulk"] = azs.ess(draws, method="bulk").to_numpy()
        table["ess_tail"] = azs.ess(draws, method="tail", prob=(0.05, 0.95)).to_numpy()
        table["mcse"] = (azs.mcse(draws, method="mean") / draws.std(["chain", "draw"])).to_numpy()
    table.loc[table["certain"], statistics] = np.nan
    table.loc[table["discrete"], "ess_tail"] = np.nan
    return table
