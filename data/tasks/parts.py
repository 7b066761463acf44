"""The parts that a task's time is made of, and a trace's events sorted into them."""

from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.tasks import fill
from forerun.data.tasks.load import busy_slots
from forerun.data.tasks.trace import SETTINGS, Trace


class Part(IntEnum):
    """A kind of event with a rate of its own."""

    local_read = 0
    remote_read = 1
    write = 2
    lone_write = 3  # on a cluster of one machine, where it never touches the network
    compute = 4
    init = 5


PARTS = tuple(part.name for part in Part)
UNLABELLED = -1
SHORTEST_SECONDS = 1e-9


def split_into_parts(trace: Trace) -> pd.DataFrame:
    """The trace's events with `part`, `volume`, `busy` and a positive `seconds`.

    A `task` row becomes the task's initialisation: what its other events leave unexplained.
    `volume` is in bytes, in dense multiply-adds for compute, and 1 for initialisation.
    `part` is UNLABELLED for a read of unknown locality. A run whose tasks differ in shape
    is split by shape, and `run` is numbered anew.
    """
    events = trace.events
    phase = events["phase"]
    is_task = phase == "task"
    part = np.select(
        [
            is_task,
            phase == "compute",
            (phase == "write") & (events["machines"] == 1),
            phase == "write",
            events["local"] == 1,
            events["local"] == 0,
        ],
        [Part.init, Part.compute, Part.lone_write, Part.write, Part.local_read, Part.remote_read],
        UNLABELLED,
    )
    explained = events["seconds"].where(~is_task, 0).groupby(events["task"]).transform("sum")
    measured = events["seconds"].where(~is_task, events["seconds"] - explained)
    work = nominal_work(events) * _task_fill(events)
    return events.assign(
        run=events.groupby(["run", *SETTINGS], sort=False).ngroup(),
        part=part,
        volume=events["bytes"].fillna(work.where(~is_task, 1.0)),
        busy=busy_slots(events),
        measured=measured,
        seconds=np.maximum(measured, _resolution(events)),
    )


def nominal_work(settings: Any) -> Any:
    """The volume of a task's compute, were its left block of average density."""
    dense = 1.0 * settings["rows"] * settings["inner"] * settings["cols"]
    return dense * fill.work_share(settings["density"], settings["right_density"])


def _task_fill(events: pd.DataFrame) -> "pd.Series[float]":
    """Where tiles are uneven, the sizes of a task's own show how full its left block was.

    Its reads of that block are those that are not streamed, if any are.
    """
    streams = events.groupby("task")["streamed"].transform("any")
    left = events[
        (events["phase"] == "read") & ~events["streamed"] & streams & (events["skew"] > 0)
    ]
    share = fill.sparse_density(left["tile"], left["bytes"]) / left["density"]
    return events["task"].map(share.groupby(left["task"]).mean()).fillna(1.0)


def _resolution(events: pd.DataFrame) -> float:
    """What a time of 0 is taken to be: half the shortest time that the clock did show."""
    positive = events.loc[events["seconds"] > 0, "seconds"]
    return max(positive.min() / 2, SHORTEST_SECONDS) if len(positive) else SHORTEST_SECONDS
