"""Handing tasks to free slots, and putting their events on one clock."""

from collections.abc import Iterable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from forerun.data.matmul.crew import Crew

EVENT = ["phase", "bytes", "seconds", "streamed", "local", "start"]


class Turn(NamedTuple):
    """A task's time in a slot, on the client's clock."""

    host: int
    start: float
    end: float


def run_stage(
    crew: Crew, tasks: Iterable[tuple[Any, ...]], slots: int, clocks: bool, before: list[Turn]
) -> list[Turn]:
    """Each free slot takes the next task. A turn starts as its slot falls free, so none is idle."""
    waiting = enumerate(tasks, start=len(before))
    turns: dict[int, Turn] = {}

    def offer(host: int, moment: float) -> int:
        for label, task in waiting:
            crew.send(host, (label, host, moment), "run", label, clocks, *task)
            return 1
        return 0

    start = max(turn.end for turn in before) if before else perf_counter()
    running = sum(offer(host, start) for _ in range(slots) for host in range(len(crew.addresses)))
    while running:
        (label, host, began), ended, _ = crew.receive()
        turns[label] = Turn(host, began, ended)
        running += offer(host, ended) - 1
    return [turns[label] for label in sorted(turns)]


def collect_events(turns: list[Turn], reports: list[dict[int, Any]]) -> pd.DataFrame:
    """Each task's events and then its `task` row, with `start` counted from the run's."""
    origin = min(turn.start for turn in turns)
    shifts = {host: _shift(turns, own) - origin for host, own in enumerate(reports) if own}
    rows: list[tuple[Any, ...]] = []
    for label, (host, start, end) in enumerate(turns):
        for *event, moment in reports[host][label][2]:
            rows.append((label, host, *event, np.nan if moment is None else moment + shifts[host]))
        rows.append((label, host, "task", None, end - start, None, None, start - origin))
    return pd.DataFrame(rows, columns=["task", "host", *EVENT])


def _shift(turns: list[Turn], report: dict[int, Any]) -> float:
    """From a host's clock to the client's. Each task lies within its turn, which bounds it."""
    least = max(turns[label].start - start for label, (start, _, _) in report.items())
    most = min(turns[label].end - end for label, (_, end, _) in report.items())
    return float(least + most) / 2
