"""The strategy `nimo`, which finds its place in Algorithm 1 by replaying the history."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.inference.baselines.nimo.designs import Assignments, plackett_burman, with_foldover
from forerun.inference.baselines.nimo.options import Options
from forerun.inference.baselines.nimo.regression import Attributes, Samples
from forerun.inference.learning.strategy import History, NextRun, one_of
from forerun.inference.seeds import stream

MAX_TEST_SHARE = 0.25  # the share of the candidates that a test set may take


class Nimo:
    """Implements `Strategy`."""

    def __init__(self, candidates: pd.DataFrame, seed: int, volume: str | None, options: Options):
        self.volume, self.options = volume, options
        tests: list[int] = []
        if options.accuracy == "test-set":
            size = min(options.test_runs, int(MAX_TEST_SHARE * len(candidates.drop_duplicates())))
            tests = stream(seed, "test set").permutation(len(candidates))[:size].tolist()
        self.assignments = Assignments(candidates, tests)
        # By default, as many as the reference and both ends of every attribute.
        self.min_runs = options.min_runs or 1 + 2 * len(self.assignments.names)
        self._last: _Replay | None = None

    def next(self, history: History) -> NextRun:
        algorithm, request = self.replay(history)
        samples, target = algorithm.samples, self.options.target
        enough = len(samples.training) >= self.min_runs or request is None
        error = samples.overall_error(algorithm.attributes()) if enough else None
        if error is not None and target is not None and error <= target:
            return NextRun(None, error, "accurate enough")
        if request is None:
            return NextRun(None, error, "the design is complete")
        return NextRun(request[0], error, request[1])

    def forecast(self, history: History) -> Floats | None:
        algorithm, _ = self.replay(history)
        return algorithm.samples.forecast(algorithm.attributes())

    def replay(self, history: History) -> tuple[Algorithm, Request | None]:
        """The algorithm as it stands after these runs, and the first request they leave open.

        A run that it did not ask for, such as one from production, joins the samples on the way.
        """
        # Going on from the last call gives the same result, without deciding every step again.
        last, self._last = self._last, None
        if last is None or not last.algorithm.samples.follow(history):
            pairs = self.options.terms == "pairs"
            samples = Samples(self.assignments, history, self.volume, pairs=pairs)
            last = _Replay(Algorithm(samples, self.options))
        last.catch_up()
        self._last = last
        return last.algorithm, last.request


class _Replay:
    def __init__(self, algorithm: Algorithm):
        self.algorithm, self._requests = algorithm, algorithm.requests()
        self.request = next(self._requests, None)

    def catch_up(self) -> None:
        samples = self.algorithm.samples
        while True:
            if self.request is not None and self.request[0] in samples.tried:
                self.request = next(self._requests, None)
            elif samples.revealed < len(samples.history):
                samples.reveal(samples.revealed + 1)
            else:
                return


type Request = tuple[int, str]  # a candidate, and why


class Algorithm:
    """Whoever takes a request reveals its run in `samples` before asking for the next."""

    def __init__(self, samples: Samples, options: Options):
        self.samples, self.options = samples, options
        self.assignments = samples.assignments
        self.predictors = self._constants(given_order(samples, options))
        self.reference = 0  # where the attributes that are not being varied stay
        self._plans: dict[Attributes, list[int]] = {}

    def requests(self) -> Iterator[Request]:
        yield from ((candidate, "test set") for candidate in self.assignments.tests)
        if not (yield from self._find_reference()):
            return
        if self.options.order == "screen" and self.assignments.names:
            yield from self._screen()
        waiting = list(self.predictors)
        while waiting := [predictor for predictor in waiting if not self._is_done(predictor)]:
            if self.options.next_predictor == "largest-error":
                waiting.sort(key=lambda predictor: -predictor.error())
            yield from self._refine(waiting[0])
            improving = waiting[0].gain >= self.options.predictor_threshold
            if not (self.options.next_predictor == "improvement" and improving):
                waiting.append(waiting.pop(0))

    def attributes(self) -> list[Attributes]:
        """What each resource is predicted from at present."""
        return [p.used() for p in sorted(self.predictors, key=lambda p: p.resource)]

    def _constants(self, order: RefinementOrder) -> list[OccupancyPredictor]:
        kind = Competing if self.options.add_attribute == "competing" else Growing
        threshold = self.options.attribute_threshold
        return [kind(r, order.attributes[r], self.samples, threshold) for r in order.predictors]

    def _find_reference(self) -> Generator[Request, None, bool]:
        """The middle candidate or, until one finishes, the farthest from all that did not."""
        left = ~np.isin(np.arange(len(self.assignments)), self.assignments.tests)
        score = -self.assignments.distance(self.assignments.top // 2)
        gap = np.full(len(score), np.inf)
        while left.any():
            self.reference = int(np.where(left, score, -np.inf).argmax())
            yield self.reference, "reference"
            if self.reference in self.samples.finished:
                return True
            left[self.reference] = False
            distance = self.assignments.distance(self.assignments.levels[self.reference])
            score = gap = np.minimum(gap, distance)
        return False

    def _screen(self) -> Iterator[Request]:
        everything = tuple(range(len(self.assignments.names)))
        design = plackett_burman(len(everything))
        screen = self.assignments.corners(design, everything, self.reference)
        substitutes = yield from self._run_corners(screen, "Plackett–Burman screen")
        self.predictors = self._constants(screened_order(self.samples, [*screen, *substitutes]))

    def _refine(self, predictor: OccupancyPredictor) -> Iterator[Request]:
        """One iteration: perhaps another attribute, and then the next runs of the design."""
        error, runs, before = predictor.error(), len(self.samples.training), predictor.explored()
        if predictor.wants_attribute() or not self._untried(before):
            predictor.extend()
        explored = predictor.explored()
        names = ", ".join(self.assignments.names[attribute] for attribute in explored)
        why = f"{self.samples.resources[predictor.resource]} from {names}"
        if self.options.assignments == "L2-I2":
            yield from self._run_corners(self._untried(explored)[:2], why)
        else:
            # A new attribute is judged only once both ends of its range have been run.
            ends = self._untried(explored[-1:], first=2)
            yield from ((candidate, why) for candidate in ends or self._untried(explored)[:1])
        new = max(len(self.samples.training) - runs, 1)
        predictor.gain = np.inf if np.isinf(error) else (error - predictor.error()) / new

    def _run_corners(self, corners: list[int], why: str) -> Generator[Request, None, list[int]]:
        """A corner that does not finish gets one substitute, or its attributes might never vary."""
        substitutes = []
        for corner in corners:
            yield corner, why
            if corner not in self.samples.finished:
                substitutes.append(self.assignments.halfway(corner, self.reference))
                yield substitutes[-1], why
        return substitutes

    def _is_done(self, predictor: OccupancyPredictor) -> bool:
        explored = predictor.explored()
        return explored == predictor.order and not self._untried(explored)

    def _untried(self, attributes: Attributes, first: int | None = None) -> list[int]:
        if attributes not in self._plans:
            self._plans[attributes] = self._plan(attributes)
        return [run for run in self._plans[attributes][:first] if run not in self.samples.tried]

    def _plan(self, attributes: Attributes) -> list[int]:
        """Step 2.3: all the runs that the design has for these attributes."""
        if attributes and self.options.assignments == "L2-I2":
            design = with_foldover(plackett_burman(len(attributes)))
            return self.assignments.corners(design, sorted(attributes), self.reference)
        sweeps = (self.assignments.sweep(a, self.reference) for a in reversed(attributes))
        return [candidate for sweep in sweeps for candidate in sweep]


class OccupancyPredictor(ABC):
    """It starts as a constant, and takes attributes from the front of `order`."""

    def __init__(self, resource: int, order: Attributes, samples: Samples, threshold: float):
        self.resource, self.order = resource, order
        self.samples, self.threshold = samples, threshold
        self.gain = np.inf  # the fall in error for each run of its last iteration

    @abstractmethod
    def explored(self) -> Attributes:
        """The attributes that its runs vary."""

    @abstractmethod
    def used(self) -> Attributes:
        """The attributes that it predicts from."""

    @abstractmethod
    def wants_attribute(self) -> bool: ...

    @abstractmethod
    def extend(self) -> None: ...

    def error(self) -> float:
        return self.samples.error(self.resource, self.used())


class Growing(OccupancyPredictor):
    """One set, which grows when new runs no longer improve it by the threshold."""

    size = 0

    def explored(self) -> Attributes:
        return self.order[: self.size]

    def used(self) -> Attributes:
        return self.explored()

    def wants_attribute(self) -> bool:
        return self.gain < self.threshold

    def extend(self) -> None:
        self.size += 1


class Competing(OccupancyPredictor):
    """Two sets. When one leads by the threshold, the other grows."""

    sizes = (0, 1)

    def explored(self) -> Attributes:
        return self.order[: max(self.sizes)]

    def used(self) -> Attributes:
        return self.order[: min(self.sizes, key=self._error)]

    def wants_attribute(self) -> bool:
        low, high = sorted(map(self._error, self.sizes))
        return high > low + self.threshold

    def extend(self) -> None:
        winner, loser = sorted(self.sizes, key=self._error)
        # Equal sets could not compete, so the loser passes over the winner.
        grown = loser + 2 if loser + 1 == winner else loser + 1
        if grown <= len(self.order):
            self.sizes = (min(winner, grown), max(winner, grown))

    def _error(self, size: int) -> float:
        return self.samples.error(self.resource, self.order[:size])


class RefinementOrder(NamedTuple):
    predictors: tuple[int, ...]
    attributes: list[Attributes]  # for each resource


def given_order(samples: Samples, options: Options) -> RefinementOrder:
    """What the user named comes first, and the rest follows in the order of the columns."""
    resources, names = samples.resources, samples.assignments.names
    predictors, by_resource = [], {}
    # The resources may not be known before the first run, whose choice needs none of this.
    if len(samples.history) or len(samples.history.resources.columns):
        predictors = [one_of("predictors", name, resources) for name in options.predictors]
        for name, attributes in options.resource_attributes.items():
            by_resource[one_of("attributes.RESOURCE", name, resources)] = attributes
    # An occupancy is already for a unit of volume, so that is the least likely to matter.
    rest = [*options.attributes, *sorted(names, key=lambda name: name == samples.volume)]
    return RefinementOrder(
        _positions([*predictors, *resources], resources),
        [_positions([*by_resource.get(resource, ()), *rest], names) for resource in resources],
    )


def screened_order(samples: Samples, screen: Sequence[int]) -> RefinementOrder:
    """Attributes by their main effect on an occupancy, and predictors by their effects' sum."""
    rows = samples.training[np.isin(samples.history.candidate[samples.training], screen)]
    assignments = samples.assignments
    x = assignments.levels[samples.history.candidate[rows]] / assignments.top
    # On the whole design this is the mean at the high level less that at the low. Unlike that
    # difference, it still holds when runs failed or the candidates lack some corners.
    centred = x - x.sum(axis=0) / max(len(rows), 1)
    effects = abs(np.linalg.lstsq(centred, samples.occupancy[rows])[0]).T
    return RefinementOrder(
        tuple(np.argsort(-effects.sum(axis=1), kind="stable").tolist()),
        [tuple(np.argsort(-row, kind="stable").tolist()) for row in effects],
    )


def _positions(names: Iterable[str], among: list[str]) -> tuple[int, ...]:
    return tuple(among.index(name) for name in dict.fromkeys(names) if name in among)
