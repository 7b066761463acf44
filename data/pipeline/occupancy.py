"""What a trace's times say about its cluster: the nodes' size, the queue's, the load and the waits.

The functions take a frame of tasks with `submit`, `start`, `end`, `cpus` and `memory`, in which an
unknown request is one core and no memory.
"""

import heapq
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from forerun.data.arrays import Bools, Floats

ROUNDING = 1.0  # seconds by which times in a trace may be out
# A cluster's capacity is read at those of so many moments when a task has waited this long.
MOMENTS, LONG_WAIT, MIN_WAITING_SHARE, CAPACITY_QUANTILE = 5_000, 30.0, 0.1, 0.8
NEAR_LIMIT = 0.9
MIN_AT_LIMIT = 10  # submissions that must fill the queue, for its size to count as seen


class Node(NamedTuple):
    """`memory` is 0 if no task asked for any."""

    cores: float
    memory: float


class Usage:
    """The sum of the weights of the intervals that cover each moment."""

    def __init__(self, begin: ArrayLike, end: ArrayLike, weight: ArrayLike = 1.0):
        begin, end, weight = np.broadcast_arrays(begin, end, np.asarray(weight, float))
        changes = pd.Series(np.append(weight, -weight)).groupby(np.append(begin, end)).sum()
        self.times = np.append(-np.inf, changes.index)
        self.levels = np.append(0, changes.cumsum())

    @property
    def peak(self) -> float:
        return float(self.levels.max())

    def before(self, times: ArrayLike) -> Floats:
        return np.asarray(self.levels[np.maximum(np.searchsorted(self.times, times) - 1, 0)])

    def mean(self, begin: ArrayLike, end: ArrayLike) -> Floats:
        """Over each of these intervals, which must not be empty."""
        area = np.append(0, np.cumsum(self.levels[1:-1] * np.diff(self.times[1:])))
        until_begin, until_end = np.interp(np.array([begin, end], float), self.times[1:], area)
        return np.asarray((until_end - until_begin) / np.subtract(end, begin))


def load(start: ArrayLike, end: ArrayLike) -> Floats:
    """For each task, the mean number of tasks that ran while it did, itself among them."""
    end = np.maximum(end, np.add(start, 1e-3))
    return np.maximum(Usage(start, end).mean(start, end), 1)


def _peak(tasks: pd.DataFrame, weight: ArrayLike = 1.0, since: str = "start") -> float:
    """Tasks that only seem to overlap, because times are rounded, are not counted together."""
    begin = np.minimum(tasks[since] + ROUNDING, tasks["end"])
    return Usage(begin, tasks["end"], weight).peak


def _capacity(tasks: pd.DataFrame, weight: ArrayLike = 1.0) -> float:
    """What the running tasks usually held while others waited or, if few did, the most ever.

    A peak overstates a cluster that other users share, or whose nodes are seldom filled exactly.
    """
    moments = np.linspace(tasks["submit"].min(), tasks["end"].max(), MOMENTS)
    waits_from = np.minimum(tasks["submit"] + LONG_WAIT, tasks["start"])
    moments = moments[Usage(waits_from, tasks["start"]).before(moments) > 0]
    if len(moments) < MIN_WAITING_SHARE * MOMENTS:
        return _peak(tasks, weight)
    used = Usage(tasks["start"], tasks["end"], weight).before(moments)
    usual = float(np.quantile(used, CAPACITY_QUANTILE, method="higher"))
    # Waits that leave most of the cluster idle are not for room.
    return usual if usual > _peak(tasks, weight) / 2 else _peak(tasks, weight)


def node_size(tasks: pd.DataFrame, machines: int) -> Node:
    """The smallest node of which so many could have run these tasks.

    Where hosts are named, it is the peak on the busiest. Otherwise a node needs its share of the
    cluster's capacity, and room for its share of the tasks of one size that ran together.
    """
    needs = ["cpus", "memory"]
    sizes: list[ArrayLike] = [tasks[needs].max()]
    if (tasks["host"] != "").all() and tasks["host"].nunique() == machines:
        sizes += [[_peak(on, on[need]) for need in needs] for _, on in tasks.groupby("host")]
    else:
        sizes.append([_capacity(tasks, tasks[need]) / machines for need in needs])
        for need, alike in tasks.groupby(needs):
            sizes.append(np.ceil(_capacity(alike) / machines) * np.array(need))
    cores, memory = np.array(sizes).max(axis=0)
    return Node(float(np.ceil(cores - 1e-9)), float(np.ceil(memory)))


