"""Designs of experiments: which levels of the attributes to run, and in what order."""

from collections import deque
from collections.abc import Sequence
from functools import cache
from itertools import count
from math import isqrt

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints

MIN_ROWS = 8  # with four, a main effect is aliased with the interaction of two others


def plackett_burman(factors: int) -> Ints:
    """Run × factor, of −1 and +1. The columns are balanced and orthogonal."""
    min_rows = max(MIN_ROWS, 4 * (factors // 4 + 1))
    matrix = next(found for size in count(min_rows, 4) if (found := _hadamard(size)) is not None)
    design: Ints = (matrix * matrix[:, :1])[:, 1 : factors + 1]
    return design


def with_foldover(design: Ints) -> Ints:
    """Each run and then its mirror image, which frees main effects from pairwise interactions."""
    return np.stack([design, -design], axis=1).reshape(2 * len(design), -1)


def binary_search_order(levels: int) -> list[int]:
    """The lowest level, the highest, the middle, the quarters, and so on."""
    order, gaps = sorted({0, levels - 1}), deque([(0, levels - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            order.append(middle := (low + high) // 2)
            gaps.extend([(low, middle), (middle, high)])
    return order


@cache
def _hadamard(size: int) -> Ints | None:
    """By Paley's two constructions or by doubling. The first size that they miss is 52."""
    if size % 4:
        return None
    two = np.array([[1, 1], [1, -1]])
    if _is_prime(size - 1):
        return (_conference(size - 1) + np.eye(size)).astype(np.int64)
    if size % 8 and _is_prime(size // 2 - 1):
        diagonal = np.kron(np.eye(size // 2, dtype=np.int64), [[1, -1], [-1, -1]])
        return np.asarray(np.kron(_conference(size // 2 - 1), two) + diagonal, np.int64)
    half = _hadamard(size // 2)
    return None if half is None else np.kron(two, half).astype(np.int64)


def _conference(prime: int) -> Ints:
    """Cyclic shifts of the signs that mark the squares modulo `prime`, with a border."""
    numbers = np.arange(prime)
    sign = np.where(np.isin(numbers, numbers**2 % prime), 1, -1) * (numbers > 0)
    matrix = np.zeros((prime + 1, prime + 1), np.int64)
    matrix[0, 1:], matrix[1:, 0] = 1, sign[-1]
    matrix[1:, 1:] = sign[(numbers - numbers[:, None]) % prime]
    return matrix


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, isqrt(number) + 1))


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
        self.candidate_features = self.features(candidates)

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
        # Rounding towards the reference leaves even a level that is adjacent to it.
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
