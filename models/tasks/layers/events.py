"""The lowest layer: Gamma events, and the locality of reads."""

import math

from forerun.models.compiled import inner
from forerun.models.tasks.layers.layout import (
    PARTS,
    READ_PARTS,
    Data,
    Parameters,
    State,
)

HALF_LOG_2PI = math.log(2 * math.pi) / 2


@inner
def run_evidence(p: Parameters, data: Data, s: State) -> None:
    """As a function of θ, Gamma events have a log-Gamma likelihood, which is very nearly Normal."""
    for cell in range(len(data.cell_index)):
        part, run = data.cell_index[cell, 0], data.cell_index[cell, 1]
        scale = math.log(1 + p.contention[part] * data.cell_sums[cell, 1])
        for term in range(len(p.slope)):
            scale += p.slope[term] * data.cell_design[cell, term]
        s.cell_scale[cell] = scale
        s.run_sums[part, run, 0] += data.cell_sums[cell, 0]
        s.cell_total[cell] = data.cell_sums[cell, 2] * math.exp(-scale)
        s.run_sums[part, run, 1] += s.cell_total[cell]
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
def event_terms(
    p: Parameters, data: Data, s: State, drawn: int, d: State, d_p: Parameters
) -> float:
    """The rest of the likelihood of parts that are not drawn, and `run_evidence` in reverse."""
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
                log_mean = centre - 0.5 / (weight + 0.1)
                size, d_size = _evidence_size(weight)
                value += size - weight * (1 + log_mean) - precision * centre * centre / 2
                d_precision -= centre * centre / 2
                d_centre -= precision * centre
                d_weight, d_total = d_size - 1 - log_mean, -weight / total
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
        d_scale = d.cell_scale[cell] - d.run_sums[part, run, 1] * s.cell_total[cell]
        if part >= drawn:
            value += p.shape[part] * (data.cell_sums[cell, 3] - count * scale)
            d_p.shape[part] += data.cell_sums[cell, 3] - count * scale
            d_scale -= p.shape[part] * count
        d_p.contention[part] += d_scale * load / (1 + p.contention[part] * load)
        for term in range(len(p.slope)):
            d_p.slope[term] += d_scale * data.cell_design[cell, term]
    return value


@inner
def _evidence_size(w: float) -> tuple[float, float]:
    """log(Γ(w) · (e/w)^w · √precision) for a run of weight w, and its derivative."""
    if w > 30:  # most runs, for which a series saves all the logarithms
        x = 1 / w
        value = HALF_LOG_2PI + x * (-1 / 6 + x * (5 / 16 + x * (-287 / 720 + x * 65 / 128)))
        return value, x * x * (1 / 6 + x * (-5 / 8 + x * (287 / 240 - x * 65 / 32)))
    value = math.lgamma(w) + w - (w - 0.5) * math.log(w) + math.log((w + 1) / (w + 1.5)) / 2
    return value, _digamma(w) - math.log(w) + (1 / w + 1 / (w + 1) - 1 / (w + 1.5)) / 2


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
def label_terms(p: Parameters, data: Data, d_p: Parameters) -> float:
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
def mixture_terms(p: Parameters, data: Data, s: State, d: State, d_p: Parameters) -> float:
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
