"""Independent pieces of work, run in processes on this machine's cores or on a Dask cluster."""

import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from datetime import timedelta
from functools import partial
from importlib.util import find_spec
from typing import Any

from joblib import Parallel, cpu_count, delayed, parallel_config

from forerun.data.collect.dask_cluster import connect
from forerun.data.errors import InputError, inform
from forerun.inference.parallel import progress_bar

SECONDS_BETWEEN_LINES = 30
FIRST_WORKER_SECONDS = 300


def on_workers[T, R](
    work: Callable[[T], R], items: Sequence[T], workers: int | None, scheduler: str | None
) -> Generator[tuple[T, R]]:
    """Each item with its result, in the order in which they finish. Close it to stop the rest."""
    if scheduler is None:
        return _on_cores(work, items, workers)
    return _on_cluster(work, items, scheduler)


def with_progress[T](
    results: Iterable[T], done: int, total: int, doing: str, units: str
) -> Iterator[T]:
    """Show a bar on a terminal. A run can take hours, so a log gets an occasional line."""
    start = last_line = time.monotonic()
    with progress_bar(True) as bar:
        bar.speed_estimate_period = float("inf")  # one item may outlast the usual half minute
        task = bar.add_task(doing, total=total, completed=done)
        for new, result in enumerate(results, start=1):
            yield result
            bar.advance(task)
            if bar.disable and (now := time.monotonic()) - last_line >= SECONDS_BETWEEN_LINES:
                left = timedelta(seconds=round((now - start) / new * (total - done - new)))
                print(f"{done + new:,} of {total:,} {units} done, {left} left.", file=sys.stderr)
                last_line = now


def _on_cores[T, R](
    work: Callable[[T], R], items: Sequence[T], workers: int | None
) -> Generator[tuple[T, R]]:
    count = min(workers or cpu_count(), len(items))
    with parallel_config("loky", inner_max_num_threads=1):
        parallel = Parallel(count, return_as="generator_unordered")
    try:
        yield from parallel(delayed(_paired)(work, item) for item in items)
    except BrokenExecutor as error:
        raise InputError(
            "A worker was stopped, most likely for lack of memory. Try fewer with --workers."
        ) from error


def _on_cluster[T, R](
    work: Callable[[T], R], items: Sequence[T], address: str
) -> Generator[tuple[T, R]]:
    with connect(address) as client:
        from distributed import KilledWorker, as_completed
        from distributed.client import FutureCancelledError

        try:
            _check_workers(client, address)
            futures = client.map(partial(_paired, work), items, key="forerun", pure=False)
            for future in as_completed(futures, loop=client.loop):
                yield future.result()
        except (FutureCancelledError, KilledWorker, OSError) as error:
            raise InputError(f"The Dask cluster at {address} stopped working: {error}") from error


def _paired[T, R](work: Callable[[T], R], item: T) -> tuple[T, R]:
    return item, work(item)


def _check_workers(client: Any, address: str) -> None:
    if not client.nthreads():
        inform(f"The Dask cluster at {address} has no workers yet. Waiting for one.")
        try:  # a cluster that scales from zero starts a worker only when a task is waiting
            client.submit(int, pure=False).result(timeout=FIRST_WORKER_SECONDS)
        except TimeoutError:
            raise InputError(
                f"The Dask cluster at {address} has no workers, and none came in "
                f"{FIRST_WORKER_SECONDS} s. Start one, and then run the same command."
            ) from None
    # A lambda is pickled by value, so it runs where this module cannot be imported.
    has_forerun = lambda: find_spec("forerun") is not None  # noqa: E731
    lacking = [f"worker {worker}" for worker, found in client.run(has_forerun).items() if not found]
    if not client.run_on_scheduler(has_forerun):  # it unpickles the work before handing it out
        lacking.insert(0, f"scheduler {address}")
    if lacking:
        raise InputError(
            f"forerun is not installed on the Dask {lacking[0]}. Install the same version on the "
            "scheduler and on every worker."
        )
