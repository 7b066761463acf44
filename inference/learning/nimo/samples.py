"""The history as NIMO's samples, revealed one run at a time, and the accuracy that they give."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.inference.learning.nimo import regression
from forerun.inference.learning.nimo.assignments import Assignments
from forerun.inference.learning.strategy import History

type Attributes = tuple[int, ...]

WHOLE = "time"  # the one predictor of a history without resources


class Samples:
    """Only the first `known` runs count, so a replay decides from what was known at the time."""

    def __init__(
        self,
        assignments: Assignments,
        history: History,
        volume: str | None,
        *,
        pairs: bool = False,
    ):
        self.assignments, self.volume, self.pairs = assignments, volume, pairs
        self.resources = list(map(str, history.resources)) or [WHOLE]
        self._read(history)
        self.reveal(0)

    def follow(self, history: History) -> bool:
        """Take this history in place of the last, and say if it only adds runs to that."""
        facts, resources = self._facts, self.history.resources.columns
        self._read(history)
        return (
            len(facts) > 0
            and resources.equals(history.resources.columns)
            and np.array_equal(facts, self._facts[: len(facts)], equal_nan=True)
        )

    def reveal(self, known: int) -> None:
        self.known = known
        finished, is_test = self._finished[:known], self._is_test[:known]
        self.training: Ints = np.flatnonzero(finished & ~is_test)
        self.testing: Ints = np.flatnonzero(finished & is_test)
        self.tried = set(self.history.candidate[:known].tolist())
        self.finished = set(self.history.candidate[:known][finished].tolist())
        self.occupancy = self._occupancies()
        self._checked: dict[tuple[int, Attributes], Floats] = {}

    def error(self, resource: int, attributes: Attributes) -> float:
        """One predictor's mean error, or infinity if it cannot be told yet.

        It is a share of the run's whole time, since an occupancy itself may be zero.
        """
        rows = self._judges()
        if not len(rows):
            return np.inf
        miss = self._check(resource, attributes) - self.occupancy[rows, resource]
        return float(np.mean(abs(miss) / self._whole[rows]))

    def overall_error(self, attributes: Sequence[Attributes]) -> float | None:
        """The mean relative error of the whole time, given each predictor's attributes."""
        rows = self._judges()
        if not len(rows):
            return None
        predicted = np.sum([self._check(*own) for own in enumerate(attributes)], axis=0)
        return float(np.mean(abs(predicted / self._whole[rows] - 1)))

    def forecast(self, attributes: Sequence[Attributes]) -> Floats | None:
        """Each candidate's seconds: its volume times the sum of the predicted occupancies."""
        if not len(self.training):
            return None
        table = self.assignments.table
        features, total = self.assignments.own_features, np.zeros(len(table))
        for resource, own in enumerate(attributes):
            at = regression.terms([features[a] for a in own], len(table), pairs=self.pairs)
            x, y = self._terms(own, self.training), self.occupancy[self.training, resource]
            total += regression.predict(x, y, at).clip(0)
        # A straight line may pass below zero, and no run takes no time.
        total[total == 0] = self._whole[self.training].min()
        return total * self._volumes(table)

    def _read(self, history: History) -> None:
        self.history, self.features = history, self.assignments.features(history.settings)
        # A run that timed out gives only a bound, which least squares cannot use.
        self._finished = ~(history.failed | history.timed_out) & (history.seconds > 0)
        self._is_test = self._matches(self.assignments.tests)
        whole = np.where(self._finished, history.seconds, np.nan)
        parts = history.resources.to_numpy(float) if history.resources.shape[1] else whole[:, None]
        self._shares = parts / whole[:, None]
        self._whole = whole / self._volumes(history.settings)
        self._facts = np.column_stack(
            [history.candidate, self._whole, self._shares, *self.features]
        )

    def _judges(self) -> Ints:
        """The test runs, or failing those the runs to leave out in turn."""
        if len(self.testing) and len(self.training):
            return self.testing
        return self.training if len(self.training) > 1 else self.training[:0]

    def _check(self, resource: int, attributes: Attributes) -> Floats:
        """The occupancies of the judges, each predicted by a regression that has not seen it."""
        key = resource, attributes
        if key not in self._checked:
            x, y = self._terms(attributes, self.training), self.occupancy[self.training, resource]
            self._checked[key] = (
                regression.predict(x, y, self._terms(attributes, self.testing))
                if len(self.testing)
                else regression.leave_one_out(x, y)
            ).clip(0)
        return self._checked[key]

    def _terms(self, attributes: Attributes, rows: Ints) -> Floats:
        features = [self.features[attribute][rows] for attribute in attributes]
        return regression.terms(features, len(rows), pairs=self.pairs)

    def _occupancies(self) -> Floats:
        """Run × resource. A run with only its whole time is split as the others were on average."""
        shares = self._shares[: self.known]
        measured = ~np.isnan(shares).any(axis=1)
        examples = shares[self.training[measured[self.training]]]
        usual = examples.mean(axis=0) if len(examples) else 1 / len(self.resources)
        return np.where(measured[:, None], shares, usual) * self._whole[: self.known, None]

    def _matches(self, candidates: Sequence[int]) -> Bools:
        """By their settings, so that a run from elsewhere cannot bring a test into training."""
        if not candidates:
            return np.zeros(len(self.history), bool)
        theirs = np.hstack(self.assignments.own_features)[list(candidates)]
        return np.asarray((np.hstack(self.features)[:, None] == theirs).all(axis=2).any(axis=1))

    def _volumes(self, settings: pd.DataFrame) -> Floats:
        if self.volume is None:
            return np.ones(len(settings))
        return settings[self.volume].to_numpy(float)
