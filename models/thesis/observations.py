"""What the joint model takes: its priors, the trace's sufficient statistics, and a start."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import expit

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.models.priors import LogNormal, as_priors, check_fields
from forerun.models.thesis import terms
from forerun.models.thesis.measurements import Measurements, fastest_as_local, typical_rates

MIN_VARIANCE = 1e-8  # added to noise², or identical times would drive it to zero
START_NOISE = 0.3  # where EM starts, as a multiple of the rate
EM_ROUNDS = 20


@dataclass(frozen=True)
class ThesisPriors:
    """All but `rate` and `r` are multiples of a part's rate. A pair is a median and a spread.

    rate: each part's typical rate, on which its level is centred. The trace fills in the rest.
    transfer_sd: of the coefficients of reads and writes, with machines in units of their mean.
    compute_sd: of the coefficients of the GP's mean.
    noise: the standard deviation of single events.
    amplitude: the standard deviation of the GP.
    r: the GP's kernel is exp(−Σ r_d Δ_d²), over log inputs.

    The last three may be PyMC distributions. The first three describe the Normal prior of the
    coefficients, which is integrated out, so they must be numbers.
    """

    rate: Mapping[str, float] = field(default_factory=dict)
    transfer_sd: float = 2.0
    compute_sd: float = 0.5
    noise: tuple[float, float] = LogNormal(0.3, 1.5)
    amplitude: tuple[float, float] = LogNormal(0.1, 0.8)
    r: tuple[float, float] = LogNormal(0.3, 1.0)

    def __post_init__(self) -> None:
        check_fields(self)
        if unknown := sorted(self.rate.keys() - set(terms.PARTS)):
            raise InputError(
                f"priors, rate: found {unknown[0]!r}, expected one of {list(terms.PARTS)}."
            )


def thesis_priors(given: Any) -> ThesisPriors:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(
            f"priors: found a {type(given).__name__}, expected a dict. The thesis's likelihood "
            f"has priors of its own: {', '.join(ThesisPriors.__dataclass_fields__)}."
        )
    return as_priors(ThesisPriors, given)


class Regression(NamedTuple):
    """One part's events, in cells that share their regressors, and its coefficients' prior."""

    x: Floats  # cell × term, and for writes knot × cell × term
    events: Floats  # in each cell
    mean: Floats  # of each cell's rates
    squares: float  # the sum of squares about those means
    prior_mean: Floats
    prior_sd: Floats


@dataclass(frozen=True)
class Observations:
    measured: Measurements
    priors: ThesisPriors  # with every `rate` filled in
    regressions: Mapping[str, Regression]  # by part, with only the labelled reads


def observe(measured: Measurements, priors: ThesisPriors) -> Observations:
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
    return Observations(measured, replace(priors, rate=rate), regressions)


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


def read_start(observed: Observations) -> tuple[Floats, Floats]:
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
            # One imaginary read keeps the variance of a kind without reads away from zero.
            squares = weight @ (mixture.rate - x @ mode) ** 2 + (START_NOISE * rates[kind]) ** 2
            sigmas[kind] = np.sqrt(squares / (weight.sum() + 1))
            modes.append(mode)
            roots.append(root)
        local = mixture.p_local(modes, sigmas)
    return np.concatenate(modes), np.asarray(block_diag(*roots), dtype=float)
