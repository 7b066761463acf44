"""What the discrete-event simulation keeps track of, and its values when a run begins.

The state is kept in NumPy records, which Numba reads as structs.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import InputError
from forerun.data.job_graph import JobGraph
from forerun.inference.simulate.types import Machines, Progress

type Records = NDArray[Any]

UNLIMITED = 2**62
NONE = -1
WAITING, RUNNING, ENDED, OUTPUT_LOST = range(4)  # the states of a task


def _record(integers: list[str], floats: list[str]) -> np.dtype[np.void]:
    fields = [(name, "i8") for name in integers] + [(name, "f8") for name in floats]
    return np.dtype(fields, align=True)


TASK = _record(["stage", "state", "slot", "machine"], ["start", "end"])
# A slot's `stage` is that of its latest task, which decides whether the next one warms up.
SLOT = _record(["machine", "task", "stage"], ["idle_from"])
MACHINE = _record(
    [
        *("cores", "memory", "gpus"),  # that are not in use
        "next_lease",
        "outputs",  # of ended tasks, which would be lost with it
    ],
    ["speed", "first_arrives", "leaves", "arrives"],  # `arrives` is for the current lease
)
STAGE = _record(
    [
        *("first_task", "stop_task", "first_edge", "stop_edge"),  # as half-open ranges
        *("cores", "memory", "gpus", "gang", "queue"),  # what a task needs
        "is_read",  # whether its output stays on its machines for another stage
        "next_task",  # no earlier task is waiting
        *("waiting", "unended", "lost_outputs"),  # numbers of its tasks
        "waits_for",  # the number of its predecessors that have yet to finish
        "missing_inputs",  # the number of stages that it reads and whose output is incomplete
        "ready",
    ],
    ["factor", "warm_up_factor", "delay", "lag", "ready_at", "start", "finish"],
)
# Stages with equal needs share a queue, so a need that does not fit is tried once and not for each
# stage. The queue's stages that can start are all numbered from `low` to `high`.
QUEUE = _record(["low", "high"], [])
STATUS = _record(
    ["unfinished_stages", "lost_tasks", "lost_machines", "idle_head", "idle_tail", "may_start"],
    ["now"],
)


class State(NamedTuple):
    tasks: Records
    slots: Records
    machines: Records
    stages: Records
    queues: Records
    status: Records  # a single record
    followers: Ints  # for each edge, its second stage
    reads: Bools  # for each edge
    idle: Ints  # a ring buffer of the idle slots, the longest idle first
    # A tournament tree of the timers, with the earliest in node 1. The leaves are the slots, then
    # the machines, then the stages, which is also the order of timers that are due together.
    due: Floats  # for each node, the earliest time below it
    owner: Ints  # and the number of that timer


def initial_state(graph: JobGraph, cluster: Machines, progress: Progress) -> State:
    """The part that all draws share. No timer is set, and `progress` is only in the tasks."""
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
        missing_inputs=np.bincount(followers[reads], minlength=len(counts)),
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
        _records(
            STATUS, 1, unfinished_stages=len(stages), may_start=cluster.max_running or UNLIMITED
        ),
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
    gang_number = np.where(stages["gang"], np.arange(len(stages)), NONE)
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
    if start is None and end is None and machine is None:
        return
    if start is None or end is None or machine is None:
        raise ValueError("Progress needs all of `start`, `end` and `machine`, or none of them.")
    # Compiled code checks no bounds.
    if not np.isin(machine, [NONE, *machine_of_slot])[~np.isnan(end)].all():
        raise ValueError("Progress has a task that ended on a machine outside the cluster.")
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


def _records(dtype: np.dtype[np.void], count: int, **columns: Any) -> Records:
    records = np.zeros(count, dtype)
    for name, values in columns.items():
        if values is not None:
            records[name] = values
    return records
