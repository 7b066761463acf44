"""Which of a task's reads are local: a Markov chain along the reads, in the order they were made.

With probability `colocation` a tile is stored with the one that was read before it, and so has the
same locality. Otherwise it is placed afresh, and is local with probability p. Every read is thus
local with probability p, and tiles are stored in groups whose mean size is 1 / (1 − colocation).
"""

from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.tasks.parts import Part

MARGIN = 1e-12  # keeps a probability that is divided by away from 0 and 1


def chance_after(before: Any, p: Any, colocation: Any) -> Any:
    """The chance that a read is local, given the locality of the read before, or its chance."""
    return p + colocation * (before - p)


def variance_inflation(reads: Any, colocation: Any) -> Any:
    """The variance of the count of local reads among so many, over a binomial's."""
    gap = np.maximum(1 - colocation, 1e-5)
    return 1 + 2 * (1 - gap) / gap * (1 - (1 - (1 - gap) ** reads) / (reads * gap))


def positions(reads: pd.DataFrame) -> "pd.Series[int]":
    """Each read's place in its task, from 0: by `start`, and otherwise by the order of the rows."""
    return reads.sort_values("start", kind="stable").groupby("task").cumcount()


def previous_reads(reads: pd.DataFrame) -> Ints:
    """The row of the read before each, by `task` and `position`, or −1 if that is not here."""
    keys = pd.MultiIndex.from_frame(reads[["task", "position"]])
    is_first = (reads["position"] == 0).to_numpy()
    rows = pd.Series(np.arange(len(reads)), keys)
    before = pd.MultiIndex.from_arrays([reads["task"], reads["position"] - 1])
    found = rows[~keys.duplicated()].reindex(before, fill_value=-1).to_numpy(np.int64)
    return np.where(is_first, -1, found)


def label_before(reads: pd.DataFrame) -> "pd.Series[float]":
    """The label of the read before each: 1 for local, 0 for remote, and NaN if there is none."""
    label = reads["part"].map({Part.local_read: 1.0, Part.remote_read: 0.0}).to_numpy(float)
    previous = previous_reads(reads)
    return pd.Series(np.where(previous < 0, np.nan, label[previous]), reads.index)


def smooth(
    reads: pd.DataFrame, log_ratio: Floats, p: Floats, colocation: Floats, rng: np.random.Generator
) -> tuple[Floats, Bools]:
    """Each read's chance of being local given all its task's reads, and a joint draw of them.

    `log_ratio` is the log likelihood of local over remote, which a label makes infinite. It is
    draw × read, as are `p` and the results. The method is forward filtering and backward sampling.
    """
    from scipy.special import expit, logit  # slow to import, and forecasts have no use for it

    previous = previous_reads(reads)
    steps = [rows for _, rows in sorted(reads.groupby("position").indices.items())]
    predicted, filtered = p.copy(), np.empty_like(p)
    for rows in steps:
        before = np.where(previous[rows] < 0, p[:, rows], filtered[:, previous[rows]])
        predicted[:, rows] = chance_after(before, p[:, rows], colocation).clip(MARGIN, 1 - MARGIN)
        filtered[:, rows] = expit(logit(predicted[:, rows]) + log_ratio[:, rows])

    uniform = rng.random(p.shape)
    smoothed, local = filtered.copy(), uniform < filtered
    for step in reversed(steps):
        rows = step[previous[step] >= 0]
        earlier = previous[rows]
        stays = chance_after(1, p[:, rows], colocation).clip(MARGIN, 1 - MARGIN)
        if_local = filtered[:, earlier] * stays / predicted[:, rows]
        if_remote = filtered[:, earlier] * (1 - stays) / (1 - predicted[:, rows])
        smoothed[:, earlier] = if_remote + smoothed[:, rows] * (if_local - if_remote)
        local[:, earlier] = uniform[:, earlier] < np.where(local[:, rows], if_local, if_remote)
    return smoothed.clip(0, 1), local
