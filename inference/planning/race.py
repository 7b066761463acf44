"""Finding the best plans without simulating all of them in full."""

from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.inference.planning.candidates import Candidates
from forerun.inference.planning.goal import Goal, Outcomes

ROUNDS = (12, 48, 192)  # draws for each plan that is still in the race
ERRORS = 2.5  # standard errors by which a plan must lose, and its betters must win
FEWEST_KEPT = 10
# Up to this many finalists get all of the fit's draws. More of them share as many.
MOST_IN_FULL = 200
FEWEST_DRAWS = 200


class Race(NamedTuple):
    rows: Ints  # the finalists
    outcomes: Outcomes
    # Rough expected values of every plan, from the last round that it ran in.
    seconds: Floats
    cost: Floats


def race(candidates: Candidates, goal: Goal, top: int) -> Race:
    """Drop a plan once, even with luck, it would lose to `top` others without. 0 keeps all."""
    rows, kept = np.arange(len(candidates)), max(top or len(candidates), FEWEST_KEPT)
    seconds, cost = np.full((2, len(rows)), np.nan)

    def simulate(count: int) -> Outcomes:
        outcomes = candidates.simulate(rows, count)
        seconds[rows] = np.nanmean(outcomes.seconds, axis=1)
        if outcomes.cost is not None:
            cost[rows] = np.nanmean(outcomes.cost, axis=1)
        return outcomes

    for count in ROUNDS:
        if len(rows) <= 2 * kept or count >= candidates.size:
            break
        outcomes = simulate(count)
        bar = np.partition(goal.score(outcomes, ERRORS), kept - 1)[kept - 1]
        rows = rows[goal.score(outcomes, -ERRORS) <= bar]
    shared = max(FEWEST_DRAWS, MOST_IN_FULL * candidates.size // len(rows))
    return Race(rows, simulate(min(candidates.size, shared)), seconds, cost)
