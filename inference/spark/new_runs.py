"""Draws of a new run of a Spark application, scheduled on any cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.job_graph import JobGraph
from forerun.data.spark.log import slots_in
from forerun.data.spark.reader import Application
from forerun.inference.fits.draws import select
from forerun.inference.forecasts import run_name
from forerun.inference.parallel import batches
from forerun.inference.seeds import stream
from forerun.inference.simulate import Durations, Machines, simulate
from forerun.inference.spark.posterior import by_draw, expected, parameters, stored_application
from forerun.models.spark.process import (
    FAILURE_SHAPE,
    FREEDOM,
    WARM_UP_NOISE,
    Parameters,
    crowded,
    load,
    repeat,
)

# What holds the powers of slots and of input to their defaults. When both changed between logs,
# the input gets the credit.
FIRMNESS = np.array([0.005, 0.002])


@dataclass(frozen=True)
class Growth:
    """For each stage, the powers to which its tasks and its data follow slots and input."""

    tasks: Floats  # stage × 2
    data: Floats  # of the input alone

    @classmethod
    def of(cls, app: Application) -> "Growth":
        """Until logs show otherwise, a scan gets more tasks and any other stage longer ones."""
        first = app.cells[: len(app.stages)]
        scans = (first["tasks"] > 1) & (first["input"] > first["volume"] / 2)
        tasks, data = np.outer(scans, [0.0, 1.0]), np.ones(len(first))
        if len(app.runs) == 1:
            return cls(tasks, data)
        x = np.log(np.column_stack([slots_of(app.runs), app.runs["input_scale"]]))
        for stage, (_, own) in enumerate(app.cells.groupby("stage")):
            tasks[stage] = _powers(x[own["run"]], own["tasks"], tasks[stage])
            if own["volume"].all():
                data[stage] = _powers(x[own["run"]], own["volume"], np.array([0.0, 1.0]))[1]
        return cls(tasks.clip(0, 1), data.clip(0, 2))

    def apply(self, tasks: Ints, slots: Floats, scale: Floats) -> tuple[Ints, Floats]:
        """The stages' tasks, and the log change in each one's data, for these two ratios."""
        grown = np.maximum(
            np.rint(tasks * slots ** self.tasks[:, 0] * scale ** self.tasks[:, 1]), 1
        )
        return grown.astype(np.int64), self.data * np.log(scale) - np.log(grown / tasks)


def slots_of(clusters: pd.DataFrame) -> Floats:
    each = slots_in(clusters["cores"], clusters["task_cores"])
    return np.asarray(clusters["executors"] * each, float)


def _powers(x: Floats, values: "pd.Series[float]", default: Floats) -> Floats:
    x, y = x - x.mean(axis=0), np.log(values.to_numpy(float))
    return default + np.linalg.solve(x.T @ x + np.diag(FIRMNESS), x.T @ (y - x @ default))


# A generator for each name. Each array has its own, so that fewer draws are the first of more.
type Noise = Callable[[str], np.random.Generator]

MOST_RETRIES = 3  # Spark gives up on the fourth failure
# The exponential of a Student t has no mean, so noise is cut off at this many scales.
FARTHEST = 3.0


@dataclass(frozen=True)
class Template:
    """One log's cell for each stage, or the first log's where it has none, and their tasks."""

    run: int
    cells: pd.DataFrame
    tasks: pd.DataFrame

    @classmethod
    def of(cls, app: Application, run: int) -> "Template":
        cells = app.cells[app.cells["run"].isin([0, run])]
        cells = cells.drop_duplicates("stage", keep="last").sort_values("stage")
        return cls(run, cells, app.tasks.set_index("cell").loc[cells.index].reset_index())


def new_tasks(
    p: Parameters, app: Application, template: Template, noise: Noise
) -> tuple[Floats, Floats]:
    """Each task's work and warm-up, given how it differed from its stage in the log."""
    tasks = template.tasks
    work, warm_up, residual, spread = expected(p, app, tasks)
    kept, scale = repeat(residual, spread, p.jitter)
    factor = np.exp(kept)
    # A first-wave task that was slow had more work. One that was quick was so in both parts.
    paid = warm_up * tasks["first"].to_numpy() * (factor - 1)
    work, warm_up = work * factor + np.maximum(paid, 0), warm_up + np.minimum(paid, 0)

    share = app.stages["remote"].to_numpy().repeat(template.cells["tasks"])
    if (mixed := (share > 0) & (share < 1)).any():
        remote = noise("places").random((len(work), mixed.sum())) < share[mixed]
        work[:, mixed] *= np.exp(p.locality * (remote - tasks["remote"].to_numpy()[mixed]))
    luck = noise("tasks").standard_t(FREEDOM + 1, work.shape).clip(-FARTHEST, FARTHEST)
    jitter = np.exp(scale * luck)
    work *= jitter
    _add_failures(p, app, template, work, noise)
    return work, warm_up * jitter


