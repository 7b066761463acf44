"""What drives the forecasts: each answer's effect on the risk, with intervals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from forerun.data.credit.classes import Classes, printable
from forerun.inference.credit.effects import Effect
from forerun.inference.credit.metrics import Estimate
from forerun.reports import style
from forerun.reports.credit.figures import HEIGHT, with_interval
from forerun.reports.page import Chart, ReportTable, Section
from forerun.reports.style import number, shortened

NAMED = 3
RANKED = 15
CURVES = 6
QUANTILES = (0.025, 0.975)


def effects_finding(effects: list[Effect], classes: Classes) -> list[str]:
    """A sentence on the largest effects whose intervals leave out zero, if there are any."""
    clear = [f"“{printable(effect.name)}”" for effect in effects if _rise(effect).lower > 0]
    if not clear:
        return []
    names = ", ".join(clear[:NAMED])
    return [f"The answers that most move the probability of {classes.word()}: {names}."]


def effects_section(effects: list[Effect], classes: Classes) -> Section:
    text = (
        "Each answer in turn is set to one value for a sample of the people, who keep their other "
        f"answers. Their mean probability of {classes.word()} is the risk at that value (its "
        "partial dependence). Answers that say much the same share an effect between them, and an "
        "effect need not be a cause."
    )
    rows = [
        [
            printable(effect.name),
            f"{100 * effect.size:.1f}",
            *(_spelt(effect.values[end]) for end in effect.ends),
            with_interval(_rise(effect), "z.1f"),
        ]
        for effect in effects
    ]
    table = ReportTable(
        "Every answer's effect",
        ["Answer", "Typical effect", "Least risk at", "Most risk at", "Rise in risk between them"],
        rows,
        words=(0, 2, 3),
        note="In percentage points, with 95% intervals. The typical effect is how far the answer "
        "moves a person's risk from the average, and sets the order.",
        folded=len(rows) > RANKED,
    )
    charts = [_ranking(effects[:RANKED], classes), _curves(effects[:CURVES], classes)]
    return Section("What drives the forecasts", [text], charts, tables=[table])


def _rise(effect: Effect) -> Estimate:
    """In percentage points."""
    return Estimate(100 * effect.rise.mean(), *100 * np.quantile(effect.rise, QUANTILES))


def _spelt(value: Any) -> str:
    if pd.isna(value) or value == "":
        return "(missing)"
    return printable(value) if isinstance(value, str) else number(value, 6)


def _ranking(effects: list[Effect], classes: Classes) -> Chart:
    figure, axes = style.canvas("Rise in risk, percentage points", "", HEIGHT)
    rise, lower, upper = np.transpose([_rise(effect) for effect in effects])
    names, positions = [printable(effect.name) for effect in effects], range(len(effects))
    axes.axvline(0, color=style.GREY, linewidth=0.8, linestyle="--")
    axes.hlines(positions, lower, upper, color=style.BLUE)
    axes.plot(rise, positions, "o", color=style.BLUE)
    axes.set_yticks(positions, [shortened(name, 18) for name in names])
    axes.set(ylim=(len(effects) - 0.5, -0.5))
    return Chart(
        "effects",
        "The answers with the largest effects",
        figure,
        caption=f"How far the probability of {classes.word()} rises from an answer's least risky "
        "value to its most risky, with 95% intervals. The order is that of the typical effect, "
        "which is small if few people give the risky answer.",
        alt=f"The rise in risk for {', '.join(names)}. The table has the numbers.",
    )


def _curves(effects: list[Effect], classes: Classes) -> Chart:
    figure, rows = style.blank(HEIGHT + 1), -(-len(effects) // 2)
    grid = figure.subplots(rows, min(len(effects), 2), sharey=True, squeeze=False).ravel()
    for axes, effect in zip(grid, effects, strict=False):
        _curve(axes, effect)
    for spare in grid[len(effects) :]:
        spare.remove()
    figure.supylabel(f"Mean probability of {shortened(classes.word())}", fontsize="medium")
    return Chart(
        "effect_curves",
        "The risk at each value",
        figure,
        caption="Shading and bars are 95% intervals. An answer with many values is shown from "
        "about its 5th to its 95th percentile.",
        alt=f"The risk against {', '.join(printable(effect.name) for effect in effects)}.",
    )


def _curve(axes: Axes, effect: Effect) -> None:
    lower, upper = np.quantile(effect.risk, QUANTILES, axis=1)
    mean = effect.risk.mean(axis=1)
    if isinstance(effect.values[0], str) or np.isnan(effect.values).any():
        positions = range(len(mean))
        axes.vlines(positions, lower, upper, color=style.BLUE)
        axes.plot(positions, mean, "o", color=style.BLUE)
        axes.set_xticks(positions, [shortened(_spelt(value), 9) for value in effect.values])
        axes.set(xlim=(-0.5, len(mean) - 0.5))
        axes.tick_params("x", labelrotation=90 if len(mean) > 2 else 0, labelsize=8)
    else:
        values = np.array(effect.values)
        style.band(axes, values, np.array([lower, mean, upper]), style.BLUE, marker=".")
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=not (values % 1).any()))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value, 4)))
    axes.set_xlabel(shortened(printable(effect.name), 20))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
