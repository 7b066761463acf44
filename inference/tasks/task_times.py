"""From the posterior of each part's rate to the distribution of a whole task's time.

A task's time is the sum of its events. Its mean and variance follow from the rates and the task's
volumes, and it is drawn from the log-normal that has them. The rates depend on the load, which
`sharing.py` works out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job, Stage
from forerun.data.tasks.parts import Part
from forerun.data.tasks.reader import BLOCK, CLUSTER
from forerun.inference.fits.draws import select
from forerun.inference.tasks.idle_slots import IdleSlotSpeedup
from forerun.inference.tasks.posterior import TaskPosterior
from forerun.inference.tasks.sharing import full_loads
from forerun.models.tasks import locality, terms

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
    density_elasticity: Floats  # d log(seconds) / d log(the left block's density)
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
            densities = sparsity.skew_factors(
                stage.skew / np.sqrt(rows), (len(seconds), bands), rng
            )
            factors = 1 + self.density_elasticity[draws, None] * (densities - 1)
            seconds *= factors.repeat(seconds.shape[1] // bands, axis=1)
        return seconds


class FittedTasks:
    """The task model as a `TaskSource`."""

    def __init__(self, idata: xr.DataTree, seed: int):
        self.posterior = TaskPosterior(idata, seed)
        self.size, self.runs = self.posterior.size, self.posterior.runs

    def task_times(self, work: Work, count: int, run: int = 0) -> list[TaskTimes]:
        return task_times(self.posterior, work, self.posterior.run_noise(count, run))


def task_times(posterior: TaskPosterior, work: Work, run_noise: Floats) -> list[TaskTimes]:
    """The distribution of task times in each stage of `work`.

    `run_noise` is draw × part, in units of `run_sd`, and its length sets the number of draws. The
    task shapes of all the stages are computed together, along one axis.
    """
    count, p = len(run_noise), posterior.parameters
    lengths = [len(stage.blocks) for _, stage in work]
    starts = np.cumsum([0, *lengths[:-1]])
    shapes = _shapes(work, lengths)
    main = starts + [stage.shape_of_task[0] for _, stage in work]
    settings = {name: values for name, values in shapes.items() if name not in OPERANDS}
    log_rate = posterior.log_rate(settings, count, main.repeat(lengths))

    rate = np.exp(log_rate + (p.run_sd[:count] * run_noise)[..., None])
    unloaded = _unloaded_task(posterior, shapes, rate)

    def of_average_task(values: Floats) -> Floats:
        return np.add.reduceat(values * shapes["share"], starts, axis=-1)

    stages = {name: shapes[name][starts] for name in CLUSTER}
    stages["tasks"] = np.array([len(stage.shape_of_task) for _, stage in work])
    alone = of_average_task(unloaded.mean)
    slowdown = 1 + p.contention[:count, :, None] * full_loads(posterior, stages, alone)
    mean, variance, density_seconds = unloaded.slowed(slowdown.repeat(lengths, axis=-1))
    total = mean.sum(axis=1)
    log_variance = np.log1p(variance * (posterior.task_spread[:count, None] / total) ** 2)
    log_median, log_sd = np.log(total) - log_variance / 2, np.sqrt(log_variance)

    # Each of the other slots accounts for an equal share of the slow-down.
    seconds = PHASES @ (alone * slowdown)
    saved = (seconds - PHASES @ alone) / np.maximum(stages["machines"] * stages["slots"] - 1, 1)
    share = saved / np.maximum(seconds, np.finfo(float).tiny)
    if not posterior.load_measured:  # without start times, the speed-up could not be learned
        share = np.zeros_like(share)
    if posterior.load_by_resource:
        # A last task that is longer than usual has the excess in a further, empty phase, which is
        # sped up as the whole task is. A load that is averaged over an event is felt at once.
        overall = (seconds * share).sum(axis=1, keepdims=True) / seconds.sum(axis=1, keepdims=True)
        seconds, share = np.hstack([seconds, 0 * overall]), np.hstack([share, overall])
        event = np.zeros_like(seconds)
    else:
        written, read = of_average_task(np.ceil([shapes["writes"], shapes["reads"]]))
        event = seconds / np.stack(np.broadcast_arrays(written, 1, 1, read))
    density_elasticity = of_average_task(np.clip(density_seconds / total, 0, 1))
    times = []
    for i, (job, _) in enumerate(work):
        of_stage = slice(starts[i], starts[i] + lengths[i])
        # Only then can one machine be more crowded than another.
        power = posterior.tail_power if job.machines > 1 and job.slots > 1 else 1.0
        times.append(
            TaskTimes(
                by_part=mean[..., of_stage],
                log_median=log_median[:, of_stage],
                log_sd=log_sd[:, of_stage],
                speedup=IdleSlotSpeedup(seconds[..., i], event[..., i], share[..., i], power),
                density_elasticity=density_elasticity[:, i],
                job=job,
            )
        )
    return times


def _shapes(work: Work, lengths: list[int]) -> dict[str, Floats]:
    """The settings and volumes of every task shape."""
    jobs, stages = zip(*work, strict=True)
    of_job = (*CLUSTER, "tile", "stream", *sparsity.SPARSITY)
    shapes = {name: np.repeat([getattr(job, name) for job in jobs], lengths) for name in of_job}
    shapes["stage_skew"] = np.repeat([stage.skew for stage in stages], lengths)
    shapes |= zip(BLOCK, np.concatenate([stage.blocks for stage in stages]).T, strict=True)
    by_stage = [
        {"share": stage.share, "multiply_adds": stage.multiply_adds, **stage.volumes}
        | {name: getattr(stage, name) for name in OPERANDS}
        for stage in stages
    ]
    return shapes | {
        name: np.concatenate([o[name] for o in by_stage], axis=-1) for name in by_stage[0]
    }


class UnloadedTask(NamedTuple):
    """A task's time if it ran alone. The first three are draw × part × shape."""

    mean: Floats
    variance: Floats  # given which reads are local
    density_seconds: Floats  # d seconds / d log(the left block's density)
    # Locality adds (local − remote)² to the variance. These are operand × draw × kind × shape.
    locality_sd: Floats

    def slowed(self, slowdown: Floats) -> tuple[Floats, Floats, Floats]:
        """Each part's expected seconds, the variance of their sum, and its `density_seconds`."""
        local, remote = (self.locality_sd[:, :, part] * slowdown[:, part] for part in READS)
        variance = (self.variance * slowdown**2).sum(axis=1) + ((local - remote) ** 2).sum(axis=0)
        return self.mean * slowdown, variance, (self.density_seconds * slowdown).sum(axis=1)


