"""A typical task's time on each measured cluster, and one simulated run of many such tasks."""

from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.job_graph import JobGraph
from forerun.data.tasks.jobs import Job
from forerun.data.tasks.parts import PARTS, Part
from forerun.data.tasks.trace import BLOCK
from forerun.inference.seeds import stream
from forerun.inference.simulate import Durations, Machines, simulate
from forerun.inference.tasks.forecast.rates import Rates
from forerun.inference.tasks.forecast.relief import Relief
from forerun.inference.tasks.forecast.task_time import task_times
from forerun.inference.tasks.review.curves import DRAWS, typical

MAX_SIZES = 8
WAVES = 3.5


def time_by_part(rates: Rates) -> pd.DataFrame:
    """The expected seconds of each part (columns) on measured numbers of machines (rows)."""
    sizes = np.unique(rates.runs["machines"]).astype(int)
    sizes = sizes[np.unique(np.linspace(len(sizes) - 1, 0, MAX_SIZES).round().astype(int))]
    quiet, rows = np.zeros((min(DRAWS, rates.size), len(Part))), []
    for machines in sizes:
        job = _job(typical(rates) | {"machines": int(machines)}, tasks=1)
        (times,) = task_times(rates, [(job, job.products())], quiet)
        rows.append(times.by_part.mean(axis=0)[:, 0])
    return pd.DataFrame(rows, sizes, list(PARTS))


def one_schedule(rates: Rates) -> pd.DataFrame:
    """A few waves of typical tasks on the largest measured cluster, under one posterior draw."""
    settings = typical(rates)
    slots = settings["machines"] * settings["slots"]
    job = _job(settings, tasks=int(np.ceil(WAVES * slots)))
    stage, rng = job.products(), stream(rates.seed, "schedule")
    (times,) = task_times(rates, [(job, stage)], rng.standard_normal((1, len(Part))))
    return schedule(times.draw(slice(1), stage, rng)[0], slots, times.relief)


def schedule(seconds: Floats, slots: int, relief: Relief) -> pd.DataFrame:
    """Each task's `slot`, `wave`, `start` and `end`, as a forecast works them out."""
    graph, machines = JobGraph.single_stage(len(seconds)), Machines.of_slots(slots)
    by_task = simulate(graph, machines, Durations(seconds[None]), by_task=True).tasks
    assert by_task is not None
    start, end, slot = (values[0] for values in by_task)
    wave = np.arange(len(seconds)) // slots
    tasks = pd.DataFrame({"slot": slot, "wave": wave, "start": start, "end": end})
    last = tasks.drop_duplicates("slot", keep="last")["end"]
    # Each of the last tasks is sped up by the slots that fell idle before it.
    ends = relief.finish(slice(1), np.minimum.outer(last.to_numpy(), last.to_numpy()), slots)
    tasks.loc[last.index, "end"] = ends
    return tasks


def _job(settings: dict[str, Any], tasks: int) -> Job:
    rows, inner, cols = (settings[name] for name in BLOCK)
    others = {name: value for name, value in settings.items() if name not in BLOCK}
    return Job(rows * tasks, inner, cols, tasks, 1, 1, **others)
