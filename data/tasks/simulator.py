"""A simulated cluster with known parameters, run event by event."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import InputError
from forerun.data.tables import Source, read_table
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job, Stage, read_jobs
from forerun.data.tasks.load import copies_sent
from forerun.data.tasks.noise import STALL_SHAPE, EventNoise
from forerun.data.tasks.parts import PARTS, Part
from forerun.data.tasks.reader import BLOCK, CLUSTER, SETTINGS, SIZES

RATE = {
    "local_read": 1e-9,
    "remote_read": 3e-8,
    "write": 4e-8,
    "lone_write": 1e-9,
    "compute": 2e-10,
    "init": 0.02,
}
SHAPE = {"local_read": 6, "remote_read": 5, "write": 6, "lone_write": 6, "compute": 40, "init": 8}
CONTENTION = {
    "local_read": 0.1,
    "remote_read": 1,
    "write": 1.5,
    "lone_write": 0.1,
    "compute": 0.1,
    "init": 0.3,
}
STALL, STALL_DELAY = dict.fromkeys(PARTS, 0.0), dict.fromkeys(PARTS, 3.0)
BLOCK_SHAPES = [
    (2, 2, 2),
    (2, 3, 6),
    (3, 9, 3),
    (6, 2, 3),
    (1, 6, 3),
    (3, 3, 3),
    (6, 1, 2),
]  # in tiles
WAVES = 3
FEATURES = 500
PHASE_OF = ("read", "read", "write", "write", "compute", "task")

type Event = tuple[int, int, float, float]  # part, streamed, volume, and seconds at no load


@dataclass(frozen=True, kw_only=True)
class SimulatedCluster:
    """Simulated traces and job times, from true parameters that you choose.

    `rate`, `shape`, `contention`, `stall` and `stall_delay` change the defaults of the parts that
    they name. `TaskPriors` says what these, `core_sharing` and `colocation` mean.
    `rate` is for no load, and for writes it holds at the knot. The slopes are those of the log
    write rate in log machines, on each side of the knot. Compute's log rate also varies
    as one draw from a GP with this `r` and `amplitude`, which `surface_seed` picks.
    """

    replication: int = 3
    tile: int = 256
    rate: Mapping[str, float] = field(default_factory=dict)
    shape: Mapping[str, float] = field(default_factory=dict)
    contention: Mapping[str, float] = field(default_factory=dict)
    knot: int | None = None  # one more than `replication`, unless given
    write_slopes: tuple[float, float] = (0.6, 0.05)
    streamed: float = 0.2
    r: tuple[float, float, float, float] = (0.3, 0.3, 0.3, 0.3)
    amplitude: float = 0.1
    surface_seed: int = 0
    run_sd: float = 0.02
    miss: float = 0.002
    stall: Mapping[str, float] = field(default_factory=dict)
    stall_delay: Mapping[str, float] = field(default_factory=dict)
    core_sharing: float = 0.0
    colocation: float = 0.0

    def __post_init__(self) -> None:
        for name in ("rate", "shape", "contention", "stall", "stall_delay"):
            if unknown := getattr(self, name).keys() - set(PARTS):
                raise InputError(
                    f"{name}: found {min(unknown)!r}, expected one of {', '.join(PARTS)}."
                )
        chances = {"core_sharing": self.core_sharing, "colocation": self.colocation}
        for name, value in (chances | {f"stall, {k}": v for k, v in self.stall.items()}).items():
            if not 0 <= value <= 1:
                raise InputError(f"{name}: found {value!r}, expected a number from 0 to 1.")

    def design(self, runs: int = 28) -> pd.DataFrame:
        """Settings for this many benchmark runs, spread over 1–8 machines and 1–2 slots."""
        machines = itertools.cycle([8, 2, 4, 6, 3, 5, 1])
        rows = [
            (
                next(machines),
                1 + run % 2,
                self.replication,
                self.tile,
                *np.multiply(BLOCK_SHAPES[(run + run // 7) % 7], self.tile),
            )
            for run in range(runs)
        ]
        return pd.DataFrame(rows, columns=list(SIZES))

    def trace(self, design: pd.DataFrame | None = None, *, seed: int | None = None) -> pd.DataFrame:
        """A trace with three waves of tasks for each row of the design."""
        rng, tables = np.random.default_rng(seed), []
        design = self.design() if design is None else design
        defaults = {"replication": self.replication, "tile": self.tile, **sparsity.DENSE}
        listed = design.assign(**{name: defaults[name] for name in defaults if name not in design})
        for run, settings in enumerate(listed[list(SETTINGS)].to_dict("records"), start=1):
            tasks = WAVES * settings["machines"] * settings["slots"]
            job = Job(
                settings["rows"] * tasks, settings["inner"], settings["cols"], tasks, 1, 1,
                settings["machines"], settings["slots"], settings["replication"], settings["tile"],
                1, settings["density"], settings["right_density"], settings["skew"],
            )  # fmt: skip
            events = pd.DataFrame(self._run(job, job.products(), self._run_noise(rng), rng))
            tables.append(pd.DataFrame({"run": run, **settings, **events}))
        left_out = [name for name in sparsity.SPARSITY if name not in design]
        return pd.concat(tables, ignore_index=True).drop(columns=left_out)

    def time_jobs(self, jobs: Source, *, sum_stage: bool = True, seed: int | None = None) -> Floats:
        """The seconds that one run of each job takes."""
        rng, table = np.random.default_rng(seed), read_table(jobs)
        defaults = {k: np.full(len(table.frame), getattr(self, k)) for k in ("replication", "tile")}
        seconds = []
        for values in read_jobs(table, defaults).to_dict("records"):
            job, noise = Job(**values), self._run_noise(rng)  # type: ignore[arg-type]
            runs = (self._run(job, stage, noise, rng) for stage in job.stages(sum_stage))
            seconds.append(
                sum(
                    max(e["start"] + e["seconds"] for e in run if e["phase"] == "task")
                    for run in runs
                )
            )
        return np.array(seconds)

    def _log_rates(self, settings: Mapping[str, float]) -> Floats:
        """Each part's log rate at no load, when not streamed (row 0) and when streamed."""
        log_rate = np.log(_by_part(RATE, self.rate))
        past_knot = np.log(settings["machines"] / (self.knot or self.replication + 1))
        log_rate[Part.write] += past_knot * self.write_slopes[int(past_knot > 0)]
        frequencies, phases = self._fourier_features
        inputs = np.log([settings[name] for name in (*BLOCK, "slots")])
        log_rate[Part.compute] += (
            self.amplitude * np.cos(frequencies @ inputs + phases).sum() / np.sqrt(len(phases) / 2)
        )
        return np.stack([log_rate, log_rate + self.streamed])

    @cached_property
    def _fourier_features(self) -> tuple[Floats, Floats]:
        """Random Fourier features, whose sum is a draw from the GP."""
        rng = np.random.default_rng(self.surface_seed)
        frequencies = rng.normal(0, np.sqrt(2 * np.array(self.r)), (FEATURES, len(self.r)))
        return frequencies, rng.uniform(0, 2 * np.pi, FEATURES)

    def _run_noise(self, rng: np.random.Generator) -> Floats:
        return rng.normal(0, self.run_sd, len(Part))

    def _localities(self, share: float, reads: int, rng: np.random.Generator) -> Bools:
        """Tiles that are stored together are read one after another, and share a locality."""
        group = np.cumsum(rng.random(reads) >= self.colocation)
        return np.asarray(rng.random(reads + 1)[group] < share * (1 - self.miss))

    def _event_noise(self, parts: np.ndarray, rng: np.random.Generator) -> Floats:
        """Factors with mean 1 for the events of one task."""
        return EventNoise(*self._noise_by_part[:, parts]).draw(parts.shape, rng)

    @cached_property
    def _noise_by_part(self) -> Floats:
        stalls = _by_part(STALL, self.stall), _by_part(STALL_DELAY, self.stall_delay)
        return np.array([_by_part(SHAPE, self.shape), *stalls, STALL_SHAPE])

    def _task(
        self,
        job: Job,
        stage: Stage,
        shape: int,
        log_rates: Floats,
        density_factors: Floats,
        rng: np.random.Generator,
    ) -> Iterator[Event]:
        """A task's events in order.

        Its compute comes in equal pieces, one after each streamed read, or else after the last
        read. `density_factors` multiply the density of its rows of tiles.
        """
        sizes = _tile_sizes(job, stage, shape, density_factors)
        (loaded, streamed, written), size = map(len, sizes), np.concatenate(sizes)
        reads = loaded + streamed
        local = self._localities(min(1, job.replication / job.machines), reads, rng)
        write = Part.write if job.machines > 1 else Part.lone_write
        parts = np.concatenate(
            [[Part.init], np.where(local, 0, 1), [Part.compute], [write] * written]
        ).astype(int)
        work = stage.multiply_adds[shape] * density_factors.mean()
        volume = np.insert(size, [0, reads], [1, work])
        is_streamed = np.repeat([0, job.stream, 0], [1 + loaded, streamed, 1 + written])
        seconds = volume * np.exp(log_rates[is_streamed, parts]) * self._event_noise(parts, rng)
        events = zip(
            parts.tolist(), is_streamed.tolist(), volume.tolist(), seconds.tolist(), strict=True
        )
        pieces = job.stream * streamed
        for event in events:
            if event[0] != Part.compute or not pieces:
                yield event
            if event[1]:
                yield Part.compute, 0, work / pieces, float(seconds[1 + reads]) / pieces

    def _run(
        self, job: Job, stage: Stage, noise: Floats, rng: np.random.Generator
    ) -> list[dict[str, Any]]:
        """Each free slot takes the next task, and an event's speed follows its load."""
        log_rates = [
            noise + self._log_rates(
                {name: getattr(job, name) for name in (*CLUSTER, "tile", *sparsity.SPARSITY)}
                | dict(zip(BLOCK, block, strict=True))
                | {name: values[i] for name, values in stage.volumes.items()}
            )
            for i, block in enumerate(stage.blocks)
        ]  # fmt: skip
        rows_in_band = int(np.ceil(stage.blocks[:, 0].max() / job.tile))
        density_factors = np.ones((job.fm, rows_in_band))
        if stage.skew:
            drawn = sparsity.skew_factors(stage.skew, (density_factors.size,), rng)
            density_factors = drawn.reshape(job.fm, -1)
        in_band = len(stage.shape_of_task) // job.fm
        waiting = (
            (task, self._task(job, stage, s, log_rates[s], density_factors[task // in_band], rng))
            for task, s in enumerate(stage.shape_of_task)
        )
        delay = _by_part(CONTENTION, self.contention) / job.machines
        delay[[Part.write, Part.lone_write]] *= copies_sent(vars(job))
        delay[Part.compute] *= job.machines**self.core_sharing
        running = SharedResources(delay.tolist())
        rows: list[dict[str, Any]] = []
        computed: dict[int, float] = defaultdict(float)

        def start(slot: int, began: float, task: int, events: Iterator[Event]) -> None:
            """The task's next event, or else the next task's first."""
            if event := next(events, None):
                running.add(event[0], event[3], (slot, began, task, events, event, running.now))
                return
            row = {"task": task, "host": slot % job.machines}
            rows.append(row | {"phase": "compute", "seconds": computed.pop(task)})
            rows.append(row | {"phase": "task", "seconds": running.now - began, "start": began})
            if following := next(waiting, None):
                start(slot, running.now, *following)

        for slot, first in zip(range(job.machines * job.slots), waiting, strict=False):
            start(slot, 0.0, *first)
        while running:
            slot, began, task, events, (part, streamed, volume, _), since = running.finish_next()
            if part == Part.compute:
                computed[task] += running.now - since
            elif part != Part.init:  # a trace has no row for it
                row = {"task": task, "host": slot % job.machines, "phase": PHASE_OF[part]}
                row |= {"seconds": running.now - since, "start": since, "bytes": volume}
                if part <= Part.remote_read:
                    row |= {"streamed": streamed, "local": 1 - part}
                rows.append(row)
            start(slot, began, task, events)
        return rows


class SharedResources:
    """The events under way, which slow one another down as `load.py` describes.

    All the events of a part advance at one speed. So each part has a clock that counts the work
    done, and a heap of the readings at which its events will end.
    """

    def __init__(self, delay: list[float]):
        self.delay = delay  # each part's relative slow-down for one other user
        self.now = 0.0
        self.clocks = [0.0] * len(Part)
        self.heaps: list[list[tuple[float, Any]]] = [[] for _ in Part]

    def __bool__(self) -> bool:
        return any(self.heaps)

    def add(self, part: int, work: float, event: Any) -> None:
        heapq.heappush(self.heaps[part], (self.clocks[part] + work, event))

    def finish_next(self) -> Any:
        """Advance to the end of the next event, and return it."""
        *moving, computing, starting = map(len, self.heaps)
        on_links, on_cores = sum(moving), computing + starting
        users = [on_links] * len(moving) + [on_cores, on_links + on_cores]
        slowdown = {
            part: 1 + self.delay[part] * (users[part] - 1)
            for part, heap in enumerate(self.heaps)
            if heap
        }
        wait, first = min(
            ((self.heaps[part][0][0] - self.clocks[part]) * factor, part)
            for part, factor in slowdown.items()
        )
        self.now += wait
        for part, factor in slowdown.items():
            self.clocks[part] += wait / factor
        return heapq.heappop(self.heaps[first])[1]


def _tile_sizes(job: Job, stage: Stage, shape: int, density_factors: Floats) -> list[Floats]:
    """The bytes of each of a task's left, right and written tiles."""
    operands = (stage.left, stage.right, stage.written)
    each = [operand.size[[shape]] for operand in operands]
    if stage.skew:
        density = np.minimum(job.density * density_factors, sparsity.MAX_SPARSE_DENSITY)
        output = sparsity.product_density(stage.blocks[shape, 1], density, job.right_density)
        each[0], each[2] = (
            sparsity.tile_bytes(job.tile, density),
            sparsity.tile_bytes(job.tile, output),
        )
    tiles = [operand.tiles[shape] for operand in operands]
    return [
        np.resize(size, int(np.ceil(n))) * n / max(np.ceil(n), 1)
        for size, n in zip(each, tiles, strict=True)
    ]


def _by_part(defaults: Mapping[str, float], changes: Mapping[str, float]) -> Floats:
    return np.array([changes.get(part, defaults[part]) for part in PARTS], dtype=float)
