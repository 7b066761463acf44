"""A trace's tasks as a job that `simulate` can run, for any number of samples and any requests."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.job_graph import JobGraph
from forerun.data.pipeline.dependencies import AS_A_WHOLE
from forerun.data.pipeline.reader import Pipeline, with_default_requests
from forerun.inference.simulate import Durations, Leases, Machines, Schedule, simulate


class Cluster(NamedTuple):
    """`memory` is that of one machine, or 0 if it sets no limit."""

    machines: int
    cores: int
    memory: float
    queue_size: float

    @classmethod
    def of(cls, row: "pd.Series[float]") -> "Cluster":
        """From settings, or from a row of `Pipeline.traces`. A pool counts as one machine."""
        machines = int(np.nan_to_num(row["machines"], nan=1))
        return cls(machines, int(row["cores"]), row["memory"], row["queue_size"])


@dataclass(frozen=True)
class Job:
    """Each task is a stage of its own. Before them comes an empty stage for each barrier.

    `edges` pair tasks by position, and `barriers` pair processes.
    """

    tasks: pd.DataFrame
    edges: Ints
    barriers: Ints

    @classmethod
    def of(cls, pipeline: Pipeline, trace: int = 0) -> "Job":
        rows = np.flatnonzero(pipeline.tasks["trace"] == trace)
        edges = pipeline.edges[np.isin(pipeline.edges[:, 0], rows)] - rows[0]
        links = pipeline.links
        links = links[(links["trace"] == trace) & (links["kind"] == AS_A_WHOLE)]
        tasks = with_default_requests(pipeline.tasks.iloc[rows]).reset_index(drop=True)
        return cls(tasks, edges, links[["before", "after"]].to_numpy(np.int64))

    def with_samples(self, count: int) -> "Job":
        """The samples are taken in a fixed random order, and repeated once they run out."""
        sample = self.tasks["sample"].to_numpy()
        measured = sample.max() + 1
        if count == measured:
            return self
        turn = np.random.default_rng(0).permutation(measured)[sample]
        rounds = np.arange(-(-count // measured))
        is_kept = np.where(
            sample[:, None] < 0, rounds == 0, turn[:, None] + measured * rounds < count
        )
        # Each task's new position in each round. All rounds have the same shared tasks.
        position = np.where(is_kept, is_kept.cumsum().reshape(is_kept.shape) - 1, -1)
        position[sample < 0] = position[sample < 0, :1]
        edges = np.unique(position[self.edges].transpose(0, 2, 1).reshape(-1, 2), axis=0)
        tasks = self.tasks.take(np.nonzero(is_kept)[0]).reset_index(drop=True)
        return replace(self, tasks=tasks, edges=edges[(edges >= 0).all(axis=1)])

    @cached_property
    def graph(self) -> JobGraph:
        gathered, barrier = np.unique(self.barriers[:, 0], return_inverse=True)
        process, offset = self.tasks["process"].to_numpy(), len(gathered)
        into = np.argwhere(process[:, None] == gathered) + np.array([offset, 0])
        link, task = np.nonzero(self.barriers[:, [1]] == process)
        out_of = np.column_stack([barrier[link], task + offset])
        return JobGraph(
            np.ones(offset + len(process), np.int64),
            np.vstack([self.edges + offset, into, out_of]),
            cores=np.append(np.ones(offset), np.ceil(self.tasks["cpus"])).astype(np.int64),
            memory=np.append(np.zeros(offset), self.tasks["memory"]).astype(np.int64),
        )

    def run(
        self, cluster: Cluster, hold: Floats, delay: Floats, leases: Leases | None = None
    ) -> Schedule:
        """From draw × task seconds. The schedule has the tasks alone, without the barriers."""
        offset = len(self.graph.task_counts) - len(self.tasks)
        hold, delay = (np.pad(seconds, [(0, 0), (offset, 0)]) for seconds in (hold, delay))
        machines = Machines(
            np.full(cluster.machines, cluster.cores),
            np.full(cluster.machines, int(cluster.memory)) if cluster.memory else None,
            leases=leases,
            max_running=int(cluster.queue_size) if np.isfinite(cluster.queue_size) else None,
        )
        found = simulate(self.graph, machines, Durations(hold, delay=delay))
        return Schedule(found.start[:, offset:], found.finish[:, offset:])
