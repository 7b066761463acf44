"""The discrete-event simulation behind `simulate`, for any needs, machines and progress.

Every slot, machine and stage has one timer: for when the slot falls idle, the machine is lost, or
the stage is ready. `_run_to_end` is the event loop. It handles the timers that are due, starts the
tasks that can start, and moves the clock to the next timer.
"""

from typing import Any, cast

import numba
import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.data.job_graph import JobGraph
from forerun.inference.simulate.leases import lease
from forerun.inference.simulate.state import (
    ENDED,
    NONE,
    OUTPUT_LOST,
    RUNNING,
    TASK,
    UNLIMITED,
    WAITING,
    Records,
    State,
    initial_state,
)
from forerun.inference.simulate.types import (
    Durations,
    Leases,
    Machines,
    Progress,
    Schedule,
    TaskSchedule,
)
from forerun.models.compiled import compiled, inner

MAX_LOSSES, MAX_LOSSES_PER_TASK = 1_000, 20
FINISHED, NO_MACHINE_LEFT, TOO_MANY_LOSSES = range(3)  # how a draw ends


def _inlined[F](function: F) -> F:
    """As `inner`, but inlined: passing the state to a call for every task doubles the run time."""
    options: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(forceinline=True, error_model="numpy", **options)(function))


def loss_limit(tasks: int) -> int:
    """A draw is given up after this many lost tasks, or losses of the average machine."""
    return MAX_LOSSES + MAX_LOSSES_PER_TASK * tasks


def run(
    graph: JobGraph, machines: Machines, durations: Durations, progress: Progress, by_task: bool
) -> Schedule:
    """`simulate`, without a fast path."""
    (draws, tasks), stages = durations.seconds.shape, len(graph.task_counts)
    initial = initial_state(graph, machines, progress)
    leases = machines.leases or Leases.independent(0.0, np.inf, np.zeros(draws, np.uint64))
    leases.check_draws(draws)
    start, finish = np.full((2, draws, stages), np.inf)
    attempts = np.zeros((draws if by_task else 0, tasks), TASK)
    if by_task:
        attempts["start"] = attempts["end"] = np.inf
    _run_draws(
        initial,
        State._make(map(np.empty_like, initial)),
        *durations.arrays(stages),
        leases,
        np.full(draws, progress.now, float),
        loss_limit(tasks),
        start,
        finish,
        attempts,
    )
    if not by_task:
        return Schedule(start, finish)
    last_attempts = TaskSchedule(attempts["start"], attempts["end"], attempts["slot"])
    return Schedule(start, finish, tasks=last_attempts)


# The loop


@compiled
def _run_draws(
    initial: State,
    state: State,
    seconds: Floats,
    warm_up: Floats,
    by_stage: Floats,
    leases: Leases,
    now: Floats,
    limit: int,
    start: Floats,
    finish: Floats,
    attempts: Records,
) -> None:
    """Fill in `start`, `finish` and `attempts` for the draws that finish."""
    for draw in range(len(seconds)):
        _reset(state, initial, by_stage[draw], now[draw])
        _begin(state, seconds[draw], leases, draw)
        outcome = _run_to_end(state, seconds[draw], warm_up[draw], leases, draw, limit)
        if outcome == TOO_MANY_LOSSES:
            return  # since the other draws would probably take as long to give up
        if outcome == NO_MACHINE_LEFT:
            continue
        for number in range(len(state.stages)):
            start[draw, number] = state.stages[number].start
            finish[draw, number] = state.stages[number].finish
        if len(attempts):
            _copy(attempts[draw], state.tasks)


@inner
def _run_to_end(
    state: State, seconds: Floats, warm_up: Floats, leases: Leases, draw: int, limit: int
) -> int:
    status, slots, machines = state.status[0], len(state.slots), len(state.machines)
    while status.unfinished_stages:
        time, owner = state.due[1], state.owner[1]
        if time > status.now:
            if _start_next(state, seconds, warm_up):
                continue
            if time == np.inf:
                return NO_MACHINE_LEFT
            status.now = time
        if owner < slots:
            _fall_idle(state, owner)
        elif owner < slots + machines:
            _lose_machine(state, owner - slots, time, leases, draw)
            if status.lost_tasks > limit or status.lost_machines > limit * machines:
                return TOO_MANY_LOSSES
        else:
            _set_timer(state.due, state.owner, owner, np.inf)
            state.stages[owner - slots - machines].ready = True
            _enqueue(state.stages, state.queues, owner - slots - machines)
    return FINISHED


