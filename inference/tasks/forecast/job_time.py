"""From the times of tasks, through the scheduler, to the job's."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.tasks.jobs import Job, Stage
from forerun.inference.parallel import batches, in_threads
from forerun.inference.seeds import stream
from forerun.inference.tasks.forecast.relief import Relief

type Scheduler = Callable[[Floats, int], Floats]

BATCH_TASKS = 250_000
FEWEST_IN_BATCH = 4  # draws, of which the scheduler advances several at once


class StageTimes(Protocol):
    """The distribution of a stage's task times, for each posterior draw."""

    @property
    def relief(self) -> Relief:
        """What idle slots save."""

    def draw(self, draws: slice, stage: Stage, rng: np.random.Generator) -> Floats:
        """Seconds with every slot busy, as draw × task."""


class TaskSource(Protocol):
    """All that a job's forecast asks of one machine type's model."""

    @property
    def size(self) -> int:
        """The number of posterior draws."""

    @property
    def runs(self) -> pd.DataFrame:
        """The settings that were measured."""

    def task_times(self, job: Job, stage: Stage, count: int) -> StageTimes:
        """For the first `count` posterior draws."""


def job_times(
    source: TaskSource, job: Job, count: int, *, seed: int, sum_stage: bool, scheduler: Scheduler
) -> Floats:
    """The time of one new run of the job, for each of the first `count` posterior draws."""
    total = np.zeros(count)
    for number, stage in enumerate(job.stages(sum_stage)):
        times = source.task_times(job, stage, count)
        total += _schedule(scheduler, times, stage, job.machines * job.slots, (seed, number))
    return total


def _schedule(
    scheduler: Scheduler, times: StageTimes, stage: Stage, slots: int, key: tuple[int, int]
) -> Floats:
    relief = times.relief if isinstance(times.relief, Relief) else Relief.none(len(times.relief))

    def finish(draws: slice) -> Floats:
        seconds = times.draw(draws, stage, stream(*key, draws.start))
        return relief.finish(draws, scheduler(seconds, slots), slots)

    size = max(FEWEST_IN_BATCH, BATCH_TASKS // len(stage.shape_of_task))
    return np.concatenate(in_threads(finish, batches(len(relief.share), size)))
