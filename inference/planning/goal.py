"""What makes one plan better than another: the objective, the constraints and the score."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Bools, Floats
from forerun.data.quantities import Duration, as_amount, as_seconds
from forerun.inference.forecasts import check_level

# Scores are logarithms, so this penalty puts a plan that does not qualify behind all that do.
PENALTY = 1e4
TIE_BREAK = 1e-6  # the weight of log time beside log cost, so that ties go to the faster plan
MIN_Z = -3.5  # below this, not one of a few thousand draws would be on time
TINY = 1e-300  # keeps the logarithm of a zero cost finite


class Outcomes(NamedTuple):
    """Draws of one run, as plan × draw. A very large job gets fewer draws, and NaN for the rest."""

    seconds: Floats
    cost: Floats | None  # without prices


@dataclass(frozen=True)
class Goal:
    """With a deadline and prices, the least expected cost. Otherwise the least expected time.

    A plan qualifies if it meets the deadline with probability `confidence`, and if its expected
    cost is within the budget.
    """

    deadline: float | None = None
    budget: float | None = None
    confidence: float = 0.95

    @classmethod
    def read(cls, deadline: Duration | None, budget: float | None, confidence: float) -> "Goal":
        """From the user's arguments."""
        check_level(confidence, "confidence")
        return cls(
            None if deadline is None else as_seconds("deadline", deadline),
            None if budget is None else as_amount("budget", budget),
            confidence,
        )

    @property
    def constrained(self) -> bool:
        return self.deadline is not None or self.budget is not None

    def objective(self, outcomes: Outcomes) -> Floats:
        """Draws of the quantity to minimise."""
        if outcomes.cost is None or self.deadline is None:
            return outcomes.seconds
        return outcomes.cost * outcomes.seconds**TIE_BREAK

    def meets(self, outcomes: Outcomes) -> Bools:
        return self.score(outcomes) < PENALTY / 2

    def score(self, outcomes: Outcomes, margin: float = 0) -> Floats:
        """Lower is better. Plans that do not qualify come last, ordered by how far they miss.

        A late plan misses by the chance of being on time that it lacks. If it has no chance, its
        lateness counts as well. A plan over the budget misses by the log of their ratio.

        `margin` shifts each estimate by that many Monte Carlo standard errors. A positive number
        gives a pessimistic bound on the score, and a negative one an optimistic bound.
        """
        miss = np.zeros(len(outcomes.seconds))
        if self.deadline is not None:
            lateness = _log_quantile(outcomes.seconds, self.confidence, margin)
            lateness -= np.log(self.deadline)
            chance = _chance_within(outcomes.seconds, self.deadline, margin)
            miss += np.where(lateness > 0, np.where(chance > 0, 1 - chance, 1 + lateness), 0)
        if self.budget is not None and outcomes.cost is not None:
            miss += np.maximum(_log_mean(outcomes.cost, margin) - np.log(self.budget), 0)
        return np.where(miss > 0, PENALTY + miss, _log_mean(self.objective(outcomes), margin))


def share_within(draws: Floats, limit: float) -> Floats:
    """For each row, the share of its draws that are at most `limit`."""
    share: Floats = (draws <= limit).sum(axis=1) / np.isfinite(draws).sum(axis=1)
    return share


def _chance_within(seconds: Floats, limit: float, margin: float) -> Floats:
    if not margin:
        return share_within(seconds, limit)
    # As in `_log_quantile`, a few draws are taken as log-normal.
    logs = np.log(seconds)
    z = (np.log(limit) - np.nanmean(logs, axis=1)) / (np.nanstd(logs, axis=1, ddof=1) + 1e-9)
    z -= margin * np.sqrt((2 + z * z) / np.isfinite(logs).sum(axis=1))
    return np.where(z > MIN_Z, np.vectorize(NormalDist().cdf)(z), 0)


def _log_mean(draws: Floats, margin: float) -> Floats:
    mean = np.maximum(np.nanmean(draws, axis=1), TINY)
    error = np.nanstd(draws, axis=1) / mean / np.sqrt(np.isfinite(draws).sum(axis=1))
    result: Floats = np.log(mean) + margin * error
    return result


def _log_quantile(seconds: Floats, level: float, margin: float) -> Floats:
    logs = np.log(seconds)
    if not margin:
        exact: Floats = np.nanquantile(logs, level, axis=1, method="inverted_cdf")
        return exact
    # A few draws say little about the tail, so the times are taken as log-normal. The variance of
    # that estimate, (1 + z²/2) σ² / n, is doubled in case they are not.
    z, count = NormalDist().inv_cdf(level), np.isfinite(logs).sum(axis=1)
    z_bound = z + margin * np.sqrt((2 + z * z) / count)
    bound: Floats = np.nanmean(logs, axis=1) + z_bound * np.nanstd(logs, axis=1, ddof=1)
    return bound
