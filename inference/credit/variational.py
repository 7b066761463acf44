"""The variational fit of the credit GP.

The kernel's hyperparameters maximise Chai's evidence lower bound plus their log prior, which is
taken from the model's own graph. The draws then come from the Gaussian q at those values.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from scipy.linalg import cholesky
from scipy.optimize import minimize
from scipy.stats import iqr
from threadpoolctl import threadpool_limits

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.inference.credit.bound import (
    BOUND_TOLERANCE,
    Approximation,
    LinearModel,
    approximate,
    design_gradient,
    second_moments,
)
from forerun.inference.sampling.predictive import prior_draws
from forerun.models.credit.ard import ArdBasis
from forerun.models.credit.contrasts import contrast_matrix
from forerun.models.credit.inputs import Training
from forerun.models.credit.model import coordinates, kernel_hyperparameters
from forerun.models.credit.priors import CreditPriors
from forerun.models.priors import Distribution, numpy_value

# For each 1,000 rows, in nats. Hyperparameters whose scores differ by less than this predict alike.
SEARCH_TOLERANCE = 0.02
MAX_EVALUATIONS = 30
MAX_SEARCH_ROWS = 20_000  # enough to choose the hyperparameters. q then uses every row
# The search's unit on each unconstrained scale: about the posterior's width at 1,000 rows.
TYPICAL_WIDTHS = {"amplitude": 0.2, "relevance_z": 0.9}
TYPICAL_WIDTH = 0.45
MAX_DISTANCE = 25  # units from the prior's median
# The mode would make this as large as it could, and every `relevance_z` small.
HELD_AT_MEDIAN = "relevance_spread"


class Hyperparameters(NamedTuple):
    """The values of `Kernel`, and of the model's variables behind them."""

    log_length_scale: float
    mixing: Floats
    scale: Floats
    log_prior: float
    variables: dict[str, Floats]


@dataclass(frozen=True)
class Hyperprior:
    """The hyperparameters as one point, on the unconstrained scales that NUTS samples.

    `gradient` takes a point, q's second moments and the bound's slope in the log length scale. It
    gives the gradient of the bound plus log prior with q held fixed, which at the optimal q is the
    whole gradient.
    """

    median: Floats
    unit: Floats
    model: pm.Model
    values: Callable[[Floats], Any]
    gradient: Callable[[Floats, Floats, float], Any]

    def at(self, point: Floats) -> Hyperparameters:
        log_length_scale, mixing, scale, log_prior, *values = self.values(point)
        names = [variable.name for variable in self.model.free_RVs + self.model.deterministics]
        variables = dict(zip(names, values, strict=True))
        return Hyperparameters(float(log_length_scale), mixing, scale, float(log_prior), variables)


def fit_variational(
    training: Training, priors: CreditPriors, rng: np.random.Generator, draws: int
) -> tuple[xr.Dataset, Floats]:
    """Draws from q as one chain of the model's posterior, and the history of the bound."""
    # Threads cost more than they save here. A caller's limit misses SciPy's BLAS if that is
    # first loaded with this module.
    with threadpool_limits(1):
        prior = hyperprior(training, priors)
        kernel = choose_hyperparameters(_for_search(training), priors, prior)
        tolerance = BOUND_TOLERANCE * max(1, len(training.band) / 1000)
        q, history = approximate(linear_model(training, priors, kernel), tolerance=tolerance)
        return _draw(q, kernel, prior.model, rng, draws), history


def choose_hyperparameters(
    training: Training, priors: CreditPriors, prior: Hyperprior
) -> Hyperparameters:
    """Maximise the bound plus log prior by L-BFGS. Each q is warm-started from the last."""
    tolerance = SEARCH_TOLERANCE * max(1, len(training.band) / 1000)
    latest: Approximation | None = None

    def loss(steps: Floats) -> tuple[float, Floats]:
        nonlocal latest
        point = prior.median + prior.unit * steps.clip(-MAX_DISTANCE, MAX_DISTANCE)
        kernel = prior.at(point)
        linear = linear_model(training, priors, kernel)
        latest, _ = approximate(linear, latest, tolerance / 4)
        moments = second_moments(latest.mean, latest.covariance)[1:]
        gradient = prior.gradient(point, moments, _length_slope(training, kernel, linear, latest))
        return -latest.bound - kernel.log_prior, -prior.unit * gradient

    result = minimize(
        loss,
        np.zeros(len(prior.median)),
        jac=True,
        method="L-BFGS-B",
        # The loss is about one nat for each person, and `ftol` is relative to it.
        options={"ftol": tolerance / len(training.band), "gtol": 0.1, "maxfun": MAX_EVALUATIONS},
    )
    return prior.at(prior.median + prior.unit * result.x.clip(-MAX_DISTANCE, MAX_DISTANCE))


def linear_model(training: Training, priors: CreditPriors, kernel: Hyperparameters) -> LinearModel:
    """The GP at these hyperparameters as a linear model, whose first column is the intercept's."""
    design = np.insert(training.basis.at(kernel.log_length_scale), 0, 1, axis=1)
    unmixing = np.linalg.inv(kernel.mixing)
    scale = np.broadcast_to(kernel.scale, training.basis.size)
    precision = unmixing.T @ unmixing / scale[:, None, None] ** 2
    precision = np.insert(precision, 0, intercept_precision(priors, len(unmixing)), axis=0)
    return LinearModel(design, precision, training.band, contrast_matrix(len(training.classes)).T)


