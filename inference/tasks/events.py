"""A trace's single events under the posterior.

`EventModel` is their distribution given draws of the parameters. A fit stores its events, so that
`FittedTrace` can set them beside that distribution for the checks and the report.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit, gammainc

from forerun.data.arrays import Floats, Ints
from forerun.data.tasks.parts import UNLABELLED, Part
from forerun.inference.fits.draws import by_chain, flatten, select
from forerun.inference.parallel import batches
from forerun.inference.seeds import stream
from forerun.inference.tasks.posterior import (
    TaskParameters,
    TaskPosterior,
    parameters,
    stored_centre,
    stored_runs,
)
from forerun.models.tasks import terms
from forerun.models.tasks.observations import gamma_log_density, slope_design

BATCH_EVENTS = 20_000
PHASE_NAMES = ("read", "write", "compute", "init")
STORED_COLUMNS = {
    "run": np.int16,
    "task": np.int32,
    "part": np.int8,
    "streamed": np.int8,
    "volume": np.float32,
    "seconds": np.float32,
    "load": np.float32,
}
MODEL_DRAWS = 100
MAX_EVENTS = 2_000
MAX_TASKS = 600


@dataclass(frozen=True)
class EventModel:
    """Results are draw × event. An argument `part` says which part each event is treated as."""

    parameters: TaskParameters
    run_rate: Floats
    runs: pd.DataFrame
    centre: terms.Settings

    def thinned(self, max_draws: int) -> "EventModel":
        rows = slice(None, None, -(-len(self.run_rate) // max_draws))
        return replace(self, parameters=select(self.parameters, rows), run_rate=self.run_rate[rows])

    def log_mean(self, events: pd.DataFrame, part: Any) -> Floats:
        """The log of the expected seconds."""
        part = np.broadcast_to(part, len(events))
        design = (
            slope_design(events, self.runs, self.centre) * terms.part_indicators(terms.SLOPES)[part]
        )
        result: Floats = (
            self.run_rate[:, part, events["run"].to_numpy()]
            + self.parameters.slope @ design.T
            + np.log1p(self.parameters.contention[:, part] * events["load"].to_numpy())
            + np.log(events["volume"].to_numpy())
        )
        return result

    def log_density(self, events: pd.DataFrame, part: Any) -> Floats:
        """The log density of the log of the events' seconds."""
        shape = self.parameters.shape[:, np.atleast_1d(part)]
        return gamma_log_density(shape, self.log_mean(events, part), events["seconds"].to_numpy())

    def cdf(self, events: pd.DataFrame, part: Any) -> Floats:
        shape = self.parameters.shape[:, np.atleast_1d(part)]
        ratio = events["seconds"].to_numpy() * np.exp(-self.log_mean(events, part))
        return gammainc(shape, shape * ratio)

    def local_prior(self, events: pd.DataFrame) -> Floats:
        """The probability that each read is local, before its time is observed."""
        share: Floats = terms.local_share(self.runs).to_numpy()[events["run"]]
        return share * (1 - self.parameters.miss)

    def mixture(self, reads: pd.DataFrame) -> tuple[Floats, Floats]:
        """The joint log density of each read's time and its being local, and being remote."""
        prior = self.local_prior(reads)
        return (
            np.log(prior) + self.log_density(reads, Part.local_read),
            np.log1p(-prior) + self.log_density(reads, Part.remote_read),
        )

    def p_local(self, reads: pd.DataFrame) -> Floats:
        """The chance that each read was local, given its time and any label."""
        local, remote = self.mixture(reads)
        part = reads["part"].to_numpy()
        return np.where(part == UNLABELLED, expit(local - remote), part == Part.local_read)

    def log_likelihood(self, events: pd.DataFrame) -> Floats:
        """Each event's factor in the likelihood, a read's label included."""
        part = events["part"].to_numpy()
        local, remote = self.mixture(events)
        return np.select(
            [part == UNLABELLED, part == Part.local_read, part == Part.remote_read],
            [np.logaddexp(local, remote), local, remote],
            self.log_density(events, np.maximum(part, 0)),
        )

    def replicate(self, events: pd.DataFrame, rng: np.random.Generator) -> Floats:
        """The seconds of new events like these, with the reads' localities drawn anew."""
        local, remote = _local_and_remote_parts(events)
        is_local = rng.random((len(self.run_rate), len(events))) < self.local_prior(events)
        shape = np.where(
            is_local, self.parameters.shape[:, local], self.parameters.shape[:, remote]
        )
        log_mean = np.where(is_local, self.log_mean(events, local), self.log_mean(events, remote))
        return np.maximum(np.exp(log_mean) * rng.gamma(shape) / shape, np.finfo(float).tiny)

    def task_moments(self, events: pd.DataFrame) -> pd.DataFrame:
        """Each task's `seconds`, and the `mean` and `variance` that independent events give."""
        moments = []
        for batch in batches(len(events), BATCH_EVENTS):
            some = events.iloc[batch]
            chance = self.local_prior(some)
            first, second = np.zeros((2, *chance.shape))
            for weight, part in zip(
                (chance, 1 - chance), _local_and_remote_parts(some), strict=True
            ):
                mean = np.exp(self.log_mean(some, part))
                first += weight * mean
                second += weight * mean**2 * (1 + 1 / self.parameters.shape[:, part])
            variance = (second - first**2).mean(axis=0)
            moments.append(
                some[["task", "seconds"]].assign(mean=first.mean(axis=0), variance=variance)
            )
        return pd.concat(moments).groupby("task").sum()


