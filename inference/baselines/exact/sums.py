"""Sums of independent t variables, and a task's time as a mixture of such sums (section 3.6.1).

A sum with odd degrees of freedom is exact, by `walker_saw.py`. Any other sum, or one that is too
costly that way, is computed by the quadrature in `scale_mixture.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, nan, sqrt
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.inference.baselines.exact import arguments
from forerun.inference.baselines.exact.emulators import StudentT
from forerun.inference.baselines.exact.scale_mixture import normal_mixture
from forerun.inference.baselines.exact.walker_saw import walker_saw

# Walker and Saw's polynomial has degree Σ (ν − 1)/2, and its cost grows faster than the cube.
MAX_DEGREE = 200
NEGLIGIBLE = 1e-12  # the total probability of the counts of local reads that may be left out


class Summand(NamedTuple):
    """The sum of `copies` independent variables, each location + scale · T_df."""

    location: float
    scale: float
    df: float
    copies: int = 1

    def repeated(self, times: int) -> "Summand":
        return self._replace(copies=self.copies * times)

    @property
    def variance(self) -> float:
        return self.copies * self.scale**2 / (1 - 2 / self.df) if self.df > 2 else inf


@dataclass(frozen=True)
class CentredMixture:
    """A finite mixture of t distributions that share a location."""

    location: float
    weights: Floats
    scales: Floats
    dfs: Floats
    error: float = 0.0

    def cdf(self, x: Floats) -> Floats:
        z = (x[..., None] - self.location) / self.scales
        below = special.ndtr(z) if self.dfs[0] == inf else special.stdtr(self.dfs, z)
        return np.asarray(below @ self.weights)

    def pdf(self, x: Floats) -> Floats:
        z, df = (x[..., None] - self.location) / self.scales, self.dfs
        if df[0] == inf:
            density = np.exp(-(z**2) / 2) / sqrt(2 * np.pi)
        else:
            log_kernel = -(df + 1) / 2 * np.log1p(z**2 / df)
            density = np.exp(log_kernel - special.betaln(0.5, df / 2)) / np.sqrt(df)
        return np.asarray(density @ (self.weights / self.scales))


class TMixture(ABC):
    """The distribution of a time that is one of several sums of independent t variables."""

    @abstractmethod
    def _sums(self) -> list[tuple[float, list[Summand]]]:
        """Each sum's probability and terms."""

    @abstractmethod
    def repeated(self, times: int) -> Self:
        """The distribution of the total of this many independent times."""

    def cdf(self, x: ArrayLike) -> Floats:
        at = arguments.numbers("x", x)
        return np.clip(self._average(part.cdf(at) for part in self._parts), 0, 1)

    def pdf(self, x: ArrayLike) -> Floats:
        at = arguments.numbers("x", x)
        return self._average(part.pdf(at) for part in self._parts)

    def quantile(self, probability: float) -> float:
        chance = arguments.numbers("probability", probability)
        arguments.require("probability", chance, (chance > 0) & (chance < 1), "between 0 and 1")
        target = min(arguments.single("probability", chance), float(self.cdf(inf)))
        centre = float(self._average(part.location for part in self._parts))
        unit = min(float(part.scales.min()) for part in self._parts)
        return centre + unit * _root(lambda z: float(self.cdf(centre + unit * z)) - target)

    def cdf_bounds(self, x: ArrayLike) -> tuple[Floats, Floats]:
        """Bounds on `cdf` from the nearest odd degrees of freedom below and above each term's."""
        at = arguments.numbers("x", x)
        heavier = self._solve(lambda df: 2 * np.floor((df - 1) / 2) + 1)
        lighter = self._solve(lambda df: 2 * np.ceil((df - 1) / 2) + 1)
        # Which of the two is the lower depends on which side of a sum's centre x lies.
        pairs = np.array([(a.cdf(at), b.cdf(at)) for a, b in zip(heavier, lighter, strict=True)])
        slack = max(part.error for part in heavier + lighter)
        lower, upper = self._average(pairs.min(axis=1)), self._average(pairs.max(axis=1))
        return np.clip(lower - slack, 0, 1), np.clip(upper + slack, 0, 1)

    @property
    def error(self) -> float:
        """A bound on the error of `cdf`. It is zero where the route is exact."""
        return max(part.error for part in self._parts)

    @property
    def mean(self) -> float:
        """NaN if any term is Cauchy."""
        sums = [terms for _, terms in self._sums()]
        if any(term.df <= 1 and term.copies for terms in sums for term in terms):
            return nan
        return float(self._average(map(_location, sums)))

    @property
    def variance(self) -> float:
        """Infinite if any term has 2 degrees of freedom or fewer."""
        sums = [terms for _, terms in self._sums()]
        within = self._average(sum(t.variance for t in terms if t.copies) for terms in sums)
        centres = np.array([_location(terms) for terms in sums])
        return float(within + self._average((centres - self._average(centres)) ** 2))

    @cached_property
    def _weights(self) -> Floats:
        return np.array([weight for weight, _ in self._sums()])

    @cached_property
    def _parts(self) -> list[CentredMixture]:
        return self._solve(float)

    def _average(self, values: Iterable[Floats | float]) -> Floats:
        return np.tensordot(self._weights, np.array(list(values)), axes=1)

    def _solve(self, adjust_df: Callable[[float], float]) -> list[CentredMixture]:
        sums = [
            _merge_stable([term._replace(df=adjust_df(term.df)) for term in terms if term.copies])
            for _, terms in self._sums()
        ]
        affordable = sum(_degree(terms) ** 3 for terms in sums) <= MAX_DEGREE**3
        return [_add_up(terms, affordable) for terms in sums]


