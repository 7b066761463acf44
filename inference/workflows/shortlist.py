"""The few plans of a step that are worth combining with those of the others."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.workflows.workflow import Repeats
from forerun.inference.planning.race import ERRORS, ROUNDS
from forerun.inference.workflows.choices import Choices
from forerun.inference.workflows.frontier import cover

PLANS = 40  # for a step, unless that leaves its clusters fewer than the next
FEWEST_FOR_A_CLUSTER = 3
SLOW = 2  # standard deviations above the mean
SCENARIOS = np.array([-1.2, 0, 1.2])  # three equally likely values with a variance near 1


class Shortlist(NamedTuple):
    choices: Choices
    seconds: Floats  # plan × scenario: all the repeats when quick, usual and slow


def shortlist(choices: Choices) -> Shortlist:
    """On each cluster, the plans that are quickest on average or in a slow run.

    There cost follows time, so these hold the step's frontier of time and cost.
    """
    each = max(FEWEST_FOR_A_CLUSTER, PLANS // len(np.unique(choices.cluster)))
    for count in ROUNDS[:-1]:
        if np.bincount(choices.cluster).max() > each:
            mean, sd, drawn = _moments(choices, count)
            error = ERRORS * sd / np.sqrt(drawn)
            quick = _may_lead(mean, error, choices.cluster, each)
            steady = _may_lead(mean + SLOW * sd, error * np.sqrt(1 + SLOW**2 / 2), choices.cluster)
            choices = choices.take(np.flatnonzero(quick | steady))
    mean, sd, _ = _moments(choices, ROUNDS[-1])
    measures = np.stack([mean, mean + SLOW * sd])
    members = [np.flatnonzero(choices.cluster == one) for one in np.unique(choices.cluster)]
    rows = np.sort(np.concatenate([own[cover(measures[:, own], each)] for own in members]))
    return Shortlist(choices.take(rows), _scenarios(mean[rows], sd[rows], choices.step.repeats))


def _moments(choices: Choices, count: int) -> tuple[Floats, Floats, Ints]:
    """The mean and sd of one run of each plan, and the number of draws behind them."""
    plans = choices.plans
    seconds = plans.forecaster.draws(plans.settings, min(count, plans.size))
    return np.nanmean(seconds, axis=1), np.nanstd(seconds, axis=1), np.isfinite(seconds).sum(axis=1)


def _may_lead(value: Floats, error: Floats, cluster: Ints, places: int = 1) -> Bools:
    """Whether a plan has one of its cluster's first places, or with luck could be the first."""
    bar = pd.Series(value + error).groupby(cluster).transform("min").to_numpy()
    place = pd.Series(value).groupby(cluster).rank(method="first").to_numpy()
    leads: Bools = (value - error <= bar) | (place <= places)
    return leads


def _scenarios(mean: Floats, sd: Floats, repeats: Repeats) -> Floats:
    counts = np.array(repeats.counts, float)
    times = np.average(counts, weights=repeats.chances)
    unsure = np.average((counts / times - 1) ** 2, weights=repeats.chances)
    spread = np.sqrt(np.log1p((sd / mean) ** 2 + unsure))
    factors = np.exp(spread[:, None] * SCENARIOS)
    seconds: Floats = times * mean[:, None] * factors / factors.mean(axis=1, keepdims=True)
    return seconds
