"""Draws of a new run of a Spark application, scheduled on any cluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.spark.sizing import slots_in
from forerun.inference.fits.draws import select
from forerun.inference.forecasts import run_name
from forerun.inference.parallel import batches
from forerun.inference.seeds import stream
from forerun.inference.simulate import Allocation, Durations, simulate
from forerun.inference.spark.clusters import Cluster, Rental, job_on
from forerun.inference.spark.growth import Change, Growth
from forerun.inference.spark.noise import Effects, Template, new_effects, new_tasks, normal
from forerun.inference.spark.posterior import parameters, stored_application
from forerun.inference.spark.spill import Margins, spilled_share
from forerun.models.spark import process
from forerun.models.spark.load import Load, cold_share
from forerun.models.spark.observations import columns
from forerun.models.spark.process import Conditions, Parameters, Stages

MAX_DRAWS, MIN_DRAWS = 2_000, 200
DRAWN_TASKS = 20_000_000  # over all draws, so a large application gets fewer
BATCH_TASKS, MIN_BATCH_DRAWS = 500_000, 8
# The sd of log task time for each factor of e by which an executor's cores are unlike any log's.
CORES_MISFIT = 0.04
# Draws with the same numbers of tasks are simulated together, so those numbers take only three
# values. These are the nodes and weights of the Gauss–Hermite rule for a standard Normal.
COUNT_NODES, COUNT_WEIGHTS = (-(3**0.5), 0.0, 3**0.5), (1 / 6, 2 / 3, 1 / 6)


class Unknowns(NamedTuple):
    """Draws of what the logs leave open, and all repeats of a job share. Each has a row a draw."""

    count_z: Floats  # for `Growth.task_counts`
    data_z: Floats  # for `Growth.log_data`
    margin: Floats  # by stage, for `spilled_share`
    misfit_z: Floats


@dataclass(frozen=True)
class Batch:
    """Some draws of a new run, as far as they do not depend on the cluster."""

    draws: Ints
    template: Template
    p: Parameters
    unknowns: Unknowns
    effects: Effects
    seconds: Floats  # draw × task: its work, and its wait for shuffle data in the log
    warm_up: Floats  # draw × task
    # Their means, as draw × stage.
    mean_work: Floats
    mean_seconds: Floats
    mean_warm_up: Floats


class Layout(NamedTuple):
    """A new run's stages on a cluster. Each field is draw × stage, or broadcasts to that."""

    task_counts: Ints
    first_wave: Floats  # the share of its tasks
    conditions: Conditions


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