def hyperprior(training: Training, priors: CreditPriors) -> Hyperprior:
    with pm.Model(coords=coordinates(training)) as model:
        kernel = kernel_hyperparameters(training, priors)
    medians, units = zip(*_starting_values(model), strict=True)

    point, ends = pt.dvector("point"), np.cumsum([median.size for median in medians])
    pieces = {
        value: point[end - median.size : end] if value.ndim else point[end - 1]
        for value, median, end in zip(model.value_vars, medians, ends, strict=True)
    }
    wanted = [kernel.log_length_scale, kernel.mixing, kernel.scale]
    found = model.replace_rvs_by_values([*wanted, *model.free_RVs, *model.deterministics])
    outputs = pytensor.graph.graph_replace([*found[:3], model.logp(), *found[3:]], pieces)
    log_length_scale, mixing, scale, log_prior = outputs[:4]

    # E[log prior of the coefficients] under q, which is all of the bound that L and `scale` enter.
    moments, slope = pt.dtensor3("moments"), pt.dscalar("slope")
    unmixing = pt.linalg.inv(mixing)
    squares = (moments * (unmixing.T @ unmixing)).sum(axis=(1, 2)) / scale**2
    log_scales = pt.log(pt.diagonal(mixing)[:, None] * scale).sum(axis=0)
    score = log_prior - (squares / 2 + log_scales).sum() + slope * log_length_scale

    # A few dozen calls do not repay compiling.
    mode = pytensor.compile.Mode("py", None)
    values = pytensor.function([point], outputs, mode=mode)
    gradient = pytensor.function([point, moments, slope], pytensor.grad(score, point), mode=mode)
    return Hyperprior(np.hstack(medians), np.hstack(units), model, values, gradient)


def intercept_precision(priors: CreditPriors, size: int) -> Floats:
    """The intercepts are among q's coefficients, whose prior is Normal about zero."""
    sd = priors.intercept_sd
    if isinstance(sd, Distribution):
        if sd.name != "Normal" or np.any(sd.arguments["mu"]):
            raise InputError(
                f"priors, intercept_sd: found {sd}, but the variational fit needs a number or a "
                "Normal with a mean of zero. Other priors need the method 'nuts'."
            )
        sd = sd.arguments["sigma"]
    return np.eye(size) / np.square(sd)


def _starting_values(model: pm.Model) -> list[tuple[Floats, Floats]]:
    """Each free variable's prior median and the search's unit, on its unconstrained scale."""
    # These draws only start and scale the search, which must not depend on the fit's seed.
    names = [variable.name for variable in model.free_RVs if variable.name != "relevance_z"]
    draws = prior_draws(model, names, np.random.default_rng(0))
    starts = []
    for variable in model.free_RVs:
        name, transform = variable.name, model.rvs_to_transforms[variable]
        width = TYPICAL_WIDTHS.get(name, TYPICAL_WIDTH)
        if name == "relevance_z":
            zeros = np.zeros(len(model.coords["question"]))
            starts.append((zeros, zeros + width))
            continue
        if transform is None:
            raise InputError(
                f"priors, {name}: PyMC does not know this distribution's bounds, "
                "which the variational fit needs. Bound it with pm.Truncated.dist."
            )
        forward = transform.forward(pt.constant(draws[name].to_numpy()[0]), *variable.owner.inputs)
        free = numpy_value(forward)
        unit = 0 if name == HELD_AT_MEDIAN else min(width, iqr(free, scale="normal"))
        starts.append((np.median(free), np.array(unit)))
    return starts


def _for_search(training: Training) -> Training:
    basis = training.basis
    if len(training.band) <= MAX_SEARCH_ROWS or not isinstance(basis, ArdBasis):
        return training
    rows = np.random.default_rng(0).permutation(len(training.band))[:MAX_SEARCH_ROWS]
    return training._replace(basis=replace(basis, x=basis.x[rows]), band=training.band[rows])


def _length_slope(
    training: Training, kernel: Hyperparameters, linear: LinearModel, q: Approximation
) -> float:
    """The bound's derivative in the log length scale through the design, with q held fixed."""
    if isinstance(training.basis, ArdBasis):
        return 0.0
    step = 1e-6
    change = training.basis.at(kernel.log_length_scale + step) - linear.design[:, 1:]
    return float(np.vdot(design_gradient(linear, q)[:, 1:], change)) / step


def _draw(
    q: Approximation, kernel: Hyperparameters, model: pm.Model, rng: np.random.Generator, draws: int
) -> xr.Dataset:
    root = cholesky(q.covariance.reshape(q.mean.size, -1))
    noise = rng.standard_normal((draws, q.mean.size)) @ root
    coefficients = q.mean + noise.reshape(draws, *q.mean.shape)
    weights = np.linalg.inv(kernel.mixing) @ coefficients[..., 1:] / kernel.scale
    variables = {
        name: (model.named_vars_to_dims.get(name, ()), np.repeat([value], draws, axis=0))
        for name, value in kernel.variables.items()
    }
    variables["intercept"] = ("contrast",), coefficients[..., 0]
    variables["weights"] = ("contrast", "direction"), weights
    coords = {dim: list(model.coords[dim]) for dims, _ in variables.values() for dim in dims}
    return xr.Dataset(
        {name: (("chain", "draw", *dims), each[None]) for name, (dims, each) in variables.items()},
        {"chain": [0], "draw": np.arange(draws), **coords},
    )
