"""The report of an evaluation of the credit GP against its rivals.

The page comes first, and then its three main sections: the scores, the threshold-averaged ROC
curves, and the least-cost mixture.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from scipy.spatial import ConvexHull

from forerun.data.credit.classes import Classes
from forerun.inference.credit.fitting import SIMULATED
from forerun.inference.credit.forecast import match_population
from forerun.inference.credit.metrics import Estimate, auc_estimate
from forerun.inference.evaluation.methods import METHODS
from forerun.inference.evaluation.mixture import MixtureGoal
from forerun.inference.evaluation.scores import Results, Scored, mixed
from forerun.reports import style
from forerun.reports.credit.contents import caution, marked_simulated
from forerun.reports.credit.exploration import exploration
from forerun.reports.credit.figures import (
    calibration_chart,
    capital,
    plot_styles,
    roc_canvas,
    roc_chart,
    with_interval,
)
from forerun.reports.credit.groups import by_group
from forerun.reports.page import Chart, Page, ReportTable, Section, Summary
from forerun.reports.style import counted, house_style, number

RULE_NAMES = {"population": "population matching", "largest": "largest probability"}

MIN_CLEAR_LEAD = 2  # standard errors
SCORES_HEADER = ("Method", "AUC", "Log loss", "Log loss above the best", "Calibration error")
SCORES_NOTE = (
    "AUC is for the positive class against the rest: 0.5 is guessing and 1 is perfect. Log loss is "
    "over all classes, and less is better. Brackets hold 95% intervals for other people like "
    "these. To compare methods, use the paired difference, where ± is its standard error. "
    "Calibration error is the mean gap between the positive class's probability and its share."
)

FEW_REPEATS = 10
RULES_TEXT = (
    "Two rules turn probabilities into labels. Population matching gives the positive label to "
    "those who are likeliest to have it, as many as make up its share of the training rows. "
    "Largest probability gives each person their likeliest class, and so seldom picks a small one."
)

MIXTURE_TEXT = (
    "A mixture draws one classifier at random for each person, and so can reach any point between "
    "theirs. A miss is a person in the positive class who is not labelled so, and a false alarm "
    "is anyone else who is. Without a cap on either rate, a single classifier is always best.",
    "The mixture is chosen on the same folds that score it, so its cost is a little optimistic, "
    "and among new people it meets a cap only roughly. Set the goal with --costs, and with "
    "--max-fnr or --max-fpr.",
)


def evaluation_page(results: Results) -> Page:
    survey, scored = results.survey, results.middle
    with house_style():
        sections = [
            _scores_section(results),
            *_averaged_roc_sections(results),
            _mixture_section(results),
            _groups(results),
            exploration(
                survey.answers, scored.cut.band, scored.cut.classes, survey.score, scored.cut.at
            ),
            caution(),
            _provenance(results),
        ]
        if survey.simulated:
            sections = marked_simulated(sections)
    findings = [
        _scope(results),
        *_score_findings(results),
        _mixture_finding(scored, results.goal),
        *results.notes,
    ]
    name = PurePath(survey.name).name
    if survey.simulated:
        findings.insert(0, SIMULATED)
        name += " (simulated)"
    return Page(f"Credit classifiers compared on {name}", [Summary(findings)], sections)


def _scope(results: Results) -> str:
    protocol = results.protocol
    cuts = f" at each of {len(protocol.cuts)} cuts" if len(protocol.cuts) > 1 else ""
    return (
        f"{counted(len(protocol.methods), 'method')} on {len(protocol.answers):,} people, by "
        f"{counted(protocol.repeats, 'repeat')} of {protocol.folds}-fold cross-validation{cuts}. "
        f"Throughout, {protocol.classes.phrase()} is the positive class."
    )


def _groups(results: Results) -> Section:
    scored = results.middle
    best = _best_method(scored)
    risk, cut = scored.risk[scored.methods.index(best), 0], scored.cut
    flagged = match_population(risk, scored.share)
    section = by_group(cut.adverse, risk, flagged, results.survey.group, cut.classes)
    if results.survey.group is None:
        return section
    which = f"For {_title(best)} with {scored.cut.name}, in the first repeat."
    return replace(section, text=[which, *section.text])


def _provenance(results: Results) -> Section:
    protocol = results.protocol
    facts = {
        "data": results.survey.name,
        "questions": f"{protocol.answers.shape[1]:,}",
        "cuts": "; ".join(map(_cut_cell, results.by_cut)),
        "methods": ", ".join(protocol.methods),
        "fits of each method": f"{len(protocol.splits()):,}",
        "tuning": protocol.effort,
        "seed": str(protocol.seed),
        "versions": ", ".join(f"{name} {version(name)}" for name in ("forerun", "scikit-learn")),
    }
    text = (
        "All methods share the same folds, which are stratified by class. Scaling, tuning and "
        "calibration use only the training rows of each fold. “GP” is the multinomial logit "
        "Gaussian process, fitted by its variational approximation unless it is called sampled."
    )
    table = ReportTable("Data and settings", ("Item", "Value"), list(facts.items()), (0, 1))
    return Section("How this was run", [text], tables=[table])


# How methods, rules and cuts are named and drawn throughout.


def _title(method: str) -> str:
    return METHODS[method].title


def _candidate(method: str, rule: str, classes: Classes) -> str:
    """A candidate for a mixture, from its row in `Scored.mixture`."""
    if not rule:
        return f"labelling {method.partition('-')[0]} {classes.word()}"
    if rule in RULE_NAMES:
        return f"{_title(method)} by {RULE_NAMES[rule]}"
    return f"{_title(method)} at a probability of {classes.word()} above {rule.rpartition('>')[2]}"


def _cut_cell(scored: Scored) -> str:
    return "as given" if scored.cut.at is None else ", ".join(f"{at:g}" for at in scored.cut.at)


def _method_styles(methods: Sequence[str]) -> dict[str, dict[str, Any]]:
    return dict(zip(methods, plot_styles(), strict=False))


# The scores: which method has the least log loss, and whether its lead is more than chance.


def _scores_section(results: Results) -> Section:
    scored, repeats = results.middle, results.protocol.repeats
    band, classes = scored.cut.band, scored.cut.classes
    risks = dict(zip(map(_title, scored.methods), scored.risk[:, 0], strict=True))
    text = f"With {scored.cut.name}, {scored.share:.0%} of people are in {classes.phrase()}."
    if repeats > 1:
        text += f" The figures show the first repeat, and the tables the mean of all {repeats}."
    tables = [
        ReportTable(
            f"Scores with {scored.cut.name}", SCORES_HEADER, _score_rows(scored), note=SCORES_NOTE
        )
    ]
    if len(results.by_cut) > 1:
        rows = [[_cut_cell(each), *row] for each in results.by_cut for row in _score_rows(each)]
        tables.append(
            ReportTable("Scores at every cut", ("Cuts", *SCORES_HEADER), rows, (0, 1), folded=True)
        )
    charts = [roc_chart(band, classes, risks), calibration_chart(band, classes, risks)]
    return Section("Ranking and calibration", [text], charts, tables=tables)


def _best_method(scored: Scored) -> str:
    return scored.methods[scored.quality["log_loss"].argmin()]


def _score_findings(results: Results) -> list[str]:
    scored = results.middle
    ranked = scored.quality.sort_values("log_loss", kind="stable")
    best, rest = ranked.iloc[0], ranked.iloc[1:]
    close = [
        _title(method) for method in rest["method"][rest["gap"] <= MIN_CLEAR_LEAD * rest["gap_se"]]
    ]
    has = "a log loss of" if rest.empty else "the least log loss:"
    text = (
        f"With {scored.cut.name}, {_title(best['method'])} has {has} "
        f"{best['log_loss']:.3f}, against {scored.baseline_log_loss:.3f} from the "
        f"{scored.cut.classes.plural}' shares alone. Its AUC is {best['auc']:.3f}."
    )
    if close:
        text += f" Within two standard errors of it, and so perhaps as good: {', '.join(close)}."
    elif len(rest):
        text += " It leads every other method by more than two standard errors."
    if len(results.by_cut) == 1 or rest.empty:
        return [text]
    wins = Counter(_title(_best_method(each)) for each in results.by_cut).most_common()
    listed = ", ".join(f"{name} at {count}" for name, count in wins)
    return [text, f"Of the {len(results.by_cut)} cuts, the least log loss goes to {listed}."]


def _score_rows(scored: Scored) -> list[list[str]]:
    ranked = scored.quality.sort_values("log_loss", kind="stable")
    return [
        [
            _title(row["method"]),
            with_interval(auc_estimate(scored.risk[method], scored.cut.adverse), ".3f"),
            with_interval(Estimate.of_mean(scored.losses[method]), ".3f"),
            f"{row['gap']:.3f} ± {row['gap_se']:.3f}" if row["gap"] else "–",
            f"{row['calibration_error']:.1%}",
        ]
        for method, row in zip(ranked.index, ranked.to_dict("records"), strict=True)
    ]


# Threshold-averaged ROC curves: each method's mean rates at each cut, joined across the cuts.


def _averaged_roc_sections(results: Results) -> list[Section]:
    rates = {rule: results.rates(rule) for rule in RULE_NAMES}
    swept, methods = len(results.by_cut) > 1, results.protocol.methods
    text = [RULES_TEXT, _how_to_read(swept, results.protocol.repeats)]
    overlays = [_overlay_chart(table, rule, results) for rule, table in rates.items()]
    tables = [_rates_table(results, rule) for rule in RULE_NAMES]
    if not swept:
        return [Section("True and false positive rates", text, overlays, tables=tables)]
    return [
        Section("Threshold-averaged ROC curves", text, overlays, tables=tables),
        Section(
            "Each method's curve",
            ["Numbers beside the marks are the first cut: the highest score in the lowest class."],
            [
                _method_chart(rates, method, plot_style, results)
                for method, plot_style in _method_styles(methods).items()
            ],
        ),
    ]


def _how_to_read(swept: bool, repeats: int) -> str:
    text = f"Each mark is the mean over {counted(repeats, 'repeat')}"
    if swept:
        text += (
            " at one cut. Along a curve the cuts rise, so the classes change: unlike on an "
            "ordinary ROC curve, it is the question that changes and not the threshold"
        )
    if repeats == 1:
        return f"{text}. One repeat gives no 95% band."
    text += (
        ". Bars and shading are the bands in which 95% of repeats fall. They show the variation "
        "between random folds, and not how rates would differ among other people."
    )
    if repeats < FEW_REPEATS:
        text += " So few repeats make the bands wide: raise --repeats."
    return text


def _overlay_chart(rates: pd.DataFrame, rule: str, results: Results) -> Chart:
    classes, methods = results.protocol.classes, results.protocol.methods
    figure, axes = roc_canvas(classes)
    for method, plot_style in _method_styles(methods).items():
        rows, bar = rates[rates["method"] == method], {"color": plot_style["color"], "alpha": 0.45}
        axes.vlines(rows["fpr"], rows["tpr_lower"], rows["tpr_upper"], linewidth=0.8, **bar)
        axes.hlines(rows["tpr"], rows["fpr_lower"], rows["fpr_upper"], linewidth=0.8, **bar)
        axes.plot(rows["fpr"], rows["tpr"], linewidth=1.2, label=_title(method), **plot_style)
    caption = f"{capital(classes.phrase())} is the positive class. Nearer the top left is better."
    if len(results.by_cut) > 1:
        caption += " The diagonal is guessing."
    else:
        _zoom(axes, rates)
        caption += " The axes show only the part that the methods reach."
    style.legend(axes)
    return Chart(
        f"averaged_roc_{rule}",
        f"All methods, by {RULE_NAMES[rule]}",
        figure,
        caption,
        alt="Mean true against false positive rates of every method. A table has the numbers.",
    )


def _method_chart(
    rates: dict[str, pd.DataFrame], method: str, plot_style: dict[str, Any], results: Results
) -> Chart:
    classes = results.protocol.classes
    figure, axes = roc_canvas(classes)
    matched, largest = (rates[rule][rates[rule]["method"] == method] for rule in RULE_NAMES)
    grey = {"color": style.GREY, "markerfacecolor": "white", "linestyle": ":"}
    _curve(axes, matched, 0.25, label=RULE_NAMES["population"], **plot_style)
    _curve(axes, largest, 0.15, label=RULE_NAMES["largest"], **plot_style | grey)
    first_cut = next(iter(results.middle.cut.columns))
    for cut, fpr, tpr in matched[[first_cut, "fpr", "tpr"]].to_numpy():
        axes.annotate(f"{cut:g}", (fpr, tpr), (6, -8), textcoords="offset points", size=8)
    style.legend(axes)
    lowest, highest = matched["tpr"].min(), matched["tpr"].max()
    found = f"By population matching it finds {lowest:.0%} to {highest:.0%} of {classes.phrase()}."
    alt = f"{_title(method)}: true against false positive rate across the cuts. {found}"
    return Chart(f"averaged_roc_{method}", _title(method), figure, found, alt)


def _curve(axes: Axes, rates: pd.DataFrame, shade: float, **line: Any) -> None:
    """The band is the area that each cut's box of intervals sweeps on its way to the next."""
    axes.plot(rates["fpr"], rates["tpr"], linewidth=1.2, **line)
    ends = rates[["fpr_lower", "fpr_upper", "tpr_lower", "tpr_upper"]].to_numpy()
    if np.isnan(ends).any():
        return
    boxes = ends[:, [[0, 2], [1, 2], [1, 3], [0, 3]]]
    pairs = [boxes[start : start + 2].reshape(-1, 2) for start in range(len(boxes))]
    # "QJ" lets a box have no area. Hulls all run anticlockwise, so one path fills their union.
    hulls = [pair[ConvexHull(pair, qhull_options="QJ").vertices] for pair in pairs]
    union = Path.make_compound_path(*(Path([*hull, hull[0]], closed=True) for hull in hulls))
    axes.add_patch(PathPatch(union, color=line["color"], alpha=shade, linewidth=0))


