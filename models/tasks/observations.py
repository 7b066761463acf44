"""A trace, reduced to the arrays that the task model's likelihood needs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.tasks.parts import PARTS, UNLABELLED, Part, split_into_parts
from forerun.data.tasks.trace import SETTINGS, Trace
from forerun.models.tasks import terms
from forerun.models.tasks.layers.layout import Data
from forerun.models.tasks.locality import guess_log_odds
from forerun.models.tasks.nodes import place_nodes
from forerun.models.tasks.priors import TaskPriors, scaled_to
from forerun.models.tasks.summaries import summarise

LOAD_LEVELS = 8  # events share a cell when their load is in the same eighth of the full load
SIZE_LEVELS = 1  # and their volumes are alike, with this many levels to a doubling


@dataclass(frozen=True)
class Observations:
    """One machine type's events and runs, and what the likelihood reads of them."""

    events: pd.DataFrame
    runs: pd.DataFrame
    priors: TaskPriors  # with every `rate` filled in
    centre: dict[str, float]
    knots: Floats
    nodes: Floats  # the GP inputs of each part
    data: Data

    @property
    def has_unlabelled(self) -> bool:
        return len(self.data.pool_index) > 0

    @property
    def effects_in_part(self) -> int:
        """The weights, settings and runs of one part."""
        return (
            sum(self.data.trend.shape[1:])
            + int(self.data.node_of_setting.shape[1])
            + len(self.runs)
        )


def observe(trace: Trace, priors: TaskPriors) -> Observations:
    events = split_into_parts(trace)
    # One machine has no other to fetch from. Left open, its stalled reads would pass for fast
    # remote ones, and bend their trend in N.
    alone = (events["part"] == UNLABELLED) & (events["machines"] == 1)
    events.loc[alone, ["part", "local"]] = Part.local_read, 1
    events["rate"] = events["seconds"] / events["volume"]
    capacity = events["machines"] * events["slots"]
    busy = events["busy"].fillna(capacity)
    events["load"] = terms.load(busy, events["machines"])
    events["load_level"] = LOAD_LEVELS * (busy - 1) // np.maximum(capacity - 1, 1)
    events["size_level"] = np.round(SIZE_LEVELS * np.log2(events["volume"]))
    is_read = events["phase"] == "read"
    events.loc[is_read, "log_odds"] = guess_log_odds(events[is_read])

    runs = events.groupby("run")[list(SETTINGS)].first()
    runs["setting"] = runs.groupby(list(SETTINGS), sort=False).ngroup()
    centre = terms.centre_of(runs)
    guessed = np.where(events["log_odds"] > 0, Part.local_read, Part.remote_read)
    priors = scaled_to(priors, events.assign(part=np.where(is_read, guessed, events["part"])))
    knots = terms.knots(int(runs["replication"].mode()[0]))
    nodes, structure = place_nodes(runs, centre, knots, priors)
    log_rate = np.log([priors.rate[part] for part in PARTS])
    return Observations(
        events=events,
        runs=runs,
        priors=priors,
        centre=centre,
        knots=knots,
        nodes=nodes,
        data=Data(**summarise(events, runs, centre, log_rate), **structure),
    )
