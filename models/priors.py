"""Priors: how users give them, how a graph declares them, and how a fit records them.

A family's priors are a frozen dataclass. Each field holds a pair or a number, in the family of
its default, or any PyMC distribution. PyMC is imported only once a distribution is in play.
"""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from forerun.data.errors import InputError
from forerun.data.settings import check_names
from forerun.data.tables import column_key

type Tensor = Any

POSITIVE, SHARE, REAL = (0.0, math.inf), (0.0, 1.0), (-math.inf, math.inf)
# The distributions that a fit can record and build again, with the arguments of `.dist` in the
# order in which PyTensor holds them.
RECORDABLE = {
    "Beta": ("alpha", "beta"),
    "Cauchy": ("alpha", "beta"),
    "Exponential": ("scale",),
    "Gamma": ("alpha", "beta"),
    "HalfCauchy": ("beta",),
    "HalfNormal": ("sigma",),
    "HalfStudentT": ("nu", "sigma"),
    "InverseGamma": ("alpha", "beta"),
    "Laplace": ("mu", "b"),
    "LogNormal": ("mu", "sigma"),
    "Normal": ("mu", "sigma"),
    "StudentT": ("nu", "mu", "sigma"),
    "TruncatedNormal": ("mu", "sigma", "lower", "upper"),
    "Uniform": ("lower", "upper"),
    "Weibull": ("alpha", "beta"),
}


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


@dataclass(frozen=True)
class Distribution:
    """The name of a PyMC distribution, and the arguments of its `.dist`.

    One that is not `RECORDABLE` has a description of it as its name, and is kept as `given`.
    """

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    given: Tensor = field(default=None, compare=False, repr=False)

    def dist(self, label: str = "prior") -> Tensor:
        """The PyMC distribution. Its numbers are named, so that new ones need no compiling."""
        import pymc as pm
        import pytensor.tensor as pt

        if self.given is not None:
            return self.given
        arguments = {
            name: pt.constant(np.asarray(value, float), name=f"{label}: {name}")
            for name, value in self.arguments.items()
        }
        return getattr(pm, self.name).dist(**arguments)

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self.arguments.items())
        return f"{self.name}({arguments})" if arguments else self.name


# What a field of priors takes: a pair, or a PyMC distribution such as `pm.Gamma.dist(2, 4)`.
type Prior = tuple[float, float] | Distribution | Tensor


def prior(
    name: str, given: Prior | float, dims: Any = None, *, family: str = "Normal", **arguments: Any
) -> Tensor:
    """A random variable of the current model. A number is the `sigma` of this `family`."""
    import pymc as pm
    import pytensor.tensor as pt
    from pymc.distributions.shape_utils import change_dist_size

    model = pm.modelcontext(None)
    dims = (dims,) if isinstance(dims, str) else tuple(dims or ())
    if isinstance(given, float):
        given = Distribution(family, {**arguments, "sigma": given})
    distribution = as_distribution(given)
    dist = distribution.dist(name)
    if dist.ndim:
        found, needed = tuple(numpy_value(dist.shape).tolist()), [model.coords[d] for d in dims]
        if found != tuple(map(len, needed)):
            each = f" or one for each of {list(needed[0])}" if needed else ""
            raise InputError(
                f"priors, {name}: found a distribution of shape {found}, expected one value{each}."
            )
    # Even with no new size this makes a new variable, so one distribution can serve twice.
    size = [model.dim_lengths[dim] for dim in dims]
    variable = change_dist_size(dist, pt.as_tensor(size, dtype="int64"))
    # A user's own distribution may differ from another in code that the graph does not show.
    variable.tag.is_opaque = distribution.given is not None
    return model.register_rv(variable, name, dims=dims or None)


def as_distribution(given: Prior) -> Distribution:
    """The distribution that a checked field stands for."""
    match given:
        case LogNormal(median, spread):
            return Distribution("LogNormal", {"mu": math.log(median), "sigma": spread})
        case Normal(mean, sd):
            return Distribution("Normal", {"mu": mean, "sigma": sd})
        case Beta(alpha, beta):
            return Distribution("Beta", {"alpha": alpha, "beta": beta})
        case Distribution():
            return given
    raise TypeError(f"{given!r} is not a Normal, LogNormal, Beta or Distribution of this module.")


def numpy_value(tensor: Tensor) -> Any:
    """The value of a tensor, or of a list of them, worked out by NumPy with nothing compiled."""
    import pytensor

    with np.errstate(all="ignore"):
        return pytensor.function([], tensor, mode=pytensor.compile.Mode("py", None))()


def as_priors[P](kind: type[P], given: P | Mapping[str, Any] | None) -> P:
    """Priors from their dataclass, from a mapping of the fields to change, or the defaults."""
    if isinstance(given, kind):
        return given
    if given is None:
        return kind()
    if not isinstance(given, Mapping):
        raise InputError(f"priors: found {given!r}, expected a {kind.__name__} or a dict.")
    check_names(given, [field.name for field in fields(kind)])  # type: ignore[arg-type]
    return kind(**{column_key(name): value for name, value in given.items()})


def recorded(priors: Any) -> dict[str, Any]:
    """The priors in values that JSON can hold, and that `as_priors` takes."""
    return {
        name: {"distribution": value.name, **value.arguments}
        if isinstance(value, Distribution)
        else value
        for name, value in vars(priors).items()
    }


