"""The client's side of a benchmark: choosing workers, and managing the tile stores on them."""

import inspect
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from operator import attrgetter, itemgetter, methodcaller
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import psutil
import threadpoolctl
from distributed import get_worker
from toolz import compose

from forerun.data.collect.matmul import worker
from forerun.data.errors import InputError, counted
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job, slot_bytes

WORKER_BYTES = 150e6  # an idle worker process
TILE_RECORD_BYTES = 300  # a tile's key and its place in the tables
POLL_SECONDS = 1.0
NOTICE_SECONDS = 5  # for the scheduler to notice a dead worker after a task has failed on it
REPLY_SECONDS = 120

# Workers need not have forerun installed, so they get this module's code by value.
cloudpickle.register_pickle_by_value(worker)


class WorkerCapacity(NamedTuple):
    """One worker's threads and free memory. Workers on one machine share `shared_bytes`."""

    machine: str
    threads: int
    private_bytes: float
    shared_bytes: float


def local_capacities(workers: int, threads: int) -> dict[str, WorkerCapacity]:
    """The capacities that workers on this machine would have, once started."""
    available = psutil.virtual_memory().available
    needed = workers * WORKER_BYTES
    free = available - needed
    if free <= 0:
        raise InputError(
            f"machines={workers}: that many local workers need {_format_bytes(needed)} of "
            f"memory, and {_format_bytes(available)} is free. Ask for fewer."
        )
    return {str(number): WorkerCapacity("", threads, free, free) for number in range(workers)}


def choose_workers(
    job: Job, capacities: Mapping[str, WorkerCapacity], sum_stage: bool = True
) -> list[str]:
    """The workers for a job, on as many machines as can be. Refuses one that does not fit."""
    if job.machines > len(capacities):
        raise InputError(
            f"machines={job.machines}: the cluster has only {counted(len(capacities), 'worker')}. "
            "Ask for fewer machines, or add workers. A cluster that scales by itself must be held "
            "at its size, as by cluster.scale(8), since a benchmark keeps tiles on idle workers."
        )
    eligible = [
        address for address in _round_robin(capacities) if capacities[address].threads >= job.slots
    ]
    if job.machines > len(eligible):
        raise InputError(
            f"machines={job.machines} slots={job.slots}: {len(eligible)} of the cluster's "
            f"workers have {job.slots} threads. Ask for fewer slots, or start workers with more "
            "(--nthreads)."
        )
    chosen = eligible[: job.machines]
    sharing = Counter(capacities[address].machine for address in chosen)
    free = min(
        min(capacity.private_bytes, capacity.shared_bytes / sharing[capacity.machine])
        for capacity in map(capacities.__getitem__, chosen)
    )
    if (needed := worker_bytes(job, sum_stage)) > free:
        raise InputError(
            f"machines={job.machines} slots={job.slots} with blocks of {job.m // job.fm} × "
            f"{job.l // job.fl} × {job.n // job.fn} needs {_format_bytes(needed)} of memory on "
            f"each worker, and {_format_bytes(free)} is free. Ask for smaller sizes, or fewer "
            "slots or copies."
        )
    return chosen


def worker_bytes(job: Job, sum_stage: bool) -> float:
    """A worker's share of every output and of the operands, and its slots' blocks."""
    area = job.tile**2
    outputs = job.m * job.n / area
    densities = [sparsity.product_density(job.l / job.fl, job.density, job.right_density)] * job.fl
    if sum_stage and job.fl > 1:
        densities.append(sparsity.product_density(job.l, job.density, job.right_density))
    stored = (
        outputs * (sparsity.tile_bytes(job.tile, np.array(densities)) + TILE_RECORD_BYTES).sum()
    )
    stored += TILE_RECORD_BYTES * job.l * (job.m + job.n) / area
    if job.skew:  # each row of tiles then has distinct values
        stored += job.m * job.l / area * sparsity.tile_bytes(job.tile, job.density)
    share = min(job.replication, job.machines) / job.machines
    return float(stored * share + job.slots * slot_bytes(asdict(job)))


def _round_robin(capacities: Mapping[str, WorkerCapacity]) -> list[str]:
    """The addresses, taking one worker from each machine in rotation."""
    per_machine: Counter[str] = Counter()
    rank = {}
    for address in sorted(capacities):
        rank[address] = per_machine[capacities[address].machine]
        per_machine[capacities[address].machine] += 1
    return sorted(rank, key=rank.__getitem__)


def _format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


class WorkerLost(Exception):
    """A worker died, or left, during a run."""


