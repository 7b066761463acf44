"""From NUTS draws of the thesis's likelihood to all its parameters.

What the graph sums or integrates out is drawn back from its exact conditional.
"""

import numpy as np
import xarray as xr
from scipy.special import softmax

from forerun.data.arrays import Floats, Ints
from forerun.inference.fits.trees import flatten
from forerun.inference.parallel import batches
from forerun.inference.sampling.nuts import sample_stats
from forerun.inference.thesis.estimate import Estimate
from forerun.models import kernels
from forerun.models.thesis import terms
from forerun.models.thesis.standard import LEAST_VARIANCE, Spectrum, Standard

LOCALITY_DRAWS = 400
BATCH_DRAWS = 100


def joint(standard: Standard, draws: xr.DataTree, rng: np.random.Generator) -> Estimate:
    sampled = draws["posterior"].to_dataset()
    reads = np.split(flatten(sampled["read_weight"]), [len(terms.REGRESSORS["local_read"])], axis=1)
    noise = np.column_stack([flatten(sampled["read_noise"]), flatten(sampled["other_noise"])])
    variance = noise**2 + LEAST_VARIANCE
    amplitude, r = flatten(sampled["amplitude"]), flatten(sampled["r"])

    chances = _knot_chances(standard.writes, variance[:, 2])
    knot = np.argmax(chances.cumsum(axis=1) > rng.random((len(chances), 1)), axis=1)
    writes = _write_weights(standard.writes, knot, variance[:, 2], rng)
    compute = [
        _compute_weights(standard, amplitude[some], r[some], variance[some, 3], rng)
        for some in batches(len(r), BATCH_DRAWS)
    ]
    weights = zip(terms.PARTS, [*reads, writes, np.concatenate(compute)], strict=True)
    rates = standard.priors.rate
    return Estimate(
        coefficient=np.concatenate([standard.coefficients(*own) for own in weights], axis=1),
        sigma=np.sqrt(variance) * [rates[part] for part in terms.PARTS],
        amplitude=amplitude * rates["compute"],
        r=r,
        knot=standard.measured.knots[knot],
        knot_probability=chances.mean(axis=0),
        p_local=_p_local(standard, reads, variance[:, :2]),
        chains=sampled.sizes["chain"],
        sample_stats=sample_stats(draws),
    )


def _knot_chances(writes: Spectrum, variance: Floats) -> Floats:
    """Draw × knot."""
    spread = variance[:, None, None] + writes.lengths**2
    deviance = np.sum(np.log(spread) + writes.along**2 / spread, axis=2)
    chances: Floats = softmax(-(deviance + writes.left / variance[:, None]) / 2, axis=1)
    return chances


def _write_weights(
    writes: Spectrum, knot: Ints, variance: Floats, rng: np.random.Generator
) -> Floats:
    """Along the principal axes the coefficients are independent."""
    lengths = writes.lengths[knot]
    spread = variance[:, None] + lengths**2
    mean = lengths * writes.along[knot] / spread
    on_axes = rng.normal(mean, np.sqrt(variance[:, None] / spread))
    weights: Floats = np.einsum("dca,da->dc", writes.axes[knot], on_axes)
    return weights


def _compute_weights(
    standard: Standard, amplitude: Floats, r: Floats, variance: Floats, rng: np.random.Generator
) -> Floats:
    """Generalised least squares, with the GP as part of the error."""
    inputs, (x, y, _) = standard.measured.inputs, standard.compute
    errors = amplitude[:, None, None] ** 2 * kernels.squared_exponential(inputs, inputs, r)
    errors += variance[:, None, None] * np.diag(1 / standard.measured.repeats)
    weighted = np.linalg.solve(errors, x).mT
    root = np.linalg.cholesky(np.eye(x.shape[1]) + weighted @ x)
    whitened = np.linalg.solve(root, (weighted @ y)[..., None])
    return np.linalg.solve(root.mT, rng.normal(whitened))[..., 0]


def _p_local(standard: Standard, weights: list[Floats], variance: Floats) -> Floats:
    label: Floats = standard.measured.reads["local"].to_numpy()
    if not np.isnan(label).any():
        return label
    rows = range(0, len(variance), -(-len(variance) // LOCALITY_DRAWS))
    total = np.zeros(len(label))
    for row in rows:
        total += standard.p_local([own[row] for own in weights], variance[row])
    return total / len(rows)
