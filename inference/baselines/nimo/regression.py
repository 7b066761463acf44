"""The history as NIMO's samples, revealed one run at a time, and the accuracy that they give."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.inference.baselines.nimo.designs import Assignments
from forerun.inference.learning.strategy import History, NextRun

type Attributes = tuple[int, ...]

TOTAL_TIME = "time"  # the one predictor of a history without resources


class Samples:
    """Only the first `revealed` runs count, so a replay decides from the runs made by then."""

    def __init__(
        self,
        assignments: Assignments,
        history: History,
        volume: str | None,
        *,
        pairs: bool = False,
    ):
        self.assignments, self.volume, self.pairs = assignments, volume, pairs
        self.resources = list(map(str, history.resources)) or [TOTAL_TIME]
        self._read(history)
        self.reveal(0)

    def follow(self, history: History) -> bool:
        """Replace the history, and return whether the new one only adds runs to the old."""
        previous, resources = self._fingerprint, self.history.resources.columns
        self._read(history)
        return (
            len(previous) > 0
            and resources.equals(history.resources.columns)
            and np.array_equal(previous, self._fingerprint[: len(previous)], equal_nan=True)
        )

    def reveal(self, revealed: int) -> None:
        self.revealed = revealed
        finished, is_test = self._finished[:revealed], self._is_test[:revealed]
        self.training: Ints = np.flatnonzero(finished & ~is_test)
        self.testing: Ints = np.flatnonzero(finished & is_test)
        self.tried = set(self.history.candidate[:revealed].tolist())
        self.finished = set(self.history.candidate[:revealed][finished].tolist())
        self.occupancy = self._occupancies()
        self._predictions: dict[tuple[int, Attributes], Floats] = {}

    def error(self, resource: int, attributes: Attributes) -> float:
        """One predictor's mean error, or infinity if there are too few runs to estimate it.

        It is a share of the run's whole time, since an occupancy itself may be zero.
        """
        rows = self._validation_rows()
        if not len(rows):
            return np.inf
        residual = self._held_out_predictions(resource, attributes) - self.occupancy[rows, resource]
        return float(np.mean(abs(residual) / self._total[rows]))

    def overall_error(self, attributes: Sequence[Attributes]) -> float | None:
        """The mean relative error of the whole time, given each predictor's attributes."""
        rows = self._validation_rows()
        if not len(rows):
            return None
        predicted = np.sum(
            [self._held_out_predictions(*pair) for pair in enumerate(attributes)], axis=0
        )
        return float(np.mean(abs(predicted / self._total[rows] - 1)))

    def forecast(self, attributes: Sequence[Attributes]) -> Floats | None:
        """Each candidate's seconds: its volume times the sum of the predicted occupancies."""
        if not len(self.training):
            return None
        table = self.assignments.table
        features, total = self.assignments.candidate_features, np.zeros(len(table))
        for resource, used in enumerate(attributes):
            at = terms([features[a] for a in used], len(table), pairs=self.pairs)
            x, y = self._terms(used, self.training), self.occupancy[self.training, resource]
            total += predict(x, y, at).clip(0)
        # A straight line may pass below zero, and no run takes no time.
        total[total == 0] = self._total[self.training].min()
        return total * self._volumes(table)

    def _read(self, history: History) -> None:
        self.history, self.features = history, self.assignments.features(history.settings)
        # A run that timed out gives only a bound, which least squares cannot use.
        self._finished = ~(history.failed | history.timed_out) & (history.seconds > 0)
        self._is_test = self._matches(self.assignments.tests)
        whole = np.where(self._finished, history.seconds, np.nan)
        parts = history.resources.to_numpy(float) if history.resources.shape[1] else whole[:, None]
        self._shares = parts / whole[:, None]
        self._total = whole / self._volumes(history.settings)
        self._fingerprint = np.column_stack(
            [history.candidate, self._total, self._shares, *self.features]
        )

    def _validation_rows(self) -> Ints:
        """The test runs, or failing those the runs to leave out in turn."""
        if len(self.testing) and len(self.training):
            return self.testing
        return self.training if len(self.training) > 1 else self.training[:0]

    def _held_out_predictions(self, resource: int, attributes: Attributes) -> Floats:
        """The validation runs' occupancies, each predicted by a regression fitted without it."""
        key = resource, attributes
        if key not in self._predictions:
            x, y = self._terms(attributes, self.training), self.occupancy[self.training, resource]
            self._predictions[key] = (
                predict(x, y, self._terms(attributes, self.testing))
                if len(self.testing)
                else leave_one_out(x, y)
            ).clip(0)
        return self._predictions[key]

    def _terms(self, attributes: Attributes, rows: Ints) -> Floats:
        features = [self.features[attribute][rows] for attribute in attributes]
        return terms(features, len(rows), pairs=self.pairs)

    def _occupancies(self) -> Floats:
        """Run × resource. A run with only its whole time is split as the others were on average."""
        shares = self._shares[: self.revealed]
        measured = ~np.isnan(shares).any(axis=1)
        examples = shares[self.training[measured[self.training]]]
        usual = examples.mean(axis=0) if len(examples) else 1 / len(self.resources)
        return np.where(measured[:, None], shares, usual) * self._total[: self.revealed, None]

    def _matches(self, candidates: Sequence[int]) -> Bools:
        """By their settings, so that a run from elsewhere cannot bring a test into training."""
        if not candidates:
            return np.zeros(len(self.history), bool)
        features = np.hstack(self.assignments.candidate_features)[list(candidates)]
        return np.asarray((np.hstack(self.features)[:, None] == features).all(axis=2).any(axis=1))

    def _volumes(self, settings: pd.DataFrame) -> Floats:
        if self.volume is None:
            return np.ones(len(settings))
        return settings[self.volume].to_numpy(float)


