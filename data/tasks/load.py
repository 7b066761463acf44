"""How busy the cluster was during each event of a trace."""

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats


def busy_slots(events: pd.DataFrame) -> Floats:
    """The number of running tasks as each event began, its own included.

    Initialisation, and any event without a `start`, is placed at the end of its task's last read,
    or else at the task's middle.
    A run in which some task has no `start` gives NaN throughout.
    """
    tasks = events[events["phase"] == "task"].set_index("task")
    reads = events[events["phase"] == "read"]
    last_read = (reads["start"] + reads["seconds"]).groupby(reads["task"]).max()
    middle = tasks["start"] + tasks["seconds"] / 2
    moment = (
        events["start"]
        .where(events["phase"] != "task")
        .fillna(events["task"].map(last_read))
        .fillna(events["task"].map(middle))
        .to_numpy()
    )
    busy = np.full(len(events), np.nan)
    rows_of = events.groupby("run").indices
    for run, own in tasks.groupby("run"):
        if own["start"].notna().all():
            starts = np.sort(own["start"].to_numpy())
            ends = np.sort((own["start"] + own["seconds"]).to_numpy())
            rows = rows_of[run]
            running = starts.searchsorted(moment[rows], "right") - ends.searchsorted(moment[rows])
            busy[rows] = np.where(np.isnan(moment[rows]), np.nan, running)
    capacity: Floats = (events["machines"] * events["slots"]).to_numpy(float)
    np.clip(busy, 1, capacity, out=busy)
    return busy
