"""One machine type's fit, opened for checks and figures."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.inference.fits.trees import flatten
from forerun.inference.seeds import stream
from forerun.inference.tasks.events import EventModel
from forerun.inference.tasks.forecast.rates import Rates
from forerun.inference.tasks.stored_events import stored_events

MODEL_DRAWS = 100
MOST_EVENTS = 2_000
MOST_TASKS = 600


class Fitted:
    """The data beside the model. Samples are capped, so a long trace costs little more."""

    def __init__(self, trace: xr.DataTree, seed: int):
        self.trace, self.seed = trace, seed
        self.rates = Rates(trace, seed)
        self.events = stored_events(trace)
        rates = self.rates
        self.model = EventModel(rates.p, rates.run_rate, rates.runs, rates.centre).thinned(
            MODEL_DRAWS
        )

    def prior_seconds(self, phase: str) -> Floats:
        """The prior predictive of the fit's subsample of a phase, as draw × event."""
        drawn = self.trace["prior_predictive"].to_dataset()["log_seconds"]
        return np.exp(flatten(drawn[..., drawn["phase"] == phase]))

    def sample(self, phase: str) -> pd.DataFrame:
        events = self.events[self.events["phase"] == phase]
        return events.sample(min(len(events), MOST_EVENTS), random_state=stream(0, phase))

    @cached_property
    def task_events(self) -> pd.DataFrame:
        """All the events of a sample of tasks."""
        tasks = self.events["task"].unique()
        chosen = stream(0, "task").choice(tasks, min(len(tasks), MOST_TASKS), replace=False)
        return self.events[self.events["task"].isin(chosen)]

    def replicate_tasks(self) -> tuple[Floats, Floats]:
        """Those tasks' seconds, and new ones (draw × task) drawn as forecasts draw them."""
        rng = stream(self.seed, "tasks")
        tasks = self.model.thinned(20).task_moments(self.task_events)
        factor = rng.choice(self.rates.task_spread, (400, 1))
        variance = np.log1p(factor**2 * (tasks["variance"] / tasks["mean"] ** 2).to_numpy())
        new = rng.lognormal(np.log(tasks["mean"].to_numpy()) - variance / 2, np.sqrt(variance))
        return tasks["seconds"].to_numpy(), new
