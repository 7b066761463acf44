"""From the rates of parts to the times of tasks."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.tasks.jobs import Job, Stage
from forerun.data.tasks.parts import Part
from forerun.data.tasks.trace import BLOCK, CLUSTER, ELEMENT_BYTES
from forerun.inference.tasks.forecast.rates import Rates
from forerun.inference.tasks.forecast.relief import Relief
from forerun.models.tasks import terms

STREAMED = [i for i, term in enumerate(terms.SLOPES) if term.feature == "streamed"]
# The parts (rows) of a task's phases (columns), from its end backwards.
PHASES = np.eye(4)[[3, 3, 0, 0, 1, 2]]


@dataclass(frozen=True)
class TaskTimes:
    """A stage's task times with every slot busy, for each posterior draw."""

    by_part: Floats  # draw × part × shape: expected seconds
    variance: Floats  # draw × shape
    relief: Relief

    def draw(self, draws: slice, stage: Stage, rng: np.random.Generator) -> Floats:
        """Each task's total in one step, from the log-normal with its mean and variance."""
        mean = self.by_part[draws].sum(axis=1)
        spread = np.log1p(self.variance[draws] / mean**2)
        seconds = rng.standard_normal((len(mean), len(stage.shape_of_task)))
        shapes = stage.shape_of_task if mean.shape[1] > 1 else slice(None)
        seconds *= np.sqrt(spread)[:, shapes]
        seconds += (np.log(mean) - spread / 2)[:, shapes]
        return np.exp(seconds, out=seconds)


def task_times(rates: Rates, job: Job, stage: Stage, run_noise: Floats) -> TaskTimes:
    """`run_noise` is in units of `run_sd`, draw × part, and its length is the number of draws."""
    count, p = len(run_noise), rates.p
    first = np.argsort(np.arange(len(stage.blocks)) != stage.shape_of_task[0], kind="stable")
    settings = {
        **{name: np.full(len(first), getattr(job, name)) for name in (*CLUSTER, "tile")},
        **dict(zip(BLOCK, stage.blocks[first].T, strict=True)),
        "reads": (stage.loaded + stage.streamed)[first],
        "writes": stage.written[first],
    }
    log_rate = rates.log_rate(settings, count)[..., np.argsort(first)]
    full_load = terms.load(job.machines * job.slots, job.machines)
    slowdown = 1 + p.contention[:count] * full_load
    rate = np.exp(log_rate + (p.run_sd[:count] * run_noise)[..., None]) * slowdown[..., None]
    squared_cv = 1 / p.shape[:count, :, None]
    tile_bytes = ELEMENT_BYTES * job.tile**2

    mean = np.zeros_like(rate)
    write = Part.write if job.machines > 1 else Part.lone_write
    mean[:, write] = rate[:, write] * tile_bytes * stage.written
    mean[:, Part.compute] = rate[:, Part.compute] * stage.multiply_adds
    mean[:, Part.init] = rate[:, Part.init]
    events = np.ones_like(mean[0])
    events[write] = np.ceil(stage.written)
    variance = (mean**2 * squared_cv / events).sum(axis=1)

    local = terms.local_share(vars(job)) * (1 - p.miss[:count, 0])
    chance = np.stack([local, 1 - local], axis=1)[..., None]
    for tiles, factor in [
        (stage.loaded, 1),
        (stage.streamed, np.exp(p.slope[:count, STREAMED, None])),
    ]:
        were_all = rate[:, :2] * factor * tile_bytes * tiles  # were all local, or all remote
        expected = chance * were_all
        second_moment = (expected * were_all * (1 + squared_cv[:, :2])).sum(axis=1)
        mean[:, :2] += expected
        variance += (second_moment - expected.sum(axis=1) ** 2) / np.maximum(np.ceil(tiles), 1)

    sensitivity = rates.load_measured * p.contention[:count] / slowdown / job.machines
    variance *= rates.task_spread[:count, None] ** 2
    return TaskTimes(mean, variance, _relief(stage, mean, sensitivity))


def _relief(stage: Stage, mean: Floats, sensitivity: Floats) -> Relief:
    """For the stage's average task. `sensitivity` is the share of each part that a slot saves."""
    average = stage.tasks_of_shape / len(stage.shape_of_task)
    by_part = mean @ average
    seconds = by_part @ PHASES
    written, read = (np.ceil(n) @ average for n in (stage.written, stage.loaded + stage.streamed))
    share = (by_part * sensitivity) @ PHASES / np.maximum(seconds, np.finfo(float).tiny)
    return Relief(seconds, seconds / [written, 1, 1, read], share)


class FittedTasks:
    """The task model as a `TaskSource`."""

    def __init__(self, trace: xr.DataTree, seed: int):
        self.rates = Rates(trace, seed)
        self.size, self.runs = self.rates.size, self.rates.runs

    def task_times(self, job: Job, stage: Stage, count: int) -> TaskTimes:
        return task_times(self.rates, job, stage, self.rates.run_noise(count))
