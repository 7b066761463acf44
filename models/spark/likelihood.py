"""The Spark model's likelihood and its gradient. `process.py` has its maths in plain NumPy."""

import math
from typing import Any

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.models.compiled import allocating, inner
from forerun.models.packing import view
from forerun.models.spark.observations import Observations
from forerun.models.spark.process import FAILURE_SHAPE, FINEST, FREEDOM, least_variance

# Numba recompiles only when this file changes, so it carries a checksum of the code that it calls.
CALLED_CODE = "701d0cef"
JITTER, STAGE_NOISE, KNEE, LOCALITY, FAILURE_RATE, DRIVER_NOISE, VECTORS = range(7)
LEVEL, ODDS, LATER_SPREAD, FIRST_SPREAD, ELASTICITY, GROWTH, SLOWDOWN, BY_STAGE = range(8)
LOG_TIME, SIZE, REMOTE, FLOOR, GROWN = range(5)


def likelihood_data(seen: Observations, frailty: Floats, entries: list[int]) -> list[Any]:
    """What `log_likelihood` reads. The vectors by stage, run and cell have these `entries`."""
    tasks, cells = seen.tasks, seen.application.cells
    centres = seen.stages[["size", "remote"]].to_numpy()[tasks["stage"]]
    size, remote = (tasks[["size", "remote"]].to_numpy() - centres).T
    floor = least_variance(tasks["seconds"].to_numpy())
    grown = cells["size"].to_numpy()[tasks["cell"]]
    totals = cells.groupby("stage")[["tasks", "failures"]].sum()
    counts = tasks.groupby("stage").size() / cells.groupby("stage").size()
    ordered, driver = cells.sort_values("stage", kind="stable"), seen.log_driver
    return [
        np.column_stack([np.log(tasks["seconds"]), size, remote, floor, grown]),
        tasks[["stage", "cell", "first", "previous"]].to_numpy(np.int64),
        np.column_stack([seen.stages["mostly_first"], frailty, counts, totals]).astype(float),
        np.column_stack([ordered.index, ordered["run"]]).astype(np.int64),
        ordered["slots"].to_numpy(float),
        ordered["stage"].searchsorted(np.arange(len(totals) + 1)).astype(np.int64),
        np.array([driver.var() * len(driver), len(driver) - 1]),
        np.array(entries),
    ]


def log_likelihood(p: Floats, floats: Floats, ints: Ints, gradient: Floats) -> float:
    """The log likelihood, up to a constant. `gradient` comes in as zeros and is filled."""
    by_stage, cells = view(floats, ints, 2)[0], view(ints, ints, 3)[0]
    entries, run_entries, cell_entries = view(ints, ints, 7)[0, 0]
    runs = VECTORS + BY_STAGE * entries
    # The first run's cells have no offset, so those of the others count from here.
    offsets = runs + run_entries - len(by_stage)
    seen, places = view(floats, ints, 0)[0], view(ints, ints, 1)[0]
    value = _tasks(p, seen, places, by_stage, entries, offsets, offsets + cell_entries, gradient)
    slots, edges = view(floats, ints, 4)[0, 0], view(ints, ints, 5)[0, 0]
    for stage in range(len(by_stage)):
        _, frailty, count, tasks, failures = by_stage[stage]
        expected = p[FAILURE_RATE] * tasks
        exposed = (failures + FAILURE_SHAPE, expected + FAILURE_SHAPE)
        value += failures * math.log(expected) - exposed[0] * math.log(exposed[1])
        gradient[FAILURE_RATE] += failures / p[FAILURE_RATE] - tasks * exposed[0] / exposed[1]
        a, b, slowdown = edges[stage], edges[stage + 1], VECTORS + SLOWDOWN * entries + stage
        if b - a > 1:
            value += _cells(
                p, cells[a:b], slots[a:b], frailty, count, slowdown, runs, offsets, gradient
            )
    squares, repeats = view(floats, ints, 6)[0, 0]
    noise = p[DRIVER_NOISE]
    gradient[DRIVER_NOISE] = squares / noise**3 - repeats / noise
    return float(value - squares / (2 * noise**2) - repeats * math.log(noise))


@inner
def _student(squares: float, variance: float, freedom: float, count: float) -> Any:
    """A multivariate t's log density, and its derivatives for the squares and the variance."""
    weight = (freedom + count) / (freedom * variance + squares)
    value = -(freedom + count) * math.log1p(squares / (freedom * variance))
    value -= count * math.log(variance)
    return value / 2, -weight / 2, (weight * squares - count) / (2 * variance)


