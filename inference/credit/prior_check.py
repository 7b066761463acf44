"""The prior predictive check of a credit fit: outcomes from the priors, for the real answers."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.inference.credit.forecast import FittedCredit
from forerun.inference.credit.metrics import auc_estimate
from forerun.inference.credit.posterior import as_latent, probability_draws
from forerun.inference.seeds import stream

SIMULATIONS = 400
PEOPLE = 1_000


class Statistics[T](NamedTuple):
    """The share of people in the adverse class, and the AUC of its probability."""

    share: T
    auc: T


def prior_check(fitted: FittedCredit) -> tuple[Statistics[Floats], Statistics[float]]:
    """The statistics of each simulation, and of the data. An AUC is NaN without both classes."""
    rng, adverse = stream(fitted.seed, "prior check"), fitted.classes.adverse
    latent = as_latent(_prior_draws(fitted.idata, rng), fitted.basis, fitted.latent.contrasts)
    x = fitted.basis.x[rng.permutation(len(fitted.band))[:PEOPLE]]
    risks = np.concatenate([p[..., adverse] for p in probability_draws(fitted.basis, latent, x)]).T
    outcomes = rng.random(risks.shape) < risks
    areas = [auc_estimate(*simulation).value for simulation in zip(risks, outcomes, strict=True)]
    actual = fitted.band == adverse
    area = auc_estimate(fitted.held_out[:, adverse], actual).value
    return Statistics(outcomes.mean(axis=1), np.array(areas)), Statistics(actual.mean(), area)


def _prior_draws(idata: xr.DataTree, rng: np.random.Generator) -> xr.Dataset:
    """The stored draws of the hyperparameters, with standard normal weights.

    A hyperparameter that an intervention fixed has no such draws, and keeps its one value.
    """
    prior = idata["prior"].to_dataset().isel(draw=slice(SIMULATIONS))
    fixed = idata["posterior"].to_dataset().isel(chain=0, draw=0, drop=True)
    draws = fixed.expand_dims(chain=prior["chain"], draw=prior["draw"]).assign(prior.data_vars)
    return draws.assign(weights=draws["weights"].copy(data=rng.normal(size=draws["weights"].shape)))