def _unloaded_task(
    posterior: TaskPosterior, shapes: dict[str, Floats], rate: Floats
) -> UnloadedTask:
    p = select(posterior.parameters, slice(len(rate)))
    squared_cv, slope = p.noise(list(Part)).variance()[..., None], p.slope[..., None]
    dense_bytes = sparsity.tile_bytes(shapes["tile"], 1)

    def transfer(operand: str, parts: list[Part]) -> tuple[Floats, Floats, Floats]:
        """The seconds if all tiles were of each part, the tiles, and the elasticity in size."""
        tiles, size = shapes[operand]
        log_size = np.log(size / dense_bytes)
        curvature = slope[:, terms.slope_of("small", *parts)] * log_size
        power = 1 + slope[:, terms.slope_of("size", *parts)] + curvature
        seconds = rate[:, parts] * (tiles * dense_bytes) * np.exp(power * log_size)
        return seconds, np.maximum(np.ceil(tiles), 1), power + curvature

    mean, events = rate.copy(), np.ones_like(rate[0])
    mean[:, Part.compute] *= shapes["multiply_adds"]
    mean[:, READS] = 0
    mean[:, WRITES], events[WRITES], power = transfer("written", WRITES)
    mean[:, WRITES] *= [shapes["machines"] > 1, shapes["machines"] == 1]
    variance, density_seconds = mean**2 * squared_cv / events, np.zeros_like(mean)
    (of_density,) = terms.slope_of("density", Part.compute)
    density_seconds[:, Part.compute] = mean[:, Part.compute] * (1 + slope[:, of_density])
    density_seconds[:, WRITES] = mean[:, WRITES] * power * _output_elasticity(shapes)

    local = terms.local_share(shapes) * (1 - p.miss)
    chance = np.stack([local, 1 - local], axis=1)
    shared = locality.variance_inflation(np.maximum(shapes["reads"], 1), p.colocation)
    locality_sd = []
    for operand in ("left", "right"):
        as_one_kind, tiles, power = transfer(operand, READS)  # if all were local, or all remote
        if operand == "left":
            # The mean of a power of the tiles' log-normal sizes.
            as_one_kind *= (1 + shapes["stage_skew"] ** 2) ** (power * (power - 1) / 2)
            density_seconds[:, READS] = chance * as_one_kind * power
        else:
            as_one_kind *= np.exp(slope[:, terms.slope_of("streamed", *READS)] * shapes["stream"])
        expected = chance * as_one_kind
        mean[:, READS] += expected
        variance[:, READS] += expected * as_one_kind * squared_cv[:, READS] / tiles
        locality_sd.append(as_one_kind * np.sqrt(local * (1 - local) * shared / tiles)[:, None])
    return UnloadedTask(mean, variance, density_seconds, np.stack(locality_sd))


def _output_elasticity(shapes: dict[str, Floats]) -> Floats:
    """d log(the output's size) / d log(the left block's density), by a finite difference."""
    left, right, skew = (shapes[name] for name in sparsity.SPARSITY)
    less, same = (
        sparsity.product_density(shapes["inner"] * f, left, right, skew) for f in (0.9, 1)
    )
    power: Floats = np.log(less / same) / np.log(0.9)
    return power
