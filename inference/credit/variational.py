"""Chai's (2012) variational approximation to the multinomial logit GP.

The module has three parts, from the outer loop inwards.

1. The kernel's hyperparameters maximise the evidence lower bound plus their log prior.

2. At given hyperparameters, a Gaussian q maximises the bound, Σ h − KL(q ‖ prior). With
   f = design · coefficients, q is over the coefficients, and Chai's updates

       V ← (K⁻¹ + W)⁻¹,   α ← α + η (I + W K)⁻¹ (y − ḡ − α),   m = K α

   become one linear regression, in which each person acts as a Gaussian observation of precision
   W. Here K is the prior covariance of f, and η a step size. Neither K nor W is inverted, and the
   cost is linear in the number of people.

3. h is a lower bound on one person's expected log likelihood, when their f is Normal(m, V):

       g_k = exp(m·e_k + ½ (b − e_k)ᵀ S⁻¹ (b − e_k)),   ḡ = g / Σ g
       h   = 1 + ½ log|S V| − ½ tr(S V) + m·y − log Σ g

   It holds for any b and S = V⁻¹ + W, which are optimised to make it tight. Chai writes it for
   three logits, but along (1, 1, 1) the best S is V⁻¹ and the terms cancel. So this module works
   in the plane of the two contrasts: e_k is band k's corner in that plane, y is the corner of the
   person's band, and the constant 1 replaces Chai's 3/2.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
from scipy.linalg import cholesky, lapack
from scipy.optimize import approx_fprime, minimize
from scipy.stats import iqr
from threadpoolctl import threadpool_limits

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.inference.credit.posterior import LatentDraws
from forerun.inference.sampling.predictive import prior_draws
from forerun.models.credit.basis import CONTRAST_NAMES, CONTRASTS, Basis
from forerun.models.credit.model import kernel_hyperparameters
from forerun.models.credit.priors import CreditPriors, mixing
from forerun.models.priors import Distribution

CORNERS = CONTRASTS.T
EYE = np.eye(2)
STEP_SIZES = 0.5 ** np.arange(10)
ROUNDING = 1e-10

BOUND_TOLERANCE = 1e-4  # the gain in the bound at which to stop
MAX_STEPS = 200
PAIRS = ((0, 0), (0, 1), (1, 1))

# In nats. Hyperparameters whose scores differ by less than this predict alike.
SEARCH_TOLERANCE = 0.01
MAX_EVALUATIONS = 25
# The search's unit on each unconstrained scale: about the posterior's width at 1,000 rows.
TYPICAL_WIDTHS = (0.5, 0.2, 0.4, 0.7)
MAX_DISTANCE = 25  # units from the prior's median


class Hyperparameters(NamedTuple):
    log_length_scale: float
    amplitude: float
    second_scale: float
    correlation: float

    @property
    def mixing(self) -> Floats:
        return mixing(self.amplitude, self.second_scale, self.correlation)


@dataclass(frozen=True)
class Hyperprior:
    """The prior of the hyperparameters, on the unconstrained scales that NUTS samples."""

    median: Floats
    width: Floats  # the standard deviation of a Normal with the same quartiles
    function: Callable[..., Any]

    def at(self, point: Floats) -> tuple[Hyperparameters, float]:
        """The hyperparameters at a point, and its log density."""
        *kernel, log_density = map(float, self.function(*point))
        return Hyperparameters(*kernel), log_density


class LinearModel(NamedTuple):
    """f = design · coefficients, where different columns' coefficients are a priori independent."""

    design: Floats  # person × column
    prior_precision: Floats  # column × contrast × contrast
    band: Ints


class Sites(NamedTuple):
    """q is the prior times exp(shift·f − ½ fᵀ precision f) for each person."""

    precision: Floats
    shift: Floats


