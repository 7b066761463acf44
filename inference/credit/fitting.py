"""Fitting the credit GP: drawing its posterior, and turning the draws into the stored record.

The draws come from NUTS or from the variational approximation. Either way they take the form of
the PyMC model's posterior, so one function builds the record.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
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
from forerun.models.credit.basis import LOG_LENGTH_RANGE, Basis
from forerun.models.credit.observations import Encoder
from forerun.models.credit.priors import CreditPriors
from forerun.models.priors import recorded

if TYPE_CHECKING:
    import pymc as pm

METHODS = ("nuts", "variational")
TARGET_ACCEPT = 0.85
LATENT_DIMS = {"intercept": ("contrast",), "weights": ("direction", "contrast")}
FAMILY = "credit"
LOO_DRAWS = 1_000
PRIOR_DRAWS = 4_000  # the report takes the priors' densities and quantiles from them
STORED_ROWS = 500
HYPERPARAMETERS = ("log_length_scale", "amplitude", "second_scale", "correlation", "intercept")
SIMULATED = "These data are simulated. Nothing here describes real people."


def check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f"method: found {method!r}, expected {' or '.join(METHODS)}.")


def draw_posterior(
    model: "pm.Model",
    basis: Basis,
    band: Ints,
    priors: CreditPriors,
    method: str,
    sampler: Sampler,
    seed: int,
    *,
    progress: bool = False,
) -> xr.DataTree:
    """Posterior draws of `model`, which must be `band_model(basis, band, priors)`."""
    if method == "nuts":
        return sample(model, sampler, seed, progress=progress, target_accept=TARGET_ACCEPT)

    from forerun.inference.credit.variational import fit_variational

    latent, bound = fit_variational(basis, band, priors, stream(seed, method), sampler.draws)
    return _variational_idata(model, latent, bound)


def classify(x_train: Floats, band: Ints, x_test: Floats, *, method: str, seed: int) -> Floats:
    """Fit with the default priors, and return the test rows' mean band probabilities.

    The chains are short, since means need fewer draws than a fit's intervals do.
    """
    from forerun.inference.credit.variational import fit_variational
    from forerun.models.credit.model import band_model

    check_method(method)
    basis, priors = Basis.build(x_train), CreditPriors()
    sampler = Sampler(draws=300, tune=200, chains=2)
    if method == "nuts":
        draws = sample(band_model(basis, band, priors), sampler, seed, target_accept=TARGET_ACCEPT)
        latent = as_latent(draws["posterior"].to_dataset())
    else:
        latent, _ = fit_variational(basis, band, priors, stream(seed, method), sampler.draws)
    return probabilities(basis, latent, x_test)


def _variational_idata(model: "pm.Model", latent: LatentDraws, bound: Floats) -> xr.DataTree:
    """A variational fit's draws as one chain of the model's posterior, with the bound's history."""
    posterior = xr.Dataset(
        {
            name: (("chain", "draw", *LATENT_DIMS.get(name, ())), values[None])
            for name, values in latent._asdict().items()
        },
        coords={
            "chain": [0],
            "draw": np.arange(len(latent.amplitude)),
            **{dim: list(model.coords[dim]) for dim in LATENT_DIMS["weights"]},
        },
    ).transpose(..., "contrast", "direction")
    return xr.DataTree.from_dict(
        {
            "posterior": _with_free_variables(model, posterior),
            "variational": xr.Dataset({"bound": ("step", bound)}),
        }
    )


def _with_free_variables(model: "pm.Model", posterior: xr.Dataset) -> xr.Dataset:
    """Add the model's free variables, by inverting the Deterministics that were drawn."""
    low, high = LOG_LENGTH_RANGE
    inverses = {
        "length_share": (posterior["log_length_scale"] - low) / (high - low),
        "length_scale": np.exp(posterior["log_length_scale"]),
        "correlation_share": (posterior["correlation"] + 1) / 2,
    }
    posterior = posterior.assign({k: v for k, v in inverses.items() if k in model.named_vars})
    # weights = stretched / stretch, and the stretch is the same in every draw.
    first = posterior.isel(draw=[0])
    first["stretched"] = xr.ones_like(first["weights"])
    shrinkage = evaluate(model, {"weights": model["weights"]}, first)["weights"]
    return posterior.assign(stretched=posterior["weights"] / shrinkage.isel(draw=0, drop=True))