def _location(terms: list[Summand]) -> float:
    return sum(term.copies * term.location for term in terms)


def _degree(terms: list[Summand]) -> float:
    """The degree of Walker and Saw's polynomial, or infinity if there is none."""
    return sum(term.copies * (term.df // 2) if term.df % 2 == 1 else inf for term in terms)


def _merge_stable(terms: list[Summand]) -> list[Summand]:
    """Cauchy variables add their scales, and Normal ones their variances."""
    merged = [term for term in terms if term.df not in (1, inf)]
    for df, power in ((1, 1), (inf, 2)):
        if stable := [term for term in terms if term.df == df]:
            scale = sum(term.copies * term.scale**power for term in stable) ** (1 / power)
            merged.append(Summand(_location(stable), scale, df))
    return merged


def _add_up(terms: list[Summand], affordable: bool) -> CentredMixture:
    location = _location(terms)
    _, scales, dfs, copies = zip(*terms, strict=True)
    if copies == (1,):
        return CentredMixture(location, np.ones(1), np.array(scales), np.array(dfs))
    if affordable:
        each_scale, each_df = np.repeat(scales, copies), np.repeat(dfs, copies).astype(int)
        return CentredMixture(location, *walker_saw(each_scale.tolist(), each_df.tolist()))
    weights, normal_scales, error = normal_mixture(scales, dfs, copies)
    return CentredMixture(location, weights, normal_scales, np.full(len(weights), inf), error)


def _root(increasing: Callable[[float], float]) -> float:
    half_width = 1.0
    while increasing(-half_width) > 0 or increasing(half_width) < 0:
        half_width *= 8
    return float(optimize.brentq(increasing, -half_width, half_width, maxiter=500))


@dataclass(frozen=True)
class _TSum(TMixture):
    terms: tuple[Summand, ...]

    def repeated(self, times: int) -> Self:
        times = arguments.count("times", times)
        return replace(self, terms=tuple(term.repeated(times) for term in self.terms))

    def _sums(self) -> list[tuple[float, list[Summand]]]:
        return [(1.0, list(self.terms))]


@dataclass(frozen=True)
class _TaskSum(_TSum):
    """Fixed terms, and reads of which a binomial number are local."""

    local: Summand
    remote: Summand
    reads: int
    chance: float

    def repeated(self, times: int) -> Self:
        return replace(super().repeated(times), reads=self.reads * int(times))

    def _sums(self) -> list[tuple[float, list[Summand]]]:
        local, remote = np.arange(self.reads + 1), np.arange(self.reads, -1, -1)
        weights = special.softmax(
            special.xlogy(local, self.chance)
            + special.xlogy(remote, 1 - self.chance)
            - special.betaln(local + 1, remote + 1)
        )
        likely: list[int] = np.flatnonzero(weights > NEGLIGIBLE / len(weights)).tolist()
        return [
            (
                weights[j],
                [self.local.repeated(j), self.remote.repeated(self.reads - j), *self.terms],
            )
            for j in likely
        ]


def t_sum(scales: ArrayLike, dfs: ArrayLike, locations: ArrayLike = 0.0) -> TMixture:
    """The distribution of Σ (location + scale · T_df), for independent t variables."""
    columns = arguments.columns(
        locations=arguments.finite("locations", locations),
        scales=arguments.positive("scales", scales),
        dfs=arguments.degrees_of_freedom(dfs),
    )
    if not columns[0].size:
        raise InputError("A sum needs at least one term, but there are no scales.")
    return _TSum(tuple(Summand(*row) for row in np.column_stack(columns).tolist()))


def task_time(
    local_read: StudentT,
    remote_read: StudentT,
    write: StudentT,
    compute: StudentT,
    *,
    reads: int,
    local_chance: ArrayLike,
    writes: int = 1,
    init: float = 0.0,
    df: float | None = None,
) -> TMixture:
    """reads + writes + compute + init [3.22, 3.23], mixed over the number of local reads.

    Each Student t is the seconds that one event takes, and events are independent. `df` replaces
    all their degrees of freedom: 1 gives Cauchy components, and infinity gives Normal ones.
    """

    def term(name: str, event: StudentT) -> Summand:
        return Summand(
            arguments.single(name, arguments.finite(f"The location of {name}", event.location)),
            arguments.single(name, arguments.positive(f"The scale of {name}", event.scale)),
            arguments.single("df", arguments.degrees_of_freedom(event.df if df is None else df)),
        )

    work = term("compute", compute)
    init = arguments.single("init", arguments.finite("init", init))
    return _TaskSum(
        terms=(
            term("write", write).repeated(arguments.count("writes", writes, minimum=0)),
            work._replace(location=work.location + init),
        ),
        local=term("local_read", local_read),
        remote=term("remote_read", remote_read),
        reads=arguments.count("reads", reads, minimum=0),
        chance=arguments.single(
            "local_chance", arguments.probabilities("local_chance", local_chance)
        ),
    )
