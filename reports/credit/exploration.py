"""A first look at a survey: its outcome, and hexagonal bins of that against single answers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.ticker import MaxNLocator

from forerun.data.arrays import Floats, Ints
from forerun.data.credit.classes import Classes, printable
from forerun.data.credit.reader import cuts_in_words
from forerun.inference.seeds import stream
from forerun.reports import style
from forerun.reports.credit.figures import HEIGHT
from forerun.reports.page import Chart, Section
from forerun.reports.style import number, shortened

PANELS = 4
HEXAGONS = (12, 7)
SHADES = LinearSegmentedColormap.from_list("people", ["#e6f1f8", style.SKY, "#004a75"])
HISTOGRAM_BINS = 30
MAX_DISCRETE_VALUES = 30  # an answer with more distinct values counts as continuous

MAX_LEVELS = 7


class _Outcome(NamedTuple):
    """The outcome as a number to plot. `ticks` names its values, if they are classes."""

    name: str
    values: Floats
    ticks: tuple[str, ...]


def exploration(
    answers: pd.DataFrame,
    band: Ints,
    classes: Classes,
    score: Floats | None = None,
    cuts: Sequence[float] | None = None,
) -> Section:
    """The section on the data. Its outcome is the score if there is one, or else the class."""
    counts = np.bincount(band, minlength=len(classes))
    shares = ", ".join(f"{n / len(band):.0%} {classes.word(k)}" for k, n in enumerate(counts))
    text = f"The survey has {len(band):,} people: {shares}."
    if score is None:
        charts = [_class_counts(counts, classes, shares)]
    else:
        charts = [_scores(score, cuts, classes, shares)]
    outcome = _outcome(band, classes, score)
    ranking = feature_ranking(answers, outcome.values)[:PANELS]
    if len(ranking):
        text += (
            f" The most informative single answer is “{printable(ranking.index[0])}”, which "
            f"explains {max(ranking.iloc[0], 0):.0%} of the variance in the outcome's ranks."
        )
        charts.append(_hexagons(answers[ranking.index], outcome))
    return Section("The data", [text], charts)


def feature_ranking(answers: pd.DataFrame, outcome: Floats) -> "pd.Series[float]":
    """The share of the variance in the outcome's rank that each answer explains, largest first.

    It is adjusted for the number of levels, and detects a U shape as well as a trend. Answers that
    do not vary are left out.
    """
    ranks, shares = pd.Series(outcome, answers.index).rank(), {}
    for name, column in answers.items():
        groups = ranks.groupby(_levels(column))
        if groups.ngroups > 1:
            between = (groups.size() * (groups.mean() - ranks.mean()) ** 2).sum()
            shares[name] = (between / (ranks.var() or 1) - (groups.ngroups - 1)) / len(ranks)
    return pd.Series(shares, dtype=float).sort_values(ascending=False, kind="stable")


def _levels(answers: "pd.Series[Any]") -> "pd.Series[Any]":
    """A few levels: the commonest categories, or bins of numbers. The rest are missing."""
    if answers.dtype.kind != "f":
        return answers.where(answers.isin(answers.value_counts().index[:MAX_LEVELS]))
    if answers.nunique() <= MAX_LEVELS:
        return answers
    return np.ceil(MAX_LEVELS * answers.rank(pct=True))  # type: ignore[return-value]


def _class_counts(counts: Ints, classes: Classes, shares: str) -> Chart:
    figure, axes = style.canvas(classes.noun.capitalize(), "People", HEIGHT)
    axes.bar_label(axes.bar(range(len(counts)), counts, width=0.6), fmt="{:,.0f}")
    axes.set_xticks(range(len(counts)), [shortened(name, 14) for name in classes.labels])
    if len(classes) * max(map(len, classes.labels)) > 45:
        axes.tick_params("x", labelrotation=90)
    style.whole_numbers(axes, "y")
    caption = f"Forecasts are least sure for the {classes.noun} with the fewest people."
    return Chart("outcome", f"People in each {classes.noun}", figure, caption, f"Bars of {shares}.")


def _scores(score: Floats, cuts: Sequence[float] | None, classes: Classes, shares: str) -> Chart:
    figure, axes = style.canvas("Score", "People", HEIGHT)
    axes.hist(score, _edges(score), color=style.SKY)
    style.whole_numbers(axes, "y")
    caption = f"The median is {number(float(np.median(score)))}."
    if cuts is not None:
        for cut in cuts:
            axes.axvline(cut, color=style.INK, linewidth=0.8, linestyle="--")
        ends = np.array([score.min(), *cuts, score.max()])
        for name, middle in zip(classes.labels, (ends[:-1] + ends[1:]) / 2, strict=True):
            axes.text(
                middle, 1.01, shortened(name, 10), ha="center", transform=axes.get_xaxis_transform()
            )
        caption += f" A dashed line marks each cut: {cuts_in_words(cuts)}."
    return Chart("outcome", "The score", figure, caption, f"A histogram of the score: {shares}.")


def _edges(score: Floats) -> list[float]:
    """Whole scores get bins of a whole width, or else some would hold more values than others."""
    if (score % 1).any():
        return list(np.histogram_bin_edges(score, HISTOGRAM_BINS))
    width = np.ceil((np.ptp(score) + 1) / HISTOGRAM_BINS)
    return list(np.arange(score.min() - 0.5, score.max() + width, width))


def _outcome(band: Ints, classes: Classes, score: Floats | None) -> _Outcome:
    if score is not None:
        return _Outcome("score", score, ())
    if classes.ordered or len(classes) == 2:
        return _Outcome(classes.noun, band.astype(float), classes.labels)
    adverse = (band == classes.adverse).astype(float)
    return _Outcome(classes.noun, adverse, ("others", classes.adverse_label))


def _hexagons(answers: pd.DataFrame, outcome: _Outcome) -> Chart:
    figure, what, count = style.blank(HEIGHT), outcome.name, answers.shape[1]
    grid = figure.subplots(-(-count // 2), min(count, 2), sharey=True, squeeze=False).ravel()
    for spare in grid[count:]:
        spare.remove()
    panels = list(grid[:count])
    drawn = [
        _panel(axes, column, outcome.values)
        for axes, (_, column) in zip(panels, answers.items(), strict=True)
    ]
    shared = PowerNorm(0.6, 0, max(np.max(np.asarray(hexagons.get_array())) for hexagons in drawn))
    for hexagons in drawn:
        hexagons.set_norm(shared)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True)
    figure.colorbar(drawn[0], ax=panels, label="People in a hexagon", aspect=35, ticks=ticks)
    figure.supylabel(what.capitalize(), fontsize="medium")
    if outcome.ticks:
        panels[0].set_yticks(range(len(outcome.ticks)), [shortened(t, 10) for t in outcome.ticks])
    return Chart(
        "exploration",
        f"The {what} against the most informative answers",
        figure,
        caption=f"Darker hexagons hold more people, and the orange marks are the mean {what}. "
        "Values that come in steps are spread at random across their step.",
        alt=f"Hexagonally binned plots of the {what} against {', '.join(map(printable, answers))}.",
    )


def _panel(axes: Axes, answers: "pd.Series[Any]", outcome: Floats) -> PolyCollection:
    level, numeric = _levels(answers), answers.dtype.kind == "f"
    answered = level.notna().to_numpy()
    if numeric:
        x = answers[answered].to_numpy(float)
        if not (x % 1).any():
            style.whole_numbers(axes, "x", max_ticks=6)
    else:
        codes, names = pd.factorize(level[answered], sort=True)
        x, max_length = codes.astype(float), max(3, 18 // len(names))
        ticks = [shortened(printable(name) or "–", max_length) for name in names]
        axes.set_xticks(range(len(names)), ticks)
    y, rng = outcome[answered], stream(0, "spread")
    drawn = axes.hexbin(
        _jitter(x, rng), _jitter(y, rng), gridsize=HEXAGONS, mincnt=1, cmap=SHADES, linewidths=0.1
    )
    means = pd.DataFrame({"x": x, "y": y}).groupby(level[answered].to_numpy()).mean()
    axes.plot(means["x"], means["y"], "o-" if numeric else "o", color=style.RED, linewidth=1.2)
    axes.set_xlabel(shortened(printable(answers.name), 20))
    return drawn


def _jitter(values: Floats, rng: np.random.Generator) -> Floats:
    steps = np.diff(np.unique(values))
    if not 0 < len(steps) < MAX_DISCRETE_VALUES:
        return values
    return values + float(steps.min()) * rng.uniform(-0.5, 0.5, len(values))
