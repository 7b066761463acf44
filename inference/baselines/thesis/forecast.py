"""Forecasts from a fit of the thesis's model: each part's mean rate, and then a task's time.

A task's time is reads + writes + compute + a constant [3.22, 3.23].
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.tasks.jobs import Job, Stage, Transfer
from forerun.data.tasks.reader import BLOCK
from forerun.inference.baselines.thesis.posterior import ThesisPosterior
from forerun.inference.seeds import stream
from forerun.inference.tasks.idle_slots import IdleSlotSpeedup
from forerun.models.thesis import terms

type Moments = tuple[Floats, Floats]  # the mean and the variance, each draw × shape


@dataclass(frozen=True)
class NormalTimes:
    """Implements `StageTimes`. `mean` and `sd` are those of the sum of a task's events."""

    mean: Floats
    sd: Floats
    init: float

    @property
    def speedup(self) -> IdleSlotSpeedup:
        """In the thesis, idle slots do not speed up the others."""
        return IdleSlotSpeedup.none(len(self.mean))

    def draw(self, draws: slice, stage: Stage, rng: np.random.Generator) -> Floats:
        mean, sd = self.mean[draws], self.sd[draws]
        seconds = rng.standard_normal((len(mean), len(stage.shape_of_task)))
        shapes = stage.shape_of_task if mean.shape[1] > 1 else slice(None)
        seconds *= sd[:, shapes]
        seconds += mean[:, shapes] + self.init
        return np.maximum(seconds, self.init, out=seconds)


class ThesisTasks:
    """Implements `TaskSource`. A mean rate that a regression puts below zero counts as zero."""

    def __init__(self, idata: xr.DataTree, seed: int):
        self.posterior, self.seed = ThesisPosterior(idata, seed), seed
        self.size, self.runs = self.posterior.size, self.posterior.runs

    def task_times(
        self, work: Sequence[tuple[Job, Stage]], count: int, run: int = 0
    ) -> list[NormalTimes]:
        """The same for every `run`, since this model has no run noise."""
        return [self._of_stage(job, stage, count) for job, stage in work]

    def _of_stage(self, job: Job, stage: Stage, count: int) -> NormalTimes:
        local = float(terms.local_chance(vars(job)))
        reads = dict(zip(terms.READS, (local, 1 - local), strict=True))
        mean, variance = np.sum(
            [
                self._transfers(job, reads, stage.left, 0, count),
                self._transfers(job, reads, stage.right, job.stream, count),
                self._transfers(job, {"write": 1.0}, stage.written, 0, count),
                self._compute(job, stage, count),
            ],
            axis=0,
        )
        return NormalTimes(mean, np.sqrt(variance), self.posterior.init)

    def _transfers(
        self, job: Job, chances: dict[str, float], moved: Transfer, streamed: int, count: int
    ) -> Moments:
        """The total over these tiles, each of which belongs to a part with the given chance."""
        first, second = np.zeros((2, count, 1))
        for part, chance in chances.items():
            rate = np.maximum(self.posterior.transfer(part, job.machines, streamed, count), 0)
            first += chance * rate
            second += chance * (rate**2 + self.posterior.sigma[part][:count, None] ** 2)
        volume, events = moved.size * moved.tiles, np.maximum(np.ceil(moved.tiles), 1)
        return first * volume, np.maximum(second - first**2, 0) * volume**2 / events

    def _compute(self, job: Job, stage: Stage, count: int) -> Moments:
        settings = {"slots": job.slots, **dict(zip(BLOCK, stage.blocks.T, strict=True))}
        mean, sd = self.posterior.compute(settings, count)
        # Named after the main block, so that jobs with that block share the GP's value there.
        block = np.ceil(stage.blocks[stage.shape_of_task[0]]).astype(int).tolist()
        noise = stream(self.seed, "gp", job.slots, *block).standard_normal((count, 1))
        rate, sigma = np.maximum(mean + sd * noise, 0), self.posterior.sigma["compute"]
        return rate * stage.multiply_adds, (sigma[:count, None] * stage.multiply_adds) ** 2
