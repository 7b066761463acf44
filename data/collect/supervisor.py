"""The supervisor: a small program that makes one run and measures it.

It reads a `RunRequest` and prints a `Measurement`, both as JSON. It is the command's parent, so all
of its descendants belong to the run. It ends them when its standard input closes, which happens
even if forerun is killed outright.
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
        self._tracked: set[psutil.Process] = set()
        if sys.platform == "linux":
            # Orphans become our children, so a process cannot hide by turning into a daemon.
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def alive(self) -> list[psutil.Process]:
        """psutil detects a reused process id, so these always belong to the run."""
        self._tracked.update(self._root.children(recursive=True))
        self._tracked = {
            process for process in self._tracked if any(for_each([process], _is_alive))
        }
        return list(self._tracked)

    def end(self, grace: float) -> None:
        """Send SIGTERM to all of them, and SIGKILL after `grace` seconds."""
        for_each(self.alive(), lambda process: process.send_signal(signal.SIGTERM))
        signalled = time.monotonic()
        while (left := self.alive()) and (waited := time.monotonic() - signalled) < KILL_SECONDS:
            if waited >= grace:
                for_each(left, psutil.Process.kill)
            time.sleep(0.01)


def for_each[T](
    processes: Iterable[psutil.Process], function: Callable[[psutil.Process], T]
) -> list[T]:
    """Apply a function to each process, skipping those that have ended or deny access."""
    results = []
    for process in processes:
        with suppress(psutil.Error, OSError):
            results.append(function(process))
    return results


def _is_alive(process: psutil.Process) -> bool:
    # A process whose first thread has ended shows as a zombie while its others work on.
    ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    return process.is_running() and not ended


THREAD_STATES = sys.platform == "linux"


@dataclass
class Occupancy:
    """The job's sampled states. Each sample is weighted by the seconds since the one before."""

    sampled: float = 0.0
    processor: float = 0.0
    io: float = 0.0
    _cpu_seconds: dict[int, float] = field(default_factory=dict)

    def sample(self, processes: Sequence[psutil.Process], seconds: float) -> None:
        self.sampled += seconds
        if not THREAD_STATES:
            self.processor += min(seconds, sum(for_each(processes, self._new_cpu_seconds)))
            return
        states = set().union(*for_each(processes, _states))
        if psutil.STATUS_RUNNING in states:
            self.processor += seconds
        elif psutil.STATUS_DISK_SLEEP in states:
            self.io += seconds

    def split(self, wall: float, used: float, cores: int) -> tuple[float, float]:
        """The seconds of processor and of I/O. `used` is the exact processor time of all threads.

        The rest of `wall` is waiting.
        """
        if not self.sampled:
            return min(used, wall), 0.0
        # Bursts may fall between samples, but the work cannot have taken less than this.
        processor = min(wall, max(wall * self.processor / self.sampled, used / cores))
        return processor, min(wall * self.io / self.sampled, wall - processor)

    def _new_cpu_seconds(self, process: psutil.Process) -> float:
        times, before = process.cpu_times(), self._cpu_seconds.get(process.pid, 0.0)
        self._cpu_seconds[process.pid] = times.user + times.system
        return max(self._cpu_seconds[process.pid] - before, 0.0)


