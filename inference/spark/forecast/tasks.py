"""A new run's tasks, which start from those of one log."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.spark.reader import Application
from forerun.inference.spark.posterior import expected
from forerun.models.spark.process import FAILURE_SHAPE, FREEDOM, Parameters, load, repeat

# A generator for each name. Each array has its own, so that fewer draws are the first of more.
type Noise = Callable[[str], np.random.Generator]

MOST_RETRIES = 3  # Spark gives up on the fourth failure
# The exponential of a Student t has no mean, so noise is cut off at this many scales.
FARTHEST = 3.0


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
        return cls(run, cells, app.tasks.set_index("cell").loc[cells.index].reset_index())


def new_tasks(
    p: Parameters, app: Application, template: Template, noise: Noise
) -> tuple[Floats, Floats]:
    """Each task's work and warm-up, given how it differed from its stage in the log."""
    tasks = template.tasks
    work, warm_up, residual, spread = expected(p, app, tasks)
    kept, scale = repeat(residual, spread, p.jitter)
    factor = np.exp(kept)
    # A first-wave task that was slow had more work. One that was quick was so in both parts.
    paid = warm_up * tasks["first"].to_numpy() * (factor - 1)
    work, warm_up = work * factor + np.maximum(paid, 0), warm_up + np.minimum(paid, 0)

    share = app.stages["remote"].to_numpy().repeat(template.cells["tasks"])
    if (mixed := (share > 0) & (share < 1)).any():
        remote = noise("places").random((len(work), mixed.sum())) < share[mixed]
        work[:, mixed] *= np.exp(p.locality * (remote - tasks["remote"].to_numpy()[mixed]))
    luck = noise("tasks").standard_t(FREEDOM + 1, work.shape).clip(-FARTHEST, FARTHEST)
    jitter = np.exp(scale * luck)
    work *= jitter
    _add_failures(p, app, template, work, noise)
    return work, warm_up * jitter


def _add_failures(
    p: Parameters, app: Application, template: Template, work: Floats, noise: Noise
) -> None:
    """A failed attempt loses as much time as in the logs, or else half a task."""
    seen = app.cells.groupby("stage")[["tasks", "failures", "lost"]].sum()
    tasks, failures, lost = seen.to_numpy().T
    exposure = FAILURE_SHAPE / p.failure_rate + tasks
    rate = noise("failure rates").gamma(FAILURE_SHAPE + failures, 1 / exposure)
    stage = np.arange(len(seen)).repeat(template.cells["tasks"])
    chance, luck = (rate / (1 + rate))[:, stage], noise("failures").random(work.shape)
    draw, task = np.nonzero(luck < chance)
    count = np.minimum(np.log(luck[draw, task]) // np.log(chance[draw, task]), MOST_RETRIES)
    # The work is at no load, and the losses were not.
    usual = np.exp(-p.stage_slowdown * load(template.cells["slots"].to_numpy(), p.knee))
    each = (usual * lost / np.maximum(failures, 1))[draw, stage[task]]
    work[draw, task] += count * np.where(each > 0, each, work[draw, task] / 2)
