"""The whole-run model, as a PyMC graph. `process.py` has its mean and covariance in NumPy."""

from collections.abc import Sized

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from forerun.models.priors import Tensor, prior
from forerun.models.runs.distribution import CensoredMvNormal
from forerun.models.runs.observations import Points, random_blocks
from forerun.models.runs.priors import SLOPE_NU, RunPriors
from forerun.models.runs.process import JITTER, LEVEL_VARIANCE, squared_gaps

# Repeats can be identical, as times in whole seconds are, but a Gamma variable cannot be 0.
MIN_VARIANCE = 1e-14


def run_model(points: Points, priors: RunPriors, *, keep_empty: bool = False) -> pm.Model:
    """A power law above a floor, and a GP for what that misses:

        log time = level + log(floor + (1 − floor) · exp(slope · x))
                   + an effect for each category + amplitude · GP(x) + noise

    x holds the standardised settings. The categories' effects and the GP are integrated out, so
    `log_seconds`, each point's mean log time, is multivariate Normal. The points of a long table
    are split into independent blocks, each with a level. A run that timed out is censored.

    A variable with no entries, such as `excess` when no run timed out, is left out. `keep_empty`
    keeps it, so that all tables have one structure of graph and share its compiled code.
    """
    space, (members, position) = points.space, random_blocks(len(points.y))
    coords: dict[str, Sized] = {
        "point": range(len(points.y)),
        "block": range(len(members)),
        "member": range(members.shape[1]),
        "other_member": range(members.shape[1]),
        "setting": space.names,
        "number": [axis.name for axis in space.axes if not axis.levels],
        "repeated_point": np.flatnonzero(points.count > 1),
        "timeout": range(points.censored.sum()),
    }
    present = {dim for dim, labels in coords.items() if len(labels) or keep_empty}
    with pm.Model(coords={dim: coords[dim] for dim in coords if dim in present}) as model:
        place = pm.Data("position", position, dims="point")
        centre = pm.Data("mean_log_seconds", points.level)
        level = pm.Normal("level", centre, np.sqrt(LEVEL_VARIANCE), dims="block")
        mu = level[place // model.dim_lengths["member"]] + _power_law(points, priors, present)
        cov = _covariance(points, priors, present) + _noise(points, priors, present)

        observed = points.y + points.level
        limit = pm.Data("log_limit", np.where(points.censored, observed, np.inf), dims="point")
        excess = pt.zeros_like(limit)
        if "timeout" in present:
            stopped = pm.Data("timeout_point", np.flatnonzero(points.censored), dims="timeout")
            excess = excess[stopped].set(pm.Exponential("excess", 1, dims="timeout"))
        data = pm.Data("measured_log_seconds", observed, dims="point")
        CensoredMvNormal("log_seconds", mu, cov, place, limit, excess, observed=data, dims="point")
    return model


def _power_law(points: Points, priors: RunPriors, present: set[str]) -> Tensor:
    """log(floor + (1 − floor) · exp(slope · x)) for each point, where floor = odds / (1 + odds)."""
    odds, power = prior("floor_odds", priors.floor_odds), 0.0
    if "number" in present:
        x = pm.Data("x", points.x[:, ~points.space.is_category], dims=("point", "number"))
        slope = prior("slope", priors.slope, "number", family="StudentT", nu=SLOPE_NU)
        power = (x * slope).sum(axis=1)
    return pt.logaddexp(pt.log(odds), power) - pt.log1p(odds)


def _covariance(points: Points, priors: RunPriors, present: set[str]) -> Tensor:
    """A Matérn 3/2 GP and the categories' effects, between the members of each block:

    amplitude² · (1 + r) · exp(−r) + category_sd² · (the number of categories that both share)
    r² = 3 · Σ squared_gap / length_scale², over the settings
    length_scale = typical_length · exp(length_spread · length_offset)
    """
    is_category, pairs = points.space.is_category, ("block", "member", "other_member")
    gaps = np.stack(
        [squared_gaps(x, x, is_category) for x in points.x[random_blocks(len(points.y)).members]]
    )
    shared = pm.Data("shared_categories", (gaps[..., is_category] == 0).sum(axis=-1), dims=pairs)
    amplitude = prior("amplitude", priors.amplitude)
    category_sd = prior("category_sd", priors.category_sd)
    typical, r = prior("typical_length", priors.length_scale), 0.0
    if "setting" in present:
        if isinstance(priors.length_spread, float):
            spread = pt.constant(priors.length_spread, "length_spread: value", dtype="float64")
        else:
            spread = prior("length_spread", priors.length_spread)
        offset = pm.Normal("length_offset", dims="setting")
        length = pm.Deterministic("length_scale", typical * pt.exp(spread * offset), dims="setting")
        gap = pm.Data("squared_gap", gaps, dims=(*pairs, "setting"))
        # The root has no gradient at 0.
        r = pt.sqrt(pt.tensordot(gap, 3 / length**2, axes=1) + 1e-12)
    return amplitude**2 * (1 + r) * pt.exp(-r) + category_sd**2 * shared


def _noise(points: Points, priors: RunPriors, present: set[str]) -> Tensor:
    """The covariance that noise gives the points' means: noise² / n for a point of n runs.

    The sample variance of those runs is independent of their mean, and is observed too:

        repeat_variance ~ noise² · χ²(n − 1) / (n − 1)
    """
    noise, repeated = prior("noise", priors.noise), points.count > 1
    if "repeated_point" in present:
        nu = pm.Data("degrees_of_freedom", points.count[repeated] - 1, dims="repeated_point")
        variance = np.maximum(points.squares / np.maximum(points.count - 1, 1), MIN_VARIANCE)
        data = pm.Data("measured_variance", variance[repeated], dims="repeated_point")
        pm.Gamma("repeat_variance", nu / 2, nu / 2 / noise**2, observed=data, dims="repeated_point")
    count = pm.Data(
        "runs", points.count[random_blocks(len(points.y)).members], dims=("block", "member")
    )
    return (noise**2 / count + JITTER)[..., None] * pt.eye(count.shape[1])
