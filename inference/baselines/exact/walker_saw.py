"""Walker and Saw's distribution of a sum of t variables with odd degrees of freedom [3.25–3.29].

With ν = 2m + 1, T/√ν has the characteristic function e^−|t| θ_m(|t|) / θ_m(0), where θ_m is the
reverse Bessel polynomial. A product of these, written in the basis θ_0, θ_1, …, is therefore a
mixture of t distributions. The change of basis cancels so heavily that floating point fails by
100 degrees of freedom, so it is done in integers.
"""

from collections.abc import Sequence
from math import factorial, prod, sqrt

import numpy as np

from forerun.data.arrays import Floats

RESOLUTION = 2**44  # each term's share of the total width is rounded to a multiple of 1/this


def walker_saw(scales: Sequence[float], dfs: Sequence[int]) -> tuple[Floats, Floats, Floats]:
    """The weights η, scales and degrees of freedom of the mixture that equals Σ scale · T_df."""
    widths = [scale * sqrt(df) for scale, df in zip(scales, dfs, strict=True)]
    total = sum(widths)
    shares = [round(width / total * RESOLUTION) for width in widths]

    product = [1]
    for share, df in zip(shares, dfs, strict=True):
        product = _multiply(product, [c * share**k for k, c in enumerate(_bessel(df // 2))])
    whole, degree = sum(shares), len(product) - 1
    powers = [c * whole ** (degree - k) for k, c in enumerate(product)]

    weights = [c * _bessel_at_zero(m) / powers[0] for m, c in enumerate(_in_bessel_basis(powers))]
    mixed_dfs = 2.0 * np.arange(len(weights)) + 1
    return np.array(weights), total / np.sqrt(mixed_dfs), mixed_dfs


def _bessel(m: int) -> list[int]:
    """The coefficients of θ_m, from the constant up."""
    return [
        factorial(2 * m - k) // (factorial(k) * factorial(m - k) * 2 ** (m - k))
        for k in range(m + 1)
    ]


def _bessel_at_zero(m: int) -> int:
    return prod(range(1, 2 * m, 2))


def _multiply(left: list[int], right: list[int]) -> list[int]:
    product = [0] * (len(left) + len(right) - 1)
    for i, a in enumerate(left):
        for j, b in enumerate(right):
            product[i + j] += a * b
    return product


def _in_bessel_basis(powers: list[int]) -> list[int]:
    """What [3.27, 3.28] do, by Horner's rule in t², which multiplies only by small numbers.

    It rests on 1 = θ_0, t = θ_1 − θ_0 and t² θ_m = θ_{m+2} − (2m + 3) θ_{m+1}.
    """
    padded = [*powers, 0]
    series: list[int] = []
    for k in reversed(range(0, len(powers), 2)):
        raised = [padded[k] - padded[k + 1], padded[k + 1], *series]
        for m, c in enumerate(series):
            raised[m + 1] -= (2 * m + 3) * c
        series = raised
    return series[: len(powers)]
