"""The compiled scheduler: each free slot takes the next task."""

import numpy as np

from forerun.data.arrays import Floats
from forerun.models.compiled import compiled, inner


@inner
def _replace_earliest(heap: Floats, size: int, time: float) -> None:
    """Put `time` in the place of the heap's least. `heap[size]` must be infinite."""
    hole, child = 0, 1
    # A slot that takes a task usually frees up last, so sink to the bottom without comparing
    # (which no processor could predict) and then climb the step or two back.
    while child < size:
        child += heap[child + 1] < heap[child]
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    while hole > 0 and heap[(hole - 1) >> 1] > time:
        heap[hole] = heap[(hole - 1) >> 1]
        hole = (hole - 1) >> 1
    heap[hole] = time


@compiled
def finish_times(seconds: Floats, slots: int, relief: Floats) -> Floats:
    """When the last task ends, for each row of task times.

    `seconds` are the times with every slot busy. Each idle slot shortens what is left of the
    running tasks by `relief` (one value for each row) of that time.
    """
    draws, tasks = seconds.shape
    used = min(slots, tasks)
    finish = np.empty(draws)
    free_at = np.empty(used + 1)
    for draw in range(draws):
        free_at[:used] = 0.0
        free_at[used] = np.inf
        for task in range(tasks):
            _replace_earliest(free_at, used, free_at[0] + seconds[draw, task])
        elapsed = previous = 0.0
        for idle in range(slots - used, slots):
            elapsed += (free_at[0] - previous) * (1 - relief[draw] * idle)
            previous = free_at[0]
            _replace_earliest(free_at, used, np.inf)
        finish[draw] = elapsed
    return finish
