"""A simulated cluster with known parameters, run event by event."""

import heapq
import itertools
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


@dataclass(frozen=True, kw_only=True)
class SimulatedCluster:
    """Simulated traces and job times, from true parameters that you choose.

    `rate`, `shape` and `contention` change the defaults of the parts that they name.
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

    def __post_init__(self) -> None:
        for name in ("rate", "shape", "contention"):
            if unknown := getattr(self, name).keys() - set(PARTS):
                raise InputError(
                    f"{name}: found {min(unknown)!r}, expected one of {', '.join(PARTS)}."
                )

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
        return rng.random(reads) < share * (1 - self.miss)

    def _event_noise(self, parts: np.ndarray, rng: np.random.Generator) -> Floats:
        """Factors with mean 1 for the events of one task."""
        shape = _by_part(SHAPE, self.shape)[parts]
        return np.asarray(rng.gamma(shape) / shape)

    def _task(
        self,
        job: Job,
        stage: Stage,
        shape: int,
        log_rates: Floats,
        density_factors: Floats,
        rng: np.random.Generator,
    ) -> Iterator[tuple[int, int, float, float]]:
        """A task's events in order: part, streamed, bytes, and seconds at no load.

        `density_factors` multiply the density of its rows of tiles.
        """
        sizes = _tile_sizes(job, stage, shape, density_factors)
        (loaded, streamed, written), size = map(len, sizes), np.concatenate(sizes)
        reads = loaded + streamed
        local = self._localities(min(1, job.replication / job.machines), reads, rng)
        write = Part.write if job.machines > 1 else Part.lone_write
        parts = np.concatenate(
            [np.where(local, 0, 1), [Part.init, Part.compute], [write] * written]
        ).astype(int)
        volume = np.insert(size, reads, [1, stage.multiply_adds[shape] * density_factors.mean()])
        is_streamed = np.repeat([0, job.stream, 0], [loaded, streamed, 2 + written])
        seconds = volume * np.exp(log_rates[is_streamed, parts]) * self._event_noise(parts, rng)
        return zip(
            parts.tolist(), is_streamed.tolist(), volume.tolist(), seconds.tolist(), strict=True
        )

    def _run(
        self, job: Job, stage: Stage, noise: Floats, rng: np.random.Generator
    ) -> list[dict[str, Any]]:
        """Each free slot takes the next task, and the load as an event begins sets its speed."""
        log_rates = [
            noise + self._log_rates(
                {name: getattr(job, name) for name in (*CLUSTER, "tile", *sparsity.SPARSITY)}
                | dict(zip(BLOCK, block, strict=True))
                | {name: values[i] for name, values in stage.volumes.items()}
            )
            for i, block in enumerate(stage.blocks)
        ]  # fmt: skip
        contention = _by_part(CONTENTION, self.contention).tolist()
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
        slots = range(job.machines * job.slots)
        running = [(0.0, slot, 0.0, *task) for slot, task in zip(slots, waiting, strict=False)]
        rows: list[dict[str, Any]] = []
        while running:
            now, slot, began, task, events = running[0]
            row: dict[str, Any] = {"task": task, "host": slot % job.machines}
            if event := next(events, None):
                part, streamed, volume, seconds = event
                seconds *= 1 + contention[part] * (len(running) - 1) / job.machines
                heapq.heapreplace(running, (now + seconds, slot, began, task, events))
                row |= {"phase": PHASE_OF[part], "seconds": seconds, "start": now}
                if part < Part.compute:
                    row |= {"bytes": volume}
                if part <= Part.remote_read:
                    row |= {"streamed": streamed, "local": 1 - part}
                if part != Part.init:  # a trace has no row for it
                    rows.append(row)
                continue
            rows.append(row | {"phase": "task", "seconds": now - began, "start": began})
            heapq.heappop(running)
            if following := next(waiting, None):
                heapq.heappush(running, (now, slot, now, *following))
        return rows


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
