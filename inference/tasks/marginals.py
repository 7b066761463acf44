"""Recovering what the marginal task model integrates out, from its exact conditional."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy.special import softmax

from forerun.data.arrays import Floats
from forerun.data.tasks.parts import PARTS, Part
from forerun.inference.fits.trees import by_chain, flatten
from forerun.inference.sampling.predictive import evaluate
from forerun.models import kernels
from forerun.models.tasks import marginal, terms
from forerun.models.tasks.marginal import READS, Evidence
from forerun.models.tasks.model import CLUSTER_PARTS
from forerun.models.tasks.observations import Observations
from forerun.models.tasks.priors import term_means, term_sds

LAYERS = ("run", "setting", "node")


def recover_marginals(
    observed: Observations, model: pm.Model, sampled: xr.Dataset, rng: np.random.Generator
) -> xr.Dataset:
    """The explicit model's other variables, but for `local`, given each draw of the marginal one.

    `knot_probability` is the mean over the draws of the knot's conditional distribution.
    """
    layers = marginal.layers_of(model["events"])
    evidence, _ = marginal.pass_up(model["pool_statistics"], layers)
    tensors = {f"{name}_evidence": pt.stack(e) for name, e in zip(LAYERS, evidence, strict=True)}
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
    observed: Observations, part: Part, given: dict[str, Floats], rng: np.random.Generator
) -> dict[str, Floats]:
    """One part's layers, from the top down. `weights` are its coefficients, standardised."""
    runs, settings, nodes = (
        Evidence(*given[f"{name}_evidence"][:, :, part].swapaxes(0, 1)) for name in LAYERS
    )
    inputs, amplitude = observed.nodes[part], given["amplitude"][:, part, None, None]
    nodes = Evidence(*(values[:, : len(inputs)] for values in nodes))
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
