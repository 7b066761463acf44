"""How a new run, each of its stages and its driver differ from the runs in the logs."""

from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.data.spark.reader import Application
from forerun.inference.spark.forecast.tasks import FARTHEST, Noise, Template
from forerun.models.spark.process import FREEDOM, WARM_UP_NOISE, Parameters, crowded, load

MOST_STAGE_NOISE = 0.5


class Effects(NamedTuple):
    """Logs of factors, as draw × stage or draw × 1, before the cluster has its say."""

    stage: Floats
    warm_up: Floats  # on top of its stage's, and over the template's
    driver: Floats


def new_effects(
    p: Parameters,
    run_ratio: Floats,
    crowding: Floats,
    app: Application,
    template: Template,
    noise: Noise,
) -> Effects:
    cells, runs = app.cells, app.runs
    stage, draws = cells["stage"].to_numpy(), len(p.level)
    count = np.bincount(stage)
    # A new run differs from the mean of those seen by its own noise, and by that mean's error.
    reach = np.sqrt(1 + 1 / count)

    slowed = p.stage_slowdown[:, stage] * load(cells["slots"].to_numpy(), p.knee)
    seen = p.offset - slowed - p.run_effect[:, cells["run"]]
    mean = _mean_by_stage(seen, stage)
    squares = count * _mean_by_stage((seen - mean[:, stage]) ** 2, stage)
    usual = p.stage_noise * app.stages["frailty"].to_numpy()
    sd = reach * np.sqrt((FREEDOM * usual**2 + squares) / (FREEDOM + count - 1))
    mean += np.minimum(sd, MOST_STAGE_NOISE) * normal(noise("stages"), *mean.shape)
    mean += p.stage_noise * run_ratio * normal(noise("run"), draws, 1)

    alone = p.warm_up_offset - crowded(runs["cores"].to_numpy()[cells["run"]], crowding)
    warm_up = _mean_by_stage(alone, stage) - p.warm_up_offset[:, template.cells.index]
    warm_up += WARM_UP_NOISE * reach * normal(noise("warm-ups"), *mean.shape)

    driver = p.driver_noise * np.sqrt(1 + 1 / len(runs)) * normal(noise("driver"), draws, 1)
    return Effects(
        mean, warm_up, driver + runs["log_driver"].mean() - runs["log_driver"][template.run]
    )


def normal(rng: np.random.Generator, *shape: int) -> Floats:
    return rng.standard_normal(shape).clip(-FARTHEST, FARTHEST)


def _mean_by_stage(by_cell: Floats, stage: Ints) -> Floats:
    order, count = np.argsort(stage, kind="stable"), np.bincount(stage)
    return np.asarray(np.add.reduceat(by_cell[:, order], count.cumsum() - count, axis=1) / count)