class WorkerPool:
    """Tile stores on a set of workers, installed under a unique name."""

    def __init__(self, client: Any):
        self.client, self.name = client, f"forerun_{secrets.token_hex(6)}"
        self.installed: set[str] = set()
        self.addresses: list[str] = []  # the hosts of the current run
        self._pending: dict[Any, Any] = {}
        self._finished: SimpleQueue[tuple[Any, float]] = SimpleQueue()
        self._numbers = count()

    def use_workers(self, addresses: list[str]) -> None:
        """Make these the hosts, and free the tiles of the run before."""
        self.addresses = sorted(set(self.addresses) & self._live_workers() - set(addresses))
        self.broadcast("clear")
        self.addresses = addresses
        if new := sorted(set(addresses) - self.installed):
            self.installed.update(new)
            source = inspect.getsource(threadpoolctl)
            try:
                _run_on(self.client, new, worker.install, self.name, source)
            except Exception as error:
                raise self._diagnose(error) from error

    def submit(self, host: int, tag: Any, method: str, *arguments: Any) -> None:
        """Start a Dask task that calls a method of that host's tile store."""
        # Made of parts that every worker can import, so no code travels with a task.
        find = itemgetter(self.name), attrgetter("extensions"), get_worker
        future = self.client.submit(
            compose(methodcaller(method, *arguments), *find),
            key=f"forerun-{self.name}-{next(self._numbers)}",
            workers=[self.addresses[host]],
        )
        self._pending[future] = tag
        future.add_done_callback(lambda done: self._finished.put((done, time.perf_counter())))

    def receive(self, *, result: bool = False) -> tuple[Any, float, Any]:
        """The tag of the next task to finish, the time at which it did, and maybe its result."""
        while True:
            try:
                future, timestamp = self._finished.get(timeout=POLL_SECONDS)
                break
            except Empty:
                self._check_alive()
        try:
            wanted = result or future.status != "finished"
            value = future.result(timeout=self._result_timeout(future)) if wanted else None
        except Exception as error:
            raise self._diagnose(error) from error
        tag = self._pending.pop(future)
        future.release()
        return tag, timestamp, value

    def broadcast(self, method: str, *arguments: Any, numbered: bool = False) -> list[Any]:
        """Call a method on every host. With `numbered`, the host's number is the last argument."""
        hosts = range(len(self.addresses))
        for host in hosts:
            extra = (host,) if numbered else ()
            self.submit(host, host, method, *arguments, *extra)
        answers = {host: value for host, _, value in (self.receive(result=True) for _ in hosts)}
        return [answers[host] for host in hosts]

    def close(self) -> None:
        """Leave the workers as they were found."""
        with suppress(OSError, InputError):  # without a scheduler they cannot be reached
            for future in self._pending:
                future.release()
            # No handler goes until every task that might call it has ended.
            for step in (worker.stop, worker.remove):
                if left := sorted(self.installed & self._live_workers()):
                    _run_on(self.client, left, step, self.name, on_error="ignore")
        self._pending, self.installed, self.addresses = {}, set(), []

    def _result_timeout(self, future: Any) -> float:
        """A result that died with its worker would be waited for without end."""
        return REPLY_SECONDS if future.status == "finished" else POLL_SECONDS

    def _live_workers(self) -> set[str]:
        return set(live_workers(self.client))

    def _check_alive(self) -> None:
        if gone := sorted(set(self.addresses) - self._live_workers()):
            raise WorkerLost(", ".join(gone))

    def _diagnose(self, error: Exception) -> Exception:
        """`WorkerLost` if a worker turns out to have died, and otherwise an `InputError`."""
        deadline = time.monotonic() + NOTICE_SECONDS
        try:
            while time.monotonic() < deadline:
                self._check_alive()
                time.sleep(0.1)
        except WorkerLost as lost:
            return lost
        return _failure(error)


def live_workers(client: Any) -> Iterable[str]:
    if client.status == "running":
        with suppress(OSError):
            return list(client.nthreads(callback_timeout=REPLY_SECONDS))
    raise InputError("The scheduler stopped answering. What had finished is kept.")


def query_capacities(client: Any) -> dict[str, WorkerCapacity]:
    """Each worker's capacity. One that has just died is left out."""
    answers = _run_on(client, list(live_workers(client)), worker.capacity, on_error="return")
    for answer in answers.values():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise _failure(answer)
    return {
        a: WorkerCapacity(*capacity)
        for a, capacity in answers.items()
        if not isinstance(capacity, Exception)
    }


def _failure(error: Exception) -> InputError:
    return InputError(
        f"A worker failed with {type(error).__name__}: {error}. Workers need NumPy, SciPy and "
        "this version of Python, and must be able to reach each other."
    )


def _run_on(
    client: Any, workers: Sequence[str], function: Callable[..., Any], *args: Any, **options: Any
) -> dict[str, Any]:
    if not workers:
        return {}
    return dict(
        client.run(function, *args, workers=workers, callback_timeout=REPLY_SECONDS, **options)
    )
