"""From the times of tasks, through the scheduler, to the job's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.job_graph import JobGraph
from forerun.data.tasks.jobs import Job, Stage
from forerun.inference.forecasts.times import run_name
from forerun.inference.parallel import batches, in_threads
from forerun.inference.seeds import stream
from forerun.inference.simulate import Durations, Machines, simulate
from forerun.inference.tasks.forecast.relief import Relief

BATCH_VALUES = 30_000  # draws × task shapes
TASKS_FOR_A_VALUE = 100  # this many tasks take as much memory as one of those
BATCH_TASKS = 250_000
MIN_BATCH_DRAWS = 4  # since the scheduler advances several at once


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

    def task_times(
        self, work: Sequence[tuple[Job, Stage]], count: int, run: int = 0
    ) -> Sequence[StageTimes]:
        """For each stage, under the first `count` posterior draws and this run's noise."""


class Timed(NamedTuple):
    """A stage of the job in this `row`, ready to be scheduled."""

    row: int
    number: int  # of the stage within its job
    job: Job
    stage: Stage
    times: StageTimes

    @property
    def slots(self) -> int:
        return self.job.machines * self.job.slots

    def by_batch(self, finish: Callable[[slice], Floats]) -> Floats:
        """A value for each posterior draw, from `finish` on batches of them."""
        size = max(MIN_BATCH_DRAWS, BATCH_TASKS // len(self.stage.shape_of_task))
        return np.concatenate(in_threads(finish, batches(len(self.times.relief.share), size)))

    def task_seconds(self, draws: slice, seed: int, run: int = 0) -> Floats:
        """For one of those batches, as draw × task. Jobs share this noise."""
        rng = stream(seed, self.number, draws.start, *run_name(run))
        return self.times.draw(draws, self.stage, rng)

    def idle_from(self, seconds: Floats, workload: float) -> Floats:
        """When each slot would fall idle, were these tasks not sped up by the others' idleness."""
        graph, machines = JobGraph.single_stage(seconds.shape[1]), Machines.of_slots(self.slots)
        idle_from = simulate(graph, machines, Durations(seconds), workload=workload).idle_from
        assert idle_from is not None
        return idle_from


def timed_stages(
    source: TaskSource, jobs: Mapping[int, Job], count: int, *, sum_stage: bool, run: int = 0
) -> Iterator[Timed]:
    """Every stage of the jobs, in order. The model is asked about many at once."""
    waiting: list[tuple[int, int, Job, Stage]] = []
    held = 0
    for position, (row, job) in enumerate(jobs.items(), start=1):
        for number, stage in enumerate(job.stages(sum_stage)):
            waiting.append((row, number, job, stage))
            held += count * len(stage.blocks) + len(stage.shape_of_task) // TASKS_FOR_A_VALUE
        if held >= BATCH_VALUES or position == len(jobs):
            work = [(job, stage) for *_, job, stage in waiting]
            times = source.task_times(work, count, run)
            yield from (Timed(*entry, t) for entry, t in zip(waiting, times, strict=True))
            waiting, held = [], 0


def stage_seconds(timed: Timed, workload: float, seed: int, run: int = 0) -> Floats:
    """The time of one new run of the stage, for each posterior draw.

    `workload` is that of the whole forecast, as `simulate` takes it.
    """

    def finish(draws: slice) -> Floats:
        idle_from = timed.idle_from(timed.task_seconds(draws, seed, run), workload)
        return timed.times.relief.finish(draws, idle_from, timed.slots)

    return timed.by_batch(finish)
