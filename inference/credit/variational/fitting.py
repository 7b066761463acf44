"""Choosing the kernel settings with the highest bound plus log prior, and drawing from q."""

import numpy as np
from scipy.optimize import approx_fprime, minimize
from threadpoolctl import threadpool_limits

from forerun.data.arrays import Floats, Ints
from forerun.inference.credit.latent import Latent
from forerun.inference.credit.variational.approximation import (
    Approximation,
    Problem,
    approximate,
    design_slope,
    expected_log_prior,
    second_moments,
)
from forerun.inference.credit.variational.hyperprior import (
    Settings,
    hyperprior,
    intercept_precision,
)
from forerun.models.credit.basis import Basis
from forerun.models.credit.priors import CreditPriors

# In nats. Settings whose scores differ by less than this predict alike.
SEARCH_TOLERANCE = 0.01
MAX_EVALUATIONS = 25
# The search's unit on each unconstrained scale: about the posterior's width at 1,000 rows.
TYPICAL_WIDTHS = (0.5, 0.2, 0.4, 0.7)
FURTHEST = 25  # units from the prior's median


def fit_variational(
    basis: Basis, band: Ints, priors: CreditPriors, rng: np.random.Generator, draws: int
) -> tuple[Latent, Floats]:
    """Draws from q at the chosen kernel settings, and the history of the bound there."""
    # Threads cost more than they save here. A caller's limit misses SciPy's BLAS if that is
    # first loaded with this module.
    with threadpool_limits(1):
        settings = choose_settings(basis, band, priors)
        q, history = approximate(pose(basis, band, priors, settings))
        return _draw(q, settings, rng, draws), history


def pose(basis: Basis, band: Ints, priors: CreditPriors, settings: Settings) -> Problem:
    """The GP as a linear model, whose first column is the intercept's."""
    design = np.column_stack([np.ones(len(band)), basis.at(settings.log_length_scale)])
    unmixing = np.linalg.inv(settings.mixing)
    precision = np.tile(unmixing.T @ unmixing, (design.shape[1], 1, 1))
    precision[0] = intercept_precision(priors)
    return Problem(design, precision, band)


def choose_settings(basis: Basis, band: Ints, priors: CreditPriors) -> Settings:
    """By L-BFGS from the prior's median, with each q started from the one before."""
    prior = hyperprior(priors)
    latest: Approximation | None = None

    def at(point: Floats) -> tuple[Settings, float]:
        steps = point.clip(-FURTHEST, FURTHEST) * np.minimum(prior.width, TYPICAL_WIDTHS)
        return prior.at(prior.median + steps)

    def loss(point: Floats) -> tuple[float, Floats]:
        nonlocal latest
        settings, log_prior = at(point)
        problem = pose(basis, band, priors, settings)
        latest, _ = approximate(problem, latest, SEARCH_TOLERANCE / 10)
        slope = design_slope(problem, latest)
        moments = second_moments(latest.mean, latest.covariance)

        # At the best q, the bound's slope in the settings is the same as with q held still.
        def tangent(nearby: Floats) -> float:
            moved, moved_log_prior = at(nearby)
            design, precision, _ = pose(basis, band, priors, moved)
            fit = float(np.vdot(slope, design)) + expected_log_prior(precision, moments)
            return fit + moved_log_prior

        return -latest.bound - log_prior, -approx_fprime(point, tangent, 1e-6)

    found = minimize(
        loss,
        np.zeros(len(Settings._fields)),
        jac=True,
        method="L-BFGS-B",
        # The loss is about one nat for each person, and `ftol` is relative to it.
        options={"ftol": SEARCH_TOLERANCE / len(band), "gtol": 0.1, "maxfun": MAX_EVALUATIONS},
    )
    return at(found.x)[0]


def _draw(q: Approximation, settings: Settings, rng: np.random.Generator, draws: int) -> Latent:
    size = q.mean.size
    flat = rng.multivariate_normal(
        q.mean.ravel(), q.covariance.reshape(size, size), draws, method="cholesky"
    )
    coefficients = flat.reshape(draws, 2, -1).mT
    return Latent(
        **{name: np.full(draws, value) for name, value in settings._asdict().items()},
        intercept=coefficients[:, 0],
        weights=coefficients[:, 1:] @ np.linalg.inv(settings.mixing).T,
    )
