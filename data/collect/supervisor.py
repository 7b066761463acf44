"""A small program that makes one run: it reads an `Order` and prints a `Measurement`, as JSON.

It stands between forerun and the command, so all its descendants are the run's own. It ends them
when its input closes, which happens even if forerun is killed outright.
"""

import ctypes
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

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


THREAD_STATES = sys.platform == "linux"


@dataclass
class Occupancy:
    """Sums over looks at the job, each of which stands for the seconds since the one before."""

    seen: float = 0.0
    processor: float = 0.0
    io: float = 0.0
    _used: dict[int, float] = field(default_factory=dict)

    def look(self, processes: Sequence[psutil.Process], seconds: float) -> None:
        self.seen += seconds
        if not THREAD_STATES:
            self.processor += min(seconds, sum(ask(processes, self._newly_used)))
            return
        states = set().union(*ask(processes, _states))
        if psutil.STATUS_RUNNING in states:
            self.processor += seconds
        elif psutil.STATUS_DISK_SLEEP in states:
            self.io += seconds

    def split(self, wall: float, used: float, cores: int) -> tuple[float, float]:
        """The seconds of processor and of I/O. `used` is the exact processor time of all threads.

        The rest of `wall` is waiting.
        """
        if not self.seen:
            return min(used, wall), 0.0
        # Bursts may fall between the looks, but the work cannot have taken less than this.
        processor = min(wall, max(wall * self.processor / self.seen, used / cores))
        return processor, min(wall * self.io / self.seen, wall - processor)

    def _newly_used(self, process: psutil.Process) -> float:
        times, before = process.cpu_times(), self._used.get(process.pid, 0.0)
        self._used[process.pid] = times.user + times.system
        return max(self._used[process.pid] - before, 0.0)


def resident_bytes(processes: Sequence[psutil.Process], limit: float) -> float:
    total = sum(ask(processes, lambda process: process.memory_info().rss))
    if total > limit and len(processes) > 1 and sys.platform == "linux":
        # Pages that they share were counted in each. Sharing them out is too slow to do always.
        total = sum(ask(processes, lambda process: process.memory_full_info().pss))
    return float(total)


def _states(process: psutil.Process) -> set[str]:
    states: set[str] = {process.status()}
    if psutil.STATUS_RUNNING not in states and process.num_threads() > 1:
        # Linux lets a thread be looked up like a process.
        for thread in process.threads():
            with suppress(psutil.Error):
                states.add(psutil.Process(thread.id).status())
    return states


GRACE_SECONDS = 2.0
SHORTEST_PAUSE, LONGEST_PAUSE = 0.005, 0.1
LOOKING_SHARE = 0.05  # of one core, at most
CANNOT_START = 126  # as in a shell
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Order(NamedTuple):
    arguments: list[str]
    stdout: str
    stderr: str
    timeout: float = math.inf
    cores: int | None = None
    memory: float = math.inf  # bytes


class Measurement(NamedTuple):
    seconds: float
    processor: float
    io: float
    peak_bytes: float
    status: int  # negative for the signal that ended it
    timed_out: bool = False
    over_memory: bool = False

    @property
    def failed(self) -> bool:
        return not self.timed_out and (self.status != 0 or self.over_memory)


class _Run:
    def __init__(self, order: Order):
        self.order, self.descendants, self.occupancy = order, Descendants(), Occupancy()
        self.ended, self.called_off = threading.Event(), False
        self.end, self.used, self.peak, self.status = math.inf, 0.0, 0.0, -int(signal.SIGKILL)
        self.own_bytes = psutil.Process().memory_info().rss

    def call_off(self, *_: object) -> None:
        self.called_off = True

    def measure(self) -> Measurement:
        self.start = time.perf_counter()
        try:
            job = _start(self.order)
        except OSError as error:
            Path(self.order.stderr).write_text(f"The command could not be started: {error}\n")
            return Measurement(time.perf_counter() - self.start, 0, 0, 0, CANNOT_START)
        try:
            threading.Thread(target=self._reap, args=[job], daemon=True).start()
            self._watch()
            timed_out = not self.ended.is_set() and self.peak <= self.order.memory
            seconds = min(self.end, time.perf_counter()) - self.start
        finally:
            self.descendants.end(GRACE_SECONDS if self.peak <= self.order.memory else 0)
            if sys.platform != "linux":  # where orphans are not adopted
                with suppress(OSError):
                    os.killpg(job.pid, signal.SIGKILL)
        self.ended.wait(GRACE_SECONDS)
        split = self.occupancy.split(seconds, self.used, self.order.cores or os.cpu_count() or 1)
        over_memory = not timed_out and self.peak > self.order.memory
        return Measurement(seconds, *split, self.peak, self.status, timed_out, over_memory)

    def _watch(self) -> None:
        """Until the job ends, passes a limit or is called off."""
        last, pause, limit = self.start, SHORTEST_PAUSE, self.start + self.order.timeout
        while not self.ended.wait(min(pause, limit - time.perf_counter())):
            now, effort = time.perf_counter(), time.thread_time()
            if processes := self.descendants.alive():
                self.occupancy.look(processes, now - last)
            held = resident_bytes(processes, self.order.memory)
            self.peak, last = max(self.peak, held), now
            if self.called_off or now >= limit or self.peak > self.order.memory:
                return
            wanted = min(max(SHORTEST_PAUSE, (now - self.start) / 100), LONGEST_PAUSE)
            pause = max(wanted, (time.thread_time() - effort) / LOOKING_SHARE)

    def _reap(self, job: subprocess.Popen[bytes]) -> None:
        """In a thread of its own, so that the end is timed exactly. It also clears orphans."""
        pid = None
        while pid != job.pid:
            pid, status, usage = os.wait4(-1, 0)
            self.used += usage.ru_utime + usage.ru_stime
        self.end = time.perf_counter()
        self.status = job.returncode = os.waitstatus_to_exitcode(status)
        # A child starts with its parent's peak, so a figure near ours says nothing about the job.
        if (peak := usage.ru_maxrss * MAXRSS_BYTES) > 1.5 * self.own_bytes:
            self.peak = max(self.peak, peak)
        self.ended.set()


def _start(order: Order) -> subprocess.Popen[bytes]:
    me = psutil.Process()
    allowed = me.cpu_affinity() if order.cores else []
    with Path(order.stdout).open("wb") as stdout, Path(order.stderr).open("wb") as stderr:
        if allowed:
            me.cpu_affinity(allowed[: order.cores])  # for the job to inherit
        job = subprocess.Popen(
            order.arguments, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, process_group=0
        )
    if allowed:
        me.cpu_affinity(allowed)
    return job


def main() -> None:
    run = _Run(Order(*json.loads(sys.stdin.readline())))

    def listen() -> None:
        os.read(sys.stdin.fileno(), 1)
        run.call_off()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, run.call_off)
    threading.Thread(target=listen, daemon=True).start()
    measurement = run.measure()
    if not run.called_off:
        print(json.dumps(measurement))


if __name__ == "__main__":
    main()
