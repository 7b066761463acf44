"""The discrete-event simulation behind `simulate`, for any needs, machines and progress.

Every slot, machine and stage has one timer: for when the slot falls idle, the machine is lost, or
the stage is ready. The loop handles the timers that are due, starts the tasks that can start, and
moves the clock to the next timer. The state is kept in NumPy records, which Numba reads as structs.
"""

from typing import Any, NamedTuple, cast

import numba
import numpy as np
from numpy.typing import NDArray

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import InputError
from forerun.data.job_graph import JobGraph
from forerun.inference.simulate.types import (
    Durations,
    Leases,
    Machines,
    Progress,
    Schedule,
    TaskSchedule,
)
from forerun.models.compiled import compiled, inner

type Records = NDArray[Any]

MAX_LOSSES, MAX_LOSSES_PER_TASK = 1_000, 20
UNLIMITED = 2**62
NONE = -1
WAITING, RUNNING, ENDED, OUTPUT_LOST = range(4)


def _inlined[F](function: F) -> F:
    """As `inner`, for the steps of every task. Passing the state in calls doubles their time."""
    options: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(forceinline=True, error_model="numpy", **options)(function))


def _record(integers: str, floats: str = "") -> np.dtype[np.void]:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype(fields, align=True)


TASK = _record("stage state slot machine", "start end")
# `stage` is that of the slot's latest task.
SLOT = _record("machine task stage", "idle_from")
# `cores`, `memory` and `gpus` are what is not in use. `outputs` counts those that it holds.
MACHINE = _record("cores memory gpus lease outputs", "speed first_arrives leaves arrives")
# `waiting`, `unended` and `lost_outputs` count tasks, and none before `next_task` is waiting.
# `waits_for` counts the stages that it follows and that have yet to finish, and `lacks` those that
# it reads and whose output is incomplete.
STAGE = _record(
    "first_task stop_task first_edge stop_edge cores memory gpus gang queue is_read "
    "next_task waiting unended lost_outputs waits_for lacks ready",
    "factor warm_up_factor delay lag ready_at start finish",
)
# Stages with equal needs share a queue, so a need that does not fit is tried once and not for each
# stage. The queue's stages that can start are all numbered from `low` to `high`.
QUEUE = _record("low high")
STATUS = _record("unfinished_stages lost_tasks lost_machines idle_head idle_tail", "now")


class State(NamedTuple):
    tasks: Records
    slots: Records
    machines: Records
    stages: Records
    queues: Records
    status: Records  # just one
    followers: Ints  # for each edge, as is the next
    reads: Bools
    idle: Ints  # a ring buffer of the idle slots, the longest idle first
    # A tournament tree of the timers, with the earliest in node 1. The leaves are the slots, then
    # the machines, then the stages, which is also the order of timers that are due together.
    due: Floats
    owner: Ints


def loss_limit(tasks: int) -> int:
    """A draw is given up after this many lost tasks, or losses of the average machine."""
    return MAX_LOSSES + MAX_LOSSES_PER_TASK * tasks


def run(
    graph: JobGraph, machines: Machines, durations: Durations, progress: Progress, by_task: bool
) -> Schedule:
    """`simulate`, without a fast path."""
    (draws, tasks), stages = durations.seconds.shape, len(graph.task_counts)
    initial = _initial_state(graph, machines, progress)
    leases = machines.leases or Leases.independent(0.0, np.inf, np.zeros(draws, np.uint64))
    if len(leases.keys) < draws:
        raise ValueError(f"There are leases for {len(leases.keys)} draws of {draws}.")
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


def _records(dtype: np.dtype[np.void], count: int, **columns: Any) -> Records:
    records = np.zeros(count, dtype)
    for name, values in columns.items():
        if values is not None:
            records[name] = values
    return records


