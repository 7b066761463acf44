"""The joint model of a task's reads, writes, compute and initialisation, as PyMC graphs.

For each part, with θ the log rate of a run:

    seconds ~ a mixture of two Gammas, for usual events and for stalls (see `data/tasks/noise.py`)
    mean    = volume · exp(θ + slopes · x) · (1 + contention · load)
    θ       = trend(setting, knot) + GP(setting) + setting_effect + run_effect
    setting_effect ~ Normal(0, setting_sd)
    run_effect     ~ Normal(0, run_sd · run_scale), with one heavy-tailed scale for each run
    local   ~ Bernoulli(min(1, γ/N) · (1 − miss)), which says which part a read belongs to,
              or else, with probability `colocation`, the same as for the task's read before
    knot    ~ Uniform{γ+1, …, 2γ}, where the trend of writes bends

N is the number of machines and γ the replication. `data/tasks/load.py` defines the load, and that
of compute is multiplied by N^core_sharing. A GP's kernel is amplitude² · exp(−Σ r_d Δ_d²).
`explicit_model` states these equations as they stand. `marginal_model` is the same model in a form
that NUTS samples well. `terms.py` lists the regressors of the trends and slopes.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from forerun.data.tasks.noise import STALL_SHAPE, EventNoise
from forerun.data.tasks.parts import PARTS, Part
from forerun.models import kernels
from forerun.models.priors import Distribution, Tensor, prior
from forerun.models.tasks import locality, terms
from forerun.models.tasks.distribution import read_localities
from forerun.models.tasks.marginal import KNOTLESS, READS, Layers, pooled_events
from forerun.models.tasks.observations import (
    TaskObservations,
    labelled_counts,
    slope_design,
    unlabelled_pairs,
)
from forerun.models.tasks.priors import TaskPriors, term_means, term_sds

CLUSTER_PARTS: list[Part] = [part for part in Part if part != Part.compute]


def explicit_model(observed: TaskObservations) -> pm.Model:
    """Every unknown is a random variable, and every event is observed."""
    events, runs, priors = observed.events, observed.runs, observed.priors
    is_read = (events["phase"] == "read").to_numpy()
    setting_of_run = runs["setting"].to_numpy()
    node_of_run = observed.node_of_setting[:, setting_of_run]
    coords = _coords(observed) | {
        "term": [term.name for term in terms.ALL],
        "trend_term": [term.name for term in terms.TREND],
        "knot_value": range(observed.knots[-1] + 1),
        "cluster_input": terms.CLUSTER_INPUTS,
        "event": range(len(events)),
        "read": range(is_read.sum()),
    }
    with pm.Model(coords=coords) as model:
        _hyperparameters(priors)
        coefficient = prior("coefficient", _coefficient_prior(priors, terms.ALL), "term")
        is_knot = np.isin(np.arange(observed.knots[-1] + 1), observed.knots)
        knot = pm.Categorical("knot", is_knot / is_knot.sum())

        inputs = _data("cluster_inputs", observed.nodes[Part.write], "cluster_node cluster_input")
        amplitude = model["amplitude"][CLUSTER_PARTS, None, None]
        covariance = amplitude**2 * _correlation(inputs, terms.CLUSTER_R)
        # Unlike a Cholesky factor, an eigendecomposition lets `pm.do` set an amplitude to 0.
        gaussian_process = partial(pm.MvNormal, mu=0, method="eigh")
        cluster_gp = gaussian_process(
            "cluster_gp", cov=covariance, dims=("cluster_part", "cluster_node")
        )
        compute_gp = gaussian_process(
            "compute_gp", cov=_compute_covariance(model, observed), dims="compute_node"
        )
        setting_effect = pm.Normal(
            "setting_effect", 0, model["setting_sd"][:, None], dims=("part", "setting")
        )
        run_effect = pm.Normal("run_effect", 0, _run_sd(model), dims=("part", "run"))

        designs = _data(
            "trend_design", observed.trend_design[:, setting_of_run], "knot_value run trend_term"
        )
        design = designs[knot[None]][0]  # PyTensor cannot vectorise a scalar index
        node = _data("node_of_run", node_of_run, "part run")
        gp = [*(cluster_gp[i][node[part]] for i, part in enumerate(CLUSTER_PARTS))]
        gp.insert(Part.compute, compute_gp[node[Part.compute]])
        run_rate = pm.Deterministic(
            "run_rate",
            _sum_by_part(coefficient[terms.positions(terms.TREND)], design, terms.TREND)
            + pt.stack(gp)
            + setting_effect[:, _data("setting_of_run", setting_of_run, "run")]
            + run_effect,
            dims=("part", "run"),
        )

        run = _data("event_run", events["run"], "event")
        read = _data("read_event", np.flatnonzero(is_read), "read")
        local = read_localities(
            _p_local(model, observed)[run[read]], model["colocation"], events[is_read]
        )
        part = _data("event_part", events["part"].mask(is_read, Part.local_read), "event")
        part = part[read].set(pt.where(local, Part.local_read, Part.remote_read))
        log_mean = run_rate[part, run] + _log_scale(
            model,
            coefficient[terms.positions(terms.SLOPES)],
            part,
            _data("slope_design", slope_design(events, runs, observed.centre), "event slope_term"),
            _load(model, events, "event"),
        )
        mean = _data("volume", events["volume"], "event") * pt.exp(log_mean)
        usual, stalled = _noise(model).components()
        pm.Mixture(
            "seconds",
            pt.stack([usual.weight[part], stalled.weight[part]], axis=-1),
            [
                pm.Gamma.dist(kind.shape[part], (kind.shape / kind.mean)[part] / mean)
                for kind in (usual, stalled)
            ],
            observed=events["seconds"],
            dims="event",
        )
    return model


def new_seconds(explicit: pm.Model) -> Tensor:
    """The explicit form's `seconds` as plain random variables, which PyTensor can vectorise."""
    _, weights, usual, stalled = explicit["seconds"].owner.inputs
    return pt.where(pm.Bernoulli.dist(weights[:, 1]), stalled, usual)


