"""The tasks that the likelihood reads, and what the priors need to know of each stage."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.spark.reader import Application

# A stage's tasks share hosts and moments, so that more than a few dozen would overstate what they
# teach about its parameters. Forecasts still start from every task.
MOST_IN_WAVE, FEWEST_IN_WAVE, MOST_IN_ALL = 32, 4, 20_000
MOSTLY = 0.75


@dataclass(frozen=True)
class Observations:
    """tasks: rows of the application's, with the position of each one's `previous` run, or -1.

    stages: `typical` and `usual` seconds, `length`, `mostly_first`, the typical `size`, the
        `remote` share, and how many of each wave are seen, as `later_seen` and `first_seen`.
    """

    application: Application
    tasks: pd.DataFrame
    stages: pd.DataFrame

    @property
    def log_driver(self) -> Floats:
        """Each run's log seconds of waiting for the driver."""
        app = self.application
        delays = app.cells.pivot(index="stage", columns="run", values="delay")
        total = delays.apply(lambda own: own.fillna(delays[0])).sum() + app.runs["tail"]
        return np.asarray(np.log(np.maximum(total.to_numpy(), 1e-3)))


def observe(application: Application) -> Observations:
    cells = application.cells
    tasks = application.tasks.join(cells[["stage", "tasks", "slots"]], on="cell")
    chosen = _chosen(tasks, len(cells))
    # Runs go from the fewest slots up, so that a task may join the first wave but seldom leaves.
    chosen = chosen.sort_values(["stage", "tasks", "key", "slots", "cell"], ignore_index=True)
    same = chosen.duplicated(["stage", "tasks", "key"]).to_numpy()
    leaves = (chosen["first"].shift(fill_value=False) & ~chosen["first"]).to_numpy()
    previous: Ints = np.where(same & ~leaves, np.arange(len(chosen)) - 1, -1)
    chosen = chosen.assign(previous=previous)
    return Observations(application, chosen, _stages(tasks, chosen))


def _chosen(tasks: pd.DataFrame, cells: int) -> pd.DataFrame:
    """Evenly spaced ranks of each wave in a stage's extreme runs, and those tasks in every run."""
    most = np.clip(MOST_IN_ALL // (2 * cells), FEWEST_IN_WAVE, MOST_IN_WAVE)
    ordered = tasks.drop_duplicates("cell").sort_values("slots", kind="stable")
    ends = ordered.groupby(["stage", "tasks"])["cell"].agg(["first", "last"]).to_numpy()
    own = tasks[tasks["cell"].isin(ends.ravel())].sort_values("seconds", kind="stable")
    waves = own.groupby(["cell", "first"])
    rank, step = waves.cumcount(), np.maximum((waves["key"].transform("size") - 1) / (most - 1), 1)
    spaced = own[(rank / step).round().mul(step).round() == rank]
    return tasks.merge(spaced[["stage", "tasks", "key"]].drop_duplicates())


def _stages(tasks: pd.DataFrame, chosen: pd.DataFrame) -> pd.DataFrame:
    own = tasks[tasks["cell"] == tasks["stage"]]  # the first run
    seconds, stage = own["seconds"], own["stage"]
    first, later = (seconds.where(own["first"] == f).groupby(stage).median() for f in (True, False))
    mostly_first = chosen.groupby("stage")["first"].mean() > MOSTLY
    main = chosen[chosen["first"] == mostly_first.to_numpy()[chosen["stage"]]]
    fresh = chosen[chosen["previous"] < 0].groupby("stage")["first"]
    return pd.DataFrame(
        {
            "first_seen": fresh.sum(),
            "later_seen": fresh.size() - fresh.sum(),
            "typical": first.where(mostly_first, later.fillna(first)).fillna(later),
            "usual": later.fillna(first),
            # The length of the task in which a typical second of the stage is spent.
            "length": (seconds**2).groupby(stage).sum() / seconds.groupby(stage).sum(),
            "mostly_first": mostly_first,
            "size": main.groupby("stage")["size"].median(),
            "remote": tasks.groupby("stage")["remote"].mean(),
        }
    )
