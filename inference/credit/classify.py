"""The two ways to fit the credit GP, on plain arrays."""

import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.inference.credit.latent import probabilities
from forerun.inference.credit.posterior import as_latent, as_tree
from forerun.inference.sampling.nuts import Sampler, sample
from forerun.inference.seeds import stream
from forerun.models.credit.basis import Basis
from forerun.models.credit.priors import CreditPriors

METHODS = ("nuts", "variational")
TARGET_ACCEPT = 0.85


def check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f"method: found {method!r}, expected {' or '.join(METHODS)}.")


def draw_posterior(
    basis: Basis,
    band: Ints,
    priors: CreditPriors,
    method: str,
    sampler: Sampler,
    seed: int,
    *,
    progress: bool = False,
) -> xr.DataTree:
    if method == "nuts":
        from forerun.models.credit.graph import credit_graph

        graph = credit_graph(basis, band, priors)
        return sample(graph, sampler, seed, progress=progress, target_accept=TARGET_ACCEPT)

    from forerun.inference.credit.variational import fit_variational

    return as_tree(*fit_variational(basis, band, priors, stream(seed, method), sampler.draws))


def classify(x_train: Floats, band: Ints, x_test: Floats, *, method: str, seed: int) -> Floats:
    """Band probabilities for the test rows. Means need fewer draws than a fit's intervals do."""
    check_method(method)
    basis, sampler = Basis.build(x_train), Sampler(draws=300, tune=200, chains=2)
    draws = draw_posterior(basis, band, CreditPriors(), method, sampler, seed)
    return probabilities(basis, as_latent(draws["posterior"].to_dataset()), x_test)
