"""What a task's time was spent on, and how busy its host was, from Spark's `Task Metrics`."""

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats

# The parts of the time for which a task holds its slot. `cold_start` is the further overhead on an
# executor that has just started. The time of spilling is not logged, and lies within `compute`.
PARTS = ("read", "fetch", "compute", "gc", "write", "overhead", "cold_start")
BYTES = (
    *("input_bytes", "shuffle_read", "shuffle_written"),
    *("spilled_memory", "spilled_disk", "peak_memory"),
)
# Time off the JVM's CPU may also be Python's, or a wait for a core. So no more of it counts as
# reading than the input would take at this rate.
MIN_READ_RATE = 10e6  # bytes a second
USUAL_OVERHEAD = 0.02  # seconds, where no warm executor shows it


def with_parts(attempts: pd.DataFrame) -> pd.DataFrame:
    """Add the `PARTS` of each attempt's `seconds`, whether they were `measured`, and if `cold`.

    An attempt is cold if its executor had finished no task when it was launched. Without metrics,
    all of its time counts as `compute`.
    """
    cold = attempts["launch"] < attempts.groupby("executor")["finish"].transform("min")
    measured = attempts["run_ms"] >= 0
    left = (attempts["run_ms"] / 1e3).where(measured, np.inf).clip(upper=attempts["seconds"])
    outside = attempts["seconds"] - left  # scheduling, and passing the task and its result
    warm = outside[~cold & measured]
    overhead = outside.where(
        ~cold, outside.clip(upper=warm.median() if len(warm) else USUAL_OVERHEAD)
    )
    parts = {"overhead": overhead, "cold_start": outside - overhead}
    # The clocks overlap, as when a collection falls within a wait, so each gets what is left.
    for part, column, per_second in [
        ("fetch", "fetch_ms", 1e3),
        ("gc", "gc_ms", 1e3),
        ("write", "write_ns", 1e9),
    ]:
        parts[part] = (attempts[column] / per_second).clip(0, left)
        left = left - parts[part]
    # Spark does not time the reading of input. It is taken to be the time off the CPU, or half of
    # the time in versions that do not log that.
    off_cpu = (left - attempts["cpu_ns"] / 1e9).where(attempts["cpu_ns"] >= 0, left / 2)
    read = off_cpu.clip(0, attempts["input_bytes"] / MIN_READ_RATE).where(measured, 0)
    return attempts.assign(**parts, read=read, compute=left - read, measured=measured, cold=cold)


def host_load(attempts: pd.DataFrame, executors: pd.DataFrame) -> Floats:
    """The mean number of tasks on each attempt's host, itself included, after its launch.

    The mean is over the median time of its stage's tasks. Over its own time, a task that happened
    to be slow would outlast its neighbours, and seem to have been slowed by an idle host.
    """
    working = executors[executors["number"] >= 0].set_index("number")
    host = working["host"].reindex(attempts["executor"]).to_numpy()
    window = attempts.groupby("stage")["seconds"].transform("median").to_numpy()
    begun, seconds = attempts["begun"].to_numpy(), attempts["seconds"].to_numpy()
    load, itself = np.ones(len(attempts)), np.minimum(seconds, window)
    for rows in attempts.groupby(host).indices.values():
        times = np.concatenate([begun[rows], begun[rows] + seconds[rows]])
        order = times.argsort(kind="stable")
        running = np.repeat([1, -1], len(rows))[order].cumsum()
        busy = np.append(0, running[:-1] * np.diff(times[order])).cumsum()  # task-seconds so far
        before, after = (np.interp(begun[rows] + w, times[order], busy) for w in (0, window[rows]))
        load[rows] += (after - before - itself[rows]) / window[rows]
    slots = working.groupby("host")["slots"].sum().reindex(host).to_numpy()
    return np.asarray(np.clip(load, 1, slots))
