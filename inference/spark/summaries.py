"""What a Spark fit says of its application: how it scales, and what holds it back."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.spark.run import MAX_SLOTS
from forerun.inference.simulate import Durations, Machines, simulate
from forerun.inference.spark.forecast import clusters_of
from forerun.inference.spark.new_runs import Batch, NewRuns
from forerun.inference.spark.posterior import expected
from forerun.models.spark.process import crowded, load

DRAWS = 200


class Floor(NamedTuple):
    """Draws of the time that no cluster can beat, and of the driver's part in it."""

    seconds: Floats
    driver: Floats


class Review:
    """All of it is on the first log's cluster and input, unless it says otherwise."""

    def __init__(self, new_runs: NewRuns):
        self.new_runs, self.app = new_runs, new_runs.app
        self.cluster = clusters_of(self.app.runs)[0]
        self.count = min(DRAWS, new_runs.size)
        edges = self.app.edges
        self.waits_for: list[Ints] = [
            edges["before"].to_numpy()[edges["stage"] == stage] for stage in self.app.stages.index
        ]

    def floor(self) -> Floor:
        """With a slot for every task and no slowdown, a stage lasts as long as its longest task."""
        parts = [self._floor(self.new_runs.draw(*job)) for job in self.new_runs.batches(self.count)]
        return Floor(*(np.concatenate(own) for own in zip(*parts, strict=True)))

    def timeline(self) -> pd.DataFrame:
        """Each stage's `start` and `finish` in the new run of median length, and if `critical`."""
        start, finish, end = self.new_runs.schedules(self.cluster, self.count)
        typical = np.argsort(end)[len(end) // 2]
        finishes, critical = finish[typical], np.zeros(len(self.waits_for), bool)
        among = np.arange(len(critical))
        while len(among):
            last = among[finishes[among].argmax()]
            critical[last], among = True, self.waits_for[last]
        table = self.app.stages[["id", "name"]].assign(tasks=self.app.cells["tasks"])
        return table.assign(
            start=start[typical], finish=finishes, critical=critical, end=end[typical]
        )

    def skew(self) -> pd.DataFrame:
        """Each stage's `median` and `longest` task in the first log, the widest gap first.

        A first-wave task counts without its warm-up, which is no skew.
        """
        tasks, p = self.new_runs.templates[0].tasks, self.new_runs.p
        warm_up = expected(p, self.app, tasks.drop_duplicates("cell")).warm_up
        paid = tasks["first"] * np.median(warm_up, axis=0)[tasks["cell"]]
        usual = tasks["seconds"].groupby(tasks["cell"]).transform("min")
        own = (tasks["seconds"] - paid).clip(lower=usual).groupby(tasks["cell"])
        table = self.app.stages[["id", "name"]].assign(
            tasks=own.size(), median=own.median(), longest=own.max()
        )
        return table.iloc[np.argsort(table["median"] - table["longest"], kind="stable")]

    def _floor(self, batch: Batch) -> tuple[Floats, Floats]:
        counts, size = batch.template.cells["tasks"].to_numpy(), self._sizes(batch)
        work, warm_up, delay, _ = self.new_runs.by_stage(batch, self.cluster, size)
        slowed = batch.p.stage_slowdown * load(self.cluster.slots, batch.p.knee)
        firsts = counts.cumsum() - counts
        longest = work * np.maximum.reduceat(batch.work, firsts, axis=1)
        warm_up = warm_up / np.exp(crowded(self.cluster.cores, self.new_runs.crowding[batch.draws]))
        opening = work * batch.work[:, firsts] + warm_up * batch.warm_up[:, firsts]
        least = np.maximum(longest, opening) * np.exp(-np.maximum(slowed, 0))
        graph, machines = self.new_runs.graph(np.ones_like(counts)), Machines.of_slots(len(counts))
        finish = simulate(graph, machines, Durations(least, delay=delay)).finish
        # The driver's delays add up along the critical path to each stage.
        driver, rows = delay.copy(), np.arange(len(least))
        for stage, before in enumerate(self.waits_for):
            if len(before):
                last = before[finish[:, before].argmax(axis=1)]
                driver[:, stage] += driver[rows, last]
        tail = self.new_runs.tail(batch)
        return finish.max(axis=1) + tail, driver[rows, finish.argmax(axis=1)] + tail

    def _sizes(self, batch: Batch) -> Floats:
        """A stage whose tasks multiply with the slots has its smallest on the largest cluster."""
        return self.new_runs.task_counts(batch.template, self.cluster._replace(slots=MAX_SLOTS))[1]
