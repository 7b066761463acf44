"""Fitting the credit GP: drawing its posterior, and turning the draws into the stored record.

The draws come from NUTS or from the variational approximation. Either way they take the form of
the PyMC model's posterior, so one function builds the record.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.credit.reader import Survey
from forerun.data.errors import InputError
from forerun.inference.credit.posterior import (
    LatentDraws,
    as_latent,
    log_likelihoods,
    probabilities,
    probability_draws,
    store_basis,
    store_encoder,
    store_survey,
)
from forerun.inference.fits.draws import as_nuisance, by_chain
from forerun.inference.fits.record import Record
from forerun.inference.sampling.nuts import Sampler, sample, sample_stats
from forerun.inference.sampling.predictive import (
    constant_data,
    evaluate,
    log_densities,
    subsample,
    with_remainder,
)
from forerun.inference.seeds import stream
from forerun.models.credit.contrasts import contrast_matrix
from forerun.models.credit.inputs import Basis, Training
from forerun.models.credit.nodes import LOG_LENGTH_RANGE
from forerun.models.credit.priors import CreditPriors
from forerun.models.priors import recorded

if TYPE_CHECKING:
    import pymc as pm

METHODS = ("nuts", "variational")
MAX_SAMPLED_ROWS = 50_000
TARGET_ACCEPT = 0.85
FAMILY = "credit"
LOO_DRAWS = 1_000
PRIOR_DRAWS = 4_000  # the report takes the priors' densities and quantiles from them
STORED_ROWS = 500
# A model has those that its kernel and its classes call for.
HYPERPARAMETERS = (
    "log_length_scale",
    "amplitude",
    "second_scale",
    "correlation",
    "intercept",
    "relevance_spread",
    "linear_ratio",
    "curve_ratio",
    "relevance",
    "part_scale",
)
SIMULATED = "These data are simulated. Nothing here describes real people."


def check_method(method: str, rows: int) -> None:
    if method not in METHODS:
        raise InputError(f"method: found {method!r}, expected {' or '.join(METHODS)}.")
    if method == "nuts" and rows > MAX_SAMPLED_ROWS:
        raise InputError(
            f"Sampling takes at most {MAX_SAMPLED_ROWS:,} rows, and there are {rows:,}. "
            "Use --method variational."
        )


def draw_posterior(
    model: "pm.Model",
    training: Training,
    priors: CreditPriors,
    method: str,
    sampler: Sampler,
    seed: int,
    *,
    progress: bool = False,
) -> xr.DataTree:
    """Posterior draws of `model`, which must be `band_model(training, priors)`."""
    if method == "nuts":
        return sample(model, sampler, seed, progress=progress, target_accept=TARGET_ACCEPT)

    from forerun.inference.credit.variational import fit_variational

    posterior, bound = fit_variational(training, priors, stream(seed, method), sampler.draws)
    # weights = stretched / stretch, and the stretch is the same in every draw.
    first = posterior.isel(draw=[0])
    first["stretched"] = xr.ones_like(first["weights"])
    shrinkage = evaluate(model, {"weights": model["weights"]}, first)["weights"]
    posterior["stretched"] = posterior["weights"] / shrinkage.isel(draw=0, drop=True)
    return xr.DataTree.from_dict(
        {"posterior": posterior, "variational": xr.Dataset({"bound": ("step", bound)})}
    )


def classify(training: Training, new: pd.DataFrame, *, method: str, seed: int) -> Floats:
    """Fit with the default priors, and return the mean class probabilities for new answers.

    The chains are short, since means need fewer draws than a fit's intervals do.
    """
    from forerun.inference.credit.variational import fit_variational
    from forerun.models.credit.model import band_model

    priors, sampler = CreditPriors(), Sampler(draws=300, tune=200, chains=2)
    if method == "nuts":
        draws = draw_posterior(
            band_model(training, priors), training, priors, method, sampler, seed
        )
        posterior = draws["posterior"].to_dataset()
    else:
        posterior, _ = fit_variational(training, priors, stream(seed, method), sampler.draws)
    latent = as_latent(posterior, training.basis, contrast_matrix(len(training.classes)))
    return probabilities(training.basis, latent, training.encoder.encode(new))


def credit_record(
    model: "pm.Model",
    survey: Survey,
    training: Training,
    priors: CreditPriors,
    draws: xr.DataTree,
    settings: Mapping[str, Any],
    seed: int,
) -> Record:
    """The record of a fit. `model` is the graph that was sampled, which a user may have changed."""
    encoder, basis, band, classes = training
    _check_same_bands(draws, band)
    rng = stream(seed, "record")
    posterior = draws["posterior"].to_dataset()
    _check_length_scale(posterior["log_length_scale"])
    posterior["weights"] = posterior["weights"].astype(np.float32)
    # PyMC needs these, but the checks need only `weights` and `relevance`, which they rescale.
    for name in {"stretched", "relevance_z"} & set(posterior):
        posterior[name] = as_nuisance(posterior[name])
    latent = as_latent(posterior, basis, contrast_matrix(len(classes)))
    held_out = _loo_probabilities(basis, latent.thinned(LOO_DRAWS), band)
    rows = subsample(len(band), STORED_ROWS)
    groups = {
        "posterior": posterior,
        "prior": _prior(model, rng),
        "constant_data": constant_data(model),
        "observed_data": xr.Dataset({"band": ("row", band[rows])}, {"row": rows}),
        "log_likelihood": _stored_log_likelihood(basis, posterior, latent, band, rows),
        "posterior_predictive": _posterior_predictive(model, posterior, rows, rng),
        "encoder": store_encoder(encoder),
        "basis": store_basis(basis, classes),
        "survey": store_survey(survey).assign(held_out=(("person", "level"), held_out)),
    }
    if "variational" in draws.children:
        groups["variational"] = draws["variational"].to_dataset()
    else:
        # Scaling these priors would only restate those of the amplitude and the spread.
        standardised = ("stretched", "relevance_z")
        names = [variable.name for variable in model.free_RVs if variable.name not in standardised]
        groups["log_prior"] = log_densities(model, names, posterior)
    if (stats := sample_stats(draws)) is not None:
        groups["sample_stats"] = stats
    about = {**survey.outcome, "simulated": survey.simulated, "rank": basis.size}
    return Record(
        family=FAMILY,
        idatas={"": xr.DataTree.from_dict(groups)},
        settings={**settings, **about, "priors": recorded(priors)},
        seed=seed,
        sources=(survey.name,),
        notes=(SIMULATED, *survey.notes) if survey.simulated else survey.notes,
    )


def _check_same_bands(draws: xr.DataTree, band: Ints) -> None:
    """A fit's `observed_data` is a subsample, so other rows are compared through its `survey`."""
    if "survey" in draws.children and not np.array_equal(draws["survey"]["band"], band):
        raise InputError(
            "The draws were made from other data: their 'band' is not the model's. "
            "Pass the model that was sampled."
        )


