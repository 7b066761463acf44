"""Whether a cluster has the workers, threads and memory for a job."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import psutil

from forerun.data.errors import InputError
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job, slot_bytes

WORKER_BYTES = 150e6  # an idle worker process
TILE_RECORD_BYTES = 300  # a tile's key and its place in the tables


class Room(NamedTuple):
    """What one worker has. Workers on one machine draw on the same `shared_bytes`."""

    machine: str
    threads: int
    own_bytes: float
    shared_bytes: float


def local_rooms(workers: int, threads: int) -> dict[str, Room]:
    """What workers on this machine would have, once started."""
    available = psutil.virtual_memory().available
    free = available - workers * WORKER_BYTES
    if free <= 0:
        raise InputError(
            f"machines={workers}: that many local workers need {_size(workers * WORKER_BYTES)} of "
            f"memory, and {_size(available)} is free. Ask for fewer."
        )
    return {str(number): Room("", threads, free, free) for number in range(workers)}


def choose_workers(job: Job, rooms: Mapping[str, Room], sum_stage: bool = True) -> list[str]:
    """The workers for a job, on as many machines as can be. Refuses one that does not fit."""
    if job.machines > len(rooms):
        raise InputError(
            f"machines={job.machines}: the cluster has only {len(rooms)} "
            f"worker{'s' * (len(rooms) != 1)}. Ask for fewer machines, or add workers."
        )
    able = [address for address in _spread(rooms) if rooms[address].threads >= job.slots]
    if job.machines > len(able):
        raise InputError(
            f"machines={job.machines} slots={job.slots}: {len(able)} of the cluster's workers have "
            f"{job.slots} threads. Ask for fewer slots, or start workers with more (--nthreads)."
        )
    chosen = able[: job.machines]
    sharing = Counter(rooms[address].machine for address in chosen)
    free = min(
        min(room.own_bytes, room.shared_bytes / sharing[room.machine])
        for room in map(rooms.__getitem__, chosen)
    )
    if (needed := worker_bytes(job, sum_stage)) > free:
        raise InputError(
            f"machines={job.machines} slots={job.slots} with blocks of {job.m // job.fm} × "
            f"{job.l // job.fl} × {job.n // job.fn} needs {_size(needed)} of memory on each "
            f"worker, and {_size(free)} is free. Ask for smaller sizes, or fewer slots or copies."
        )
    return chosen


def worker_bytes(job: Job, sum_stage: bool) -> float:
    """A worker's share of every output and of the operands, and its slots' blocks."""
    area = job.tile**2
    outputs = job.m * job.n / area
    densities = [sparsity.product_density(job.l / job.fl, job.density, job.right_density)] * job.fl
    if sum_stage and job.fl > 1:
        densities.append(sparsity.product_density(job.l, job.density, job.right_density))
    stored = outputs * (sparsity.tile_bytes(job.tile, np.array(densities)) + TILE_RECORD_BYTES).sum()
    stored += TILE_RECORD_BYTES * job.l * (job.m + job.n) / area
    if job.skew:  # each row of tiles then has values of its own
        stored += job.m * job.l / area * sparsity.tile_bytes(job.tile, job.density)
    share = min(job.replication, job.machines) / job.machines
    return float(stored * share + job.slots * slot_bytes(asdict(job)))


def _spread(rooms: Mapping[str, Room]) -> list[str]:
    seen: Counter[str] = Counter()
    turn = {}
    for address in sorted(rooms):
        turn[address] = seen[rooms[address].machine]
        seen[rooms[address].machine] += 1
    return sorted(turn, key=turn.__getitem__)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
