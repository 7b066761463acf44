"""From the times of tasks, through the scheduler, to the time of a job.

A `TaskSource`, which is the task model or the thesis's, gives each stage's task times with every
slot busy. The scheduler runs them, and `IdleSlotSpeedup` shortens the end of the stage, when slots
are idle. `TaskForecaster` does this for a table of jobs, and lists the jobs that the planner tries.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.data.job_graph import JobGraph
from forerun.data.quantities import MEGABYTE
from forerun.data.tables import Table
from forerun.data.tasks.jobs import (
    REQUIRED,
    SIDES,
    SPLITS,
    Job,
    Stage,
    dask_chunks,
    read_jobs,
    slot_bytes,
    splits,
)
from forerun.data.tasks.reader import BLOCK, CLUSTER, shown_settings
from forerun.data.tasks.sparsity import DENSE, SPARSITY
from forerun.inference.forecasts import outside_range, run_name
from forerun.inference.parallel import batches, in_threads
from forerun.inference.seeds import stream
from forerun.inference.simulate import Durations, Machines, simulate
from forerun.inference.tasks.idle_slots import IdleSlotSpeedup

# Task times are computed in batches of about this many values, counted as draws × task shapes.
BATCH_VALUES = 30_000
TASKS_PER_VALUE = 100  # this many tasks take as much memory as one such value
BATCH_TASKS = 250_000
MIN_BATCH_DRAWS = 4  # since the scheduler advances several at once
DEFAULTED = ("replication", "tile", *SPARSITY)
# A very large job gets fewer draws, so that simulating it stays a matter of seconds.
MAX_TASK_DRAWS = 200_000_000
MIN_DRAWS = 200
# The grid of splits is coarsened, by these steps, until the search has about this many plans.
SPLIT_STEPS = (1.1, 1.2, 1.4, 1.7, 2, 3)
TARGET_PLANS = 8_000
MAX_CLUSTERS = 2_000
MAX_SEARCHED_TASKS = 300_000_000


class StageTimes(Protocol):
    """The distribution of a stage's task times, for each posterior draw."""

    @property
    def speedup(self) -> IdleSlotSpeedup:
        """How idle slots speed up the last task."""

    def draw(self, draws: slice, stage: Stage, rng: np.random.Generator) -> Floats:
        """Seconds with every slot busy, as draw × task."""


class TaskSource(Protocol):
    """All that a job's forecast asks of one machine type's model."""

    @property
    def size(self) -> int:
        """The number of posterior draws."""

    @property
    def runs(self) -> pd.DataFrame:
        """The settings that were measured."""

    def task_times(
        self, work: Sequence[tuple[Job, Stage]], count: int, run: int = 0
    ) -> Sequence[StageTimes]:
        """For each stage, under the first `count` posterior draws and this run's noise."""


