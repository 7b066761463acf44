"""A first guess, by EM, at which reads were local and which events were stalls.

It fits a simple version of the task model, with a free mean for each run. `observations.py` uses it
to decide which events are alike enough to pool, and the marginal graph to find where to integrate.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from forerun.data.arrays import Floats
from forerun.data.tasks.noise import STALL_SHAPE, EventNoise
from forerun.data.tasks.parts import UNLABELLED, Part
from forerun.models.tasks import terms

ROUNDS = 40
PRIOR_STALLS = 3.0  # the weight, in stalls, that shrinks their mean delay towards its start
START = EventNoise(shape=5.0, stall=0.02, stall_delay=4.0, stall_shape=1.0)


class PartFit(NamedTuple):
    """One part's estimates. `mean` is each event's usual rate, at no load."""

    mean: Floats
    contention: float
    noise: EventNoise

    def ratio(self, events: pd.DataFrame) -> Floats:
        """Each event's rate over its expectation."""
        usual = self.mean * (1 + self.contention * events["load"].to_numpy())
        return np.asarray(events["rate"].to_numpy() / usual * self.noise.components()[0].mean)


def first_guess(events: pd.DataFrame) -> pd.DataFrame:
    """For each event, the `log_odds` that it is local, which are +∞ if it is no read.

    The other columns are for its likelier part: the `stall_log_odds`, whether it was `slow` for its
    run, and the part's `contention`.
    """
    is_read = events["phase"] == "read"
    others = [_guess_part(rows) for _, rows in events[~is_read].groupby("part")]
    return pd.concat([_guess_reads(events[is_read]), *others]).reindex(events.index)


def _guess_part(events: pd.DataFrame) -> pd.DataFrame:
    weight = np.ones(len(events))
    fit = _start(events, weight, events["part"].iloc[0])
    for _ in range(ROUNDS):
        fit = _improve(fit, events, weight)
    return _describe(fit, events).assign(log_odds=np.inf)


def _guess_reads(reads: pd.DataFrame) -> pd.DataFrame:
    part = reads["part"].to_numpy()
    share = terms.local_share(reads).to_numpy()

    def with_labels(log_odds: Floats) -> Floats:
        labels = np.where(part == Part.local_read, np.inf, -np.inf)
        return np.where(part == UNLABELLED, log_odds, labels)

    # Starting with the fastest reads as the local ones settles which component is which.
    fastest = reads.groupby(["run", "streamed"])["rate"].rank(pct=True).to_numpy() <= share
    log_odds = with_labels(np.where(fastest, np.inf, -np.inf))
    fits = [
        _start(reads, expit(log_odds), Part.local_read),
        _start(reads, expit(-log_odds), Part.remote_read),
    ]
    for _ in range(ROUNDS):
        weights = expit(log_odds), expit(-log_odds)
        fits = [_improve(fit, reads, weight) for fit, weight in zip(fits, weights, strict=True)]
        local, remote = (fit.noise.log_density(fit.ratio(reads)) for fit in fits)
        log_odds = with_labels(logit(0.99 * share) + local - remote)
    as_local, as_remote = (_describe(fit, reads) for fit in fits)
    likelier = pd.concat([as_local[log_odds > 0], as_remote[log_odds <= 0]])
    return likelier.reindex(reads.index).assign(log_odds=log_odds)


def _start(events: pd.DataFrame, weight: Floats, part: int) -> PartFit:
    """Each run's median, which neither stalls nor a few wrong members move."""
    rate = events["rate"].where(weight > 0.5)
    # A component with no members yet starts slow, as the remote one would be.
    overall = rate.median() if rate.notna().any() else events["rate"].max()
    by_run = rate.groupby([events["run"], events["streamed"]]).transform("median")
    noise = START._replace(stall_shape=STALL_SHAPE[part])
    return PartFit(by_run.fillna(overall).to_numpy(), 0.0, noise)


def _improve(fit: PartFit, events: pd.DataFrame, weight: Floats) -> PartFit:
    """One round of EM, for the events that belong to this part with these weights."""
    rate, load, run = (events[name].to_numpy() for name in ("rate", "load", "run"))
    if_usual, if_stall = fit.noise.log_densities(fit.ratio(events))
    stalled = weight * expit(if_stall - if_usual)
    usual = weight - stalled

    # A Gauss–Newton step for the contention, from how the load varies within each run.
    slowdown = 1 + fit.contention * load
    x = load / slowdown
    x = x - (np.bincount(run, usual * x) / (np.bincount(run, usual) + 1e-9))[run]
    step = (
        (usual * x)
        @ (rate / fit.mean / slowdown - 1)
        / (usual @ x**2 + 0.01 / slowdown.mean() ** 2)
    )
    contention = float(np.clip(fit.contention + step, fit.contention / 2, 2 * fit.contention + 0.5))
    unloaded = rate / (1 + contention * load)

    # The mean is a product of factors, each of which is shrunk a little towards 1.
    mean = np.full_like(rate, (usual @ unloaded + 0.01 * fit.mean.mean()) / (usual.sum() + 0.01))
    size = pd.factorize(events["size_level"])[0]
    for group in (events["streamed"].to_numpy(np.int64), size, run) * 2:
        total = np.bincount(group, usual * unloaded / mean) + 0.5
        mean *= (total / (np.bincount(group, usual) + 0.5))[group]

    ratio = unloaded / mean
    gap = (usual @ (ratio - 1 - np.log(ratio)) + 0.1) / (usual.sum() + 1)
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)  # Minka's estimate
    stall = (stalled.sum() + 1) / (weight.sum() + 1 / START.stall)
    delay = (stalled @ (ratio - 1) + PRIOR_STALLS * START.stall_delay) / (
        stalled.sum() + PRIOR_STALLS
    )
    noise = EventNoise(shape, stall, max(delay, 0.1), fit.noise.stall_shape)
    return PartFit(mean, contention, noise)


def _describe(fit: PartFit, events: pd.DataFrame) -> pd.DataFrame:
    ratio = fit.ratio(events)
    if_usual, if_stall = fit.noise.log_densities(ratio)
    columns = {"stall_log_odds": if_stall - if_usual, "slow": ratio > 1}
    return pd.DataFrame(columns, events.index).assign(contention=fit.contention)
