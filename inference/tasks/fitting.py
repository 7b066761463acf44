"""From draws of the task model, in either form, to the groups that a fit stores.

`recover_marginals` draws what the marginal form integrates out, so that the posterior holds the
variables of both forms. `forecast_groups` are all that a forecast reads, and the other groups serve
the checks, the report and ArviZ.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from forerun.data.arrays import Floats
from forerun.data.tasks.load import has_timeline
from forerun.data.tasks.noise import STALL_SHAPE
from forerun.data.tasks.parts import PARTS, UNLABELLED, Part, gaps
from forerun.data.tasks.reader import SETTINGS, Trace
from forerun.inference.fits.draws import as_nuisance, by_chain, flatten, select, thin
from forerun.inference.fits.record import Record
from forerun.inference.parallel import batches
from forerun.inference.sampling import predictive
from forerun.inference.sampling.nuts import Sampled, sample_stats
from forerun.inference.sampling.predictive import evaluate
from forerun.inference.seeds import stream
from forerun.inference.tasks.events import (
    PHASE_NAMES,
    EventModel,
    phase_of,
    store_events,
    with_label_before,
)
from forerun.inference.tasks.posterior import coefficients, parameters
from forerun.models import kernels
from forerun.models.priors import recorded
from forerun.models.tasks import marginal, terms
from forerun.models.tasks.marginal import READS, NormalFactor
from forerun.models.tasks.model import CLUSTER_PARTS, explicit_model, marginal_model, new_seconds
from forerun.models.tasks.observations import TaskObservations
from forerun.models.tasks.priors import term_means, term_sds

FAMILY = "tasks"
# The top-level variables, whose priors depend on no others, and those derived from them.
TOP_LEVEL = (
    *("shape", "contention", "scatter", "misfit_share", "disturbance", "r", "miss"),
    *("stall", "stall_delay", "core_sharing", "colocation"),
    *("cluster_amplitude", "compute_amplitude", "coefficient"),
)
DERIVED = ("run_sd", "setting_sd", "amplitude", "length_scale", "knot")
NUISANCE = (
    *("disturbed", "cluster_gp", "compute_gp", "setting_effect", "run_effect"),
    *("run_rate", "slope", "read_noise"),
)
# These would fill the file once `run_rate` has more than MAX_EFFECT_VALUES values.
LEFT_OUT_IF_LONG = ("setting_effect", "run_effect", "run_rate", "read_noise")
# Caps on the groups that are not the posterior, however long the trace and the chains are.
MAX_EFFECT_DRAWS, MAX_EFFECT_VALUES = 2_000, 3_000_000
MAX_LOCALITY_DRAWS, MAX_LOCALITY_VALUES = 100, 10_000_000
LOCALITY_BATCH = 10_000  # reads, in whole tasks
EVENTS_OF_PHASE = 100
SPREAD_PRIOR_TASKS = 4  # the prior on `task_spread` is worth this many tasks with a spread of 1
TAIL_POWER = 0.85  # `IdleSlotSpeedup.power`, as chosen on the measured clusters
LAYERS = ("run", "setting", "node")


class TaskGraphs(NamedTuple):
    """The graph that was sampled, which a user may have changed, and the builder's two forms."""

    sampled: pm.Model
    explicit: pm.Model
    marginal: pm.Model

    @classmethod
    def of(cls, observed: TaskObservations, sampled: pm.Model) -> "TaskGraphs":
        return cls(sampled, explicit_model(observed), marginal_model(observed))


def task_record(
    trace: Trace,
    observed: Mapping[str, TaskObservations],
    sampled: Sampled,
    settings: Mapping[str, Any],
    seed: int,
) -> Record:
    """The record of each machine type's model."""
    notes = [
        f"{name}: {note}" if len(observed) > 1 else note
        for name, observations in observed.items()
        for note in gaps(observations.events)
    ]
    idatas = {}
    for name, observations in observed.items():
        model, draws = sampled[name]
        with threadpool_limits(1):  # BLAS threads are slower on matrices this small
            idatas[name] = _tree(
                observations, TaskGraphs.of(observations, model), draws, stream(seed, name)
            )
    priors = {name: recorded(observations.priors) for name, observations in observed.items()}
    return Record(
        family=FAMILY,
        idatas=idatas,
        settings={**settings, "priors": priors},
        seed=seed,
        sources=trace.sources,
        notes=(*trace.notes, *notes),
    )


