"""A test of extrapolation: fit again without the largest runs, and forecast them.

Those runs decide the curve's far end, so reweighting the draws could not stand in for a refit.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Bools
from forerun.inference.fits.record import Record
from forerun.inference.forecasts import LEVEL
from forerun.inference.runs.fitting import bare_idata, draw_posterior
from forerun.inference.runs.predictive import Predictive
from forerun.inference.runs.surface import Surface
from forerun.inference.sampling.nuts import Sampler
from forerun.inference.seeds import stream
from forerun.models.runs.model import run_model
from forerun.models.runs.priors import RunPriors

MIN_VALUES = 4  # of a setting in a program, for its largest to be held out
HELD_SHARE = 0.2  # of those values
MAX_SETTINGS = 2  # those that change the time most each get a refit
MAX_DRAWS, MAX_TUNE = 150, 150
FORECAST_DRAWS = 1_000


def with_holdout(record: Record, priors: RunPriors) -> Record:
    """Add the group `held_out` to each model that has enough values of some number."""
    draws, tune = record.settings["draws"], record.settings["tune"]
    sampler, idatas = Sampler(min(draws, MAX_DRAWS), min(tune, MAX_TUNE), 1), {}
    for name, idata in record.idatas.items():
        surface, idatas[name] = Surface(idata, sampled_only=True), idata.copy()
        largest = {axis: _is_largest(surface, axis) for axis in _by_influence(surface)}
        forecasts = [
            _forecast(surface, largest[axis], priors, sampler, record.seed).assign(axis=axis)
            for axis in [axis for axis in largest if largest[axis].any()][:MAX_SETTINGS]
        ]
        if forecasts:
            table = pd.concat(forecasts)
            group = {str(column): ("forecast", values) for column, values in table.items()}
            idatas[name]["held_out"] = xr.DataTree(xr.Dataset(group))
    return replace(record, idatas=idatas)


def _by_influence(surface: Surface) -> list[int]:
    """The axes of the numbers, by how much each changes the time over its range."""
    inputs, program = surface.ranges.inputs(surface.points.x), surface.points.program
    axes = np.flatnonzero(~surface.space.is_category)
    change = np.zeros(len(axes))
    for each, point in zip(*np.unique(program, return_index=True), strict=True):
        elasticity = np.median(surface.parameters(each).elasticity, axis=0)
        change += np.abs(elasticity) * inputs.span[point]
    return [int(axis) for axis in axes[np.argsort(-change)]]


def _is_largest(surface: Surface, axis: int) -> Bools:
    """The points to hold out, with any timeouts at values as large."""
    points = surface.points
    value = pd.Series(points.x[:, axis])
    finished = value.mask(points.censored).groupby(points.program)
    count = finished.transform("nunique")
    is_held = finished.rank("dense", ascending=False) <= np.maximum(1, HELD_SHARE * count)
    edge = value.where(is_held & (count >= MIN_VALUES)).groupby(points.program).transform("min")
    return np.asarray(value >= edge)


def _forecast(
    surface: Surface, held: Bools, priors: RunPriors, sampler: Sampler, seed: int
) -> pd.DataFrame:
    """For each finished point that is held out, the quantiles of its mean log time."""
    points, rest = surface.points, surface.points.take(np.flatnonzero(~held))
    draws = draw_posterior(run_model(rest, priors, keep_empty=True), sampler, seed)
    refitted = Surface(bare_idata(surface.runs, rest, surface.resource, draws))
    scored = np.flatnonzero(held & ~points.censored)
    moments, nu = refitted.moments(points.x[scored]), surface.constants.noise_nu
    forecast = Predictive.of(moments, nu, points.count[scored])
    levels = [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2]
    quantiles = np.quantile(forecast.sample(FORECAST_DRAWS, stream(seed, "held out")), levels, 1)
    return pd.DataFrame(quantiles.T, columns=["lower", "median", "upper"]).assign(point=scored)
