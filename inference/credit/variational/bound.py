"""Chai's lower bound on one person's expected log likelihood, when their f is Normal(m, V).

    g_k = exp(m·e_k + ½ (b − e_k)ᵀ S⁻¹ (b − e_k)),   ḡ = g / Σ g
    h   = 1 + ½ log|S V| − ½ tr(S V) + m·y − log Σ g

It holds for any b and S, which are moved to make it tight. Chai writes it for three logits, but
along (1, 1, 1) the best S is V⁻¹ and the terms cancel. So all is on the two contrasts here: e_k
is band k's corner in their plane, y is the person's own corner, and 1 stands for his 3/2.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from forerun.data.arrays import Floats
from forerun.models.credit.basis import CONTRASTS

CORNERS = CONTRASTS.T
EYE = np.eye(2)
STEP_SIZES = 0.5 ** np.arange(10)
ROUNDING = 1e-10


@dataclass(frozen=True)
class Terms:
    """The first axis is people. S is held as W = S − V⁻¹, which still fits after V has moved."""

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
        """y − ḡ, the slope of h in m. Its slope in V is −W / 2."""
        residual: Floats = self.y - self.g_bar @ CORNERS
        return residual

    def scatter(self, centre: Floats) -> Floats:
        """Σ ḡ_k (centre − e_k)(centre − e_k)ᵀ."""
        gaps = centre[:, None] - CORNERS
        scatter: Floats = gaps.mT @ (self.g_bar[..., None] * gaps)
        return scatter


def tighten(terms: Terms) -> Terms:
    """One step in b and one in S. Nobody's h falls."""
    terms = _first_no_worse(terms, _steps_in_b(terms))
    return _first_no_worse(terms, _steps_in_s(terms))


def _steps_in_b(terms: Terms) -> Iterator[Terms]:
    """b ← ḡ, and then ever shorter Newton steps."""
    target = terms.g_bar @ CORNERS
    yield replace(terms, b=target)
    jacobian = EYE + terms.scatter(target) @ terms.S_inverse
    newton = np.matvec(_inverse(jacobian), terms.b - target)
    for size in STEP_SIZES:
        yield replace(terms, b=terms.b - size * newton)


def _steps_in_s(terms: Terms) -> Iterator[Terms]:
    """Towards S = ((A V + I/4)^½ + I/2) V⁻¹, where A is the scatter about b.

    This is Chai's L⁻ᵀ P ((Λ + I/4)^½ + I/2) Pᵀ L⁻¹ without the factorisations.
    """
    root = _square_root(terms.scatter(terms.b) @ terms.V + EYE / 4)
    target = (root - EYE / 2) @ _inverse(terms.V)
    for size in STEP_SIZES:
        yield replace(terms, W=terms.W + size * (target - terms.W))


def _first_no_worse(terms: Terms, steps: Iterable[Terms]) -> Terms:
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
    square_root: Floats = (a + root[:, None, None] * EYE) / np.sqrt(_trace(a) + 2 * root)[
        :, None, None
    ]
    return square_root