def _zoom(axes: Axes, rates: pd.DataFrame) -> None:
    for name, limits, axis in [("fpr", "xlim", axes.xaxis), ("tpr", "ylim", axes.yaxis)]:
        values = rates.filter(like=name).to_numpy()
        ends = np.clip([np.nanmin(values) - 0.03, np.nanmax(values) + 0.03], -0.004, 1.004)
        axes.set(**{limits: ends})
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _rates_table(results: Results, rule: str) -> ReportTable:
    rows = [
        [_cut_cell(scored), _title(row["method"]), _with_band(row, "tpr"), _with_band(row, "fpr")]
        for scored in results.by_cut
        for _, row in scored.rates(rule).iterrows()
    ]
    header = ["Cuts", "Method", "True positive rate", "False positive rate"]
    note = "Brackets hold the 95% band." if results.protocol.repeats > 1 else ""
    return ReportTable(f"Rates by {RULE_NAMES[rule]}", header, rows, (0, 1), note, folded=True)


def _with_band(row: "pd.Series[Any]", name: str) -> str:
    mean, lower, upper = row[[name, f"{name}_lower", f"{name}_upper"]]
    return f"{mean:.1%}" if np.isnan(lower) else f"{mean:.1%} ({lower:.1%} to {upper:.1%})"


