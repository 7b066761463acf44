"""Running and timing tiled matrix products on a Dask cluster, and recording them in a trace."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Ints
from forerun.data.collect.dask_cluster import connect, local_cluster
from forerun.data.collect.matmul.pool import (
    WorkerLost,
    WorkerPool,
    choose_workers,
    live_workers,
    local_capacities,
    query_capacities,
)
from forerun.data.collect.matmul.runs import as_job
from forerun.data.collect.matmul.trace_log import TraceLog
from forerun.data.collect.matmul.worker import LEFT, PARTIAL, RIGHT, TOTAL, TilePlacement
from forerun.data.errors import InputError, warn
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job


def lay_out(job: Job, rng: np.random.Generator, *, bands: bool = False) -> TilePlacement:
    """Cut a job's matrices into tiles, and place each tile's copies on random hosts.

    With `bands`, the tasks are equal bands of rows, each with a separate right operand. One small
    operand for all would concentrate their reads on a few hosts, which no whole job does.
    """
    lengths = _lengths(job)
    if bands:
        lengths[0] = np.full(job.fm, job.m // job.fm)
    edges, pieces = zip(*(_tiled(side, job.tile) for side in lengths), strict=True)
    rows, inner, cols = (len(side) - 1 for side in edges)
    grids = [(1, rows, inner), (job.fm if bands else 1, inner, cols)]
    places = [_hosts(grid, job, rng) for grid in (*grids, (job.fl, rows, cols), (1, rows, cols))]
    for output in places[2:]:
        output[:] = (output - output[..., :1]) % job.machines  # the writer keeps the first copy
    return TilePlacement(
        edges=list(edges),
        pieces=list(pieces),
        places=places,
        row_density=job.density * sparsity.skew_factors(job.skew, (rows,), rng)
        if job.density < 1
        else None,
        right_density=job.right_density if job.right_density < 1 else None,
        machines=job.machines,
        stream=bool(job.stream),
        seed=int(rng.integers(2**31)),
    )


def _lengths(job: Job) -> list[Ints]:
    """The pieces of each side, as the forecast has them."""
    stage = job.products()
    shapes = stage.shape_of_task.reshape(job.fm, job.fl, job.fn)
    lines = shapes[:, 0, 0], shapes[0, :, 0], shapes[0, 0, :]
    return [stage.blocks[line, axis].astype(np.int64) for axis, line in enumerate(lines)]


def _tiled(lengths: Ints, tile: int) -> tuple[Ints, Ints]:
    """The edges of a side's tiles, and each piece's first tile. No tile lies in two pieces."""
    ends = np.cumsum(lengths)
    starts = [np.arange(end - length, end, tile) for end, length in zip(ends, lengths, strict=True)]
    edges = np.concatenate([*starts, ends[-1:]])
    return edges, edges.searchsorted([0, *ends])


def _hosts(grid: tuple[int, ...], job: Job, rng: np.random.Generator) -> Any:
    all_hosts = np.broadcast_to(np.arange(job.machines, dtype=np.int16), (*grid, job.machines))
    return rng.permuted(all_hosts, axis=-1)[..., : job.replication].copy()


EVENT_COLUMNS = ["phase", "bytes", "seconds", "streamed", "local", "start"]


class TaskSpan(NamedTuple):
    """The interval in which a task held a slot, on the client's clock."""

    host: int
    start: float
    end: float


def run_stage(
    pool: WorkerPool,
    tasks: Iterable[tuple[Any, ...]],
    slots: int,
    time_events: bool,
    before: list[TaskSpan],
) -> list[TaskSpan]:
    """Give each free slot the next task. A span starts when its slot is freed, leaving no gaps."""
    waiting = enumerate(tasks, start=len(before))
    spans: dict[int, TaskSpan] = {}

    def start_next(host: int, timestamp: float) -> int:
        """The number of tasks that were started: 1, or 0 if none is waiting."""
        if (entry := next(waiting, None)) is None:
            return 0
        label, task = entry
        pool.submit(host, (label, host, timestamp), "run", label, time_events, *task)
        return 1

    start = max(span.end for span in before) if before else perf_counter()
    running = sum(
        start_next(host, start) for _ in range(slots) for host in range(len(pool.addresses))
    )
    while running:
        (label, host, began), ended, _ = pool.receive()
        spans[label] = TaskSpan(host, began, ended)
        running += start_next(host, ended) - 1
    return [spans[label] for label in sorted(spans)]