def _initial_state(graph: JobGraph, cluster: Machines, progress: Progress) -> State:
    machines = _records(
        MACHINE,
        len(cluster.cores),
        cores=cluster.cores,
        memory=UNLIMITED if cluster.memory is None else cluster.memory,
        gpus=cluster.gpus,
        speed=1 if cluster.speed is None else cluster.speed,
        first_arrives=cluster.arrives,
        leaves=np.inf if cluster.leaves is None else cluster.leaves,
    )
    _, machine_of_slot = np.nonzero(np.arange(cluster.cores.max())[:, None] < cluster.cores)
    slots = _records(SLOT, len(machine_of_slot), machine=machine_of_slot, task=NONE, stage=NONE)

    counts, task_offsets = graph.task_counts, graph.task_offsets
    edge_offsets, followers, reads = graph.followers()
    stages = _records(
        STAGE,
        len(counts),
        first_task=task_offsets[:-1],
        stop_task=task_offsets[1:],
        first_edge=edge_offsets[:-1],
        stop_edge=edge_offsets[1:],
        cores=1 if graph.cores is None else graph.cores,
        memory=graph.memory,
        gpus=graph.gpus,
        gang=graph.gang,
        next_task=task_offsets[:-1],
        waiting=counts,
        unended=counts,
        waits_for=np.bincount(followers, minlength=len(counts)),
        lacks=np.bincount(followers[reads], minlength=len(counts)),
        start=np.inf,
        finish=np.inf,
    )
    if graph.reads is not None:
        stages["is_read"][graph.edges[graph.reads, 0]] = True
    if not graph.needs_only_slots:
        stages["queue"] = _queue_numbers(stages, machines)

    stage_of_task = np.arange(len(counts)).repeat(counts)
    tasks = _records(TASK, len(stage_of_task), stage=stage_of_task, slot=NONE)
    _enter_progress(tasks, machine_of_slot, progress)
    leaves = 1 << (len(slots) + len(machines) + len(stages)).bit_length()
    return State(
        tasks,
        slots,
        machines,
        stages,
        _records(QUEUE, stages["queue"].max() + 1, low=UNLIMITED, high=NONE),
        _records(STATUS, 1, unfinished_stages=len(stages)),
        followers,
        reads,
        idle=np.zeros(1 << len(slots).bit_length(), np.int64),
        due=np.full(2 * leaves, np.inf),
        owner=np.arange(-leaves, leaves),
    )