def resident_bytes(processes: Sequence[psutil.Process], limit: float) -> float:
    total = sum(for_each(processes, lambda process: process.memory_info().rss))
    if total > limit and len(processes) > 1 and sys.platform == "linux":
        # RSS counts a shared page in every process. PSS does not, but is too slow to read always.
        total = sum(for_each(processes, lambda process: process.memory_full_info().pss))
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
MIN_INTERVAL, MAX_INTERVAL = 0.005, 0.1
MAX_SAMPLING_SHARE = 0.05  # of one core
CANNOT_START = 126  # as in a shell
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class RunRequest(NamedTuple):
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
    def __init__(self, request: RunRequest):
        self.request, self.descendants, self.occupancy = request, Descendants(), Occupancy()
        self.ended, self.cancelled = threading.Event(), False
        self.end, self.used, self.peak, self.status = math.inf, 0.0, 0.0, -int(signal.SIGKILL)
        self.supervisor_bytes = psutil.Process().memory_info().rss

    def cancel(self, *_: object) -> None:
        self.cancelled = True

    def measure(self) -> Measurement:
        self.start = time.perf_counter()
        try:
            job = _start(self.request)
        except OSError as error:
            Path(self.request.stderr).write_text(f"The command could not be started: {error}\n")
            return Measurement(time.perf_counter() - self.start, 0, 0, 0, CANNOT_START)
        try:
            threading.Thread(target=self._reap, args=[job], daemon=True).start()
            self._watch()
            timed_out = not self.ended.is_set() and self.peak <= self.request.memory
            seconds = min(self.end, time.perf_counter()) - self.start
        finally:
            self.descendants.end(GRACE_SECONDS if self.peak <= self.request.memory else 0)
            if sys.platform != "linux":  # where orphans are not adopted
                with suppress(OSError):
                    os.killpg(job.pid, signal.SIGKILL)
        self.ended.wait(GRACE_SECONDS)
        split = self.occupancy.split(seconds, self.used, self.request.cores or os.cpu_count() or 1)
        over_memory = not timed_out and self.peak > self.request.memory
        return Measurement(seconds, *split, self.peak, self.status, timed_out, over_memory)

    def _watch(self) -> None:
        """Until the job ends, passes a limit or is cancelled."""
        last, interval, limit = self.start, MIN_INTERVAL, self.start + self.request.timeout
        while not self.ended.wait(min(interval, limit - time.perf_counter())):
            now, cpu_before = time.perf_counter(), time.thread_time()
            if processes := self.descendants.alive():
                self.occupancy.sample(processes, now - last)
            resident = resident_bytes(processes, self.request.memory)
            self.peak, last = max(self.peak, resident), now
            if self.cancelled or now >= limit or self.peak > self.request.memory:
                return
            wanted = min(max(MIN_INTERVAL, (now - self.start) / 100), MAX_INTERVAL)
            interval = max(wanted, (time.thread_time() - cpu_before) / MAX_SAMPLING_SHARE)

    def _reap(self, job: subprocess.Popen[bytes]) -> None:
        """Runs in a separate thread, so that the end is timed exactly. It also reaps orphans."""
        pid = None
        while pid != job.pid:
            pid, status, usage = os.wait4(-1, 0)
            self.used += usage.ru_utime + usage.ru_stime
        self.end = time.perf_counter()
        self.status = job.returncode = os.waitstatus_to_exitcode(status)
        # A child starts with its parent's peak, so a figure near ours says nothing about the job.
        if (peak := usage.ru_maxrss * MAXRSS_BYTES) > 1.5 * self.supervisor_bytes:
            self.peak = max(self.peak, peak)
        self.ended.set()


def _start(request: RunRequest) -> subprocess.Popen[bytes]:
    me = psutil.Process()
    allowed = me.cpu_affinity() if request.cores else []
    with Path(request.stdout).open("wb") as stdout, Path(request.stderr).open("wb") as stderr:
        if allowed:
            me.cpu_affinity(allowed[: request.cores])  # for the job to inherit
        job = subprocess.Popen(
            request.arguments,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
        )
    if allowed:
        me.cpu_affinity(allowed)
    return job


def main() -> None:
    run = _Run(RunRequest(*json.loads(sys.stdin.readline())))

    def listen() -> None:
        os.read(sys.stdin.fileno(), 1)
        run.cancel()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, run.cancel)
    threading.Thread(target=listen, daemon=True).start()
    measurement = run.measure()
    if not run.cancelled:
        print(json.dumps(measurement))


if __name__ == "__main__":
    main()
