"""The priors of the task model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.data.tasks.parts import PARTS
from forerun.models.priors import Beta, LogNormal, Prior, check_fields
from forerun.models.tasks.terms import SLOPES, TREND, Term


@dataclass(frozen=True, kw_only=True)
class TaskPriors:
    """Priors for `fit_tasks`. A pair is a log-normal's median and spread, or a Beta's two shapes.

    Any pair may be replaced by a PyMC distribution, such as `pm.Gamma.dist(2, 4)`.

    rate: each part's typical seconds for a byte, a multiply-add (compute) or a task (init).
        Parts left out take it from the trace.
    coefficient_sd: standard deviations by term, such as {"write: above_knot": 0.05}.
    shape: the Gamma shape of usual events, which is 1 / (coefficient of variation)².
    stall: the chance that an event is a stall.
    stall_delay: the mean delay of a stall, in units of a usual event's time.
    contention: the relative slow-down for each other task per machine that uses the same resource.
    core_sharing: 0 if each machine has cores of its own, and 1 if all share the same ones.
    amplitude, compute_amplitude: the size of the GPs, on the log scale.
    r: the compute GP's kernel is exp(−Σ r_d Δ_d²), over log inputs.
    scatter: how far runs lie from the trend and GP, on the log scale.
    misfit_share: the share of that variance which belongs to the setting and not to the run.
    disturbance: the standard deviation of the log of the factor on a run's noise.
    miss: the chance that a local copy is passed over.
    colocation: the chance that a tile is stored with the one that was read before it.
    """

    rate: Mapping[str, float] = field(default_factory=dict)
    coefficient_sd: Mapping[str, float] = field(default_factory=dict)
    shape: Prior = LogNormal(8.0, 1.5)
    stall: Prior = Beta(2.0, 200.0)
    stall_delay: Prior = LogNormal(3.0, 0.6)
    contention: Prior = LogNormal(0.3, 1.5)
    core_sharing: Prior = Beta(1.0, 1.0)
    amplitude: Prior = LogNormal(0.04, 0.8)
    compute_amplitude: Prior = LogNormal(0.1, 0.8)
    r: Prior = LogNormal(0.3, 1.0)
    scatter: Prior = LogNormal(0.03, 0.8)
    misfit_share: Prior = Beta(3.0, 2.0)
    disturbance: Prior = LogNormal(0.4, 0.6)
    miss: Prior = Beta(1.5, 100.0)
    colocation: Prior = Beta(1.0, 3.0)

    def __post_init__(self) -> None:
        check_fields(self)
        keys = {"rate": list(PARTS), "coefficient_sd": [term.name for term in TREND + SLOPES]}
        for name, accepted in keys.items():
            if unknown := getattr(self, name).keys() - set(accepted):
                raise InputError(
                    f"priors, {name}: found {min(unknown)!r}, expected one of {accepted}."
                )


def term_sds(priors: TaskPriors, terms: tuple[Term, ...]) -> Floats:
    """The standard deviation of each coefficient's Normal prior."""
    return np.array([priors.coefficient_sd.get(term.name, term.prior_sd) for term in terms])


def term_means(priors: TaskPriors, terms: tuple[Term, ...]) -> Floats:
    """A level is centred on the log of its part's rate, and every other coefficient on 0."""
    return np.array(
        [np.log(priors.rate[t.part.name]) if t.feature == "level" else 0.0 for t in terms]
    )


def with_default_rates(priors: TaskPriors, events: pd.DataFrame) -> TaskPriors:
    """The priors with a `rate` for every part, from the events' mean rates."""
    means = events.groupby("part")["rate"].mean()
    measured = {PARTS[part]: rate for part, rate in zip(means.index, means, strict=True)}
    # A part that the trace lacks takes the rate of the most similar part.
    local = measured.get("local_read") or measured["remote_read"] / 10
    network = measured.get("remote_read") or measured.get("write") or 10 * local
    borrowed = {"local_read": local, "remote_read": network, "write": network, "lone_write": local}
    return replace(priors, rate=borrowed | measured | dict(priors.rate))
