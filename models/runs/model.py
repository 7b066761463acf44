"""The whole-run model, as a PyMC graph. `process.py` has its curve and covariance in NumPy."""

from collections.abc import Sized
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from forerun.data.arrays import Floats
from forerun.models.priors import Tensor, prior
from forerun.models.runs.distribution import CensoredMvNormal
from forerun.models.runs.observations import Points, random_blocks
from forerun.models.runs.priors import BEND_NU, PROGRAM_NU, PROGRAM_SD, SLOPE_NU, RunPriors
from forerun.models.runs.process import (
    JITTER,
    LEVEL_VARIANCE,
    MAX_LOG_RATIO,
    MIN_NOISE,
    NOISE_NU,
    squared_gaps,
)
from forerun.models.runs.ranges import Ranges, category_levels

# Repeats can be identical, as times in whole seconds are, but a Gamma variable cannot be 0.
MIN_VARIANCE = 1e-14
# This part of the level's variance is integrated out. Runs that lie exactly on the curve would
# otherwise pin the level down as tightly as the GP is small, which is a funnel for the sampler.
BLOCK_VARIANCE = 0.05**2
SCALES = ("noise", "short_noise", "amplitude", "category_sd")
SIGN_WIDTH = 0.05  # the elasticity over which an exponent changes its sign


def run_model(points: Points, priors: RunPriors, *, keep_empty: bool = False) -> pm.Model:
    """A curve that scales as programs do, a GP for what that misses, and Student t noise:

        log time = level + log(floor + (1 − floor) · Π factor(u) / factor(centre))
                   + an effect for each category + amplitude · GP(x) + noise
        factor(u) = a + b · u^exponent

    The product is over the settings that are numbers, and x holds all settings, standardised. A
    factor's slope fixes a and b: it is that of log time on log u, from the smallest measured u to
    the largest. A priori the exponent is near 1 if that is positive, which gives a
    start-up cost plus a cost for each unit, and near −1 if it is negative, which gives serial plus
    parallel work. An exponent that equals the slope gives a power law.

    The categories' effects and the GP are integrated out, so `log_seconds`, each point's mean log
    time, is multivariate Normal given a `noise_factor` for each point. A long table is split into
    independent blocks. A run that timed out is censored.

    With `by`, each program has a level, a GP and parameters that are partially pooled, and the
    categories also have effects that all programs share.

    A variable with no entries, such as `excess` when no run timed out, is left out. `keep_empty`
    keeps it, so that all tables have one structure of graph and share its compiled code.
    """
    space, (members, position) = points.space, random_blocks(points.program)
    coords: dict[str, Sized] = {
        "point": range(len(points.y)),
        "block": range(len(members)),
        "member": range(members.shape[1]),
        "other_member": range(members.shape[1]),
        "program": space.programs,
        "setting": [name for name in space.names if name != space.by],
        "number": [axis.name for axis in space.axes if not axis.levels],
        "repeated_point": np.flatnonzero(points.count > 1),
        "timeout": range(points.censored.sum()),
    }
    if space.by:
        coords |= {"pooled": list(PROGRAM_SD), "category": category_levels(space)}
    present = {dim: labels for dim, labels in coords.items() if len(labels) or keep_empty}
    ranges = Ranges.of(points)
    with pm.Model(coords=present) as model:
        program = pm.Data("program_of_point", points.program, dims="point")
        place = pm.Data("position", position, dims="point")
        member = pm.Data("point_of_member", members, dims=("block", "member"))
        centre = pm.Data("mean_log_seconds", ranges.level[:-1], dims="program")
        level = pm.Normal("level", centre, np.sqrt(LEVEL_VARIANCE - BLOCK_VARIANCE), dims="program")

        parameters = _parameters(priors)
        if space.by:
            parameters = _partially_pooled(parameters, priors)
        curve = _curve(parameters, points, ranges)
        of_point = {n: parameters[n][program] if space.by else parameters[n] for n in SCALES}
        mu = level[program] + curve
        if "category" in present:
            mu += _shared_effects(points, priors)
        noise = _noise(points, curve, of_point)
        cov = _covariance(ranges.inputs(points.x).x[members], points, member, of_point, priors)
        cov += BLOCK_VARIANCE + (noise[member] + JITTER)[..., None] * pt.eye(member.shape[1])

        limit = pm.Data("log_limit", np.where(points.censored, points.y, np.inf), dims="point")
        excess = pt.zeros_like(limit)
        if "timeout" in present:
            stopped = pm.Data("timeout_point", np.flatnonzero(points.censored), dims="timeout")
            excess = excess[stopped].set(pm.Exponential("excess", 1, dims="timeout"))
        data = pm.Data("measured_log_seconds", points.y, dims="point")
        CensoredMvNormal("log_seconds", mu, cov, place, limit, excess, observed=data, dims="point")
    return model