def _check_length_scale(draws: xr.DataArray) -> None:
    """`pm.do` can set it outside the nodes' range, where the interpolated basis is wrong."""
    low, high = LOG_LENGTH_RANGE
    if not ((low <= draws) & (draws <= high)).all():
        raise InputError(
            f"The draws of 'log_length_scale' run from {draws.min():g} to {draws.max():g}. "
            f"The model holds only from {low:g} to {high:g}."
        )


def _prior(model: "pm.Model", rng: np.random.Generator) -> xr.Dataset:
    """Draws of the hyperparameters, except any that an intervention has fixed."""
    blank = xr.Dataset(coords={"chain": [0], "draw": np.arange(PRIOR_DRAWS)})
    names = [name for name in HYPERPARAMETERS if name in model.named_vars]
    draws = evaluate(model, {name: model[name] for name in names}, blank, rng)
    return draws[[name for name in names if np.ptp(draws[name].to_numpy(), axis=1).any()]]


def _stored_log_likelihood(
    basis: Basis, posterior: xr.Dataset, latent: LatentDraws, band: Ints, rows: Ints
) -> xr.Dataset:
    """The log likelihood of these rows, with the other rows' total shared among them."""
    kept, total, start = [], np.zeros(len(latent.intercept)), 0
    for batch in log_likelihoods(basis, latent, band):
        kept.append(batch[np.isin(start + np.arange(len(batch)), rows)])
        total += batch.sum(axis=0)
        start += len(batch)
    values = by_chain(posterior, np.concatenate(kept).T, "row")
    stored = with_remainder(values, by_chain(posterior, total), len(band))
    return xr.Dataset({"band": stored}, {"row": rows})


def _posterior_predictive(
    model: "pm.Model", posterior: xr.Dataset, rows: Ints, rng: np.random.Generator
) -> xr.Dataset:
    """Posterior predictive classes for these rows, drawn from the graph's probabilities.

    PyTensor's own NumPy code draws categories one at a time, which would take seconds.
    """
    from pytensor.graph import graph_replace

    node, basis = model["band"].owner, model["basis"]
    (p,) = node.op.dist_params(node)
    p = graph_replace(p, {basis: basis.type.make_constant(basis.get_value(borrow=True)[..., rows])})
    cumulative = evaluate(model, {"p": p}, posterior)["p"].to_numpy()[..., :-1].cumsum(axis=-1)
    bands = (rng.random((*cumulative.shape[:-1], 1)) > cumulative).sum(axis=-1, dtype=np.int8)
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], "row": rows}
    return xr.DataArray(bands, coords).to_dataset(name="band")


def _loo_probabilities(basis: Basis, latent: LatentDraws, band: Ints) -> Floats:
    """Each row's leave-one-out class probabilities, by truncated importance sampling."""
    results: list[Floats] = []
    for draws in probability_draws(basis, latent, None):
        observed = band[sum(map(len, results)) :][: len(draws)]
        weight = 1 / draws[np.arange(len(draws)), :, observed]
        weight = np.minimum(weight, np.sqrt(weight.shape[1]) * weight.mean(axis=1, keepdims=True))
        results.append((weight[:, None] @ draws)[:, 0] / weight.sum(axis=1, keepdims=True))
    return np.concatenate(results)
