"""From draws of the pipeline model to the record of its fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from forerun.inference.fits.record import Record
from forerun.inference.pipeline.new_runs import EXTRAPOLATION_SD, NewRuns
from forerun.inference.pipeline.stored import store_pipeline, store_table
from forerun.inference.sampling import predictive
from forerun.inference.sampling.nuts import sample_stats
from forerun.inference.seeds import stream
from forerun.models.pipeline.observations import Observations
from forerun.models.pipeline.priors import PipelinePriors
from forerun.models.priors import recorded

FAMILY = "pipeline"
OBSERVED = "log_seconds"
MAX_TASKS = 300  # for which a fit stores the pointwise groups


def pipeline_record(
    observed: Observations,
    priors: PipelinePriors,
    model: pm.Model,
    draws: xr.DataTree,
    settings: Mapping[str, Any],
    seed: int,
) -> Record:
    pipeline, posterior = observed.pipeline, draws["posterior"].to_dataset().drop_attrs()
    groups = _arviz_groups(model, posterior, observed, stream(seed, "groups"))
    groups["posterior"] = posterior.astype(np.float32)
    if (stats := sample_stats(draws)) is not None:
        groups["sample_stats"] = stats
    groups |= store_pipeline(pipeline, observed.processes)
    groups["tails"] = store_table("tails", observed.tails)
    groups["traces"].attrs["extrapolation_sd"] = EXTRAPOLATION_SD

    new_runs = NewRuns(xr.DataTree.from_dict(groups), seed)
    replayed = [
        np.nan if np.isnan(seconds) else new_runs.replay(trace).end.item()
        for trace, seconds in enumerate(pipeline.traces["seconds"])
    ]
    groups["traces"]["replayed"] = "traces_row", replayed
    notes = list(pipeline.notes)
    if pipeline.has_times and observed.ratios.empty:
        notes.append(
            "How tasks slow down on a busier cluster comes from the prior. To measure it, add a "
            "trace of the same samples on another number of machines."
        )
    return Record(
        family=FAMILY,
        idatas={"": xr.DataTree.from_dict(groups)},
        settings={**settings, "priors": recorded(priors)},
        seed=seed,
        sources=tuple(pipeline.traces["name"]),
        notes=tuple(notes),
    )


def _arviz_groups(
    model: pm.Model, posterior: xr.Dataset, observed: Observations, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """The prior of the shared parameters, and the pointwise groups for a sample of the times."""
    shared = [variable.name for variable in model.free_RVs if not variable.ndim]
    groups = {
        "prior": predictive.prior_draws(model, shared, rng),
        "log_prior": predictive.log_densities(model, shared, posterior),
    }
    if observed.times.empty:
        return groups
    rows, variable = predictive.subsample(len(observed.times), MAX_TASKS), model[OBSERVED]
    density = pm.logp(variable, model.rvs_to_values[variable], warn_rvs=False)
    outputs = {"log_likelihood": density[rows], "posterior_predictive": variable[rows]}
    for name, values in predictive.evaluate(model, outputs, posterior, rng).items():
        by_task = values.rename({values.dims[-1]: "task"}).assign_coords(task=rows)
        groups[str(name)] = by_task.astype(np.float32).to_dataset(name=OBSERVED)
    times = observed.times.iloc[rows]
    groups["observed_data"] = xr.Dataset(
        {OBSERVED: ("task", np.log(times["seconds"]))}, {"task": rows}
    )
    return groups