def waits_are_for_room(tasks: pd.DataFrame) -> bool:
    """Whether long waits end just after another task does, more often than chance would have it.

    If they do not, the tasks were queueing behind other users' jobs.
    """
    starts, ends = tasks["start"][_waited(tasks)], np.append(-np.inf, np.sort(tasks["end"]))
    if len(starts) < MIN_AT_LIMIT:
        return True
    moments = np.linspace(starts.min(), starts.max(), MOMENTS)
    found, by_chance = (
        np.mean(times - ends[np.searchsorted(ends, times + ROUNDING) - 1] < LONG_WAIT)
        for times in (starts.to_numpy(), moments)
    )
    return bool(by_chance > 0.9 or found > (1 + by_chance) / 2)


def _waited(tasks: pd.DataFrame) -> Bools:
    return np.asarray(tasks["start"] - tasks["submit"] > LONG_WAIT)


def was_full(tasks: pd.DataFrame, held: Bools) -> bool:
    """Whether enough tasks lacked room for the cluster's size to show."""
    is_late = held & (tasks["submit"] > tasks.groupby("process")["submit"].transform("min"))
    return bool(_waited(tasks).mean() > MIN_WAITING_SHARE or is_late.mean() > 0.5)


def implied_cpus(tasks: pd.DataFrame, cores: float | None) -> Floats:
    """For a trace without `cpus`: as many as would keep each process to the concurrency it had.

    `cores` are the whole cluster's, if known. A process whose tasks seldom waited gets one.
    """
    cpus, cores = np.ones(len(tasks)), cores or _peak(tasks)
    for rows in tasks.groupby("process").indices.values():
        if _waited(its := tasks.iloc[np.asarray(rows)]).mean() > 0.5:
            cpus[rows] = max(1, cores // max(_peak(its), 1))
    return cpus


def queue_size(tasks: pd.DataFrame) -> float:
    """The executor's limit on tasks that are submitted and unfinished, or infinity if none shows.

    People choose round limits. A ceiling can also be that of the samples, each with a task or two
    in flight, or that of the local executor's cores, where no task is ever pending.
    """
    limit, sizes = _peak(tasks, since="submit"), tasks.groupby("process").size()
    at_limit = Usage(tasks["submit"], tasks["end"]).before(tasks["submit"]) >= limit - 1
    is_round = limit % (5 if _peak(tasks) < limit else 50) == 0
    is_samples = sizes.max() <= limit and (limit % sizes[sizes >= limit / 3] == 0).any()
    is_seen = limit and is_round and not is_samples and at_limit.sum() >= MIN_AT_LIMIT
    return limit if is_seen else np.inf


def was_held(tasks: pd.DataFrame, queue: float) -> Bools:
    """Which tasks the executor may have held back. They must be in order of submission.

    A grid executor is limited by its queue, and the local one by the cores and the memory. A task
    may have been held if that limit was near when it was submitted or at the latest end before
    that, or if it came in one burst with such a task.
    """
    submit, ends = tasks["submit"].to_numpy(), np.sort(tasks["end"])
    latest = np.searchsorted(ends, submit + ROUNDING, "right") - 1
    moments = [submit, np.where(latest < 0, submit, ends[latest]) - ROUNDING]
    limits = [(np.ones(len(tasks)), queue)]
    if (tasks["start"] - tasks["submit"]).quantile(0.9) < 5 * ROUNDING:
        needs = tasks[["cpus", "memory"]].to_numpy().T
        limits += [(need, _peak(tasks, need, "submit")) for need in needs]
    held = np.zeros(len(tasks), bool)
    for need, limit in limits:
        usage = Usage(submit, tasks["end"], need)
        held |= np.maximum(*map(usage.before, moments)) + need > NEAR_LIMIT * limit
    burst = np.cumsum(np.diff(submit, prepend=-np.inf) > ROUNDING)
    return np.asarray(pd.Series(held).groupby(burst).cummax(), bool)


def room_times(tasks: pd.DataFrame) -> Floats:
    """When enough of the tasks that started before each one had ended to leave room for it."""
    needs = tasks[["cpus", "memory"]].to_numpy()
    free = [_capacity(tasks, need) * (1 + 1e-9) for need in needs.T]
    room, since = np.empty(len(tasks)), -np.inf
    running: list[tuple[float, float, float]] = []
    order = np.argsort(tasks["start"].to_numpy(), kind="stable")
    for task, end, (cpus, memory) in zip(
        order, tasks["end"].to_numpy()[order].tolist(), needs[order].tolist(), strict=True
    ):
        while running and (cpus > free[0] or memory > free[1]):
            since, *freed = heapq.heappop(running)
            free = [free[0] + freed[0], free[1] + freed[1]]
        room[task], free = since, [free[0] - cpus, free[1] - memory]
        heapq.heappush(running, (end, cpus, memory))
    return room
