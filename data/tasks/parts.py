"""The parts that a task's time is made of, and a trace's events sorted into them.

`split_into_parts` gives the table of events that the models are fitted to, and `gaps` says what
cannot be learned from it.
"""

from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.tasks import sparsity
from forerun.data.tasks.load import has_timeline
from forerun.data.tasks.reader import BLOCK, SETTINGS, Trace

FROM_PRIORS = "comes from the priors, so such forecasts have wide intervals"


class Part(IntEnum):
    """A kind of event. The model gives each kind a separate rate."""

    local_read = 0
    remote_read = 1
    write = 2
    lone_write = 3  # on a cluster of one machine, where it never touches the network
    compute = 4
    init = 5


PARTS = tuple(part.name for part in Part)
UNLABELLED = -1
MIN_SECONDS = 1e-9


def split_into_parts(trace: Trace) -> pd.DataFrame:
    """The trace's events with `part`, `volume`, `busy` and a positive `seconds`.

    A `task` row becomes the task's initialisation: what its other events leave unexplained.
    `volume` is in bytes, in dense multiply-adds for compute, and 1 for initialisation.
    `part` is UNLABELLED for a read of unknown locality. A run whose tasks differ in shape
    is split by shape, and `run` is numbered anew. `timeline` is the run as it was given.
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
    work = nominal_work(events) * _relative_density(events)
    return events.assign(
        run=events.groupby(["run", *SETTINGS], sort=False).ngroup(),
        timeline=events["run"],
        part=part,
        volume=events["bytes"].fillna(work.where(~is_task, 1.0)),
        busy=_busy_slots(events),
        measured=measured,
        seconds=np.maximum(measured, _resolution(events)),
    )


def nominal_work(settings: Any) -> Any:
    """A task's multiply-adds, if its left block has the operand's average density."""
    dense = 1.0 * settings["rows"] * settings["inner"] * settings["cols"]
    return dense * sparsity.work_share(settings["density"], settings["right_density"])


def _relative_density(events: pd.DataFrame) -> "pd.Series[float]":
    """The density of each task's left block over the operand's, from the sizes of its tiles.

    The left block's reads are the ones that are not streamed. The ratio is 1 without skew, and for
    a task that streams nothing, since its two operands cannot be told apart.
    """
    streams = events.groupby("task")["streamed"].transform("any")
    left = events[
        (events["phase"] == "read") & ~events["streamed"] & streams & (events["skew"] > 0)
    ]
    share = sparsity.sparse_density(left["tile"], left["bytes"]) / left["density"]
    return events["task"].map(share.groupby(left["task"]).mean()).fillna(1.0)


def _resolution(events: pd.DataFrame) -> float:
    """What a time of 0 is taken to be: half the shortest time that the clock did show."""
    positive = events.loc[events["seconds"] > 0, "seconds"]
    return max(positive.min() / 2, MIN_SECONDS) if len(positive) else MIN_SECONDS


def _busy_slots(events: pd.DataFrame) -> Floats:
    """The number of running tasks as each event began, including the event's task.

    Initialisation, and any event without a `start`, is placed at the end of its task's last read,
    or else at the task's middle.
    A run in which some task has no `start` gives NaN throughout.
    """
    tasks = events[events["phase"] == "task"].set_index("task")
    reads = events[events["phase"] == "read"]
    last_read = (reads["start"] + reads["seconds"]).groupby(reads["task"]).max()
    middle = tasks["start"] + tasks["seconds"] / 2
    timestamp = (
        events["start"]
        .where(events["phase"] != "task")
        .fillna(events["task"].map(last_read))
        .fillna(events["task"].map(middle))
        .to_numpy()
    )
    busy = np.full(len(events), np.nan)
    rows_of = events.groupby("run").indices
    for run, run_tasks in tasks.groupby("run"):
        if run_tasks["start"].notna().all():
            starts = np.sort(run_tasks["start"].to_numpy())
            ends = np.sort((run_tasks["start"] + run_tasks["seconds"]).to_numpy())
            rows = rows_of[run]
            running = starts.searchsorted(timestamp[rows], "right") - ends.searchsorted(
                timestamp[rows]
            )
            busy[rows] = np.where(np.isnan(timestamp[rows]), np.nan, running)
    capacity: Floats = (events["machines"] * events["slots"]).to_numpy(float)
    np.clip(busy, 1, capacity, out=busy)
    return busy


def gaps(events: pd.DataFrame) -> list[str]:
    """A note on each thing that the trace cannot inform, or that contradicts the model.

    `events` are one machine type's, as `split_into_parts` gives them.
    """
    notes = []
    for name, thing in [("machines", "cluster size"), ("slots", "slot count")]:
        if events[name].nunique() == 1:
            notes.append(
                f"The trace has one {thing} ({name}={events[name].iloc[0]}). "
                f"What happens at any other {FROM_PRIORS}."
            )
    if len(events.drop_duplicates(list(BLOCK))) == 1:
        notes.append(f"The trace has one block shape. Compute speed at any other {FROM_PRIORS}.")

    reads = events[events["phase"] == "read"]
    all_copies = reads["local"].isna() & (reads["machines"] <= reads["replication"])
    if ((reads["local"] == 1) | all_copies).all():
        notes.append(f"Every read in the trace is local. The time of a remote read {FROM_PRIORS}.")
    elif (reads["local"] == 0).all():
        notes.append(f"Every read in the trace is remote. The time of a local read {FROM_PRIORS}.")

    untimed = events["busy"].isna().groupby(events["run"]).all()
    if untimed.any():
        which = "The tasks" if untimed.all() else f"In {untimed.sum()} runs, the tasks"
        notes.append(
            f"{which} have no 'start', so all slots are taken as busy throughout. "
            "Jobs with a short last wave may finish sooner than forecast."
        )
    elif not has_timeline(events):
        notes.append(
            "Many reads or writes have no 'start', so every busy slot is taken to load the links "
            "and the cores alike. Forecasts for blocks unlike the benchmark's may be further off."
        )

    is_init = events["part"] == Part.init
    if zeros := int((events["measured"][~is_init] == 0).sum()):
        floor = events["seconds"].min()
        notes.append(
            f"A time of exactly 0 is too short to measure. The trace has {zeros:,}, "
            f"taken as {floor:.3g} s."
        )
    if events["measured"][is_init].sum() < -0.01 * events["measured"][~is_init].sum():
        notes.append(
            "Tasks are shorter than the sum of their reads, compute and writes. The model takes "
            "these to happen one after another, so its forecasts will be too long."
        )
    return notes