def credit_record(
    model: "pm.Model",
    survey: Survey,
    band: Ints,
    basis: Basis,
    priors: CreditPriors,
    draws: xr.DataTree,
    settings: Mapping[str, Any],
    seed: int,
) -> Record:
    """The record of a fit. `model` is the graph that was sampled, which a user may have changed."""
    _check_same_bands(draws, band)
    rng = stream(seed, "record")
    posterior = draws["posterior"].to_dataset()
    _check_length_scale(posterior["log_length_scale"])
    posterior["weights"] = posterior["weights"].astype(np.float32)
    # PyMC needs `stretched`, but the checks need only `weights`, which is the same but for scale.
    posterior["stretched"] = as_nuisance(posterior["stretched"])
    latent = as_latent(posterior)
    held_out = _loo_probabilities(basis, latent.thinned(LOO_DRAWS), band)
    rows = subsample(len(band), STORED_ROWS)
    groups = {
        "posterior": posterior,
        "prior": _prior(model, rng),
        "constant_data": constant_data(model),
        "observed_data": xr.Dataset({"band": ("row", band[rows])}, {"row": rows}),
        "log_likelihood": _stored_log_likelihood(basis, posterior, latent, band, rows),
        "posterior_predictive": _posterior_predictive(model, posterior, rows, rng),
        "encoder": store_encoder(Encoder.learn(survey.answers)),
        "basis": store_basis(basis),
        "survey": store_survey(survey).assign(held_out=(("person", "level"), held_out)),
    }
    if "variational" in draws.children:
        groups["variational"] = draws["variational"].to_dataset()
    else:
        # Scaling the weights' prior would only restate the amplitude's.
        names = [variable.name for variable in model.free_RVs if variable.name != "stretched"]
        groups["log_prior"] = log_densities(model, names, posterior)
    if (stats := sample_stats(draws)) is not None:
        groups["sample_stats"] = stats
    about = {**survey.outcome, "simulated": survey.simulated, "rank": basis.directions.shape[1]}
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
    draws = evaluate(model, {name: model[name] for name in HYPERPARAMETERS}, blank, rng)
    return draws[[name for name in HYPERPARAMETERS if np.ptp(draws[name].to_numpy(), axis=1).any()]]


def _stored_log_likelihood(
    basis: Basis, posterior: xr.Dataset, latent: LatentDraws, band: Ints, rows: Ints
) -> xr.Dataset:
    """The log likelihood of these rows, with the other rows' total shared among them."""
    kept, total, start = [], np.zeros(len(latent.amplitude)), 0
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
    """Posterior predictive bands for these rows, drawn from the graph's probabilities.

    PyTensor's own NumPy code draws categories one at a time, which would take seconds.
    """
    from pytensor.graph import graph_replace

    node, basis = model["band"].owner, model["basis"]
    (p,) = node.op.dist_params(node)
    p = graph_replace(p, {basis: basis.type.make_constant(basis.get_value()[rows])})
    cumulative = evaluate(model, {"p": p}, posterior)["p"].to_numpy()[..., :-1].cumsum(axis=-1)
    bands = (rng.random((*cumulative.shape[:-1], 1)) > cumulative).sum(axis=-1, dtype=np.int8)
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], "row": rows}
    return xr.DataArray(bands, coords).to_dataset(name="band")


def _loo_probabilities(basis: Basis, latent: LatentDraws, band: Ints) -> Floats:
    """Each row's leave-one-out band probabilities, by truncated importance sampling."""
    results: list[Floats] = []
    for draws in probability_draws(basis, latent, None):
        observed = band[sum(map(len, results)) :][: len(draws)]
        weight = 1 / draws[np.arange(len(draws)), :, observed]
        weight = np.minimum(weight, np.sqrt(weight.shape[1]) * weight.mean(axis=1, keepdims=True))
        results.append((weight[:, None] @ draws)[:, 0] / weight.sum(axis=1, keepdims=True))
    return np.concatenate(results)
