"""A trace, reduced to what the thesis's model reads.

`measure` gives the rates of single events, which the closed forms regress. For joint inference,
`observe` reduces them to sufficient statistics beside the priors, and `read_start` finds where the
sampler starts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import expit

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.data.tasks.parts import split_into_parts
from forerun.data.tasks.reader import SETTINGS, Trace
from forerun.models.thesis import terms
from forerun.models.thesis.priors import ThesisPriors

MAX_INPUTS = 200  # the GP is exact, so its cost grows with their cube
MIN_VARIANCE = 1e-8  # added to noise², or identical times would drive it to zero
START_NOISE = 0.3  # where EM starts, as a multiple of the rate
EM_ROUNDS = 20


@dataclass(frozen=True)
class Measurements:
    """The tables of events have a `rate`, and the settings of their `run`."""

    reads: pd.DataFrame
    writes: pd.DataFrame
    computes: pd.DataFrame
    init: float  # the mean of what a task's events leave unexplained [3.23]
    runs: pd.DataFrame
    knots: Ints
    centre: Floats  # of the GP's inputs, which are measured from here
    inputs: Floats  # the distinct ones
    input_of_task: Ints

    @property
    def repeats(self) -> Ints:
        return np.bincount(self.input_of_task)

    @property
    def compute_means(self) -> Floats:
        """The mean rate at each distinct input."""
        means: Floats = np.bincount(self.input_of_task, self.computes["rate"]) / self.repeats
        return means


def measure(trace: Trace) -> Measurements:
    events = split_into_parts(trace)
    events["rate"] = events["seconds"] / events["volume"]
    reads, writes, computes, tasks = (
        events[events["phase"] == phase] for phase in ("read", "write", "compute", "task")
    )
    inputs, input_of_task = np.unique(terms.log_inputs(computes), axis=0, return_inverse=True)
    if len(inputs) > MAX_INPUTS:
        raise InputError(
            f"{', '.join(trace.sources)}: found {len(inputs):,} combinations of block shape and "
            f"slots. The thesis's model takes at most {MAX_INPUTS}; the default one takes more."
        )
    runs = events.groupby("run")[list(SETTINGS)].first()
    replication, centre = int(runs["replication"].mode()[0]), inputs.mean(axis=0)
    return Measurements(
        reads=reads,
        writes=writes,
        computes=computes,
        init=float(tasks["measured"].mean()),
        runs=runs,
        knots=np.arange(replication + 1, 2 * replication + 1),
        centre=centre,
        inputs=inputs - centre,
        input_of_task=input_of_task,
    )


def typical_rates(measured: Measurements, local: Floats) -> dict[str, float]:
    """Each part's mean rate, given 1 for each local read and 0 for each remote one.

    A kind of read that the trace lacks takes its rate from the most similar part.
    """
    rate, write = measured.reads["rate"], float(measured.writes["rate"].mean())
    remote = float(rate[local == 0].mean()) if (local == 0).any() else write
    return {
        "local_read": float(rate[local == 1].mean()) if (local == 1).any() else remote / 10,
        "remote_read": remote,
        "write": write,
        "compute": float(measured.computes["rate"].mean()),
    }


def fastest_as_local(reads: pd.DataFrame) -> Floats:
    """The labels, with the fastest reads of each run taken as local where there is none."""
    rank = reads.groupby(["run", "streamed"])["rate"].rank(pct=True)
    fastest = rank <= reads["replication"] / reads["machines"]
    return reads["local"].fillna(fastest.astype(float)).to_numpy()


class Regression(NamedTuple):
    """One part's events, in cells that share their regressors, and its coefficients' prior."""

    x: Floats  # cell × term, and for writes knot × cell × term
    events: Floats  # in each cell
    mean: Floats  # of each cell's rates
    squares: float  # the sum of squares about those means
    prior_mean: Floats
    prior_sd: Floats


@dataclass(frozen=True)
class ThesisObservations:
    """What the joint model is built from."""

    measured: Measurements
    priors: ThesisPriors  # with every `rate` filled in
    regressions: Mapping[str, Regression]  # by part, with only the labelled reads


def observe(measured: Measurements, priors: ThesisPriors) -> ThesisObservations:
    reads = measured.reads
    rate = typical_rates(measured, fastest_as_local(reads)) | dict(priors.rate)
    unit = dict.fromkeys(["machines", "above_knot"], measured.runs["machines"].mean())
    grouped: dict[str, Any] = {
        "local_read": reads[reads["local"] == 1].groupby(["streamed", "machines"]),
        "remote_read": reads[reads["local"] == 0].groupby(["streamed", "machines"]),
        "write": measured.writes.groupby("machines"),
        "compute": measured.computes.groupby(measured.input_of_task),
    }
    regressions = {}
    for part, names in terms.REGRESSORS.items():
        rates = grouped[part]["rate"]
        cells = rates.agg(["size", "mean"]).reset_index()
        if part == "compute":
            x = terms.compute_rows(measured.inputs)
        elif part == "write":
            x = terms.transfer_rows(part, cells["machines"].to_numpy(), 0, measured.knots[:, None])
        else:
            x = terms.transfer_rows(part, cells["machines"], cells["streamed"])
        sd = priors.compute_sd if part == "compute" else priors.transfer_sd
        regressions[part] = Regression(
            x=x,
            events=cells["size"].to_numpy(float),
            mean=cells["mean"].to_numpy(float),
            squares=float((rates.var(ddof=0) * rates.size()).sum()),
            prior_mean=np.array([rate[part] if name == "level" else 0.0 for name in names]),
            prior_sd=np.array([rate[part] * sd / unit.get(name, 1) for name in names]),
        )
    return ThesisObservations(measured, replace(priors, rate=rate), regressions)


def write_spectrum(writes: Regression) -> tuple[Floats, Floats]:
    """For each knot, the principal axes and variances of √events · (the cells' true means).

    They are those of the prior, as knot × cell × axis and knot × axis. On that scale the events'
    noise adds σ² along every axis.
    """
    axes, lengths, _ = np.linalg.svd(writes.x * writes.prior_sd * np.sqrt(writes.events)[:, None])
    variances = np.zeros(axes.shape[:2])
    variances[:, : lengths.shape[1]] = lengths**2
    return axes, variances


class ReadMixture:
    """Reads as a mixture of two regressions, the local one first."""

    def __init__(self, reads: pd.DataFrame):
        self.x = [terms.transfer_rows(p, reads["machines"], reads["streamed"]) for p in terms.READS]
        self.rate, self.label = reads["rate"].to_numpy(), reads["local"].to_numpy()
        chance = terms.local_chance(reads)
        self.prior_log_odds = np.log(chance / (1 - chance))

    def p_local(self, coefficients: list[Floats], sigmas: Floats) -> Floats:
        """Each read's chance of being local, given its label or each kind's parameters."""
        local, remote = (
            -np.log(sigma) - ((self.rate - x @ beta) / sigma) ** 2 / 2
            for x, beta, sigma in zip(self.x, coefficients, sigmas, strict=True)
        )
        chance = expit(self.prior_log_odds + local - remote)
        return np.where(np.isnan(self.label), chance, self.label)


def read_start(observed: ThesisObservations) -> tuple[Floats, Floats]:
    """The posterior mode of the reads' five coefficients, by EM, and a root of their covariance.

    EM starts with the fast reads as the local ones. The root's columns are principal axes of the
    prior too, so steps along them are independent under the prior.
    """
    reads = observed.measured.reads
    mixture, local = ReadMixture(reads), fastest_as_local(reads)
    rates = np.array([observed.priors.rate[part] for part in terms.READS])
    sigmas = START_NOISE * rates
    for _ in range(EM_ROUNDS if reads["local"].isna().any() else 2):
        modes, roots = [], []
        for kind, weight in enumerate([local, 1 - local]):
            x, regression = mixture.x[kind], observed.regressions[terms.READS[kind]]
            scaled = x * regression.prior_sd / sigmas[kind]
            precisions, axes = np.linalg.eigh(scaled.T * weight @ scaled)
            root = regression.prior_sd[:, None] * axes / np.sqrt(1 + np.maximum(precisions, 0))
            score = x.T @ (weight * (mixture.rate - x @ regression.prior_mean)) / sigmas[kind] ** 2
            mode = regression.prior_mean + root @ (root.T @ score)
            # One pseudo-observation keeps the variance of a kind without reads away from zero.
            squares = weight @ (mixture.rate - x @ mode) ** 2 + (START_NOISE * rates[kind]) ** 2
            sigmas[kind] = np.sqrt(squares / (weight.sum() + 1))
            modes.append(mode)
            roots.append(root)
        local = mixture.p_local(modes, sigmas)
    return np.concatenate(modes), np.asarray(block_diag(*roots), dtype=float)