class NewRuns:
    """Draws take the logs in turn as their template. All clusters share a draw's noise."""

    def __init__(self, idata: xr.DataTree, seed: int):
        self.app, self.seed = stored_application(idata), seed
        p, tasks = (
            parameters(idata["posterior"].to_dataset()),
            self.app.cells.groupby("run")["tasks"],
        )
        affordable = np.clip(DRAWN_TASKS // tasks.sum().max(), MIN_DRAWS, MAX_DRAWS)
        order = stream(seed, "order").permutation(len(p.level))[:affordable]
        self.p, self.size = select(p, order), len(order)
        self.stages, self.growth = columns(Stages, self.app.stages), Growth.of(self.app)
        self.templates = [Template.of(self.app, run) for run in self.app.runs.index]
        self.unknowns = Unknowns(
            stream(seed, "task counts").choice(COUNT_NODES, self.size, p=COUNT_WEIGHTS),
            normal(stream(seed, "data"), self.size, 1),
            Margins.of(self.app).draw(stream(seed, "margins"), self.size),
            normal(stream(seed, "misfit"), self.size, 1),
        )
        self._measured_busy = (
            self.app.cells.groupby("stage")["busy"].agg(["min", "max"]).to_numpy().T
        )

    def batches(self, count: int) -> Iterator[tuple[Template, Ints]]:
        for template in self.templates:
            draws = np.arange(template.run, count, len(self.templates))
            yield from (
                (template, draws[rows]) for rows in _batches(len(draws), len(template.tasks))
            )

    def draw(self, template: Template, draws: Ints, run: int = 0) -> Batch:
        def noise(name: str) -> np.random.Generator:
            return stream(self.seed, name, int(draws[0]), *run_name(run))

        p, tasks = select(self.p, draws), template.tasks
        work, warm_up = new_tasks(p, self.app, template, noise)
        seconds = work
        if tasks["fetch"].any():
            seconds = work + tasks["fetch"].to_numpy() * np.exp(-p.offset)[:, tasks["cell"]]
        unknowns, effects = select(self.unknowns, draws), new_effects(p, self.app, template, noise)
        means = map(template.stage_means, (work, seconds, warm_up))
        return Batch(draws, template, p, unknowns, effects, seconds, warm_up, *means)

    def task_counts(self, template: Template, cluster: Cluster, z: float = 0.0) -> Ints:
        had, change = template.cells["tasks"].to_numpy(), self._change(template, cluster)
        return self.growth.task_counts(had, change, cluster.shuffle_partitions, z)

    def layout(self, template: Template, unknowns: Unknowns, cluster: Cluster) -> Layout:
        """How each stage would run on a cluster, worked out from how it ran in the template."""
        cells = {str(name): column.to_numpy() for name, column in template.cells.items()}
        node = np.searchsorted(COUNT_NODES, unknowns.count_z)
        by_node = np.array([self.task_counts(template, cluster, z) for z in COUNT_NODES])
        counts, slots = by_node[node], cluster.slots(self.app.stages)
        growth = self.growth.log_data(self._change(template, cluster), unknowns.data_z)
        growth = growth - np.log(counts / cells["tasks"])  # for each task

        hosts = cluster.executors, cluster.executors_per_host, cluster.executor_memory
        load = Load.of(counts + cells["alongside"], slots, *hosts)
        pressure = cells["pressure"] + growth - np.log(load.task_memory / cells["task_memory"])
        # The logs show where tasks really went, and the layouts only how that changes.
        host_load = np.maximum(cells["host_load"] * load.per_host / cells["per_host"], 1)
        colder = np.array([cold_share(tasks, cluster.executors) for tasks in by_node])[node]
        colder -= cold_share(cells["tasks"], cells["executors"])
        conditions = Conditions(
            stage=cells["stage"],
            size=cells["size"] + growth,
            pressure=pressure,
            spilled=spilled_share(unknowns.margin, pressure),
            busy=load.busy,
            host_load=host_load,
            remote_bytes=load.remote_bytes(cells["shuffle_read"] * np.exp(growth)),
            cold_seconds=(cells["cold"] + colder).clip(0, 1) * self.app.runs["cold_seconds"][0],
            cores=cluster.cores,
        )
        return Layout(counts, np.minimum(slots / counts, 1), conditions)

    def by_stage(self, batch: Batch, layout: Layout) -> StageTerms:
        """The factors that turn a batch's task times into those in this layout."""
        p, effects, cells = batch.p, batch.effects, batch.template.cells
        new, logged = layout.conditions, columns(Conditions, cells)
        unlike = np.abs(np.log(new.cores / self.app.runs["cores"].to_numpy())).min()
        offset = effects.stage + self._load_effect(p, new)
        offset += CORES_MISFIT * unlike * batch.unknowns.misfit_z
        growth = process.data_effect(p, self.stages, new) - process.data_effect(
            p, self.stages, logged
        )
        work = batch.mean_work * np.exp(offset + growth)

        # A stage's own warm-up says nothing of a cold start that it has not yet met.
        met = new._replace(cold_seconds=np.minimum(new.cold_seconds, logged.cold_seconds))
        start_up = np.exp(process.log_start_up(p, met))
        warm_up = batch.mean_warm_up * np.exp(offset + effects.warm_up) * start_up
        warm_up += np.exp(process.log_start_up(p, new)) - start_up

        transfer = np.exp(process.log_transfer(p, self.stages, new) + effects.fetch)
        rest = work + layout.first_wave * warm_up
        transfer *= np.exp(effects.overlap * process.hidden_share(transfer, rest))
        wait = process.fetch_wait(transfer, rest)
        delay = np.exp(effects.driver) * cells["delay"].to_numpy()
        lag = np.broadcast_to(cells["wait"].to_numpy(), delay.shape)
        return StageTerms(
            (work + wait) / batch.mean_seconds, warm_up / batch.mean_warm_up, delay, lag
        )

    def schedule(self, batch: Batch, cluster: Cluster, rental: Rental | None = None) -> Timeline:
        start, finish = np.full((2, len(batch.draws), len(self.app.stages)), np.inf)
        for counts, rows, durations in self._durations(batch, cluster):
            graph, machines = job_on(self.app, counts, cluster, rental)
            found = simulate(graph, machines.of_draws(batch.draws[rows]), durations)
            start[rows], finish[rows] = found.start, found.finish
            if np.isinf(found.finish[-1, 0]):  # given up, which takes long to find out again
                break
        return Timeline(start, finish, finish.max(axis=1) + self.tail(batch))

    def allocate(
        self, batch: Batch, cluster: Cluster, allocation: Allocation
    ) -> tuple[Floats, Floats]:
        """Each draw's seconds and its billed machine-seconds, with `cluster` as the ceiling."""
        from forerun.inference.simulate.allocation import allocate  # which loads Numba

        by_size, executors = cluster.executor_slots(self.app.stages)
        slots = by_size.max(axis=1).repeat(executors).astype(np.int64)
        usable = cluster.slots(self.app.stages)
        if usable.max() > slots.sum():  # a stage's own executors were larger than the mean
            slots = np.ceil(slots * usable.max() / slots.sum()).astype(np.int64)
        (end, billed), tail = np.empty((2, len(batch.draws))), self.tail(batch)
        for counts, rows, durations in self._durations(batch, cluster):
            graph, _ = job_on(self.app, counts, cluster)
            end[rows], billed[rows] = allocate(
                graph, slots, slots.sum() / usable, allocation, durations, tail[rows]
            )
        return end, billed

    def schedules(self, cluster: Cluster, count: int) -> Timeline:
        """Up to this many new runs on one cluster."""
        jobs = self.batches(min(count, self.size))
        parts = [self.schedule(self.draw(*job), cluster) for job in jobs]
        return Timeline(*(np.concatenate(times) for times in zip(*parts, strict=True)))

    def tail(self, batch: Batch) -> Floats:
        return np.asarray(
            np.exp(batch.effects.driver[:, 0]) * self.app.runs["tail"][batch.template.run]
        )

    def spill_chance(self, cluster: Cluster) -> Floats:
        """For each stage, the chance that a tenth of its tasks or more spill."""
        unknowns = select(self.unknowns, slice(MIN_DRAWS * 2))
        spilled = self.layout(self.templates[0], unknowns, cluster).conditions.spilled
        return np.asarray((spilled >= 0.1).mean(axis=0))

    def _durations(
        self, batch: Batch, cluster: Cluster
    ) -> Iterator[tuple[Ints, slice | Ints, Durations]]:
        """Each set of task counts on this cluster, the rows that have it, and their task times."""
        layout = self.layout(batch.template, batch.unknowns, cluster)
        terms, had = self.by_stage(batch, layout), batch.template.cells["tasks"].to_numpy()
        for counts, rows in _alike(layout.task_counts, batch.unknowns.count_z):
            seconds, warm_up = batch.seconds[rows], batch.warm_up[rows]
            if (counts != had).any():
                like = stretched(had, counts)
                seconds, warm_up = seconds[:, like], warm_up[:, like]
            yield counts, rows, Durations(seconds, warm_up, *select(terms, rows))

    def _change(self, template: Template, cluster: Cluster) -> Change:
        runs, rows = self.app.runs, template.cells["run"].to_numpy()
        logged = Cluster._make(runs[name].to_numpy()[rows] for name in Cluster._fields)
        old, new = (c.executors * slots_in(c.cores, c.task_cores) for c in (logged, cluster))
        return Change(
            new / old,
            np.asarray(cluster.input_scale / logged.input_scale),
            np.asarray(cluster.shuffle_partitions / logged.shuffle_partitions),
        )

    def _load_effect(self, p: Parameters, at: Conditions) -> Floats:
        """Beyond the logs, tasks change at most as the slots do: as if all queued for one thing."""
        near = at._replace(busy=np.clip(at.busy, *self._measured_busy))
        there, limit = (
            process.load_effect(p, self.stages, near),
            np.abs(np.log(at.busy / near.busy)),
        )
        change = process.load_effect(p, self.stages, at) - there
        return np.asarray(there + change.clip(-limit, limit))


def _batches(draws: int, tasks: int) -> list[slice]:
    return batches(draws, max(MIN_BATCH_DRAWS, BATCH_TASKS // tasks))


def _alike(task_counts: Ints, count_z: Floats) -> Iterator[tuple[Ints, slice | Ints]]:
    """Each set of task counts with the draws that have it, in batches that bound the memory."""
    if (task_counts == task_counts[0]).all():
        yield from ((task_counts[0], r) for r in _batches(len(count_z), int(task_counts[0].sum())))
        return
    for z in np.unique(count_z):
        rows = np.flatnonzero(count_z == z)
        counts = task_counts[rows[0]]
        yield from ((counts, rows[part]) for part in _batches(len(rows), int(counts.sum())))


def stretched(had: Ints, counts: Ints) -> Ints:
    """For each of a stage's new number of tasks, the task at the same place among the old."""
    place = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    within = (place + 0.5) * (had / counts).repeat(counts)
    return np.asarray((had.cumsum() - had).repeat(counts) + within.astype(np.int64))