def _tree(
    observed: TaskObservations, graphs: TaskGraphs, draws: xr.DataTree, rng: np.random.Generator
) -> xr.DataTree:
    """All the groups of one machine type's fit."""
    groups = forecast_groups(observed, graphs, draws, rng)
    posterior = groups["posterior"]
    events = _event_model(observed, posterior)
    if (stats := sample_stats(draws)) is not None:
        groups["sample_stats"] = stats
    groups["log_prior"] = _log_prior(graphs, posterior)
    groups |= _subsample_groups(observed, graphs, posterior, events, rng)
    groups["locality"] = _locality(observed, posterior, events, rng)
    groups["events"] = store_events(observed.events)
    if posterior["run_rate"].size > MAX_EFFECT_VALUES:
        groups["posterior"] = posterior.drop_vars(LEFT_OUT_IF_LONG, errors="ignore")
    return xr.DataTree.from_dict(groups)


def forecast_groups(
    observed: TaskObservations, graphs: TaskGraphs, draws: xr.DataTree, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """The groups `posterior`, `effects` and `constant_data`, from draws of the sampled graph."""
    sampled, explicit, pooled = graphs
    posterior = draws["posterior"].to_dataset().drop_vars(["local", "read"], errors="ignore")
    if "pool_statistics" in sampled.named_vars:
        recovered = recover_marginals(observed, pooled, posterior, rng)
        knot_probability = recovered["knot_probability"].rename(possible_knot="knot")
        knot_probability["knot"] = observed.knots
        posterior.update(recovered.drop_vars("knot_probability"))
        posterior.update(
            predictive.evaluate(explicit, {"run_rate": explicit["run_rate"]}, posterior)
        )
    else:
        drawn = flatten(posterior["knot"]).astype(np.int64)
        knots = np.union1d(observed.knots, drawn)
        knot_probability = xr.DataArray((drawn[:, None] == knots).mean(axis=0), {"knot": knots})
        slope = by_chain(posterior, coefficients(posterior, terms.SLOPES), "slope_term")
        posterior["slope"] = slope.assign_coords(slope_term=list(pooled.coords["slope_term"]))

    spread = _task_spread(observed, _event_model(observed, posterior), rng)
    posterior["task_spread"] = by_chain(posterior, spread)
    nuisance = {name: as_nuisance(posterior[name]) for name in NUISANCE if name in posterior}
    constants = _constants(observed, knot_probability)
    return {
        "posterior": posterior.assign(nuisance),
        "effects": _effects(observed, posterior),
        "constant_data": constants.merge(predictive.constant_data(explicit)),
    }


def recover_marginals(
    observed: TaskObservations, model: pm.Model, sampled: xr.Dataset, rng: np.random.Generator
) -> xr.Dataset:
    """Draw the integrated-out variables from their exact conditional, once for each sampled draw.

    `knot_probability` is the mean over the draws of the knot's conditional distribution.
    """
    layers = marginal.layers_of(model["events"])
    _, gamma = marginal.run_factors(model["pool_statistics"], layers)
    factors, _ = marginal.upward_pass(gamma, layers)
    tensors = {f"{name}_factor": pt.stack(e) for name, e in zip(LAYERS, factors, strict=True)}
    values = evaluate(
        model, tensors | {"scaled_sd": layers.run_sd}, sampled, inputs=model.deterministics
    )
    given = {str(name): flatten(array) for name, array in sampled.merge(values).items()}
    found = [_recover_part(observed, part, given, rng) for part in Part]

    def stacked(name: str, parts: list[Part], *dims: str) -> xr.DataArray:
        return by_chain(sampled, np.stack([found[part][name] for part in parts], axis=1), *dims)

    coefficient = np.empty((len(given["slope"]), len(terms.ALL)))
    coefficient[:, terms.positions(terms.SLOPES)] = given["slope"]
    coefficient[:, terms.positions(terms.TREND)] = term_means(
        observed.priors, terms.TREND
    ) + term_sds(observed.priors, terms.TREND) * np.hstack([part["weights"] for part in found])
    writes = found[Part.write]
    recovered = xr.Dataset(
        {
            "knot": by_chain(sampled, observed.knots[writes["knot"].astype(int)]),
            "coefficient": by_chain(sampled, coefficient, "term"),
            "cluster_gp": stacked("gp", CLUSTER_PARTS, "cluster_part", "cluster_node"),
            "compute_gp": by_chain(sampled, found[Part.compute]["gp"], "compute_node"),
            "setting_effect": stacked("setting_effect", list(Part), "part", "setting"),
            "run_effect": stacked("run_effect", list(Part), "part", "run"),
            "knot_probability": ("possible_knot", writes["knot_probability"].mean(axis=0)),
        },
        {
            "term": [term.name for term in terms.ALL],
            "part": list(PARTS),
            "cluster_part": [part.name for part in CLUSTER_PARTS],
        },
    )
    numbered = ("cluster_node", "compute_node", "setting", "run")
    return recovered.assign_coords({dim: np.arange(recovered.sizes[dim]) for dim in numbered})


def _recover_part(
    observed: TaskObservations, part: Part, given: dict[str, Floats], rng: np.random.Generator
) -> dict[str, Floats]:
    """One part's layers, from the top down. `weights` are its coefficients, standardised."""
    runs, settings, nodes = (
        NormalFactor(*given[f"{name}_factor"][:, :, part].swapaxes(0, 1)) for name in LAYERS
    )
    inputs, amplitude = observed.nodes[part], given["amplitude"][:, part, None, None]
    nodes = NormalFactor(*(values[:, : len(inputs)] for values in nodes))
    r = given["r"] if part == Part.compute else terms.CLUSTER_R
    gp_basis = amplitude * np.linalg.cholesky(kernels.correlation(inputs, r))
    knots = observed.knots if part == Part.write else observed.knots[:1]
    trends = np.array([observed.trend_basis(part, knot) for knot in knots])
    gp_covariance = gp_basis @ gp_basis.mT
    marginals, inverses = marginal.integrate(
        np, (trends @ trends.mT)[:, None] + gp_covariance, nodes
    )
    probability = softmax(marginals.T, axis=1)
    knot = rng.multinomial(1, probability).argmax(axis=1)

    basis = np.concatenate([trends[knot], gp_basis], axis=-1)
    size = runs.estimate.shape[1] + settings.estimate.shape[1] + sum(basis.shape[1:])
    noise = rng.standard_normal((len(knot), size))
    if part in READS and observed.has_unlabelled:
        noise = given["read_noise"][:, part]
    run_noise, setting_noise, *noises = marginal.split_noise(noise, runs, settings, nodes)
    weights = marginal.draw_weights(basis, inverses[knot, np.arange(len(knot))], nodes, *noises)
    node = np.matvec(basis, weights)

    at_setting = node[:, observed.node_of_setting[part]]
    sd = given["setting_sd"][:, part, None]
    setting = marginal.draw_children(at_setting, sd, settings, setting_noise)
    at_run = setting[:, observed.runs["setting"]]
    run = marginal.draw_children(at_run, given["scaled_sd"][:, part], runs, run_noise)
    return {
        "knot_probability": probability,
        "knot": knot,
        "weights": weights[:, : sum(term.part == part for term in terms.TREND)],
        "gp": np.matvec(gp_basis, weights[:, terms.MAX_TREND_TERMS :]),
        "setting_effect": setting - at_setting,
        "run_effect": run - at_run,
    }


def _event_model(observed: TaskObservations, posterior: xr.Dataset) -> EventModel:
    run_rate, runs = flatten(posterior["run_rate"]), observed.runs[list(SETTINGS)]
    return EventModel(parameters(posterior, STALL_SHAPE), run_rate, runs, observed.centre)


def _task_spread(observed: TaskObservations, events: EventModel, rng: np.random.Generator) -> Any:
    """How much more whole tasks vary than independent events would make them.

    A brief disturbance slows consecutive events, so the ratio is usually above 1. It is drawn from
    its conjugate posterior given the tasks' residuals, and does not feed back into the rest.
    """
    tasks = events.thinned(10).task_moments(observed.events)
    squares = ((tasks["seconds"] - tasks["mean"]) ** 2 / tasks["variance"]).sum()
    nu = SPREAD_PRIOR_TASKS + len(tasks) - len(observed.runs) / 2  # less the run effects' df
    return np.sqrt((SPREAD_PRIOR_TASKS + squares) / rng.chisquare(nu, len(events.run_rate)))


def _log_prior(graphs: TaskGraphs, posterior: xr.Dataset) -> xr.Dataset:
    """The log prior of the top-level variables alone, which is what power-scaling perturbs."""
    sampled, explicit, _ = graphs
    free = [variable.name for variable in sampled.free_RVs if variable.name in TOP_LEVEL]
    density = predictive.log_densities(sampled, free, posterior)
    if "coefficient" not in sampled.named_vars:
        density.update(predictive.log_densities(explicit, ["coefficient"], posterior))
    return density


def _subsample_groups(
    observed: TaskObservations,
    graphs: TaskGraphs,
    posterior: xr.Dataset,
    events: EventModel,
    rng: np.random.Generator,
) -> dict[str, xr.Dataset]:
    """The prior, and ArviZ's groups for a subsample of events that depends only on the trace."""
    phases = phase_of(observed.events)
    of_phase = [np.flatnonzero(phases == phase) for phase in PHASE_NAMES]
    rows = np.concatenate([r[predictive.subsample(len(r), EVENTS_OF_PHASE)] for r in of_phase])
    kept = with_label_before(observed.events).iloc[rows]
    # Without their labels and their neighbours, the reads' localities are drawn anew, one by one.
    unlabelled = kept.assign(
        part=kept["part"].mask(kept["phase"] == "read", UNLABELLED), position=0
    )
    model = explicit_model(replace(observed, events=unlabelled))

    # The priors that were sampled may not be the builder's, so theirs are drawn first.
    sampled, names = graphs.sampled, [*TOP_LEVEL, *DERIVED]
    prior = predictive.prior_draws(sampled, [n for n in names if n in sampled.named_vars], rng)
    seconds = {"seconds": new_seconds(model)}
    rest = {name: model[name] for name in names if name not in prior} | seconds
    prior.update(predictive.evaluate(model, rest, prior, rng, inputs=model.deterministics))
    replicated = predictive.evaluate(model, seconds, posterior, rng, inputs=model.deterministics)
    log_likelihood = predictive.with_remainder(
        by_chain(posterior, events.log_likelihood(kept), "event"),
        _total_log_likelihood(observed, graphs.marginal, posterior),
        len(observed.events),
    )

    def group(array: xr.DataArray) -> xr.Dataset:
        values = array.astype(np.float32).drop_vars("event", errors="ignore")
        return xr.Dataset(
            {"log_seconds": values}, {"event": rows, "phase": ("event", phases[rows])}
        )

    def logged(seconds: xr.DataArray) -> xr.Dataset:
        return group(xr.ufuncs.log(seconds.clip(np.finfo(float).tiny)))

    return {
        "prior": prior[names],
        "prior_predictive": logged(prior["seconds"]),
        "posterior_predictive": logged(replicated["seconds"]),
        "observed_data": logged(xr.DataArray(kept["seconds"].to_numpy(), dims="event")),
        "log_likelihood": group(log_likelihood),
    }


def _total_log_likelihood(
    observed: TaskObservations, pooled: pm.Model, posterior: xr.Dataset
) -> xr.DataArray:
    """The log likelihood of all the events and labels, given each draw's run rates."""
    run_rate = pt.dmatrix("run_rate")
    total = marginal.log_likelihood(
        pooled["pool_statistics"],
        marginal.layers_of(pooled["events"]),
        run_rate - pooled["prior_level"][:, None],
        mixture=observed.has_unlabelled,
    )
    total += pm.logp(pooled["local_reads"], pooled["local_counts"], warn_rvs=False).sum()
    return predictive.evaluate(pooled, {"total": total}, posterior, inputs=[run_rate])["total"]


def _effects(observed: TaskObservations, posterior: xr.Dataset) -> xr.Dataset:
    """The GP values, setting effects and run rates that forecasts read, for thinned draws."""
    nodes = max(map(len, observed.nodes))
    size = len(Part) * (nodes + posterior.sizes["setting"] + posterior.sizes["run"])
    kept, _ = thin(posterior, min(MAX_EFFECT_DRAWS, max(400, MAX_EFFECT_VALUES // size)))
    cluster, compute = flatten(kept["cluster_gp"]), flatten(kept["compute_gp"])
    surface = np.zeros((len(compute), len(Part), nodes))
    surface[:, CLUSTER_PARTS, : cluster.shape[-1]] = cluster
    surface[:, Part.compute, : compute.shape[-1]] = compute
    effects = kept[["setting_effect", "run_rate"]].assign(
        surface=by_chain(kept, surface, "part", "node"),
        run_scale=np.exp(terms.log_run_scale(kept["disturbance"] * kept["disturbed"])),
    )
    return effects.astype(np.float32).drop_attrs()


def _locality(
    observed: TaskObservations, posterior: xr.Dataset, events: EventModel, rng: np.random.Generator
) -> xr.Dataset:
    """Thinned draws of each read's locality, and its posterior probability of being local."""
    reads = observed.events[observed.events["phase"] == "read"]
    kept, rows = thin(posterior, min(MAX_LOCALITY_DRAWS, MAX_LOCALITY_VALUES // len(reads)))
    events = replace(
        events, parameters=select(events.parameters, rows), run_rate=events.run_rate[rows]
    )
    p_local = reads["local"].to_numpy(np.float32, copy=True)
    local = np.tile(p_local == 1, (len(rows), 1)).astype(np.int8)
    task = reads["task"].to_numpy()
    open_tasks = np.unique(task[np.isnan(p_local)])
    for batch in batches(len(open_tasks), LOCALITY_BATCH * len(np.unique(task)) // len(task) + 1):
        chosen = np.isin(task, open_tasks[batch])
        probability, local[:, chosen] = events.locality(reads[chosen], rng)
        p_local[chosen] = probability.mean(axis=0)
    return xr.Dataset({"local": by_chain(kept, local, "read"), "p_local": ("read", p_local)})


def _constants(observed: TaskObservations, knot_probability: xr.DataArray) -> xr.Dataset:
    """The constants that forecasts need, stored so that a fit never depends on the code's."""
    runs = observed.runs
    # A part with fewer nodes than another is padded with nodes that are far from any setting.
    nodes = np.zeros((len(Part), max(map(len, observed.nodes)), len(terms.COMPUTE_INPUTS)))
    nodes[:, :, 0] = 1e3 * np.arange(1, nodes.shape[1] + 1)
    for part, inputs in zip(Part, observed.nodes, strict=True):
        nodes[part, : len(inputs), : inputs.shape[1]] = inputs
    return xr.Dataset(
        {
            "run_settings": (("run", "name"), runs[list(SETTINGS)].to_numpy()),
            "setting_of_run": ("run", runs["setting"].to_numpy(np.int32)),  # as `pm.Data` is
            "centre": ("name", [observed.centre[name] for name in SETTINGS]),
            "nodes": (("part", "node", "input"), nodes),
            "cluster_r": ("cluster_input", terms.CLUSTER_R),
            "jitter": kernels.JITTER,
            "max_run_scale": terms.MAX_RUN_SCALE,
            "knot_probability": knot_probability,
            "load_measured": bool(observed.events["busy"].notna().any()),
            "load_by_resource": has_timeline(observed.events),
            "tail_power": TAIL_POWER,
            "stall_shape": ("part", STALL_SHAPE),
        },
        coords={
            "name": list(SETTINGS),
            "part": list(PARTS),
            "cluster_input": list(terms.CLUSTER_INPUTS),
        },
    )
