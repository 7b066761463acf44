"""Dynamic allocation: a job on executors that are requested and released as it runs.

The cluster follows the schedule here, so its arrivals cannot be given to `simulate` in advance.
Stages, durations and the choice of a slot mean the same as there.
"""

from heapq import heappop, heappush

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.data.job_graph import JobGraph
from forerun.inference.simulate.types import Allocation, Durations
from forerun.models.compiled import compiled, inner

BACKLOG_TIMEOUT = 1.0  # Spark's default, for both the first request and those that follow
TASK_ENDS, EXECUTOR_ARRIVES, STAGE_IS_READY, EXECUTOR_TIMES_OUT, JOB_ENDS = range(5)
ABSENT, REQUESTED, ALIVE, TIMED_OUT = range(4)  # the states of an executor
FACTOR, WARM_UP_FACTOR, DELAY, LAG = range(4)  # in `Durations.arrays`
ROUNDING = 1e-6


def allocate(
    graph: JobGraph,
    slots: Ints,
    widths: Floats,
    allocation: Allocation,
    durations: Durations,
    tail: Floats,
) -> tuple[Floats, Floats]:
    """For each draw, when the job ends and the machine-seconds that are billed.

    - Once tasks have waited for `BACKLOG_TIMEOUT`, one more executor is requested. While tasks go
      on waiting, 2, 4, 8 and so on follow at the same interval, up to the ceiling.
    - The target never exceeds what the running and waiting tasks could fill. Requests beyond it
      are cancelled.
    - An executor that has been idle for `idle_timeout` is released, unless that would leave fewer
      than the floor or the target. Its output outlives it.
    - A machine is billed from the request for its first executor until its last is released. It
      is kept for the rest of the time that was paid for, in case it is wanted again.

    Args:
        graph: only its task counts and its edges are read.
        slots: of each executor that there may be, so its length is the ceiling.
        widths: for each stage, how many of the cluster's slots one task takes up.
        tail: for each draw, the time from the finish of the last stage to the end of the job.
    """
    offsets, followers, _ = graph.followers()
    waits_for = np.bincount(followers, minlength=len(graph.task_counts))
    _, executor_of = np.nonzero(np.arange(slots.max())[:, None] < slots)
    structure = graph.task_offsets, offsets, followers, waits_for, widths
    cluster = slots, np.ascontiguousarray(executor_of), allocation
    found = [
        _run(*structure, *cluster, *draw)
        for draw in zip(*durations.arrays(len(widths)), tail, strict=True)
    ]
    end, billed = np.array(found).T
    return end, billed


@inner
def _billed(seconds: float, increment: float, minimum: float) -> float:
    seconds = max(seconds, minimum)
    return np.ceil(seconds / increment) * increment if increment else seconds


