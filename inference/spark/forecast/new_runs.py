"""Draws of a new run, scheduled on any cluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.inference.fits.trees import select
from forerun.inference.forecasts.scheduler import Graph, graph_times
from forerun.inference.forecasts.times import run_name
from forerun.inference.parallel import batches
from forerun.inference.seeds import stream
from forerun.inference.spark.forecast.effects import Effects, new_effects, normal
from forerun.inference.spark.forecast.growth import Growth, slots_of
from forerun.inference.spark.forecast.tasks import Template, new_tasks
from forerun.inference.spark.posterior import by_draw, parameters
from forerun.inference.spark.stored import stored_application
from forerun.models.spark.process import Parameters, crowded, load

MOST_DRAWS, FEWEST_DRAWS = 2_000, 200
DRAWN_TASKS = 20_000_000  # over all draws, so a large application gets fewer
BATCH_TASKS, FEWEST_IN_BATCH = 500_000, 8
# The sd of log task time for each factor of e by which an executor's cores are unlike any log's.
CORES_MISFIT = 0.04


class Cluster(NamedTuple):
    slots: int
    cores: float
    input_scale: float


class Schedule(NamedTuple):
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
        affordable = np.clip(DRAWN_TASKS // tasks.sum().max(), FEWEST_DRAWS, MOST_DRAWS)
        self.order = stream(seed, "order").permutation(len(p.level))[:affordable]
        self.p, self.size = select(p, self.order), len(self.order)
        self.run_ratio, self.crowding = (
            by_draw(posterior[name])[self.order] for name in ("run_ratio", "crowding")
        )
        self._measured = self.app.cells.groupby("stage")["slots"].agg(["min", "max"]).to_numpy().T
        self.growth = Growth.of(self.app)
        self.templates = [Template.of(self.app, run) for run in self.app.runs.index]
        edges = self.app.edges.sort_values("before")
        places = edges["before"].to_numpy().searchsorted(np.arange(len(self.app.stages) + 1))
        self._followers = places.astype(np.int64), edges["stage"].to_numpy(np.int64, copy=True)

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

    def by_stage(self, batch: Batch, cluster: Cluster, size: Floats) -> Floats:
        """What `graph_times` takes under that name."""
        p, unlike = batch.p, np.abs(np.log(cluster.cores / self.app.runs["cores"])).min()
        effect = batch.effects.stage + self._slowdown(p, cluster.slots)
        effect += CORES_MISFIT * unlike * batch.misfit
        delay = np.exp(batch.effects.driver) * batch.template.cells["delay"].to_numpy()
        warmed = effect + batch.effects.warm_up + crowded(cluster.cores, self.crowding[batch.draws])
        wait = np.broadcast_to(batch.template.cells["wait"].to_numpy(), delay.shape)
        factors = np.exp(effect + p.stage_growth * size), np.exp(warmed)
        return np.stack([*factors, delay, wait], axis=-1)

    def schedule(self, batch: Batch, cluster: Cluster) -> Schedule:
        had = batch.template.cells["tasks"].to_numpy()
        counts, size = self.task_counts(batch.template, cluster)
        graph = Graph(np.append(0, counts.cumsum()), *self._followers)
        by_stage = self.by_stage(batch, cluster, size)
        like = slice(None) if (counts == had).all() else _stretched(had, counts)
        parts = []
        for own in _batches(len(batch.draws), int(counts.sum())):
            tasks = (np.ascontiguousarray(t[own][:, like]) for t in (batch.work, batch.warm_up))
            parts.append(graph_times(graph, next(tasks), next(tasks), by_stage[own], cluster.slots))
        start, finish = (np.concatenate(times) for times in zip(*parts, strict=True))
        return Schedule(start, finish, finish.max(axis=1) + self.tail(batch))

    def schedules(self, cluster: Cluster, count: int) -> Schedule:
        """Up to this many new runs on one cluster."""
        jobs = self.batches(min(count, self.size))
        parts = [self.schedule(self.draw(*job), cluster) for job in jobs]
        return Schedule(*(np.concatenate(own) for own in zip(*parts, strict=True)))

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
    return batches(draws, max(FEWEST_IN_BATCH, BATCH_TASKS // tasks))


def _stretched(had: Ints, counts: Ints) -> Ints:
    """For each of a stage's new number of tasks, the task at the same place among the old."""
    place = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    within = (place + 0.5) * (had / counts).repeat(counts)
    return np.asarray((had.cumsum() - had).repeat(counts) + within.astype(np.int64))
