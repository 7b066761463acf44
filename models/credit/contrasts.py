"""The contrasts between classes, and their covariance.

The softmax sees only differences between classes, so the GP has one output fewer than there are
classes. The contrasts are orthonormal polynomials in a class's position.
"""

from typing import Any

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.credit.classes import Classes


def contrast_matrix(count: int) -> Floats:
    """Contrast × class. For three classes the rows are (−1, 0, 1)/√2 and (1, −2, 1)/√6."""
    q, r = np.linalg.qr(np.vander(np.linspace(-1, 1, count), increasing=True))
    contrasts: Floats = (q * np.sign(r.diagonal())).T[1:]
    return contrasts


def is_ordinal(classes: Classes) -> bool:
    """Whether the first contrast stands out. Otherwise the prior treats all classes alike."""
    return classes.ordered and len(classes) > 2


def contrast_names(classes: Classes) -> tuple[str, ...]:
    names = [f"degree {degree}" for degree in range(1, len(classes))]
    return ("ordinal", "middle", *names[2:]) if is_ordinal(classes) else tuple(names)


def mixing(size: int, amplitude: Any, second_scale: Any = 1.0, correlation: Any = 0.0) -> Floats:
    """The Cholesky factor L of the contrasts' covariance Kc = L Lᵀ, along the last two axes.

    The first contrast has the scale `amplitude`, and the others `second_scale` times that. Only
    the first two are correlated.
    """
    second = np.asarray(amplitude * second_scale)
    lower = second[..., None, None] * np.eye(size)
    lower[..., 0, 0] = amplitude
    if size > 1:
        lower[..., 1, 0] = second * correlation
        lower[..., 1, 1] = second * np.sqrt(1 - correlation**2)
    return lower
