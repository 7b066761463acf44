"""Draws from the task model's prior."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from forerun.inference.fits.trees import draw_priors, flatten
from forerun.inference.tasks.draws import parameters
from forerun.inference.tasks.events import EventModel
from forerun.models import kernels
from forerun.models.priors import log_normal
from forerun.models.tasks import terms
from forerun.models.tasks.observations import Observations
from forerun.models.tasks.priors import TaskPriors, amplitude_priors, term_sds


def distributions(priors: TaskPriors) -> dict[str, Any]:
    listed = terms.ALL
    level = [np.log(priors.rate[t.part.name]) * (t.feature == "level") for t in listed]
    return {
        **{
            name: log_normal(getattr(priors, name))
            for name in ("shape", "contention", "scatter", "disturbance", "r")
        },
        **{name: stats.beta(*getattr(priors, name)) for name in ("misfit_share", "miss")},
        "amplitude": log_normal(amplitude_priors(priors)),
        "coefficient": stats.norm(level, term_sds(priors, listed)),
    }


def draw_prior(observed: Observations, like: xr.Dataset, rng: np.random.Generator) -> xr.Dataset:
    """One chain of draws, with the dimensions of the posterior `like`."""
    prior = draw_priors(distributions(observed.priors), like, rng)
    return prior.assign(
        run_sd=prior["scatter"] * (1 - prior["misfit_share"]) ** 0.5,
        setting_sd=prior["scatter"] * prior["misfit_share"] ** 0.5,
        length_scale=(2 * prior["r"]) ** -0.5,
        knot=(("chain", "draw"), rng.choice(observed.knots.astype(int), prior["miss"].shape)),
    )


def prior_events(
    prior: xr.Dataset, runs: Any, centre: terms.Settings, rng: np.random.Generator
) -> EventModel:
    """The events' model under the prior. Each run is right by itself; runs share only the trend."""
    p = parameters(prior)
    settings = terms.with_volumes({name: runs[name].to_numpy() for name in runs})
    trend = flatten(prior["coefficient"].sel(term=[term.name for term in terms.TREND]))
    mean = terms.trend_by_part(trend, flatten(prior["knot"]), settings, centre)
    misfit = p.amplitude**2 * (1 + kernels.JITTER) + p.setting_sd**2
    disturbed = rng.normal(0, flatten(prior["disturbance"])[:, None, None], mean[:, :1].shape)
    scale = np.exp(terms.log_run_scale(disturbed))
    sd = np.sqrt(misfit[..., None] + (p.run_sd[..., None] * scale) ** 2)
    return EventModel(p, rng.normal(mean, sd), runs, centre)
