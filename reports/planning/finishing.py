"""The chance that the leading plans have finished, as time goes on."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from forerun.inference.planning.ranking import Ranking
from forerun.reports import style
from forerun.reports.page import Chart, Section
from forerun.reports.planning.marks import COLOURS, time_axis
from forerun.reports.planning.wording import chance
from forerun.reports.words import duration

SHARES = np.linspace(0, 1, 401)
DASHES = ("-", "--", "-.", ":")  # close plans lie on top of each other


def finishing_section(ranking: Ranking, labels: dict[int, str]) -> Section:
    """`labels` names the plans to draw, by their place in the ranking."""
    goal = ranking.goal
    safe = np.nanquantile(ranking.outcomes.seconds[0], goal.confidence, method="inverted_cdf")
    finding = (
        f"Plan 1 finishes within {duration(float(safe))} in {100 * goal.confidence:.4g}% of runs."
    )
    if goal.deadline is not None:
        finding += (
            f" Its chance of meeting the deadline of {duration(goal.deadline)} is "
            f"{chance(ranking.plans['p_on_time'].iloc[0])}."
        )
    chart = _chart(ranking, list(labels), list(labels.values()), finding)
    return Section("The chance of finishing", [finding], charts=[chart])


def _chart(ranking: Ranking, places: list[int], labels: Sequence[str], finding: str) -> Chart:
    goal, seconds = ranking.goal, ranking.outcomes.seconds[places]
    figure, axes = style.canvas("Time allowed (s)", "Chance of finishing", height=3.6)
    curves = np.nanquantile(seconds, SHARES, axis=1).T
    low, high = curves.min(), np.nanquantile(seconds, max(0.995, goal.confidence), axis=1).max()
    shares = np.concatenate([[0], SHARES, [1]])
    for turn, (curve, label) in enumerate(zip(curves, labels, strict=True)):
        times = np.concatenate([[low / 10], curve, [curves.max() * 10]])
        dashes = DASHES[turn % len(DASHES)]
        axes.plot(
            times, shares, color=COLOURS[turn], linestyle=dashes, label=label, zorder=9 - turn
        )
    caption = "Each curve is a plan's chance of being done by that time, start-up included."
    if goal.deadline is not None:
        axes.axhline(goal.confidence, color=style.GREY, linewidth=0.8, zorder=0)
        caption += " To qualify, it must reach the grey line by the deadline."
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    time_axis(axes, goal, low, high)
    style.legend(axes, columns=2 if max(map(len, labels)) > 12 else 3)
    return Chart(
        "finishing",
        "The leading plans" if len(places) > 1 else "Plan 1",
        figure,
        caption=caption,
        alt=f"The chance of finishing against the time allowed. {finding}",
    )
