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

# Where stages can use different numbers of slots, a slot is divided into this many parts, which the
# scheduler counts as memory. A task then needs the cluster's parts over its stage's slots.
SLOT_PARTS = 10**6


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
        return np.asarray(
            np.maximum(np.rint(executors @ slots * stages["pool_share"].to_numpy()), 1)
        )

    def refusal(self, app: Application, task_counts: Ints) -> str:
        """Why Spark would not run the application here, or ""."""
        stages = app.stages
        # A stage that had executors of its own keeps them as they were.
        if self.cores < (needed := stages["min_cores"][stages["pool_share"] == 1].max()):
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
    slots, usable = by_size.max(axis=1).repeat(executors), cluster.slots(app.stages)
    # Executors that are never lost are pooled as one machine, which is quicker.
    machine = np.arange(len(slots)) // (rental.executors_per_machine if rental else len(slots))
    cores = np.bincount(machine, slots).astype(np.int64)
    if usable.max() > cores.sum():  # a stage's own executors were larger than the mean
        cores = np.ceil(cores * usable.max() / cores.sum()).astype(np.int64)
    parts = (SLOT_PARTS * np.minimum(cores.sum() / usable, cores.max())).astype(np.int64)
    is_uniform = (usable == cores.sum()).all()
    graph = JobGraph(
        task_counts,
        edges,
        app.edges["reads"].to_numpy(bool),
        memory=None if is_uniform else parts,
        gang=barrier.to_numpy(bool) if barrier.any() else None,
    )
    memory = None if is_uniform else SLOT_PARTS * cores
    return graph, Machines(cores, memory, leases=rental.leases if rental else None)
