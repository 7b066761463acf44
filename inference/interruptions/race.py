"""The race of interruptible plans.

A few draws may show no interruption at all, so they can prove a plan bad but never good. The bar
is therefore set by a few leaders, which get many more draws.
"""

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.inference.planning.candidates import Candidates
from forerun.inference.planning.goal import Goal, Outcomes
from forerun.inference.planning.race import (
    ERRORS,
    FEWEST_DRAWS,
    FEWEST_KEPT,
    MOST_IN_FULL,
    ROUNDS,
    Race,
)

LATE_DRAWS = 15  # a leader that only just meets the deadline should show this many


def wary_race(candidates: Candidates, goal: Goal, top: int) -> Race:
    """As `race`: drop a plan once, even with luck, it would lose to `top` others without."""
    rows, kept = np.arange(len(candidates)), max(top or len(candidates), FEWEST_KEPT)
    seconds, cost = np.full((2, len(rows)), np.nan)
    many, bar = max(FEWEST_DRAWS, round(LATE_DRAWS / (1 - goal.confidence))), np.inf

    def simulate(own: Ints, count: int) -> Outcomes:
        outcomes = candidates.simulate(own, min(count, candidates.size))
        assert outcomes.cost is not None
        seconds[own], cost[own] = np.nanmean([outcomes.seconds, outcomes.cost], axis=2)
        return outcomes

    for count in ROUNDS:
        if len(rows) <= 2 * kept or count >= candidates.size:
            break
        outcomes = simulate(rows, count)
        leaders = np.sort(rows[np.argsort(_score(goal, outcomes, ERRORS))[: 2 * kept]])
        proven = _score(goal, simulate(leaders, many), ERRORS)
        bar = min(bar, np.sort(proven)[kept - 1])
        rows = np.union1d(rows[_score(goal, outcomes, -ERRORS) <= bar], leaders[proven <= bar])
    shared = max(many, MOST_IN_FULL * candidates.size // len(rows))
    return Race(rows, simulate(rows, shared), seconds, cost)


def _score(goal: Goal, outcomes: Outcomes, errors: float) -> Floats:
    """Interrupted times are far from log-normal, so their tail is bounded by counting draws."""
    if goal.deadline is None:
        return goal.score(outcomes, errors)
    seconds = outcomes.seconds
    error = np.sqrt(goal.confidence * (1 - goal.confidence) / seconds.shape[1])
    level = np.clip(goal.confidence + errors * error, 0, 1)
    tail = np.nanquantile(seconds, level, axis=1, method="inverted_cdf", keepdims=True)
    # Draws without spread leave the goal nothing to estimate about the time.
    return goal.score(Outcomes(np.broadcast_to(tail, seconds.shape), outcomes.cost), errors)
