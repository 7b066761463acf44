"""The client's side of the stations: putting them on workers, calling them and taking them off."""

import inspect
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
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

from forerun.data.collect.matmul import worker as station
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
    stored = (
        outputs * (sparsity.tile_bytes(job.tile, np.array(densities)) + TILE_RECORD_BYTES).sum()
    )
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


POLL_SECONDS = 1.0
NOTICE_SECONDS = 5  # for the scheduler to learn of a death that a task met first
ANSWER_SECONDS = 120


class WorkerLost(Exception):
    """A worker died, or left, during a run."""


class Crew:
    """Stations on some workers, under a name that no one else uses."""

    def __init__(self, client: Any):
        self.client, self.name = client, f"forerun_{secrets.token_hex(6)}"
        self.installed: set[str] = set()
        self.addresses: list[str] = []  # the hosts of the run in hand
        self._pending: dict[Any, Any] = {}
        self._finished: SimpleQueue[tuple[Any, float]] = SimpleQueue()
        self._numbers = count()

    def enlist(self, addresses: list[str]) -> None:
        """Make these the hosts, and free the tiles of the run before."""
        self.addresses = sorted(set(self.addresses) & self._alive() - set(addresses))
        self.ask("clear")
        self.addresses = addresses
        if new := sorted(set(addresses) - self.installed):
            self.installed.update(new)
            source = inspect.getsource(threadpoolctl)
            try:
                _run_on(self.client, new, station.install, self.name, source)
            except Exception as error:
                raise self._explained(error) from error

    def send(self, host: int, tag: Any, method: str, *arguments: Any) -> None:
        """Start a Dask task that calls a method of that host's station."""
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
                future, moment = self._finished.get(timeout=POLL_SECONDS)
                break
            except Empty:
                self._check_alive()
        try:
            wanted = result or future.status != "finished"
            value = future.result(timeout=self._patience(future)) if wanted else None
        except Exception as error:
            raise self._explained(error) from error
        tag = self._pending.pop(future)
        future.release()
        return tag, moment, value

    def ask(self, method: str, *arguments: Any, numbered: bool = False) -> list[Any]:
        """Every host's answer. With `numbered`, each also gets its own number."""
        hosts = range(len(self.addresses))
        for host in hosts:
            self.send(host, host, method, *arguments, *[host] * numbered)
        answers = {host: value for host, _, value in (self.receive(result=True) for _ in hosts)}
        return [answers[host] for host in hosts]

    def dismiss(self) -> None:
        """Leave the workers as they were found."""
        with suppress(OSError, InputError):  # without a scheduler they cannot be reached
            for future in self._pending:
                future.release()
            # No handler goes until every task that might call it has ended.
            for step in (station.stop, station.remove):
                if left := sorted(self.installed & self._alive()):
                    _run_on(self.client, left, step, self.name, on_error="ignore")
        self._pending, self.installed, self.addresses = {}, set(), []

    def _patience(self, future: Any) -> float:
        """A result that died with its worker would be waited for without end."""
        return ANSWER_SECONDS if future.status == "finished" else POLL_SECONDS

    def _alive(self) -> set[str]:
        return set(alive(self.client))

    def _check_alive(self) -> None:
        if gone := sorted(set(self.addresses) - self._alive()):
            raise WorkerLost(", ".join(gone))

    def _explained(self, error: Exception) -> Exception:
        deadline = time.monotonic() + NOTICE_SECONDS
        try:
            while time.monotonic() < deadline:
                self._check_alive()
                time.sleep(0.1)
        except WorkerLost as lost:
            return lost
        return _failure(error)


def alive(client: Any) -> Iterable[str]:
    if client.status == "running":
        with suppress(OSError):
            return list(client.nthreads(callback_timeout=ANSWER_SECONDS))
    raise InputError("The scheduler stopped answering. What had finished is kept.")


def survey(client: Any) -> dict[str, Room]:
    """What each worker has. One that has just died is left out."""
    answers = _run_on(client, list(alive(client)), station.room, on_error="return")
    for answer in answers.values():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise _failure(answer)
    return {a: Room(*room) for a, room in answers.items() if not isinstance(room, Exception)}


def _failure(error: Exception) -> InputError:
    return InputError(
        f"A worker failed with {type(error).__name__}: {error}. Workers need NumPy, SciPy and "
        "this version of Python, and must be able to reach each other."
    )


def _run_on(
    client: Any, workers: Sequence[str], function: Callable[..., Any], *arguments: Any, **how: Any
) -> dict[str, Any]:
    if not workers:
        return {}
    with _by_value():
        return dict(
            client.run(
                function, *arguments, workers=workers, callback_timeout=ANSWER_SECONDS, **how
            )
        )


@contextmanager
def _by_value() -> Iterator[None]:
    """Dask looks for the function's own module in cloudpickle's list, and not for its package."""
    modules = (station,)
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
