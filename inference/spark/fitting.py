"""From draws of the Spark model to the record of its fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from forerun.data.spark.reader import Application
from forerun.inference.fits.record import Record
from forerun.inference.sampling import predictive
from forerun.inference.sampling.nuts import sample_stats
from forerun.inference.seeds import stream
from forerun.inference.spark.posterior import store_application
from forerun.models.priors import recorded
from forerun.models.spark.observations import Observations
from forerun.models.spark.priors import SparkPriors

FAMILY = "spark"
OBSERVED = "log_seconds"
FEW_STAGES = 16
MAX_TASKS = 300  # for which a fit stores the pointwise groups


def nuts_options(app: Application) -> dict[str, Any]:
    """The sampler's settings, which are more careful for an application of few stages.

    There the stages' warm-ups are correlated in the posterior, so the mass matrix is low-rank. With
    many stages, adapting one costs far more than it saves. Few stages also say little about the
    effects of load, whose log-normal priors have long upper tails that the likelihood cuts off
    sharply. A higher `target_accept` makes divergences at that edge rare.
    """
    if max(len(app.stages), len(app.cells) - len(app.stages)) <= FEW_STAGES:
        return {"target_accept": 0.97, "adaptation": "low_rank"}
    return {"target_accept": 0.9, "adaptation": "diag"}


def spark_record(
    observed: Observations,
    priors: SparkPriors,
    model: pm.Model,
    draws: xr.DataTree,
    settings: Mapping[str, Any],
    seed: int,
) -> Record:
    app, sampled = observed.application, draws["posterior"].to_dataset().drop_attrs()
    groups = _arviz_groups(model, sampled, observed, stream(seed, "groups"))
    vectors = [name for name in sampled if sampled[name].ndim > 2]
    groups["posterior"] = sampled.assign(
        {name: sampled[name].astype("float32") for name in vectors}
    )
    if (stats := sample_stats(draws)) is not None:
        groups["sample_stats"] = stats
    groups = {name: _without_empty(group) for name, group in groups.items()}
    return Record(
        family=FAMILY,
        idatas={"": xr.DataTree.from_dict(groups | store_application(app))},
        settings={**settings, "priors": recorded(priors)},
        seed=seed,
        sources=tuple(app.runs["name"]),
        notes=(*app.notes, *_notes(app)),
    )


def has_one_size(app: Application) -> bool:
    return bool((app.runs["executors"] * app.runs["cores"]).nunique() == 1)


def _notes(app: Application) -> list[str]:
    if not has_one_size(app):
        return []
    return [
        "With one cluster size, how tasks slow down on a larger one comes from the prior. "
        "Add a log from another size to measure it."
    ]


def _arviz_groups(
    model: pm.Model, posterior: xr.Dataset, observed: Observations, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """The prior of the shared parameters, and the pointwise groups for an even sample of tasks."""
    tasks = observed.tasks
    rows = predictive.subsample(len(tasks), MAX_TASKS)
    shared = [variable.name for variable in model.free_RVs if not variable.ndim]

    def at_rows(values: Any) -> xr.DataArray:
        return xr.DataArray(np.asarray(values)[rows], {"task": rows})

    def by_task(values: xr.DataArray) -> xr.DataArray:
        values = values.rename({values.dims[-1]: "task"}).astype(np.float32)
        return values.assign_coords(task=rows)

    densities = {
        rv.name: pm.logp(rv, model.rvs_to_values[rv], warn_rvs=False) for rv in model.observed_RVs
    }
    outputs = {
        "kept": densities[OBSERVED][rows],
        "total": sum(density.sum() for density in densities.values()),
        "drawn": model[OBSERVED][rows],
    }
    found = predictive.evaluate(model, outputs, posterior, rng)
    count = sum(len(model.coords[model.named_vars_to_dims[name][0]]) for name in densities)
    about = {
        "stage_id": at_rows(observed.application.stages["id"].to_numpy()[tasks["stage"]]),
        "first_wave": at_rows(tasks["first"]),
        "repeated": at_rows(tasks["previous"] >= 0),
    }
    pointwise = predictive.with_remainder(by_task(found["kept"]), found["total"], count)
    return {
        "prior": predictive.prior_draws(model, shared, rng),
        "log_prior": predictive.log_densities(model, shared, posterior),
        "observed_data": xr.Dataset({OBSERVED: at_rows(np.log(tasks["work"]))}),
        "constant_data": predictive.constant_data(model).assign(about),
        "log_likelihood": xr.Dataset({OBSERVED: pointwise}),
        "posterior_predictive": xr.Dataset({OBSERVED: by_task(found["drawn"])}),
    }


def _without_empty(group: xr.Dataset) -> xr.Dataset:
    return group.drop_dims([dim for dim, size in group.sizes.items() if not size])