def _has(dim: str) -> bool:
    return dim in pm.modelcontext(None).coords


def _parameters(priors: RunPriors) -> dict[str, Tensor]:
    """The parameters of the only program, or the typical ones of several."""
    values = {name: prior(name, getattr(priors, name)) for name in (*SCALES, "floor_odds")}
    if _has("number"):
        # The more numbers there are, the less each is likely to matter, or to be a plain cost.
        root = max(1, len(pm.modelcontext(None).coords["number"])) ** 0.5
        slope = priors.slope / root if isinstance(priors.slope, float) else priors.slope
        bend = priors.bend * root if isinstance(priors.bend, float) else priors.bend
        values["slope"] = prior("slope", slope, "number", family="StudentT", nu=SLOPE_NU)
        values["bend"] = prior("bend", bend, "number", family="StudentT", nu=BEND_NU)
    return values


def _partially_pooled(typical: dict[str, Tensor], priors: RunPriors) -> dict[str, Tensor]:
    """Each program's parameters, along a first axis. One `scatter` multiplies all its `SCALES`.

    The slopes and the scatter are centred, since a few runs tell much about them.
    """
    spread = prior("program_spread", priors.program_spread, "pooled") * list(PROGRAM_SD.values())
    sd, each = {name: spread[i] for i, name in enumerate(PROGRAM_SD)}, {}
    scatter = pm.LogNormal("program_scatter", 0, sd["scatter"], dims="program")
    for name in SCALES:
        each[name] = pm.Deterministic(f"program_{name}", typical[name] * scatter, dims="program")
    floor_offset = pm.Normal("floor_offset", dims="program")
    each["floor_odds"] = typical["floor_odds"] * pt.exp(sd["floor_odds"] * floor_offset)
    if _has("number"):
        dims = ("program", "number")
        each["slope"] = pm.StudentT(
            "program_slope", PROGRAM_NU, mu=typical["slope"], sigma=sd["slope"], dims=dims
        )
        bend_offset = pm.StudentT("bend_offset", PROGRAM_NU, dims=dims)
        each["bend"] = typical["bend"] + sd["bend"] * bend_offset
    return each


def _curve(parameters: dict[str, Tensor], points: Points, ranges: Ranges) -> Tensor:
    """log(floor + (1 − floor) · Π factor(u) / factor(centre)) at each point.

    sinh(`slope`) is the slope of the whole time when one number moves alone. A factor's
    `elasticity` is the slope of the part above the floor, and follows from it. The floor then
    decides only how the numbers combine.
    """
    model = pm.modelcontext(None)
    if not _has("number"):
        return pt.zeros(model.dim_lengths["point"])
    log_ratio = pm.Data("log_ratio", ranges.inputs(points.x).log_ratio, dims=("point", "number"))
    centre = pm.Data("centre", ranges.centre_ratio[:-1], dims=("program", "number"))
    span = pm.Data("span", ranges.span[:-1], dims=("program", "number"))

    whole_slope = pt.sinh(parameters["slope"])  # much the same, but with room for very steep ones
    # The sign is smoothed for the sampler, and kept off 0, where a factor would be 0 / 0.
    sign = pt.tanh(whole_slope / SIGN_WIDTH) + 1e-9
    limit = MAX_LOG_RATIO / span  # keeps the wildest draws of the prior from overflowing
    exponent = pt.clip(sign * (1 + parameters["bend"]), -limit, limit)
    change = pt.exp(pt.clip(whole_slope, -limit, limit) * span)

    def between(at_smallest: Tensor, at_largest: Tensor, log_u: Tensor, of: Any = ...) -> Tensor:
        """a + b · u^exponent, through these values at the ends of the programs' ranges."""
        share = pt.expm1(exponent[of] * log_u) / pt.expm1(exponent * span)[of]
        return (1 - share) * at_smallest + share * at_largest

    at_smallest = 1 / between(1, change, centre)
    at_largest = at_smallest * change
    shortest = pt.concatenate([at_smallest, at_largest, pt.ones((span.shape[0], 1))], 1).min(axis=1)
    odds = parameters["floor_odds"] * pm.Data("has_floor", float(len(model.coords["number"]) > 1))
    floor = odds / (1 + odds) * shortest
    low, high = ((end - floor[:, None]) / (1 - floor[:, None]) for end in (at_smallest, at_largest))

    shape = {"elasticity": pt.log(high / low) / span, "exponent": exponent, "floor": floor}
    for name, value in shape.items():
        dims = ("program", "number")[: value.ndim]
        if points.space.by:
            pm.Deterministic(f"program_{name}", value, dims=dims)
        else:
            pm.Deterministic(name, value[0], dims=dims[1:])
    program = model["program_of_point"]
    work = pt.exp(pt.log(between(low[program], high[program], log_ratio, program)).sum(axis=1))
    return pt.log(floor[program] + (1 - floor[program]) * work)