@dataclass(frozen=True)
class BoundTerms:
    """Each person's h and what it depends on. The first axis is people.

    S is held as W = S − V⁻¹, which stays a good starting point after V has changed.
    """

    y: Floats
    m: Floats
    V: Floats
    b: Floats
    W: Floats

    @cached_property
    def h(self) -> Floats:
        spread = np.log(_determinant(self.SV)) - _trace(self.SV)
        h: Floats = 1 + spread / 2 + np.einsum("ic,ic->i", self.m, self.y) - self.log_total
        return h

    @cached_property
    def SV(self) -> Floats:
        return EYE + self.W @ self.V

    @cached_property
    def S_inverse(self) -> Floats:
        return self.V @ _inverse(self.SV)

    @cached_property
    def log_g(self) -> Floats:
        gaps = self.b[:, None] - CORNERS
        log_g: Floats = self.m @ CONTRASTS + (gaps @ self.S_inverse * gaps) @ np.full(2, 0.5)
        return log_g

    @cached_property
    def log_total(self) -> Floats:
        low, medium, high = self.log_g.T
        total: Floats = np.logaddexp(np.logaddexp(low, medium), high)
        return total

    @cached_property
    def g_bar(self) -> Floats:
        return np.exp(self.log_g - self.log_total[:, None])

    @property
    def residual(self) -> Floats:
        """y − ḡ, the gradient of h in m. Its gradient in V is −W / 2."""
        residual: Floats = self.y - self.g_bar @ CORNERS
        return residual

    def scatter(self, centre: Floats) -> Floats:
        """Σ ḡ_k (centre − e_k)(centre − e_k)ᵀ."""
        gaps = centre[:, None] - CORNERS
        scatter: Floats = gaps.mT @ (self.g_bar[..., None] * gaps)
        return scatter


@dataclass(frozen=True)
class Approximation:
    """q, the Gaussian over the coefficients, with its evidence lower bound."""

    mean: Floats  # contrast × column
    covariance: Floats  # contrast × column × contrast × column
    sites: Sites
    terms: BoundTerms
    bound: float


# 1. Choosing the hyperparameters.


def fit_variational(
    basis: Basis, band: Ints, priors: CreditPriors, rng: np.random.Generator, draws: int
) -> tuple[LatentDraws, Floats]:
    """Draws from q at the chosen hyperparameters, and the history of the bound there."""
    # Threads cost more than they save here. A caller's limit misses SciPy's BLAS if that is
    # first loaded with this module.
    with threadpool_limits(1):
        kernel = choose_hyperparameters(basis, band, priors)
        q, history = approximate(linear_model(basis, band, priors, kernel))
        return _draw(q, kernel, rng, draws), history


def choose_hyperparameters(basis: Basis, band: Ints, priors: CreditPriors) -> Hyperparameters:
    """Maximise the bound plus log prior by L-BFGS. Each q is warm-started from the last."""
    prior = hyperprior(priors)
    latest: Approximation | None = None

    def at(point: Floats) -> tuple[Hyperparameters, float]:
        steps = point.clip(-MAX_DISTANCE, MAX_DISTANCE) * np.minimum(prior.width, TYPICAL_WIDTHS)
        return prior.at(prior.median + steps)

    def loss(point: Floats) -> tuple[float, Floats]:
        nonlocal latest
        kernel, log_prior = at(point)
        linear = linear_model(basis, band, priors, kernel)
        latest, _ = approximate(linear, latest, SEARCH_TOLERANCE / 10)
        gradient = design_gradient(linear, latest)
        moments = second_moments(latest.mean, latest.covariance)

        # At the optimal q, the gradient in the hyperparameters is that with q held fixed.
        def with_q_fixed(nearby: Floats) -> float:
            moved, moved_log_prior = at(nearby)
            design, precision, _ = linear_model(basis, band, priors, moved)
            fit = float(np.vdot(gradient, design)) + expected_log_prior(precision, moments)
            return fit + moved_log_prior

        return -latest.bound - log_prior, -approx_fprime(point, with_q_fixed, 1e-6)

    result = minimize(
        loss,
        np.zeros(len(Hyperparameters._fields)),
        jac=True,
        method="L-BFGS-B",
        # The loss is about one nat for each person, and `ftol` is relative to it.
        options={"ftol": SEARCH_TOLERANCE / len(band), "gtol": 0.1, "maxfun": MAX_EVALUATIONS},
    )
    return at(result.x)[0]


def linear_model(
    basis: Basis, band: Ints, priors: CreditPriors, kernel: Hyperparameters
) -> LinearModel:
    """The GP at these hyperparameters as a linear model, whose first column is the intercept's."""
    design = np.column_stack([np.ones(len(band)), basis.at(kernel.log_length_scale)])
    unmixing = np.linalg.inv(kernel.mixing)
    precision = np.tile(unmixing.T @ unmixing, (design.shape[1], 1, 1))
    precision[0] = intercept_precision(priors)
    return LinearModel(design, precision, band)


