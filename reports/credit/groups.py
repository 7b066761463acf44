"""Error rates and calibration for each group of people."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from forerun.data.arrays import Bools, Floats, Ints
from forerun.inference.credit.forecast import match_population
from forerun.inference.credit.metrics import Rate, auc, rate
from forerun.reports import style
from forerun.reports.credit.figures import (
    CALIBRATION_CAPTION,
    HEIGHT,
    plot_styles,
    reliability_figure,
)
from forerun.reports.page import Chart, ReportTable, Section
from forerun.reports.style import fixed, shortened

TITLE = "Rates by group"
MAX_GROUPS = 7
BINS = 5
TPR_LABEL, FPR_LABEL = "Low band labelled low", "Others labelled low"


def by_group(band: Ints, p_low: Floats, group: Any, low_share: float | None = None) -> Section:
    """`group` has a name for each person, or is None. `low_share` of them are labelled low."""
    if group is None:
        reason = (
            "There is no group column. Name one, such as gender, with --group, and keep it in any "
            "table of test rows, to see whether errors fall more heavily on some people."
        )
        return Section(TITLE, [reason])
    low, members = band == 0, _members(group)
    labelled = match_population(p_low, float(low.mean()) if low_share is None else low_share)
    rates = {
        TPR_LABEL: {name: rate(labelled[people & low]) for name, people in members.items()},
        FPR_LABEL: {name: rate(labelled[people & ~low]) for name, people in members.items()},
    }
    text = [
        f"The {labelled.mean():.0%} of people with the highest probability of low are labelled "
        "low, by one threshold for all groups.",
        _widest_gap("the share of the low band that this finds", rates[TPR_LABEL]),
        _widest_gap("the share of the others that it wrongly labels", rates[FPR_LABEL]),
    ]
    charts = [_rates_chart(rates), _calibration(low, p_low, members)]
    return Section(TITLE, [" ".join(text)], charts, tables=[_table(low, p_low, members, rates)])


def _members(group: Any) -> dict[str, Bools]:
    """Who is in each group. Where there are too many to draw, the smallest are pooled."""
    names = pd.Series(group, dtype=str).fillna("").replace("", "(not given)")
    largest = names.value_counts().index
    kept = largest if len(largest) <= MAX_GROUPS else largest[: MAX_GROUPS - 1]
    members = {name: (names == name).to_numpy() for name in sorted(kept)}
    if len(kept) < len(largest):
        members[f"({len(largest) - len(kept):,} smallest)"] = ~names.isin(kept).to_numpy()
    return members


def _widest_gap(what: str, rates: dict[str, Rate]) -> str:
    ranked = sorted((value, name) for name, value in rates.items() if np.isfinite(value.share))
    if len(ranked) < 2:
        return f"There are too few groups to compare {what}."
    (lowest, lowest_name), (highest, highest_name) = ranked[0], ranked[-1]
    overlap = highest.lower <= lowest.upper
    verdict = "which may be chance" if overlap else "and their intervals do not meet"
    return (
        f"{what.capitalize()} runs from {lowest.share:.0%} in the group “{lowest_name}” to "
        f"{highest.share:.0%} in “{highest_name}”, {verdict}."
    )


def _rates_chart(rates: dict[str, dict[str, Rate]]) -> Chart:
    figure, axes = style.canvas("Share labelled low", "", HEIGHT)
    names = list(rates[TPR_LABEL])
    positions = np.arange(len(names))
    for (label, by_name), plot_style, shift in zip(
        rates.items(), plot_styles(), (-0.1, 0.1), strict=False
    ):
        share, lower, upper = np.transpose(list(by_name.values()))
        axes.hlines(positions + shift, lower, upper, color=plot_style["color"])
        axes.plot(share, positions + shift, linestyle="", markersize=6, label=label, **plot_style)
    axes.set_yticks(positions, [shortened(name, 16) for name in names])
    axes.set(xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.legend(axes)
    return Chart(
        "group_rates",
        "True and false positive rates",
        figure,
        caption="“Low” is the positive class, so circles are true positive rates and squares are "
        "false ones. Bars are 95% intervals. Groups that are treated alike line up vertically.",
        alt=f"True and false positive rates for {', '.join(names)}. The table has the numbers.",
    )


def _calibration(low: Bools, p_low: Floats, members: dict[str, Bools]) -> Chart:
    series = {name: (p_low[people], low[people]) for name, people in members.items()}
    return Chart(
        "group_calibration",
        "Calibration in each group",
        reliability_figure(series, "the low band", BINS),
        caption=f"{CALIBRATION_CAPTION} A group below the diagonal is forecast low too often.",
        alt=f"The share of people in the low band against its forecast, for {', '.join(members)}.",
    )


def _table(
    low: Bools, p_low: Floats, members: dict[str, Bools], rates: dict[str, dict[str, Rate]]
) -> ReportTable:
    rows = [
        [
            name,
            f"{people.sum():,}",
            f"{low[people].mean():.1%}",
            f"{p_low[people].mean():.1%}",
            *(_with_interval(kind[name]) for kind in rates.values()),
            fixed(auc(p_low[people], low[people]), ".3f"),
        ]
        for name, people in members.items()
    ]
    header = ["Group", "People", "In the low band", "Mean forecast of low", *rates, "AUC"]
    return ReportTable("Each group", header, rows, note="Brackets hold 95% intervals.")


def _with_interval(value: Rate) -> str:
    if np.isnan(value.share):
        return "–"
    return f"{value.share:.0%} ({value.lower:.0%} to {value.upper:.0%})"
