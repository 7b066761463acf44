"""Whether a stage's tasks spill to disk, which they do when their data outgrow their memory.

A stage's margin is the log of the memory that its average task wants, over what it has in the
first run. Its prior is Normal. Each log in which the stage spilled, or did not, bounds it on one
side, so the posterior is that Normal, truncated.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from forerun.data.arrays import Floats
from forerun.data.spark.reader import Application

EXPANSION, EXPANSION_SD = 4.0, 1.1  # of bytes on disk, when they become objects in memory
MEASURED_SD = 0.35  # where a log has the peak memory, or the bytes that were spilled
MAX_EXPANSION = 30  # a peak above this is the least that Spark allocates, and not the data
HOLDS_DATA = 0.6  # the chance that a shuffle sorts or aggregates, and does not just stream
SPREAD = 0.15  # of the log memory that a stage's tasks want
FEW = 0.02  # a share of tasks that counts as none


@dataclass(frozen=True)
class Margins:
    """The posterior of each stage's margin. With the chance 1 − `holds`, it never spills."""

    mean: Floats
    sd: Floats
    lower: Floats  # the bounds, as quantiles of the prior
    upper: Floats
    holds: Floats

    @classmethod
    def of(cls, app: Application) -> "Margins":
        cells = app.cells
        mean, sd, holds = _prior(cells)
        # Where some tasks spilled and others did not, their share gives the margin.
        edge = SPREAD * ndtri(cells["spilled"].clip(FEW, 1 - FEW)) - cells["pressure"]
        lower = edge.where(cells["spilled"] > FEW, -np.inf).groupby(cells["stage"]).max()
        upper = edge.where(cells["spilled"] < 1 - FEW, np.inf).groupby(cells["stage"]).min()
        bounds = np.sort([lower, upper], axis=0)  # which cross if the logs disagree
        spilled = np.isfinite(bounds[0])
        mean = np.where(spilled, mean.clip(*bounds), mean)
        low, high = ndtr((bounds - mean) / sd)
        holds = np.where(spilled, 1, holds * high / (holds * high + 1 - holds))
        return cls(mean, sd, low, high, holds)

    def draw(self, rng: np.random.Generator, draws: int) -> Floats:
        """As draw × stage, and −∞ where a stage never spills."""
        place, kind = rng.random((draws, 2, len(self.mean))).transpose(1, 0, 2)
        margin = self.mean + self.sd * ndtri(self.lower + place * (self.upper - self.lower))
        return np.where(kind < self.holds, margin, -np.inf)


def spilled_share(margin: Floats, pressure: Floats) -> Floats:
    """The share of tasks that spill, at a log ratio of data to memory over the first run's."""
    share = (ndtr((margin + pressure) / SPREAD) - FEW) / (1 - 2 * FEW)
    return np.asarray(share.clip(0, 1))


def _prior(cells: pd.DataFrame) -> tuple[Floats, Floats, Floats]:
    """Each stage's mean and sd, and the chance that it holds data, from its fullest run."""
    cells = cells.sort_values(["spilled", "pressure"]).drop_duplicates("stage", keep="last")
    cells = cells.sort_values("stage")
    shuffles = cells["shuffle_read"] + cells["shuffle_written"] > 0
    # A scan holds its input only if much of it is passed on, and then it may hold all.
    passed_on = cells["input_bytes"].clip(upper=10 * cells["shuffle_written"])
    data = np.maximum(cells[["shuffle_read", "shuffle_written"]].max(axis="columns"), passed_on) + 1
    # The last part of a task's data, half its memory on average, is never spilled.
    after_spill = cells["spilled_memory"] + cells["task_memory"] / 2
    measured = after_spill.where(cells["spilled"] > FEW, cells["peak_memory"])
    is_known = (cells["spilled"] > FEW) | measured.between(1, MAX_EXPANSION * data)
    wanted = measured.where(is_known, EXPANSION * data)
    return (
        np.asarray(np.log(wanted / cells["task_memory"]) - cells["pressure"]),
        np.where(is_known, MEASURED_SD, EXPANSION_SD),
        np.where(is_known, 0.99, HOLDS_DATA * shuffles),
    )