def _draw(
    q: Approximation, kernel: Hyperparameters, rng: np.random.Generator, draws: int
) -> LatentDraws:
    size = q.mean.size
    flat = rng.multivariate_normal(
        q.mean.ravel(), q.covariance.reshape(size, size), draws, method="cholesky"
    )
    coefficients = flat.reshape(draws, 2, -1).mT
    return LatentDraws(
        **{name: np.full(draws, value) for name, value in kernel._asdict().items()},
        intercept=coefficients[:, 0],
        weights=coefficients[:, 1:] @ np.linalg.inv(kernel.mixing).T,
    )


def hyperprior(priors: CreditPriors) -> Hyperprior:
    """The prior of the hyperparameters, taken from the model's graph."""
    return _default_hyperprior() if priors == CreditPriors() else _hyperprior_from_graph(priors)


@cache
def _default_hyperprior() -> Hyperprior:
    """Cached, since an evaluation would otherwise build the same graph for every fold."""
    return _hyperprior_from_graph(CreditPriors())


def _hyperprior_from_graph(priors: CreditPriors) -> Hyperprior:
    with pm.Model() as model:
        kernel = model.replace_rvs_by_values(kernel_hyperparameters(priors))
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
    function = pm.compile(model.value_vars, [*kernel, model.logp()], mode=mode)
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


# 2. Optimising q at given hyperparameters.


def approximate(
    linear: LinearModel, start: Approximation | None = None, tolerance: float = BOUND_TOLERANCE
) -> tuple[Approximation, Floats]:
    """The best q, and the bound after each step. `start` may be from other hyperparameters."""
    terms = start.terms if start else _initial_terms(linear.band)
    q = _solve(linear, _sites(terms), terms)
    history = [q.bound]
    for _ in range(MAX_STEPS):
        q = _step(linear, q)
        history.append(q.bound)
        if history[-1] - history[-2] < tolerance:
            break
    return q, np.array(history)


def design_gradient(linear: LinearModel, q: Approximation) -> Floats:
    """The bound's derivative in each entry of the design, with q held fixed."""
    gradient = q.terms.residual @ q.mean
    for a, b in np.ndindex(2, 2):
        gradient -= q.terms.W[:, a, b, None] * (linear.design @ q.covariance[a, :, b])
    return gradient


def second_moments(mean: Floats, covariance: Floats) -> Floats:
    """E[β βᵀ] for each column's two coefficients β, as column × contrast × contrast."""
    moments: Floats = np.einsum("ajbj->jab", covariance) + np.einsum("aj,bj->jab", mean, mean)
    return moments


def expected_log_prior(prior_precision: Floats, moments: Floats) -> float:
    """E[log prior] under q, up to a constant that cancels against the entropy's."""
    return (
        float(np.linalg.slogdet(prior_precision)[1].sum() - np.vdot(prior_precision, moments)) / 2
    )


def _initial_terms(band: Ints) -> BoundTerms:
    zeros, eye = np.zeros((len(band), 2)), np.tile(EYE, (len(band), 1, 1))
    return BoundTerms(y=CORNERS[band], m=zeros, V=0 * eye, b=zeros, W=eye / 3)


def _sites(terms: BoundTerms) -> Sites:
    """The sites after a full step in V and m."""
    return Sites(terms.W, np.matvec(terms.W, terms.m) + terms.residual)


def _step(linear: LinearModel, q: Approximation) -> Approximation:
    """A step in V and m, shortened until the bound does not fall."""
    target = _sites(q.terms)
    for size in STEP_SIZES:
        sites = Sites(*(old + size * (new - old) for old, new in zip(q.sites, target, strict=True)))
        moved = _solve(linear, sites, q.terms)
        if moved.bound >= q.bound:
            return moved
    return q


