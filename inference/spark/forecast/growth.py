"""How each stage's tasks multiply, and grow, with the cluster and with the input."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.spark.log import slots_in
from forerun.data.spark.reader import Application

# What holds the powers of slots and of input to their defaults. When both changed between logs,
# the input gets the credit.
FIRMNESS = np.array([0.005, 0.002])


@dataclass(frozen=True)
class Growth:
    """For each stage, the powers to which its tasks and its data follow slots and input."""

    tasks: Floats  # stage × 2
    data: Floats  # of the input alone

    @classmethod
    def of(cls, app: Application) -> "Growth":
        """Until logs show otherwise, a scan gets more tasks and any other stage longer ones."""
        first = app.cells[: len(app.stages)]
        scans = (first["tasks"] > 1) & (first["input"] > first["volume"] / 2)
        tasks, data = np.outer(scans, [0.0, 1.0]), np.ones(len(first))
        if len(app.runs) == 1:
            return cls(tasks, data)
        x = np.log(np.column_stack([slots_of(app.runs), app.runs["input_scale"]]))
        for stage, (_, own) in enumerate(app.cells.groupby("stage")):
            tasks[stage] = _powers(x[own["run"]], own["tasks"], tasks[stage])
            if own["volume"].all():
                data[stage] = _powers(x[own["run"]], own["volume"], np.array([0.0, 1.0]))[1]
        return cls(tasks.clip(0, 1), data.clip(0, 2))

    def apply(self, tasks: Ints, slots: Floats, scale: Floats) -> tuple[Ints, Floats]:
        """The stages' tasks, and the log change in each one's data, for these two ratios."""
        grown = np.maximum(
            np.rint(tasks * slots ** self.tasks[:, 0] * scale ** self.tasks[:, 1]), 1
        )
        return grown.astype(np.int64), self.data * np.log(scale) - np.log(grown / tasks)


def slots_of(clusters: pd.DataFrame) -> Floats:
    each = slots_in(clusters["cores"], clusters["task_cores"])
    return np.asarray(clusters["executors"] * each, float)


def _powers(x: Floats, values: "pd.Series[float]", default: Floats) -> Floats:
    x, y = x - x.mean(axis=0), np.log(values.to_numpy(float))
    return default + np.linalg.solve(x.T @ x + np.diag(FIRMNESS), x.T @ (y - x @ default))
