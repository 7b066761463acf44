"""Draws of a new run, scheduled on any cluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.job_graph import JobGraph
from forerun.inference.fits.draws import select
from forerun.inference.forecasts import run_name
from forerun.inference.parallel import batches
from forerun.inference.seeds import stream
from forerun.inference.simulate import Durations, Machines, simulate
from forerun.inference.spark.forecast.effects import Effects, new_effects, normal
from forerun.inference.spark.forecast.growth import Growth, slots_of
from forerun.inference.spark.forecast.tasks import Template, new_tasks
from forerun.inference.spark.posterior import by_draw, parameters
from forerun.inference.spark.stored import stored_application
from forerun.models.spark.process import Parameters, crowded, load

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
