"""Compiled fast paths for slots that are all alike and never lost.

The slot that falls idle first then takes the next task, so the only state is a binary heap of the
slots' idle times. With one heap the processor would wait for the result of each comparison. So
`LANES` draws advance in step, each with a heap, and their comparisons overlap.
"""

from typing import Any

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.data.job_graph import JobGraph
from forerun.inference.simulate.types import Durations, Schedule
from forerun.models.compiled import allocating, compiled, inner

LANES = 8
FACTOR, WARM_UP_FACTOR, DELAY, LAG = range(4)  # in `Durations.arrays`


@inner
def _replace_earliest(heaps: Floats, depth: int, times: Floats, holes: Any) -> None:
    """In each lane's heap, replace the earliest time with the lane's entry in `times`.

    A heap is a column, with its root in row 1 and infinities to fill its last level. The
    sift-down always goes to the last level, carrying the larger value, so that nothing branches.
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


@allocating
def _new_heaps(slots: int) -> tuple[Floats, int]:
    depth = 0
    while 2 << depth <= slots:
        depth += 1
    return np.empty((2 << depth, LANES)), depth


@compiled
def idle_times(seconds: Floats, slots: int) -> Floats:
    """When each slot that is used falls idle, earliest first, for each row of task times."""
    draws, tasks = seconds.shape
    used = min(slots, tasks)
    idle_from, (heaps, depth) = np.empty((draws, used)), _new_heaps(used)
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
                idle_from[first + lane, slot], times[lane] = heaps[1, lane], np.inf
            _replace_earliest(heaps, depth, times, holes)
    return idle_from


def run_graph(graph: JobGraph, slots: int, durations: Durations) -> Schedule:
    """Several stages on shared slots, of which there are no more than tasks.

    A warm-up depends on the slot's last stage. That is kept as a tag in the lowest bits of the
    slot's idle time, which is rounded up to make room: by under 1e-12 of it for 2,000 stages.
    """
    stages = len(graph.task_counts)
    tag_mask = 0 if durations.warm_up is None else (1 << stages.bit_length()) - 1
    offsets, followers, _ = graph.followers()
    arrays = durations.arrays(stages)
    return Schedule(*_stage_times(graph.task_offsets, offsets, followers, *arrays, slots, tag_mask))


@compiled
def _stage_times(
    task_offsets: Ints,
    follower_offsets: Ints,
    followers: Ints,
    seconds: Floats,
    warm_up: Floats,
    by_stage: Floats,
    slots: int,
    tag_mask: int,
) -> tuple[Floats, Floats]:
    (draws, tasks), stages = seconds.shape, by_stage.shape[1]
    heaps, depth = _new_heaps(slots)
    start, finish = np.empty((draws, stages)), np.zeros((draws, stages))
    times, now, holes = np.empty(LANES), np.empty(LANES), np.empty(LANES, np.uint64)
    ready, waits = np.empty((LANES, stages)), np.empty((LANES, stages), np.int64)
    taken = np.empty((LANES, stages), np.int64)
    # The stages whose ready times are settled and that still have tasks, in no order.
    queued, count = np.empty((LANES, stages), np.int64), np.empty(LANES, np.int64)
    for first in range(0, draws, LANES):
        lanes = min(LANES, draws - first)
        heaps[:] = np.inf
        heaps[: slots + 1] = times[:] = now[:] = 0.0
        for lane in range(lanes):
            ready[lane], waits[lane], taken[lane], count[lane] = 0.0, 0, 0, 0
            for stage in followers:
                waits[lane, stage] += 1
            for stage in range(stages):
                if not waits[lane, stage]:
                    ready[lane, stage] = by_stage[first + lane, stage, DELAY]
                    queued[lane, count[lane]] = stage
                    count[lane] += 1
        for _ in range(tasks):
            for lane in range(lanes):
                draw = first + lane
                idle_from, tag = _untagged(heaps[1, lane], tag_mask)
                place, now[lane] = _next_stage(
                    queued, count, ready, lane, max(now[lane], idle_from)
                )
                stage = queued[lane, place]
                task = task_offsets[stage] + taken[lane, stage]
                end = now[lane] + seconds[draw, task] * by_stage[draw, stage, FACTOR]
                if tag_mask and tag != stage + 1:
                    end += warm_up[draw, task] * by_stage[draw, stage, WARM_UP_FACTOR]
                times[lane] = _tagged(end, stage + 1, tag_mask)
                if not taken[lane, stage]:
                    start[draw, stage] = now[lane]
                taken[lane, stage] += 1
                finish[draw, stage] = max(finish[draw, stage], end)
                if task + 1 < task_offsets[stage + 1]:
                    continue
                finish[draw, stage] += by_stage[draw, stage, LAG]
                count[lane] -= 1
                queued[lane, place] = queued[lane, count[lane]]
                for edge in range(follower_offsets[stage], follower_offsets[stage + 1]):
                    after = followers[edge]
                    due = finish[draw, stage] + by_stage[draw, after, DELAY]
                    ready[lane, after] = max(ready[lane, after], due)
                    waits[lane, after] -= 1
                    if not waits[lane, after]:
                        queued[lane, count[lane]] = after
                        count[lane] += 1
            _replace_earliest(heaps, depth, times, holes)
    return start, finish


@inner
def _tagged(time: float, tag: int, mask: int) -> Any:
    bits = np.float64(time).view(np.int64)
    return np.int64((bits + mask) & ~mask | tag & mask).view(np.float64)


@inner
def _untagged(time: float, mask: int) -> tuple[Any, Any]:
    bits = np.float64(time).view(np.int64)
    return np.int64(bits & ~mask).view(np.float64), bits & mask


@inner
def _next_stage(
    queued: Ints, count: Ints, ready: Floats, lane: int, now: float
) -> tuple[int, float]:
    """The place of the stage that can start soonest, priority settling ties, and that moment."""
    best, soonest = 0, max(now, ready[lane, queued[lane, 0]])
    for place in range(1, count[lane]):
        moment = max(now, ready[lane, queued[lane, place]])
        if moment < soonest or (moment == soonest and queued[lane, place] < queued[lane, best]):
            best, soonest = place, moment
    return best, soonest
