"""The task model's likelihood and its gradient, with the Gaussian layers integrated out.

For each part, with θ a run's log rate:

    event rate ~ Gamma(shape, mean = exp(θ + slopes · x) · (1 + contention · load))
    θ          ~ Normal(setting, run_sd)
    setting    ~ Normal(node, setting_sd)
    node       = basis · weights, the trend and the GP together, with weights ~ Normal(0, I)

Evidence about a quantity u is a function exp(shift·u − precision·u²/2), stored as the pair
(precision, shift); zeros mean that nothing was seen. Evidence climbs the layers to give the
likelihood, and draws descend them. `d` and names that start with `d_` hold derivatives of the
log likelihood, and each `_back` function is the reverse pass of its namesake. The same graph
in PyTensor's own operations takes minutes to compile.
"""

import math
from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.data.tasks.parts import Part
from forerun.models.compiled import compiled, inner
from forerun.models.kernels import JITTER
from forerun.models.packing import view

PARTS = len(Part)
COMPUTE = int(Part.compute)
WRITE = int(Part.write)
READ_PARTS = 2  # local, then remote: the first two parts


class Parameters(NamedTuple):
    """What NUTS samples, in the order in which it is packed into one vector."""

    shape: Floats
    contention: Floats
    run_sd: Floats
    setting_sd: Floats
    amplitude: Floats
    r: Floats
    miss: Floats
    slope: Floats
    noise: Floats  # for each drawn part: its weights, then settings, then runs


class Data(NamedTuple):
    """Sufficient statistics. Rates are relative to the prior's rate for the part."""

    # A cell holds the events that share a part, a run, streaming and a level of load.
    # An unlabelled read is shared out between two cells by the first guess at its locality.
    cell_index: Ints  # part, run
    cell_sums: Floats  # count, mean load, sum of rates, sum of log rates
    cell_design: Floats
    run_locality: Floats  # γ/N, reads labelled local, reads labelled remote
    setting_of_run: Ints
    node_of_setting: Ints  # part × setting
    # There is a regression for each part, then one for the writes at each further knot.
    trend: Floats  # regression × node × term, scaled by the priors
    cluster_factor: Floats
    compute_gaps: Floats
    # If any read is unlabelled, all reads are also held in pools of like ones, for the mixture.
    pool_index: Ints  # local cell, remote cell, label (a part, or -1)
    pool_sums: Floats  # count, then mean rate and mean log rate as local and as remote


class State(NamedTuple):
    """Everything between the parameters and the likelihood. Matrices are padded to be square."""

    cell_scale: Floats  # log of the factor between a cell's mean and its run's
    cell_mean: Floats  # for the mixture: log mean, 1 / mean, log chance of the cell's locality
    run_sums: Floats  # part × run: count, rescaled total
    runs: Floats  # evidence, as are the next two
    settings: Floats
    nodes: Floats
    correlation: Floats  # of the compute GP
    factor: Floats  # its Cholesky factor
    basis: Floats  # regression × node × weight
    inverse: Floats  # of the Cholesky factor of the weights' posterior precision
    whitened: Floats  # inverse · basisᵀ · shift
    share: Floats  # the probability of a regression's knot, or 1
    weight_value: Floats  # draws, as are the next three
    node_value: Floats
    setting_value: Floats
    run_value: Floats
    scratch: Floats


@compiled
def draw_latents(packed: Floats, floats: Floats, ints: Ints, uniform: float) -> tuple[int, State]:
    """Which knot, and a state with draws of every part that `packed` has noise for."""
    data = _unpack_data(floats, ints)
    s = _blank(data)
    return _forward(_unpack(packed, data), data, s, uniform)[0], s