class TimedStage(NamedTuple):
    """A stage of the job in this `row`, ready to be scheduled."""

    row: int
    number: int  # of the stage within its job
    job: Job
    stage: Stage
    times: StageTimes

    @property
    def slots(self) -> int:
        return self.job.machines * self.job.slots

    def by_batch(self, finish: Callable[[slice], Floats]) -> Floats:
        """Call `finish` on batches of the posterior draws, and join its results."""
        size = max(MIN_BATCH_DRAWS, BATCH_TASKS // len(self.stage.shape_of_task))
        return np.concatenate(in_threads(finish, batches(len(self.times.speedup.share), size)))

    def task_seconds(self, draws: slice, seed: int, run: int = 0) -> Floats:
        """For one of those batches, as draw × task. Jobs share this noise."""
        rng = stream(seed, self.number, draws.start, *run_name(run))
        return self.times.draw(draws, self.stage, rng)

    def idle_from(self, seconds: Floats, workload: float) -> Floats:
        """When each slot falls idle, before the speed-up from idle slots is applied."""
        graph, machines = JobGraph.single_stage(seconds.shape[1]), Machines.of_slots(self.slots)
        idle_from = simulate(graph, machines, Durations(seconds), workload=workload).idle_from
        assert idle_from is not None
        return idle_from

    def stage_seconds(self, workload: float, seed: int, run: int = 0) -> Floats:
        """The time of one new run of the stage, for each posterior draw.

        `workload` is that of the whole forecast, as `simulate` takes it.
        """

        def finish(draws: slice) -> Floats:
            idle_from = self.idle_from(self.task_seconds(draws, seed, run), workload)
            return self.times.speedup.finish(draws, idle_from, self.slots)

        return self.by_batch(finish)


def timed_stages(
    source: TaskSource, jobs: Mapping[int, Job], count: int, *, sum_stage: bool, run: int = 0
) -> Iterator[TimedStage]:
    """Every stage of the jobs, in order. Task times are computed for a batch of stages at once."""
    waiting: list[tuple[int, int, Job, Stage]] = []
    held = 0
    for position, (row, job) in enumerate(jobs.items(), start=1):
        for number, stage in enumerate(job.stages(sum_stage)):
            waiting.append((row, number, job, stage))
            held += count * len(stage.blocks) + len(stage.shape_of_task) // TASKS_PER_VALUE
        if held >= BATCH_VALUES or position == len(jobs):
            work = [(job, stage) for *_, job, stage in waiting]
            times = source.task_times(work, count, run)
            yield from (TimedStage(*entry, t) for entry, t in zip(waiting, times, strict=True))
            waiting, held = [], 0


class TaskForecaster:
    """Implements `Forecaster`, given a source of task times for each machine type."""

    def __init__(self, sources: Mapping[str, TaskSource], seed: int, *, sum_stage: bool = True):
        self.sources, self.seed = sources, seed
        self.sum_stage = sum_stage
        self.size = min(source.size for source in sources.values())
        self.names: tuple[str, ...] = (*REQUIRED, "stream", *DEFAULTED)
        if "" not in sources:
            self.names += ("machine_type",)

    def settings(self, table: Table) -> pd.DataFrame:
        machine_type = self._machine_types(table)
        usual = pd.DataFrame({name: usual_settings(s.runs) for name, s in self.sources.items()})
        defaults = {name: usual.loc[name][machine_type].to_numpy(float) for name in DEFAULTED}
        return read_jobs(table, defaults).assign(machine_type=machine_type)

    def outside(self, settings: pd.DataFrame) -> pd.DataFrame:
        found = []
        for machine_type, group in settings.groupby("machine_type"):
            runs = self.sources[str(machine_type)].runs
            words = {
                name: outside_range(name, group[name], runs[name])
                for name in (*CLUSTER, "tile", *SPARSITY)
            }
            for name, side, split in zip(BLOCK, SIDES, SPLITS, strict=True):
                size = np.ceil(group[side] / group[split])
                label = f"{side}/{split}"
                words[label] = outside_range(f"the block's {name} ({label})", size, runs[name])
            found.append(pd.DataFrame(words))
        return pd.concat(found).loc[settings.index]

    def draws(self, settings: pd.DataFrame, count: int, run: int = 0) -> Floats:
        seconds = np.full((len(settings), count), np.nan)
        work = settings[[*SPLITS, "machines", "slots"]].astype(float).prod(axis="columns")
        workload = float(count * work.clip(lower=1_000).sum())
        for timed in self.stages(settings, count, run):
            stage = timed.stage_seconds(workload, self.seed, run)
            if timed.number == 0:
                seconds[timed.row, : len(stage)] = stage
            else:
                seconds[timed.row, : len(stage)] += stage
        return seconds

    def stages(self, settings: pd.DataFrame, count: int, run: int = 0) -> Iterator[TimedStage]:
        """Each job's stages, in order, with at most `count` draws."""
        tasks = settings[list(SPLITS)].prod(axis="columns").to_numpy()
        affordable = np.minimum(count, np.maximum(MIN_DRAWS, MAX_TASK_DRAWS // tasks))
        numbers = settings[[field.name for field in fields(Job)]].reset_index(drop=True)
        for (name, draws), group in numbers.groupby(
            [settings["machine_type"].to_numpy(), affordable]
        ):
            listed = {row: Job(*values) for row, *values in group.itertuples(name=None)}
            source = self.sources[str(name)]
            yield from timed_stages(
                source, listed, int(str(draws)), sum_stage=self.sum_stage, run=run
            )

    def machines(self, settings: pd.DataFrame) -> Floats:
        return settings["machines"].to_numpy(float)

    def alternatives(self, wanted: Table, memory: float | None) -> Table:
        """The jobs that complete the `wanted` settings and need at most `memory` for each slot.

        Machine types, sizes and slots default to all that were measured, and splits are enumerated.
        Loading the right block whole is searched only where a limit says whether it fits.
        """
        wanted.require(*SIDES)
        runs, table = pd.concat(source.runs for source in self.sources.values()), wanted
        measured = {
            "machine_type": [name for name in self.sources if name],
            **{name: sorted(set(runs[name])) for name in ("machines", "slots")},
        }
        for name, values in measured.items():
            if values and not table.find(name):
                rows = np.arange(len(table.frame)).repeat(len(values))
                table = table.take(rows, {name: np.resize(values, len(rows))})

        if searched := [name for name in SPLITS if not table.find(name)]:
            unsplit = table.take(np.arange(len(table.frame)), dict.fromkeys(searched, 1))
            jobs = self.settings(unsplit)
            if memory is not None and not table.find("stream"):
                searched.append("stream")
            table = _with_splits(table, jobs, searched, memory)
        jobs = self.settings(table)
        needed = slot_bytes(jobs)
        if memory is not None and needed.min() > memory:
            raise InputError(
                f"memory: no plan fits in {memory / MEGABYTE:,.6g} MB for each slot. "
                f"The smallest needs {needed.min() / MEGABYTE:,.1f} MB."
            )
        kept = np.flatnonzero(needed <= (memory or np.inf))
        _check_search_size(jobs.iloc[kept])
        return table.take(kept, {"memory_mb": np.round(needed[kept] / MEGABYTE, 1)})

    def details(self, settings: pd.DataFrame) -> pd.DataFrame:
        """The defaults that were taken, so that a plan can be run as it stands, and its chunks."""
        taken = [name for name in shown_settings(settings) if name in DEFAULTED]
        return settings[taken].reset_index(drop=True).join(dask_chunks(settings))

    def _machine_types(self, table: Table) -> list[str]:
        names = list(self.sources)
        if names == [""] or (len(names) == 1 and not table.find("machine_type")):
            return names * len(table.frame)
        if not table.find("machine_type"):
            raise InputError(
                f"{table.name}: 'machine_type' is missing. This fit has a model for each of "
                f"{', '.join(names)}."
            )
        given = table.text("machine_type")
        unknown = np.flatnonzero(~np.isin(given, names))
        if len(unknown):
            raise table.reject(unknown[0], "machine_type", f"one of {', '.join(names)}")
        return list(given)


def usual_settings(runs: pd.DataFrame) -> dict[str, Any]:
    """The defaults for a job: the commonest replication and tile, and dense operands.

    A density or skew that every run shares is the default instead.
    """
    sparsity = {
        name: runs[name].iloc[0] if runs[name].nunique() == 1 else DENSE[name] for name in SPARSITY
    }
    return {name: runs[name].mode()[0] for name in ("replication", "tile")} | sparsity


def _with_splits(
    table: Table, jobs: pd.DataFrame, searched: list[str], memory: float | None
) -> Table:
    """The table with each row repeated for every split to try."""
    if len(jobs) > MAX_CLUSTERS:
        raise InputError(
            f"Splits can be enumerated for {MAX_CLUSTERS:,} clusters at most, and there are "
            f"{len(jobs):,}. Give fewer values, or fix fm, fl and fn."
        )
    listed = [{str(k): v for k, v in job.items()} for job in jobs.to_dict("records")]
    for step in SPLIT_STEPS:
        found = [splits(job, searched, memory, step) for job in listed]
        counts = [len(grid[searched[0]]) for grid in found]
        if sum(counts) <= TARGET_PLANS:
            break
    columns = {name: np.concatenate([grid[name] for grid in found]) for name in searched}
    return table.take(np.arange(len(jobs)).repeat(counts), columns)


def _check_search_size(jobs: pd.DataFrame) -> None:
    tasks = jobs[list(SPLITS)].prod(axis="columns").sum()
    if tasks > MAX_SEARCHED_TASKS:
        raise InputError(
            f"The search's {len(jobs):,} plans have {tasks:,} tasks in all, over the limit of "
            f"{MAX_SEARCHED_TASKS:,}. Fix more settings, or give fewer values."
        )