def _queue_numbers(stages: Records, machines: Records) -> Ints:
    """Each stage's queue. Raises `InputError` for a need that the cluster can never meet."""
    resources = ("cores", "memory", "gpus")
    # A gang's need changes with its waiting tasks, so each has a queue to itself.
    gang_number = stages["gang"] * np.arange(1, len(stages) + 1)
    needs = np.column_stack([*(stages[name] for name in resources), gang_number])
    _, examples, queue = np.unique(needs, axis=0, return_index=True, return_inverse=True)
    for stage in stages[examples]:
        room = np.min([machines[name] // stage[name] for name in resources if stage[name]], axis=0)
        at_once = stage["waiting"] if stage["gang"] else 1
        if room.sum() < at_once:
            raise InputError(
                f"A stage needs room for {at_once:,} of its tasks at once, each with cores="
                f"{stage['cores']}, memory={stage['memory']} bytes and gpus={stage['gpus']} on one "
                f"machine. The cluster has room for {room.sum():,}."
            )
    return queue


def _enter_progress(tasks: Records, machine_of_slot: Ints, progress: Progress) -> None:
    _, start, end, machine = progress
    if start is None or end is None or machine is None:
        return
    tasks["start"], tasks["end"], tasks["machine"] = start, end, machine
    tasks["state"] = np.select([~np.isnan(end), ~np.isnan(start)], [ENDED, RUNNING], WAITING)
    running = tasks["state"] == RUNNING
    for number in np.unique(machine[running]):
        here, slots = running & (machine == number), np.flatnonzero(machine_of_slot == number)
        if here.sum() > len(slots):
            raise InputError(
                f"Machine {number} has {here.sum():,} running tasks, and {len(slots):,} cores."
            )
        tasks["slot"][here] = slots[: here.sum()]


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
    """Fill in the last three, up to the first draw that is given up."""
    for draw in range(len(seconds)):
        _reset(state, initial, by_stage[draw], now[draw])
        _begin(state, seconds[draw], leases, draw)
        if not _run_to_end(state, seconds[draw], warm_up[draw], leases, draw, limit):
            return
        for number in range(len(state.stages)):
            start[draw, number] = state.stages[number].start
            finish[draw, number] = state.stages[number].finish
        if len(attempts):
            _copy(attempts[draw], state.tasks)


@inner
def _run_to_end(
    state: State, seconds: Floats, warm_up: Floats, leases: Leases, draw: int, limit: int
) -> bool:
    status, slots, machines = state.status[0], len(state.slots), len(state.machines)
    while status.unfinished_stages:
        time, owner = state.due[1], state.owner[1]
        if time > status.now:
            if _start_next(state, seconds, warm_up):
                continue
            if time == np.inf:
                return False
            status.now = time
        if owner < slots:
            _fall_idle(state, owner)
        elif owner < slots + machines:
            _lose_machine(state, owner - slots, time, leases, draw)
            if status.lost_tasks > limit or status.lost_machines > limit * machines:
                return False
        else:
            _set_timer(state.due, state.owner, owner, np.inf)
            state.stages[owner - slots - machines].ready = True
            _enqueue(state.stages, state.queues, owner - slots - machines)
    return True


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
    window = _first_window(leases, draw)
    for number in range(len(state.machines)):
        state.machines[number].lease = window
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
        if stage.queue == number and stage.waiting and stage.ready and not stage.lacks:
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
    if status.idle_head == status.idle_tail:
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
def _reserve(machine: Any, stage: Any, tasks: int) -> None:
    machine.cores -= tasks * stage.cores
    machine.memory -= tasks * stage.memory
    machine.gpus -= tasks * stage.gpus


@_inlined
def _occupy(state: State, task_number: int, slot_number: int, end: float) -> None:
    task, slot = state.tasks[task_number], state.slots[slot_number]
    task.state, task.slot, task.machine, task.end = RUNNING, slot_number, slot.machine, end
    slot.task, slot.stage = task_number, task.stage
    _reserve(state.machines[slot.machine], state.stages[task.stage], 1)
    _set_timer(state.due, state.owner, slot_number, end)


@inner
def _end_together(state: State, number: int) -> None:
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
        _reserve(state.machines[slot.machine], state.stages[slot.stage], -1)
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
            follower.lacks -= 1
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
    """Say whether there were any, since the tasks that make them may need lost outputs in turn."""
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
            _reserve(state.machines[task.machine], stage, -1)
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
                state.stages[state.followers[edge]].lacks += 1


# Leases


@inner
def _next_lease(state: State, number: int, lost: float, leases: Leases, draw: int) -> None:
    machine = state.machines[number]
    arrives = ends = np.inf
    if lost < machine.leaves:
        arrives, ends = lease(leases, draw, number, machine.lease, lost)
        ends = min(ends, machine.leaves)
        machine.lease += 1
    machine.arrives = max(arrives, machine.first_arrives)
    _set_timer(state.due, state.owner, len(state.slots) + number, ends)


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
        closes = leases.closes[window] + shift
        return max(leases.opens[window] + shift, 0.0), closes - leases.startup
    bits = _mix(_mix(leases.keys[draw] + np.uint64(machine)) + np.uint64(number))
    uniform = ((bits >> np.uint64(12)) + 0.5) / 2.0**52
    arrives = lost + leases.startup if number else 0.0
    return arrives, arrives - leases.lifetime * np.log(uniform)


@inner
def _first_window(leases: Leases, draw: int) -> int:
    """The first that closes after the machines are asked for, by bisection."""
    low, high = 0, len(leases.closes)
    while low < high:
        middle = (low + high) // 2
        if leases.closes[middle] <= leases.starts[draw]:
            low = middle + 1
        else:
            high = middle
    return low


def disturbed_draws(leases: Leases, machines: int, until: Floats) -> Ints:
    """The draws in which some machine is missing at some time from 0 to the draw's `until`."""
    if len(leases.keys) < len(until):
        raise ValueError(f"There are leases for {len(leases.keys)} draws of {len(until)}.")
    return np.flatnonzero(_first_absence(leases, machines, len(until)) < until)


@compiled
def _first_absence(leases: Leases, machines: int, draws: int) -> Floats:
    first = np.empty(draws)
    for draw in range(draws):
        first[draw], window = np.inf, _first_window(leases, draw)
        for machine in range(machines):
            arrives, lost = lease(leases, draw, machine, window, 0.0)
            first[draw] = min(first[draw], -np.inf if arrives > 0 else lost)
    return first
