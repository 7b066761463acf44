"""Error rates and calibration for each group of people."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from forerun.data.arrays import Bools, Floats, Ints
from forerun.inference.credit.forecast import match_population
from forerun.inference.credit.metrics import Rate, auc, rate
from forerun.reports import style
from forerun.reports.credit.figures import HEIGHT, READING, looks, reliability_figure
from forerun.reports.page import Chart, ReportTable, Section
from forerun.reports.style import fixed, shortened

TITLE = "Rates by group"
MOST_GROUPS = 7
BINS = 5
FOUND, MISLABELLED = "Low band labelled low", "Others labelled low"


def by_group(band: Ints, p_low: Floats, group: Any, low_share: float | None = None) -> Section:
    """`group` has a name for each person, or is None. `low_share` of them are labelled low."""
    if group is None:
        why = (
            "There is no group column. Name one, such as gender, with --group, and keep it in any "
            "table of test rows, to see whether errors fall more heavily on some people."
        )
        return Section(TITLE, [why])
    low, members = band == 0, _members(group)
    labelled = match_population(p_low, float(low.mean()) if low_share is None else low_share)
    rates = {
        FOUND: {name: rate(labelled[own & low]) for name, own in members.items()},
        MISLABELLED: {name: rate(labelled[own & ~low]) for name, own in members.items()},
    }
    text = [
        f"The {labelled.mean():.0%} of people with the highest probability of low are labelled "
        "low, by one threshold for all groups.",
        _widest_gap("the share of the low band that this finds", rates[FOUND]),
        _widest_gap("the share of the others that it wrongly labels", rates[MISLABELLED]),
    ]
    charts = [_rates_chart(rates), _calibration(low, p_low, members)]
    return Section(TITLE, [" ".join(text)], charts, tables=[_table(low, p_low, members, rates)])


def _members(group: Any) -> dict[str, Bools]:
    """Who is in each group. Where there are too many to draw, the smallest are pooled."""
    names = pd.Series(group, dtype=str).fillna("").replace("", "(not given)")
    largest = names.value_counts().index
    kept = largest if len(largest) <= MOST_GROUPS else largest[: MOST_GROUPS - 1]
    members = {name: (names == name).to_numpy() for name in sorted(kept)}
    if len(kept) < len(largest):
        members[f"({len(largest) - len(kept):,} smallest)"] = ~names.isin(kept).to_numpy()
    return members


def _widest_gap(what: str, rates: dict[str, Rate]) -> str:
    known = sorted((own, name) for name, own in rates.items() if np.isfinite(own.share))
    if len(known) < 2:
        return f"There are too few groups to compare {what}."
    (least, lowest), (most, highest) = known[0], known[-1]
    luck = "which may be chance" if most.lower <= least.upper else "and their intervals do not meet"
    return (
        f"{what.capitalize()} runs from {least.share:.0%} in the group “{lowest}” to "
        f"{most.share:.0%} in “{highest}”, {luck}."
    )


def _rates_chart(rates: dict[str, dict[str, Rate]]) -> Chart:
    figure, axes = style.canvas("Share labelled low", "", HEIGHT)
    names = list(rates[FOUND])
    places = np.arange(len(names))
    for (label, own), look, shift in zip(rates.items(), looks(), (-0.1, 0.1), strict=False):
        share, lower, upper = np.transpose(list(own.values()))
        axes.hlines(places + shift, lower, upper, color=look["color"])
        axes.plot(share, places + shift, linestyle="", markersize=6, label=label, **look)
    axes.set_yticks(places, [shortened(name, 16) for name in names])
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
    series = {name: (p_low[own], low[own]) for name, own in members.items()}
    return Chart(
        "group_calibration",
        "Calibration in each group",
        reliability_figure(series, "the low band", BINS),
        caption=f"{READING} A group below the diagonal is forecast low too often.",
        alt=f"The share of people in the low band against its forecast, for {', '.join(members)}.",
    )


def _table(
    low: Bools, p_low: Floats, members: dict[str, Bools], rates: dict[str, dict[str, Rate]]
) -> ReportTable:
    rows = [
        [
            name,
            f"{own.sum():,}",
            f"{low[own].mean():.1%}",
            f"{p_low[own].mean():.1%}",
            *(_with_interval(kind[name]) for kind in rates.values()),
            fixed(auc(p_low[own], low[own]), ".3f"),
        ]
        for name, own in members.items()
    ]
    header = ["Group", "People", "In the low band", "Mean forecast of low", *rates, "AUC"]
    return ReportTable("Each group", header, rows, note="Brackets hold 95% intervals.")


def _with_interval(own: Rate) -> str:
    return "–" if np.isnan(own.share) else f"{own.share:.0%} ({own.lower:.0%} to {own.upper:.0%})"