def marginal_model(observed: TaskObservations) -> pm.Model:
    """The trends, GPs and effects are integrated out, and the knot and `local` are summed out.

    What is observed is the mean rate and mean log rate of each pool of like events, and the count
    of local reads among each run's labelled ones, by the locality of the read before.
    """
    priors, cells, pools = observed.priors, observed.cells, observed.pools
    pairs = unlabelled_pairs(observed)
    kinds = ["local_cell", "remote_cell"] if observed.has_unlabelled else ["local_cell"]
    # A regression is a part at a knot. Its basis has the trend's columns, and then the GP's.
    regressions = [(part, observed.knots[0]) for part in KNOTLESS]
    regressions += [(Part.write, knot) for knot in observed.knots]
    factor = np.linalg.cholesky(kernels.correlation(observed.nodes[Part.write], terms.CLUSTER_R))
    basis = np.array([np.hstack([observed.trend_basis(*pair), factor]) for pair in regressions])
    coords = _coords(observed) | {
        "cell": range(len(cells)),
        "pool": range(len(pools)),
        "statistic": ["rate", "log_rate"],
        "kind": kinds,
        "read_before": ["remote", "local", "unknown"],
        "read_of_pair": ["first", "second"],
        "pair": range(len(pairs)),
        "regression": range(len(regressions)),
        "weight": range(basis.shape[2]),
        "other_node": range(len(observed.nodes[Part.compute])),
    }
    with pm.Model(coords=coords) as model:
        _hyperparameters(priors)
        slope = prior("slope", _coefficient_prior(priors, terms.SLOPES), "slope_term")
        p_local = _p_local(model, observed)
        labelled, local = labelled_counts(observed)
        before = pt.stack([pt.zeros_like(p_local), pt.ones_like(p_local), p_local])
        pm.Binomial(
            "local_reads",
            _data("labelled_reads", labelled, "read_before run"),
            locality.chance_after(before, p_local, model["colocation"]),
            observed=_data("local_counts", local, "read_before run"),
            dims=("read_before", "run"),
        )

        part = _data("regression_part", [part for part, _ in regressions], "regression")
        is_gp = pt.arange(model.dim_lengths["weight"]) >= terms.MAX_TREND_TERMS
        cluster_basis = _data("cluster_basis", basis, "regression cluster_node weight") * pt.where(
            is_gp, model["amplitude"][part, None, None], 1
        )
        trend = observed.trend_basis(Part.compute, observed.knots[0])
        trend = _data("compute_trend_covariance", trend @ trend.T, "compute_node other_node")

        cell_part = _data("cell_part", cells["part"], "cell")
        design = slope_design(cells, observed.runs, observed.centre)
        level = _data("prior_level", np.log([priors.rate[name] for name in PARTS]), "part")
        log_scale = level[cell_part] + _log_scale(
            model,
            slope,
            cell_part,
            _data("slope_design", design, "cell slope_term"),
            _load(model, cells, "cell"),
        )
        read_noise = pt.zeros((len(READS), 0))
        if observed.has_unlabelled:
            effects = sum(len(coords[dim]) for dim in ("run", "setting", "cluster_node", "weight"))
            model.add_coords({"read_part": PARTS[: len(READS)], "read_effect": range(effects)})
            read_noise = pm.Normal("read_noise", dims=("read_part", "read_effect"))
        shares = np.stack([pools["guess"], 1 - pools["guess"]])[: len(kinds)]
        layers = Layers(
            *_noise(model),
            log_scale=log_scale,
            p_local=p_local,
            colocation=model["colocation"],
            run_sd=_run_sd(model),
            setting_sd=model["setting_sd"],
            cluster_basis=cluster_basis,
            compute_covariance=trend + _compute_covariance(model, observed),
            read_noise=read_noise,
            pool_cell=_data("pool_cell", pools[kinds].T, "kind pool"),
            pool_count=_data("pool_count", shares * pools["count"].to_numpy(), "kind pool"),
            pool_stalls=_data("pool_stalls", pools["stall_guess"], "pool"),
            pair_guess=_data("pair_guess", pairs[coords["read_of_pair"]].T, "read_of_pair pair"),
            pair_count=_data("pair_count", pairs["count"], "pair"),
            pair_run=_data("pair_run", pairs["run"], "pair"),
            cell_part=cell_part,
            cell_run=_data("cell_run", cells["run"], "cell"),
            setting_of_run=_data("setting_of_run", observed.runs["setting"], "run"),
            node_of_setting=_data("node_of_setting", observed.node_of_setting, "part setting"),
            regression_part=part,
        )
        statistics = _data("pool_statistics", pools[coords["statistic"]], "pool statistic")
        pooled_events("events", layers, statistics, mixture=observed.has_unlabelled)
    return model


