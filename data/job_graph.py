"""A parallel job as a graph of stages, whatever engine runs it."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import numpy as np

from forerun.data.arrays import Bools, Ints
from forerun.data.errors import InputError, first_few


@dataclass(frozen=True)
class JobGraph:
    """Stages in order of priority. Their tasks are numbered in one sequence, stage by stage.

    task_counts: the number of tasks in each stage, at least 1.
    edges: edge × 2, without cycles. The second stage waits until all tasks of the first have ended.
    reads: for each edge, whether the second stage reads output that stays on the machines of the
        first, as in a shuffle. By default, output is in storage that outlives a machine.
    cores, memory, gpus: for each stage, what one task needs on one machine, with memory in bytes.
        By default that is one core and nothing else.
    gang: for each stage, whether it needs all its slots at once. Its tasks then start together,
        hold their slots until the last has ended, and are lost together.
    """

    task_counts: Ints
    edges: Ints = field(default_factory=lambda: np.empty((0, 2), np.int64))
    reads: Bools | None = None
    cores: Ints | None = None
    memory: Ints | None = None
    gpus: Ints | None = None
    gang: Bools | None = None

    @classmethod
    def single_stage(cls, tasks: int) -> "JobGraph":
        return cls(np.array([tasks]))

    @classmethod
    def from_names(
        cls, task_counts: Mapping[Hashable, int], after: Mapping[Hashable, Iterable[Hashable]]
    ) -> "JobGraph":
        """From named stages in order of priority, and the stages that each waits for."""
        numbers = {name: number for number, name in enumerate(task_counts)}
        for later, earlier in after.items():
            for name in (later, *earlier):
                if name not in numbers:
                    raise InputError(
                        f"after: no task is in a stage {name!r}. "
                        f"The stages are {first_few([repr(stage) for stage in numbers], 10)}."
                    )
        try:
            TopologicalSorter(after).prepare()
        except CycleError as error:
            cycle = ", which waits for ".join(map(repr, reversed(error.args[1][:-1])))
            raise InputError(
                f"after: the stages form a cycle, so none of them could start: "
                f"{error.args[1][-1]!r} waits for {cycle}."
            ) from None
        edges = {(numbers[name], numbers[later]) for later in after for name in after[later]}
        return cls(
            np.array(list(task_counts.values()), np.int64),
            np.array(sorted(edges), np.int64).reshape(-1, 2),
        )

    @property
    def task_offsets(self) -> Ints:
        """The tasks of stage s are those from `task_offsets[s]` up to `task_offsets[s + 1]`."""
        return np.concatenate([[0], self.task_counts.cumsum()])

    @property
    def needs_only_slots(self) -> bool:
        """Whether any task can run by itself on any one core."""
        return all(need is None for need in (self.cores, self.memory, self.gpus, self.gang))

    def followers(self) -> tuple[Ints, Ints, Bools]:
        """The edges grouped by their first stage: each group's offset, second stages, `reads`."""
        order = np.argsort(self.edges[:, 0], kind="stable")
        offsets = self.edges[order, 0].searchsorted(np.arange(len(self.task_counts) + 1))
        reads = np.zeros(len(order), bool) if self.reads is None else self.reads[order]
        return offsets, self.edges[order, 1], reads
