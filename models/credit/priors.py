"""The priors of the credit model."""

import math
from dataclasses import dataclass, field

import numpy as np

from forerun.data.errors import InputError
from forerun.models.credit.nodes import LOG_LENGTH_RANGE
from forerun.models.priors import (
    REAL,
    Beta,
    Distribution,
    LogNormal,
    Prior,
    check_fields,
    numpy_value,
)

LENGTH_RANGE = tuple(map(math.exp, LOG_LENGTH_RANGE))


@dataclass(frozen=True, kw_only=True)
class CreditPriors:
    """Priors for `fit_credit`. Each field takes a PyMC distribution, or numbers like its default's.

    length_scale: the kernel's length scale, from 0.37 to 4.95. A distribution is on the length
        scale itself. A pair is a Beta's shapes, stretched over the range of its logarithm.
    amplitude: the scale of the ordinal contrast, which is the trend across ordered classes, or of
        every contrast if they have no order. A pair is a log-normal's median and spread.
    second_scale: for three or more ordered classes, the scale of the other contrasts as a multiple
        of the amplitude. A pair is a log-normal's median and spread.
    correlation: for such classes, between the first two contrasts, from −1 to 1. A distribution is
        on the correlation itself. A pair is a Beta's shapes, stretched over that range.
    intercept_sd: a number is the standard deviation of each contrast's Normal intercept. A
        distribution takes the place of that Normal.

    The rest apply to the ARD kernel, and a pair is a log-normal's median and spread.

    relevance_spread: the standard deviation of the answers' log relevances. The larger it is, the
        more a few answers stand out, and the more the others are shrunk.
    linear_ratio, curve_ratio: the scales of the linear part and of the answers' curves, as
        multiples of the joint part's.
    """

    length_scale: Prior = field(default=Beta(3.0, 3.0), metadata={"support": LENGTH_RANGE})
    amplitude: Prior = field(default=LogNormal(1.0, 0.6))
    second_scale: Prior = field(default=LogNormal(0.35, 0.6))
    correlation: Prior = field(default=Beta(3.0, 3.0), metadata={"support": (-1.0, 1.0)})
    intercept_sd: float | Prior = field(default=2.0, metadata={"support": REAL})
    relevance_spread: Prior = field(default=LogNormal(0.55, 0.5))
    linear_ratio: Prior = field(default=LogNormal(0.6, 0.7))
    curve_ratio: Prior = field(default=LogNormal(0.35, 0.6))

    def __post_init__(self) -> None:
        check_fields(self)
        if isinstance(self.intercept_sd, Distribution):
            _check_signed(self.intercept_sd)


def _check_signed(intercept: Distribution) -> None:
    """The field's name invites a prior for a standard deviation, which would be misread."""
    import pymc as pm

    if not np.isfinite(numpy_value(pm.logp(intercept.dist(), -1e-9))).all():
        raise InputError(
            f"priors, intercept_sd: found {intercept}, expected a distribution on both sides of "
            "zero, such as pm.StudentT.dist(4, sigma=2). It is the prior of the intercepts "
            "themselves, and not of their standard deviation."
        )