@allocating
def _tasks(
    p: Floats,
    tasks: Floats,
    places: Ints,
    by_stage: Floats,
    entries: int,
    offsets: int,
    warm_up_offsets: int,
    d: Floats,
) -> float:
    """Each task's log time, given its own in the previous run if it has one."""
    odds = np.empty(len(by_stage))
    base = np.empty(len(by_stage))
    for stage in range(len(by_stage)):
        odds[stage] = math.exp(p[VECTORS + ODDS * entries + stage])
        base[stage] = p[VECTORS + stage] - math.log1p(by_stage[stage, 0] * odds[stage])
    work, warm_up, residual = np.empty(len(tasks)), np.empty(len(tasks)), np.empty(len(tasks))
    for i in range(len(tasks)):
        stage, cell, first = places[i, 0], places[i, 1], places[i, 2]
        work[i] = math.exp(
            p[VECTORS + ELASTICITY * entries + stage] * tasks[i, SIZE]
            + p[VECTORS + GROWTH * entries + stage] * tasks[i, GROWN]
            + p[LOCALITY] * tasks[i, REMOTE]
        )
        warm_up[i], residual[i] = first * odds[stage], tasks[i, LOG_TIME] - base[stage]
        if cell >= len(by_stage):
            warm_up[i] *= math.exp(p[warm_up_offsets + cell])
            residual[i] -= p[offsets + cell]
        residual[i] -= math.log(work[i] + warm_up[i])

    value, from_next = 0.0, 0.0  # the next run's derivative for this one's residual
    for i in range(len(tasks) - 1, -1, -1):
        stage, cell, first, previous = places[i, 0], places[i, 1], places[i, 2], places[i, 3]
        was_first = places[previous, 2] if previous >= 0 else first
        at = VECTORS + (LATER_SPREAD + was_first) * entries + stage
        spread, warm = p[at] ** 2, warm_up[i]
        share = kept_share = work[i] / (work[i] + warm)
        to_previous = 0.0
        if previous < 0:
            variance = spread + tasks[i, FLOOR]
            term = -(residual[i] ** 2 / variance + math.log(variance)) / 2
            d_gap = -residual[i] / variance
            d[at] += p[at] * (d_gap**2 - 1 / variance)
        else:
            old, jitter = residual[previous], p[JITTER]
            variance = (FREEDOM * spread + old**2) / (FREEDOM + 1)
            pull = variance / (variance + jitter**2)
            gap, reach = residual[i] - pull * old, 1.0
            if first > was_first:  # what lasts is in the work, and not in the new warm-up
                kept = work[i] * math.exp(pull * old)
                reach = kept_share = kept / (kept + warm)
                gap = residual[i] - math.log((kept + warm) / (work[i] + warm))
            term, d_squares, d_variance = _student(
                gap**2, variance * (1 - pull**2) + tasks[i, FLOOR], FREEDOM + 1.0, 1.0
            )
            d_gap = 2 * gap * d_squares
            d_pull = -d_gap * reach * old - 2 * d_variance * variance * pull
            d_own = d_variance * (1 - pull**2) + d_pull * pull * (1 - pull) / variance
            d[JITTER] -= 2 * d_pull * pull * jitter / (variance + jitter**2)
            d[at] += 2 * d_own * FREEDOM * p[at] / (FREEDOM + 1)
            to_previous = 2 * d_own * old / (FREEDOM + 1) - d_gap * reach * pull
        value += term
        d_base, d_work = -d_gap - from_next, -d_gap * kept_share - from_next * share
        usual = by_stage[stage, 0] * odds[stage]
        d[VECTORS + stage] += d_base
        d[VECTORS + ODDS * entries + stage] += d_base / (1 + usual) - d_work
        d[VECTORS + ELASTICITY * entries + stage] += d_work * tasks[i, SIZE]
        d[VECTORS + GROWTH * entries + stage] += d_work * tasks[i, GROWN]
        d[LOCALITY] += d_work * tasks[i, REMOTE]
        if cell >= len(by_stage):
            d[offsets + cell] += d_base
            d[warm_up_offsets + cell] += d_base - d_work
        from_next = to_previous
    return value


@allocating
def _cells(
    p: Floats,
    cells: Ints,
    slots: Floats,
    frailty: float,
    count: float,
    slowdown: int,
    runs: int,
    offsets: int,
    d: Floats,
) -> float:
    """How one stage differs between runs, beyond its slowdown and the runs' own effects."""
    value, mean, squares, gap = 0.0, 0.0, 0.0, np.empty(len(cells))
    for k in range(len(cells)):
        gap[k] = -p[slowdown] * math.log1p(slots[k] / p[KNEE]) - p[runs + cells[k, 1]]
        if k:
            # This is the offset's prior, so its stand-in Normal(0, 1) is taken out.
            offset = p[offsets + cells[k, 0]]
            gap[k] += offset
            value += offset**2 / 2
            d[offsets + cells[k, 0]] += offset
        mean += gap[k] / len(cells)
    for k in range(len(cells)):
        squares += (gap[k] - mean) ** 2
    variance = (p[STAGE_NOISE] * frailty) ** 2 + (p[JITTER] ** 2 + FINEST**2) / count
    term, d_squares, d_variance = _student(squares, variance, FREEDOM, len(cells) - 1.0)
    d[STAGE_NOISE] += 2 * d_variance * p[STAGE_NOISE] * frailty**2
    d[JITTER] += 2 * d_variance * p[JITTER] / count
    for k in range(len(cells)):
        d_gap = 2 * d_squares * (gap[k] - mean)
        d[slowdown] -= d_gap * math.log1p(slots[k] / p[KNEE])
        d[KNEE] += d_gap * p[slowdown] * slots[k] / (p[KNEE] * (p[KNEE] + slots[k]))
        d[runs + cells[k, 1]] -= d_gap
        if k:
            d[offsets + cells[k, 0]] += d_gap
    return float(value + term)
