"""Every process that descends from this one. Only the keeper, which has no others, may use it."""

import ctypes
import signal
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36
KILL_SECONDS = 10.0  # a process that is stuck in the kernel ends only when it returns from there


class Descendants:
    def __init__(self) -> None:
        self._root = psutil.Process()
        self._seen: set[psutil.Process] = set()
        if sys.platform == "linux":
            # Orphans become our children, so a process cannot hide by turning into a daemon.
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def alive(self) -> list[psutil.Process]:
        """psutil tells a process from a later one with the same id, so these are always ours."""
        self._seen.update(self._root.children(recursive=True))
        self._seen = {process for process in self._seen if any(ask([process], _is_alive))}
        return list(self._seen)

    def end(self, grace: float) -> None:
        """Ask them to stop, and after `grace` seconds make them."""
        ask(self.alive(), lambda process: process.send_signal(signal.SIGTERM))
        asked = time.monotonic()
        while (left := self.alive()) and (waited := time.monotonic() - asked) < KILL_SECONDS:
            if waited >= grace:
                ask(left, psutil.Process.kill)
            time.sleep(0.01)


def ask[T](processes: Iterable[psutil.Process], question: Callable[[psutil.Process], T]) -> list[T]:
    """The answers of those that are still there and may be asked."""
    answers = []
    for process in processes:
        with suppress(psutil.Error, OSError):
            answers.append(question(process))
    return answers


def _is_alive(process: psutil.Process) -> bool:
    # A process whose first thread has ended shows as a zombie while its others work on.
    ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    return process.is_running() and not ended
