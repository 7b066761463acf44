"""What a job's time and memory go on, seen from outside its processes.

Each moment counts once, however many threads there are: as processor time if any thread is running
or ready to run, else as I/O if any is blocked on a device, and else as waiting.
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from forerun.data.workbench.processes import ask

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
