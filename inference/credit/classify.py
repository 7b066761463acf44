"""The two ways to fit the credit GP, on plain arrays."""

from typing import TYPE_CHECKING

import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.inference.credit.latent import probabilities
from forerun.inference.credit.posterior import as_latent, as_tree
from forerun.inference.sampling.nuts import Sampler, sample
from forerun.inference.seeds import stream
from forerun.models.credit.basis import Basis
from forerun.models.credit.priors import CreditPriors

if TYPE_CHECKING:
    import pymc as pm

METHODS = ("nuts", "variational")
TARGET_ACCEPT = 0.85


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
    """Draws of `model`, which is the graph of this basis, these bands and these priors."""
    if method == "nuts":
        return sample(model, sampler, seed, progress=progress, target_accept=TARGET_ACCEPT)

    from forerun.inference.credit.variational import fit_variational

    return as_tree(
        model, *fit_variational(basis, band, priors, stream(seed, method), sampler.draws)
    )


def classify(x_train: Floats, band: Ints, x_test: Floats, *, method: str, seed: int) -> Floats:
    """Band probabilities for the test rows. Means need fewer draws than a fit's intervals do."""
    from forerun.inference.credit.variational import fit_variational
    from forerun.models.credit.model import credit_graph

    check_method(method)
    basis, priors = Basis.build(x_train), CreditPriors()
    sampler = Sampler(draws=300, tune=200, chains=2)
    if method == "nuts":
        draws = sample(
            credit_graph(basis, band, priors), sampler, seed, target_accept=TARGET_ACCEPT
        )
        latent = as_latent(draws["posterior"].to_dataset())
    else:
        latent, _ = fit_variational(basis, band, priors, stream(seed, method), sampler.draws)
    return probabilities(basis, latent, x_test)
