"""One ranking of on-demand and interruptible plans, and how the best of each compare."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.inference.interruptions.race import wary_race
from forerun.inference.planning.candidates import NEVER, Candidates, Pool
from forerun.inference.planning.goal import Goal, Outcomes
from forerun.inference.planning.race import Race, race
from forerun.inference.planning.ranking import Ranking, check_search, in_order

MARKET, ON_DEMAND, INTERRUPTIBLE = "market", "on-demand", "interruptible"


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
    races = race(on_demand, goal, top), wary_race(interruptible, goal, top)
    return Comparison(in_order(pool, goal, _joined(*races), level), terms)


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