def _solve(linear: LinearModel, sites: Sites, earlier: BoundTerms) -> Approximation:
    """The q of these sites, with b and S tightened from their earlier values."""
    design = linear.design
    people, columns = design.shape
    covariance, log_determinant = _invert(_precision(linear, sites))
    mean = (covariance @ (sites.shift.T @ design).ravel()).reshape(2, columns)
    covariance = covariance.reshape(2, columns, 2, columns)

    V = np.empty((people, 2, 2))
    for a, b in PAIRS:
        V[:, a, b] = V[:, b, a] = np.vecdot(design @ covariance[a, :, b], design)
    terms = tighten(tighten(BoundTerms(earlier.y, design @ mean.T, V, earlier.b, earlier.W)))

    log_prior = expected_log_prior(linear.prior_precision, second_moments(mean, covariance))
    entropy = columns + log_determinant / 2
    return Approximation(mean, covariance, sites, terms, terms.h.sum() + log_prior + entropy)


def _precision(linear: LinearModel, sites: Sites) -> Floats:
    """The upper blocks of the coefficients' precision matrix under q."""
    design, columns = linear.design, linear.design.shape[1]
    blocks = np.zeros((2, columns, 2, columns))
    for a, b in PAIRS:
        blocks[a, :, b] = design.T @ (sites.precision[:, a, b, None] * design)
        blocks[a, :, b] += np.diag(linear.prior_precision[:, a, b])
    return blocks.reshape(2 * columns, -1)


def _invert(upper: Floats) -> tuple[Floats, float]:
    """The inverse of a positive definite matrix, and that inverse's log determinant."""
    factor = cholesky(upper, check_finite=False)
    half = lapack.dpotri(factor)[0]
    return half + np.triu(half, 1).T, -2 * np.log(factor.diagonal()).sum()


# 3. Tightening each person's term of the bound.


def tighten(terms: BoundTerms) -> BoundTerms:
    """One step in b and one in S, neither of which lowers any person's h."""
    terms = _first_no_worse(terms, _steps_in_b(terms))
    return _first_no_worse(terms, _steps_in_s(terms))


def _steps_in_b(terms: BoundTerms) -> Iterator[BoundTerms]:
    """b ← ḡ, and then ever shorter Newton steps."""
    target = terms.g_bar @ CORNERS
    yield replace(terms, b=target)
    jacobian = EYE + terms.scatter(target) @ terms.S_inverse
    newton = np.matvec(_inverse(jacobian), terms.b - target)
    for size in STEP_SIZES:
        yield replace(terms, b=terms.b - size * newton)


def _steps_in_s(terms: BoundTerms) -> Iterator[BoundTerms]:
    """Towards S = ((A V + I/4)^½ + I/2) V⁻¹, where A is the scatter about b.

    This is Chai's L⁻ᵀ P ((Λ + I/4)^½ + I/2) Pᵀ L⁻¹ without the factorisations.
    """
    root = _square_root(terms.scatter(terms.b) @ terms.V + EYE / 4)
    target = (root - EYE / 2) @ _inverse(terms.V)
    for size in STEP_SIZES:
        yield replace(terms, W=terms.W + size * (target - terms.W))


def _first_no_worse(terms: BoundTerms, steps: Iterable[BoundTerms]) -> BoundTerms:
    """For each person, the first of the steps that does not lower their h."""
    b, W, waiting = terms.b.copy(), terms.W.copy(), np.ones(len(terms.b), bool)
    for step in steps:
        taken = waiting & (step.h >= terms.h - ROUNDING)
        if taken.all():
            return step
        b[taken], W[taken] = step.b[taken], step.W[taken]
        waiting &= ~taken
        if not waiting.any():
            break
    return replace(terms, b=b, W=W)


# Closed forms for stacks of 2 × 2 matrices, on which LAPACK's overhead would be most of the cost.


def _trace(a: Floats) -> Floats:
    return a[:, 0, 0] + a[:, 1, 1]


def _determinant(a: Floats) -> Floats:
    return a[:, 0, 0] * a[:, 1, 1] - a[:, 0, 1] * a[:, 1, 0]


def _inverse(a: Floats) -> Floats:
    return (_trace(a)[:, None, None] * EYE - a) / _determinant(a)[:, None, None]


def _square_root(a: Floats) -> Floats:
    root = np.sqrt(_determinant(a))
    scale = np.sqrt(_trace(a) + 2 * root)
    square_root: Floats = (a + root[:, None, None] * EYE) / scale[:, None, None]
    return square_root
