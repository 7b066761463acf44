"""Long computations: batches that bound memory, threads for the cores, and a progress bar.

Results never depend on how many cores there are.
"""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batches(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that together cover `count` items."""
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`work` for each item, in order. It should spend its time outside the GIL."""
    if len(items) == 1:
        return [work(items[0])]
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(work, items))


def progress_bar(wanted: bool) -> "Progress":
    """A context manager for a bar on standard error, shown only on a terminal and then cleared."""
    # Forecasts use this module too, and should not wait for rich to load.
    from rich import console, progress

    return progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not (wanted and sys.stderr.isatty()),
    )
