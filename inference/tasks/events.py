"""The distribution of a trace's single events and whole tasks, under draws of the parameters."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit, gammainc

from forerun.data.arrays import Floats, Ints
from forerun.data.tasks.parts import UNLABELLED, Part
from forerun.inference.fits.trees import by_chain, flatten, select
from forerun.inference.parallel import batches
from forerun.inference.tasks.draws import Draws, parameters
from forerun.inference.tasks.stored_events import (
    phase_of,
    stored_centre,
    stored_events,
    stored_runs,
)
from forerun.models.tasks import gamma, terms
from forerun.models.tasks.observations import slope_design

BATCH_EVENTS = 20_000


@dataclass(frozen=True)
class EventModel:
    """Results are draw × event. `part` says what to take each event for."""

    p: Draws
    run_rate: Floats
    runs: pd.DataFrame
    centre: terms.Settings

    def thinned(self, most: int) -> "EventModel":
        rows = slice(None, None, -(-len(self.run_rate) // most))
        return replace(self, p=select(self.p, rows), run_rate=self.run_rate[rows])

    def log_mean(self, events: pd.DataFrame, part: Any) -> Floats:
        """The log of the expected seconds."""
        part = np.broadcast_to(part, len(events))
        design = slope_design(events, self.runs, self.centre) * terms.of_part(terms.SLOPES)[part]
        result: Floats = (
            self.run_rate[:, part, events["run"].to_numpy()]
            + self.p.slope @ design.T
            + np.log1p(self.p.contention[:, part] * events["load"].to_numpy())
            + np.log(events["volume"].to_numpy())
        )
        return result

    def log_density(self, events: pd.DataFrame, part: Any) -> Floats:
        """The log density of the log of the events' seconds."""
        shape = self.p.shape[:, np.atleast_1d(part)]
        return gamma.log_density(shape, self.log_mean(events, part), events["seconds"].to_numpy())

    def cdf(self, events: pd.DataFrame, part: Any) -> Floats:
        shape = self.p.shape[:, np.atleast_1d(part)]
        ratio = events["seconds"].to_numpy() * np.exp(-self.log_mean(events, part))
        return gammainc(shape, shape * ratio)

    def local_prior(self, events: pd.DataFrame) -> Floats:
        share: Floats = terms.local_share(self.runs).to_numpy()[events["run"]]
        return share * (1 - self.p.miss)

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
        local, remote = _either(events)
        is_local = rng.random((len(self.run_rate), len(events))) < self.local_prior(events)
        shape = np.where(is_local, self.p.shape[:, local], self.p.shape[:, remote])
        log_mean = np.where(is_local, self.log_mean(events, local), self.log_mean(events, remote))
        return np.maximum(np.exp(log_mean) * rng.gamma(shape) / shape, np.finfo(float).tiny)

    def task_moments(self, events: pd.DataFrame) -> pd.DataFrame:
        """Each task's `seconds`, with their `mean` and `variance` were its events independent."""
        moments = []
        for batch in batches(len(events), BATCH_EVENTS):
            some = events.iloc[batch]
            chance = self.local_prior(some)
            first, second = np.zeros((2, *chance.shape))
            for weight, part in zip((chance, 1 - chance), _either(some), strict=True):
                mean = np.exp(self.log_mean(some, part))
                first += weight * mean
                second += weight * mean**2 * (1 + 1 / self.p.shape[:, part])
            variance = (second - first**2).mean(axis=0)
            moments.append(
                some[["task", "seconds"]].assign(mean=first.mean(axis=0), variance=variance)
            )
        return pd.concat(moments).groupby("task").sum()


def whole_log_likelihood(trace: xr.DataTree) -> xr.Dataset:
    """Of every event. A fit of format 1 has its run rates only for the draws in `effects`."""
    posterior, events = trace["posterior"].to_dataset(), stored_events(trace)
    if "run_rate" not in posterior:
        posterior = posterior.merge(trace["effects"]["run_rate"], join="inner")
    centre = stored_centre(trace)
    run_rate = flatten(posterior["run_rate"])
    model = EventModel(parameters(posterior), run_rate, stored_runs(trace), centre)
    values = np.empty((len(run_rate), len(events)), np.float32)
    for batch in batches(len(events), 200):
        values[:, batch] = model.log_likelihood(events.iloc[batch])
    coords = {"event": events.index, "phase": ("event", phase_of(events))}
    return xr.Dataset({"log_seconds": by_chain(posterior, values, "event")}, coords)


def _either(events: pd.DataFrame) -> tuple[Ints, Ints]:
    """Each event's part were all reads local, and were all remote."""
    part = events["part"].to_numpy(np.int64)
    is_read = part <= Part.remote_read
    return np.where(is_read, Part.local_read, part), np.where(is_read, Part.remote_read, part)