def collect_events(spans: list[TaskSpan], reports: list[dict[int, Any]]) -> pd.DataFrame:
    """Each task's events and then its `task` row, with `start` counted from the run's start."""
    origin = min(span.start for span in spans)
    offsets = {
        host: _clock_offset(spans, report) - origin for host, report in enumerate(reports) if report
    }
    rows: list[tuple[Any, ...]] = []
    for label, (host, start, end) in enumerate(spans):
        for *event, timestamp in reports[host][label][2]:
            rows.append(
                (label, host, *event, np.nan if timestamp is None else timestamp + offsets[host])
            )
        rows.append((label, host, "task", None, end - start, None, None, start - origin))
    return pd.DataFrame(rows, columns=["task", "host", *EVENT_COLUMNS])


def _clock_offset(spans: list[TaskSpan], report: dict[int, Any]) -> float:
    """The client's clock minus a host's. Each task lies within its span, which bounds this."""
    lower = max(spans[label].start - start for label, (start, _, _) in report.items())
    upper = min(spans[label].end - end for label, (_, end, _) in report.items())
    return float(lower + upper) / 2


TOLERANCE = 1e-9


class Timing(NamedTuple):
    seconds: float
    events: pd.DataFrame


class Engine:
    """Runs one job at a time through a client. `close` takes everything of ours off the workers."""

    def __init__(self, client: Any):
        self.client, self.pool = client, WorkerPool(client)
        self.capacities = query_capacities(client)

    def refresh(self) -> None:
        """Take note of workers that have come or gone."""
        if set(live_workers(self.client)) != self.capacities.keys():
            self.close()  # so that our tiles do not count against the free memory
            self.capacities = query_capacities(self.client)

    def workers_for(self, job: Job, sum_stage: bool = True) -> list[str]:
        """Raises `InputError` if the cluster is too small."""
        return choose_workers(job, self.capacities, sum_stage)

    def run(
        self,
        job: Job,
        rng: np.random.Generator,
        *,
        sum_stage: bool = True,
        bands: bool = False,
        time_events: bool = True,
    ) -> Timing:
        """Time a job, and check its product. Raises `WorkerLost` if one of its workers dies.

        `bands` makes it a benchmark run, whose tasks share no tiles and make no one product.
        Without `time_events` the same tasks run, and the only events are the `task` rows.
        """
        addresses = self.workers_for(job, sum_stage)
        summed = sum_stage and job.fl > 1
        try:
            self.pool.use_workers(addresses)
            layout = lay_out(job, rng, bands=bands)
            self.pool.broadcast("prepare", vars(layout), addresses, numbered=True)
            spans = self._stages(job, summed, time_events)
            events = collect_events(spans, self.pool.broadcast("report"))
            if not bands:
                self._check(job, TOTAL if summed else PARTIAL, rng)
        except BaseException:
            self.close()
            raise
        return Timing(max(span.end for span in spans) - spans[0].start, events)

    def warm_up(self, jobs: Sequence[Job], rng: np.random.Generator) -> None:
        """Open the connections and start the threads, which the first run would pay for."""
        job = max(jobs, key=lambda job: (job.machines, job.slots))
        rows, inner, cols = (
            min(side, 2 * job.tile) for side in (job.m // job.fm, job.l // job.fl, job.n // job.fn)
        )
        tasks = min(2 * job.machines * job.slots, job.fm * job.fl * job.fn)
        small = replace(job, m=rows * tasks, l=inner, n=cols, fm=tasks, fl=1, fn=1)
        self.run(small, rng, bands=True, time_events=False)

    def close(self) -> None:
        self.pool.close()
        self.pool = WorkerPool(self.client)

    def _stages(self, job: Job, summed: bool, time_events: bool) -> list[TaskSpan]:
        products = (("multiply", number) for number in range(job.fm * job.fl * job.fn))
        spans = run_stage(self.pool, products, job.slots, time_events, [])
        if not summed:
            return spans
        grid = np.reshape([span.host for span in spans], (job.fm, job.fl, job.fn))
        writers = grid.transpose(0, 2, 1).reshape(-1, job.fl).tolist()
        sums = (("sum_partials", number, hosts) for number, hosts in enumerate(writers))
        return spans + run_stage(self.pool, sums, job.slots, time_events, spans)

    def _check(self, job: Job, output: int, rng: np.random.Generator) -> None:
        """Freivalds' check of C·v against A·(B·v). It also detects a missing copy of a tile."""

        def matvec(matrix: int, vector: Any) -> Any:
            copies = min(job.replication, job.machines)
            return sum(self.pool.broadcast("matvec", matrix, vector)) / copies

        vector = rng.uniform(1, 2, job.n)
        expected = matvec(LEFT, matvec(RIGHT, vector))
        if not np.allclose(matvec(output, vector), expected, rtol=TOLERANCE, atol=0):
            raise InputError(
                "The cluster's product differs from NumPy's, so its time does not count. "
                "Check that all workers have the same versions of NumPy and SciPy."
            )


@contextmanager
def open_engine(
    scheduler: str | None, jobs: Sequence[Job] = (), sum_stage: bool = True
) -> Iterator[Engine]:
    """On a user's cluster, or on a local one made for `jobs`. Refuses them if any does not fit."""
    if scheduler is None:
        workers = max((job.machines for job in jobs), default=1)
        threads = max((job.slots for job in jobs), default=1)
        capacities = local_capacities(workers, threads)
        for job in jobs:
            choose_workers(job, capacities, sum_stage)
    with local_cluster(workers, threads) if scheduler is None else connect(scheduler) as client:
        engine = Engine(client)
        try:
            for job in jobs:
                choose_workers(job, engine.capacities, sum_stage)
            yield engine
        finally:
            engine.close()


def count_workers(scheduler: str) -> int:
    with connect(scheduler) as client:
        return len(list(live_workers(client)))


class TraceRecorder:
    def __init__(self, engine: Engine, log: TraceLog, rng: np.random.Generator):
        self.engine, self.log, self.rng = engine, log, rng
        self._origin = time.monotonic() - log.elapsed

    @property
    def elapsed(self) -> float:
        """The seconds spent on this trace, earlier sessions included."""
        return time.monotonic() - self._origin

    def trace(self) -> pd.DataFrame:
        return self.log.read()

    def can_run(self, run: Mapping[Any, Any]) -> bool:
        try:
            self.engine.workers_for(as_job(run))
        except InputError:
            return False
        return True

    def measure(self, run: Mapping[Any, Any]) -> bool:
        """Whether the run finished, and is in the trace."""
        timing = attempt(self.engine, as_job(run), self.rng, "run", bands=True)
        if timing is not None:
            self.log.add(run, timing.events, self.elapsed)
        return timing is not None


def warm_up(engine: Engine, jobs: list[Job], rng: np.random.Generator) -> None:
    with suppress(WorkerLost):  # the runs that needed that worker will say so
        engine.warm_up(jobs, rng)


def attempt(
    engine: Engine, job: Job, rng: np.random.Generator, noun: str, **options: bool
) -> Timing | None:
    """The timing, or None with a warning if the cluster has lost a worker that it needs."""
    engine.refresh()
    try:
        engine.workers_for(job, options.get("sum_stage", True))
    except InputError as error:
        warn(f"A {noun} was skipped, since the cluster has shrunk. {error}")
        return None
    try:
        return engine.run(job, rng, **options)
    except WorkerLost as lost:
        warn(
            f"The worker at {lost} died, so a {noun} with machines={job.machines} "
            f"slots={job.slots} was dropped. The finished {noun}s are kept."
        )
        return None