def log_likelihood(packed: Floats, floats: Floats, ints: Ints, gradient: Floats) -> float:
    """The log likelihood, up to a constant. `gradient` comes in as zeros and is filled.

    The mixture needs the reads' θ itself. It is drawn from its posterior under the first guess
    at the labels, and that guess is divided out again: the model is unchanged, and NUTS sees
    noise that is close to standard normal.
    """
    data = _unpack_data(floats, ints)
    p, d_p = _unpack(packed, data), _unpack(gradient, data)
    s, d = _blank(data), _blank(data)
    _, value = _forward(p, data, s, 0.0)
    weights, settings, size = _noise_layout(data)
    drawn = len(p.noise) // size
    value += _labels(p, data, d_p)
    if drawn:
        value += _mixture(p, data, s, d, d_p)
    for part in range(drawn):
        noise, d_noise = p.noise[part * size :], d_p.noise[part * size :]
        d_p.run_sd[part] += _descend_back(
            s.runs[part], p.run_sd[part], data.setting_of_run, s.setting_value[part],
            noise[settings:], d.run_value[part], d.runs[part], d.setting_value[part],
            d_noise[settings:],
        )  # fmt: skip
        d_p.setting_sd[part] += _descend_back(
            s.settings[part], p.setting_sd[part], data.node_of_setting[part], s.node_value[part],
            noise[weights:], d.setting_value[part], d.settings[part], d.node_value[part],
            d_noise[weights:],
        )  # fmt: skip
    for own in range(len(s.share)):
        first = min(own, drawn) * size
        last = first + weights * (own < drawn)
        _regress_back(own, p, data, s, p.noise[first:last], d, d_p, d_p.noise[first:last])
    _correlate_back(data, s, d, d_p)
    for part in range(PARTS):
        d_p.setting_sd[part] += _climb_back(
            s.settings[part],
            p.setting_sd[part],
            data.node_of_setting[part],
            d.nodes[part],
            d.settings[part],
        )
        d_p.run_sd[part] += _climb_back(
            s.runs[part], p.run_sd[part], data.setting_of_run, d.settings[part], d.runs[part]
        )
    return value + _events(p, data, s, drawn, d, d_p)