def whole_log_likelihood(idata: xr.DataTree) -> xr.Dataset:
    """The pointwise log likelihood of every event.

    A fit of format 1 has its run rates only for the draws in `effects`, so only those are used.
    """
    posterior, events = idata["posterior"].to_dataset(), stored_events(idata)
    if "run_rate" not in posterior:
        posterior = posterior.merge(idata["effects"]["run_rate"], join="inner")
    centre = stored_centre(idata)
    run_rate = flatten(posterior["run_rate"])
    model = EventModel(parameters(posterior), run_rate, stored_runs(idata), centre)
    values = np.empty((len(run_rate), len(events)), np.float32)
    for batch in batches(len(events), 200):
        values[:, batch] = model.log_likelihood(events.iloc[batch])
    coords = {"event": events.index, "phase": ("event", phase_of(events))}
    return xr.Dataset({"log_seconds": by_chain(posterior, values, "event")}, coords)


def _local_and_remote_parts(events: pd.DataFrame) -> tuple[Ints, Ints]:
    """Each event's part if all reads are local, and if all are remote."""
    part = events["part"].to_numpy(np.int64)
    is_read = part <= Part.remote_read
    return np.where(is_read, Part.local_read, part), np.where(is_read, Part.remote_read, part)


def phase_of(events: pd.DataFrame) -> Any:
    """Each event's name in `PHASE_NAMES`, from its part."""
    firsts = [Part.write, Part.compute, Part.init]
    return np.array(PHASE_NAMES)[np.searchsorted(firsts, events["part"], "right")]


def store_events(events: pd.DataFrame) -> xr.Dataset:
    return xr.Dataset(
        {name: ("event", events[name].to_numpy(kind)) for name, kind in STORED_COLUMNS.items()}
    )


def stored_events(idata: xr.DataTree) -> pd.DataFrame:
    """The stored columns, with `phase`, each read's `p_local` and the settings of its run."""
    events = pd.DataFrame({name: idata["events"][name].to_numpy() for name in STORED_COLUMNS})
    events = events.astype(
        {name: float if kind is np.float32 else int for name, kind in STORED_COLUMNS.items()}
    )
    events["phase"] = phase_of(events)
    events.loc[events["phase"] == "read", "p_local"] = idata["locality"]["p_local"].to_numpy()
    return events.join(stored_runs(idata), on="run")


class FittedTrace:
    """One machine type's events beside its posterior. Subsamples keep a long trace affordable."""

    def __init__(self, idata: xr.DataTree, seed: int):
        self.idata, self.seed = idata, seed
        self.posterior = TaskPosterior(idata, seed)
        self.events = stored_events(idata)
        posterior = self.posterior
        model = EventModel(
            posterior.parameters, posterior.run_rate, posterior.runs, posterior.centre
        )
        self.model = model.thinned(MODEL_DRAWS)

    def prior_seconds(self, phase: str) -> Floats:
        """The prior predictive of the fit's subsample of a phase, as draw × event."""
        drawn = self.idata["prior_predictive"].to_dataset()["log_seconds"]
        return np.exp(flatten(drawn[..., drawn["phase"] == phase]))

    def sample(self, phase: str) -> pd.DataFrame:
        """A subsample of the phase's events, which is the same for every seed."""
        events = self.events[self.events["phase"] == phase]
        return events.sample(min(len(events), MAX_EVENTS), random_state=stream(0, phase))

    @cached_property
    def task_events(self) -> pd.DataFrame:
        """All the events of a sample of tasks."""
        tasks = self.events["task"].unique()
        chosen = stream(0, "task").choice(tasks, min(len(tasks), MAX_TASKS), replace=False)
        return self.events[self.events["task"].isin(chosen)]

    def replicate_tasks(self) -> tuple[Floats, Floats]:
        """Those tasks' seconds, and new ones (draw × task) drawn as forecasts draw them."""
        rng = stream(self.seed, "tasks")
        tasks = self.model.thinned(20).task_moments(self.task_events)
        factor = rng.choice(self.posterior.task_spread, (400, 1))
        variance = np.log1p(factor**2 * (tasks["variance"] / tasks["mean"] ** 2).to_numpy())
        new = rng.lognormal(np.log(tasks["mean"].to_numpy()) - variance / 2, np.sqrt(variance))
        return tasks["seconds"].to_numpy(), new