@inner
def _copy(target: Any, source: Any) -> None:
    for place in range(len(source)):
        target[place] = source[place]


@inner
def _reset(state: State, initial: State, by_stage: Floats, now: float) -> None:
    _copy(state.tasks, initial.tasks)
    _copy(state.slots, initial.slots)
    _copy(state.machines, initial.machines)
    _copy(state.stages, initial.stages)
    _copy(state.queues, initial.queues)
    _copy(state.status, initial.status)
    _copy(state.followers, initial.followers)
    _copy(state.reads, initial.reads)
    _copy(state.due, initial.due)
    _copy(state.owner, initial.owner)
    state.status[0].now = now
    for number in range(len(state.stages)):
        stage, row = state.stages[number], by_stage[number]
        stage.factor, stage.warm_up_factor, stage.delay, stage.lag = row[0], row[1], row[2], row[3]


@inner
def _begin(state: State, seconds: Floats, leases: Leases, draw: int) -> None:
    """Set the first timers, and take over the tasks that have already started."""
    for number in range(len(state.machines)):
        state.machines[number].next_lease = 0
        _next_lease(state, number, -np.inf, leases, draw)
    for number in range(len(state.slots)):
        arrives = state.machines[state.slots[number].machine].arrives
        _set_timer(state.due, state.owner, number, arrives)
    first_stage_timer = len(state.slots) + len(state.machines)
    for number in range(len(state.stages)):
        if not state.stages[number].waits_for:
            delay = state.stages[number].delay
            _set_timer(state.due, state.owner, first_stage_timer + number, delay)
    for number in range(len(state.tasks)):
        task = state.tasks[number]
        if task.state == WAITING:
            continue
        stage = state.stages[task.stage]
        stage.waiting -= 1
        stage.start, stage.ready = min(stage.start, task.start), True
        _enqueue(state.stages, state.queues, task.stage)
        if task.state == ENDED:
            _end_task(state, number)
        else:
            taken = seconds[number] * stage.factor / state.machines[task.machine].speed
            _occupy(state, number, task.slot, max(task.start + taken, state.status[0].now))
    for number in range(len(state.stages)):
        if state.stages[number].gang:
            _end_together(state, number)


@_inlined
def _set_timer(due: Floats, owner: Ints, number: int, time: float) -> None:
    """Set a leaf of the tournament tree, and replay its matches up to the root."""
    node = len(due) // 2 + number
    due[node] = time
    while node > 1:
        rival_time, rival = due[node ^ 1], owner[node ^ 1]
        if (rival_time < time) | ((rival_time == time) & (node & 1)):
            time, number = rival_time, rival
        node >>= 1
        due[node], owner[node] = time, number


# Starting tasks


@inner
def _enqueue(stages: Records, queues: Records, number: int) -> None:
    queue = queues[stages[number].queue]
    queue.low, queue.high = min(queue.low, number), max(queue.high, number)


@_inlined
def _first_in_queue(stages: Records, queues: Records, number: int) -> int:
    """The first stage of a queue that has a task to start, or `UNLIMITED`."""
    queue = queues[number]
    while queue.low <= queue.high:
        stage = stages[queue.low]
        if stage.queue == number and stage.waiting and stage.ready and not stage.missing_inputs:
            return int(queue.low)
        queue.low += 1
    queue.low, queue.high = UNLIMITED, NONE
    return UNLIMITED


@_inlined
def _fits(stage: Any, machine: Any) -> Any:
    return (
        stage.cores <= machine.cores
        and stage.memory <= machine.memory
        and stage.gpus <= machine.gpus
    )


