"""A cluster for a Spark application: its slots, and whether Spark would run the job on it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import counted
from forerun.data.job_graph import JobGraph
from forerun.data.spark.reader import Application
from forerun.data.spark.sizing import slots_in
from forerun.inference.simulate import Leases, Machines

# Where stages need different amounts, an executor is divided into this many equal parts, which
# the scheduler counts as its memory. Every whole number up to 16 divides it.
EXECUTOR_PARTS = 720_720


class Cluster(NamedTuple):
    """The settings that a run's time depends on. `cores` is not whole if the executors differ."""

    executors: int
    cores: float
    input_scale: float
    shuffle_partitions: float
    executor_memory: float
    task_cores: float
    executors_per_host: int

    def executor_slots(self, stages: pd.DataFrame) -> tuple[Floats, Ints]:
        """The slots of each size of executor as size × stage, and how many have each size."""
        cores, larger = divmod(round(self.executors * self.cores), self.executors)
        need = self.task_cores * stages["width"].to_numpy(), stages["max_tasks"].to_numpy()
        slots = slots_in(np.array([[cores], [cores + 1]]), *need)
        return slots, np.array([self.executors - larger, larger])

    def slots(self, stages: pd.DataFrame) -> Floats:
        """How many tasks of each stage can run at once."""
        slots, executors = self.executor_slots(stages)
        return np.asarray(executors @ slots)

    def refusal(self, app: Application, task_counts: Ints) -> str:
        """Why Spark would not run the application here, or ""."""
        stages = app.stages
        if self.cores < (needed := stages["min_cores"].max()):
            return f"a task needs {needed:g} cores, and an executor has {self.cores:g}"
        slots = self.slots(stages)
        if (short := np.flatnonzero(stages["barrier"] & (task_counts > slots))).size:
            stage = short[0]
            return (
                f"the barrier stage {stages['id'][stage]} needs {task_counts[stage]:,} slots at "
                f"once, and the cluster has {counted(int(slots[stage]), 'slot')}"
            )
        return ""


class Rental(NamedTuple):
    """The interruptible machines that a cluster's executors run on."""

    executors_per_machine: int
    leases: Leases


def clusters_of(settings: pd.DataFrame) -> list[Cluster]:
    table = settings[list(Cluster._fields)].astype({"executors": int, "executors_per_host": int})
    return list(map(Cluster._make, table.itertuples(index=False)))


def job_on(
    app: Application, task_counts: Ints, cluster: Cluster, rental: Rental | None = None
) -> tuple[JobGraph, Machines]:
    """What `simulate` needs. The last machine of a rental has the executors that are left over."""
    edges, barrier = app.edges[["before", "stage"]].to_numpy(np.int64), app.stages["barrier"]
    by_size, executors = cluster.executor_slots(app.stages)
    slots = by_size.max(axis=1).astype(np.int64).repeat(executors)
    is_uniform = (by_size[0] == by_size[0, 0]).all()
    graph = JobGraph(
        task_counts,
        edges,
        app.edges["reads"].to_numpy(bool),
        memory=None if is_uniform else (EXECUTOR_PARTS // by_size[0]).astype(np.int64),
        gang=barrier.to_numpy(bool) if barrier.any() else None,
    )
    # Executors that are never lost are pooled, as one machine, which is quicker.
    machine = np.arange(len(slots)) // (rental.executors_per_machine if rental else len(slots))
    return graph, Machines(
        np.bincount(machine, slots).astype(np.int64),
        memory=None if is_uniform else EXECUTOR_PARTS * np.bincount(machine),
        leases=rental.leases if rental else None,
    )
