"""Seeds: checked, recorded, and split into independent streams.

Every random choice draws from a stream that is named for its purpose, as in
`stream(seed, "folds", repeat)`. Adding a new choice therefore leaves all others as they were, and
renaming a stream changes the results for a seed.
"""

import secrets
import zlib
from functools import lru_cache
from numbers import Integral

import numpy as np

from forerun.data.errors import InputError


def check_whole(name: str, value: object, minimum: int, maximum: int) -> int:
    """The argument `name` as an int. Raises `InputError` unless it is whole and in range."""
    is_duration = isinstance(value, np.timedelta64)  # which NumPy counts as whole
    if is_duration or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InputError(
            f"{name}: found {value!r}, expected a whole number from {minimum} to {maximum:,}."
        )
    return int(value)


def choose_seed(seed: int | None) -> int:
    """The user's seed, or a fresh one that can be recorded."""
    return secrets.randbits(31) if seed is None else check_whole("seed", seed, 0, 2**63 - 1)


def stream(seed: int, *names: str | int) -> np.random.Generator:
    """The generator for one named purpose. Other purposes never disturb it."""
    return np.random.Generator(np.random.PCG64(_sequence(seed, *names)))


# The planner asks for the same few streams for each of thousands of plans.
@lru_cache(maxsize=64)
def _sequence(seed: int, *names: str | int) -> np.random.SeedSequence:
    key = [zlib.crc32(name.encode()) if isinstance(name, str) else name for name in names]
    return np.random.SeedSequence(seed, spawn_key=key)
