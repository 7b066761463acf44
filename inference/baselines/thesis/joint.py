"""From draws of the thesis's PyMC model to all its parameters.

What the graph sums or integrates out is drawn from its exact conditional, once for each draw.
"""

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import softmax

from forerun.data.arrays import Floats, Ints
from forerun.inference.baselines.thesis.fitting import Estimate
from forerun.inference.fits.draws import flatten
from forerun.inference.parallel import batches
from forerun.inference.sampling.nuts import sample_stats
from forerun.inference.sampling.predictive import constant_data, log_densities, prior_draws
from forerun.models import kernels
from forerun.models.thesis import terms
from forerun.models.thesis.model import COMPUTE, WRITE
from forerun.models.thesis.observations import (
    ReadMixture,
    Regression,
    ThesisObservations,
    write_spectrum,
)

PARAMETERS = ("noise", "relative_amplitude", "r", "read_step")  # the builder's free variables
LOCALITY_DRAWS = 400
BATCH_DRAWS = 100


def joint(
    observed: ThesisObservations, model: pm.Model, draws: xr.DataTree, rng: np.random.Generator
) -> Estimate:
    """`model` is the one that was sampled, which a user may have changed."""
    posterior = draws["posterior"].to_dataset()
    reads, sigma, amplitude, r = (
        flatten(posterior[name]) for name in ("read_coefficient", "sigma", "amplitude", "r")
    )
    writes = observed.regressions["write"]
    probabilities = _knot_probabilities(writes, sigma[:, WRITE])
    knot = np.argmax(probabilities.cumsum(axis=1) > rng.random((len(probabilities), 1)), axis=1)
    write = _write_coefficients(writes, knot, sigma[:, WRITE], rng)
    compute = [
        _compute_coefficients(observed, amplitude[batch], r[batch], sigma[batch, COMPUTE], rng)
        for batch in batches(len(r), BATCH_DRAWS)
    ]
    return Estimate(
        coefficient=np.column_stack([reads, write, np.concatenate(compute)]),
        sigma=sigma,
        amplitude=amplitude,
        r=r,
        knot=observed.measured.knots[knot],
        knot_probability=probabilities.mean(axis=0),
        p_local=_p_local(observed, reads, sigma[:, : len(terms.READS)]),
        layout=posterior,
        groups=_model_groups(model, draws, rng),
    )


def _model_groups(
    model: pm.Model, draws: xr.DataTree, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    posterior = draws["posterior"].to_dataset().drop_attrs()
    groups = {"posterior": posterior, "constant_data": constant_data(model)}
    if free := [variable.name for variable in model.free_RVs if variable.name in PARAMETERS]:
        groups["prior"] = prior_draws(model, free, rng)
        groups["log_prior"] = log_densities(model, free, posterior)
    if (stats := sample_stats(draws)) is not None:
        groups["sample_stats"] = stats
    return groups


def _knot_probabilities(writes: Regression, sigma: Floats) -> Floats:
    """The knot's conditional distribution given each draw of σ, as draw × knot."""
    axes, trend_variances = write_spectrum(writes)
    on_axes = ((writes.mean - writes.prior_mean[0]) * np.sqrt(writes.events)) @ axes
    variances = trend_variances + sigma[:, None, None] ** 2
    deviance = np.sum(np.log(variances) + on_axes**2 / variances, axis=2)
    probabilities: Floats = softmax(-deviance / 2, axis=1)
    return probabilities


def _write_coefficients(
    writes: Regression, knot: Ints, sigma: Floats, rng: np.random.Generator
) -> Floats:
    """Conjugate regression, on the principal axes where the coefficients are independent."""
    x = writes.x * writes.prior_sd  # so that the coefficients' prior is Normal(0, 1)
    # Rows of zeros change nothing, and give three axes even to a single cluster size.
    weighted = np.pad(x * np.sqrt(writes.events)[:, None], [(0, 0), (0, 2), (0, 0)])
    y = np.pad((writes.mean - writes.prior_mean[0]) * np.sqrt(writes.events), (0, 2))
    u, lengths, axes = np.linalg.svd(weighted, full_matrices=False)
    total = sigma[:, None] ** 2 + lengths[knot] ** 2
    on_axes = rng.normal((lengths * (y @ u))[knot] / total, sigma[:, None] / np.sqrt(total))
    standard: Floats = np.einsum("da,dac->dc", on_axes, axes[knot])
    return writes.prior_mean + writes.prior_sd * standard


def _compute_coefficients(
    observed: ThesisObservations,
    amplitude: Floats,
    r: Floats,
    sigma: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Generalised least squares, with the GP as part of the error."""
    inputs, compute = observed.measured.inputs, observed.regressions["compute"]
    x, y = compute.x * compute.prior_sd, compute.mean - compute.prior_mean[0]
    errors = amplitude[:, None, None] ** 2 * kernels.squared_exponential(inputs, inputs, r)
    errors += sigma[:, None, None] ** 2 * np.diag(1 / compute.events)
    weighted = np.linalg.solve(errors, x).mT
    root = np.linalg.cholesky(np.eye(x.shape[1]) + weighted @ x)
    whitened = np.linalg.solve(root, (weighted @ y)[..., None])
    standard: Floats = np.linalg.solve(root.mT, rng.normal(whitened))[..., 0]
    return compute.prior_mean + compute.prior_sd * standard


def _p_local(observed: ThesisObservations, coefficients: Floats, sigmas: Floats) -> Floats:
    mixture = ReadMixture(observed.measured.reads)
    if not np.isnan(mixture.label).any():
        return mixture.label
    rows = range(0, len(sigmas), -(-len(sigmas) // LOCALITY_DRAWS))
    total = np.zeros(len(mixture.label))
    for row in rows:
        by_kind = np.split(coefficients[row], [len(terms.REGRESSORS["local_read"])])
        total += mixture.p_local(by_kind, sigmas[row])
    return total / len(rows)