@inner
def _forward(p: Parameters, data: Data, s: State, uniform: float) -> tuple[int, float]:
    """Climb all the layers, choose a knot by `uniform`, and descend where there is noise."""
    _run_evidence(p, data, s)
    _correlate(p, data, s)
    value = 0.0
    for part in range(PARTS):
        value += _climb(s.runs[part], p.run_sd[part], data.setting_of_run, s.settings[part])
        value += _climb(
            s.settings[part], p.setting_sd[part], data.node_of_setting[part], s.nodes[part]
        )
    for own in range(len(s.share)):
        s.share[own] = _regress(own, p, data, s)
    knot, marginal = _sum_over_knots(s.share, uniform)

    weights, settings, size = _noise_layout(data)
    for part in range(len(p.noise) // size):
        noise = p.noise[part * size :]
        _draw_nodes(PARTS - 1 + knot if part == WRITE and knot else part, part, s, noise)
        _descend(
            s.settings[part], p.setting_sd[part], data.node_of_setting[part], s.node_value[part],
            noise[weights:], s.setting_value[part],
        )  # fmt: skip
        _descend(
            s.runs[part], p.run_sd[part], data.setting_of_run, s.setting_value[part],
            noise[settings:], s.run_value[part],
        )  # fmt: skip
    return knot, value + marginal


@compiled
def _unpack(x: Floats, data: Data) -> Parameters:
    n = PARTS
    miss = 5 * n + data.compute_gaps.shape[2]
    noise = miss + 1 + data.cell_design.shape[1]
    return Parameters(
        x[:n], x[n : 2 * n], x[2 * n : 3 * n], x[3 * n : 4 * n], x[4 * n : 5 * n],
        x[5 * n : miss], x[miss : miss + 1], x[miss + 1 : noise], x[noise:],
    )  # fmt: skip


@compiled
def _unpack_data(floats: Floats, ints: Ints) -> Data:
    return Data(
        view(ints, ints, 0)[0], view(floats, ints, 1)[0], view(floats, ints, 2)[0],
        view(floats, ints, 3)[0], view(ints, ints, 4)[0, 0], view(ints, ints, 5)[0],
        view(floats, ints, 6), view(floats, ints, 7)[0], view(floats, ints, 8),
        view(ints, ints, 9)[0], view(floats, ints, 10)[0],
    )  # fmt: skip


@compiled
def _blank(data: Data) -> State:
    regressions, nodes, terms = data.trend.shape
    cells, runs, settings = (
        len(data.cell_index),
        len(data.run_locality),
        data.node_of_setting.shape[1],
    )
    width = terms + nodes
    return State(
        np.zeros(cells), np.zeros((cells, 3)), np.zeros((PARTS, runs, 2)),
        np.zeros((PARTS, runs, 2)), np.zeros((PARTS, settings, 2)), np.zeros((PARTS, nodes, 2)),
        np.zeros((width, width)), np.zeros((width, width)),
        np.zeros((regressions, width, width)), np.zeros((regressions, width, width)),
        np.zeros((regressions, width)), np.zeros(regressions),
        np.zeros((PARTS, width)), np.zeros((PARTS, nodes)), np.zeros((PARTS, settings)),
        np.zeros((PARTS, runs)), np.zeros((4, width, width)),
    )  # fmt: skip


@inner
def _noise_layout(data: Data) -> tuple[int, int, int]:
    """Where one part's noise for weights, for settings and for runs ends."""
    weights = data.trend.shape[1] + data.trend.shape[2]
    settings = weights + data.node_of_setting.shape[1]
    return weights, settings, settings + len(data.run_locality)


# Events


@inner
def _run_evidence(p: Parameters, data: Data, s: State) -> None:
    """As a function of θ, Gamma events have a log-Gamma likelihood, which is very nearly Normal."""
    for cell in range(len(data.cell_index)):
        part, run = data.cell_index[cell, 0], data.cell_index[cell, 1]
        scale = math.log(1 + p.contention[part] * data.cell_sums[cell, 1])
        for term in range(len(p.slope)):
            scale += p.slope[term] * data.cell_design[cell, term]
        s.cell_scale[cell] = scale
        s.run_sums[part, run, 0] += data.cell_sums[cell, 0]
        s.run_sums[part, run, 1] += data.cell_sums[cell, 2] * math.exp(-scale)
    for part in range(PARTS):
        for run in range(len(data.run_locality)):
            count, total = s.run_sums[part, run, 0], s.run_sums[part, run, 1]
            if count > 0:
                # The log-Gamma's moments, by series that stay finite as the weight goes to 0.
                weight = p.shape[part] * count
                precision = weight * (weight + 1) / (weight + 1.5)
                s.runs[part, run, 0] = precision
                s.runs[part, run, 1] = precision * (math.log(total / count) + 0.5 / (weight + 0.1))


@inner
def _events(p: Parameters, data: Data, s: State, drawn: int, d: State, d_p: Parameters) -> float:
    """The rest of the likelihood of the parts that are not drawn, and `_run_evidence` in reverse."""
    value = 0.0
    for part in range(PARTS):
        shape, events = p.shape[part], 0.0
        for run in range(len(data.run_locality)):
            count, total = s.run_sums[part, run, 0], s.run_sums[part, run, 1]
            if count == 0:
                continue
            weight, precision = shape * count, s.runs[part, run, 0]
            centre = s.runs[part, run, 1] / precision
            d_precision = d.runs[part, run, 0] + d.runs[part, run, 1] * centre
            d_centre, d_weight, d_total = d.runs[part, run, 1] * precision, 0.0, 0.0
            if part >= drawn:
                events += count
                value += (math.log(precision) - precision * centre * centre) / 2
                d_precision += (1 / precision - centre * centre) / 2
                d_centre -= precision * centre
                value += math.lgamma(weight) - weight * math.log(shape * total)
                d_weight, d_total = _digamma(weight) - math.log(shape * total) - 1, -weight / total
            d_weight += d_precision * (1 - 0.75 / (weight + 1.5) ** 2)
            d_weight -= d_centre * 0.5 / (weight + 0.1) ** 2
            d_p.shape[part] += d_weight * count
            d.run_sums[part, run, 1] = d_total + d_centre / total
        normaliser, d_normaliser = _normaliser(shape)
        value += events * normaliser
        d_p.shape[part] += events * d_normaliser
    for cell in range(len(data.cell_index)):
        part, run = data.cell_index[cell, 0], data.cell_index[cell, 1]
        count, load, scale = data.cell_sums[cell, 0], data.cell_sums[cell, 1], s.cell_scale[cell]
        d_scale = d.cell_scale[cell] - d.run_sums[part, run, 1] * data.cell_sums[
            cell, 2
        ] * math.exp(-scale)
        if part >= drawn:
            value += p.shape[part] * (data.cell_sums[cell, 3] - count * scale)
            d_p.shape[part] += data.cell_sums[cell, 3] - count * scale
            d_scale -= p.shape[part] * count
        d_p.contention[part] += d_scale * load / (1 + p.contention[part] * load)
        for term in range(len(p.slope)):
            d_p.slope[term] += d_scale * data.cell_design[cell, term]
    return value


@inner
def _normaliser(shape: float) -> tuple[float, float]:
    """The Gamma density's log(shape^shape / Γ(shape)), and its derivative."""
    return shape * math.log(shape) - math.lgamma(shape), math.log(shape) + 1 - _digamma(shape)


@inner
def _digamma(x: float) -> float:
    below = 0.0
    while 0 < x < 10:
        below -= 1 / x
        x += 1
    y = 1 / (x * x)
    return below + math.log(x) - 0.5 / x - y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y / 240)))


