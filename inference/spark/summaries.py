"""What a Spark fit says of its application: where its time goes, and what holds it back."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.job_graph import JobGraph
from forerun.data.spark.metrics import BYTES, PARTS
from forerun.data.spark.run import MAX_SLOTS
from forerun.inference.simulate import Durations, Machines, simulate
from forerun.inference.spark.clusters import clusters_of
from forerun.inference.spark.new_runs import Batch, NewRuns
from forerun.inference.spark.posterior import expected
from forerun.models.spark.load import NO_REMOTE_BYTES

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
        self.cells = self.app.cells[: len(self.app.stages)]
        self.count = min(DRAWS, new_runs.size)
        edges = self.app.edges
        self.waits_for: list[Ints] = [
            edges["before"].to_numpy()[edges["stage"] == stage] for stage in self.app.stages.index
        ]

    def floor(self) -> Floor:
        """With a slot for every task and no slowdown, a stage lasts as long as its longest task."""
        parts = [self._floor(self.new_runs.draw(*job)) for job in self.new_runs.batches(self.count)]
        return Floor(*(np.concatenate(draws) for draws in zip(*parts, strict=True)))

    def timeline(self) -> pd.DataFrame:
        """Each stage's `start`, `finish` and `cost` in the new run of median length, and its `end`.

        Each moment is shared out among the stages that are running, by the slots that they hold.
        So the costs add up to the time in which any task runs.
        """
        starts, finishes, ends = self.new_runs.schedules(self.cluster, self.count)
        typical = np.argsort(ends)[len(ends) // 2]
        start, finish = starts[typical], finishes[typical]
        moments = np.unique([start, finish])
        running = (start[:, None] <= moments[:-1]) & (moments[1:] <= finish[:, None])
        work = self.new_runs.templates[0].tasks.groupby("cell")["seconds"].sum().to_numpy()
        slots = running * (work / np.maximum(finish - start, 1e-9))[:, None]
        cost = slots / np.maximum(slots.sum(axis=0), 1e-300) @ np.diff(moments)
        return self._stages().assign(start=start, finish=finish, cost=cost, end=ends[typical])

    def parts(self) -> pd.DataFrame:
        """The shares of each stage's task time in the first log, or NaN if it has no metrics."""
        seconds = self.cells[list(PARTS)].where(self.cells["measured"] > 0.5)
        return seconds.div(seconds.sum(axis="columns"), axis="index")

    def spills(self) -> pd.DataFrame:
        """The stages that spilled to disk in the first log, with all their tasks' `BYTES`."""
        totals = self.cells[list(BYTES)].mul(self.cells["tasks"], axis="index")
        table = self._stages().join(totals).assign(spilled=self.cells["spilled"])
        return table[table["spilled_disk"] > 0].sort_values("spilled_disk", ascending=False)

    def skew(self) -> pd.DataFrame:
        """Each stage's `median` and `longest` task in the first log, the widest gap first.

        A first-wave task counts without its warm-up, which is no skew.
        """
        tasks, p = self.new_runs.templates[0].tasks, self.new_runs.p
        warm_up = expected(p, self.app, tasks.drop_duplicates("cell")).warm_up
        paid = tasks["first"] * np.median(warm_up, axis=0)[tasks["cell"]]
        shortest = tasks["seconds"].groupby(tasks["cell"]).transform("min")
        seconds = (tasks["seconds"] - paid).clip(lower=shortest).groupby(tasks["cell"])
        table = self._stages().assign(median=seconds.median(), longest=seconds.max())
        return table.iloc[np.argsort(table["median"] - table["longest"], kind="stable")]

    def _stages(self) -> pd.DataFrame:
        return self.app.stages[["id", "name"]].assign(tasks=self.cells["tasks"])

    def _floor(self, batch: Batch) -> tuple[Floats, Floats]:
        # Tasks that multiply with the slots are smallest on the largest cluster. Each runs here as
        # if it were alone, with its data at hand.
        largest = self.cluster._replace(executors=MAX_SLOTS)
        layout = self.new_runs.layout(batch.template, batch.unknowns, largest)
        logged = batch.template.cells
        alone = layout.conditions._replace(
            busy=np.ones(len(logged)),
            host_load=np.ones(len(logged)),
            remote_bytes=NO_REMOTE_BYTES,
            cold_seconds=logged["cold_seconds"].to_numpy(),
            cores=1,
        )
        factor, warm_up, delay, _ = self.new_runs.by_stage(batch, layout._replace(conditions=alone))
        counts = logged["tasks"].to_numpy()
        firsts = counts.cumsum() - counts
        longest = factor * np.maximum.reduceat(batch.seconds, firsts, axis=1)
        opening = factor * batch.seconds[:, firsts] + warm_up * batch.warm_up[:, firsts]
        graph = JobGraph(
            np.ones_like(counts), self.app.edges[["before", "stage"]].to_numpy(np.int64)
        )
        durations = Durations(np.maximum(longest, opening), delay=delay)
        finish = simulate(graph, Machines.of_slots(len(counts)), durations).finish
        # The driver's delays add up along the critical path to each stage.
        driver, rows = delay.copy(), np.arange(len(delay))
        for stage, before in enumerate(self.waits_for):
            if len(before):
                last = before[finish[:, before].argmax(axis=1)]
                driver[:, stage] += driver[rows, last]
        tail = self.new_runs.tail(batch)
        return finish.max(axis=1) + tail, driver[rows, finish.argmax(axis=1)] + tail
