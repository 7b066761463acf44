"""The application as a fit keeps it: numbers, and the names of its logs and stages."""

import json

import pandas as pd
import xarray as xr

from forerun.data.spark.reader import Application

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
