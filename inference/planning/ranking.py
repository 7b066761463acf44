"""The result of a search: its finalists in order, with what the user should know about them.

A search may also compare on-demand with interruptible machines, and a report shows its frontier.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import InputError
from forerun.inference.forecasts import beside, check_level, summarise
from forerun.inference.planning.candidates import MAX_PLANS, NEVER, Candidates, Pool
from forerun.inference.planning.goal import Goal, Outcomes, share_within
from forerun.inference.planning.racing import Race, race
from forerun.inference.seeds import check_whole

CLEAR_LEAD = 0.8  # two plans are distinguishable if one beats the other in this share of runs
MARKET, ON_DEMAND, INTERRUPTIBLE = "market", "on-demand", "interruptible"
MAX_FRONTIER_PLANS, FRONTIER_DRAWS = 10, 1_000


@dataclass(frozen=True)
class Ranking:
    """`rows`, `plans` and `outcomes` hold the plans that are shown, best first."""

    candidates: Candidates
    goal: Goal
    level: float
    race: Race
    rows: Ints
    plans: pd.DataFrame
    outcomes: Outcomes
    met: bool  # whether any plan qualifies
    ties: int  # how many plans are indistinguishable from the first

    @property
    def cautions(self) -> list[str]:
        cautions = []
        if not self.met:
            cautions.append("No plan meets the constraints. These come nearest.")
        if self.goal.deadline is not None and self.outcomes.cost is None:
            cautions.append(
                "Plans are in order of time. With a price, the cheapest would come first."
            )
        if self.ties:
            others = "1 other" if self.ties == 1 else f"{self.ties} others"
            cautions.append(
                f"The leaders cannot be told apart: the first plan beats {others} "
                f"in less than {CLEAR_LEAD:.0%} of runs."
            )
        if outside := self.plans["outside"].iloc[0]:
            cautions.append(
                f"The first plan is outside the measured range in {outside}. "
                "Its forecast is an extrapolation."
            )
        return cautions

    def head(self, top: int) -> "Ranking":
        """With only the first plans shown. 0 keeps all."""
        shown = slice(top or None)
        seconds, cost = self.outcomes
        outcomes = Outcomes(seconds[shown], None if cost is None else cost[shown])
        return replace(self, rows=self.rows[shown], plans=self.plans[shown], outcomes=outcomes)


def rank(
    candidates: Candidates, goal: Goal, top: int, level: float, *, heavy_tailed: bool = False
) -> Ranking:
    """The `top` best plans, with intervals at this `level`. See `race` for `heavy_tailed`."""
    check_search(candidates, goal, top, level)
    raced = race(candidates, goal, top, heavy_tailed=heavy_tailed)
    return _rank_finalists(candidates, goal, raced, level).head(top)


def check_search(candidates: Candidates, goal: Goal, top: int, level: float) -> None:
    check_level(level)
    check_whole("top", top, 0, MAX_PLANS)
    if goal.budget is not None and not candidates.priced:
        raise InputError("A budget needs prices. Give a price for a machine, or a table of them.")


def _rank_finalists(candidates: Candidates, goal: Goal, raced: Race, level: float) -> Ranking:
    """Rank all the finalists of a race."""
    seconds, cost = outcomes = raced.outcomes
    order = np.argsort(goal.score(outcomes), kind="stable")
    meets, objective = goal.meets(outcomes), goal.objective(outcomes)
    # If nothing qualifies, the best is the quickest, or without a deadline the cheapest.
    if not meets.any():
        objective = seconds if goal.deadline is not None or cost is None else cost
    eligible = meets if meets.any() else ~meets

    results = with_probabilities(outcomes, goal, level)
    results["p_best"] = _probability_best(objective, eligible)
    if goal.constrained:
        results["meets"] = meets
    results["outside"] = candidates.outside(raced.rows)
    return Ranking(
        candidates,
        goal,
        level,
        raced,
        rows=raced.rows[order],
        plans=beside(candidates.describe(raced.rows), results).iloc[order].reset_index(drop=True),
        outcomes=Outcomes(seconds[order], None if cost is None else cost[order]),
        met=bool(meets.any()),
        ties=int((share_within(objective[order[0]] - objective[meets], 0) < CLEAR_LEAD).sum()),
    )


def _time_and_cost(outcomes: Outcomes, level: float) -> pd.DataFrame:
    """A row for each plan, with the forecast of its time and of any cost."""
    table = summarise(outcomes.seconds, level)
    if outcomes.cost is not None:
        cost = summarise(outcomes.cost, level)
        table = table.assign(cost=cost["mean"], cost_lower=cost["lower"], cost_upper=cost["upper"])
    return table


def with_probabilities(outcomes: Outcomes, goal: Goal, level: float) -> pd.DataFrame:
    """As `_time_and_cost`, with the probability of keeping to each limit."""
    table = _time_and_cost(outcomes, level)
    if goal.deadline is not None:
        table["p_on_time"] = share_within(outcomes.seconds, goal.deadline)
    if goal.budget is not None and outcomes.cost is not None:
        table["p_in_budget"] = share_within(outcomes.cost, goal.budget)
    return table


def _probability_best(objective: Floats, eligible: Bools) -> Floats:
    """The share of runs in which each plan is the best of those eligible. Ties are split."""
    values = np.where(eligible[:, None], objective, np.inf)
    values = values[:, ~np.isnan(values).any(axis=0)]
    wins = values == values.min(axis=0)
    chance: Floats = (wins / wins.sum(axis=0)).mean(axis=1)
    return chance


# On-demand against interruptible machines


@dataclass(frozen=True)
class MarketComparison:
    """`ranking` holds every finalist of both markets."""

    ranking: Ranking
    terms: str  # the market's, in words
    interruptible_plans: int

    @property
    def leaders(self) -> pd.DataFrame:
        """The best plan of each market, the better first. The index is the place in `ranking`."""
        return self.ranking.plans.drop_duplicates(MARKET)

    @property
    def cautions(self) -> list[str]:
        dropped = int((self.ranking.race.seconds > NEVER / 2).sum())
        if not dropped:
            return []
        which = "all" if dropped == self.interruptible_plans else f"{dropped:,} of the"
        return [
            f"Left out {which} interruptible plans, which would hardly ever finish: machines are "
            "lost too soon. Shorter tasks, a higher bid or a lower interruption rate would help."
        ]

    @property
    def findings(self) -> list[str]:
        if len(self.leaders) < 2:
            return []
        interruptible, on_demand = (
            self.leaders[self.leaders[MARKET] == name].iloc[0]
            for name in (INTERRUPTIBLE, ON_DEMAND)
        )
        words = f"The best interruptible plan {_in_words(interruptible)}. "
        words += f"The best on-demand plan {_in_words(on_demand)}."
        if not self.ranking.goal.constrained:
            words += " Plans are in order of time. With a deadline, the cheapest would come first."
        return [words]


def compare_markets(
    on_demand: Candidates, interruptible: Candidates, goal: Goal, top: int, level: float, terms: str
) -> MarketComparison:
    """Each market has a separate race, so that the best of each is found whichever wins."""
    pool = Pool(MARKET, {ON_DEMAND: on_demand, INTERRUPTIBLE: interruptible})
    check_search(pool, goal, top, level)
    races = race(on_demand, goal, top), race(interruptible, goal, top, heavy_tailed=True)
    ranking = _rank_finalists(pool, goal, _merge_races(*races), level)
    return MarketComparison(ranking, terms, len(interruptible))


def _merge_races(first: Race, second: Race) -> Race:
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


# The Pareto frontier of time and cost


class Frontier(NamedTuple):
    name: str
    plans: pd.DataFrame  # in the form of `Ranking.plans`, fastest first


def pareto_front(seconds: Floats, cost: Floats) -> Ints:
    """The positions of the plans that are cheaper than every faster one, fastest first."""
    order = np.lexsort((cost, seconds))
    cheapest_before = np.minimum.accumulate(np.append(np.inf, cost[order]))[:-1]
    positions: Ints = order[cost[order] < cheapest_before]
    return positions


def frontiers(ranking: Ranking, limit: int) -> list[Frontier]:
    """One for each market or fit, or a single one if there would be more than `limit`."""
    pool, groups = ranking.candidates, {"frontier": len(ranking.candidates)}
    if isinstance(pool, Pool) and len(pool.members) <= limit:
        groups = {name: len(member) for name, member in pool.members.items()}
    group_rows = np.split(np.arange(len(pool)), np.cumsum(list(groups.values()))[:-1])
    plans = [_frontier_plans(ranking, rows) for rows in group_rows]
    return [Frontier(name, table) for name, table in zip(groups, plans, strict=True) if len(table)]


def _frontier_plans(ranking: Ranking, rows: Ints) -> pd.DataFrame:
    """Pick the plans by the race's rough values, and then forecast them with many more draws."""
    rough, candidates = ranking.race, ranking.candidates
    rows = rows[pareto_front(rough.seconds[rows], rough.cost[rows])]
    spaced = np.linspace(0, len(rows) - 1, min(len(rows), MAX_FRONTIER_PLANS)).round().astype(int)
    rows = np.sort(rows[spaced])
    if (rough.seconds[rows] > NEVER / 2).all():
        return pd.DataFrame()
    outcomes = candidates.simulate(rows, min(FRONTIER_DRAWS, candidates.size))
    results = _time_and_cost(outcomes, ranking.level).assign(outside=candidates.outside(rows))
    settings = candidates.describe(rows).reset_index(drop=True)
    plans = settings.drop(columns=list(results), errors="ignore").join(results)
    plans = plans[plans["mean"] < NEVER / 2]
    return plans.iloc[pareto_front(plans["mean"].to_numpy(), plans["cost"].to_numpy())]
