"""The model's priors, in the form that the variational fit needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
from scipy.stats import iqr

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.inference.sampling.predictive import prior_draws
from forerun.models.credit.basis import CONTRAST_NAMES
from forerun.models.credit.model import kernel_hyperparameters
from forerun.models.credit.priors import CreditPriors, mixing
from forerun.models.priors import Distribution


class Settings(NamedTuple):
    log_length_scale: float
    amplitude: float
    second_scale: float
    correlation: float

    @property
    def mixing(self) -> Floats:
        return mixing(self.amplitude, self.second_scale, self.correlation)


@dataclass(frozen=True)
class Hyperprior:
    """The prior of the kernel's settings, on the unconstrained scales that NUTS samples."""

    median: Floats
    width: Floats  # the standard deviation of a Normal with the same quartiles
    function: Callable[..., Any]

    def at(self, point: Floats) -> tuple[Settings, float]:
        """The settings at a point, and its log density."""
        *settings, log_density = map(float, self.function(*point))
        return Settings(*settings), log_density


def hyperprior(priors: CreditPriors) -> Hyperprior:
    """Taken from the graph. An evaluation fits the default priors hundreds of times."""
    return _default() if priors == CreditPriors() else _from_graph(priors)


@cache
def _default() -> Hyperprior:
    return _from_graph(CreditPriors())


def _from_graph(priors: CreditPriors) -> Hyperprior:
    with pm.Model() as model:
        settings = model.replace_rvs_by_values(kernel_hyperparameters(priors))
        for variable, value in zip(model.free_RVs, model.value_vars, strict=True):
            transform = model.rvs_to_transforms[variable]
            if transform is None:
                raise InputError(
                    f"priors, {variable.name}: PyMC does not know this distribution's bounds, "
                    "which the variational fit needs. Bound it with pm.Truncated.dist."
                )
            pm.Deterministic(value.name, transform.forward(variable, *variable.owner.inputs))
    # A few dozen calls on four numbers do not repay compiling.
    mode = pytensor.compile.Mode("py", "fast_compile")
    function = pm.compile(model.value_vars, [*settings, model.logp()], mode=mode)
    # These draws only start and scale the search, which must not depend on the fit's seed.
    names = [value.name for value in model.value_vars]
    draws = prior_draws(model, names, np.random.default_rng(0)).to_dataarray().to_numpy()[:, 0]
    return Hyperprior(np.median(draws, axis=1), iqr(draws, axis=1, scale="normal"), function)


def intercept_precision(priors: CreditPriors) -> Floats:
    """The intercepts are among q's coefficients, whose prior is Normal about zero."""
    sd = priors.intercept_sd
    if isinstance(sd, Distribution):
        if sd.name != "Normal" or np.any(sd.arguments["mu"]):
            raise InputError(
                f"priors, intercept_sd: found {sd}, but the variational fit needs a number or a "
                "Normal with a mean of zero. Other priors need the method 'nuts'."
            )
        sd = sd.arguments["sigma"]
    return np.eye(len(CONTRAST_NAMES)) / np.square(sd)
