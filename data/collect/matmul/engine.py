"""The workbench: runs go to the engine and into the trace, and a lost worker costs only its run."""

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
    Crew,
    WorkerLost,
    alive,
    choose_workers,
    local_rooms,
    survey,
)
from forerun.data.collect.matmul.runs import TraceLog, as_job
from forerun.data.collect.matmul.worker import LEFT, PARTIAL, RIGHT, TOTAL, Layout
from forerun.data.errors import InputError, warn
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job


def lay_out(job: Job, rng: np.random.Generator, *, bands: bool = False) -> Layout:
    """With `bands`, the tasks are equal bands of rows, each with a right operand of its own.

    One small operand for all would crowd their reads on to a few hosts, as no whole job does.
    """
    lengths = _lengths(job)
    if bands:
        lengths[0] = np.full(job.fm, job.m // job.fm)
    edges, pieces = zip(*(_tiled(own, job.tile) for own in lengths), strict=True)
    rows, inner, cols = (len(own) - 1 for own in edges)
    grids = [(1, rows, inner), (job.fm if bands else 1, inner, cols)]
    places = [_hosts(grid, job, rng) for grid in (*grids, (job.fl, rows, cols), (1, rows, cols))]
    for output in places[2:]:
        output[:] = (output - output[..., :1]) % job.machines  # the writer keeps the first copy
    return Layout(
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
    everyone = np.broadcast_to(np.arange(job.machines, dtype=np.int16), (*grid, job.machines))
    return rng.permuted(everyone, axis=-1)[..., : job.replication].copy()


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


TOLERANCE = 1e-9


class Timing(NamedTuple):
    seconds: float
    events: pd.DataFrame


class Engine:
    """Runs one job at a time through a client. `close` takes everything of ours off the workers."""

    def __init__(self, client: Any):
        self.client, self.crew = client, Crew(client)
        self.rooms = survey(client)

    def refresh(self) -> None:
        """Take note of workers that have come or gone."""
        if set(alive(self.client)) != self.rooms.keys():
            self.close()  # so that our own tiles do not count against the free memory
            self.rooms = survey(self.client)

    def workers_for(self, job: Job, sum_stage: bool = True) -> list[str]:
        """Raises `InputError` if the cluster is too small."""
        return choose_workers(job, self.rooms, sum_stage)

    def run(
        self,
        job: Job,
        rng: np.random.Generator,
        *,
        sum_stage: bool = True,
        bands: bool = False,
        clocks: bool = True,
    ) -> Timing:
        """Time a job, and check its product. Raises `WorkerLost` if one of its workers dies.

        `bands` makes it a benchmark run, whose tasks share no tiles and make no one product.
        Without `clocks` the same tasks run, and the only events are the `task` rows.
        """
        addresses = self.workers_for(job, sum_stage)
        summed = sum_stage and job.fl > 1
        try:
            self.crew.enlist(addresses)
            layout = lay_out(job, rng, bands=bands)
            self.crew.ask("prepare", vars(layout), addresses, numbered=True)
            turns = self._stages(job, summed, clocks)
            events = collect_events(turns, self.crew.ask("report"))
            if not bands:
                self._check(job, TOTAL if summed else PARTIAL, rng)
        except BaseException:
            self.close()
            raise
        return Timing(max(turn.end for turn in turns) - turns[0].start, events)

    def warm_up(self, jobs: Sequence[Job], rng: np.random.Generator) -> None:
        """Open the connections and start the threads, which the first run would pay for."""
        job = max(jobs, key=lambda job: (job.machines, job.slots))
        rows, inner, cols = (
            min(side, 2 * job.tile) for side in (job.m // job.fm, job.l // job.fl, job.n // job.fn)
        )
        tasks = min(2 * job.machines * job.slots, job.fm * job.fl * job.fn)
        small = replace(job, m=rows * tasks, l=inner, n=cols, fm=tasks, fl=1, fn=1)
        self.run(small, rng, bands=True, clocks=False)

    def close(self) -> None:
        self.crew.dismiss()
        self.crew = Crew(self.client)

    def _stages(self, job: Job, summed: bool, clocks: bool) -> list[Turn]:
        products = (("multiply", number) for number in range(job.fm * job.fl * job.fn))
        turns = run_stage(self.crew, products, job.slots, clocks, [])
        if not summed:
            return turns
        hosts = np.reshape([turn.host for turn in turns], (job.fm, job.fl, job.fn))
        writers = hosts.transpose(0, 2, 1).reshape(-1, job.fl).tolist()
        sums = (("add_up", number, own) for number, own in enumerate(writers))
        return turns + run_stage(self.crew, sums, job.slots, clocks, turns)

    def _check(self, job: Job, output: int, rng: np.random.Generator) -> None:
        """C·v against A·(B·v). Every copy of a tile counts, so a missing one shows too."""

        def times(matrix: int, vector: Any) -> Any:
            return sum(self.crew.ask("times", matrix, vector)) / min(job.replication, job.machines)

        vector = rng.uniform(1, 2, job.n)
        expected = times(LEFT, times(RIGHT, vector))
        if not np.allclose(times(output, vector), expected, rtol=TOLERANCE, atol=0):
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
        rooms = local_rooms(workers, threads)
        for job in jobs:
            choose_workers(job, rooms, sum_stage)
    with local_cluster(workers, threads) if scheduler is None else connect(scheduler) as client:
        engine = Engine(client)
        try:
            for job in jobs:
                choose_workers(job, engine.rooms, sum_stage)
            yield engine
        finally:
            engine.close()


def count_workers(scheduler: str) -> int:
    with connect(scheduler) as client:
        return len(list(alive(client)))


class TraceRecorder:
    def __init__(self, engine: Engine, log: TraceLog, rng: np.random.Generator):
        self.engine, self.log, self.rng = engine, log, rng
        self._origin = time.monotonic() - log.elapsed

    @property
    def elapsed(self) -> float:
        """The seconds spent on this trace, earlier sittings included."""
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
    engine: Engine, job: Job, rng: np.random.Generator, noun: str, **how: bool
) -> Timing | None:
    """The timing, or None with a warning if the cluster has lost a worker that it needs."""
    engine.refresh()
    try:
        engine.workers_for(job, how.get("sum_stage", True))
    except InputError as error:
        warn(f"A {noun} was skipped, since the cluster has shrunk. {error}")
        return None
    try:
        return engine.run(job, rng, **how)
    except WorkerLost as lost:
        warn(
            f"The worker at {lost} died, so a {noun} with machines={job.machines} "
            f"slots={job.slots} was dropped. The finished {noun}s are kept."
        )
        return None