@inner
def _has_room(stage: Any, machines: Records, now: float) -> bool:
    """For one task of the stage, or for all that are waiting in a gang."""
    wanted = stage.waiting if stage.gang else 1
    for number in range(len(machines)):
        machine = machines[number]
        if machine.arrives <= now and _fits(stage, machine):
            room = machine.cores // stage.cores
            if stage.memory:
                room = min(room, machine.memory // stage.memory)
            if stage.gpus:
                room = min(room, machine.gpus // stage.gpus)
            wanted -= room
            if wanted <= 0:
                return True
    return False


@_inlined
def _start_next(state: State, seconds: Floats, warm_up: Floats) -> bool:
    """Start the first task or gang that can start, and say whether there was one."""
    status = state.status[0]
    if status.idle_head == status.idle_tail or status.may_start <= 0:
        return False
    longest_idle = state.slots[state.idle[status.idle_head & (len(state.idle) - 1)]]
    first = UNLIMITED
    for queue in range(len(state.queues)):
        number = _first_in_queue(state.stages, state.queues, queue)
        if number < first:
            stage = state.stages[number]
            fits_there = not stage.gang and _fits(stage, state.machines[longest_idle.machine])
            if fits_there or _has_room(stage, state.machines, status.now):
                first = number
    if first == UNLIMITED:
        return False

    stage = state.stages[first]
    stage.start = min(stage.start, status.now)
    for _ in range(stage.waiting if stage.gang else 1):
        while state.tasks[stage.next_task].state != WAITING:
            stage.next_task += 1
        task, slot = stage.next_task, _take_idle_slot(state, stage)
        taken = seconds[task] * stage.factor
        if len(warm_up) and state.slots[slot].stage != first:
            taken += warm_up[task] * stage.warm_up_factor
        stage.waiting -= 1
        state.tasks[task].start = status.now
        speed = state.machines[state.slots[slot].machine].speed
        _occupy(state, task, slot, status.now + taken / speed)
    if stage.gang:
        _end_together(state, first)
    return True


@_inlined
def _take_idle_slot(state: State, stage: Any) -> int:
    """The slot that has been idle the longest on a machine with room. There must be one."""
    status, idle, mask = state.status[0], state.idle, len(state.idle) - 1
    place = status.idle_head
    slot = idle[place & mask]
    while not _fits(stage, state.machines[state.slots[slot].machine]):
        # Each slot that is passed over moves back by one, into the gap that will be left.
        place += 1
        slot, idle[place & mask] = idle[place & mask], slot
    status.idle_head += 1
    return int(slot)


@_inlined
def _reserve(state: State, number: int, stage: Any, tasks: int) -> None:
    machine = state.machines[number]
    state.status[0].may_start -= tasks
    machine.cores -= tasks * stage.cores
    machine.memory -= tasks * stage.memory
    machine.gpus -= tasks * stage.gpus


@_inlined
def _occupy(state: State, task_number: int, slot_number: int, end: float) -> None:
    task, slot = state.tasks[task_number], state.slots[slot_number]
    task.state, task.slot, task.machine, task.end = RUNNING, slot_number, slot.machine, end
    slot.task, slot.stage = task_number, task.stage
    _reserve(state, slot.machine, state.stages[task.stage], 1)
    _set_timer(state.due, state.owner, slot_number, end)


@inner
def _end_together(state: State, number: int) -> None:
    """Make a gang's running tasks hold their slots until the last of them ends."""
    stage, end = state.stages[number], 0.0
    for place in range(stage.first_task, stage.stop_task):
        if state.tasks[place].state == RUNNING:
            end = max(end, state.tasks[place].end)
    for place in range(stage.first_task, stage.stop_task):
        if state.tasks[place].state == RUNNING:
            state.tasks[place].end = end
            _set_timer(state.due, state.owner, state.tasks[place].slot, end)


# Ending tasks


@_inlined
def _fall_idle(state: State, number: int) -> None:
    """A slot's task has ended or been lost, or its machine has arrived."""
    status, slot = state.status[0], state.slots[number]
    _set_timer(state.due, state.owner, number, np.inf)
    if slot.task != NONE:
        _reserve(state, slot.machine, state.stages[slot.stage], -1)
        _end_task(state, slot.task)
    slot.task, slot.idle_from = NONE, status.now
    idle, mask, place = state.idle, len(state.idle) - 1, status.idle_tail
    # Slots that fall idle together are in order of number, which spreads tasks over the machines.
    while place > status.idle_head:
        ahead = idle[(place - 1) & mask]
        if ahead < number or state.slots[ahead].idle_from < status.now:
            break
        idle[place & mask] = ahead
        place -= 1
    idle[place & mask] = number
    status.idle_tail += 1


@_inlined
def _end_task(state: State, number: int) -> None:
    task = state.tasks[number]
    stage = state.stages[task.stage]
    task.state = ENDED
    stage.unended -= 1
    if stage.is_read and task.machine != NONE:
        state.machines[task.machine].outputs += 1
    if not stage.unended:
        _end_stage(state, stage)


@inner
def _end_stage(state: State, stage: Any) -> None:
    """All its tasks have ended: for the first time, or again after its output was lost."""
    first_time = stage.finish == np.inf
    if first_time:
        last_end = 0.0
        for number in range(stage.first_task, stage.stop_task):
            last_end = max(last_end, state.tasks[number].end)
        stage.finish = last_end + stage.lag
        state.status[0].unfinished_stages -= 1
    for edge in range(stage.first_edge, stage.stop_edge):
        number = state.followers[edge]
        follower = state.stages[number]
        if state.reads[edge]:
            follower.missing_inputs -= 1
            _enqueue(state.stages, state.queues, number)
        if first_time:
            follower.waits_for -= 1
            follower.ready_at = max(follower.ready_at, stage.finish + follower.delay)
            if not follower.waits_for:
                timer = len(state.slots) + len(state.machines) + number
                _set_timer(state.due, state.owner, timer, follower.ready_at)


# Losing machines


@inner
def _lose_machine(state: State, number: int, time: float, leases: Leases, draw: int) -> None:
    """Its running tasks wait again, its slots wait for the replacement, and its output is lost."""
    status, machine = state.status[0], state.machines[number]
    if time == status.now:  # and not one of the losses before a run that is part done
        status.lost_machines += 1
    _next_lease(state, number, time, leases, draw)
    for place in range(len(state.slots)):
        slot = state.slots[place]
        if slot.machine == number and slot.task != NONE:
            _redo(state, slot.task)
    for place in range(len(state.slots)):
        if state.slots[place].machine == number:
            state.slots[place].stage = NONE
            _set_timer(state.due, state.owner, place, machine.arrives)
    idle, mask, kept = state.idle, len(state.idle) - 1, status.idle_head
    for place in range(status.idle_head, status.idle_tail):
        if state.slots[idle[place & mask]].machine != number:
            idle[kept & mask] = idle[place & mask]
            kept += 1
    status.idle_tail = kept

    if machine.outputs:
        machine.outputs = 0
        for place in range(len(state.tasks)):
            task = state.tasks[place]
            if task.state == ENDED and task.machine == number and state.stages[task.stage].is_read:
                task.state = OUTPUT_LOST
                state.stages[task.stage].lost_outputs += 1
    while _redo_needed_outputs(state):
        pass


@inner
def _redo_needed_outputs(state: State) -> bool:
    """Redo the lost output that a waiting task reads, and say whether there was any.

    The tasks that make it may in turn read lost output, so the caller repeats this.
    """
    found = False
    for number in range(len(state.stages) - 1, -1, -1):
        stage = state.stages[number]
        for edge in range(stage.first_edge, stage.stop_edge):
            reader = state.stages[state.followers[edge]]
            if stage.lost_outputs and state.reads[edge] and reader.waiting:
                found = True
                for task in range(stage.first_task, stage.stop_task):
                    if state.tasks[task].state == OUTPUT_LOST:
                        _redo(state, task)
    return found


@inner
def _redo(state: State, number: int) -> None:
    """Make a task wait again, and with it the rest of its gang."""
    status, stage = state.status[0], state.stages[state.tasks[number].stage]
    first, stop = (stage.first_task, stage.stop_task) if stage.gang else (number, number + 1)
    was_complete = not stage.unended
    for place in range(first, stop):
        task = state.tasks[place]
        if task.state == WAITING:
            continue
        if task.state == RUNNING:
            state.slots[task.slot].task = NONE
            _reserve(state, task.machine, stage, -1)
            _set_timer(state.due, state.owner, task.slot, status.now)
        else:
            stage.unended += 1
        if task.state == OUTPUT_LOST:
            stage.lost_outputs -= 1
        task.state = WAITING
        stage.waiting += 1
        status.lost_tasks += 1
    stage.next_task = min(stage.next_task, first)
    _enqueue(state.stages, state.queues, state.tasks[number].stage)
    if was_complete:
        for edge in range(stage.first_edge, stage.stop_edge):
            if state.reads[edge]:
                state.stages[state.followers[edge]].missing_inputs += 1


@inner
def _next_lease(state: State, number: int, lost: float, leases: Leases, draw: int) -> None:
    """Set when a machine that was `lost` at this time returns, and the timer of its next loss."""
    machine = state.machines[number]
    arrives = ends = np.inf
    if lost < machine.leaves:
        arrives, ends = lease(leases, draw, number, machine.next_lease, lost)
        ends = min(ends, machine.leaves)
        machine.next_lease += 1
    machine.arrives = max(arrives, machine.first_arrives)
    _set_timer(state.due, state.owner, len(state.slots) + number, ends)