def _hyperparameters(priors: TaskPriors) -> None:
    """The variables that both forms have, apart from the coefficients."""
    prior("shape", priors.shape, "part")
    prior("stall", priors.stall, "part")
    prior("stall_delay", priors.stall_delay, "part")
    prior("contention", priors.contention, "part")
    prior("core_sharing", priors.core_sharing)
    prior("miss", priors.miss)
    prior("colocation", priors.colocation)

    # Without repeated settings only the sum of the two variances is identified, so the model is
    # parameterised by that sum and by one variance's share of it.
    scatter = prior("scatter", priors.scatter, "part")
    misfit_share = prior("misfit_share", priors.misfit_share, "part")
    pm.Deterministic("run_sd", scatter * pt.sqrt(1 - misfit_share), dims="part")
    pm.Deterministic("setting_sd", scatter * pt.sqrt(misfit_share), dims="part")
    # Heavy tails keep one disturbed run from bending the trends or widening every interval.
    prior("disturbance", priors.disturbance)
    pm.Normal("disturbed", dims="run")

    cluster = prior("cluster_amplitude", priors.amplitude, "cluster_part")
    compute = prior("compute_amplitude", priors.compute_amplitude)
    before, after = cluster[: Part.compute], cluster[Part.compute :]
    pm.Deterministic("amplitude", pt.concatenate([before, compute[None], after]), dims="part")
    r = prior("r", priors.r, "compute_input")
    pm.Deterministic("length_scale", (2 * r) ** -0.5, dims="compute_input")


