"""The default strategies, which choose by the posterior of a run fit."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.runs.reader import MIN_RUNS, Runs
from forerun.data.runs.roles import Roles
from forerun.data.runs.space import Space
from forerun.inference.learning.strategy import History, NextRun
from forerun.inference.runs import suggest
from forerun.inference.runs.fitting import sample_runs
from forerun.inference.runs.forecast import RunForecaster
from forerun.inference.sampling.nuts import Sampler
from forerun.inference.seeds import stream
from forerun.models.runs.priors import RunPriors
from forerun.models.runs.process import squared_gaps

# Choosing a run needs far fewer draws than reporting an interval does.
SAMPLER = Sampler(draws=120, tune=120, chains=1)
TARGET_ACCEPT = 0.9


@dataclass
class Bayesian:
    """Implements `Strategy`. The goal "cost" needs `price`, each candidate's for an hour."""

    candidates: pd.DataFrame
    seed: int
    goal: str = "accuracy"
    price: Floats | None = None
    deadline: float | None = None
    volume: str | None = None
    _fitted: dict[bytes, RunForecaster] = field(default_factory=dict, repr=False)

    def next(self, history: History) -> NextRun:
        # A setting that failed or timed out would only do so again.
        excluded = history.candidate[history.failed | history.timed_out | (self.goal != "accuracy")]
        allowed = np.setdiff1d(np.arange(len(self.candidates)), excluded)
        fitted = self._fit(history)
        if fitted is None:
            return NextRun(self._space_filling(history, allowed), None, "spanning the settings")
        times = suggest.CandidateTimes(fitted, self.candidates)
        error = times.expected_error(history.candidate[history.failed])
        order = suggest.suggest(times, self.goal, price=self.price, deadline=self.deadline).order
        best = order[np.isin(order, allowed)]
        return NextRun(int(best[0]) if len(best) else None, error, self.goal)

    def forecast(self, history: History) -> Floats | None:
        fitted = self._fit(history)
        return None if fitted is None else np.median(fitted.draws(self.candidates, 600), axis=1)

    def _fit(self, history: History) -> RunForecaster | None:
        usable = ~history.failed
        distinct = len(history.settings[usable].drop_duplicates())
        if (
            usable.sum() < MIN_RUNS
            or distinct < min(MIN_RUNS, len(self.candidates))
            or history.timed_out[usable].all()
        ):
            return None
        key = history.seconds.tobytes()
        if key not in self._fitted:
            runs, seed = self._runs(history).take(usable), self.seed + len(history)
            space = Space.of(pd.concat([self.candidates, history.settings]))
            record = sample_runs(
                runs, space, RunPriors(), SAMPLER, seed, target_accept=TARGET_ACCEPT, groups=False
            )
            self._fitted = {key: RunForecaster(record, seed, suggest.DRAWS)}
        return self._fitted[key]

    def _runs(self, history: History) -> Runs:
        price = np.append([] if self.price is None else self.price, np.nan)
        results = {"seconds": history.seconds, "timed_out": history.timed_out, "date": np.nan}
        results["price"] = np.nan if self.price is None else price[history.candidate]
        names, resources = list(map(str, history.settings)), list(map(str, history.resources))
        roles = Roles("seconds", names, volume=self.volume, resources=resources)
        frames = history.settings, pd.DataFrame(results), history.resources
        return Runs(*frames, roles, "s", failures=history.failures)

    def _space_filling(self, history: History, allowed: Ints) -> int | None:
        """The middle, then the highest numbers and the lowest, then whatever is farthest from all.

        A cliff, such as running out of memory, then has runs on both its sides.
        """
        if not len(allowed):
            return None
        space = Space.of(pd.concat([self.candidates, history.settings]))
        x, tried = space.encode(self.candidates)[allowed], space.encode(history.settings)
        numbers = x[:, ~space.is_category]
        nearest = squared_gaps(x, tried, space.is_category).sum(axis=-1).min(axis=1, initial=1e3)
        starting_scores = [-(numbers**2).sum(axis=1), numbers.sum(axis=1), -numbers.sum(axis=1)]
        score = 1e3 * starting_scores[len(history)] if len(history) < len(starting_scores) else 0
        tie_break = stream(self.seed, "start", len(history)).random(len(x)) / 1e3
        return int(allowed[np.argmax(score + nearest - 1e9 * (nearest == 0) + tie_break)])
