"""Measured times beside simulated ones, counted in the same logarithmic bins."""

from dataclasses import dataclass

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.tasks.parts import Part
from forerun.inference.seeds import stream
from forerun.inference.tasks.review.curves import BAND
from forerun.inference.tasks.review.fitted import Fitted

FEWEST_BINS, MOST_BINS = 12, 48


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
    prior = fitted.prior_seconds(phase)
    return _predictive(events["seconds"].to_numpy(), prior, fitted.model.replicate(events, rng))


def of_tasks(fitted: Fitted) -> Predictive:
    """The prior is so wide that the time of an average task shows it as well as every task's."""
    per_task = fitted.events["phase"].value_counts() / fitted.events["task"].nunique()
    prior = np.sum([n * fitted.prior_seconds(str(p)).mean(axis=1) for p, n in per_task.items()], 0)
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
