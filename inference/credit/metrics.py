"""How well class probabilities match the outcomes: ROC curves, log loss and reliability.

The adverse class is always the positive class. Only reports and evaluations import this module, so
that `predict` does not load scikit-learn.
"""

import math
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest, norm, rankdata
from sklearn import metrics

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.credit.classes import Classes
from forerun.data.tables import Source
from forerun.inference.credit.forecast import FittedCredit, match_population

LEVEL = 0.95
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


class Estimate(NamedTuple):
    """A value with a 95% interval, which is NaN if there are too few people for one."""

    value: float
    lower: float
    upper: float

    @classmethod
    def of_mean(cls, values: Floats) -> "Estimate":
        return cls.normal(float(values.mean()), _variance_of_mean(values))

    @classmethod
    def normal(cls, value: float, variance: float) -> "Estimate":
        half_width = float(norm.ppf((1 + LEVEL) / 2)) * math.sqrt(variance)
        return cls(value, value - half_width, value + half_width)


def rate(outcome: Bools, level: float = LEVEL) -> Rate:
    if not len(outcome):
        return Rate(math.nan, math.nan, math.nan)
    lower, upper = binomtest(int(outcome.sum()), len(outcome)).proportion_ci(level, "wilson")
    return Rate(float(outcome.mean()), float(lower), float(upper))


def rate_difference(first: Bools, second: Bools, level: float = LEVEL) -> Estimate:
    """The first share less the second, with Newcombe's (1998) interval from their Wilson limits."""
    a, b = rate(first, level), rate(second, level)
    difference = a.share - b.share
    below = math.hypot(a.share - a.lower, b.upper - b.share)
    above = math.hypot(a.upper - a.share, b.share - b.lower)
    return Estimate(difference, difference - below, difference + above)


def roc(risk: Floats, adverse: Bools) -> tuple[Floats, Floats]:
    """False and true positive rates as the threshold falls. They are NaN without both classes."""
    if adverse.all() or not adverse.any():
        return np.full(2, np.nan), np.full(2, np.nan)
    fpr, tpr, _ = metrics.roc_curve(adverse, risk, drop_intermediate=False)
    return fpr, tpr


def auc(risk: Floats, adverse: Bools) -> float:
    """The area under the ROC curve. It is NaN without both classes."""
    if adverse.all() or not adverse.any():
        return math.nan
    return float(metrics.roc_auc_score(adverse, risk))


def auc_estimate(risk: Floats, adverse: Bools) -> Estimate:
    """The AUC with DeLong's interval. If `risk` is repeats × people, it is the repeats' mean."""
    if adverse.all() or not adverse.any():
        return Estimate(math.nan, math.nan, math.nan)
    risk = np.atleast_2d(risk)
    ranks = rankdata(risk, axis=1)
    # A person's placement is the share of the other side whose risk is below theirs.
    positive, negative = (
        (ranks[:, side] - rankdata(risk[:, side], axis=1)).mean(axis=0) / (~side).sum()
        for side in (adverse, ~adverse)
    )
    variance = _variance_of_mean(positive) + _variance_of_mean(negative)
    return Estimate(*np.clip(Estimate.normal(float(positive.mean()), variance), 0, 1).tolist())


def _variance_of_mean(values: Floats) -> float:
    return float(values.var(ddof=1)) / len(values) if len(values) > 1 else math.nan


def log_losses(probabilities: Floats, band: Ints) -> Floats:
    """Minus the log of the probability given to each row's class. The last axis is the classes."""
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
    classes: Classes
    probabilities: Floats
    group: Any
    shares: Floats  # of the classes, in training
    source: str  # "" for the training rows
    simulated: bool

    @property
    def adverse(self) -> Bools:
        return np.equal(self.band, self.classes.adverse)

    @property
    def risk(self) -> Floats:
        return self.probabilities[:, self.classes.adverse]

    @property
    def flagged(self) -> Bools:
        """Who is labelled adverse by population matching."""
        return match_population(self.risk, self.shares[self.classes.adverse])

    @property
    def auc(self) -> Estimate:
        return auc_estimate(self.risk, self.adverse)

    @property
    def losses(self) -> Floats:
        return log_losses(self.probabilities, self.band)

    @property
    def baseline_losses(self) -> Floats:
        """Each person's log loss, when everyone is forecast the classes' shares in training."""
        return -np.log(self.shares[self.band])


def held_out_forecasts(fitted: FittedCredit, against: Source | None) -> HeldOutForecasts:
    """Forecasts for the table `against`, or else leave-one-out for the training rows."""
    classes = fitted.classes
    shares = np.bincount(fitted.band, minlength=len(classes)) / len(fitted.band)
    if against is None:
        return HeldOutForecasts(
            fitted.band, classes, fitted.held_out, fitted.group, shares, "", fitted.simulated
        )
    survey, probabilities = fitted.score_table(against)
    assert survey.band is not None  # a fit's score always has its cuts
    name = PurePath(survey.name).name
    return HeldOutForecasts(
        survey.band, classes, probabilities, survey.group, shares, name, survey.simulated
    )