@inner
def _labels(p: Parameters, data: Data, d_p: Parameters) -> float:
    """local ~ Bernoulli(γ/N · (1 − miss)), for the reads that have a label."""
    value, kept = 0.0, 1 - p.miss[0]
    for run in range(len(data.run_locality)):
        share, local, remote = (
            data.run_locality[run, 0],
            data.run_locality[run, 1],
            data.run_locality[run, 2],
        )
        value += local * math.log(share * kept) + remote * math.log1p(-share * kept)
        d_p.miss[0] += remote * share / (1 - share * kept) - local / kept
    return value


@inner
def _mixture(p: Parameters, data: Data, s: State, d: State, d_p: Parameters) -> float:
    """The reads' exact likelihood with unknown localities summed out, over the guessed one."""
    value, kept = 0.0, 1 - p.miss[0]
    for cell in range(len(data.cell_index)):
        part, run = data.cell_index[cell, 0], data.cell_index[cell, 1]
        if part < READ_PARTS:
            local = data.run_locality[run, 0] * kept
            s.cell_mean[cell, 0] = s.run_value[part, run] + s.cell_scale[cell]
            s.cell_mean[cell, 1] = math.exp(-s.cell_mean[cell, 0])
            s.cell_mean[cell, 2] = math.log(1 - local if part else local)

    normalisers = _normaliser(p.shape[0]), _normaliser(p.shape[1])
    for pool in range(len(data.pool_index)):
        count, label = data.pool_sums[pool, 0], data.pool_index[pool, 2]
        near, far = data.pool_index[pool, 0], data.pool_index[pool, 1]
        ratios = (
            data.pool_sums[pool, 1] * s.cell_mean[near, 1],
            data.pool_sums[pool, 2] * s.cell_mean[far, 1],
        )
        slacks = (
            data.pool_sums[pool, 3] - s.cell_mean[near, 0] - ratios[0],
            data.pool_sums[pool, 4] - s.cell_mean[far, 0] - ratios[1],
        )
        local = normalisers[0][0] + p.shape[0] * slacks[0] + (label < 0) * s.cell_mean[near, 2]
        remote = normalisers[1][0] + p.shape[1] * slacks[1] + (label < 0) * s.cell_mean[far, 2]
        best = label if label >= 0 else int(remote > local)
        odds = math.exp(-abs(remote - local)) if label < 0 else 0.0
        value += count * ((remote if best else local) + math.log(1 + odds))
        for part in range(READ_PARTS):
            cell, reads = (
                far if part else near,
                count * (1.0 if part == best else odds) / (1 + odds),
            )
            d_p.shape[part] += reads * (normalisers[part][1] + slacks[part])
            d.cell_scale[cell] += reads * p.shape[part] * (ratios[part] - 1)
            d.cell_mean[cell, 2] += (label < 0) * reads

    for cell in range(len(data.cell_index)):
        part, run = data.cell_index[cell, 0], data.cell_index[cell, 1]
        if part < READ_PARTS:
            share = data.run_locality[run, 0]
            d.run_value[part, run] += d.cell_scale[cell]
            d_p.miss[0] += d.cell_mean[cell, 2] * (
                share / (1 - share * kept) if part else -1 / kept
            )
    for part in range(READ_PARTS):
        for run in range(len(data.run_locality)):
            precision, shift, theta = (
                s.runs[part, run, 0],
                s.runs[part, run, 1],
                s.run_value[part, run],
            )
            value -= theta * (shift - precision * theta / 2)
            d.run_value[part, run] -= shift - precision * theta
            d.runs[part, run, 0] += theta * theta / 2
            d.runs[part, run, 1] -= theta
    return value


