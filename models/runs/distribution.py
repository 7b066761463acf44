"""The distribution of the points' log times: Normal within blocks, and censored from above.

PyMC censors only variables that are independent, and a GP's are not. Blocks of unequal size do
not fit one `pm.MvNormal` either.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor.random.utils import normalize_size_param

from forerun.models.priors import Tensor


def from_standard(
    normal: Tensor, mu: Tensor, cov: Tensor, position: Tensor, upper: Tensor
) -> Tensor:
    """A draw of `CensoredMvNormal`, from standard Normal values as block × member."""
    residual = (pt.linalg.cholesky(cov) * normal[..., None, :]).sum(axis=-1)
    block, member = divmod(position, cov.shape[-1])
    return pt.minimum(mu + residual[..., block, member], upper)


class CensoredMvNormalRV(SymbolicRandomVariable):  # type: ignore[misc]
    name = "censored_multivariate_normal"
    extended_signature = "[rng],[size],(n),(b,m,m),(n),(n),(n)->[rng],(n)"
    _print_name = ("CensoredMvNormal", "\\operatorname{CensoredMvNormal}")

    @classmethod
    def rv_op(cls, *parameters: Tensor, size: Any = None, rng: Any = None) -> Tensor:
        mu, cov, position, upper, _ = parameters
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        batch = pt.broadcast_shape(mu[..., 0], cov[..., 0, 0, 0]) if rv_size_is_none(size) else size
        next_rng, normal = pt.random.normal(
            size=(*batch, cov.shape[-3], cov.shape[-1]), rng=rng, return_next_rng=True
        )
        inputs = [rng, size, *parameters]
        return cls(inputs, [next_rng, from_standard(normal, mu, cov, position, upper)])(*inputs)


class CensoredMvNormal(pm.Continuous):  # type: ignore[misc]
    """min(y, upper), where y is multivariate Normal with a block-diagonal covariance.

    mu, upper: for each point. `upper` is infinite where nothing is censored.
    cov: the covariance, as block × member × member.
    position: each point's place among the blocks' members, counted through all the blocks. A
        member that no point takes is left out.
    excess: for each point, an auxiliary variable with an Exponential(1) prior.

    The chance that several correlated values pass their limits has no closed form. It is the
    integral of the Normal density at `upper + excess` over all positive `excess`. So the density
    here is that integrand over the prior of `excess`, and a sampler does the integral. The
    posterior of `excess` is then how far past its limit a censored value lay.
    """

    rv_type = CensoredMvNormalRV
    rv_op = CensoredMvNormalRV.rv_op

    @classmethod
    def dist(
        cls, mu: Any, cov: Any, position: Any, upper: Any, excess: Any, **kwargs: Any
    ) -> Tensor:
        parameters = [pt.as_tensor(given) for given in (mu, cov, position, upper, excess)]
        return super().dist(parameters, **kwargs)

    def logp(
        value: Tensor, mu: Tensor, cov: Tensor, position: Tensor, upper: Tensor, excess: Tensor
    ) -> Tensor:
        blocks, members = cov.shape[0], cov.shape[1]

        def in_blocks(values: Any) -> Tensor:
            return pt.zeros(blocks * members)[position].set(values).reshape((blocks, members))

        excess = pt.where(value >= upper, excess, 0)
        taken = in_blocks(1)
        cov = pt.where(taken[:, :, None] * taken[:, None, :], cov, pt.eye(members))
        density = _normal_kernel(in_blocks(value + excess - mu), cov)
        density += (excess - np.log(2 * np.pi) / 2).sum()
        return pt.where(pt.any(value > upper), -np.inf, density)


def _whiten(residual: Tensor, cov: Tensor) -> tuple[Tensor, Tensor]:
    """L⁻¹r and L⁻¹, for the Cholesky factor L of each block."""
    unit = pt.eye(cov.shape[-1])
    inverse = pt.linalg.solve_triangular(pt.linalg.cholesky(cov), unit, lower=True, b_ndim=2)
    return (inverse * residual[:, None, :]).sum(axis=-1), inverse


def _kernel_gradient(inputs: list[Tensor], _: Any, cotangents: list[Tensor]) -> list[Tensor]:
    """−α for the residual and (ααᵀ − K⁻¹) / 2 for the covariance, where α = K⁻¹r.

    PyTensor's automatic gradient of a batch of Cholesky factors takes several times as long, and
    Numba cannot compile all of it.
    """
    whitened, inverse = _whiten(*inputs)
    alpha = (inverse * whitened[:, :, None]).sum(axis=1)
    for_cov = (alpha[:, :, None] * alpha[:, None, :] - inverse.mT @ inverse) / 2
    return [-alpha * cotangents[0], for_cov * cotangents[0]]


def _normal_kernel(residual: Tensor, cov: Tensor) -> Tensor:
    """−(rᵀK⁻¹r + log det K) / 2, summed over the blocks."""
    inputs = [residual.type(), cov.type()]
    whitened, inverse = _whiten(*inputs)
    kernel = (pt.log(pt.diagonal(inverse, axis1=1, axis2=2)) - whitened**2 / 2).sum()
    return OpFromGraph(inputs, [kernel], inline=True, pullback=_kernel_gradient)(residual, cov)
