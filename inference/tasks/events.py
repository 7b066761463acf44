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

from forerun.data.arrays import Bools, Floats, Ints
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
from forerun.models.tasks import locality, terms
from forerun.models.tasks.observations import slope_design

BATCH_EVENTS = 20_000
PHASE_NAMES = ("read", "write", "compute", "init")
STORED_COLUMNS = {
    "run": np.int16,
    "task": np.int32,
    "part": np.int8,
    "streamed": np.int8,
    "position": np.int32,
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
        pool = terms.core_pool(part, events["machines"]) ** self.parameters.core_sharing
        result: Floats = (
            self.run_rate[:, part, events["run"].to_numpy()]
            + self.parameters.slope @ design.T
            + np.log1p(self.parameters.contention[:, part] * pool * events["load"].to_numpy())
            + np.log(events["volume"].to_numpy())
        )
        return result

    def ratio(self, events: pd.DataFrame, part: Any) -> Floats:
        """The events' seconds over their expectation."""
        return np.asarray(events["seconds"].to_numpy() * np.exp(-self.log_mean(events, part)))

    def log_density(self, events: pd.DataFrame, part: Any) -> Floats:
        """The log density of the log of the events' seconds."""
        return self.parameters.noise(part).log_density(self.ratio(events, part))

    def cdf(self, events: pd.DataFrame, part: Any) -> Floats:
        return self.parameters.noise(part).cdf(self.ratio(events, part))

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

    def locality(self, reads: pd.DataFrame, rng: np.random.Generator) -> tuple[Floats, Bools]:
        """Each read's chance of being local, and a draw, given its task's times and labels."""
        part = reads["part"].to_numpy()
        local, remote = (self.log_density(reads, p) for p in (Part.local_read, Part.remote_read))
        labels = np.where(part == Part.local_read, np.inf, -np.inf)
        log_ratio = np.where(part == UNLABELLED, local - remote, labels)
        prior = self.local_prior(reads)
        return locality.smooth(reads, log_ratio, prior, self.parameters.colocation, rng)

    def log_likelihood(self, events: pd.DataFrame) -> Floats:
        """Each event's factor in the likelihood, a read's label included.

        A read's chance of being local is that given `label_before`, where it is not NaN.
        """
        part, before = events["part"].to_numpy(), events["label_before"].to_numpy()
        prior = self.local_prior(events)
        before = np.where(np.isnan(before), prior, before)
        chance = locality.chance_after(before, prior, self.parameters.colocation)
        as_local, as_remote = (self.log_density(events, p) for p in _local_and_remote_parts(events))
        with np.errstate(divide="ignore"):
            local, remote = np.log(chance) + as_local, np.log1p(-chance) + as_remote
        factor: Floats = np.select(
            [part == UNLABELLED, part == Part.local_read, part == Part.remote_read],
            [np.logaddexp(local, remote), local, remote],
            as_local,
        )
        return factor

    def replicate_as(self, events: pd.DataFrame, part: Any, rng: np.random.Generator) -> Floats:
        """The seconds of new events like these."""
        mean = np.exp(self.log_mean(events, part))
        seconds = mean * self.parameters.noise(part).draw(mean.shape, rng)
        return np.asarray(seconds.clip(np.finfo(float).tiny))

    def replicate(self, events: pd.DataFrame, rng: np.random.Generator) -> Floats:
        """The same, with each read's locality drawn anew."""
        is_local = rng.random((len(self.run_rate), len(events))) < self.local_prior(events)
        local, remote = (self.replicate_as(events, p, rng) for p in _local_and_remote_parts(events))
        return np.where(is_local, local, remote)

    def task_moments(self, events: pd.DataFrame) -> pd.DataFrame:
        """Each whole task's `seconds`, and the `mean` and `variance` that its events give."""
        reads = (events["phase"] == "read").groupby(events["task"]).transform("sum").clip(lower=1)
        moments = []
        for batch in batches(len(events), BATCH_EVENTS):
            some = events.iloc[batch]
            chance, parts = self.local_prior(some), _local_and_remote_parts(some)
            local, remote = (np.exp(self.log_mean(some, part)) for part in parts)
            noise = self.parameters.noise(list(Part)).variance()
            shared = locality.variance_inflation(
                reads.iloc[batch].to_numpy(), self.parameters.colocation
            )
            variance = (
                chance * local**2 * noise[:, parts[0]]
                + (1 - chance) * remote**2 * noise[:, parts[1]]
                + chance * (1 - chance) * (local - remote) ** 2 * shared
            ).mean(axis=0)
            mean = (remote + chance * (local - remote)).mean(axis=0)
            moments.append(some[["task", "seconds"]].assign(mean=mean, variance=variance))
        return pd.concat(moments).groupby("task").sum()


def with_label_before(events: pd.DataFrame) -> pd.DataFrame:
    """All of a trace's events, with the column that `EventModel.log_likelihood` needs."""
    return events.assign(label_before=locality.label_before(events[events["phase"] == "read"]))


def whole_log_likelihood(idata: xr.DataTree) -> xr.Dataset:
    """The pointwise log likelihood of every event.

    A long trace's fit has its run rates only for the draws in `effects`, and so has any fit of
    format 1. Then only those draws are used.
    """
    posterior, events = idata["posterior"].to_dataset(), with_label_before(stored_events(idata))
    if "run_rate" not in posterior:
        posterior = posterior.merge(idata["effects"]["run_rate"], join="inner")
    centre = stored_centre(idata)
    run_rate = flatten(posterior["run_rate"])
    shared = parameters(posterior, idata["constant_data"]["stall_shape"])
    model = EventModel(shared, run_rate, stored_runs(idata), centre)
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
