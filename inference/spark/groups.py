"""The groups that ArviZ expects beside a posterior. Forecasts need none of them."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from forerun.data.arrays import Floats
from forerun.data.spark.reader import Application
from forerun.inference.fits.draws import by_chain, draw_priors, log_priors, thin
from forerun.inference.seeds import stream
from forerun.inference.spark.posterior import expected, parameters
from forerun.models.priors import LogNormal, Normal
from forerun.models.spark.priors import SparkPriors
from forerun.models.spark.process import FREEDOM, Parameters, least_variance, repeat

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
