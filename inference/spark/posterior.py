"""A Spark fit as plain arrays: the stored application, and the posterior's draws."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.spark.reader import Application
from forerun.inference.fits.draws import flatten
from forerun.models.spark.observations import columns, task_columns, work_seconds
from forerun.models.spark.process import Conditions, Parameters, Stages, work_and_warm_up

# Each table's group, and the dimension of its rows.
GROUPS = {"runs": "run", "stages": "stage", "edges": "edge", "cells": "cell", "tasks": "task"}
TEXT = {"name": "names", "defect": "defects"}  # the columns of text, and the attribute for each
BY_CELL = ("offset", "warm_up_offset")


def store_application(application: Application) -> dict[str, xr.Dataset]:
    groups = {}
    for name, dim in GROUPS.items():
        table: pd.DataFrame = getattr(application, name)
        numbers = table.drop(columns=list(TEXT), errors="ignore")
        groups[name] = xr.Dataset(
            {str(column): (f"{dim}_row", values.to_numpy()) for column, values in numbers.items()},
            attrs={TEXT[c]: json.dumps(list(table[c])) for c in TEXT if c in table},
        )
    groups["runs"].attrs["application"] = json.dumps(application.name)
    return groups


def stored_application(idata: xr.DataTree) -> Application:
    tables = {}
    for name in GROUPS:
        group = idata[name].to_dataset()
        table = tables[name] = pd.DataFrame({c: values.to_numpy() for c, values in group.items()})
        for column, attribute in TEXT.items():
            if attribute in group.attrs:
                table[column] = pd.Series(json.loads(group.attrs[attribute]), dtype=object)
    return Application(name=json.loads(idata["runs"].attrs["application"]), **tables, notes=())


def parameters(posterior: xr.Dataset) -> Parameters:
    """Each is draw × entry. An effect that the fit's model did not have is 0."""
    draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    found = {
        n: flatten(posterior[n]).reshape(draws, -1) for n in Parameters._fields if n in posterior
    }
    by_stage = np.zeros_like(found["level"])
    for name in BY_CELL:
        found[name] = np.hstack([by_stage, found.get(name, by_stage[:, :0])])
    absent = dict.fromkeys(Parameters._fields, by_stage[:, :1])
    return Parameters(**absent | {"stage_contention": by_stage, "fetch_rate": by_stage} | found)


class Expected(NamedTuple):
    """Each is draw × task. The first two are seconds, without their cell's offset."""

    work: Floats
    warm_up: Floats
    residual: Floats
    spread: Floats


def expected(p: Parameters, app: Application, tasks: pd.DataFrame) -> Expected:
    """What the model expects of some of the logs' tasks, and how far each was from it."""
    cells, about = columns(Conditions, app.cells), task_columns(app, tasks)
    work, warm_up = work_and_warm_up(p, columns(Stages, app.stages), cells, about)
    residual = np.log(work_seconds(tasks) / (work + about.in_first_wave * warm_up))
    wave_and_stage = cells.stage[about.cell] + tasks["first"].to_numpy() * len(app.stages)
    spread = np.hstack([p.later_spread, p.first_spread])[:, wave_and_stage]
    return Expected(work, warm_up, residual - p.offset[:, about.cell], spread)
