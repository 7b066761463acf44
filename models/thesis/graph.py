"""The thesis's likelihood under proper priors, as a PyMC graph."""

import pymc as pm
import pytensor.tensor as pt

from forerun.models.density import compiled_density
from forerun.models.tensors import log_normal, shared_values, sized
from forerun.models.thesis import terms
from forerun.models.thesis.likelihood import likelihood_data, log_likelihood
from forerun.models.thesis.standard import LEAST_VARIANCE, Standard
from forerun.models.thesis.start import read_start


def thesis_graph(standard: Standard) -> pm.Model:
    """With each part's rate in units of its typical one:

        local read   ~ Normal(β · [1, streamed], noise²)
        remote read  ~ Normal(β · [1, streamed, N], noise²)
        write        ~ Normal(β · [1, N, (N − knot)₊], noise²)
        compute      ~ Normal(β · [1, inputs] + amplitude · GP(inputs), noise²)
        local ~ Bernoulli(min(1, γ/N) · 0.99),  knot ~ Uniform{γ+1, …, 2γ}

    The GP's kernel is exp(−Σ r_d Δ_d²). Locality, the knot, and the β of writes and compute are
    summed or integrated out, and drawn back afterwards.
    """
    priors, (mode, root) = standard.priors, read_start(standard)
    coords = {
        "read_term": terms.names(*terms.READS),
        "read_kind": terms.READS,
        "other_part": terms.PARTS[2:],
        "compute_input": terms.INPUTS,
    }
    with pm.Model(coords=coords) as model:
        given = shared_values(
            "priors",
            noise=priors.noise,
            amplitude=priors.amplitude,
            r=priors.r,
            mode=mode,
            root=root,
        )
        # The step is only a change of variables: the prior is on where it lands.
        step = pm.Flat("read_step", shape=len(mode))
        reads = given["mode"] + (given["root"] * step).sum(axis=1)
        weight = pm.Deterministic("read_weight", reads[:-2], dims="read_term")
        read_noise = pm.Deterministic("read_noise", pt.exp(reads[-2:]), dims="read_kind")
        log_median, spread = pt.log(given["noise"][0]), given["noise"][1]
        off_median = (reads[-2:] - log_median) / spread
        pm.Potential("read_prior", -((weight**2).sum() + (off_median**2).sum()) / 2)

        other_noise = pm.LogNormal("other_noise", log_median, spread, **sized("other_part"))
        parameters = [
            weight,
            read_noise**2 + LEAST_VARIANCE,
            other_noise**2 + LEAST_VARIANCE,
            log_normal("amplitude", given) ** 2,
            log_normal("r", given, "compute_input"),
        ]
        data = likelihood_data(standard)
        pm.Potential("events", compiled_density(log_likelihood, parameters, data))
    return model
