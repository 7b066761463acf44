"""How each stage's tasks and data follow the input, the slots and the shuffle partitions.

Both are power laws, whose exponents have Normal priors and so a posterior in closed form.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.spark.reader import Application
from forerun.data.spark.sizing import slots_in

# The ridge penalties that shrink the exponents of slots and of input towards their defaults. Each
# is the variance of a log count or amount about its power law, over that of the exponent's prior.
PENALTY = np.array([0.005, 0.02])
SPLIT_BYTES = 128 * 2**20  # the input that Spark gives one task


class Exponent(NamedTuple):
    """The prior of an exponent of the input."""

    mean: float
    sd: float


SCAN_TASKS = Exponent(1, 0.1)  # more splits, of the same size
SCAN_DATA = Exponent(1.02, 0.06)  # in effect, since a larger input fits the caches less well
COALESCED_TASKS = Exponent(0.5, 0.3)  # adaptive execution aims at a size, above a least number
OTHER_TASKS, OTHER_DATA = Exponent(0, 0.15), Exponent(1, 0.15)
FIXED = Exponent(0, 0)


class Change(NamedTuple):
    """A new run's settings over those of the logs' cells that it starts from, by stage."""

    slots: Floats
    input_scale: Floats
    partitions: Floats


@dataclass(frozen=True)
class Growth:
    """The posterior of each stage's exponents."""

    tasks: Floats  # stage × 2, of the slots and of the input
    tasks_sd: Floats  # of the second
    data: Floats  # of the input
    data_sd: Floats
    partitioned: Bools
    coalesced: Bools
    fill: Floats  # the share of a split that a scan of one task reads, and else 1

    @classmethod
    def of(cls, app: Application) -> "Growth":
        partitioned, coalesced = (
            app.stages[c].to_numpy(bool) for c in ("partitioned", "coalesced")
        )
        (tasks, tasks_sd), (data, data_sd) = _priors(app)
        tasks = np.column_stack([np.zeros_like(tasks), tasks])
        runs = app.runs
        slots = runs["executors"] * slots_in(runs["cores"], runs["task_cores"])
        x = np.log(np.column_stack([slots, runs["input_scale"]]))
        for stage, (_, cells) in enumerate(app.cells.groupby("stage") if len(runs) > 1 else ()):
            at = x[cells["run"]]
            shrinkage = (1 + at[:, 1].var() * len(at) / PENALTY[1]) ** -0.5
            if coalesced[stage] or not partitioned[stage]:
                tasks[stage] = _exponents(at, cells["tasks"], tasks[stage])
                tasks_sd[stage] *= shrinkage
            if cells["volume"].all():
                data[stage] = _exponents(at, cells["volume"], np.array([0, data[stage]]))[1]
                data_sd[stage] *= shrinkage
        return cls(
            tasks.clip(0, 1), tasks_sd, data.clip(0, 2), data_sd, partitioned, coalesced, _fill(app)
        )

    def task_counts(self, had: Ints, change: Change, partitions: float, z: float) -> Ints:
        """Each stage's tasks, if the exponents of the input are `z` sds above their means."""
        of_input = np.maximum(self.tasks[:, 1] + z * self.tasks_sd, 0)
        counts = had * change.slots ** self.tasks[:, 0] * change.input_scale**of_input
        counts = np.where(had == 1, counts * self.fill, counts)
        counts = np.where(self.partitioned & ~self.coalesced, had * change.partitions, counts)
        counts = np.where(self.coalesced, np.minimum(counts, partitions), counts)
        return np.asarray(np.maximum(np.rint(counts), 1), np.int64)

    def log_data(self, change: Change, z: Floats) -> Floats:
        """The log change in each stage's data, as draw × stage, for a `z` of draw × 1."""
        return np.asarray((self.data + z * self.data_sd) * np.log(change.input_scale))


def _priors(app: Application) -> tuple[Floats, Floats]:
    """The means and sds for the tasks, and those for the data, each as 2 × stage."""
    first = app.cells[: len(app.stages)]
    counts, scans = first["tasks"].to_numpy(), (first["input"] > first["volume"] / 2).to_numpy()
    sources = app.edges[app.edges["reads"]].groupby("stage")["before"].agg(list)
    tasks, fill = list[Exponent](), _fill(app)
    for stage, about in enumerate(app.stages.to_dict("records")):
        # Unless it is told otherwise, an RDD's shuffle keeps the number of tasks that it reads.
        alike = [tasks[s] for s in sources.get(stage, []) if counts[s] == counts[stage]]
        if about["partitioned"]:
            tasks.append(COALESCED_TASKS if about["coalesced"] else FIXED)
        elif about["barrier"] or (counts[stage] == 1 and fill[stage] == 1):
            tasks.append(FIXED)
        else:
            tasks.append(SCAN_TASKS if scans[stage] else max(alike, default=OTHER_TASKS))
    data = [SCAN_DATA if scan else OTHER_DATA for scan in scans]
    return np.array(tasks, float).T, np.array(data, float).T


def _fill(app: Application) -> Floats:
    """A lone task that read more than a split had input that cannot be split."""
    first = app.cells[: len(app.stages)]
    is_lone_scan = (first["tasks"] == 1) & (first["input_bytes"] > first["volume"] / 2)
    return np.asarray(np.where(is_lone_scan, first["input_bytes"] / SPLIT_BYTES, 1).clip(max=1))


def _exponents(x: Floats, values: "pd.Series[float]", default: Floats) -> Floats:
    x, y = x - x.mean(axis=0), np.log(values.to_numpy(float))
    return default + np.linalg.solve(x.T @ x + np.diag(PENALTY), x.T @ (y - x @ default))
