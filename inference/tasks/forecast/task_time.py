"""From the rates of parts to the times of tasks."""

from collections.abc import Sequence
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

type Work = Sequence[tuple[Job, Stage]]

STREAMED = [i for i, term in enumerate(terms.SLOPES) if term.feature == "streamed"]
VOLUMES = ("loaded", "streamed", "multiply_adds", "written", "share")
# The parts (columns) of a task's phases (rows), from its end backwards.
PHASES = np.eye(4)[:, [3, 3, 0, 0, 1, 2]]


@dataclass(frozen=True)
class TaskTimes:
    """A stage's task times with every slot busy, for each posterior draw."""

    by_part: Floats  # draw × part × shape: expected seconds
    log_median: Floats  # draw × shape, as is the next
    log_sd: Floats
    relief: Relief

    def draw(self, draws: slice, stage: Stage, rng: np.random.Generator) -> Floats:
        """Each task's total in one step, from the log-normal with its mean and variance."""
        log_median, log_sd = self.log_median[draws], self.log_sd[draws]
        seconds = rng.standard_normal((len(log_sd), len(stage.shape_of_task)))
        shapes = stage.shape_of_task if log_sd.shape[1] > 1 else slice(None)
        seconds *= log_sd[:, shapes]
        seconds += log_median[:, shapes]
        return np.exp(seconds, out=seconds)


class FittedTasks:
    """The task model as a `TaskSource`."""

    def __init__(self, trace: xr.DataTree, seed: int):
        self.rates = Rates(trace, seed)
        self.size, self.runs = self.rates.size, self.rates.runs

    def task_times(self, work: Work, count: int, run: int = 0) -> list[TaskTimes]:
        return task_times(self.rates, work, self.rates.run_noise(count, run))


def task_times(rates: Rates, work: Work, run_noise: Floats) -> list[TaskTimes]:
    """`run_noise` is in units of `run_sd`, draw × part, and its length is the number of draws.

    The task shapes of all the stages are worked out together, along one axis.
    """
    count, p = len(run_noise), rates.p
    lengths = [len(stage.blocks) for _, stage in work]
    starts = np.cumsum([0, *lengths[:-1]])
    shapes = _shapes(work, lengths)
    main = starts + [stage.shape_of_task[0] for _, stage in work]
    settings = {name: values for name, values in shapes.items() if name != "streamed"}
    log_rate = rates.log_rate(settings, count, main.repeat(lengths))

    machines, contention = shapes["machines"], p.contention[:count, :, None]
    slowdown = 1 + contention * terms.load(machines * shapes["slots"], machines)
    rate = np.exp(log_rate + (p.run_sd[:count] * run_noise)[..., None]) * slowdown
    mean, variance = _moments(rates, shapes, rate)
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
    reliefs = np.stack([seconds, seconds / events, share])
    return [
        TaskTimes(mean[..., own], log_median[:, own], log_sd[:, own], Relief(*reliefs[..., i]))
        for i, own in enumerate(map(slice, starts, starts + lengths))
    ]


def _shapes(work: Work, lengths: list[int]) -> dict[str, Floats]:
    """The settings and volumes of every task shape."""
    jobs, stages = zip(*work, strict=True)
    shapes = {
        **{n: np.repeat([getattr(job, n) for job in jobs], lengths) for n in (*CLUSTER, "tile")},
        **{n: np.concatenate([getattr(stage, n) for stage in stages]) for n in VOLUMES},
        **dict(zip(BLOCK, np.concatenate([stage.blocks for stage in stages]).T, strict=True)),
    }
    return shapes | {"reads": shapes["loaded"] + shapes["streamed"], "writes": shapes["written"]}


def _moments(rates: Rates, shapes: dict[str, Floats], rate: Floats) -> tuple[Floats, Floats]:
    """Each part's expected seconds, and the variance of their sum were all events independent."""
    count, p = len(rate), rates.p
    squared_cv = 1 / p.shape[:count, :, None]
    tile_bytes, alone = ELEMENT_BYTES * shapes["tile"] ** 2.0, shapes["machines"] == 1
    volume, events = np.zeros_like(rate[0]), np.ones_like(rate[0])
    for part, applies in [(Part.write, ~alone), (Part.lone_write, alone)]:
        volume[part], events[part] = applies * tile_bytes * shapes["writes"], shapes["writes"]
    volume[Part.compute], volume[Part.init] = shapes["multiply_adds"], 1
    mean = rate * volume
    variance = (mean**2 * squared_cv / np.ceil(events)).sum(axis=1)

    local = terms.local_share(shapes) * (1 - p.miss[:count])
    chance = np.stack([local, 1 - local], axis=1)
    for tiles, factor in [
        (shapes["loaded"], np.ones(1)),
        (shapes["streamed"], np.exp(p.slope[:count, STREAMED, None])),
    ]:
        were_all = rate[:, :2] * factor * (tile_bytes * tiles)  # were all local, or all remote
        expected = chance * were_all
        second_moment = (expected * were_all * (1 + squared_cv[:, :2])).sum(axis=1)
        mean[:, :2] += expected
        variance += (second_moment - expected.sum(axis=1) ** 2) / np.maximum(np.ceil(tiles), 1)
    return mean, variance
