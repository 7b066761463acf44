"""The top layer: each part's trend and GP, and the knot."""

import math

from forerun.data.arrays import Floats
from forerun.models.compiled import inner
from forerun.models.kernels import JITTER
from forerun.models.matrices import cholesky, invert, multiply
from forerun.models.tasks.layers.layout import (
    COMPUTE,
    PARTS,
    WRITE,
    Data,
    Parameters,
    State,
)


@inner
def correlate(p: Parameters, data: Data, s: State) -> None:
    for i in range(len(data.compute_gaps)):
        for j in range(i + 1):
            distance = 0.0
            for k in range(len(p.r)):
                distance += p.r[k] * data.compute_gaps[i, j, k]
            s.correlation[i, j] = s.correlation[j, i] = (
                math.exp(-distance) if distance < 50 else 0.0
            )
    cholesky(s.correlation, JITTER, s.factor)


@inner
def correlate_back(data: Data, s: State, d: State, d_p: Parameters) -> None:
    middle, inverse, half = s.scratch[0], s.scratch[1], s.scratch[2]
    multiply(s.factor.T, d.factor, middle)
    for i in range(len(middle)):
        for j in range(i, len(middle)):
            middle[i, j] *= (i == j) / 2
    invert(s.factor, inverse)
    multiply(inverse.T, middle, half)
    multiply(half, inverse, d.correlation)
    for i in range(len(data.compute_gaps)):
        for j in range(len(data.compute_gaps)):
            for k in range(len(d_p.r)):
                d_p.r[k] -= d.correlation[i, j] * s.correlation[i, j] * data.compute_gaps[i, j, k]


@inner
def regress(own: int, p: Parameters, data: Data, s: State) -> float:
    """The log of the nodes' evidence, averaged over one regression's weights."""
    part = own if own < PARTS else WRITE
    _, nodes, terms = data.trend.shape
    basis, inverse, whitened = s.basis[own], s.inverse[own], s.whitened[own]
    weighted, gram, lower, projected = s.scratch[0], s.scratch[1], s.scratch[2], s.scratch[3, 0]
    factor = s.factor if part == COMPUTE else data.cluster_factor
    for i in range(len(basis)):
        projected[i] = 0.0
        for node in range(nodes):
            x = (
                data.trend[own, node, i]
                if i < terms
                else p.amplitude[part] * factor[node, i - terms]
            )
            basis[node, i], weighted[node, i] = x, x * s.nodes[part, node, 0]
            projected[i] += x * s.nodes[part, node, 1]
    multiply(basis.T, weighted, gram)
    cholesky(gram, 1.0, lower)
    invert(lower, inverse)
    marginal = 0.0
    for i in range(len(basis)):
        for j in range(i + 1):
            whitened[i] += inverse[i, j] * projected[j]
        marginal += whitened[i] ** 2 / 2 + math.log(inverse[i, i])
    return marginal


@inner
def sum_over_knots(share: Floats, uniform: float) -> tuple[int, float]:
    """Turn log marginals into shares. Returns a knot, and the log marginal of all parts."""
    value, best, total = 0.0, share[WRITE], 0.0
    for own in range(PARTS, len(share)):
        best = max(best, share[own])
    for own in range(len(share)):
        if own == WRITE or own >= PARTS:
            share[own] = math.exp(share[own] - best)
            total += share[own]
        else:
            value, share[own] = value + share[own], 1.0
    share[WRITE] /= total
    knot, below = 0, share[WRITE]
    for own in range(PARTS, len(share)):
        share[own] /= total
        knot += below <= uniform
        below += share[own]
    return knot, value + best + math.log(total)


@inner
def draw_nodes(own: int, part: int, s: State, noise: Floats) -> None:
    width = s.basis.shape[2]
    for i in range(width):
        for j in range(i, width):
            s.weight_value[part, i] += s.inverse[own, j, i] * (s.whitened[own, j] + noise[j])
        for node in range(s.node_value.shape[1]):
            s.node_value[part, node] += s.basis[own, node, i] * s.weight_value[part, i]


@inner
def regress_back(
    own: int,
    p: Parameters,
    data: Data,
    s: State,
    noise: Floats,
    d: State,
    d_p: Parameters,
    d_noise: Floats,
) -> None:
    """`regress` in reverse, and `draw_nodes` too if there is noise."""
    part, drawn, share = own if own < PARTS else WRITE, len(noise) > 0, s.share[own]
    if share < 1e-14:
        return
    _, nodes, terms = data.trend.shape
    b, v, d_basis = s.whitened[own], d.whitened[own], d.basis[own]
    spread, middle, d_spread = s.scratch[0], s.scratch[1], s.scratch[2]
    multiply(s.basis[own], s.inverse[own].T, spread)  # the nodes' loadings on whitened weights
    for i in range(len(noise)):
        for node in range(nodes):
            v[i] += spread[node, i] * d.node_value[part, node]
        d_noise[i] = v[i]
    # Twice the derivative for the weights' precision, in whitened coordinates.
    for i in range(len(b)):
        for j in range(i + 1):
            x = share * (b[i] * b[j] + (i == j)) + v[i] * b[j] + v[j] * b[i]
            middle[i, j] = middle[j, i] = -x - (noise[i] * v[j] if drawn else 0.0)
    multiply(spread, middle, d_spread)
    for node in range(nodes):
        precision, shift = s.nodes[part, node, 0], s.nodes[part, node, 1]
        for i in range(len(b)):
            d_b = share * b[i] + v[i]
            d.nodes[part, node, 0] += d_spread[node, i] * spread[node, i] / 2
            d.nodes[part, node, 1] += d_b * spread[node, i]
            d_spread[node, i] = precision * d_spread[node, i] + shift * d_b
    multiply(d_spread, s.inverse[own], d_basis)
    for node in range(nodes):
        for i in range(terms, len(b)):
            x = d_basis[node, i] + d.node_value[part, node] * s.weight_value[part, i]
            d_p.amplitude[part] += x * s.basis[own, node, i] / p.amplitude[part]
            if part == COMPUTE:
                d.factor[node, i - terms] = x * p.amplitude[part]
