"""How well band probabilities match the outcomes: ROC curves, log loss and reliability.

The low band is always the positive class. Only reports and evaluations import this module, so
that `predict` does not load scikit-learn.
"""

import math
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest
from sklearn import metrics

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.credit.reader import BANDS
from forerun.data.tables import Source
from forerun.inference.credit.forecast import FittedCredit, match_population

MIN_BIN_SIZE = 40
MAX_BINS = 8
MIN_PROBABILITY = 1e-15


class Rate(NamedTuple):
    """A share with Wilson's 95% interval. All three are NaN for an empty group."""

    share: float
    lower: float
    upper: float


class Reliability(NamedTuple):
    """A reliability diagram: each bin's mean forecast, and a row with its observed `Rate`."""

    forecast: Floats
    observed: Floats


def rate(outcome: Bools) -> Rate:
    if not len(outcome):
        return Rate(math.nan, math.nan, math.nan)
    lower, upper = binomtest(int(outcome.sum()), len(outcome)).proportion_ci(method="wilson")
    return Rate(float(outcome.mean()), float(lower), float(upper))


def roc(p_low: Floats, low: Bools) -> tuple[Floats, Floats]:
    """False and true positive rates as the threshold falls. They are NaN without both classes."""
    if low.all() or not low.any():
        return np.full(2, np.nan), np.full(2, np.nan)
    fpr, tpr, _ = metrics.roc_curve(low, p_low, drop_intermediate=False)
    return fpr, tpr


def auc(p_low: Floats, low: Bools) -> float:
    """The area under the ROC curve. It is NaN without both classes."""
    if low.all() or not low.any():
        return math.nan
    return float(metrics.roc_auc_score(low, p_low))


def log_losses(probabilities: Floats, band: Ints) -> Floats:
    """Minus the log of the probability given to each row's band. The last axes are rows × bands."""
    # scikit-learn's `log_loss` gives only the mean, and paired comparisons need every row's.
    given = probabilities[..., np.arange(len(band)), band]
    return -np.log(given.clip(MIN_PROBABILITY))


def reliability(forecast: Floats, outcome: Bools, max_bins: int = MAX_BINS) -> Reliability:
    """Bin the forecasts at their quantiles. Equal forecasts share a bin."""
    # scikit-learn's `calibration_curve` does not give the bins' sizes, which the intervals need.
    count = min(max_bins, max(1, len(forecast) // MIN_BIN_SIZE))
    bin_index = np.searchsorted(np.quantile(forecast, np.arange(1, count) / count), forecast)
    bins = [bin_index == index for index in np.unique(bin_index)]
    return Reliability(
        np.array([forecast[rows].mean() for rows in bins]),
        np.array([rate(outcome[rows]) for rows in bins]),
    )


@dataclass(frozen=True)
class HeldOutForecasts:
    """A fit's forecasts for people whose outcome it was not given, with those outcomes."""

    band: Ints
    probabilities: Floats
    group: Any
    shares: Floats  # of the bands, in training
    source: str  # "" for the training rows
    simulated: bool

    @property
    def p_low(self) -> Floats:
        return self.probabilities[:, 0]

    @property
    def labelled_low(self) -> Bools:
        return match_population(self.p_low, self.shares[0])

    @property
    def auc(self) -> float:
        return auc(self.p_low, self.band == 0)

    @property
    def log_loss(self) -> float:
        return float(log_losses(self.probabilities, self.band).mean())

    @property
    def baseline_log_loss(self) -> float:
        """The log loss of forecasting the training base rates for everyone."""
        return float(-np.log(self.shares[self.band]).mean())


def held_out_forecasts(fitted: FittedCredit, against: Source | None) -> HeldOutForecasts:
    """Forecasts for the table `against`, or else leave-one-out for the training rows."""
    shares = np.bincount(fitted.band, minlength=len(BANDS)) / len(fitted.band)
    if against is None:
        return HeldOutForecasts(
            fitted.band, fitted.held_out, fitted.group, shares, "", fitted.simulated
        )
    survey, probabilities = fitted.score_table(against)
    assert survey.band is not None  # a fit's score always has its cuts
    name = PurePath(survey.name).name
    return HeldOutForecasts(
        survey.band, probabilities, survey.group, shares, name, survey.simulated
    )
