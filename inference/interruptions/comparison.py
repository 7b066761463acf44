"""One ranking of on-demand and interruptible plans, and how the best of each compare."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.inference.planning.candidates import NEVER, Candidates, Pool
from forerun.inference.planning.goal import Goal, Outcomes
from forerun.inference.planning.race import Race, race
from forerun.inference.planning.ranking import Ranking, check_search, in_order

MARKET, ON_DEMAND, INTERRUPTIBLE = "market", "on-demand", "interruptible"
FEWEST_DRAWS = 60
LATE_DRAWS = 3  # a plan that just meets the deadline should show this many


@dataclass(frozen=True)
class Comparison:
    """`ranking` holds every finalist of both markets."""

    ranking: Ranking
    terms: str

    @property
    def leaders(self) -> pd.DataFrame:
        """The best plan of each market, the better first. The index is the place in `ranking`."""
        return self.ranking.plans.drop_duplicates(MARKET)

    @property
    def cautions(self) -> list[str]:
        dropped = int((self.ranking.race.seconds > NEVER / 2).sum())
        if not dropped:
            return []
        which = "all" if 2 * dropped == len(self.ranking.candidates) else f"{dropped:,} of the"
        return [
            f"Left out {which} interruptible plans, which would hardly ever finish: machines are "
            "lost too soon. Shorter tasks, a higher bid or a lower interruption rate would help."
        ]

    @property
    def findings(self) -> list[str]:
        if len(self.leaders) < 2:
            return []
        spot, usual = (
            self.leaders[self.leaders[MARKET] == name].iloc[0]
            for name in (INTERRUPTIBLE, ON_DEMAND)
        )
        words = f"The best interruptible plan {_in_words(spot)}. "
        words += f"The best on-demand plan {_in_words(usual)}."
        if not self.ranking.goal.constrained:
            words += " Plans are in order of time. With a deadline, the cheapest would come first."
        return [words]


def compare(
    on_demand: Candidates, interruptible: Candidates, goal: Goal, top: int, level: float, terms: str
) -> Comparison:
    """Each market runs its own race, so that the best of each is known whichever wins."""
    pool = Pool(MARKET, {ON_DEMAND: on_demand, INTERRUPTIBLE: interruptible})
    check_search(pool, goal, top, level)
    fewest = FEWEST_DRAWS
    if goal.deadline is not None:
        fewest = max(fewest, round(LATE_DRAWS / (1 - goal.confidence)))
    wary = _TailGoal(goal.deadline, goal.budget, goal.confidence)
    races = race(on_demand, goal, top), race(_AtLeast(interruptible, fewest), wary, top)
    return Comparison(in_order(pool, goal, _joined(*races), level), terms)


@dataclass(frozen=True)
class _AtLeast:
    """Plans that are never judged on a few draws, which may show no interruption at all."""

    plans: Candidates
    fewest: int

    def __len__(self) -> int:
        return len(self.plans)

    @property
    def size(self) -> int:
        return self.plans.size

    def simulate(self, rows: Ints, count: int) -> Outcomes:
        return self.plans.simulate(rows, min(max(count, self.fewest), self.size))

    def describe(self, rows: Ints) -> pd.DataFrame:
        return self.plans.describe(rows)

    def outside(self, rows: Ints) -> list[str]:
        return self.plans.outside(rows)


class _TailGoal(Goal):
    """Interrupted times are far from log-normal, so their tail is bounded by counting draws."""

    def score(self, outcomes: Outcomes, errors: float = 0) -> Floats:
        if self.deadline is None:
            return super().score(outcomes, errors)
        seconds = outcomes.seconds
        error = np.sqrt(self.confidence * (1 - self.confidence) / seconds.shape[1])
        level = np.clip(self.confidence + errors * error, 0, 1)
        tail = np.nanquantile(seconds, level, axis=1, method="inverted_cdf", keepdims=True)
        # Draws without spread leave `Goal` nothing to estimate about the time.
        return super().score(Outcomes(np.broadcast_to(tail, seconds.shape), outcomes.cost), errors)


def _joined(first: Race, second: Race) -> Race:
    """As one race of both sets of plans, without the finalists that would never finish."""
    count = min(one.outcomes.seconds.shape[1] for one in (first, second))
    seconds, cost = (
        np.concatenate([part[:, :count] for part in parts if part is not None])
        for parts in zip(first.outcomes, second.outcomes, strict=True)
    )
    rows, kept = np.append(first.rows, second.rows + len(first.seconds)), seconds[:, 0] < NEVER
    return Race(
        rows[kept],
        Outcomes(seconds[kept], cost[kept]),
        np.append(first.seconds, second.seconds),
        np.append(first.cost, second.cost),
    )


def _in_words(plan: "pd.Series[float]") -> str:
    words = f"takes {_rounded(plan['mean'])} s and costs {_rounded(plan['cost'])} on average"
    if "p_on_time" in plan:
        words += f", and is on time in {plan['p_on_time']:.1%} of runs"
    return words + ("" if plan.get("meets", True) else ", so it does not qualify")


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"
