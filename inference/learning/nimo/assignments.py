"""The candidates as levels of attributes, and the candidate nearest to a point of a design."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.inference.learning.nimo.designs import binary_search_order


class Assignments:
    """The attributes are the settings that vary. A level is a rank among its values."""

    def __init__(self, candidates: pd.DataFrame, tests: Sequence[int] = ()):
        self.table, self.tests = candidates, list(tests)
        self.names = [str(name) for name in candidates if candidates[name].nunique() > 1]
        self.is_category = np.array(
            [candidates[n].dtype.kind not in "iuf" for n in self.names], bool
        )
        self.values = [np.unique(column) for column in self._columns(candidates)]
        self.top = np.array([len(values) - 1 for values in self.values], np.int64)
        levels = list(map(np.searchsorted, self.values, self._columns(candidates)))
        self.levels: Ints = np.array(levels, np.int64).reshape(len(levels), len(candidates)).T
        self.own_features = self.features(candidates)

    def __len__(self) -> int:
        return len(self.table)

    def distance(self, point: Ints) -> Floats:
        """Squared, from each candidate. An attribute's whole range, or another category, is 1.

        The test set is infinitely far, so that a design takes a neighbour that it can train on.
        """
        gaps = np.where(self.is_category, self.levels != point, (self.levels - point) / self.top)
        total: Floats = (gaps**2).sum(axis=1)
        total[self.tests] = np.inf
        return total

    def nearest(self, point: Ints) -> int:
        return int(self.distance(point).argmin())

    def sweep(self, attribute: int, reference: int) -> list[int]:
        """A candidate at each level, in binary-search order, and otherwise like the reference."""
        by_distance = np.argsort(self.distance(self.levels[reference]), kind="stable")
        _, first = np.unique(self.levels[by_distance, attribute], return_index=True)
        return [int(by_distance[first[level]]) for level in binary_search_order(len(first))]

    def corners(self, design: Ints, attributes: Sequence[int], reference: int) -> list[int]:
        """A candidate for each row of a two-level design, and otherwise like the reference."""
        points = np.tile(self.levels[reference], (len(design), 1))
        points[:, attributes] = (design > 0) * self.top[list(attributes)]
        return list(dict.fromkeys(map(self.nearest, points)))

    def halfway(self, candidate: int, reference: int) -> int:
        start, end = self.levels[candidate], self.levels[reference]
        # Rounding towards the reference leaves even a level that is next to its own.
        between = end + np.trunc((start - end) / 2).astype(np.int64)
        return self.nearest(np.where(self.is_category, end, between))

    def features(self, settings: pd.DataFrame) -> list[Floats]:
        """For each attribute, row × term: a number scaled to its range, or one-hot categories."""
        return [
            (column[:, None] == values).astype(float)
            if is_category
            else 2 * (column[:, None] - values[0]) / (values[-1] - values[0]) - 1
            for column, values, is_category in zip(
                self._columns(settings), self.values, self.is_category, strict=True
            )
        ]

    def _columns(self, settings: pd.DataFrame) -> list[np.ndarray]:
        return [
            settings[name].to_numpy(str if is_category else float)
            for name, is_category in zip(self.names, self.is_category, strict=True)
        ]
