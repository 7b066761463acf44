"""Error rates and calibration for each group of people."""

from itertools import combinations
from math import comb
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from forerun.data.arrays import Bools, Floats
from forerun.data.credit.classes import Classes, printable
from forerun.inference.credit.metrics import (
    LEVEL,
    Estimate,
    auc_estimate,
    rate,
    rate_difference,
)
from forerun.reports import style
from forerun.reports.credit.figures import (
    CALIBRATION_CAPTION,
    HEIGHT,
    capital,
    plot_styles,
    rate_names,
    reliability_figure,
    with_interval,
)
from forerun.reports.page import Chart, ReportTable, Section
from forerun.reports.style import shortened

TITLE = "Rates by group"
MAX_GROUPS = 7
BINS = 5

# For each group, whether each of the people who count towards a rate was labelled adverse.
type Labelled = dict[str, Bools]


def by_group(adverse: Bools, risk: Floats, flagged: Bools, group: Any, classes: Classes) -> Section:
    """`group` has a name for each person, or is None. `flagged` says who is labelled adverse."""
    if group is None:
        reason = (
            "There is no group column. Name one, such as gender, with --group, and keep it in any "
            "table of test rows, to see whether errors fall more heavily on some people."
        )
        return Section(TITLE, [reason])
    members, word = _members(group), classes.word()
    true, false = (
        {name: flagged[people & side] for name, people in members.items()}
        for side in (adverse, ~adverse)
    )
    rates = dict(zip(rate_names(classes, max_length=12), (true, false), strict=True))
    text = [
        f"The {flagged.mean():.0%} of people with the highest probability of {word} are labelled "
        f"{word}, by one threshold for all groups.",
        _widest_gap(f"the share of {classes.phrase()} that this finds", true),
        _widest_gap("the share of the others that it wrongly labels", false),
    ]
    charts = [_rates_chart(rates, classes), _calibration(adverse, risk, members, classes)]
    tables = [_table(adverse, risk, members, rates, classes)]
    if len(members) > 1:
        tables.append(_differences(list(members), rates))
    return Section(TITLE, [" ".join(text)], charts, tables=tables)


def _members(group: Any) -> dict[str, Bools]:
    """Who is in each group. Where there are too many to draw, the smallest are pooled."""
    names = pd.Series(group, dtype=str).fillna("").map(printable).replace("", "(not given)")
    largest = names.value_counts().index
    kept = largest if len(largest) <= MAX_GROUPS else largest[: MAX_GROUPS - 1]
    members = {name: (names == name).to_numpy() for name in sorted(kept)}
    if len(kept) < len(largest):
        members[f"({len(largest) - len(kept):,} smallest)"] = ~names.isin(kept).to_numpy()
    return members


def _widest_gap(what: str, labelled: Labelled) -> str:
    """The pair is picked for its gap, so its verdict allows for the number of pairs."""
    ranked = sorted((people.mean(), name) for name, people in labelled.items() if len(people))
    if len(ranked) < 2:
        return f"There are too few groups to compare {what}."
    (lowest, lowest_name), (highest, highest_name) = ranked[0], ranked[-1]
    pair, pairs = (labelled[highest_name], labelled[lowest_name]), comb(len(ranked), 2)
    gap = rate_difference(*pair)
    if gap.lower <= 0:
        verdict = "which may be chance"
    elif rate_difference(*pair, 1 - (1 - LEVEL) / pairs).lower <= 0:
        verdict = f"which as the widest of {pairs} gaps may still be chance"
    else:
        verdict = "which is more than chance would explain"
    return (
        f"{capital(what)} runs from {lowest:.0%} in the group “{lowest_name}” to {highest:.0%} in "
        f"“{highest_name}”. In percentage points that is a gap of {_points(gap)}, {verdict}."
    )


def _points(difference: Estimate) -> str:
    return with_interval(Estimate(*(100 * value for value in difference)), "z.1f")


def _rates_chart(rates: dict[str, Labelled], classes: Classes) -> Chart:
    figure, axes = style.canvas(f"Share labelled {shortened(classes.word())}", "", HEIGHT)
    names = list(next(iter(rates.values())))
    positions = np.arange(len(names))
    for (label, labelled), plot_style, shift in zip(
        rates.items(), plot_styles(), (-0.1, 0.1), strict=False
    ):
        share, lower, upper = np.transpose([rate(people) for people in labelled.values()])
        axes.hlines(positions + shift, lower, upper, color=plot_style["color"])
        axes.plot(share, positions + shift, linestyle="", markersize=6, label=label, **plot_style)
    axes.set_yticks(positions, [shortened(name, 16) for name in names])
    axes.set(xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.legend(axes, columns=2 if sum(map(len, rates)) <= 48 else 1)
    return Chart(
        "group_rates",
        "True and false positive rates",
        figure,
        caption=f"{capital(classes.phrase())} is the positive class, so circles are true positive "
        "rates and squares are false ones. Bars are 95% intervals. Two bars can overlap although "
        "the rates differ, so read the table of differences.",
        alt=f"True and false positive rates for {', '.join(names)}. The table has the numbers.",
    )


def _calibration(
    adverse: Bools, risk: Floats, members: dict[str, Bools], classes: Classes
) -> Chart:
    series = {name: (risk[people], adverse[people]) for name, people in members.items()}
    phrase = classes.phrase()
    return Chart(
        "group_calibration",
        "Calibration in each group",
        reliability_figure(series, phrase, BINS),
        caption=f"{CALIBRATION_CAPTION} A group below the diagonal has its risk overstated.",
        alt=f"The share of people in {phrase} against its forecast, for {', '.join(members)}.",
    )


def _table(
    adverse: Bools,
    risk: Floats,
    members: dict[str, Bools],
    rates: dict[str, Labelled],
    classes: Classes,
) -> ReportTable:
    rows = [
        [
            name,
            f"{people.sum():,}",
            f"{adverse[people].mean():.1%}",
            f"{risk[people].mean():.1%}",
            *(with_interval(Estimate(*rate(kind[name])), ".0%") for kind in rates.values()),
            with_interval(auc_estimate(risk[people], adverse[people]), ".2f"),
        ]
        for name, people in members.items()
    ]
    header = ["Group", "People", f"In {classes.phrase()}", "Mean forecast", *rates, "AUC"]
    return ReportTable("Each group", header, rows, note="Brackets hold 95% intervals.")


def _differences(names: list[str], rates: dict[str, Labelled]) -> ReportTable:
    rows = [
        [
            f"“{first}” less “{second}”",
            *(_points(rate_difference(kind[first], kind[second])) for kind in rates.values()),
        ]
        for first, second in combinations(names, 2)
    ]
    note = (
        "In percentage points, with Newcombe's 95% intervals. Among groups that are treated alike, "
        "about one interval in twenty leaves out zero."
    )
    header = ["Groups", *rates]
    return ReportTable("Differences between groups", header, rows, note=note, folded=len(rows) > 6)