def check_fields(priors: Any, *, distributions: bool = True) -> None:
    """Turn each field into a named pair, a number or a `Distribution`, and refuse anything else.

    A pair's default says what range a distribution must keep to, unless the field has
    `metadata={"support": (lower, upper)}`. A number's field takes one only if it has that.
    """
    for entry in fields(priors):
        value = getattr(priors, entry.name)
        is_recorded = isinstance(value, Mapping) and "distribution" in value
        if is_recorded or isinstance(value, Distribution) or hasattr(value, "owner"):
            support = entry.metadata.get("support") or _SUPPORT.get(type(entry.default))
            if not support or not distributions:
                raise InputError(
                    f"priors, {entry.name}: found a distribution, expected {_form(entry)}. "
                    "The family of this prior is fixed."
                )
            value = _checked_distribution(f"priors, {entry.name}", value, support)
        else:
            value = _checked_numbers(entry, value)
        object.__setattr__(priors, entry.name, value)


_SUPPORT: dict[type, tuple[float, float]] = {LogNormal: POSITIVE, Beta: SHARE, Normal: REAL}


def _form(entry: Field[Any]) -> str:
    form = entry.default if isinstance(entry.default, tuple | float) else "{name: number}"
    return f"positive numbers like {form}"


def _checked_numbers(entry: Field[Any], value: Any) -> Any:
    try:
        if isinstance(entry.default, tuple):
            pair: Any = type(entry.default)
            value = numbers = pair(*map(float, value))
        elif isinstance(entry.default, float):
            value = float(value)
            numbers = (value,)
        else:
            value = {name: float(number) for name, number in value.items()}
            numbers = tuple(value.values())
        signed = isinstance(value, Normal) and math.isfinite(value.mean)
        if all(0 < number < math.inf for number in numbers[signed:]):
            return value
    except (TypeError, ValueError, AttributeError):
        pass
    raise InputError(f"priors, {entry.name}: found {value!r}, expected {_form(entry)}.")


def _checked_distribution(where: str, value: Any, support: tuple[float, float]) -> Distribution:
    import pymc as pm
    from pymc.logprob.utils import ParameterValueError

    if isinstance(value, Distribution):
        found = value
    elif isinstance(value, Mapping):
        found = _from_record(where, value)
    else:
        found = _from_pymc(where, value)
    lower, upper = support
    try:
        dist = found.dist()
        # Draws show a distribution that lies elsewhere, and its density a thin tail past the ends.
        beyond = numpy_value([pm.logp(dist, end) for end in (lower - 1e-9, upper + 1e-9)])
        draws = pm.draw(dist, 50, random_seed=0, mode="FAST_COMPILE")
    except (ParameterValueError, TypeError, ValueError) as error:
        raise InputError(f"{where}: {found} is not a valid distribution ({error}).") from error
    if np.isfinite(beyond).any() or not ((lower <= draws) & (draws <= upper)).all():
        raise InputError(
            f"{where}: found {found}, which has values outside the range from {lower:g} to "
            f"{upper:g}. Choose another distribution, or bound it with pm.Truncated.dist."
        )
    return found


def _from_record(where: str, record: Mapping[str, Any]) -> Distribution:
    arguments = dict(record)
    name = arguments.pop("distribution")
    if name not in RECORDABLE:
        raise InputError(
            f"{where}: the distribution {name} cannot be built again from its record in a fit. "
            "Fit from Python, and give it again in priors=."
        )
    return Distribution(name, arguments)


def _from_pymc(where: str, dist: Tensor) -> Distribution:
    import pymc as pm
    from pymc.pytensorf import rvs_in_graph

    op = getattr(dist.owner, "op", None)
    is_continuous = hasattr(op, "dist_params") and dist.dtype == "float64" and not dist.name
    if not is_continuous or rvs_in_graph(pm.logp(dist, 1.0, warn_rvs=False)):
        raise InputError(
            f"{where}: found {dist}, expected a continuous distribution made by .dist() from "
            "numbers, such as pm.Gamma.dist(2, 4)."
        )
    for name, names in RECORDABLE.items():
        if isinstance(op, getattr(pm, name)):
            # PyTensor gives a half-normal a location, and a Gamma a scale in place of its rate.
            values = numpy_value(list(dist.owner.op.dist_params(dist.owner)))[-len(names) :]
            if name == "Gamma":
                values[1] = 1 / values[1]
            arguments = {
                key: np.squeeze(value).astype(float).tolist()
                for key, value in zip(names, values, strict=True)
                if not np.isinf(value).all()
            }
            return Distribution(name, arguments)
    return Distribution(_describe(dist), given=dist)


def _describe(tensor: Tensor) -> str:
    """A distribution by its name and its parameters as PyTensor holds them."""
    from pymc.printing import str_for_dist

    if not hasattr(getattr(tensor.owner, "op", None), "dist_params"):
        return str(np.squeeze(numpy_value(tensor)).tolist())
    name = str_for_dist(tensor, include_params=False)
    parameters = [
        given
        for given in tensor.owner.inputs
        if hasattr(given, "dtype") and (given.dtype, given.ndim) != ("int64", 1)  # not its size
    ]
    return f"{name}({', '.join(map(_describe, parameters))})"
