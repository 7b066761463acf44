"""Measured times beside simulated ones, counted in the same logarithmic bins."""

from dataclasses import dataclass

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.tasks.parts import Part
from forerun.inference.seeds import stream
from forerun.inference.tasks.review.curves import BAND
from forerun.inference.tasks.review.fitted import Fitted

FEWEST_BINS, MOST_BINS = 12, 48
# The prior is so wide that a few events, or a few whole tasks, show it as well as all would.
PRIOR_EVENTS = 300
PRIOR_TASK_EVENTS = 2_000


@dataclass(frozen=True)
class Predictive:
    """The share of times in each bin. `posterior` has a row for each quantile in `BAND`."""

    edges: Floats
    measured: Floats
    prior: Floats
    posterior: Floats
    measured_mean: float
    posterior_mean: float


@dataclass(frozen=True)
class Mixture:
    """The share of reads in each bin of seconds for a byte, as local (row 0) and remote."""

    edges: Floats
    measured: Floats
    model: Floats


def of_phase(fitted: Fitted, phase: str) -> Predictive:
    events, rng = fitted.sample(phase), stream(fitted.seed, "predictive", phase)
    prior = fitted.prior_model.replicate(events.head(PRIOR_EVENTS), rng)
    return _predictive(events["seconds"].to_numpy(), prior, fitted.model.replicate(events, rng))


def of_tasks(fitted: Fitted) -> Predictive:
    events, rng = fitted.task_events, stream(fitted.seed, "predictive", "task")
    tasks = rng.permutation(events["task"].unique())
    events = events[events["task"].isin(tasks[: 1 + len(tasks) * PRIOR_TASK_EVENTS // len(events)])]
    events = events.sort_values("task")
    firsts = np.unique(events["task"], return_index=True)[1]
    prior = np.add.reduceat(fitted.prior_model.replicate(events, rng), firsts, axis=1)
    measured, posterior = fitted.replicate_tasks()
    return _predictive(measured, prior, posterior)


def of_reads(fitted: Fitted) -> Mixture:
    """Measured reads count towards each locality by their chance of having had it."""
    reads, model, rng = (
        fitted.sample("read"),
        fitted.model.thinned(40),
        stream(fitted.seed, "mixture"),
    )
    volume, p_local = reads["volume"].to_numpy(), reads["p_local"].to_numpy()
    rate = reads["seconds"].to_numpy() / volume
    edges, chance = _edges(rate, margin=2), model.local_prior(reads)
    simulated = []
    for part, weight in [(Part.local_read, chance), (Part.remote_read, 1 - chance)]:
        shape = model.p.shape[:, [part]]
        seconds = np.exp(model.log_mean(reads, part)) * rng.gamma(shape, 1 / shape, weight.shape)
        simulated.append(_shares(seconds / volume, edges, weight))
    measured = [_shares(rate, edges, weight) for weight in (p_local, 1 - p_local)]
    return Mixture(edges, np.array(measured), np.array(simulated))


def local_shares(fitted: Fitted) -> tuple[float, float]:
    """The share of local reads among all reads, by count and by time."""
    reads = fitted.events[fitted.events["phase"] == "read"]
    return reads["p_local"].mean(), float(np.average(reads["p_local"], weights=reads["seconds"]))


def _predictive(measured: Floats, prior: Floats, posterior: Floats) -> Predictive:
    edges = _edges(measured, margin=4)
    return Predictive(
        edges,
        _shares(measured, edges),
        _shares(prior, edges),
        np.quantile([_shares(draw, edges) for draw in posterior], BAND, axis=0),
        float(measured.mean()),
        float(posterior.mean()),
    )


def _edges(values: Floats, margin: float) -> Floats:
    bins = int(np.clip(2 * np.sqrt(len(values)), FEWEST_BINS, MOST_BINS))
    return np.geomspace(values.min() / margin, values.max() * margin, bins + 1)


def _shares(values: Floats, edges: Floats, weights: Floats | None = None) -> Floats:
    return np.histogram(values, edges, weights=weights)[0] / values.size
