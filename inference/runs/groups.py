"""The groups that ArviZ expects beside a posterior. Forecasts need none of them."""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy import stats

from forerun.inference.fits.record import Record
from forerun.inference.fits.trees import draw_priors, log_priors
from forerun.inference.runs.review.left_out import log_density
from forerun.inference.runs.review.thinned import Thinned
from forerun.inference.runs.stored import stored_runs
from forerun.inference.seeds import stream
from forerun.models.priors import log_normal
from forerun.models.runs.points import collapse
from forerun.models.runs.priors import SLOPE_FREEDOM, RunPriors

MOST_POINTS = 200
MOST_DRAWS = 4_000
OBSERVED = "log_seconds"


def with_groups(record: Record) -> Record:
    priors = RunPriors(**record.settings["priors"])
    traces = {}
    for model, trace in record.traces.items():
        rng = stream(record.seed, "groups", model)
        groups = {name: node.to_dataset() for name, node in trace.children.items()}
        groups |= _prior_groups(groups["posterior"], priors, rng) | _point_groups(trace, rng)
        traces[model] = xr.DataTree.from_dict(groups)
    return replace(record, traces=traces)


def _prior_groups(
    posterior: xr.Dataset, priors: RunPriors, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    pairs = {
        name: getattr(priors, name) for name in ("noise", "amplitude", "floor_odds", "category_sd")
    }
    pairs["typical_length"] = priors.length_scale
    laws = {name: log_normal(pair) for name, pair in pairs.items()}
    if "slope" in posterior:
        laws["slope"] = stats.t(SLOPE_FREEDOM, scale=priors.slope)
    prior, density = draw_priors(laws, posterior, rng), log_priors(laws, posterior)
    if "length_scale" in posterior:
        # Each length scale is the typical one times a factor of its own.
        factor, typical = {"length_scale": log_normal((1, priors.length_spread))}, "typical_length"
        prior = prior.merge(draw_priors(factor, posterior, rng) * prior[typical])
        relative = posterior[["length_scale"]] / posterior[typical]
        density = density.merge(log_priors(factor, relative) - np.log(posterior[typical]))
    return {"prior": prior, "log_prior": density}


def _point_groups(trace: xr.DataTree, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    """The points are not independent, so each one's likelihood is its density given the others."""
    points = collapse(*stored_runs(trace))
    coords = {"point": np.arange(len(points.y))}
    about = {"repeats": points.count.astype(int), "timed_out": points.censored}
    groups = {
        "observed_data": xr.Dataset({OBSERVED: ("point", points.y + points.level)}, coords),
        "constant_data": xr.Dataset({name: ("point", v) for name, v in about.items()}, coords),
    }
    if len(points.y) > MOST_POINTS:
        return groups
    thinned = Thinned(trace, MOST_DRAWS)
    mean, variance = thinned.surface.left_out()
    for name, values in {
        "log_likelihood": log_density(thinned.surface, mean, variance),
        "posterior_predictive": rng.normal(mean, np.sqrt(variance)),
    }.items():
        groups[name] = xr.Dataset({OBSERVED: thinned.by_chain(values, "point")}, coords)
    return groups
