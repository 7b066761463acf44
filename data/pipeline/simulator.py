"""A small simulated pipeline, for the demo and the tests. Its process names say that it is one."""

import heapq
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

CORES, MEMORY_GB = 8, 32  # of a machine
START_MS, HANDOVER = 1_700_000_000_000, 2.0


class Process(NamedTuple):
    """`seconds` and `peak_gb` are for a sample of size 1. A process that `gathers` runs once."""

    after: tuple[str, ...]
    cpus: int
    memory_gb: int
    cpu_use: float
    seconds: float
    peak_gb: float
    gathers: bool = False
    slowdown: float = 0.0  # for each other task that runs when it starts


PROCESSES = {
    "INDEX": Process((), 2, 8, 1.0, 200, 3.0, gathers=True),
    "TRIM": Process((), 2, 8, 1.9, 240, 0.5),
    "QC": Process(("TRIM",), 1, 4, 1.0, 90, 0.3),
    "ALIGN": Process(("TRIM", "INDEX"), 4, 16, 3.8, 1_200, 6.0),
    "CALL": Process(("ALIGN",), 2, 16, 0.6, 400, 2.0, slowdown=0.03),
    "REPORT": Process(("QC", "CALL"), 1, 4, 0.9, 60, 1.0, gathers=True),
}


def simulated_trace(machines: int, samples: int = 40, seed: int = 1) -> pd.DataFrame:
    """A raw Nextflow trace. The samples are always the same, and `seed` sets the run's noise."""
    sizes, rng = np.random.default_rng(0).lognormal(0, 0.3, samples), np.random.default_rng(seed)
    blocked = [
        (name, sample)
        for name, process in PROCESSES.items()
        for sample in ([None] if process.gathers else range(samples))
    ]
    ended: set[tuple[str, int | None]] = set()
    queued: dict[tuple[str, int | None], float] = {}
    running: list[tuple[float, int, int, tuple[str, int | None]]] = []
    free, day = np.tile([CORES, MEMORY_GB], (machines, 1)), rng.lognormal(0, 0.01)
    rows: list[dict[str, Any]] = []

    def is_ready(name: str, sample: int | None) -> bool:
        wanted = range(samples) if sample is None else [sample]
        return all(
            (before, None) in ended or all((before, each) in ended for each in wanted)
            for before in PROCESSES[name].after
        )

    now = 0.0
    while blocked or queued or running:
        queued |= {task: now for task in blocked if is_ready(*task)}
        blocked = [task for task in blocked if task not in queued]
        for task in list(queued):
            process, size = PROCESSES[task[0]], 1.0 if task[1] is None else sizes[task[1]]
            need = np.array([process.cpus, process.memory_gb])
            if len(roomy := np.flatnonzero((free >= need).all(axis=1))):
                seconds = process.seconds * size * day * rng.lognormal(0, 0.04)
                busy = seconds * process.cpu_use
                seconds *= 1 + process.slowdown * len(running)
                times = queued.pop(task), now + HANDOVER, now + HANDOVER + seconds
                rows.append(_row(len(rows) + 1, *task, times, busy, size))
                free[roomy[0]] -= need
                heapq.heappush(running, (times[2], len(rows), int(roomy[0]), task))
        now, _, machine, task = heapq.heappop(running)
        free[machine] += PROCESSES[task[0]].cpus, PROCESSES[task[0]].memory_gb
        ended.add(task)
    return pd.DataFrame(rows)


def _row(
    number: int,
    name: str,
    sample: int | None,
    times: tuple[float, float, float],
    cpu_seconds: float,
    size: float,
) -> dict[str, Any]:
    process, (submit, start, end) = PROCESSES[name], (START_MS + round(1000 * t) for t in times)
    return {
        "task_id": number,
        "process": f"SIMULATED:{name}",
        "tag": "-" if sample is None else f"sample{sample + 1}",
        "status": "COMPLETED",
        "exit": 0,
        "cpus": process.cpus,
        "memory": process.memory_gb * 2**30,
        "submit": submit,
        "start": start,
        "complete": end,
        "realtime": end - start,
        "%cpu": round(1e5 * cpu_seconds / (end - start), 1),
        "peak_rss": round(process.peak_gb * 2**30 * (0.7 + 0.3 * size)),
        "rchar": round(size * 2**31),
        "wchar": round(size * 2**30),
    }
