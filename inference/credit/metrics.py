"""How well probabilities matched what happened. The low band is always the positive class."""

import math
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.credit.reader import BANDS
from forerun.data.tables import Source
from forerun.inference.credit.forecast import FittedCredit, match_population

Z_95 = 1.96
PEOPLE_IN_BIN = 40
MOST_BINS = 8
LEAST_PROBABILITY = 1e-15


class Rate(NamedTuple):
    """A share with Wilson's 95% interval. All three are NaN for a share of nobody."""

    share: float
    lower: float
    upper: float


class Reliability(NamedTuple):
    """For each bin of forecasts: their mean, and a row with the `Rate` at which it happened."""

    forecast: Floats
    observed: Floats


def rate(happened: Bools) -> Rate:
    if not (count := len(happened)):
        return Rate(math.nan, math.nan, math.nan)
    share, pull = float(happened.mean()), Z_95**2 / count
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Rate(share, min(centre - reach, share), max(centre + reach, share))


def roc(p_low: Floats, low: Bools) -> tuple[Floats, Floats]:
    """False and true positive rates as the threshold falls. They are NaN without both classes."""
    if low.all() or not low.any():
        return np.full(2, np.nan), np.full(2, np.nan)
    _, place = np.unique(-p_low, return_inverse=True)
    false, true = (np.cumsum([0, *np.bincount(place, weights=own)]) for own in (~low, low))
    return false / false[-1], true / true[-1]


def auc(p_low: Floats, low: Bools) -> float:
    false, true = roc(p_low, low)
    return float(np.trapezoid(true, false))


def log_losses(probabilities: Floats, band: Ints) -> Floats:
    """Minus the log of the probability given to each row's band. The last axes are rows × bands."""
    given = probabilities[..., np.arange(len(band)), band]
    return -np.log(given.clip(LEAST_PROBABILITY))


def reliability(forecast: Floats, happened: Bools, most_bins: int = MOST_BINS) -> Reliability:
    """In bins of about equally many people. Equal forecasts share a bin."""
    count = min(most_bins, max(1, len(forecast) // PEOPLE_IN_BIN))
    place = np.searchsorted(np.quantile(forecast, np.arange(1, count) / count), forecast)
    bins = [place == index for index in np.unique(place)]
    return Reliability(
        np.array([forecast[own].mean() for own in bins]),
        np.array([rate(happened[own]) for own in bins]),
    )


@dataclass(frozen=True)
class HeldOutForecasts:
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
    def blind_log_loss(self) -> float:
        """Of forecasting the bands' shares for everyone."""
        return float(-np.log(self.shares[self.band]).mean())


def held_out_forecasts(fitted: FittedCredit, against: Source | None) -> HeldOutForecasts:
    """On the table `against`, or else on each training row left out in turn."""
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
