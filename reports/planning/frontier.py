"""The plans that no other beats on both time and cost."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from forerun.data.arrays import Floats, Ints
from forerun.inference.forecasts.times import summarise
from forerun.inference.planning.candidates import NEVER, Pool
from forerun.inference.planning.ranking import Ranking
from forerun.reports import style
from forerun.reports.page import Chart, Section
from forerun.reports.planning.marks import COLOURS, WIDE, time_axis
from forerun.reports.planning.wording import plan_table
from forerun.reports.words import counted, duration, number

MOST_ON_A_FRONTIER = 10
MOST_DOTS = 600
DRAWS = 1_000
TITLE = "Time against cost"


class Frontier(NamedTuple):
    name: str
    plans: pd.DataFrame  # in the form of `Ranking.plans`, fastest first


def unbeaten(seconds: Floats, cost: Floats) -> Ints:
    """The positions of the plans that are cheaper than every faster one, fastest first."""
    order = np.lexsort((cost, seconds))
    cheapest_before = np.minimum.accumulate(np.append(np.inf, cost[order]))[:-1]
    found: Ints = order[cost[order] < cheapest_before]
    return found


def frontiers(ranking: Ranking) -> list[Frontier]:
    """One for each market, or else for each fit, while there are colours to tell them apart."""
    pool, groups = ranking.candidates, {"frontier": len(ranking.candidates)}
    if isinstance(pool, Pool) and len(pool.members) <= len(COLOURS):
        groups = {name: len(member) for name, member in pool.members.items()}
    shares = np.split(np.arange(len(pool)), np.cumsum(list(groups.values()))[:-1])
    found = [
        Frontier(name, _simulated(ranking, rows)) for name, rows in zip(groups, shares, strict=True)
    ]
    return [one for one in found if len(one.plans)]


def _simulated(ranking: Ranking, rows: Ints) -> pd.DataFrame:
    """The search's rough values pick the plans, and many more draws then place them."""
    rough, candidates = ranking.race, ranking.candidates
    rows = rows[unbeaten(rough.seconds[rows], rough.cost[rows])]
    spaced = np.linspace(0, len(rows) - 1, min(len(rows), MOST_ON_A_FRONTIER)).round().astype(int)
    rows = np.sort(rows[spaced])
    if (rough.seconds[rows] > NEVER / 2).all():
        return pd.DataFrame()
    seconds, paid = candidates.simulate(rows, min(DRAWS, candidates.size))
    assert paid is not None
    cost = summarise(paid, ranking.level)
    results = summarise(seconds, ranking.level).assign(
        cost=cost["mean"],
        cost_lower=cost["lower"],
        cost_upper=cost["upper"],
        outside=candidates.outside(rows),
    )
    settings = candidates.describe(rows).reset_index(drop=True)
    plans = settings.drop(columns=list(results), errors="ignore").join(results)
    plans = plans[plans["mean"] < NEVER / 2]
    return plans.iloc[unbeaten(plans["mean"].to_numpy(), plans["cost"].to_numpy())]


def frontier_section(ranking: Ranking) -> Section:
    if ranking.outcomes.cost is None:
        return Section(TITLE, ["No prices were given, so there is no cost to weigh against time."])
    found = frontiers(ranking)
    plans = pd.concat([one.plans for one in found], ignore_index=True)
    fastest, cheapest = (
        plans.sort_values(by).iloc[0] for by in (["mean", "cost"], ["cost", "mean"])
    )
    if len(ranking.candidates) == 1:
        finding = "There is only one plan, so there is nothing to trade."
    elif fastest.name == cheapest.name:
        finding = "One plan is both the fastest and the cheapest, so there is nothing to trade."
    else:
        finding = (
            f"On average the fastest plan takes {duration(fastest['mean'])} and costs "
            f"{number(fastest['cost'])}. The cheapest takes {duration(cheapest['mean'])} and costs "
            f"{number(cheapest['cost'])}."
        )
    table = plan_table(f"{counted(len(plans), 'plan')} along the frontier", plans, ranking.level)
    return Section(
        TITLE,
        [finding],
        charts=[_chart(ranking, found, plans, finding)],
        tables=[replace(table, folded=True)] if len(plans) > 1 else [],
    )


def _chart(ranking: Ranking, found: list[Frontier], plans: pd.DataFrame, finding: str) -> Chart:
    figure, axes = style.canvas("Time (s)", "Cost", height=3.6)
    for (name, own), colour in zip(found, COLOURS, strict=False):
        # matplotlib hides a label that starts with "_", and a long path would not fit.
        label = name.lstrip("_") if len(name) <= 20 else f"…{name[-19:]}"
        axes.plot(own["mean"], own["cost"], marker="o", color=colour, label=label)
        _intervals(axes, own, colour)
    first = ranking.plans.iloc[:1]
    _intervals(axes, first, style.INK)
    axes.plot(first["mean"], first["cost"], "*", ms=12, mfc="none", color=style.INK, label="plan 1")
    shown = pd.concat([plans, first])
    times = shown[["lower", "mean", "upper"]].to_numpy()
    _cost_axis(axes, shown[["cost_lower", "cost", "cost_upper"]].to_numpy(), ranking.goal.budget)
    time_axis(axes, ranking.goal, times.min(), times.max())
    _others(axes, ranking)
    style.legend(axes)
    return Chart(
        "frontier",
        "The frontier",
        figure,
        caption="A line joins plans that no other of their kind beats on both expected time and "
        f"expected cost. The bars are {100 * ranking.level:.4g}% intervals for one run. "
        "Any grey dots are rough values of the other plans nearby.",
        alt=f"Expected cost against expected time. {finding}",
    )


def _intervals(axes: Axes, plans: pd.DataFrame, colour: str) -> None:
    axes.hlines(plans["cost"], plans["lower"], plans["upper"], color=colour, alpha=0.4)
    axes.vlines(plans["mean"], plans["cost_lower"], plans["cost_upper"], color=colour, alpha=0.4)


def _cost_axis(axes: Axes, costs: Floats, budget: float | None) -> None:
    low, high = float(costs.min()), float(costs.max())
    if budget is not None and low / WIDE < budget < high * WIDE:
        axes.axhline(budget, color=style.INK, linewidth=1, linestyle=":", label="budget")
        low, high = min(low, budget), max(high, budget)
    axes.set_ylim(low * 0.9, high * 1.1 or 1)
    if high > WIDE * low > 0:
        style.log_scale(axes, "y")


def _others(axes: Axes, ranking: Ranking) -> None:
    seconds, cost = ranking.race.seconds, ranking.race.cost
    rows = np.flatnonzero((seconds < axes.get_xlim()[1]) & (cost < axes.get_ylim()[1]))
    rows = rows[:: -(-len(rows) // MOST_DOTS) or 1]
    axes.plot(
        seconds[rows], cost[rows], ".", color=style.GREY, alpha=0.35, markeredgewidth=0, zorder=0
    )
