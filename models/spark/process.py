"""The maths that forecasts share with the Spark model, in plain NumPy."""

from typing import Any, NamedTuple

import numpy as np

from forerun.data.arrays import Floats

FREEDOM = 4  # of the Student t for what changes between runs
FINEST = 0.003  # the least spread of a log time
TICK = 0.0005  # what a log's rounding to milliseconds adds, in seconds
FAILURE_SHAPE = 0.2  # of the Gamma on a stage's failure rate: failures come in bursts
WARM_UP_NOISE = 0.15  # how much a stage's warm-up differs between runs
LARGE = 100  # the slots on which `slowdown` is stated
OVERHEAD = 0.05  # the seconds of a task that do not grow with its data


class Parameters(NamedTuple):
    """What the likelihood reads. From `level` on they are vectors: by stage, run and cell."""

    jitter: Any
    stage_noise: Any
    knee: Any
    locality: Any
    failure_rate: Any
    driver_noise: Any
    level: Any
    warm_up_odds: Any
    later_spread: Any
    first_spread: Any
    elasticity: Any
    stage_growth: Any
    stage_slowdown: Any
    run_effect: Any
    offset: Any
    warm_up_offset: Any


def load(slots: Any, knee: Any) -> Floats:
    """The log slowdown on this many slots, for a `stage_slowdown` of 1."""
    return np.asarray(np.log1p(slots / knee))


def crowded(cores: Any, crowding: Any) -> Any:
    """The log of how much longer a warm-up takes on an executor with this many cores."""
    return np.log1p(crowding * cores)


def frailty(seconds: Floats, brevity: float) -> Floats:
    """How much more than one-second tasks those of this length feel slowdown and noise."""
    return np.asarray(np.clip(seconds, 0.01, 1_000) ** -brevity)


def least_variance(seconds: Floats) -> Floats:
    """What the variance of a task's log time never falls below."""
    return FINEST**2 + (TICK / seconds) ** 2


def repeat(residual: Floats, spread: Floats, jitter: Floats) -> tuple[Floats, Floats]:
    """The centre and scale of a task's residual in another run, given that in one.

    Within the jitter a residual may be chance, so it shrinks. Far beyond it, it is the task's own.
    """
    variance = (FREEDOM * spread**2 + residual**2) / (FREEDOM + 1)
    pull = variance / (variance + jitter**2)
    return pull * residual, np.sqrt(variance * (1 - pull**2))
