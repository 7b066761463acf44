"""The Gaussian q with the highest bound, Σ h − KL(q ‖ prior), at given kernel settings.

With f = design · coefficients, q is over the coefficients, and Chai's updates

    V ← (K⁻¹ + W)⁻¹,   α ← α + η (I + W K)⁻¹ (y − ḡ − α),   m = K α

become one linear regression, in which each person acts as a Gaussian observation of precision
W. Neither K nor W is inverted, and the cost is linear in the number of people.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

from forerun.data.arrays import Floats, Ints
from forerun.inference.credit.variational.bound import CORNERS, EYE, STEP_SIZES, Terms, tighten

TOLERANCE = 1e-4  # the gain in the bound at which to stop
MOST_STEPS = 200
PAIRS = ((0, 0), (0, 1), (1, 1))


class Problem(NamedTuple):
    """A priori the design's columns have independent coefficients, one for each contrast."""

    design: Floats  # person × column
    prior_precision: Floats  # column × contrast × contrast
    band: Ints


class Sites(NamedTuple):
    """q is the prior times exp(shift·f − ½ fᵀ precision f) for each person."""

    precision: Floats
    shift: Floats


@dataclass(frozen=True)
class Approximation:
    mean: Floats  # contrast × column
    covariance: Floats  # contrast × column × contrast × column
    sites: Sites
    terms: Terms
    bound: float


def approximate(
    problem: Problem, start: Approximation | None = None, tolerance: float = TOLERANCE
) -> tuple[Approximation, Floats]:
    """The best q, and the bound after each step. `start` may be from other kernel settings."""
    terms = start.terms if start else _even_odds(problem.band)
    q = _regress(problem, _sites(terms), terms)
    history = [q.bound]
    for _ in range(MOST_STEPS):
        q = _step(problem, q)
        history.append(q.bound)
        if history[-1] - history[-2] < tolerance:
            break
    return q, np.array(history)


def design_slope(problem: Problem, q: Approximation) -> Floats:
    """The bound's derivative in each entry of the design, with q held still."""
    slope = q.terms.residual @ q.mean
    for a, b in np.ndindex(2, 2):
        slope -= q.terms.W[:, a, b, None] * (problem.design @ q.covariance[a, :, b])
    return slope


def second_moments(mean: Floats, covariance: Floats) -> Floats:
    """Of each column's two coefficients, as column × contrast × contrast."""
    moments: Floats = np.einsum("ajbj->jab", covariance) + np.einsum("aj,bj->jab", mean, mean)
    return moments


def expected_log_prior(prior_precision: Floats, moments: Floats) -> float:
    """Up to a constant, which cancels against the entropy's."""
    return (
        float(np.linalg.slogdet(prior_precision)[1].sum() - np.vdot(prior_precision, moments)) / 2
    )


def _even_odds(band: Ints) -> Terms:
    zeros, eye = np.zeros((len(band), 2)), np.tile(EYE, (len(band), 1, 1))
    return Terms(y=CORNERS[band], m=zeros, V=0 * eye, b=zeros, W=eye / 3)


def _sites(terms: Terms) -> Sites:
    """Where a full step in V and m leads."""
    return Sites(terms.W, np.matvec(terms.W, terms.m) + terms.residual)


def _step(problem: Problem, q: Approximation) -> Approximation:
    """A step in V and m, shortened until the bound does not fall."""
    target = _sites(q.terms)
    for size in STEP_SIZES:
        sites = Sites(*(old + size * (new - old) for old, new in zip(q.sites, target, strict=True)))
        moved = _regress(problem, sites, q.terms)
        if moved.bound >= q.bound:
            return moved
    return q


def _regress(problem: Problem, sites: Sites, earlier: Terms) -> Approximation:
    """The q of these sites. Its b and S go on from the earlier ones."""
    design = problem.design
    people, columns = design.shape
    covariance, log_determinant = _invert(_precision(problem, sites))
    mean = (covariance @ (sites.shift.T @ design).ravel()).reshape(2, columns)
    covariance = covariance.reshape(2, columns, 2, columns)

    V = np.empty((people, 2, 2))
    for a, b in PAIRS:
        V[:, a, b] = V[:, b, a] = np.vecdot(design @ covariance[a, :, b], design)
    terms = tighten(tighten(Terms(earlier.y, design @ mean.T, V, earlier.b, earlier.W)))

    log_prior = expected_log_prior(problem.prior_precision, second_moments(mean, covariance))
    entropy = columns + log_determinant / 2
    return Approximation(mean, covariance, sites, terms, terms.h.sum() + log_prior + entropy)


def _precision(problem: Problem, sites: Sites) -> Floats:
    """The upper blocks of the coefficients' precision matrix under q."""
    design, columns = problem.design, problem.design.shape[1]
    blocks = np.zeros((2, columns, 2, columns))
    for a, b in PAIRS:
        blocks[a, :, b] = design.T @ (sites.precision[:, a, b, None] * design)
        blocks[a, :, b] += np.diag(problem.prior_precision[:, a, b])
    return blocks.reshape(2 * columns, -1)


def _invert(upper: Floats) -> tuple[Floats, float]:
    """The inverse of a positive definite matrix, and that inverse's log determinant."""
    factor = cholesky(upper, check_finite=False)
    half = lapack.dpotri(factor)[0]
    return half + np.triu(half, 1).T, -2 * np.log(factor.diagonal()).sum()