def _shared_effects(points: Points, priors: RunPriors) -> Tensor:
    """The effects that all programs share, such as a machine's speed.

    They are centred over the points, which leaves the programs' levels alone.
    """
    space = points.space
    axes = np.flatnonzero(space.is_category & ~space.is_program)
    first = np.cumsum([0, *(len(space.axes[axis].levels) for axis in axes)])[:-1]
    category = pm.Data("category_of_point", points.x[:, axes].astype(int) + first)
    sd = prior("effect_sd", priors.category_sd)
    total = pm.Normal("effect", 0, sd, dims="category")[category].sum(axis=1)
    return total - total.mean()


def _covariance(
    x: Floats, points: Points, member: Tensor, parameters: dict[str, Tensor], priors: RunPriors
) -> Tensor:
    """A Matérn 3/2 GP and the categories' effects, between the members of each block:

    amplitude² · (1 + r) · exp(−r) + category_sd² · (the number of categories that both share)
    r² = 3 · Σ squared_gap / length_scale², over the settings
    length_scale = typical_length · exp(length_spread · length_offset)
    """
    is_category = points.space.is_category[~points.space.is_program]
    pairs = ("block", "member", "other_member")
    gaps = np.stack([squared_gaps(block, block, is_category) for block in x])
    shared = pm.Data("shared_categories", (gaps[..., is_category] == 0).sum(axis=-1), dims=pairs)
    typical, r = prior("typical_length", priors.length_scale), 0.0
    if _has("setting"):
        if isinstance(priors.length_spread, float):
            spread = pt.constant(priors.length_spread, "length_spread: value", dtype="float64")
        else:
            spread = prior("length_spread", priors.length_spread)
        offset = pm.Normal("length_offset", dims="setting")
        length = pm.Deterministic("length_scale", typical * pt.exp(spread * offset), dims="setting")
        gap = pm.Data("squared_gap", gaps, dims=(*pairs, "setting"))
        # The root has no gradient at 0.
        r = pt.sqrt(pt.tensordot(gap, 3 / length**2, axes=1) + 1e-12)
    amplitude, category_sd = parameters["amplitude"], parameters["category_sd"]
    if points.space.by:  # a block's members are of one program
        amplitude, category_sd = (sd[member[:, 0], None, None] for sd in (amplitude, category_sd))
    return amplitude**2 * (1 + r) * pt.exp(-r) + category_sd**2 * shared


def _noise(points: Points, curve: Tensor, parameters: dict[str, Tensor]) -> Tensor:
    """The variance that noise gives each point's mean: v / n for a point of n runs.

        v = (MIN_NOISE² + noise² + short_noise² / exp(curve)) · noise_factor

    An inverse Gamma factor with a mean of 1 makes the noise a Student t. The sample variance of
    the runs is independent of their mean, and is observed too:

        repeat_variance ~ v · χ²(n − 1) / (n − 1)
    """
    factor = pm.InverseGamma("noise_factor", NOISE_NU / 2, NOISE_NU / 2 - 1, dims="point")
    usual = MIN_NOISE**2 + parameters["noise"] ** 2 + parameters["short_noise"] ** 2 / pt.exp(curve)
    index = pm.Data("factor_index", points.factor_index, dims="point")
    v = usual * pt.where(index < 0, 1, factor[index])
    count = pm.Data("runs", points.count, dims="point")
    if _has("repeated_point"):
        repeated = np.flatnonzero(points.count > 1)
        variance = np.maximum(points.squares[repeated] / (points.count[repeated] - 1), MIN_VARIANCE)
        data = pm.Data("measured_variance", variance, dims="repeated_point")
        at = pm.Data("point_of_repeats", repeated, dims="repeated_point")
        shape = (count[at] - 1) / 2
        pm.Gamma("repeat_variance", shape, shape / v[at], observed=data, dims="repeated_point")
    return v / count
