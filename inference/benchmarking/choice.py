"""Which benchmark runs would teach a fit most."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.tasks.jobs import SIDES, SPLITS
from forerun.data.tasks.reader import BLOCK, SETTINGS

type Forecast = Callable[[pd.DataFrame], Floats]  # draws of each run's seconds

LEAST_CHANCE = 0.02  # of being the best, for a plan to be in contention
SHRINKS = (1, 2, 4, 8, 16)


def most_telling(draws: Floats, seconds: float, most: int) -> list[int]:
    """Rows that fit in `seconds` together, each removing the most doubt that the others leave.

    Log times are taken as jointly normal, so a run also settles those that move with it.
    """
    cost = np.median(draws, axis=1)
    doubt = np.atleast_2d(np.cov(np.log(draws)))
    is_open = np.ones(len(draws), bool)
    chosen: list[int] = []
    while len(chosen) < most and (is_open := is_open & (cost <= seconds)).any():
        own = np.maximum(doubt.diagonal(), 1e-12)
        row = int(np.where(is_open, np.square(doubt).sum(axis=1) / own, -1).argmax())
        doubt = doubt - np.outer(doubt[row], doubt[row]) / own[row]
        chosen.append(row)
        is_open[row] = False
        seconds -= cost[row]
    return chosen


def contenders(
    plans: pd.DataFrame, largest: pd.DataFrame, forecast: Forecast, seconds: float
) -> pd.DataFrame:
    """Runs with the clusters and blocks of the plans that may yet be the best.

    Clusters are cut down to the `largest` of those runs, and blocks until a run takes `seconds`.
    """
    plans = plans[(plans["p_best"] >= LEAST_CHANCE) | (np.arange(len(plans)) < 2)]
    runs = plans.reset_index(drop=True)
    for name in ("machines", "slots"):
        runs[name] = runs[name].clip(upper=largest[name].max())
    versions = pd.concat([_shrunk(runs, factor) for factor in SHRINKS])
    quick = versions[np.median(forecast(versions), axis=1) <= seconds]
    return quick[~quick.index.duplicated()].sort_index().drop_duplicates(ignore_index=True)


def _shrunk(plans: pd.DataFrame, factor: int) -> pd.DataFrame:
    blocks = {
        name: np.ceil(plans[side] / plans[split] / plans["tile"] / factor).astype(int)
        * plans["tile"]
        for name, side, split in zip(BLOCK, SIDES, SPLITS, strict=True)
    }
    return plans.assign(**blocks)[list(SETTINGS)]
