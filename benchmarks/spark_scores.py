"""Spark forecasts beside measured runs, and beside two rivals that need no model."""

import warnings

import numpy as np
import pandas as pd
from common import figure

import forerun
from forerun.data.spark.reader import read_application
from forerun.inference.simulate import Durations, simulate
from forerun.inference.spark.clusters import clusters_of, job_on

RIVALS = {"constant": "time × executors held constant", "replayed": "task times replayed unchanged"}


def fit(logs, **options):
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        return forerun.fit_spark(logs, seed=1, chains=2, draws=500, progress=False, **options)


def forecasts(fitted, logs, runs):
    """`runs` has settings and measured `seconds`. Adds forecasts, the rivals' and any `spill`."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = fitted.predict(runs)
    app = read_application(logs)
    settings = runs.reindex(columns=["executors", "input_scale"]).fillna(app.runs.iloc[0])
    rivals = [_rivals(app, *row) for row in settings.itertuples(index=False)]
    return table.assign(
        **dict(zip(RIVALS, np.transpose(rivals), strict=True)),
        spill=any("may spill" in str(warning.message) for warning in caught),
    )


def _rivals(app, executors, input_scale):
    """Both start from the log that is nearest in size, and take work to follow the input."""
    run = np.abs(np.log(app.runs["executors"] / executors)).idxmin()
    logged, cells = app.runs.loc[run], app.cells[app.cells["run"] == run]
    growth = input_scale / logged["input_scale"]
    seconds = app.tasks["seconds"][app.tasks["cell"].isin(cells.index)].to_numpy()
    cluster = clusters_of(app.runs)[run]._replace(executors=int(executors))
    durations = Durations(growth * seconds[None], delay=cells["delay"].to_numpy()[None])
    replayed = simulate(*job_on(app, cells["tasks"].to_numpy(), cluster), durations).end[0]
    return logged["seconds"] * growth * logged["executors"] / executors, replayed + logged["tail"]


def scored(table):
    return pd.DataFrame(
        {
            "bias": table["median"] / table["seconds"] - 1,
            "error": (table["median"] / table["seconds"] - 1).abs(),
            "held": table["seconds"].between(table["lower"], table["upper"]),
            "width": (table["upper"] - table["lower"]) / table["median"],
            **{rival: (table[rival] / table["seconds"] - 1).abs() for rival in RIVALS},
        }
    )


def figures(table, *, error=None, held=None, width=None):
    mean = scored(table).mean()
    return [
        figure("mean error", mean["error"], "{:.1%}", at_most=error),
        figure("held by the 90% interval", mean["held"], "{:.0%}", at_least=held),
        figure("its mean width", mean["width"], "{:.0%}", at_most=width),
        *(figure(f"error with {name}", mean[rival], "{:.1%}") for rival, name in RIVALS.items()),
    ]
