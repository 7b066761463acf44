"""The thesis's regressions in standard form, where every coefficient's prior is Normal(0, 1).

A part's response is its rate over the prior's `rate`, less 1.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from forerun.data.arrays import Floats
from forerun.models.thesis import terms
from forerun.models.thesis.measurements import Measurements, fastest_as_local, typical_rates
from forerun.models.thesis.priors import ThesisPriors

LEAST_VARIANCE = 1e-8  # added to that of events, or identical times would drive it to zero


class Spectrum(NamedTuple):
    """The writes' sufficient statistics at each knot, on the principal axes of the regressors."""

    axes: Floats  # knot × coefficient × axis
    lengths: Floats  # knot × axis: the singular values
    along: Floats  # knot × axis: the response's components
    left: Floats  # knot: the sum of squares that no axis reaches
    events: int


@dataclass(frozen=True)
class Standard:
    measured: Measurements
    priors: ThesisPriors  # with every `rate` filled in

    def sds(self, part: str) -> Floats:
        """The prior standard deviations of a part's coefficients, as multiples of its rate."""
        sd = self.priors.compute_sd if part == "compute" else self.priors.transfer_sd
        unit = dict.fromkeys(["machines", "above_knot"], self.measured.runs["machines"].mean())
        return np.array([sd / unit.get(name, 1) for name in terms.REGRESSORS[part]])

    def response(self, part: str, rates: Any) -> Floats:
        return np.asarray(rates) / self.priors.rate[part] - 1

    def coefficients(self, part: str, standard: Floats) -> Floats:
        """From standard coefficients back to seconds."""
        level = np.arange(standard.shape[-1]) == 0
        seconds: Floats = self.priors.rate[part] * (level + standard * self.sds(part))
        return seconds

    @cached_property
    def reads(self) -> list[tuple[Floats, Floats, Floats]]:
        """Were each read local, and were it remote: its regressors, response and log weight.

        The weight is the prior chance over the unit of rate, so that the two densities compare.
        """
        reads = self.measured.reads
        chance = terms.local_chance(reads)
        return [
            (
                terms.transfer_rows(part, reads["machines"], reads["streamed"]) * self.sds(part),
                self.response(part, reads["rate"]),
                np.log(prior / self.priors.rate[part]),
            )
            for part, prior in zip(terms.READS, (chance, 1 - chance), strict=True)
        ]

    def p_local(self, coefficients: list[Floats], variances: Floats) -> Floats:
        """Each read's chance of being local, given its label or each kind's parameters."""
        local, remote = (
            weight - (np.log(variance) + (y - x @ beta) ** 2 / variance) / 2
            for (x, y, weight), beta, variance in zip(
                self.reads, coefficients, variances, strict=True
            )
        )
        label = self.measured.reads["local"].to_numpy()
        return np.where(np.isnan(label), (1 + np.tanh((local - remote) / 2)) / 2, label)

    @cached_property
    def writes(self) -> Spectrum:
        writes = self.measured.writes
        y = self.response("write", writes["rate"])
        sizes, group, counts = np.unique(
            writes["machines"], return_inverse=True, return_counts=True
        )
        means = np.bincount(group, y) / counts
        x = terms.transfer_rows("write", sizes, knot=self.measured.knots[:, None])
        # Rows of zeros change nothing, and give three axes even to a single cluster size.
        x = np.pad(x * self.sds("write") * np.sqrt(counts)[:, None], [(0, 0), (0, 2), (0, 0)])
        weighted = np.pad(means * np.sqrt(counts), (0, 2))
        u, lengths, axes = np.linalg.svd(x, full_matrices=False)
        along = weighted @ u
        between = np.sum((weighted - (u @ along[..., None])[..., 0]) ** 2, axis=1)
        within = np.sum((y - means[group]) ** 2)
        return Spectrum(axes.mT, lengths, along, between + within, len(y))

    @property
    def compute(self) -> tuple[Floats, Floats, float]:
        """The regressors and mean response at each input, and the squares about those means."""
        measured = self.measured
        means = self.response("compute", measured.compute_means)
        each = self.response("compute", measured.computes["rate"])
        within = float(np.sum((each - means[measured.input_of_task]) ** 2))
        return terms.compute_rows(measured.inputs) * self.sds("compute"), means, within


def standardise(measured: Measurements, priors: ThesisPriors) -> Standard:
    typical = typical_rates(measured, fastest_as_local(measured.reads))
    return Standard(measured, replace(priors, rate=typical | dict(priors.rate)))
