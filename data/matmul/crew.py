"""The client's side of the stations: putting them on workers, calling them and taking them off."""

import inspect
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from operator import attrgetter, itemgetter, methodcaller
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
import threadpoolctl
from distributed import get_worker
from toolz import compose

from forerun.data.errors import InputError
from forerun.data.matmul import remote
from forerun.data.matmul.capacity import Room
from forerun.data.matmul.remote import station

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
    modules = remote, station
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
