"""The whole-run model's curve, covariance and noise, for many draws of one program's parameters.

Forecasts use these in place of the graph in `model.py`, so that they need no PyMC.
"""

from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Bools, Floats
from forerun.models.runs.ranges import Inputs

LEVEL_VARIANCE = 1.0
CATEGORY_GAP = 2.0  # the squared distance between two categories
MIN_NOISE = 0.003  # without it, runs that repeat exactly would make the posterior a needle
NOISE_NU = 4.0  # the degrees of freedom of the noise
# No run can show how the curve bends beyond the runs. This is the standard deviation of the error
# in log time for each log ratio by which a setting lies outside them.
EXTRAPOLATION_SD = 0.15
MAX_NOISE_FACTOR = 40.0  # one run in 800 has a larger one
JITTER = 1e-8
MAX_LOG_RATIO = 30.0  # keeps a wild draw from overflowing


class RunParameters(NamedTuple):
    """Draws along the first axis. The level is integrated out, as a term of the covariance."""

    elasticity: Floats  # for each number
    exponent: Floats  # for each number
    floor: Floats
    noise: Floats
    short_noise: Floats
    amplitude: Floats
    category_sd: Floats
    length_scale: Floats  # for each setting


def curve(params: RunParameters, inputs: Inputs) -> Floats:
    """The log time over that at the centre of the runs, as draw × row. See `run_model`."""
    log_work = np.zeros((len(params.noise), len(inputs.x)))
    if not inputs.span.size:
        return log_work
    for number in range(inputs.span.shape[1]):
        shape = params.elasticity[:, [number]], params.exponent[:, [number]], inputs.span[0, number]
        log_work += _log_factor(inputs.log_ratio[:, number], *shape)
        log_work -= _log_factor(inputs.centre[:1, number], *shape)
    floor = params.floor[:, None]
    result: Floats = np.log(floor + (1 - floor) * np.exp(_bounded(log_work)))
    return result


def _log_factor(log_u: Floats, elasticity: Floats, exponent: Floats, span: float) -> Floats:
    share = np.expm1(_bounded(exponent * log_u)) / np.expm1(_bounded(exponent * span))
    factor = 1 - share + share * np.exp(_bounded(elasticity * span))
    # With a negative constant, a factor would reach 0 beyond the quicker end of its range. There
    # it falls no faster than the power law through its ends.
    if ((log_u < 0) | (log_u > span)).any():
        is_past = np.where(elasticity > 0, log_u < 0, log_u > span)
        factor = np.maximum(factor, is_past * np.exp(_bounded(elasticity * log_u)))
    return np.log(np.maximum(factor, np.exp(-MAX_LOG_RATIO)))


def _bounded(log_ratio: Floats) -> Floats:
    return np.clip(log_ratio, -MAX_LOG_RATIO, MAX_LOG_RATIO)


def noise_variance(params: RunParameters, curve: Floats, min_noise: float) -> Floats:
    """Of one run's log time, as draw × row."""
    variance: Floats = min_noise**2 + params.noise[:, None] ** 2
    # The cap is for settings far beyond the runs, at which the curve may be near 0.
    return variance + np.minimum(params.short_noise[:, None] ** 2 * np.exp(-curve), 1)


def noise_factors(nu: float, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Draws of the factor on a new run's variance. Without a cap, its time would have no mean."""
    if np.isinf(nu):
        return np.ones(shape)
    return np.minimum((nu - 2) / rng.chisquare(nu, shape), MAX_NOISE_FACTOR)


def squared_gaps(
    a: Floats, b: Floats, is_category: Bools, category_gap: float = CATEGORY_GAP
) -> Floats:
    """Between every row of `a` and every row of `b`, along each setting."""
    gaps = a[:, None] - b[None]
    return np.where(is_category, category_gap * (gaps != 0), gaps**2)


def covariance(
    params: RunParameters, gaps: Floats, is_category: Bools, level_variance: float = LEVEL_VARIANCE
) -> Floats:
    """An unknown level, an effect for each category, and a Matérn 3/2 GP, as draw × a × b."""
    distance = np.sqrt(np.tensordot(3 * params.length_scale**-2, gaps, axes=(-1, -1)))
    total: Floats = np.exp(-distance)
    total *= 1 + distance
    total *= params.amplitude[:, None, None] ** 2
    total += level_variance
    if is_category.any():
        total += params.category_sd[:, None, None] ** 2 * (gaps[..., is_category] == 0).sum(axis=-1)
    return total