# The least-cost mixture, on the convex hull of the classifiers' ROC points.


def _mixture_section(results: Results) -> Section:
    chart = _mixture_chart(results.middle, results.goal)
    return Section(
        "The least-cost mixture", MIXTURE_TEXT, [chart], tables=[_mixture_table(results)]
    )


def _mixture_finding(scored: Scored, goal: MixtureGoal) -> str:
    candidates, classes = scored.mixture(goal), scored.cut.classes
    tpr, fpr, _ = mixed(candidates).values()
    return (
        f"When {goal}, the cheapest choice is {_members(candidates, classes)}. It finds {tpr:.0%} "
        f"of {classes.phrase()} and wrongly labels {fpr:.0%} of the others."
    )


def _members(candidates: pd.DataFrame, classes: Classes) -> str:
    chosen = candidates.query("weight > 0")[["method", "labels", "weight"]].to_numpy()
    return " and ".join(
        _candidate(method, rule, classes)
        + (f" (for {weight:.1%} of people)" if len(chosen) > 1 else "")
        for method, rule, weight in chosen
    )


def _mixture_chart(scored: Scored, goal: MixtureGoal) -> Chart:
    figure, axes = roc_canvas(scored.cut.classes)
    candidates = scored.mixture(goal)
    points = candidates[["fpr", "tpr"]].to_numpy()
    hull = points[ConvexHull(points, qhull_options="QJ").vertices]
    axes.fill(*hull.T, facecolor=(style.PALE, 0.45), edgecolor=style.GREY, linewidth=0.8)
    for method, plot_style in _method_styles(scored.methods).items():
        method_points = points[candidates["method"] == method]
        axes.plot(
            *method_points.T, linestyle="", markersize=3.5, label=_title(method), **plot_style
        )
    tpr, fpr, _ = mixed(candidates).values()
    ring = {"markersize": 13, "markerfacecolor": "none", "color": style.INK, "clip_on": False}
    axes.plot(fpr, tpr, "o", label="least cost", **ring)  # type: ignore[arg-type]
    _draw_goal(axes, goal, scored.share, (fpr, tpr))
    style.legend(axes)
    return Chart(
        "mixture",
        f"What mixtures can reach, with {scored.cut.name}",
        figure,
        caption="Each method has a mark for each labelling rule and for each of several thresholds "
        "on its probability. Mixtures reach the shaded area, "
        "whose far corners label nobody and everybody. All points on the dotted line cost as "
        "much as the ringed one, and those above it cost less.",
        alt=f"The classifiers' ROC points and their convex hull. {_mixture_finding(scored, goal)}",
    )


def _draw_goal(axes: Axes, goal: MixtureGoal, share: float, best: tuple[float, float]) -> None:
    along = np.array([goal.miss_cost * share, goal.false_alarm_cost * (1 - share)])
    ends = best + np.outer([-1, 1], along / along.max())
    axes.plot(*ends.T, color=style.INK, linewidth=1, linestyle=":", label="equal cost")
    if goal.max_fnr is not None:
        axes.axhline(1 - goal.max_fnr, color=style.INK, linewidth=1, label="cap")
    if goal.max_fpr is not None:
        axes.axvline(goal.max_fpr, color=style.INK, linewidth=1, label="cap")


def _mixture_table(results: Results) -> ReportTable:
    rows = []
    for scored in results.by_cut:
        candidates = scored.mixture(results.goal)
        tpr, fpr, cost = mixed(candidates).values()
        members = _members(candidates, scored.cut.classes)
        rows.append([_cut_cell(scored), members, f"{tpr:.1%}", f"{fpr:.1%}", number(cost)])
    header = ["Cuts", "Mixture", "True positive rate", "False positive rate", "Cost a person"]
    return ReportTable("The cheapest choice", header, rows, (0, 1), f"When {results.goal}.")
