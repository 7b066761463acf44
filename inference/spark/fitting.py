"""From draws of the Spark model to the record of its fit."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from forerun.data.arrays import Floats
from forerun.data.spark.reader import Application
from forerun.inference.fits.draws import by_chain, draw_priors, entries, log_priors, thin
from forerun.inference.fits.record import Record
from forerun.inference.sampling.nuts import sample_stats
from forerun.inference.seeds import stream
from forerun.inference.spark.posterior import BY_CELL, expected, parameters, store_application
from forerun.models.priors import LogNormal, Normal
from forerun.models.spark.observations import Observations
from forerun.models.spark.priors import SparkPriors
from forerun.models.spark.process import FREEDOM, Parameters, frailty, least_variance, repeat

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


MOST_TASKS, MOST_DRAWS = 400, 2_000
OBSERVED = "log_seconds"


def arviz_groups(
    posterior: xr.Dataset, app: Application, tasks: pd.DataFrame, priors: SparkPriors, seed: int
) -> dict[str, xr.Dataset]:
    """`tasks` are those that the likelihood read. An even sample of them is kept."""
    rng, laws, (thinned, _) = stream(seed, "groups"), _laws(priors), thin(posterior, MOST_DRAWS)
    rows = np.unique(np.linspace(0, len(tasks) - 1, MOST_TASKS).astype(int))
    kept = tasks.iloc[rows]
    before = tasks.iloc[np.where(kept["previous"] < 0, rows, kept["previous"])]
    law, seen = task_law(parameters(thinned), app, kept, before), np.log(kept["seconds"].to_numpy())
    about = {
        "stage": app.stages["id"].to_numpy()[kept["stage"]],
        "first_wave": kept["first"].to_numpy(),
        "repeated": kept["previous"].to_numpy() >= 0,
    }

    def by_task(values: Floats) -> xr.Dataset:
        drawn = by_chain(thinned, values.astype(np.float32), "task")
        return xr.Dataset({OBSERVED: drawn}, {"task": rows})

    return {
        "prior": draw_priors(laws, posterior, rng),
        "log_prior": log_priors(laws, posterior),
        "observed_data": xr.Dataset({OBSERVED: ("task", seen)}, {"task": rows}),
        "constant_data": xr.Dataset({n: ("task", v) for n, v in about.items()}, {"task": rows}),
        "log_likelihood": by_task(law.logpdf(seen)),
        "posterior_predictive": by_task(law.rvs(random_state=rng)),
    }


def task_law(p: Parameters, app: Application, tasks: pd.DataFrame, before: pd.DataFrame) -> Any:
    """The distribution of each task's log time. `before` has its previous run, if any."""
    now, then = expected(p, app, tasks), expected(p, app, before)
    paired, first = tasks["previous"].to_numpy() >= 0, tasks["first"].to_numpy()
    kept, scale = repeat(then.residual, then.spread, p.jitter)
    kept, scale = kept * paired, np.where(paired, scale, now.spread)
    warm_up = first * now.warm_up * np.exp(kept * before["first"].to_numpy())
    centre = np.log(now.work * np.exp(kept) + warm_up) + p.offset[:, tasks["cell"]]
    floor = least_variance(tasks["seconds"].to_numpy())
    return stats.t(np.where(paired, FREEDOM + 1, np.inf), centre, np.sqrt(scale**2 + floor))


def _laws(priors: SparkPriors) -> dict[str, Any]:
    laws = {
        name: stats.gamma(2, scale=getattr(priors, name) / 2) for name in ("jitter", "stage_noise")
    }
    pairs: dict[str, Any] = {**laws, "locality": stats.norm(0, priors.locality)}
    for name, pair in vars(priors).items():
        if isinstance(pair, LogNormal):
            pairs[name] = stats.lognorm(pair.spread, scale=pair.median)
        elif isinstance(pair, Normal):
            pairs[name] = stats.norm(*pair)
    return pairs
