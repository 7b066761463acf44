"""The report of a plan: what to rent, time against cost, and the chance of finishing."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from forerun.data.arrays import Floats
from forerun.data.files import Location
from forerun.data.tables.cells import spell
from forerun.data.tasks.jobs import without_chunks
from forerun.inference.checks.check import Diagnosis, Status
from forerun.inference.planning.goal import Goal
from forerun.inference.planning.ranking import (
    MARKET,
    Frontier,
    MarketComparison,
    Ranking,
    frontiers,
)
from forerun.reports import style
from forerun.reports.page import Chart, Page, ReportTable, Section, Summary, about, write_page
from forerun.reports.style import aligned, counted, duration, house_style, number

MAX_CURVES, MAX_ROWS, MAX_DOTS = 4, 300, 600
LOG_AXIS_RATIO = 5  # an axis whose ends differ by more than this factor is logarithmic
COLOURS = (style.BLUE, style.ORANGE, style.GREEN, style.PINK, style.SKY, style.RED)
DASHES = ("-", "--", "-.", ":")  # since the curves of close plans lie on top of each other
QUANTILE_LEVELS = np.linspace(0, 1, 401)
CHANCE_HEADINGS = {"p_on_time": "On time", "p_in_budget": "In budget", "p_best": "Best"}


def write_report(
    ranking: Ranking,
    comparison: MarketComparison | None,
    fits: Mapping[str, Diagnosis],
    path: Location,
) -> None:
    with house_style():
        page = plan_page(ranking, comparison, fits)
    write_page(page, path)


def plan_page(
    ranking: Ranking, comparison: MarketComparison | None, fits: Mapping[str, Diagnosis]
) -> Page:
    labels = {place: f"plan {place + 1}" for place in range(min(len(ranking.plans), MAX_CURVES))}
    sections = [_frontier_section(ranking)]
    if comparison is None:
        sections.append(_finishing_section(ranking, labels))
    else:
        markets = comparison.ranking.plans[MARKET]
        labels = {place: f"{label}, {markets[place]}" for place, label in labels.items()}
        for place in comparison.leaders.index:
            labels.setdefault(place, f"best {markets[place]}")
        sections += [_finishing_section(comparison.ranking, labels), _markets_section(comparison)]
    wanted = _goal_in_words(ranking.goal, priced=ranking.outcomes.cost is not None)
    return Page(
        "The recommended plan" if ranking.met else "No plan meets the constraints",
        [_summary(ranking, comparison, fits)],
        [*sections, _plans_section(ranking)],
        lead=[f"Wanted: {wanted}. The search held {counted(len(ranking.candidates), 'plan')}."],
    )


def _summary(
    ranking: Ranking, comparison: MarketComparison | None, fits: Mapping[str, Diagnosis]
) -> Summary:
    settings = _settings_in_words(_settings(ranking.plans.iloc[:1]).iloc[0])
    findings = [
        f"Run with {settings}." if ranking.met else f"The nearest plan has {settings}.",
        _forecast_in_words(ranking.plans.iloc[0], ranking.level),
        *without_chunks(ranking.plans)[1],
        *(comparison.findings if comparison else []),
    ]
    # When no plan qualifies, the first caution says so, as the page's title already does.
    findings += ranking.cautions if ranking.met else ranking.cautions[1:]
    if comparison:
        findings += comparison.cautions
    warnings, notes = (
        [about(name, one.headline) for name, one in fits.items() if one.verdict is status]
        for status in (Status.FAIL, Status.REVIEW)
    )
    if not ranking.met:
        warnings.append("No plan qualifies. Loosen the constraints, or widen the search.")
    return Summary(findings, warnings=warnings, notes=notes)


def _markets_section(comparison: MarketComparison) -> Section:
    text = [f"Interruptible machines {comparison.terms}. Work that is lost is done again."]
    return Section(
        "On-demand against interruptible",
        text + comparison.cautions,
        tables=[_plan_table("The best of each kind", comparison.leaders, comparison.ranking.level)],
    )


def _plans_section(ranking: Ranking) -> Section:
    plans = ranking.plans.iloc[:MAX_ROWS]
    text = "Each expected value is followed by its interval for one run."
    if len(ranking.candidates) > 1:
        text += " “Best” is the share of runs in which a plan beats the other leaders."
    else:
        plans = plans.drop(columns="p_best")
    if (plans["outside"] != "").any():
        text += " “Extrapolated” names the settings that lie outside what was measured."
    if len(plans) < len(ranking.plans):
        text += f" The table stops after {MAX_ROWS} of {len(ranking.plans):,} plans."
    title = "Best first" if ranking.met else "Nearest first"
    return Section(
        "The plans", [text], tables=[_plan_table(title, plans, ranking.level, numbered=True)]
    )


# Time against cost


def _frontier_section(ranking: Ranking) -> Section:
    title = "Time against cost"
    if ranking.outcomes.cost is None:
        return Section(title, ["No prices were given, so there is no cost to weigh against time."])
    lines = frontiers(ranking, limit=len(COLOURS))
    plans = pd.concat([line.plans for line in lines], ignore_index=True)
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
    table = _plan_table(f"{counted(len(plans), 'plan')} along the frontier", plans, ranking.level)
    return Section(
        title,
        [finding],
        charts=[_frontier_chart(ranking, lines, plans, finding)],
        tables=[replace(table, folded=True)] if len(plans) > 1 else [],
    )


def _frontier_chart(
    ranking: Ranking, lines: list[Frontier], plans: pd.DataFrame, finding: str
) -> Chart:
    figure, axes = style.canvas("Time (s)", "Cost", height=3.6)
    for (name, line), colour in zip(lines, COLOURS, strict=False):
        # matplotlib hides a label that starts with "_", and a long path would not fit.
        label = name.lstrip("_") if len(name) <= 20 else f"…{name[-19:]}"
        axes.plot(line["mean"], line["cost"], marker="o", color=colour, label=label)
        _intervals(axes, line, colour)
    first = ranking.plans.iloc[:1]
    _intervals(axes, first, style.INK)
    axes.plot(first["mean"], first["cost"], "*", ms=12, mfc="none", color=style.INK, label="plan 1")
    shown = pd.concat([plans, first])
    times = shown[["lower", "mean", "upper"]].to_numpy()
    _cost_axis(axes, shown[["cost_lower", "cost", "cost_upper"]].to_numpy(), ranking.goal.budget)
    _time_axis(axes, ranking.goal, times.min(), times.max())
    _other_plans(axes, ranking)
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
    if budget is not None and low / LOG_AXIS_RATIO < budget < high * LOG_AXIS_RATIO:
        axes.axhline(budget, color=style.INK, linewidth=1, linestyle=":", label="budget")
        low, high = min(low, budget), max(high, budget)
    axes.set_ylim(low * 0.9, high * 1.1 or 1)
    if high > LOG_AXIS_RATIO * low > 0:
        style.log_scale(axes, "y")


def _other_plans(axes: Axes, ranking: Ranking) -> None:
    seconds, cost = ranking.race.seconds, ranking.race.cost
    rows = np.flatnonzero((seconds < axes.get_xlim()[1]) & (cost < axes.get_ylim()[1]))
    rows = rows[:: max(1, math.ceil(len(rows) / MAX_DOTS))]
    axes.plot(
        seconds[rows], cost[rows], ".", color=style.GREY, alpha=0.35, markeredgewidth=0, zorder=0
    )


# The chance of finishing


def _finishing_section(ranking: Ranking, labels: dict[int, str]) -> Section:
    """`labels` names the plans to draw, by their place in the ranking."""
    goal = ranking.goal
    quantile = np.nanquantile(ranking.outcomes.seconds[0], goal.confidence, method="inverted_cdf")
    percent = f"{100 * goal.confidence:.4g}%"
    finding = f"Plan 1 finishes within {duration(float(quantile))} in {percent} of runs."
    if goal.deadline is not None:
        finding += (
            f" Its chance of meeting the deadline of {duration(goal.deadline)} is "
            f"{_chance_in_words(ranking.plans['p_on_time'].iloc[0])}."
        )
    chart = _finishing_chart(ranking, labels, finding)
    return Section("The chance of finishing", [finding], charts=[chart])


def _finishing_chart(ranking: Ranking, labels: dict[int, str], finding: str) -> Chart:
    goal, seconds = ranking.goal, ranking.outcomes.seconds[list(labels)]
    figure, axes = style.canvas("Time allowed (s)", "Chance of finishing", height=3.6)
    curves = np.nanquantile(seconds, QUANTILE_LEVELS, axis=1).T
    low, high = curves.min(), np.nanquantile(seconds, max(0.995, goal.confidence), axis=1).max()
    shares = np.concatenate([[0], QUANTILE_LEVELS, [1]])
    for index, (curve, label) in enumerate(zip(curves, labels.values(), strict=True)):
        times = np.concatenate([[low / 10], curve, [curves.max() * 10]])
        dashes = DASHES[index % len(DASHES)]
        axes.plot(
            times, shares, color=COLOURS[index], linestyle=dashes, label=label, zorder=9 - index
        )
    caption = "Each curve is a plan's chance of being done by that time, start-up included."
    if goal.deadline is not None:
        axes.axhline(goal.confidence, color=style.GREY, linewidth=0.8, zorder=0)
        caption += " To qualify, it must reach the grey line by the deadline."
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _time_axis(axes, goal, low, high)
    style.legend(axes, columns=2 if max(map(len, labels.values())) > 12 else 3)
    return Chart(
        "finishing",
        "The leading plans" if len(labels) > 1 else "Plan 1",
        figure,
        caption=caption,
        alt=f"The chance of finishing against the time allowed. {finding}",
    )


def _time_axis(axes: Axes, goal: Goal, low: float, high: float) -> None:
    """Span these times, and the deadline too unless it is far from them."""
    if goal.deadline is not None and low / LOG_AXIS_RATIO < goal.deadline < high * LOG_AXIS_RATIO:
        axes.axvline(goal.deadline, color=style.INK, linewidth=1, linestyle="--", label="deadline")
        low, high = min(low, goal.deadline), max(high, goal.deadline)
    margin = max((high / low) ** 0.04, 1.01)
    axes.set_xlim(low / margin, high * margin)
    if high > LOG_AXIS_RATIO * low:
        style.log_scale(axes, "x")


# Plans in words and in tables


def _settings(plans: pd.DataFrame) -> pd.DataFrame:
    """The columns that say which plan a row is, as text."""
    plans, _ = without_chunks(plans)
    return plans.iloc[:, : list(plans).index("mean")].map(lambda v: "" if pd.isna(v) else spell(v))


def _settings_in_words(settings: "pd.Series[Any]") -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items() if value != "")


def _chance_in_words(share: float) -> str:
    """Never 0% or 100%, which a finite number of draws cannot show."""
    return "over 99.9%" if share > 0.999 else "under 0.1%" if share < 0.001 else f"{share:.1%}"


def _goal_in_words(goal: Goal, priced: bool) -> str:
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


def _forecast_in_words(plan: "pd.Series[Any]", level: float) -> str:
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
        words += f". Its chance of meeting the deadline is {_chance_in_words(plan['p_on_time'])}"
    return words + "."


def _plan_table(
    title: str, plans: pd.DataFrame, level: float, *, numbered: bool = False
) -> ReportTable:
    settings, interval = _settings(plans), f"{100 * level:.4g}% interval"
    varies = settings.nunique() > 1
    columns: list[tuple[str, Any]] = [("Plan", range(1, len(plans) + 1))] if numbered else []
    text_columns = []
    for name, cells in settings.loc[:, varies].items():
        if plans[name].dtype.kind == "O":
            text_columns.append(len(columns))
        columns.append((str(name), cells))
    for heading, mean, ends in [("Time (s)", "mean", ""), ("Cost", "cost", "cost_")]:
        if f"{ends}lower" in plans:
            lower, upper = (plans[ends + end].map(aligned) for end in ("lower", "upper"))
            columns += [(heading, plans[mean].map(aligned)), (interval, lower + " to " + upper)]
    columns += [
        (h, plans[name].map("{:.1%}".format))
        for name, h in CHANCE_HEADINGS.items()
        if name in plans
    ]
    if "meets" in plans and plans["meets"].nunique() > 1:
        columns.append(("Qualifies", plans["meets"].map({True: "yes", False: "no"})))
    if (plans["outside"] != "").any():
        text_columns.append(len(columns))
        columns.append(("Extrapolated", plans["outside"]))
    shared = _settings_in_words(settings.loc[:, ~varies].iloc[0])
    return ReportTable(
        title,
        [heading for heading, _ in columns],
        [list(map(str, row)) for row in zip(*(cells for _, cells in columns), strict=True)],
        words=text_columns,
        note=f"{'All have' if len(plans) > 1 else 'It has'} {shared}." if shared else "",
    )
