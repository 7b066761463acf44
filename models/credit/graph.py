"""The multinomial logit Gaussian process, as a PyMC graph."""

from functools import reduce

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from forerun.data.arrays import Ints
from forerun.models.credit.basis import CONTRAST_NAMES, LOG_LENGTH_RANGE, Basis
from forerun.models.credit.likelihood import log_likelihood
from forerun.models.credit.priors import CreditPriors
from forerun.models.density import compiled_density
from forerun.models.tensors import beta, log_normal, shared_values, sized

ROW_INFORMATION = 0.2  # about what one person's band tells of a contrast


def credit_graph(basis: Basis, band: Ints, priors: CreditPriors) -> pm.Model:
    """P(band = j) = softmax(f · contrasts)_j, where f is a GP with covariance Kc ⊗ Kx.

        f       = intercept + B(log_length_scale) · weights · Lᵀ,   weights ~ Normal(0, 1)
        B Bᵀ    = Kx, the kernel over answers
        L Lᵀ    = Kc, from the amplitude, the second contrast's scale and their correlation

    The softmax sees only differences between bands, so f has two contrasts and not three parts.
    """
    nodes, people, rank = basis.training.shape
    design = np.ones((people, 1 + nodes * rank), np.float32)
    design[:, 1:] = basis.training.transpose(1, 0, 2).reshape(people, -1)

    with pm.Model(
        coords={"contrast": CONTRAST_NAMES, "direction": range(rank), "node": range(nodes)}
    ) as model:
        prior = shared_values(
            "priors",
            length_share=priors.length_scale,
            amplitude=priors.amplitude,
            second_scale=priors.second_scale,
            correlation_share=priors.correlation,
            intercept=priors.intercept_sd,
            log_information=np.log(ROW_INFORMATION * (basis.training**2).sum(axis=1) + 1e-3),
        )
        share = beta("length_share", prior)
        low, high = LOG_LENGTH_RANGE
        pm.Deterministic("log_length_scale", low + (high - low) * share)
        amplitude = log_normal("amplitude", prior)
        second = amplitude * log_normal("second_scale", prior)
        correlation = pm.Deterministic("correlation", 2 * beta("correlation_share", prior) - 1)
        intercept = pm.Normal("intercept", 0, prior["intercept"], **sized("contrast"))
        own_part = second * pt.sqrt(1 - correlation**2)
        # `Basis.node_weights`, by Horner's rule.
        at_nodes = reduce(lambda total, row: (2 * share - 1) * total + row, basis.lagrange[::-1])

        # The data pin amplitude · weight in the few directions that they inform well. Stretching
        # those by their expected precision leaves the model as it is, and frees the amplitude.
        information = pt.exp(at_nodes @ prior["log_information"])
        stretch = pt.sqrt(1 + pt.outer(pt.stack([amplitude, own_part]) ** 2, information))
        stretched = pm.Normal("stretched", 0, stretch, **sized("contrast", "direction"))
        weights = pm.Deterministic("weights", stretched / stretch, dims=("contrast", "direction"))

        ordinal = amplitude * weights[0]
        middle = second * correlation * weights[0] + own_part * weights[1]
        coefficients = [
            intercept[0], pt.outer(at_nodes, ordinal).ravel(),
            intercept[1], pt.outer(at_nodes, middle).ravel(),
        ]  # fmt: skip
        pm.Potential("bands", compiled_density(log_likelihood, coefficients, [design, band]))
    return model
