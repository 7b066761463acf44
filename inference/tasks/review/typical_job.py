"""A typical task's time on each measured cluster, and one simulated run of many such tasks."""

import heapq

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.tasks.jobs import Job
from forerun.data.tasks.parts import PARTS, Part
from forerun.data.tasks.trace import BLOCK, CLUSTER
from forerun.inference.seeds import stream
from forerun.inference.tasks.forecast.rates import Rates
from forerun.inference.tasks.forecast.task_time import task_times
from forerun.inference.tasks.review.curves import DRAWS, typical

MOST_SIZES = 8
WAVES = 3.5


def time_by_part(rates: Rates) -> pd.DataFrame:
    """The expected seconds of each part (columns) on measured numbers of machines (rows)."""
    sizes = np.unique(rates.runs["machines"]).astype(int)
    sizes = sizes[np.unique(np.linspace(len(sizes) - 1, 0, MOST_SIZES).round().astype(int))]
    quiet, rows = np.zeros((min(DRAWS, rates.size), len(Part))), []
    for machines in sizes:
        job = _job(typical(rates) | {"machines": int(machines)}, tasks=1)
        by_part = task_times(rates, job, job.products(), quiet).by_part
        rows.append(by_part.mean(axis=0)[:, 0])
    return pd.DataFrame(rows, sizes, list(PARTS))


def one_schedule(rates: Rates) -> pd.DataFrame:
    """A few waves of typical tasks on the largest measured cluster, under one posterior draw."""
    settings = typical(rates)
    slots = settings["machines"] * settings["slots"]
    job = _job(settings, tasks=int(np.ceil(WAVES * slots)))
    stage, rng = job.products(), stream(rates.seed, "schedule")
    times = task_times(rates, job, stage, rng.standard_normal((1, len(Part))))
    return schedule(times.draw(slice(1), stage, rng)[0], slots, float(times.relief[0]))


def schedule(seconds: Floats, slots: int, relief: float) -> pd.DataFrame:
    """Each task's `slot`, `wave`, `start` and `end`, by the rules of `scheduler.finish_times`."""
    free, rows = [(0.0, slot) for slot in range(slots)], []
    for task, length in enumerate(seconds):
        start, slot = free[0]
        heapq.heapreplace(free, (start + length, slot))
        rows.append((slot, task // slots, start, start + length))
    tasks = pd.DataFrame(rows, columns=["slot", "wave", "start", "end"])
    # The clock of the last tasks runs faster with each slot that falls idle.
    busy = np.array([0, *sorted(time for time, _ in free)])
    real = np.cumsum([0, *(np.diff(busy) * (1 - relief * np.arange(slots)))])
    return tasks.assign(**{name: np.interp(tasks[name], busy, real) for name in ("start", "end")})


def _job(settings: dict[str, int], tasks: int) -> Job:
    rows, inner, cols = (settings[name] for name in BLOCK)
    cluster = (settings[name] for name in (*CLUSTER, "tile"))
    return Job(rows * tasks, inner, cols, tasks, 1, 1, *cluster)
