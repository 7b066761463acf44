"""From the rates of parts to the times of tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job, Stage
from forerun.data.tasks.parts import Part
from forerun.data.tasks.reader import BLOCK, CLUSTER
from forerun.inference.tasks.forecast import IdleSlotSpeedup
from forerun.inference.tasks.posterior import TaskPosterior
from forerun.models.tasks import terms

type Work = Sequence[tuple[Job, Stage]]

READS, WRITES = [Part.local_read, Part.remote_read], [Part.write, Part.lone_write]
OPERANDS = ("left", "right", "written")
# The parts (columns) of a task's phases (rows), from its end backwards.
PHASES = np.eye(4)[:, [3, 3, 0, 0, 1, 2]]


@dataclass(frozen=True)
class TaskTimes:
    """A stage's task times with every slot busy, for each posterior draw."""

    by_part: Floats  # draw × part × shape: expected seconds
    log_median: Floats  # draw × shape, as is the next
    log_sd: Floats
    speedup: IdleSlotSpeedup
    pliancy: Floats  # the share of a task's time that is in proportion to its left block's density
    job: Job

    def draw(self, draws: slice, stage: Stage, rng: np.random.Generator) -> Floats:
        """Each task's total in one step, from the log-normal with its mean and variance."""
        log_median, log_sd = self.log_median[draws], self.log_sd[draws]
        seconds = rng.standard_normal((len(log_sd), len(stage.shape_of_task)))
        shapes = stage.shape_of_task if log_sd.shape[1] > 1 else slice(None)
        seconds *= log_sd[:, shapes]
        seconds += log_median[:, shapes]
        np.exp(seconds, out=seconds)
        if stage.skew:
            # The tasks of a band share its rows of tiles, and so their mean density.
            bands, rows = self.job.fm, max(1, self.job.m / self.job.fm / self.job.tile)
            fills = sparsity.uneven(stage.skew / np.sqrt(rows), (len(seconds), bands), rng)
            factors = 1 + self.pliancy[draws, None] * (fills - 1)
            seconds *= factors.repeat(seconds.shape[1] // bands, axis=1)
        return seconds


class FittedTasks:
    """The task model as a `TaskSource`."""

    def __init__(self, trace: xr.DataTree, seed: int):
        self.rates = TaskPosterior(trace, seed)
        self.size, self.runs = self.rates.size, self.rates.runs

    def task_times(self, work: Work, count: int, run: int = 0) -> list[TaskTimes]:
        return task_times(self.rates, work, self.rates.run_noise(count, run))


def task_times(rates: TaskPosterior, work: Work, run_noise: Floats) -> list[TaskTimes]:
    """`run_noise` is in units of `run_sd`, draw × part, and its length is the number of draws.

    The task shapes of all the stages are worked out together, along one axis.
    """
    count, p = len(run_noise), rates.p
    lengths = [len(stage.blocks) for _, stage in work]
    starts = np.cumsum([0, *lengths[:-1]])
    shapes = _shapes(work, lengths)
    main = starts + [stage.shape_of_task[0] for _, stage in work]
    settings = {name: values for name, values in shapes.items() if name not in OPERANDS}
    log_rate = rates.log_rate(settings, count, main.repeat(lengths))

    machines, contention = shapes["machines"], p.contention[:count, :, None]
    slowdown = 1 + contention * terms.load(machines * shapes["slots"], machines)
    rate = np.exp(log_rate + (p.run_sd[:count] * run_noise)[..., None]) * slowdown
    mean, variance, pliant = _moments(rates, shapes, rate)
    total = mean.sum(axis=1)
    spread = np.log1p(variance * (rates.task_spread[:count, None] / total) ** 2)
    log_median, log_sd = np.log(total) - spread / 2, np.sqrt(spread)

    def of_average_task(values: Floats) -> Floats:
        return np.add.reduceat(values * shapes["share"], starts, axis=-1)

    seconds = PHASES @ of_average_task(mean)
    saved = PHASES @ of_average_task(mean * contention / slowdown / machines)
    written, read = of_average_task(np.ceil([shapes["writes"], shapes["reads"]]))
    events = np.stack(np.broadcast_arrays(written, 1, 1, read))
    share = rates.load_measured * saved / np.maximum(seconds, np.finfo(float).tiny)
    pliancy = of_average_task(np.clip(pliant / total, 0, 1))
    speedups = np.stack([seconds, seconds / events, share])
    return [
        TaskTimes(
            mean[..., own],
            log_median[:, own],
            log_sd[:, own],
            IdleSlotSpeedup(*speedups[..., i]),
            pliancy[:, i],
            job,
        )
        for i, ((job, _), own) in enumerate(
            zip(work, map(slice, starts, starts + lengths), strict=True)
        )
    ]


def _shapes(work: Work, lengths: list[int]) -> dict[str, Floats]:
    """The settings and volumes of every task shape."""
    jobs, stages = zip(*work, strict=True)
    of_job = (*CLUSTER, "tile", "stream", *sparsity.SPARSITY)
    shapes = {name: np.repeat([getattr(job, name) for job in jobs], lengths) for name in of_job}
    shapes["uneven"] = np.repeat([stage.skew for stage in stages], lengths)
    shapes |= zip(BLOCK, np.concatenate([stage.blocks for stage in stages]).T, strict=True)
    own = [
        {"share": stage.share, "multiply_adds": stage.multiply_adds, **stage.volumes}
        | {name: getattr(stage, name) for name in OPERANDS}
        for stage in stages
    ]
    return shapes | {name: np.concatenate([o[name] for o in own], axis=-1) for name in own[0]}


def _moments(
    rates: TaskPosterior, shapes: dict[str, Floats], rate: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each part's expected seconds, and the variance of their sum were all events independent.

    Last come the seconds that are in proportion to the left block's density.
    """
    count, p = len(rate), rates.p
    squared_cv, slope = 1 / p.shape[:count, :, None], p.slope[:count, :, None]
    dense_bytes = sparsity.tile_bytes(shapes["tile"], 1)

    def transfer(operand: str, parts: list[Part]) -> tuple[Floats, Floats, Floats]:
        """Its seconds were all tiles of each part, its tiles, and the power of their size."""
        tiles, size = shapes[operand]
        shrunk = np.log(size / dense_bytes)
        bend = slope[:, terms.slope_of("small", *parts)] * shrunk
        power = 1 + slope[:, terms.slope_of("size", *parts)] + bend
        seconds = rate[:, parts] * (tiles * dense_bytes) * np.exp(power * shrunk)
        return seconds, np.maximum(np.ceil(tiles), 1), power + bend

    mean, events = rate.copy(), np.ones_like(rate[0])
    mean[:, Part.compute] *= shapes["multiply_adds"]
    mean[:, READS] = 0
    mean[:, WRITES], events[WRITES], power = transfer("written", WRITES)
    mean[:, WRITES] *= [shapes["machines"] > 1, shapes["machines"] == 1]
    variance = (mean**2 * squared_cv / events).sum(axis=1)
    (of_density,) = terms.slope_of("density", Part.compute)
    pliant = mean[:, Part.compute] * (1 + slope[:, of_density])
    pliant += (mean[:, WRITES] * power).sum(axis=1) * _output_response(shapes)

    local = terms.local_share(shapes) * (1 - p.miss[:count])
    chance = np.stack([local, 1 - local], axis=1)
    for operand in ("left", "right"):
        were_all, tiles, power = transfer(operand, READS)  # were all local, or all remote
        if operand == "left":
            # The mean of a power of the tiles' log-normal sizes.
            were_all *= (1 + shapes["uneven"] ** 2) ** (power * (power - 1) / 2)
            pliant += (chance * were_all * power).sum(axis=1)
        else:
            were_all *= np.exp(slope[:, terms.slope_of("streamed", *READS)] * shapes["stream"])
        expected = chance * were_all
        second_moment = (expected * were_all * (1 + squared_cv[:, READS])).sum(axis=1)
        mean[:, READS] += expected
        variance += (second_moment - expected.sum(axis=1) ** 2) / tiles
    return mean, variance, pliant


def _output_response(shapes: dict[str, Floats]) -> Floats:
    """The power of the left block's density, to which the size of the output is proportional."""
    left, right, skew = (shapes[name] for name in sparsity.SPARSITY)
    less, same = (
        sparsity.product_density(shapes["inner"] * f, left, right, skew) for f in (0.9, 1)
    )
    power: Floats = np.log(less / same) / np.log(0.9)
    return power
