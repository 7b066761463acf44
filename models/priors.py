"""What the priors of all model families have in common."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from forerun.data.errors import InputError
from forerun.data.settings import check_names
from forerun.data.tables.names import column_key


class LogNormal(NamedTuple):
    """A positive quantity's median, and the standard deviation of its logarithm."""

    median: float
    spread: float


class Normal(NamedTuple):
    mean: float
    sd: float


class Beta(NamedTuple):
    alpha: float
    beta: float


def log_normal(pair: Any) -> Any:
    """The SciPy distribution with this median and spread."""
    from scipy import stats

    median, spread = pair
    return stats.lognorm(spread, scale=median)


def as_priors[P](kind: type[P], given: P | Mapping[str, Any] | None) -> P:
    """Priors from a record, from a mapping of the fields to change, or the defaults."""
    if isinstance(given, kind):
        return given
    if given is None:
        return kind()
    if not isinstance(given, Mapping):
        raise InputError(f"priors: found {given!r}, expected a {kind.__name__} or a dict.")
    check_names(given, [field.name for field in fields(kind)])  # type: ignore[arg-type]
    return kind(**{column_key(name): value for name, value in given.items()})


def check_fields(priors: Any) -> None:
    """Refuse values that are not positive numbers, and name the parts of plain pairs."""
    for field in fields(priors):
        value = getattr(priors, field.name)
        try:
            if isinstance(field.default, tuple):
                pair: Any = type(field.default)
                value = numbers = pair(*map(float, value))
            elif isinstance(field.default, float):
                value = float(value)
                numbers = (value,)
            else:
                value = {name: float(number) for name, number in value.items()}
                numbers = tuple(value.values())
            signed = isinstance(value, Normal) and math.isfinite(value.mean)
            valid = all(0 < number < math.inf for number in numbers[signed:])
        except (TypeError, ValueError, AttributeError):
            valid = False
        if not valid:
            form = field.default if isinstance(field.default, tuple | float) else "{name: number}"
            raise InputError(
                f"priors, {field.name}: found {value!r}, expected positive numbers like {form}."
            )
        object.__setattr__(priors, field.name, value)
