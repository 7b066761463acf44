"""Algorithm 1 of the paper, as a generator of the runs that it asks for."""

from collections.abc import Generator, Iterator

import numpy as np

from forerun.inference.learning.nimo.designs import plackett_burman, with_foldover
from forerun.inference.learning.nimo.options import Options
from forerun.inference.learning.nimo.ordering import Order, given_order, screened_order
from forerun.inference.learning.nimo.predictors import Competing, Growing, Predictor
from forerun.inference.learning.nimo.samples import Attributes, Samples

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
        return [own.used() for own in sorted(self.predictors, key=lambda own: own.resource)]

    def _constants(self, order: Order) -> list[Predictor]:
        kind = Competing if self.options.add_attribute == "competing" else Growing
        threshold = self.options.attribute_threshold
        return [kind(r, order.attributes[r], self.samples, threshold) for r in order.predictors]

    def _find_reference(self) -> Generator[Request, None, bool]:
        """The middle candidate or, until one finishes, the farthest from all that did not."""
        left = ~np.isin(np.arange(len(self.assignments)), self.assignments.tests)
        merit = -self.assignments.distance(self.assignments.top // 2)
        gap = np.full(len(merit), np.inf)
        while left.any():
            self.reference = int(np.where(left, merit, -np.inf).argmax())
            yield self.reference, "reference"
            if self.reference in self.samples.finished:
                return True
            left[self.reference] = False
            distance = self.assignments.distance(self.assignments.levels[self.reference])
            merit = gap = np.minimum(gap, distance)
        return False

    def _screen(self) -> Iterator[Request]:
        everything = tuple(range(len(self.assignments.names)))
        design = plackett_burman(len(everything))
        screen = self.assignments.corners(design, everything, self.reference)
        stand_ins = yield from self._run_corners(screen, "Plackett–Burman screen")
        self.predictors = self._constants(screened_order(self.samples, [*screen, *stand_ins]))

    def _refine(self, predictor: Predictor) -> Iterator[Request]:
        """One turn: perhaps another attribute, and then the next runs of the design."""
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
        """A corner that does not finish gets one stand-in, or its attributes might never vary."""
        stand_ins = []
        for corner in corners:
            yield corner, why
            if corner not in self.samples.finished:
                stand_ins.append(self.assignments.halfway(corner, self.reference))
                yield stand_ins[-1], why
        return stand_ins

    def _is_done(self, predictor: Predictor) -> bool:
        explored = predictor.explored()
        return explored == predictor.order and not self._untried(explored)

    def _untried(self, attributes: Attributes, first: int | None = None) -> list[int]:
        if attributes not in self._plans:
            self._plans[attributes] = self._plan(attributes)
        return [one for one in self._plans[attributes][:first] if one not in self.samples.tried]

    def _plan(self, attributes: Attributes) -> list[int]:
        """Step 2.3: all the runs that the design has for these attributes."""
        if attributes and self.options.assignments == "L2-I2":
            design = with_foldover(plackett_burman(len(attributes)))
            return self.assignments.corners(design, sorted(attributes), self.reference)
        sweeps = (self.assignments.sweep(own, self.reference) for own in reversed(attributes))
        return [candidate for sweep in sweeps for candidate in sweep]