# Runs and settings: child ~ Normal(parent, sd). The reverse passes return the derivative for sd.


@inner
def _climb(evidence: Floats, sd: float, parent: Ints, above: Floats) -> float:
    """Pass the evidence up to the parents, and return the log factor that is left."""
    log_factor = 0.0
    for i in range(len(parent)):
        precision, shift = evidence[i, 0], evidence[i, 1]
        kept = 1 / (1 + precision * sd * sd)
        above[parent[i], 0] += precision * kept
        above[parent[i], 1] += shift * kept
        log_factor += (math.log(kept) + kept * (shift * sd) ** 2) / 2
    return log_factor


@inner
def _climb_back(
    evidence: Floats, sd: float, parent: Ints, d_above: Floats, d_evidence: Floats
) -> float:
    d_sd = 0.0
    for i in range(len(parent)):
        precision, shift = evidence[i, 0], evidence[i, 1]
        d_precision, d_shift = d_above[parent[i], 0], d_above[parent[i], 1]
        kept = 1 / (1 + precision * sd * sd)
        d_kept = d_precision * precision + d_shift * shift + (1 / kept + (shift * sd) ** 2) / 2
        d_evidence[i, 0] += kept * (d_precision - d_kept * kept * sd * sd)
        d_evidence[i, 1] += kept * (d_shift + shift * sd * sd)
        d_sd += kept * sd * (shift * shift - 2 * d_kept * kept * precision)
    return d_sd


@inner
def _descend(
    evidence: Floats, sd: float, parent: Ints, above: Floats, noise: Floats, child: Floats
) -> None:
    """Draw each child, given its parent's value and its own evidence."""
    for i in range(len(parent)):
        kept = 1 / (1 + evidence[i, 0] * sd * sd)
        child[i] = (
            kept * (above[parent[i]] + evidence[i, 1] * sd * sd) + math.sqrt(kept) * sd * noise[i]
        )


@inner
def _descend_back(
    evidence: Floats, sd: float, parent: Ints, above: Floats, noise: Floats,
    d_child: Floats, d_evidence: Floats, d_above: Floats, d_noise: Floats,
) -> float:  # fmt: skip
    d_sd = 0.0
    for i in range(len(parent)):
        precision, shift = evidence[i, 0], evidence[i, 1]
        kept = 1 / (1 + precision * sd * sd)
        root = math.sqrt(kept)
        d_kept = d_child[i] * (above[parent[i]] + shift * sd * sd + sd * noise[i] / (2 * root))
        d_above[parent[i]] += d_child[i] * kept
        d_noise[i] = d_child[i] * root * sd
        d_evidence[i, 0] -= d_kept * (kept * sd) ** 2
        d_evidence[i, 1] += d_child[i] * kept * sd * sd
        d_sd += (
            d_child[i] * (2 * kept * shift * sd + root * noise[i])
            - 2 * d_kept * kept * kept * precision * sd
        )
    return d_sd


# Trends and GPs


@inner
def _correlate(p: Parameters, data: Data, s: State) -> None:
    for i in range(len(data.compute_gaps)):
        for j in range(i + 1):
            distance = 0.0
            for k in range(len(p.r)):
                distance += p.r[k] * data.compute_gaps[i, j, k]
            s.correlation[i, j] = s.correlation[j, i] = (
                math.exp(-distance) if distance < 50 else 0.0
            )
    _cholesky(s.correlation, JITTER, s.factor)


@inner
def _correlate_back(data: Data, s: State, d: State, d_p: Parameters) -> None:
    middle, inverse, half = s.scratch[0], s.scratch[1], s.scratch[2]
    _multiply(s.factor.T, d.factor, middle)
    for i in range(len(middle)):
        for j in range(i, len(middle)):
            middle[i, j] *= (i == j) / 2
    _invert(s.factor, inverse)
    _multiply(inverse.T, middle, half)
    _multiply(half, inverse, d.correlation)
    for i in range(len(data.compute_gaps)):
        for j in range(len(data.compute_gaps)):
            for k in range(len(d_p.r)):
                d_p.r[k] -= d.correlation[i, j] * s.correlation[i, j] * data.compute_gaps[i, j, k]


