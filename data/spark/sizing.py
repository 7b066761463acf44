"""How an application was sized: its memory, its shuffle partitions, and what its tasks need.

A log's environment and its jobs' properties can hold secrets. `Properties` is the fixed list of
those that are decoded, and only the numbers in them are kept.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field

from forerun.data.arrays import Floats
from forerun.data.tables.numerals import DECIMAL

MEBIBYTE = 2**20
# Spark's own defaults and limits.
DEFAULT_MEMORY, MIN_MEMORY, RESERVED_MEMORY = 1024 * MEBIBYTE, 450 * MEBIBYTE, 300 * MEBIBYTE
MEMORY_FRACTION = 0.6  # of the heap past the reserve, which tasks share
DEFAULT_PARTITIONS = 200

_SIZE = re.compile(rf"({DECIMAL})\s*(?:([kmgt])i?b?|(b))?")

type Value = str | float | bool | None


class Properties(Struct, gc=False):
    executor_memory: Value = field(name="spark.executor.memory", default=None)
    driver_memory: Value = field(name="spark.driver.memory", default=None)
    task_cpus: Value = field(name="spark.task.cpus", default=None)
    task_gpus: Value = field(name="spark.task.resource.gpu.amount", default=None)
    executor_gpus: Value = field(name="spark.executor.resource.gpu.amount", default=None)
    shuffle_partitions: Value = field(name="spark.sql.shuffle.partitions", default=None)
    parallelism: Value = field(name="spark.default.parallelism", default=None)
    adaptive: Value = field(name="spark.sql.adaptive.enabled", default=None)


class ResourceRequest(Struct, gc=False):
    amount: float = field(name="Amount", default=1)


type Requests = Mapping[str, ResourceRequest]


class TaskNeeds(NamedTuple):
    """A task's cores, and the most tasks that an executor's GPUs or other devices allow."""

    task_cores: float = 1.0
    max_tasks: float = math.inf

    @classmethod
    def of(cls, task: Requests, devices: Mapping[str, float]) -> "TaskNeeds":
        """`devices` counts an executor's resources by name. It has one of any that is unknown."""
        amounts = {name: need.amount for name, need in task.items() if 1e-3 <= need.amount < 1e6}
        cores = amounts.pop("cpus", 1.0)
        limits = [float(slots_in(devices.get(name, 1), each)) for name, each in amounts.items()]
        return cls(cores, min(limits, default=math.inf))


@dataclass(frozen=True)
class Sizing:
    """What the properties say, with Spark's defaults where they say nothing.

    sql_partitions: each value that the property for SQL had, with the latest first.
    parallelism: the number of tasks for an RDD's shuffle, if it is set.
    task, devices: the default resource profile, for versions that do not log one.
    """

    executor_memory: float
    sql_partitions: tuple[int, ...]
    parallelism: int | None
    task: Requests
    devices: Mapping[str, float]
    adaptive: bool

    @classmethod
    def of(cls, properties: Sequence[Properties], *, local: bool) -> "Sizing":
        """Later properties override earlier ones. In `local` mode the driver is the executor."""
        given = {
            name: value
            for one in properties
            for name in Properties.__struct_fields__
            if (value := getattr(one, name)) is not None
        }

        def numbers(**names: str) -> dict[str, float]:
            found = {key: spark_bytes(str(given.get(name)), 1) for key, name in names.items()}
            return {key: number for key, number in found.items() if 0 < number < 1e9}

        memory = spark_bytes(str(given.get("driver_memory" if local else "executor_memory")))
        written = dict.fromkeys(str(one.shuffle_partitions) for one in reversed(properties))
        partitions = [int(text) for text in written if re.fullmatch("[1-9][0-9]{,8}", text)]
        parallelism = numbers(count="parallelism")
        task = numbers(cpus="task_cpus", gpu="task_gpus")
        return cls(
            executor_memory=memory if MIN_MEMORY <= memory < math.inf else DEFAULT_MEMORY,
            sql_partitions=tuple(partitions or [DEFAULT_PARTITIONS]),
            parallelism=math.ceil(parallelism["count"]) if parallelism else None,
            task={name: ResourceRequest(amount) for name, amount in task.items()},
            devices=numbers(gpu="executor_gpus"),
            adaptive=str(given.get("adaptive")).lower() == "true",
        )


def spark_bytes(text: str, plain: float = MEBIBYTE) -> float:
    """A size as Spark reads it, such as "4g", or NaN. A number with no unit counts `plain` bytes.

    All of Spark's units are powers of 1024, however they are spelt.
    """
    if not (size := _SIZE.fullmatch(text.strip().lower())):
        return math.nan
    unit = size[2] or size[3]
    return float(size[1]) * (1024.0 ** "bkmgt".index(unit) if unit else plain)


def slots_in(cores: Any, task_cores: Any, max_tasks: Any = math.inf) -> Floats:
    """The tasks that an executor runs at once, which is at least one."""
    return np.asarray(np.clip(np.floor(cores / task_cores + 1e-9), 1, max_tasks), float)
