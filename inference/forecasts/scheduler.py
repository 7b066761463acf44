"""The compiled scheduler: each free slot takes the next task."""

from typing import Any

import numpy as np

from forerun.data.arrays import Floats
from forerun.models.compiled import compiled, inner

# One heap keeps the processor waiting on each comparison, so several draws advance together.
LANES = 8


@inner
def _replace_earliest(heaps: Floats, depth: int, times: Floats, holes: Any) -> None:
    """In each lane's heap, put the lane's time in the place of the least.

    A heap is a column, with its root in row 1 and infinities to fill its last level. The time
    sinks all the way and carries on with whichever value is larger, so nothing branches.
    """
    for lane in range(LANES):
        holes[lane] = 1
    for _ in range(depth):
        for lane in range(LANES):
            hole = holes[lane]
            left, right = heaps[hole + hole, lane], heaps[hole + hole + np.uint64(1), lane]
            child = min(left, right)
            heaps[hole, lane] = min(child, times[lane])
            times[lane] = max(child, times[lane])
            holes[lane] = hole + hole + np.uint64(right < left)
    for lane in range(LANES):
        heaps[holes[lane], lane] = times[lane]


@compiled
def free_times(seconds: Floats, slots: int) -> Floats:
    """When each slot that is used falls idle, earliest first, for each row of task times."""
    draws, tasks = seconds.shape
    used, depth = min(slots, tasks), 0
    while 2 << depth <= used:
        depth += 1
    free_at, heaps = np.empty((draws, used)), np.empty((2 << depth, LANES))
    times, holes = np.empty(LANES), np.empty(LANES, np.uint64)
    for first in range(0, draws, LANES):
        lanes = min(LANES, draws - first)
        heaps[:] = np.inf
        heaps[: used + 1] = times[:] = 0.0
        for task in range(tasks):
            for lane in range(lanes):
                times[lane] = heaps[1, lane] + seconds[first + lane, task]
            _replace_earliest(heaps, depth, times, holes)
        for slot in range(used):
            for lane in range(lanes):
                free_at[first + lane, slot], times[lane] = heaps[1, lane], np.inf
            _replace_earliest(heaps, depth, times, holes)
    return free_at