def _coefficient_prior(priors: TaskPriors, chosen: tuple[terms.Term, ...]) -> Distribution:
    return Distribution(
        "Normal", {"mu": term_means(priors, chosen), "sigma": term_sds(priors, chosen)}
    )


def _run_sd(model: pm.Model) -> Tensor:
    """As part × run. A disturbed run is noisier in all its parts."""
    run_scale = pt.exp(terms.log_run_scale(model["disturbance"] * model["disturbed"]))
    return model["run_sd"][:, None] * run_scale


def _p_local(model: pm.Model, observed: TaskObservations) -> Tensor:
    """The chance that a read is local, in each run."""
    return _data("local_share", terms.local_share(observed.runs), "run") * (1 - model["miss"])


def _noise(model: pm.Model) -> EventNoise:
    """With one value for each part."""
    stall_shape = _data("stall_shape", STALL_SHAPE, "part")
    return EventNoise(model["shape"], model["stall"], model["stall_delay"], stall_shape)


def _load(model: pm.Model, rows: pd.DataFrame, dim: str) -> Tensor:
    pool = _data("core_pool", terms.core_pool(rows["part"], rows["machines"]), dim)
    return _data("load", rows["load"], dim) * pool ** model["core_sharing"]


def _log_scale(
    model: pm.Model, slope: Tensor, part: Tensor, design: Tensor, load: Tensor
) -> Tensor:
    """The log of the factor between each row's mean rate and its run's."""
    slopes = _sum_by_part(slope, design, terms.SLOPES)[part, pt.arange(part.shape[0])]
    return slopes + pt.log1p(model["contention"][part] * load)


def _sum_by_part(coefficients: Tensor, design: Tensor, chosen: tuple[terms.Term, ...]) -> Tensor:
    """Each part's sum over its terms, as part × row."""
    return (terms.part_indicators(chosen) * coefficients) @ design.T


def _compute_covariance(model: pm.Model, observed: TaskObservations) -> Tensor:
    inputs = _data("compute_inputs", observed.nodes[Part.compute], "compute_node compute_input")
    return model["amplitude"][Part.compute] ** 2 * _correlation(inputs, model["r"])


def _correlation(inputs: Tensor, r: Tensor) -> Tensor:
    """exp(−Σ r_d Δ_d²) among the nodes, with a little jitter."""
    distance = (kernels.squared_gaps(inputs, inputs) * r).sum(axis=-1)
    return pt.exp(-distance) + kernels.JITTER * pt.eye(inputs.shape[0])


def _coords(observed: TaskObservations) -> dict[str, Any]:
    return {
        "part": PARTS,
        "cluster_part": [part.name for part in CLUSTER_PARTS],
        "slope_term": [term.name for term in terms.SLOPES],
        "compute_input": terms.COMPUTE_INPUTS,
        "cluster_node": range(len(observed.nodes[Part.write])),
        "compute_node": range(len(observed.nodes[Part.compute])),
        "setting": range(observed.node_of_setting.shape[1]),
        "run": range(len(observed.runs)),
    }


def _data(name: str, values: Any, dims: str) -> Tensor:
    return pm.Data(name, np.asarray(values), dims=tuple(dims.split()))
