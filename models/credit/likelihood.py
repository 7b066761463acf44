"""The multinomial logit likelihood of a linear model, and its gradient, in one pass.

Memory traffic is the whole cost. So the design is held in single precision, and its rows are
taken four at a time and used forwards and backwards while they are still in the cache.
"""

import math
from typing import Any

import numba
import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.models.compiled import inner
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
    value, last = 0.0, len(design) - 1
    for i in range(0, len(design), 4):
        a, b, c, d = (
            design[i],
            design[min(i + 1, last)],
            design[min(i + 2, last)],
            design[min(i + 3, last)],
        )
        fa = fb = fc = fd = ga = gb = gc = gd = np.float32(0)
        for j in range(len(first)):
            u, v = first[j], second[j]
            fa, fb, fc, fd = fa + a[j] * u, fb + b[j] * u, fc + c[j] * u, fd + d[j] * u
            ga, gb, gc, gd = ga + a[j] * v, gb + b[j] * v, gc + c[j] * v, gd + d[j] * v
        ra, rb = _row(band, i, fa, ga), _row(band, i + 1, fb, gb)
        rc, rd = _row(band, i + 2, fc, gc), _row(band, i + 3, fd, gd)
        value += ra[0] + rb[0] + rc[0] + rd[0]
        for j in range(len(first)):
            w, x, y, z = a[j], b[j], c[j], d[j]
            d_first[j] += ra[1] * w + rb[1] * x + rc[1] * y + rd[1] * z
            d_second[j] += ra[2] * w + rb[2] * x + rc[2] * y + rd[2] * z
    return value


@inner
def _row(band: Ints, i: int, f: Any, g: Any) -> tuple[float, Any, Any]:
    """One row's log likelihood and its derivatives for the two contrasts; zeros past the end."""
    if i >= len(band):
        return 0.0, np.float32(0), np.float32(0)
    logits = MIDDLE * g - ORDINAL * f, -2 * MIDDLE * g, MIDDLE * g + ORDINAL * f
    top = max(logits)
    low, medium, high = (
        math.exp(logits[0] - top),
        math.exp(logits[1] - top),
        math.exp(logits[2] - top),
    )
    total = low + medium + high
    return (
        logits[band[i]] - top - math.log(total),
        np.float32(ORDINAL * (band[i] - 1 - (high - low) / total)),
        np.float32(-3 * MIDDLE * ((band[i] == 1) - medium / total)),
    )
