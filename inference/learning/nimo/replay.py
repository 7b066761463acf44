"""The strategy `nimo`, which finds its place in Algorithm 1 by replaying the history."""

import pandas as pd

from forerun.data.arrays import Floats
from forerun.inference.learning.nimo.algorithm import Algorithm, Request
from forerun.inference.learning.nimo.assignments import Assignments
from forerun.inference.learning.nimo.options import Options
from forerun.inference.learning.nimo.samples import Samples
from forerun.inference.learning.strategy import History, Step
from forerun.inference.seeds import stream

MOST_TESTED = 0.25  # the share of the candidates that a test set may take


class Nimo:
    """Implements `Strategy`."""

    def __init__(self, candidates: pd.DataFrame, seed: int, volume: str | None, options: Options):
        self.volume, self.options = volume, options
        tests: list[int] = []
        if options.accuracy == "test-set":
            size = min(options.test_runs, int(MOST_TESTED * len(candidates.drop_duplicates())))
            tests = stream(seed, "test set").permutation(len(candidates))[:size].tolist()
        self.assignments = Assignments(candidates, tests)
        # By default, as many as the reference and both ends of every attribute.
        self.min_runs = options.min_runs or 1 + 2 * len(self.assignments.names)
        self._last: _Replay | None = None

    def next(self, history: History) -> Step:
        algorithm, request = self.replay(history)
        samples, target = algorithm.samples, self.options.target
        enough = len(samples.training) >= self.min_runs or request is None
        error = samples.overall_error(algorithm.attributes()) if enough else None
        if error is not None and target is not None and error <= target:
            return Step(None, error, "accurate enough")
        if request is None:
            return Step(None, error, "the design is complete")
        return Step(request[0], error, request[1])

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
            elif samples.known < len(samples.history):
                samples.reveal(samples.known + 1)
            else:
                return
