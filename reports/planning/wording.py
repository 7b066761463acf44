"""Plans in words and in table cells."""

from typing import Any

import pandas as pd

from forerun.data.tables.cells import spell
from forerun.data.tasks.jobs import without_chunks
from forerun.inference.planning.goal import Goal
from forerun.reports.page import Table
from forerun.reports.words import aligned, duration, number

_CHANCES = {"p_on_time": "On time", "p_in_budget": "In budget", "p_best": "Best"}


def settings_of(plans: pd.DataFrame) -> pd.DataFrame:
    """The columns that say which plan a row is, as text."""
    plans, _ = without_chunks(plans)
    return plans.iloc[:, : list(plans).index("mean")].map(lambda v: "" if pd.isna(v) else spell(v))


def written(settings: "pd.Series[Any]") -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items() if value != "")


def chance(share: float) -> str:
    """Draws cannot show that anything is certain."""
    return "over 99.9%" if share > 0.999 else "under 0.1%" if share < 0.001 else f"{share:.1%}"


def aim(goal: Goal, priced: bool) -> str:
    limits = []
    if goal.deadline is not None:
        limits.append(
            f"finishes within {duration(goal.deadline)} "
            f"with a chance of at least {100 * goal.confidence:.4g}%"
        )
    if goal.budget is not None:
        limits.append(f"has an expected cost of at most {number(goal.budget)}")
    least = "cheapest" if priced and goal.deadline is not None else "fastest"
    return f"the {least} plan" + (f" that {' and '.join(limits)}" if limits else "")


def forecast(plan: "pd.Series[Any]", level: float) -> str:
    words = (
        f"It should take {duration(plan['mean'])} ({100 * level:.4g}% interval: "
        f"{duration(plan['lower'])} to {duration(plan['upper'])})"
    )
    if "cost" in plan:
        words += (
            f" and cost {number(plan['cost'])} "
            f"({number(plan['cost_lower'])} to {number(plan['cost_upper'])})"
        )
    if "p_on_time" in plan:
        words += f". Its chance of meeting the deadline is {chance(plan['p_on_time'])}"
    return words + "."


def plan_table(title: str, plans: pd.DataFrame, level: float, *, numbered: bool = False) -> Table:
    settings, interval = settings_of(plans), f"{100 * level:.4g}% interval"
    varies = settings.nunique() > 1
    columns: list[tuple[str, Any]] = [("Plan", range(1, len(plans) + 1))] if numbered else []
    columns += [(str(name), own) for name, own in settings.loc[:, varies].items()]
    words = [
        place
        for place, (name, _) in enumerate(columns)
        if place >= numbered and plans[name].dtype.kind == "O"
    ]
    for heading, mean, ends in [("Time (s)", "mean", ""), ("Cost", "cost", "cost_")]:
        if f"{ends}lower" in plans:
            lower, upper = (plans[ends + end].map(aligned) for end in ("lower", "upper"))
            columns += [(heading, plans[mean].map(aligned)), (interval, lower + " to " + upper)]
    columns += [
        (h, plans[name].map("{:.1%}".format)) for name, h in _CHANCES.items() if name in plans
    ]
    if "meets" in plans and plans["meets"].nunique() > 1:
        columns.append(("Qualifies", plans["meets"].map({True: "yes", False: "no"})))
    if (plans["outside"] != "").any():
        words.append(len(columns))
        columns.append(("Extrapolated", plans["outside"]))
    shared = written(settings.loc[:, ~varies].iloc[0])
    return Table(
        title,
        [heading for heading, _ in columns],
        [list(map(str, row)) for row in zip(*(cells for _, cells in columns), strict=True)],
        words=words,
        note=f"{'All have' if len(plans) > 1 else 'It has'} {shared}." if shared else "",
    )