def _add_failures(
    p: Parameters, app: Application, template: Template, work: Floats, noise: Noise
) -> None:
    """A failed attempt loses as much time as in the logs, or else half a task."""
    seen = app.cells.groupby("stage")[["tasks", "failures", "lost"]].sum()
    tasks, failures, lost = seen.to_numpy().T
    exposure = FAILURE_SHAPE / p.failure_rate + tasks
    rate = noise("failure rates").gamma(FAILURE_SHAPE + failures, 1 / exposure)
    stage = np.arange(len(seen)).repeat(template.cells["tasks"])
    chance, luck = (rate / (1 + rate))[:, stage], noise("failures").random(work.shape)
    draw, task = np.nonzero(luck < chance)
    count = np.minimum(np.log(luck[draw, task]) // np.log(chance[draw, task]), MOST_RETRIES)
    # The work is at no load, and the losses were not.
    usual = np.exp(-p.stage_slowdown * load(template.cells["slots"].to_numpy(), p.knee))
    each = (usual * lost / np.maximum(failures, 1))[draw, stage[task]]
    work[draw, task] += count * np.where(each > 0, each, work[draw, task] / 2)


MOST_STAGE_NOISE = 0.5


class Effects(NamedTuple):
    """Logs of factors, as draw × stage or draw × 1, before the cluster has its say."""

    stage: Floats
    warm_up: Floats  # on top of its stage's, and over the template's
    driver: Floats


def new_effects(
    p: Parameters,
    run_ratio: Floats,
    crowding: Floats,
    app: Application,
    template: Template,
    noise: Noise,
) -> Effects:
    cells, runs = app.cells, app.runs
    stage, draws = cells["stage"].to_numpy(), len(p.level)
    count = np.bincount(stage)
    # A new run differs from the mean of those seen by its own noise, and by that mean's error.
    reach = np.sqrt(1 + 1 / count)

    slowed = p.stage_slowdown[:, stage] * load(cells["slots"].to_numpy(), p.knee)
    seen = p.offset - slowed - p.run_effect[:, cells["run"]]
    mean = _mean_by_stage(seen, stage)
    squares = count * _mean_by_stage((seen - mean[:, stage]) ** 2, stage)
    usual = p.stage_noise * app.stages["frailty"].to_numpy()
    sd = reach * np.sqrt((FREEDOM * usual**2 + squares) / (FREEDOM + count - 1))
    mean += np.minimum(sd, MOST_STAGE_NOISE) * normal(noise("stages"), *mean.shape)
    mean += p.stage_noise * run_ratio * normal(noise("run"), draws, 1)

    alone = p.warm_up_offset - crowded(runs["cores"].to_numpy()[cells["run"]], crowding)
    warm_up = _mean_by_stage(alone, stage) - p.warm_up_offset[:, template.cells.index]
    warm_up += WARM_UP_NOISE * reach * normal(noise("warm-ups"), *mean.shape)

    driver = p.driver_noise * np.sqrt(1 + 1 / len(runs)) * normal(noise("driver"), draws, 1)
    return Effects(
        mean, warm_up, driver + runs["log_driver"].mean() - runs["log_driver"][template.run]
    )


def normal(rng: np.random.Generator, *shape: int) -> Floats:
    return rng.standard_normal(shape).clip(-FARTHEST, FARTHEST)


def _mean_by_stage(by_cell: Floats, stage: Ints) -> Floats:
    order, count = np.argsort(stage, kind="stable"), np.bincount(stage)
    return np.asarray(np.add.reduceat(by_cell[:, order], count.cumsum() - count, axis=1) / count)


MAX_DRAWS, MIN_DRAWS = 2_000, 200
DRAWN_TASKS = 20_000_000  # over all draws, so a large application gets fewer
BATCH_TASKS, MIN_BATCH_DRAWS = 500_000, 8
# The sd of log task time for each factor of e by which an executor's cores are unlike any log's.
CORES_MISFIT = 0.04


class Cluster(NamedTuple):
    slots: int
    cores: float
    input_scale: float


class StageTerms(NamedTuple):
    """The fields of `Durations` that are draw × stage."""

    factor: Floats
    warm_up_factor: Floats
    delay: Floats
    lag: Floats


class Timeline(NamedTuple):
    """Seconds since the application started, as draw × stage, and for its `end` by draw."""

    start: Floats
    finish: Floats
    end: Floats


@dataclass(frozen=True)
class Batch:
    """Some draws of a new run, as far as they do not depend on the cluster."""

    draws: Ints
    template: Template
    p: Parameters
    work: Floats  # draw × task, as is the next
    warm_up: Floats
    effects: Effects
    misfit: Floats  # draw × 1


class NewRuns:
    """Draws take the logs in turn as their template. All clusters share a draw's noise."""

    def __init__(self, trace: xr.DataTree, seed: int):
        self.app, self.seed = stored_application(trace), seed
        posterior = trace["posterior"].to_dataset()
        p, tasks = parameters(posterior), self.app.cells.groupby("run")["tasks"]
        affordable = np.clip(DRAWN_TASKS // tasks.sum().max(), MIN_DRAWS, MAX_DRAWS)
        self.order = stream(seed, "order").permutation(len(p.level))[:affordable]
        self.p, self.size = select(p, self.order), len(self.order)
        self.run_ratio, self.crowding = (
            by_draw(posterior[name])[self.order] for name in ("run_ratio", "crowding")
        )
        self._measured = self.app.cells.groupby("stage")["slots"].agg(["min", "max"]).to_numpy().T
        self.growth = Growth.of(self.app)
        self.templates = [Template.of(self.app, run) for run in self.app.runs.index]
        self._edges = self.app.edges[["before", "stage"]].to_numpy(np.int64)
        # An edge may only say that one job ended before the next began. The later stage is taken
        # to read the earlier one's output if it read any shuffle data.
        cells = self.app.cells
        shuffles = (cells["volume"] > cells["input"]).groupby(cells["stage"]).any().to_numpy()
        self._reads = shuffles[self._edges[:, 1]]

    def graph(self, task_counts: Ints) -> JobGraph:
        return JobGraph(task_counts, self._edges, self._reads)

    def batches(self, count: int) -> Iterator[tuple[Template, Ints]]:
        for template in self.templates:
            draws = np.arange(template.run, count, len(self.templates))
            yield from ((template, draws[own]) for own in _batches(len(draws), len(template.tasks)))

    def draw(self, template: Template, draws: Ints, run: int = 0) -> Batch:
        def noise(name: str) -> np.random.Generator:
            return stream(self.seed, name, int(draws[0]), *run_name(run))

        p = select(self.p, draws)
        effects = new_effects(
            p, self.run_ratio[draws], self.crowding[draws], self.app, template, noise
        )
        misfit = normal(stream(self.seed, "misfit", int(draws[0])), len(draws), 1)
        return Batch(draws, template, p, *new_tasks(p, self.app, template, noise), effects, misfit)

    def task_counts(self, template: Template, cluster: Cluster) -> tuple[Ints, Floats]:
        """Each stage's tasks, and the log change in the data that one reads."""
        runs, cells = self.app.runs, template.cells
        slots, scale = (
            own[cells["run"]] for own in (slots_of(runs), runs["input_scale"].to_numpy())
        )
        return self.growth.apply(
            cells["tasks"].to_numpy(), cluster.slots / slots, cluster.input_scale / scale
        )

    def by_stage(self, batch: Batch, cluster: Cluster, size: Floats) -> StageTerms:
        p, unlike = batch.p, np.abs(np.log(cluster.cores / self.app.runs["cores"])).min()
        effect = batch.effects.stage + self._slowdown(p, cluster.slots)
        effect += CORES_MISFIT * unlike * batch.misfit
        delay = np.exp(batch.effects.driver) * batch.template.cells["delay"].to_numpy()
        warmed = effect + batch.effects.warm_up + crowded(cluster.cores, self.crowding[batch.draws])
        wait = np.broadcast_to(batch.template.cells["wait"].to_numpy(), delay.shape)
        return StageTerms(np.exp(effect + p.stage_growth * size), np.exp(warmed), delay, wait)

    def schedule(
        self, batch: Batch, cluster: Cluster, machines: Machines | None = None
    ) -> Timeline:
        """`machines` says where the cluster's slots are, if any of them can be lost."""
        had = batch.template.cells["tasks"].to_numpy()
        counts, size = self.task_counts(batch.template, cluster)
        graph, machines = self.graph(counts), machines or Machines.of_slots(cluster.slots)
        durations = Durations(batch.work, batch.warm_up, *self.by_stage(batch, cluster, size))
        like = slice(None) if (counts == had).all() else _stretched(had, counts)
        start, finish = np.full((2, len(batch.draws), len(counts)), np.inf)
        for rows in _batches(len(batch.draws), int(counts.sum())):
            part = durations.of_draws(rows)._replace(
                seconds=batch.work[rows, like], warm_up=batch.warm_up[rows, like]
            )
            found = simulate(graph, machines.of_draws(batch.draws[rows]), part)
            start[rows], finish[rows] = found.start, found.finish
            if np.isinf(found.finish[-1, 0]):  # given up, which takes long to find out again
                break
        return Timeline(start, finish, finish.max(axis=1) + self.tail(batch))

    def schedules(self, cluster: Cluster, count: int) -> Timeline:
        """Up to this many new runs on one cluster."""
        jobs = self.batches(min(count, self.size))
        parts = [self.schedule(self.draw(*job), cluster) for job in jobs]
        return Timeline(*(np.concatenate(times) for times in zip(*parts, strict=True)))

    def tail(self, batch: Batch) -> Floats:
        return np.asarray(
            np.exp(batch.effects.driver[:, 0]) * self.app.runs["tail"][batch.template.run]
        )

    def _slowdown(self, p: Parameters, slots: int) -> Floats:
        """Beyond the logs, tasks change at most as the slots do: as if all queued for one thing."""
        near = np.clip(slots, *self._measured)
        there, most = p.stage_slowdown * load(near, p.knee), np.abs(np.log(slots / near))
        change = p.stage_slowdown * load(slots, p.knee) - there
        return np.asarray(there + change.clip(-most, most))


def _batches(draws: int, tasks: int) -> list[slice]:
    return batches(draws, max(MIN_BATCH_DRAWS, BATCH_TASKS // tasks))


def _stretched(had: Ints, counts: Ints) -> Ints:
    """For each of a stage's new number of tasks, the task at the same place among the old."""
    place = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    within = (place + 0.5) * (had / counts).repeat(counts)
    return np.asarray((had.cumsum() - had).repeat(counts) + within.astype(np.int64))
