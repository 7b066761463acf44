"""Designs of experiments: which levels of the attributes to run, and in what order."""

from collections import deque
from functools import cache
from itertools import count
from math import isqrt

import numpy as np

from forerun.data.arrays import Ints

FEWEST_ROWS = 8  # with four, a main effect cannot be told from the interaction of two others


def plackett_burman(factors: int) -> Ints:
    """Run × factor, of −1 and +1. The columns are balanced and orthogonal."""
    fewest = max(FEWEST_ROWS, 4 * (factors // 4 + 1))
    matrix = next(found for size in count(fewest, 4) if (found := _hadamard(size)) is not None)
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
