"""What is drawn anew for each run of a Spark application, whatever the cluster.

A new run starts from the tasks of one log, its template, and keeps what was lasting in them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.spark.reader import Application
from forerun.inference.spark.posterior import expected
from forerun.models.spark import process
from forerun.models.spark.observations import columns
from forerun.models.spark.process import FAILURE_SHAPE, NU, Conditions, Parameters, Stages

# A generator for each name. Each array has its own, so that fewer draws are the first of more.
type Noise = Callable[[str], np.random.Generator]

MAX_RETRIES = 3  # Spark gives up on the fourth failure
# The exponential of a Student t has no mean, so noise is cut off at this many scales.
MAX_SCALES = 3.0
MAX_STAGE_NOISE = 0.5


@dataclass(frozen=True)
class Template:
    """One log's cell for each stage, or the first log's where it has none, and their tasks."""

    run: int
    cells: pd.DataFrame
    tasks: pd.DataFrame

    @classmethod
    def of(cls, app: Application, run: int) -> "Template":
        cells = app.cells[app.cells["run"].isin([0, run])]
        cells = cells.drop_duplicates("stage", keep="last").sort_values("stage")
        tasks = app.tasks.set_index("cell").loc[cells.index.to_numpy()]
        return cls(run, cells, tasks.reset_index())

    def stage_means(self, by_task: Floats) -> Floats:
        counts = self.cells["tasks"].to_numpy()
        return np.asarray(np.add.reduceat(by_task, counts.cumsum() - counts, axis=-1) / counts)


def new_tasks(
    p: Parameters, app: Application, template: Template, noise: Noise
) -> tuple[Floats, Floats]:
    """Each task's work and warm-up, given how it differed from its stage in the log."""
    tasks = template.tasks
    work, warm_up, residual, spread = expected(p, app, tasks)
    kept, scale = process.repeat(residual, spread, p.jitter)
    factor = np.exp(kept)
    # A first-wave task that was slow had more work. One that was quick was so in both parts.
    paid = warm_up * tasks["first"].to_numpy() * (factor - 1)
    work, warm_up = work * factor + np.maximum(paid, 0), warm_up + np.minimum(paid, 0)

    share = app.stages["remote"].to_numpy().repeat(template.cells["tasks"])
    if (mixed := (share > 0) & (share < 1)).any():
        remote = noise("places").random((len(work), mixed.sum())) < share[mixed]
        work[:, mixed] *= np.exp(p.locality * (remote - tasks["remote"].to_numpy()[mixed]))
    errors = noise("tasks").standard_t(NU + 1, work.shape).clip(-MAX_SCALES, MAX_SCALES)
    jitter = np.exp(scale * errors)
    work *= jitter
    _add_failures(p, app, template, work, noise)
    return work, warm_up * jitter


def _add_failures(
    p: Parameters, app: Application, template: Template, work: Floats, noise: Noise
) -> None:
    """A failed attempt loses as much time as in the logs, or else half a task."""
    totals = app.cells.groupby("stage")[["tasks", "failures", "lost"]].sum()
    tasks, failures, lost = totals.to_numpy().T
    exposure = FAILURE_SHAPE / p.failure_rate + tasks
    rate = noise("failure rates").gamma(FAILURE_SHAPE + failures, 1 / exposure)
    stage = np.arange(len(totals)).repeat(template.cells["tasks"])
    chance, uniform = (rate / (1 + rate))[:, stage], noise("failures").random(work.shape)
    draw, task = np.nonzero(uniform < chance)
    count = np.minimum(np.log(uniform[draw, task]) // np.log(chance[draw, task]), MAX_RETRIES)
    # The work is without its cell's offset, and the losses were not.
    each = np.exp(-p.offset[:, template.cells.index]) * lost / np.maximum(failures, 1)
    each = each[draw, stage[task]]
    work[draw, task] += count * np.where(each > 0, each, work[draw, task] / 2)


class Effects(NamedTuple):
    """Logs of factors, as draw × stage or draw × 1, to which a cluster adds its own terms."""

    stage: Floats  # to which `load_effect` is added
    warm_up: Floats  # over the template's, to which `log_start_up` is added
    fetch: Floats  # to which `log_transfer` is added
    overlap: Floats  # on a transfer, in proportion to its `hidden_share`
    driver: Floats  # over the template's


def new_effects(p: Parameters, app: Application, template: Template, noise: Noise) -> Effects:
    """The effects of a new run on a new day."""
    cells, runs, draws = columns(Conditions, app.cells), app.runs, len(p.level)
    stage, count = cells.stage, np.bincount(cells.stage)
    # A new run differs from the mean of those seen by its own noise, and by that mean's error.
    inflation = np.sqrt(1 + 1 / count)

    trend = process.load_effect(p, columns(Stages, app.stages), cells)
    residual = p.offset - trend - p.run_effect[:, app.cells["run"]]
    mean = _mean_by_stage(residual, stage)
    squares = count * _mean_by_stage((residual - mean[:, stage]) ** 2, stage)
    usual = p.stage_noise * app.stages["short_task_factor"].to_numpy()
    sd = inflation * np.sqrt((NU * usual**2 + squares) / (NU + count - 1))
    mean += np.minimum(sd, MAX_STAGE_NOISE) * normal(noise("stages"), *mean.shape)
    mean += np.hypot(p.stage_noise * p.run_ratio, p.day_noise) * normal(noise("run"), draws, 1)

    warm_up = _mean_by_stage(p.warm_up_offset - process.log_start_up(p, cells), stage)
    warm_up -= p.warm_up_offset[:, template.cells.index]
    warm_up += process.WARM_UP_NOISE * inflation * normal(noise("warm-ups"), *mean.shape)

    fetch = p.fetch_noise * normal(noise("fetches"), *mean.shape)
    fetch += p.network_noise * normal(noise("network"), draws, 1)
    overlap = process.OVERLAP_NOISE * normal(noise("overlaps"), *mean.shape)
    driver = p.driver_noise * np.sqrt(1 + 1 / len(runs)) * normal(noise("driver"), draws, 1)
    driver += runs["log_driver"].mean() - runs["log_driver"][template.run]
    return Effects(mean, warm_up, fetch, overlap, driver)


def normal(rng: np.random.Generator, *shape: int) -> Floats:
    return rng.standard_normal(shape).clip(-MAX_SCALES, MAX_SCALES)


def _mean_by_stage(by_cell: Floats, stage: Ints) -> Floats:
    order, count = np.argsort(stage, kind="stable"), np.bincount(stage)
    return np.asarray(np.add.reduceat(by_cell[:, order], count.cumsum() - count, axis=1) / count)
