"""The multinomial logit likelihood of a linear model, and its gradient, in one pass.

Each row of the design is used forwards and backwards while it is still in the cache, and is
held in single precision, because memory traffic is the whole cost.
"""

import math

import numba
import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.models.credit.basis import CONTRASTS
from forerun.models.packing import view

ORDINAL, MIDDLE = float(CONTRASTS[0, 2]), float(CONTRASTS[1, 0])


def log_likelihood(packed: Floats, floats: Floats, ints: Ints, gradient: Floats) -> float:
    """The data are the design and the bands. `packed` holds each contrast's weights in turn."""
    design, band = view(ints, ints, 0)[0].view(np.float32), view(ints, ints, 1)[0, 0]
    width = design.shape[1]
    weights, d_weights = np.empty(2 * width, np.float32), np.zeros(2 * width, np.float32)
    for i in range(2 * width):
        weights[i] = packed[i]
    value = _add_rows(
        design, band, weights[:width], weights[width:], d_weights[:width], d_weights[width:]
    )
    for i in range(2 * width):
        gradient[i] = d_weights[i]
    return value  # type: ignore[no-any-return]


@numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy")  # type: ignore[untyped-decorator]
def _add_rows(
    design: Floats, band: Ints, first: Floats, second: Floats, d_first: Floats, d_second: Floats
) -> float:
    value = 0.0
    for i in range(len(design)):
        f = g = np.float32(0)
        for j in range(len(first)):
            f += design[i, j] * first[j]
            g += design[i, j] * second[j]
        logits = MIDDLE * g - ORDINAL * f, -2 * MIDDLE * g, MIDDLE * g + ORDINAL * f
        top = max(logits)
        low, medium, high = (
            math.exp(logits[0] - top),
            math.exp(logits[1] - top),
            math.exp(logits[2] - top),
        )
        total = low + medium + high
        value += logits[band[i]] - top - math.log(total)
        d_f = np.float32(ORDINAL * (band[i] - 1 - (high - low) / total))
        d_g = np.float32(-3 * MIDDLE * ((band[i] == 1) - medium / total))
        for j in range(len(first)):
            d_first[j] += d_f * design[i, j]
            d_second[j] += d_g * design[i, j]
    return value
