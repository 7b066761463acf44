"""A Spark fit as plain arrays: the stored application, and the posterior's draws."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.spark.reader import Application
from forerun.inference.fits.draws import flatten
from forerun.models.spark.process import Parameters

# Each table's group, and the dimension of its rows.
GROUPS = {"runs": "run", "stages": "stage", "edges": "edge", "cells": "cell", "tasks": "task"}


def store_application(application: Application) -> dict[str, xr.Dataset]:
    groups = {}
    for name, dim in GROUPS.items():
        table: pd.DataFrame = getattr(application, name)
        numbers = table.drop(columns="name", errors="ignore")
        groups[name] = xr.Dataset(
            {str(column): (f"{dim}_row", own.to_numpy()) for column, own in numbers.items()},
            attrs={"names": json.dumps(list(table["name"]))} if "name" in table else {},
        )
    return groups


def stored_application(trace: xr.DataTree) -> Application:
    tables = {}
    for name in GROUPS:
        group = trace[name].to_dataset()
        tables[name] = pd.DataFrame({column: own.to_numpy() for column, own in group.items()})
        if "names" in group.attrs:
            tables[name]["name"] = pd.Series(json.loads(group.attrs["names"]), dtype=object)
    return Application(**tables, notes=())


BY_CELL = ("offset", "warm_up_offset")


def by_draw(array: xr.DataArray) -> Floats:
    return flatten(array).reshape(array.sizes["chain"] * array.sizes["draw"], -1)


def parameters(posterior: xr.Dataset) -> Parameters:
    """Each is draw × entry. The offsets have one for every cell, and are 0 in the first run."""
    found = {name: by_draw(posterior[name]) for name in Parameters._fields if name in posterior}
    for name in BY_CELL:
        none = np.zeros_like(found["level"])
        found[name] = np.hstack([none, found[name]]) if name in found else none
    return Parameters(**found)


class Expected(NamedTuple):
    """Each is draw × task. The first two are seconds, without their cell's offset."""

    work: Floats
    warm_up: Floats
    residual: Floats
    spread: Floats


def expected(p: Parameters, app: Application, tasks: pd.DataFrame) -> Expected:
    cell, first = tasks["cell"].to_numpy(), tasks["first"].to_numpy()
    stage_of_cell = app.cells["stage"].to_numpy()
    stage = stage_of_cell[cell]
    base = p.level - np.log1p(app.stages["mostly_first"].to_numpy() * np.exp(p.warm_up_odds))
    grown = base[:, stage_of_cell] + p.stage_growth[:, stage_of_cell] * app.cells["size"].to_numpy()
    centred = (
        tasks[["size", "remote"]].to_numpy() - app.stages[["size", "remote"]].to_numpy()[stage]
    )
    size, remote = centred.T
    work = np.exp(grown[:, cell] + p.elasticity[:, stage] * size + p.locality * remote)
    warm_up = np.exp((base + p.warm_up_odds)[:, stage_of_cell] + p.warm_up_offset)[:, cell]
    residual = np.log(tasks["seconds"].to_numpy() / (work + first * warm_up)) - p.offset[:, cell]
    spreads = np.hstack([p.later_spread, p.first_spread])
    return Expected(work, warm_up, residual, spreads[:, stage + first * len(app.stages)])
