"""Chai's (2012) evidence lower bound for a multinomial logit, and the Gaussian q that maximises it.

1. q maximises the bound, Σ h − KL(q ‖ prior). With f = design · coefficients, q is over the
   coefficients, and Chai's updates

       V ← (K⁻¹ + W)⁻¹,   α ← α + η (I + W K)⁻¹ (y − ḡ − α),   m = K α

   become one linear regression, in which each person acts as a Gaussian observation of precision
   W. Here K is the prior covariance of f, and η a step size. Neither K nor W is inverted, and the
   cost is linear in the number of people.

2. h is a lower bound on one person's expected log likelihood, when their f is Normal(m, V):

       g_k = exp(m·e_k + ½ (b − e_k)ᵀ S⁻¹ (b − e_k)),   ḡ = g / Σ g
       h   = C/2 + ½ log|S V| − ½ tr(S V) + m·y − log Σ g

   It holds for any b and S = V⁻¹ + W, which are optimised to make it tight. Chai writes it with a
   logit for each class, but along (1, …, 1) the best S is V⁻¹ and the terms cancel. So this module
   works in the space of the C contrasts: e_k is class k's corner in that space, and y is the
   corner of the person's class.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

from forerun.data.arrays import Floats, Ints
from forerun.inference.parallel import batches

STEP_SIZES = 0.5 ** np.arange(10)
ROUNDING = 1e-10
BOUND_TOLERANCE = 1e-4  # the gain in the bound at which to stop
MAX_STEPS = 200
BLOCK_ROWS = 2_000  # worked on at once, which bounds the memory


class LinearModel(NamedTuple):
    """f = design · coefficients, where different columns' coefficients are a priori independent."""

    design: Floats  # person × column
    prior_precision: Floats  # column × contrast × contrast
    band: Ints
    corners: Floats  # class × contrast


class Sites(NamedTuple):
    """The prior times exp(shift·f − ½ fᵀ precision f) for each person, summed over people."""

    precision: Floats  # of the coefficients. Only the upper blocks are filled
    shift: Floats


@dataclass(frozen=True)
class BoundTerms:
    """Each person's h and what it depends on. The first axis is people, but for `corners`.

    S is held as W = S − V⁻¹, which stays a good starting point after V has changed.
    """

    corners: Floats
    y: Floats
    m: Floats
    V: Floats
    b: Floats
    W: Floats

    @property
    def eye(self) -> Floats:
        return np.eye(self.m.shape[1])

    @cached_property
    def h(self) -> Floats:
        spread = np.linalg.slogdet(self.SV)[1] - np.einsum("iaa->i", self.SV) + len(self.eye)
        h: Floats = spread / 2 + np.einsum("ic,ic->i", self.m, self.y) - self.log_total
        return h

    @cached_property
    def SV(self) -> Floats:
        return self.eye + self.W @ self.V

    @cached_property
    def S_inverse(self) -> Floats:
        return self.V @ np.linalg.inv(self.SV)

    @cached_property
    def log_g(self) -> Floats:
        gaps = self.b[:, None] - self.corners
        quadratic = np.einsum("ika,ika->ik", gaps @ self.S_inverse, gaps)
        log_g: Floats = self.m @ self.corners.T + quadratic / 2
        return log_g

    @cached_property
    def log_total(self) -> Floats:
        total: Floats = np.logaddexp.reduce(self.log_g, axis=1)
        return total

    @cached_property
    def g_bar(self) -> Floats:
        return np.exp(self.log_g - self.log_total[:, None])

    @property
    def residual(self) -> Floats:
        """y − ḡ, the gradient of h in m. Its gradient in V is −W / 2."""
        residual: Floats = self.y - self.g_bar @ self.corners
        return residual

    def scatter(self, centre: Floats) -> Floats:
        """Σ ḡ_k (centre − e_k)(centre − e_k)ᵀ."""
        gaps = centre[:, None] - self.corners
        scatter: Floats = gaps.mT @ (self.g_bar[..., None] * gaps)
        return scatter


class People(NamedTuple):
    """What is kept of everyone's `BoundTerms` between steps."""

    m: Floats
    b: Floats
    W: Floats
    residual: Floats


@dataclass(frozen=True)
class Approximation:
    """q, the Gaussian over the coefficients, with its evidence lower bound."""

    mean: Floats  # contrast × column
    covariance: Floats  # contrast × column × contrast × column
    sites: Sites
    people: People
    bound: float


# 1. Optimising q.


def approximate(
    linear: LinearModel, start: Approximation | None = None, tolerance: float = BOUND_TOLERANCE
) -> tuple[Approximation, Floats]:
    """The best q, and the bound after each step. `start` may be from another prior or design."""
    people = start.people if start else _initial_people(linear)
    q = _solve(linear, _sites(linear, people), people)
    history = [q.bound]
    for _ in range(MAX_STEPS):
        q = _step(linear, q)
        history.append(q.bound)
        if history[-1] - history[-2] < tolerance:
            break
    return q, np.array(history)


def design_gradient(linear: LinearModel, q: Approximation) -> Floats:
    """The bound's derivative in each entry of the design, with q held fixed."""
    gradient = q.people.residual @ q.mean
    for a, b in np.ndindex(q.people.W.shape[1:]):
        gradient -= q.people.W[:, a, b, None] * (linear.design @ q.covariance[a, :, b])
    return gradient


