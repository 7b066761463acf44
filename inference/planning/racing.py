"""Finding the best plans without simulating all of them in full.

This is a racing algorithm: every plan gets a few draws, those that are clearly worse than the
leaders drop out, and the rest get more. The plans that remain at the end are the finalists.
"""

from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.inference.planning.candidates import Candidates
from forerun.inference.planning.goal import PENALTY, Goal, Outcomes, share_within

ROUNDS = (12, 48, 192)  # draws for each plan that is still in the race
MARGIN = 2.5  # the half-width of the bounds on a score, in Monte Carlo standard errors
MIN_KEPT = 10  # a plan drops out only if at least this many others are clearly better
# Up to this many finalists get all of the fit's draws. Any more divide the same total among them.
MAX_FULLY_SIMULATED = 200
MIN_FINAL_DRAWS = 200
# A heavy-tailed leader gets enough draws that, if it only just meets the deadline, about this
# many of them are late.
LATE_DRAWS = 15


class Race(NamedTuple):
    rows: Ints  # the finalists
    outcomes: Outcomes  # of the finalists
    # Rough means for every plan, from the last round in which it was simulated.
    seconds: Floats
    cost: Floats


def race(candidates: Candidates, goal: Goal, top: int, *, heavy_tailed: bool = False) -> Race:
    """Drop a plan when its optimistic bound is worse than the pessimistic bounds of `top` others.

    With a `top` of 0, all plans are kept.

    A few draws of a `heavy_tailed` time may show none of its rare delays, such as interruptions, so
    they can prove a plan bad but never good. The pessimistic bounds then come from a few leaders,
    with many more draws.
    """
    rows, kept = np.arange(len(candidates)), max(top or len(candidates), MIN_KEPT)
    seconds, cost = np.full((2, len(rows)), np.nan)
    min_draws, threshold, were_sure_to_qualify = MIN_FINAL_DRAWS, np.inf, False
    if heavy_tailed:
        min_draws = max(min_draws, round(LATE_DRAWS / (1 - goal.confidence)))

    def simulate(plans: Ints, count: int) -> Outcomes:
        outcomes = candidates.simulate(plans, min(count, candidates.size))
        seconds[plans] = np.nanmean(outcomes.seconds, axis=1)
        if outcomes.cost is not None:
            cost[plans] = np.nanmean(outcomes.cost, axis=1)
        return outcomes

    def bounds(outcomes: Outcomes) -> list[Floats]:
        """Each plan's optimistic and pessimistic score."""
        if heavy_tailed:
            return [_empirical_score(goal, outcomes, margin) for margin in (-MARGIN, MARGIN)]
        return [goal.score(outcomes, margin) for margin in (-MARGIN, MARGIN)]

    for count in ROUNDS:
        if len(rows) <= 2 * kept or count >= candidates.size:
            break
        optimistic, pessimistic = bounds(simulate(rows, count))
        if heavy_tailed:
            leaders = np.sort(rows[np.argsort(pessimistic)[: 2 * kept]])
            _, pessimistic = bounds(simulate(leaders, min_draws))
            threshold = min(threshold, np.sort(pessimistic)[kept - 1])
            rows = np.union1d(rows[optimistic <= threshold], leaders[pessimistic <= threshold])
        else:
            threshold = np.sort(pessimistic)[kept - 1]
            rows = rows[optimistic <= threshold]
            were_sure_to_qualify |= bool(threshold < PENALTY / 2)
    final_draws = max(min_draws, MAX_FULLY_SIMULATED * candidates.size // len(rows))
    outcomes = simulate(rows, final_draws)
    if were_sure_to_qualify and goal.meets(outcomes).sum() < min(top, kept):
        return race(candidates, goal, top, heavy_tailed=True)  # the tails were not log-normal
    return Race(rows, outcomes, seconds, cost)


def _empirical_score(goal: Goal, outcomes: Outcomes, margin: float) -> Floats:
    """As `Goal.score`, for times that are far from log-normal.

    The quantile that must meet the deadline is bounded by an order statistic of the draws.
    """
    if goal.deadline is None:
        return goal.score(outcomes, margin)
    seconds = outcomes.seconds
    error = np.sqrt(goal.confidence * (1 - goal.confidence) / seconds.shape[1])
    level = np.clip(goal.confidence + margin * error, 0, 1)
    bound = np.nanquantile(seconds, level, axis=1, method="inverted_cdf", keepdims=True)
    # With every draw set to the bound, `Goal.score` adds no further error to the time.
    score = goal.score(Outcomes(np.broadcast_to(bound, seconds.shape), outcomes.cost), margin)
    # It then gives a late plan no chance at all, so its chance is put back.
    chance = share_within(seconds, goal.deadline)
    chance -= margin * np.sqrt((chance * (1 - chance) + 1 / seconds.shape[1]) / seconds.shape[1])
    lateness = np.log(bound[:, 0] / goal.deadline)
    return score - np.where((lateness > 0) & (chance > 0), lateness + chance.clip(max=1), 0)
