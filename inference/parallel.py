"""Work spread over the cores, with results that do not depend on how many there are."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batches(count: int, size: int) -> list[slice]:
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`work` for each item, in order. It should spend its time outside the GIL."""
    if len(items) == 1:
        return [work(items[0])]
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(work, items))
