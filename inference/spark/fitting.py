"""From an application to the record of its fit."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import xarray as xr

from forerun.data.spark.reader import Application
from forerun.inference.fits.draws import entries
from forerun.inference.fits.record import Record
from forerun.inference.sampling.nuts import sample_stats
from forerun.inference.spark.groups import arviz_groups
from forerun.inference.spark.posterior import BY_CELL
from forerun.inference.spark.stored import store_application
from forerun.models.spark.observations import Observations
from forerun.models.spark.priors import SparkPriors
from forerun.models.spark.process import frailty

FAMILY = "spark"
MOST_FOR_LOW_RANK = 16
BY_STAGE = (
    "level",
    "warm_up_odds",
    "later_spread",
    "first_spread",
    "elasticity",
    "stage_growth",
    "stage_slowdown",
)


def nuts_options(app: Application) -> dict[str, Any]:
    """With few stages the warm-ups move together, which a diagonal mass matrix follows slowly.

    With more, adapting a low-rank one costs far more than it saves.
    """
    few = max(len(app.stages), len(app.cells) - len(app.stages)) <= MOST_FOR_LOW_RANK
    return {"target_accept": 0.9, "adaptation": "low_rank" if few else "diag"}


def spark_record(
    seen: Observations,
    priors: SparkPriors,
    draws: xr.DataTree,
    settings: Mapping[str, Any],
    seed: int,
) -> Record:
    stages = seen.application.stages.assign(
        **seen.stages[["length", "mostly_first", "size", "remote"]],
        frailty=frailty(seen.stages["length"].to_numpy(), priors.brevity),
    )
    app = replace(seen.application, stages=stages)
    app = replace(app, runs=app.runs.assign(log_driver=seen.log_driver))
    posterior = _posterior(draws["posterior"].to_dataset(), app)
    groups = {"posterior": posterior}
    if (stats := sample_stats(draws)) is not None:
        groups["sample_stats"] = stats
    groups |= arviz_groups(posterior, app, seen.tasks, priors, seed) | store_application(app)
    return Record(
        family=FAMILY,
        idatas={"": xr.DataTree.from_dict(groups)},
        settings={**settings, "priors": asdict(priors)},
        seed=seed,
        sources=tuple(app.runs["name"]),
        notes=(*app.notes, *_notes(app)),
    )


def _posterior(sampled: xr.Dataset, app: Application) -> xr.Dataset:
    """The draws without the graph's spare entries. A stage goes by its ID in the first log."""
    posterior = sampled[[name for name in sampled if sampled[name].ndim == 2]]
    vectors = {name: entries(sampled[name], "stage", app.stages["id"]) for name in BY_STAGE}
    vectors["run_effect"] = entries(sampled["run_effect"], "run", app.runs.index)
    for name in BY_CELL * (len(app.runs) > 1):
        vectors[name] = entries(sampled[name], "cell", app.cells.index[len(app.stages) :])
    return posterior.assign({name: array.astype(np.float32) for name, array in vectors.items()})


def _notes(app: Application) -> list[str]:
    one_size = (app.runs["executors"] * app.runs["cores"]).nunique() == 1
    return [
        "With one cluster size, how tasks slow down on a larger one comes from the prior. "
        "Add a log from another size to measure it."
    ] * one_size
