"""The load on each event of a trace: how many other tasks were using what it needs.

At any moment a running task is either moving a tile, which takes a link or a disk, or else has a
core. With N machines, an event's load is this count of other tasks, over N:

    a read           those that are moving a tile
    a write          the same, times the copies that it sends, since each crosses another link
    compute          those that are not moving a tile
    initialisation   all that are running

The count is averaged over the event. It takes no account of a read's locality, so a trace has the
same loads with and without labels. A trace that does not say when each read and write began has a
cruder load, which counts all running tasks as the event began.
"""

from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats

INSTANT = 1e-8  # the share of its run over which the load of an event of no length is averaged
MAX_BLANK = 0.05  # of the starts of reads and writes, which then follow the one before


def copies_sent(settings: Any) -> Any:
    """The links that a write crosses. A write that stays on its machine counts as one."""
    return np.maximum(np.minimum(settings["machines"], settings["replication"]) - 1, 1)


def has_timeline(events: pd.DataFrame) -> bool:
    """Whether every task has a `start`, and so do nearly all reads and writes."""
    has_start, phase = events["start"].notna(), events["phase"]
    lacking = ~has_start[phase.isin(["read", "write"])]
    return bool(has_start[phase == "task"].all() and lacking.sum() <= MAX_BLANK * len(lacking))


def loads(events: pd.DataFrame) -> Floats:
    """The load on each event that `split_into_parts` gives."""
    if not has_timeline(events):
        others = events["busy"].fillna(events["machines"] * events["slots"]) - 1
    else:
        others = pd.concat(_other_users(run) for _, run in events.groupby("timeline"))
        others *= copies_sent(events).where(events["phase"] == "write", 1)
    return (others.reindex(events.index).clip(lower=0) / events["machines"]).to_numpy(float)


def _other_users(run: pd.DataFrame) -> "pd.Series[float]":
    """For each event of one run, the mean number of other tasks that used what it needs."""
    start = run["start"] - run["start"].min()
    length = max(start.max(), run["seconds"].max())
    run = run.assign(start=start / length, measured=run["measured"] / length)
    tasks = run[run["phase"] == "task"]
    tasks = tasks.assign(
        end=tasks["start"] + tasks["task"].map(run.groupby("task")["measured"].sum())
    )
    whole = tasks.set_index("task")
    moves = _one_after_another(run[run["phase"].isin(["read", "write"])], whole["start"])

    # Compute has no times of its own. It fills the gaps that follow a task's reads, and
    # initialisation is what lies before the task's first tile and after its last.
    following = moves.groupby("task")["start"].shift(-1).fillna(moves["task"].map(whole["end"]))
    gaps = moves.assign(start=moves["end"], end=following)[moves["phase"] == "read"]
    span = moves.groupby("task").agg({"start": "min", "end": "max"}).reindex(whole.index)
    margins = pd.concat([whole.assign(end=span["start"]), whole.assign(start=span["end"])])
    margins = margins.reset_index().dropna(subset=["start", "end"])

    def of_task(periods: pd.DataFrame, users: Floats) -> "pd.Series[float]":
        length = (periods["end"] - periods["start"]).clip(lower=INSTANT)
        sums = (
            pd.DataFrame({"area": users * length, "length": length}).groupby(periods["task"]).sum()
        )
        return sums["area"] / sums["length"]

    running = pd.Series(_mean_overlap(tasks, tasks), whole.index)
    on_cores = of_task(gaps, _mean_overlap(tasks, gaps) - _mean_overlap(moves, gaps))
    around = of_task(margins, _mean_overlap(tasks, margins))
    by_task = run["task"].map(on_cores).where(run["phase"] == "compute", run["task"].map(around))
    others = by_task.fillna(run["task"].map(running)).fillna(1) - 1
    others[moves.index] = _mean_overlap(moves, moves) - 1
    return others


def _one_after_another(moves: pd.DataFrame, task_start: "pd.Series[float]") -> pd.DataFrame:
    """Reads and writes in order, each with an `end`, and none before its task's last has ended.

    With starts that were rounded, a task's own events would overlap and count as other tasks'.
    """
    start = moves.groupby("task")["start"].ffill().fillna(moves["task"].map(task_start))
    moves = moves.assign(start=start).sort_values(["task", "start"], kind="stable")
    before = moves.groupby("task")["measured"].cumsum() - moves["measured"]
    start = (moves["start"] - before).groupby(moves["task"]).cummax() + before
    return moves.assign(start=start, end=start + moves["measured"])


def _mean_overlap(intervals: pd.DataFrame, periods: pd.DataFrame) -> Floats:
    """The mean number of the `intervals` that are open during each of the `periods`."""
    if intervals.empty:
        return np.zeros(len(periods))
    (opened, closed), (start, end) = (
        (rows["start"].to_numpy(), np.asarray(np.maximum(rows["end"], rows["start"] + INSTANT)))
        for rows in (intervals, periods)
    )
    times = np.concatenate([opened, closed])
    order = np.argsort(times)
    count = np.repeat([1, -1], len(intervals))[order].cumsum()
    area = np.append(0, np.cumsum(count[:-1] * np.diff(times[order])))
    covered = np.interp(end, times[order], area) - np.interp(start, times[order], area)
    return np.asarray(covered / (end - start))
