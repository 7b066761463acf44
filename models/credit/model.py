"""The multinomial logit Gaussian process, as a PyMC model."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from forerun.data.arrays import Floats
from forerun.data.credit.classes import printable
from forerun.models.credit.ard import PARTS, ArdBasis
from forerun.models.credit.contrasts import contrast_matrix, contrast_names, is_ordinal
from forerun.models.credit.inputs import Training
from forerun.models.credit.isotropic import IsotropicBasis
from forerun.models.credit.nodes import LOG_LENGTH_RANGE, Nodes, to_unit
from forerun.models.credit.priors import CreditPriors
from forerun.models.priors import Beta, Tensor, prior

ROW_INFORMATION = 0.2  # the rough Fisher information about a contrast in one person's class
TYPICAL_SCALE = 0.07  # of a direction of the ARD kernel


class Kernel(NamedTuple):
    """What the hyperparameters determine."""

    log_length_scale: Tensor
    node_weights: Tensor
    mixing: Tensor  # L, contrast × contrast
    scale: Tensor  # of each direction. The isotropic kernel's basis holds these itself


def band_model(training: Training, priors: CreditPriors) -> pm.Model:
    """band ~ Categorical(softmax(f · contrasts)), where f is a GP with covariance Kc ⊗ Kx.

        f    = intercept + B · diag(scale) · weightsᵀ · Lᵀ,   weights ~ Normal(0, 1)
        Kx   = B diag(scale²) Bᵀ, the kernel over answers
        Kc   = L Lᵀ, the covariance of the contrasts

    The ARD kernel has a fixed basis B, and its hyperparameters set `scale`. In the isotropic one B
    depends on the length scale, and `scale` is 1. The dimension of the classes is `level`, since
    `band` names the observed variable.
    """
    basis, matrix = training.basis, contrast_matrix(len(training.classes))
    with pm.Model(coords=coordinates(training)) as model:
        contrasts = pm.Data("contrasts", matrix, dims=("contrast", "level"), shape=matrix.shape)
        kernel = kernel_hyperparameters(training, priors)
        intercept = prior("intercept", priors.intercept_sd, "contrast")
        weights = _weights(training, kernel)

        coefficients = kernel.mixing @ weights * kernel.scale
        by_contrast = [coefficients[contrast] for contrast in range(len(matrix))]
        if isinstance(basis, ArdBasis):
            varying = _product(basis.training, ("direction",), by_contrast)
        else:
            varying = _isotropic_product(basis, kernel.node_weights, by_contrast)
        observed = pm.Data("observed_band", training.band, dims="row")
        logits = (intercept + varying) @ contrasts
        pm.Categorical("band", logit_p=logits, observed=observed, dims="row")
    return model


def coordinates(training: Training) -> dict[str, range | tuple[str, ...]]:
    encoder, basis, band, classes = training
    coords: dict[str, range | tuple[str, ...]] = {
        "row": range(len(band)),
        "level": classes.labels,
        "contrast": contrast_names(classes),
        "direction": range(basis.size),
        "node": range(len(basis.log_lengths)),
        "degree": range(len(basis.log_lengths)),
    }
    if isinstance(basis, ArdBasis):
        return coords | {"question": tuple(map(printable, encoder.names)), "part": PARTS}
    return coords | {"component": range(basis.components.shape[1])}


def kernel_hyperparameters(training: Training, priors: CreditPriors) -> Kernel:
    """The hyperparameters of Kx and Kc, in the current model.

    A pair of Beta shapes is a prior on the quantity's position within its range, from 0 to 1. A
    PyMC distribution is a prior on the quantity itself.
    """
    if isinstance(priors.length_scale, Beta):
        low, high = LOG_LENGTH_RANGE
        log_length = low + (high - low) * prior("length_share", priors.length_scale)
    else:
        log_length = pt.log(prior("length_scale", priors.length_scale))
    log_length_scale = pm.Deterministic("log_length_scale", log_length)
    node_weights = _node_weights(training.basis, log_length_scale)
    mixing = _mixing(len(training.classes) - 1, is_ordinal(training.classes), priors)
    if isinstance(training.basis, ArdBasis):
        scale = _ard_scale(training.basis, node_weights, priors)
    else:
        scale = pt.ones(1)
    return Kernel(log_length_scale, node_weights, mixing, scale)


def _mixing(size: int, ordinal: bool, priors: CreditPriors) -> Tensor:
    """L. With ordered classes, the contrasts after the first are smaller by `second_scale`."""
    amplitude = prior("amplitude", priors.amplitude)
    if not ordinal:
        return amplitude * np.eye(size)
    second = amplitude * prior("second_scale", priors.second_scale)
    if isinstance(priors.correlation, Beta):
        share = prior("correlation_share", priors.correlation)
        correlation = pm.Deterministic("correlation", 2 * share - 1)
    else:
        correlation = prior("correlation", priors.correlation)
    corner = pt.stack(
        [[amplitude, 0], [second * correlation, second * pt.sqrt(1 - correlation**2)]]
    )
    return (second * np.eye(size))[:2, :2].set(corner)


def _ard_scale(basis: ArdBasis, node_weights: Tensor, priors: CreditPriors) -> Tensor:
    """Each direction's scale, under a prior that shrinks most answers and spares a few.

        relevance  ∝ exp(relevance_spread · relevance_z),   relevance_z ~ Normal(0, 1)
        part_scale ∝ (linear_ratio, curve_ratio, 1)

    The relevances have a mean square of 1 and the parts' scales a sum of squares of 1, which
    leaves the GP's overall size to the amplitude. So one answer gains only at the others' expense.
    """
    spread = prior("relevance_spread", priors.relevance_spread)
    raw = pt.exp(spread * pm.Normal("relevance_z", dims="question"))
    relevance = pm.Deterministic("relevance", raw / pt.sqrt((raw**2).mean()), dims="question")
    ratios = [prior("linear_ratio", priors.linear_ratio), prior("curve_ratio", priors.curve_ratio)]
    sizes = pt.stack([*ratios, 1.0])
    part_scale = pm.Deterministic("part_scale", sizes / pt.sqrt((sizes**2).sum()), dims="part")

    in_part = pm.Data("in_part", np.eye(len(PARTS))[:, basis.part], dims=("part", "direction"))
    in_question = pm.Data("in_question", basis.membership, dims=("question", "direction"))
    at_nodes = pm.Data("node_log_scales", basis.node_log_scales, dims=("node", "direction"))
    return pt.exp(
        pt.log(part_scale) @ in_part + pt.log(relevance) @ in_question + node_weights @ at_nodes
    )


def _node_weights(basis: Nodes, log_length_scale: Tensor) -> Tensor:
    """`Nodes.node_weights`, with the Chebyshev polynomials as T_k(x) = cos(k arccos x)."""
    degrees = pm.Data("degrees", np.arange(len(basis.log_lengths), dtype=float), dims="degree")
    interpolation = pm.Data("interpolation", basis.interpolation, dims=("degree", "node"))
    return pt.cos(degrees * pt.arccos(to_unit(log_length_scale))) @ interpolation


def _weights(training: Training, kernel: Kernel) -> Tensor:
    """Standard normal weights, partially centred so that NUTS mixes well.

        stretched ~ Normal(0, stretch),   weights = stretched / stretch

    In the few directions that the data inform well, they determine the product scale · weight,
    which makes a funnel. `stretch` is about the square root of each weight's posterior precision,
    which removes the funnel and leaves the model unchanged.
    """
    if isinstance(training.basis, ArdBasis):
        information = pm.Data("information", ard_information(training), dims="direction")
    else:
        at_nodes = np.log(ROW_INFORMATION * (training.basis.training**2).sum(axis=1) + 1e-3)
        log_information = pm.Data("log_information", at_nodes, dims=("node", "direction"))
        information = pt.exp(kernel.node_weights @ log_information)
    scales = pt.diagonal(kernel.mixing)[:, None] * kernel.scale
    stretch = pt.sqrt(1 + scales**2 * information)
    stretched = pm.Normal("stretched", 0, stretch, dims=("contrast", "direction"))
    return pm.Deterministic("weights", stretched / stretch, dims=("contrast", "direction"))


def ard_information(training: Training) -> Floats:
    """The Fisher information about each coefficient that the other directions do not share."""
    design = training.basis.training
    shares = np.bincount(training.band) / len(training.band)
    per_row = (1 - shares @ shares) / (len(shares) - 1) * 2 / 3  # the answers explain some of it
    prior_precision = TYPICAL_SCALE**-2
    precision = per_row * (design.T @ design) + prior_precision * np.eye(design.shape[1])
    information: Floats = 1 / np.linalg.inv(precision).diagonal() - prior_precision
    return information.clip(0)


def _isotropic_product(
    basis: IsotropicBasis, node_weights: Tensor, coefficients: list[Tensor]
) -> Tensor:
    """The same as `_product`, where B = Σ component_weights · (its components)."""
    components = pm.Data("components", basis.components, dims=("node", "component"))
    component_weights = node_weights @ components
    by_component = [component_weights[:, None] * each for each in coefficients]
    return _product(basis.design(basis.training), ("component", "direction"), by_component)


def _product(design: Floats, dims: tuple[str, ...], coefficients: list[Tensor]) -> Tensor:
    """B · coefficientsᵀ as row × contrast.

    Reading B from memory is most of a gradient's cost. So it is held in single precision, which
    `pm.Data` would double, and with its rows last, which BLAS reads twice as fast. Each contrast
    has a separate matrix-vector product, because BLAS copies the whole matrix before it multiplies
    it by another.
    """
    data = pytensor.shared(np.moveaxis(design, 0, -1).copy(), "basis", borrow=True)
    pm.modelcontext(None).register_data_var(data, dims=(*dims, "row"))
    matrix = data.reshape((-1, data.shape[-1]))
    return pt.stack([each.astype("float32").ravel() @ matrix for each in coefficients], axis=1)