@compiled
def _run(
    task_offsets: Ints,
    follower_offsets: Ints,
    followers: Ints,
    predecessors: Ints,
    widths: Floats,
    slots: Ints,
    executor_of: Ints,
    allocation: Allocation,
    seconds: Floats,
    warm_up: Floats,
    by_stage: Floats,
    tail: float,
) -> tuple[float, float]:
    """One draw. An event is its time, its kind, and the number of its slot, executor or stage."""
    floor, idle_timeout, executor_startup, per_machine, machine_startup, increment, minimum = (
        allocation
    )
    stages, ceiling, size = len(widths), len(slots), len(executor_of)
    waits_for, next_task, ended = (
        predecessors.copy(),
        task_offsets.copy(),
        np.zeros(stages, np.int64),
    )
    state, load = np.zeros(ceiling, np.int64), np.zeros(ceiling)  # `load` is in slots
    # `due` is when an executor arrives or times out. An event at any other time is out of date.
    due, ready_at = np.zeros(ceiling), np.zeros(stages)
    tenants, rented = np.zeros(ceiling, np.int64), np.zeros(ceiling)  # by machine
    paid = np.zeros(ceiling)  # the seconds that were billed for each machine's last rental
    last_stage, idle = np.zeros(size, np.int64), np.zeros(size, np.int64)  # `idle` is a ring buffer
    events, ready = [(np.inf, JOB_ENDS, 0)], [stages]  # heaps, each with a sentinel
    for stage in range(stages):
        if not waits_for[stage]:
            heappush(events, (by_stage[stage, DELAY], STAGE_IS_READY, stage))

    head = idle_slots = alive = requested = timed_out = capacity = 0
    unfinished, target, to_add, request_at = stages, floor, 1, np.inf
    now = used = waiting = billed = last_finish = 0.0
    for executor in range(floor):
        state[executor], rented[executor // per_machine] = REQUESTED, -machine_startup
        tenants[executor // per_machine] += 1
        requested += 1
        heappush(events, (0.0, EXECUTOR_ARRIVES, executor))

    while True:
        now, arrivals = min(events[0][0], request_at), 0
        while events[0][0] <= now:
            _, kind, number = heappop(events)
            if kind == JOB_ENDS:
                for machine in range(ceiling):
                    if tenants[machine]:
                        billed += _billed(now - rented[machine], increment, minimum)
                return now, billed
            if kind == TASK_ENDS:
                stage, executor = last_stage[number], executor_of[number]
                idle[(head + idle_slots) % size] = number
                idle_slots += 1
                used -= widths[stage]
                load[executor] -= widths[stage]
                if load[executor] < ROUNDING:
                    due[executor] = now + idle_timeout
                    heappush(events, (due[executor], EXECUTOR_TIMES_OUT, executor))
                ended[stage] += 1
                if ended[stage] < task_offsets[stage + 1] - task_offsets[stage]:
                    continue
                finish = now + by_stage[stage, LAG]
                last_finish, unfinished = max(last_finish, finish), unfinished - 1
                if not unfinished:
                    heappush(events, (last_finish + tail, JOB_ENDS, 0))
                for edge in range(follower_offsets[stage], follower_offsets[stage + 1]):
                    after = followers[edge]
                    ready_at[after] = max(ready_at[after], finish + by_stage[after, DELAY])
                    waits_for[after] -= 1
                    if not waits_for[after]:
                        heappush(events, (ready_at[after], STAGE_IS_READY, after))
            elif kind == STAGE_IS_READY:
                heappush(ready, number)
                waiting += widths[number] * (task_offsets[number + 1] - task_offsets[number])
            elif kind == EXECUTOR_ARRIVES:
                if state[number] == REQUESTED and due[number] == now:
                    arrivals += 1
            elif state[number] == ALIVE and due[number] == now and load[number] < ROUNDING:
                state[number] = TIMED_OUT
                timed_out += 1

        # Slots join in order of number, which spreads tasks over executors that arrive together.
        if arrivals:
            for slot in range(size):
                if state[executor_of[slot]] == REQUESTED and due[executor_of[slot]] == now:
                    idle[(head + idle_slots) % size], last_stage[slot] = slot, -1
                    idle_slots += 1
            for executor in range(ceiling):
                if state[executor] == REQUESTED and due[executor] == now:
                    state[executor], due[executor] = ALIVE, now + idle_timeout
                    alive, requested = alive + 1, requested - 1
                    capacity += slots[executor]
                    heappush(events, (due[executor], EXECUTOR_TIMES_OUT, executor))

        while ready[0] < stages and idle_slots:
            stage = ready[0]
            if used > ROUNDING and used + widths[stage] > capacity + ROUNDING:
                break
            # A wide task leaves slots that only seem idle, so it looks for an executor with room.
            for passed in range(idle_slots):
                place = (head + passed) % size
                executor = executor_of[idle[place]]
                if (
                    load[executor] + min(widths[stage], slots[executor])
                    < slots[executor] + ROUNDING
                ):
                    idle[head], idle[place] = idle[place], idle[head]
                    break
            task, slot = next_task[stage], idle[head]
            executor = executor_of[slot]
            head, idle_slots = (head + 1) % size, idle_slots - 1
            taken = seconds[task] * by_stage[stage, FACTOR]
            if len(warm_up) and last_stage[slot] != stage:
                taken += warm_up[task] * by_stage[stage, WARM_UP_FACTOR]
            heappush(events, (now + taken, TASK_ENDS, slot))
            if state[executor] == TIMED_OUT:
                state[executor] = ALIVE
                timed_out -= 1
            load[executor] += widths[stage]
            last_stage[slot], next_task[stage] = stage, task + 1
            used, waiting = used + widths[stage], waiting - widths[stage]
            if task + 1 == task_offsets[stage + 1]:
                heappop(ready)

        backlog = ready[0] < stages
        needed = max(int(np.ceil((used + waiting) * ceiling / size - ROUNDING)), int(backlog))
        if needed < target:
            target, to_add = max(needed, floor), 1
        elif backlog and now >= request_at:
            raised = min(max(target, alive) + to_add, needed, ceiling)
            to_add = 2 * to_add if raised - target == to_add else 1
            target = raised
        if not backlog or target == ceiling:
            request_at, to_add = np.inf, 1
        elif request_at == np.inf or request_at <= now:
            request_at = now + BACKLOG_TIMEOUT

        executor = 0
        while alive + requested < target:
            if state[executor] == ABSENT:
                machine = executor // per_machine
                if not tenants[machine] and now < rented[machine] + paid[machine]:
                    billed -= paid[machine]  # its rental goes on, and is billed when that ends
                elif not tenants[machine]:
                    rented[machine] = now
                tenants[machine] += 1
                state[executor], requested = REQUESTED, requested + 1
                due[executor] = max(now, rented[machine] + machine_startup) + executor_startup
                heappush(events, (due[executor], EXECUTOR_ARRIVES, executor))
            executor += 1

        # The highest numbers go first, which empties whole machines.
        executor, before = ceiling, alive
        while (requested and alive + requested > target) or (timed_out and alive > target):
            executor = (executor - 1) % ceiling
            if state[executor] == REQUESTED and alive + requested > target:
                requested -= 1
            elif state[executor] == TIMED_OUT and alive > target:
                alive, timed_out, capacity = alive - 1, timed_out - 1, capacity - slots[executor]
            else:
                continue
            state[executor], machine = ABSENT, executor // per_machine
            tenants[machine] -= 1
            if not tenants[machine]:
                paid[machine] = _billed(now - rented[machine], increment, minimum)
                billed += paid[machine]
        if alive < before:
            kept = 0
            for place in range(idle_slots):
                slot = idle[(head + place) % size]
                if state[executor_of[slot]] != ABSENT:
                    idle[(head + kept) % size] = slot
                    kept += 1
            idle_slots = kept