TOLERANCE = 1e-8


def terms(features: Sequence[Floats], rows: int, *, pairs: bool) -> Floats:
    """Row × term, with the products of every two attributes if `pairs`."""
    products = [
        a * column[:, None] for a, b in combinations(features, 2) if pairs for column in b.T
    ]
    return np.hstack([np.empty((rows, 0)), *features, *products])


def predict(x: Floats, y: Floats, at: Floats) -> Floats:
    """Least squares with an intercept. Slopes that the rows leave open are kept smallest."""
    centre = x.mean(axis=0)
    basis, inverse = _decompose(x - centre)
    fitted: Floats = y.mean() + (at - centre) @ inverse @ (basis.T @ y)
    return fitted


def leave_one_out(x: Floats, y: Floats) -> Floats:
    """Each row's prediction from the others. It needs two rows."""
    basis, _ = _decompose(x - x.mean(axis=0))
    slack = 1 - 1 / len(y) - (basis**2).sum(axis=1)
    residual = y - y.mean() - basis @ (basis.T @ y)
    predicted: Floats = y - residual / np.maximum(slack, TOLERANCE)
    # A row that alone fixes a slope has no residual to scale up.
    for row in np.flatnonzero(slack < TOLERANCE):
        others = np.arange(len(y)) != row
        predicted[row] = predict(x[others], y[others], x[[row]])[0]
    return predicted


def _decompose(centred: Floats) -> tuple[Floats, Floats]:
    """An orthonormal basis of the columns, and the map from its coordinates to the slopes."""
    left, sizes, right = np.linalg.svd(centred, full_matrices=False)
    # The terms are of order 1, and a relative cut would keep what is only rounding.
    kept = sizes > TOLERANCE
    return left[:, kept], right[kept].T / sizes[kept]


class Regressions:
    """Implements `Strategy`, but only forecasts and gives its leave-one-out error."""

    def __init__(self, candidates: pd.DataFrame, volume: str | None):
        self.assignments, self.volume = Assignments(candidates), volume

    def next(self, history: History) -> NextRun:
        samples, attributes = self._samples(history)
        enough = len(samples.training) > 2 * len(self.assignments.names)
        return NextRun(None, samples.overall_error(attributes) if enough else None, "regression")

    def forecast(self, history: History) -> Floats | None:
        samples, attributes = self._samples(history)
        return samples.forecast(attributes)

    def _samples(self, history: History) -> tuple[Samples, list[Attributes]]:
        samples = Samples(self.assignments, history, self.volume)
        samples.reveal(len(history))
        return samples, [tuple(range(len(self.assignments.names)))] * len(samples.resources)
