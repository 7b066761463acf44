"""Checks on the arguments of the exact forms."""

import numpy as np
from numpy.typing import ArrayLike

from forerun.data.arrays import Floats
from forerun.data.errors import InputError


def numbers(name: str, values: ArrayLike) -> Floats:
    """The values as floats, which may be infinite or NaN."""
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number or an array of numbers.") from None


def require(name: str, values: Floats, accepted: ArrayLike, wanted: str) -> Floats:
    """The values, if all are accepted. Otherwise an error that shows the first one that is not."""
    if not np.all(accepted):
        raise InputError(f"{name} must be {wanted}, not {values[~np.asarray(accepted)][0]:g}.")
    return values


def finite(name: str, values: ArrayLike) -> Floats:
    array = numbers(name, values)
    return require(name, array, np.isfinite(array), "finite")


def positive(name: str, values: ArrayLike) -> Floats:
    array = finite(name, values)
    return require(name, array, array > 0, "positive")


def not_negative(name: str, values: ArrayLike) -> Floats:
    array = finite(name, values)
    return require(name, array, array >= 0, "zero or more")


def probabilities(name: str, values: ArrayLike) -> Floats:
    array = finite(name, values)
    return require(name, array, (array >= 0) & (array <= 1), "between 0 and 1")


def flags(name: str, values: ArrayLike) -> Floats:
    array = numbers(name, values)
    return require(name, array, (array == 0) | (array == 1), "0 or 1")


def degrees_of_freedom(values: ArrayLike) -> Floats:
    array = numbers("Degrees of freedom", values)
    return require("Degrees of freedom", array, array >= 1, "at least 1 (inf for a Normal)")


def counts(name: str, values: ArrayLike, minimum: int = 1) -> Floats:
    array = finite(name, values)
    whole = (array >= minimum) & (array % 1 == 0)
    return require(name, array, whole, f"a whole number of at least {minimum}")


def count(name: str, value: ArrayLike, minimum: int = 1) -> int:
    return int(single(name, counts(name, value, minimum)))


def single(name: str, values: Floats) -> float:
    if values.size != 1:
        raise InputError(f"{name} must be one number, not {values.size}.")
    return float(values.item())


def columns(**named: Floats) -> list[Floats]:
    """The arrays at one length. A single value stands for every row."""
    lengths = {values.size for values in named.values() if values.ndim} or {1}
    if len(lengths) > 1 or any(values.ndim > 1 for values in named.values()):
        shapes = ", ".join(f"{name} {values.shape}" for name, values in named.items())
        raise InputError(f"Expected single values or columns of one length, but got {shapes}.")
    return [np.broadcast_to(values, tuple(lengths)) for values in named.values()]


def matrix(name: str, values: ArrayLike, width: int | None = None) -> Floats:
    """A row for each case. A flat array is one column, or one row if more columns are due."""
    array = finite(name, values)
    if array.ndim < 2:
        array = array.reshape((-1, 1) if width in (None, 1) else (1, -1))
    if array.ndim > 2 or array.shape[1] == 0 or width not in (None, array.shape[1]):
        raise InputError(
            f"{name} must be a matrix with {width or 'one or more'} columns, "
            f"but its shape is {array.shape}."
        )
    return array


def responses(values: ArrayLike, rows: int) -> Floats:
    """What a regression explains: one value for each row."""
    array = finite("Each response", values)
    if array.shape != (rows,):
        raise InputError(f"Expected one response for each of {rows} rows, not shape {array.shape}.")
    return array