def second_moments(mean: Floats, covariance: Floats) -> Floats:
    """E[β βᵀ] for each column's coefficients β, as column × contrast × contrast."""
    moments: Floats = np.einsum("ajbj->jab", covariance) + np.einsum("aj,bj->jab", mean, mean)
    return moments


def _initial_people(linear: LinearModel) -> People:
    """Everyone starts at the classes' shares."""
    corners, count = linear.corners, len(linear.band)
    shares = (np.bincount(linear.band, minlength=len(corners)) + 1) / (count + len(corners))
    b = shares @ corners
    W = (corners - b).T @ (shares[:, None] * (corners - b))
    m, b, W = (np.repeat(each[None], count, axis=0) for each in (np.log(shares) @ corners, b, W))
    return People(m, b, W, corners[linear.band] - b)


def _sites(linear: LinearModel, people: People) -> Sites:
    """The sites after a full step in V and m."""
    columns, size = linear.design.shape[1], people.m.shape[1]
    precision, shift = np.zeros((size, columns, size, columns)), np.zeros((size, columns))
    for rows in batches(len(linear.band), BLOCK_ROWS):
        design, W = linear.design[rows].astype(float), people.W[rows]
        shift += (np.matvec(W, people.m[rows]) + people.residual[rows]).T @ design
        for a, b in combinations_with_replacement(range(size), 2):
            precision[a, :, b] += design.T @ (W[:, a, b, None] * design)
    return Sites(precision, shift)


def _step(linear: LinearModel, q: Approximation) -> Approximation:
    """A step in V and m, shortened until the bound does not fall."""
    target = _sites(linear, q.people)
    for size in STEP_SIZES:
        sites = Sites(*(old + size * (new - old) for old, new in zip(q.sites, target, strict=True)))
        moved = _solve(linear, sites, q.people)
        if moved.bound >= q.bound:
            return moved
    return q


def _solve(linear: LinearModel, sites: Sites, earlier: People) -> Approximation:
    """The q of these sites, with b and S tightened from their earlier values."""
    size, columns = sites.shift.shape
    precision = sites.precision.copy()
    precision[:, range(columns), :, range(columns)] += linear.prior_precision
    covariance, log_determinant = _invert(precision.reshape(size * columns, -1))
    mean = (covariance @ sites.shift.ravel()).reshape(size, columns)
    covariance = covariance.reshape(precision.shape)

    blocks, expected_log_likelihood = [], 0.0
    for rows in batches(len(linear.band), BLOCK_ROWS):
        design, y = linear.design[rows].astype(float), linear.corners[linear.band[rows]]
        V = np.empty((len(design), size, size))
        for a, b in combinations_with_replacement(range(size), 2):
            V[:, a, b] = V[:, b, a] = np.vecdot(design @ covariance[a, :, b], design)
        terms = BoundTerms(linear.corners, y, design @ mean.T, V, earlier.b[rows], earlier.W[rows])
        terms = tighten(tighten(terms))
        blocks.append(People(terms.m, terms.b, terms.W, terms.residual))
        expected_log_likelihood += terms.h.sum()

    # The constants of the expected log prior and of the entropy cancel.
    moments = second_moments(mean, covariance)
    log_prior = np.linalg.slogdet(linear.prior_precision)[1].sum()
    log_prior -= np.vdot(linear.prior_precision, moments)
    bound = expected_log_likelihood + (log_prior + size * columns + log_determinant) / 2
    people = People(*map(np.concatenate, zip(*blocks, strict=True)))
    return Approximation(mean, covariance, sites, people, bound)


def _invert(upper: Floats) -> tuple[Floats, float]:
    """The inverse of a positive definite matrix, and that inverse's log determinant."""
    factor = cholesky(upper, check_finite=False)
    half = lapack.dpotri(factor)[0]
    return half + np.triu(half, 1).T, -2 * np.log(factor.diagonal()).sum()


# 2. Tightening each person's term of the bound.


def tighten(terms: BoundTerms) -> BoundTerms:
    """One step in b and one in S, neither of which lowers any person's h."""
    terms = _first_no_worse(terms, _steps_in_b(terms))
    return _first_no_worse(terms, _steps_in_s(terms))


def _steps_in_b(terms: BoundTerms) -> Iterator[BoundTerms]:
    """b ← ḡ, and then ever shorter Newton steps."""
    target = terms.g_bar @ terms.corners
    yield replace(terms, b=target)
    jacobian = terms.eye + terms.scatter(target) @ terms.S_inverse
    newton = np.linalg.solve(jacobian, (terms.b - target)[..., None])[..., 0]
    for size in STEP_SIZES:
        yield replace(terms, b=terms.b - size * newton)


def _steps_in_s(terms: BoundTerms) -> Iterator[BoundTerms]:
    """Towards S = L⁻ᵀ P ((Λ + I/4)^½ + I/2) Pᵀ L⁻¹.

    Here V = L Lᵀ and Lᵀ A L = P Λ Pᵀ, where A is the scatter about b.
    """
    lower = np.linalg.cholesky(terms.V)
    values, vectors = np.linalg.eigh(lower.mT @ terms.scatter(terms.b) @ lower)
    turn = np.linalg.solve(lower.mT, vectors)
    target = turn * (np.sqrt(values + 1 / 4) - 1 / 2)[:, None] @ turn.mT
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
