"""ArviZ's convergence statistics for each scalar in a posterior."""

import hashlib
import warnings

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr

from forerun.inference.fits.record import Record
from forerun.inference.parallel import batches

FEWEST_DRAWS = 4  # ArviZ needs this many in each chain
AT_ONCE = 500  # parameters: ArviZ holds about eight copies of the draws that it is given
# The table takes seconds, and separate public calls ask for it: a fit, then its summary or report.
_latest: dict[tuple[object, ...], pd.DataFrame] = {}


def as_nuisance(draws: xr.DataArray) -> xr.DataArray:
    """Mark a variable that is stored only so that PyMC finds it. Checks and reports pass it by."""
    return draws.astype(np.float32).assign_attrs(nuisance=1)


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

    A statistic that does not exist is NaN: all of them for a discrete variable that is certain.
    """
    draws = scalars(posterior)
    digest = hashlib.sha1(np.ascontiguousarray(draws).data, usedforsecurity=False).digest()
    key = (digest, draws.shape, *draws["parameter"].to_numpy())
    if (table := _latest.get(key)) is None:
        _latest.clear()
        parts = batches(draws.sizes["parameter"], AT_ONCE)
        table = _latest[key] = pd.concat(_convergence(draws[..., part]) for part in parts)
    return table.copy()


def _convergence(draws: xr.DataArray) -> pd.DataFrame:
    table = draws.coords.to_dataset().to_dataframe()
    table["certain"] = table["discrete"] & (draws == draws[0, 0]).all(["chain", "draw"]).to_numpy()
    statistics = ["r_hat", "ess_bulk", "ess_tail", "mcse"]
    table[statistics] = np.nan
    if draws.sizes["draw"] < FEWEST_DRAWS:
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


def summary(record: Record) -> pd.DataFrame:
    """Each variable's worst R-hat and effective draws, and the divergences, if there are chains."""
    tables = {}
    for name, trace in record.idatas.items():
        if "sample_stats" not in trace.children:
            continue
        worst = {"r_hat": "max", "ess_bulk": "min", "ess_tail": "min"}
        table = (
            convergence(trace["posterior"].to_dataset()).groupby("variable", sort=False).agg(worst)
        )
        stats = trace["sample_stats"]
        diverging = int(stats["diverging"].sum()) if "diverging" in stats else np.nan
        tables[name] = table.round({"ess_bulk": 0, "ess_tail": 0}).assign(divergences=diverging)
    if not tables:
        return pd.DataFrame(columns=["variable", "r_hat", "ess_bulk", "ess_tail", "divergences"])
    joined = pd.concat(tables, names=[record.models_are]).reset_index()
    return joined.drop(columns=record.models_are) if len(tables) == 1 else joined
