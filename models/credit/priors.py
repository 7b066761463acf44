"""The priors of the credit model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forerun.data.arrays import Floats
from forerun.models.credit.basis import LOG_LENGTH_RANGE
from forerun.models.priors import Beta, LogNormal, check_fields, log_normal


@dataclass(frozen=True, kw_only=True)
class CreditPriors:
    """Priors for `fit_credit`. A pair is a log-normal's median and spread, or a Beta's two shapes.

    length_scale: a Beta over the range of its logarithm, from −1 to 1.6.
    amplitude: the scale of the ordinal contrast, high against low.
    second_scale: the scale of the other contrast, medium against the ends, as a multiple of it.
    correlation: between the two contrasts; a Beta stretched over (−1, 1).
    intercept_sd: of each contrast's intercept.
    """

    length_scale: tuple[float, float] = Beta(3.0, 3.0)
    amplitude: tuple[float, float] = LogNormal(1.0, 0.6)
    second_scale: tuple[float, float] = LogNormal(0.35, 0.6)
    correlation: tuple[float, float] = Beta(3.0, 3.0)
    intercept_sd: float = 2.0

    def __post_init__(self) -> None:
        check_fields(self)


def distributions(priors: CreditPriors) -> dict[str, Any]:
    """The same priors as SciPy distributions, by variable."""
    from scipy import stats

    low, high = LOG_LENGTH_RANGE
    return {
        "log_length_scale": stats.beta(*priors.length_scale, loc=low, scale=high - low),
        "amplitude": log_normal(priors.amplitude),
        "second_scale": log_normal(priors.second_scale),
        "correlation": stats.beta(*priors.correlation, loc=-1, scale=2),
        "intercept": stats.norm(0, priors.intercept_sd),
    }


def log_prior(
    priors: CreditPriors,
    log_length_scale: float,
    amplitude: float,
    second_scale: float,
    correlation: float,
) -> float:
    """Up to a constant, over the logits of the shares and the logs of the scales."""
    low, high = LOG_LENGTH_RANGE
    shares = [
        (priors.length_scale, (log_length_scale - low) / (high - low)),
        (priors.correlation, (correlation + 1) / 2),
    ]
    scales = [(priors.amplitude, amplitude), (priors.second_scale, second_scale)]
    return float(
        sum(a * np.log(share) + b * np.log1p(-share) for (a, b), share in shares)
        - sum((np.log(scale / median) / spread) ** 2 / 2 for (median, spread), scale in scales)
    )


def mixing(amplitude: Any, second_scale: Any, correlation: Any) -> Floats:
    """The lower factor L of the contrasts' covariance Kc = L Lᵀ, along two last axes."""
    second = amplitude * second_scale
    entries = [amplitude, 0 * second, second * correlation, second * np.sqrt(1 - correlation**2)]
    return np.stack(entries, axis=-1).reshape(*np.shape(amplitude), 2, 2)
