"""Update draws of a forecast with what a running job has shown so far, without refitting.

Thousands of finished tasks would put all the weight of importance sampling on one stored draw. So
the draws give a prior for each stage's log task time, which is then updated in closed form:

    level_s = mean_s + run + stage_s,        observed_s ~ Normal(level_s, error_s)

`run` and `stage_s` have the variances that the draws show, and Student t tails. One stage that is
far off is then taken for an accident, and many that are off for a slow run. Given the scales that
make up those tails, the update is conjugate.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, stdtr, stdtrit

from forerun.data.arrays import Floats

NU = 4
SWEEPS = 20  # between the effects and their scales
MIN_VARIANCE = 1e-6
MAX_RUN_SHARE = 0.9  # of the variance of the stage that varies least
# The sd by which the log times of a stage's first tasks differ from the rest's. A stage that varies
# much between runs, as a shuffle does, also drifts within one, by a share of that variation.
DRIFT, DRIFT_SHARE = 0.05, 0.3
# The exponential of a Student t has no mean, so a task's time is cut off at this many scales. One
# that is near or past that is cut off at a quantile of what is left.
MAX_SCALES, MAX_QUANTILE = 4.5, 0.95
MAX_LOG_GROWTH = 3.0


class Observed(NamedTuple):
    """By stage: the log level of its tasks so far, or NaN, and the variance of that estimate."""

    level: Floats
    variance: Floats


def level_shifts(levels: Floats, observed: Observed, rng: np.random.Generator) -> Floats:
    """What to add to draw × stage prior `levels`, to make them draws from the posterior."""
    seen = ~np.isnan(observed.level)
    if not seen.any():
        return np.zeros_like(levels)
    prior = levels - levels.mean(axis=0)
    run_variance, stage_variance = _variances(prior)
    gap = (observed.level - levels.mean(axis=0))[seen]
    error = observed.variance[seen] + np.maximum(DRIFT**2, DRIFT_SHARE**2 * stage_variance[seen])

    def scaled(variance: Floats | float, effect: Floats) -> Floats:
        return np.asarray((NU * variance + effect**2) / rng.chisquare(NU + 1, effect.shape))

    # Starting from stages that explain everything lets a lone outlier stay one.
    run, stage = np.zeros((len(levels), 1)), np.tile(gap, (len(levels), 1))
    for _ in range(SWEEPS):
        of_run, of_stage = scaled(run_variance, run), scaled(stage_variance[seen], stage)
        run = _run_effect(gap, of_run, of_stage + error, rng)
        share = of_stage / (of_stage + error)
        stage = rng.normal(share * (gap - run), np.sqrt(share * error))

    # A stage that has not begun keeps its own part of each draw, and takes the new run effect.
    earlier = _run_effect(prior, run_variance, np.broadcast_to(stage_variance, prior.shape), rng)
    shifts = np.repeat(run - earlier, prior.shape[1], axis=1)
    shifts[:, seen] = run + stage - prior[:, seen]
    return shifts


def _variances(prior: Floats) -> tuple[float, Floats]:
    """The mean covariance of two stages is the run's variance, and the rest is each stage's."""
    total, count = prior.var(axis=0), prior.shape[1]
    shared = (prior.sum(axis=1).var() - total.sum()) / max(count * (count - 1), 1)
    run = max(min(shared, MAX_RUN_SHARE * total.min()), MIN_VARIANCE)
    return float(run), np.maximum(total - run, MIN_VARIANCE)


def _run_effect(
    gaps: Floats, prior_variance: Floats | float, variances: Floats, rng: np.random.Generator
) -> Floats:
    """A draw of the mean that the gaps share, as draw × 1."""
    precision = 1 / prior_variance + (1 / variances).sum(axis=1, keepdims=True)
    mean = (gaps / variances).sum(axis=1, keepdims=True) / precision
    return np.asarray(rng.normal(mean, precision**-0.5))


def censored_mean(ended: Floats, running: Floats, sd: float) -> tuple[float, float, float]:
    """The mean of Normal values, its variance and their sd, where `running` are lower bounds.

    The tasks that finish first are the quick ones, so leaving out the others would be too hopeful.
    `sd` counts as `NU` further values. The method is expectation–maximisation.
    """
    mean, spread, count = float(ended.mean()), sd, len(ended) + len(running)
    for _ in range(SWEEPS):
        z = (running - mean) / spread
        hazard = np.sqrt(2 / np.pi) / erfcx(z / np.sqrt(2))
        values = np.concatenate([ended, mean + spread * hazard])
        hidden = (spread**2 * (1 + z * hazard - hazard**2).clip(0, 1)).sum()
        mean = float(values.mean())
        squares = ((values - mean) ** 2).sum() + hidden
        spread = float(np.sqrt((NU * sd**2 + squares) / (NU + count - 1)))
    return mean, spread**2 / len(ended), spread


def outlasting(typical: Floats, sd: Floats, elapsed: Floats, rng: np.random.Generator) -> Floats:
    """The whole seconds of running tasks, as draw × task, given that they have lasted so long.

    A task's log time is a Student t about `typical`. One that is far overdue is therefore expected
    to go on for a good while, and not to end at once.
    """
    elapsed, scale = np.maximum(elapsed, 1e-9), sd * np.sqrt((NU - 2) / NU)
    survival = stdtr(NU, np.log(typical / elapsed) / scale)
    beyond = rng.uniform(
        np.minimum(stdtr(NU, -MAX_SCALES), survival * (1 - MAX_QUANTILE)), survival
    )
    log_seconds = np.log(typical) - scale * stdtrit(NU, beyond.clip(1e-300))
    longest = np.log(np.maximum(typical, elapsed)) + MAX_LOG_GROWTH
    return np.asarray(np.maximum(np.exp(np.minimum(log_seconds, longest)), elapsed))