@inner
def _regress(own: int, p: Parameters, data: Data, s: State) -> float:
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
    _multiply(basis.T, weighted, gram)
    _cholesky(gram, 1.0, lower)
    _invert(lower, inverse)
    marginal = 0.0
    for i in range(len(basis)):
        for j in range(i + 1):
            whitened[i] += inverse[i, j] * projected[j]
        marginal += whitened[i] ** 2 / 2 + math.log(inverse[i, i])
    return marginal


@inner
def _sum_over_knots(share: Floats, uniform: float) -> tuple[int, float]:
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
def _draw_nodes(own: int, part: int, s: State, noise: Floats) -> None:
    width = s.basis.shape[2]
    for i in range(width):
        for j in range(i, width):
            s.weight_value[part, i] += s.inverse[own, j, i] * (s.whitened[own, j] + noise[j])
        for node in range(s.node_value.shape[1]):
            s.node_value[part, node] += s.basis[own, node, i] * s.weight_value[part, i]


@inner
def _regress_back(
    own: int,
    p: Parameters,
    data: Data,
    s: State,
    noise: Floats,
    d: State,
    d_p: Parameters,
    d_noise: Floats,
) -> None:
    """`_regress` in reverse, and `_draw_nodes` too if there is noise."""
    part, drawn, share = own if own < PARTS else WRITE, len(noise) > 0, s.share[own]
    if share < 1e-14:
        return
    _, nodes, terms = data.trend.shape
    b, v, d_basis = s.whitened[own], d.whitened[own], d.basis[own]
    spread, middle, d_spread = s.scratch[0], s.scratch[1], s.scratch[2]
    _multiply(s.basis[own], s.inverse[own].T, spread)  # the nodes' loadings on whitened weights
    for i in range(len(noise)):
        for node in range(nodes):
            v[i] += spread[node, i] * d.node_value[part, node]
        d_noise[i] = v[i]
    # Twice the derivative for the weights' precision, in whitened coordinates.
    for i in range(len(b)):
        for j in range(i + 1):
            x = share * (b[i] * b[j] + (i == j)) + v[i] * b[j] + v[j] * b[i]
            middle[i, j] = middle[j, i] = -x - (noise[i] * v[j] if drawn else 0.0)
    _multiply(spread, middle, d_spread)
    for node in range(nodes):
        precision, shift = s.nodes[part, node, 0], s.nodes[part, node, 1]
        for i in range(len(b)):
            d_b = share * b[i] + v[i]
            d.nodes[part, node, 0] += d_spread[node, i] * spread[node, i] / 2
            d.nodes[part, node, 1] += d_b * spread[node, i]
            d_spread[node, i] = precision * d_spread[node, i] + shift * d_b
    _multiply(d_spread, s.inverse[own], d_basis)
    for node in range(nodes):
        for i in range(terms, len(b)):
            x = d_basis[node, i] + d.node_value[part, node] * s.weight_value[part, i]
            d_p.amplitude[part] += x * s.basis[own, node, i] / p.amplitude[part]
            if part == COMPUTE:
                d.factor[node, i - terms] = x * p.amplitude[part]


# Linear algebra on small square matrices, in place


@compiled
def _multiply(a: Floats, b: Floats, product: Floats) -> None:
    np.dot(a, b, product)


@inner
def _cholesky(matrix: Floats, diagonal: float, lower: Floats) -> None:
    """The lower triangle of the factor of matrix + diagonal · I."""
    for j in range(len(matrix)):
        for i in range(j, len(matrix)):
            left = matrix[i, j]
            for k in range(j):
                left -= lower[i, k] * lower[j, k]
            lower[i, j] = math.sqrt(left + diagonal) if i == j else left / lower[j, j]


@inner
def _invert(lower: Floats, inverse: Floats) -> None:
    for i in range(len(lower)):
        for j in range(len(lower)):
            inverse[i, j] = i == j
        for k in range(i):
            for j in range(k + 1):
                inverse[i, j] -= lower[i, k] * inverse[k, j]
        for j in range(i + 1):
            inverse[i, j] /= lower[i, i]
