"""The multinomial logit Gaussian process, as a PyMC model."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from forerun.data.arrays import Ints
from forerun.data.credit.reader import BANDS
from forerun.models.credit.basis import CONTRAST_NAMES, LOG_LENGTH_RANGE, Basis, to_unit
from forerun.models.credit.priors import CreditPriors
from forerun.models.priors import Beta, Tensor, prior

ROW_INFORMATION = 0.2  # the rough Fisher information about a contrast in one person's band


def band_model(basis: Basis, band: Ints, priors: CreditPriors) -> pm.Model:
    """band ~ Categorical(softmax(f · contrasts)), where f is a GP with covariance Kc ⊗ Kx.

        f       = intercept + B(log_length_scale) · weightsᵀ · Lᵀ,   weights ~ Normal(0, 1)
        B Bᵀ    = Kx, the kernel over answers
        L Lᵀ    = Kc, from the amplitude, the second contrast's scale and their correlation

    The softmax sees only differences between bands, so f has one contrast fewer than there are
    bands. The dimension of the bands is `level`, since `band` names the observed variable.
    """
    (rows, rank), (nodes, components) = basis.directions.shape, basis.components.shape
    coords = {
        "row": range(rows),
        "level": BANDS,
        "contrast": CONTRAST_NAMES,
        "direction": range(rank),
        "node": range(nodes),
        "component": range(components),
        "degree": range(nodes),
    }
    with pm.Model(coords=coords) as model:
        contrasts = pm.Data(
            "contrasts", basis.contrasts, dims=("contrast", "level"), shape=basis.contrasts.shape
        )
        log_length_scale, amplitude, second_scale, correlation = kernel_hyperparameters(priors)
        intercept = prior("intercept", priors.intercept_sd, "contrast")

        second = amplitude * second_scale
        lower = pt.stack(
            [[amplitude, 0], [second * correlation, second * pt.sqrt(1 - correlation**2)]]
        )
        node_weights = _node_weights(basis, log_length_scale)
        weights = _weights(basis, node_weights, pt.diagonal(lower))

        f = intercept + _basis_product(basis, node_weights, lower @ weights)
        observed = pm.Data("observed_band", band, dims="row")
        pm.Categorical("band", logit_p=f @ contrasts, observed=observed, dims="row")
    return model


def kernel_hyperparameters(priors: CreditPriors) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """log_length_scale, amplitude, second_scale and correlation, in the current model.

    A pair of Beta shapes is a prior on the quantity's position within its range, from 0 to 1. A
    PyMC distribution is a prior on the quantity itself.
    """
    if isinstance(priors.length_scale, Beta):
        low, high = LOG_LENGTH_RANGE
        log_length = low + (high - low) * prior("length_share", priors.length_scale)
    else:
        log_length = pt.log(prior("length_scale", priors.length_scale))
    log_length_scale = pm.Deterministic("log_length_scale", log_length)
    amplitude = prior("amplitude", priors.amplitude)
    second_scale = prior("second_scale", priors.second_scale)
    if isinstance(priors.correlation, Beta):
        share = prior("correlation_share", priors.correlation)
        correlation = pm.Deterministic("correlation", 2 * share - 1)
    else:
        correlation = prior("correlation", priors.correlation)
    return log_length_scale, amplitude, second_scale, correlation


def _node_weights(basis: Basis, log_length_scale: Tensor) -> Tensor:
    """`Basis.node_weights`, with the Chebyshev polynomials as T_k(x) = cos(k arccos x)."""
    degrees = pm.Data("degrees", np.arange(len(basis.log_lengths), dtype=float), dims="degree")
    interpolation = pm.Data("interpolation", basis.interpolation, dims=("degree", "node"))
    return pt.cos(degrees * pt.arccos(to_unit(log_length_scale))) @ interpolation


def _weights(basis: Basis, node_weights: Tensor, scales: Tensor) -> Tensor:
    """Standard normal weights, partially centred so that NUTS mixes well.

        stretched ~ Normal(0, stretch),   weights = stretched / stretch

    In the few directions that the data inform well, they determine the product scale · weight,
    which makes a funnel. `stretch` is about the square root of each weight's posterior precision,
    which removes the funnel and leaves the model unchanged.
    """
    at_nodes = np.log(ROW_INFORMATION * (basis.training**2).sum(axis=1) + 1e-3)
    log_information = pm.Data("log_information", at_nodes, dims=("node", "direction"))
    stretch = pt.sqrt(1 + scales[:, None] ** 2 * pt.exp(node_weights @ log_information))
    stretched = pm.Normal("stretched", 0, stretch, dims=("contrast", "direction"))
    return pm.Deterministic("weights", stretched / stretch, dims=("contrast", "direction"))


def _basis_product(basis: Basis, node_weights: Tensor, coefficients: Tensor) -> Tensor:
    """B · coefficientsᵀ as row × contrast, where B = Σ component_weights · (its components).

    Reading B from memory is most of a gradient's cost. So it is held in single precision, which
    `pm.Data` would double. Each contrast has a separate matrix-vector product, because BLAS
    copies the whole matrix before it multiplies it by another.
    """
    components = pm.Data("components", basis.components, dims=("node", "component"))
    component_weights = node_weights @ components
    data = pytensor.shared(basis.design(basis.training), "basis", allow_downcast=True)
    pm.modelcontext(None).register_data_var(data, dims=("row", "component", "direction"))
    design = data.reshape((data.shape[0], -1))
    products = [
        design @ (component_weights[:, None] * coefficients[contrast]).astype("float32").ravel()
        for contrast in range(len(basis.contrasts))
    ]
    return pt.stack(products, axis=1)
