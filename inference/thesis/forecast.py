"""Forecasts from a fit of the thesis's model: each part's mean rate, and then a task's time.

A task's time is reads + writes + compute + a constant [3.22, 3.23].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.tasks.jobs import Job, Stage, Transfer
from forerun.data.tasks.trace import BLOCK
from forerun.inference.fits.trees import flatten
from forerun.inference.seeds import stream
from forerun.inference.tasks.forecast.relief import Relief
from forerun.inference.tasks.stored_events import stored_runs
from forerun.models import kernels
from forerun.models.thesis import terms

type Moments = tuple[Floats, Floats]  # the mean and the variance, each draw × shape

MAX_KERNEL_VALUES = 20_000_000  # over all draws


class Emulators:
    """The draws are shuffled, so that the first few stand for all. Results are draw × row.

    Nothing here keeps a rate from being negative.
    """

    def __init__(self, trace: xr.DataTree, seed: int):
        posterior, constants = trace["posterior"].to_dataset(), trace["constant_data"]
        self.trace, self.runs, self.init = trace, stored_runs(trace), float(constants["init"])
        self.inputs, self.centre, self.repeats, self.compute_means = (
            constants[name].to_numpy() for name in ("inputs", "centre", "repeats", "compute_mean")
        )
        order = stream(seed, "order").permutation(posterior["knot"].size)
        order = order[: MAX_KERNEL_VALUES // len(self.inputs) ** 2]
        self.size = len(order)

        def draws(name: str, **where: Any) -> Floats:
            values: Floats = flatten(posterior[name].sel(where))[order]
            return values

        self.coefficients = {p: draws("coefficient", term=terms.names(p)) for p in terms.PARTS}
        self.sigma = {part: draws("sigma", part=part) for part in terms.PARTS}
        self.amplitude, self.r, self.knot = draws("amplitude"), draws("r"), draws("knot")

    def transfer(self, part: str, machines: Any, streamed: Any, count: int) -> Floats:
        rows = terms.transfer_rows(part, machines, streamed, self.knot[:count, None])
        rates: Floats = np.sum(rows * self.coefficients[part][:count, None], axis=-1)
        return rates

    def compute(self, settings: terms.Settings, count: int) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the GP, given each draw and the measured rates."""
        points = terms.log_inputs(settings) - self.centre
        near = kernels.squared_exponential(self.inputs, points, self.r[:count])
        whitened = self._whitener[:count] @ near
        trend = self.coefficients["compute"][:count] @ terms.compute_rows(points).T
        left = np.maximum(1 - np.sum(whitened**2, axis=1), 0)
        mean = trend + np.sum(whitened * self._residuals[:count], axis=1)
        return mean, self.amplitude[:count, None] * np.sqrt(left)

    def cells(self, part: str) -> pd.DataFrame:
        """The `count` and mean `rate` of a part's events, by run and streaming."""
        stored = self.trace["cells"].data_vars
        cells = pd.DataFrame({name: values.to_numpy() for name, values in stored.items()})
        return cells[cells["part"] == terms.PARTS.index(part)].join(self.runs, on="run")

    def at_cells(self, part: str, count: int) -> Floats:
        cells = self.cells(part)
        if part == "compute":
            return self.compute(cells, count)[0]
        return self.transfer(
            part, cells["machines"].to_numpy(), cells["streamed"].to_numpy(), count
        )

    @cached_property
    def _whitener(self) -> Floats:
        """For each draw, the inverse root of the unscaled covariance of the measured means."""
        # Times that never vary leave both scales at zero, and then any nugget will do.
        sigma, spread = self.sigma["compute"], self.amplitude
        nugget = np.divide(sigma, spread, out=np.ones(self.size), where=spread > 0) ** 2
        fixed = np.allclose(nugget, nugget[0], atol=0) and (self.r == self.r[0]).all()
        some = slice(1 if fixed else None)
        covariance = kernels.squared_exponential(self.inputs, self.inputs, self.r[some])
        covariance += nugget[some, None, None] * np.diag(1 / self.repeats)
        return np.linalg.inv(np.linalg.cholesky(covariance))

    @cached_property
    def _residuals(self) -> Floats:
        trend = self.coefficients["compute"] @ terms.compute_rows(self.inputs).T
        whitened: Floats = self._whitener @ (self.compute_means - trend)[..., None]
        return whitened


@dataclass(frozen=True)
class NormalTimes:
    """Implements `StageTimes`. `mean` and `sd` are those of the sum of a task's events."""

    mean: Floats
    sd: Floats
    init: float

    @property
    def relief(self) -> Relief:
        """In the thesis, idle slots do not speed up the others."""
        return Relief.none(len(self.mean))

    def draw(self, draws: slice, stage: Stage, rng: np.random.Generator) -> Floats:
        mean, sd = self.mean[draws], self.sd[draws]
        seconds = rng.standard_normal((len(mean), len(stage.shape_of_task)))
        shapes = stage.shape_of_task if mean.shape[1] > 1 else slice(None)
        seconds *= sd[:, shapes]
        seconds += mean[:, shapes] + self.init
        return np.maximum(seconds, self.init, out=seconds)


class ThesisTasks:
    """Implements `TaskSource`. A mean rate that a regression puts below zero counts as zero."""

    def __init__(self, trace: xr.DataTree, seed: int):
        self.emulators, self.seed = Emulators(trace, seed), seed
        self.size, self.runs = self.emulators.size, self.emulators.runs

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
        return NormalTimes(mean, np.sqrt(variance), self.emulators.init)

    def _transfers(
        self, job: Job, chances: dict[str, float], moved: Transfer, streamed: int, count: int
    ) -> Moments:
        """The total over these tiles, each of which belongs to a part with the given chance."""
        first, second = np.zeros((2, count, 1))
        for part, chance in chances.items():
            rate = np.maximum(self.emulators.transfer(part, job.machines, streamed, count), 0)
            first += chance * rate
            second += chance * (rate**2 + self.emulators.sigma[part][:count, None] ** 2)
        volume, events = moved.size * moved.tiles, np.maximum(np.ceil(moved.tiles), 1)
        return first * volume, np.maximum(second - first**2, 0) * volume**2 / events

    def _compute(self, job: Job, stage: Stage, count: int) -> Moments:
        settings = {"slots": job.slots, **dict(zip(BLOCK, stage.blocks.T, strict=True))}
        mean, sd = self.emulators.compute(settings, count)
        # Named after the main block, so that jobs with that block share the GP's value there.
        block = np.ceil(stage.blocks[stage.shape_of_task[0]]).astype(int).tolist()
        noise = stream(self.seed, "gp", job.slots, *block).standard_normal((count, 1))
        rate, sigma = np.maximum(mean + sd * noise, 0), self.emulators.sigma["compute"]
        return rate * stage.multiply_adds, (sigma[:count, None] * stage.multiply_adds) ** 2
