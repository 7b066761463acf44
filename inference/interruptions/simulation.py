"""The compiled scheduler for machines that come and go.

Each free slot takes the task that was lost longest ago, or else the next new one. A machine's loss
is known in advance, so a task that will not finish joins the queue at once, dated with that loss.
"""

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.inference.interruptions.leases import Leases
from forerun.models.compiled import allocating, compiled, inner

# A stage is given up after this many lost tasks, and this many more for each task that it has.
MOST_LOSSES, MOST_FOR_A_TASK = 1_000, 20


@inner
def _mix(bits: np.uint64) -> np.uint64:
    """SplitMix64. Lifetimes are hashed, so that all plans and stages see the same ones."""
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compiled
def lease(leases: Leases, draw: int, machine: int, number: int, lost: float) -> tuple[float, float]:
    """When a machine's lease with this number begins and ends, given when the last was `lost`."""
    if len(leases.opens):
        cycle, window = divmod(number, len(leases.opens))
        shift = cycle * leases.period - leases.starts[draw]
        return max(leases.opens[window] + shift, 0.0), leases.closes[
            window
        ] + shift - leases.startup
    bits = _mix(_mix(leases.keys[draw] + np.uint64(machine)) + np.uint64(number))
    uniform = ((bits >> np.uint64(12)) + 0.5) / 2.0**52
    arrives = lost + leases.startup if number else 0.0
    return arrives, arrives - leases.lifetime * np.log(uniform)


@allocating
def _first_window(leases: Leases, draw: int) -> int:
    low, high = 0, len(leases.closes)
    while low < high:
        middle = (low + high) // 2
        if leases.closes[middle] <= leases.starts[draw]:
            low = middle + 1
        else:
            high = middle
    return low


@inner
def _earlier(time: float, name: int, other_time: float, other_name: int) -> bool:
    return time < other_time or (time == other_time and name < other_name)


@inner
def _postpone_first(heap: Ints, free_at: Floats, time: float) -> None:
    slot, hole = heap[0], 0
    free_at[slot] = time
    while 2 * hole + 1 < len(heap):
        child = 2 * hole + 1
        left, right = heap[child], heap[min(child + 1, len(heap) - 1)]
        if _earlier(free_at[right], right, free_at[left], left):
            child += 1
        if _earlier(time, slot, free_at[heap[child]], heap[child]):
            break
        heap[hole], hole = heap[child], child
    heap[hole] = slot


@inner
def _enqueue(tasks: Ints, since: Floats, waiting: int, task: int, time: float) -> None:
    """The queue is kept in order, with its head last."""
    while waiting and _earlier(since[waiting - 1], tasks[waiting - 1], time, task):
        tasks[waiting], since[waiting] = tasks[waiting - 1], since[waiting - 1]
        waiting -= 1
    tasks[waiting], since[waiting] = task, time


@allocating
def _end(
    seconds: Floats, machines: int, slots: int, leases: Leases, draw: int, begin: float
) -> float:
    """When the last task ends, or infinity. Slot s is on machine s mod `machines`."""
    heap, free_at = np.empty(slots, np.int64), np.empty(slots)
    number, arrives, lost = np.empty(slots, np.int64), np.empty(slots), np.empty(slots)
    queue, since = np.empty(slots, np.int64), np.empty(slots)  # at most one lost task for a slot
    first = _first_window(leases, draw)
    for slot in range(slots):
        heap[slot], free_at[slot], number[slot], lost[slot] = slot, begin, first, -np.inf
    started = waiting = losses = 0
    end = begin
    while started < len(seconds) or waiting:
        slot = heap[0]
        now = free_at[slot]
        while lost[slot] <= now:
            arrives[slot], lost[slot] = lease(
                leases, draw, slot % machines, number[slot], lost[slot]
            )
            number[slot] += 1
        if arrives[slot] > now:
            _postpone_first(heap, free_at, arrives[slot])
            continue
        if waiting and since[waiting - 1] <= now:
            waiting -= 1
            task = queue[waiting]
        elif started < len(seconds):
            task, started = started, started + 1
        else:
            _postpone_first(heap, free_at, since[waiting - 1])
            continue
        if now + seconds[task] <= lost[slot]:
            end = max(end, now + seconds[task])
        else:
            _enqueue(queue, since, waiting, task, lost[slot])
            waiting, losses = waiting + 1, losses + 1
            if losses > MOST_LOSSES + MOST_FOR_A_TASK * len(seconds):
                return np.inf
        _postpone_first(heap, free_at, min(now + seconds[task], lost[slot]))
    return end


@allocating
def _undisturbed(machines: int, leases: Leases, draw: int, end: float) -> bool:
    first = _first_window(leases, draw)
    for machine in range(machines):
        arrives, lost = lease(leases, draw, machine, first, 0.0)
        if arrives > 0 or lost < end:
            return False
    return True


@compiled
def interrupted(
    seconds: Floats, usual: Floats, begin: Floats, machines: int, slots: int, leases: Leases
) -> Floats:
    """How long a stage takes on `slots` slots in all, for each row of task times.

    It starts at `begin`, and takes `usual` if no machine is lost. Once a draw is given up, it and
    all that follow are infinite.
    """
    taken = np.empty(len(usual))
    given_up = False
    for draw in range(len(usual)):
        if given_up:
            taken[draw] = np.inf
        elif _undisturbed(machines, leases, draw, begin[draw] + usual[draw]):
            taken[draw] = usual[draw]
        else:
            taken[draw] = _end(seconds[draw], machines, slots, leases, draw, begin[draw])
            taken[draw] -= begin[draw]
            given_up = taken[draw] == np.inf
    return taken
