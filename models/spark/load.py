"""How a stage's tasks spread over a cluster: its busy slots, its hosts and its memory."""

from typing import Any, NamedTuple

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.spark.sizing import MEMORY_FRACTION, RESERVED_MEMORY
from forerun.models.spark.process import LATENCY_BYTES

NO_REMOTE_BYTES = 1e-9  # in place of 0, which has no logarithm


class Load(NamedTuple):
    """What follows from a cluster's layout, if tasks are spread evenly over its executors."""

    busy: Floats  # slots
    per_host: Floats  # tasks on a task's host
    task_memory: Floats  # bytes
    remote_share: Floats  # of a shuffle's data, which lie on other hosts

    @classmethod
    def of(
        cls, tasks: Any, slots: Any, executors: Any, executors_per_host: Any, executor_memory: Any
    ) -> "Load":
        """`tasks` could run at once. Hosts are filled with executors one by one."""
        busy = np.minimum(slots, tasks)
        full_hosts, left_over = np.divmod(executors, executors_per_host)
        pairs = full_hosts * executors_per_host**2 + left_over**2  # of executors that share a host
        per_executor = busy / executors
        shared_memory = MEMORY_FRACTION * (executor_memory - RESERVED_MEMORY)
        return cls(
            busy=np.asarray(busy, float),
            per_host=np.maximum(per_executor * pairs / executors, 1),
            task_memory=shared_memory / np.maximum(per_executor, 1),
            remote_share=1 - pairs / executors**2,
        )

    def remote_bytes(self, shuffle_read: Any) -> Floats:
        remote = (shuffle_read > 0) * (shuffle_read + LATENCY_BYTES) * self.remote_share
        return np.asarray(np.maximum(remote, NO_REMOTE_BYTES))


def cold_share(tasks: Any, executors: Any) -> Floats:
    """For stages in order, the share of the first wave that is the first work on its executor."""
    used = np.minimum(tasks, executors)
    reached = np.append(0, np.maximum.accumulate(used)[:-1])
    return np.asarray(np.maximum(used - reached, 0) / used)
