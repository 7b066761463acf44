"""A pipeline in a fit's groups. Its tags and hosts are not kept."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.pipeline.reader import Pipeline

TEXT = ("name", "defect", "kind")  # columns that are kept as JSON, in their group's attributes


def store_table(name: str, table: pd.DataFrame) -> xr.Dataset:
    numbers = table.drop(columns=list(TEXT), errors="ignore").infer_objects()
    return xr.Dataset(
        {str(column): (f"{name}_row", values.to_numpy()) for column, values in numbers.items()},
        attrs={column: json.dumps(list(table[column])) for column in TEXT if column in table},
    )


def stored_table(idata: xr.DataTree, name: str) -> pd.DataFrame:
    group = idata[name].to_dataset()
    text = {column: json.loads(group.attrs[column]) for column in TEXT if column in group.attrs}
    return pd.DataFrame({column: values.to_numpy() for column, values in group.items()} | text)


def store_pipeline(pipeline: Pipeline, processes: pd.DataFrame) -> dict[str, xr.Dataset]:
    """`processes` has whatever else is to be kept about each."""
    tables = {
        "processes": processes.assign(name=pipeline.processes),
        "traces": pipeline.traces,
        "tasks": pipeline.tasks,
        "edges": pd.DataFrame(pipeline.edges, columns=["before", "after"]),
        "links": pipeline.links,
    }
    return {name: store_table(name, table) for name, table in tables.items()}


def stored_pipeline(idata: xr.DataTree) -> Pipeline:
    names = ("processes", "traces", "tasks", "edges", "links")
    processes, traces, tasks, edges, links = (stored_table(idata, name) for name in names)
    pairs = edges[["before", "after"]].to_numpy(np.int64)
    return Pipeline(tuple(processes["name"]), traces, tasks, pairs, links)
