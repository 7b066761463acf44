"""A first look at a survey: its outcome, and hexagonal bins of that against single answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.ticker import MaxNLocator

from forerun.data.arrays import Floats, Ints
from forerun.data.credit.reader import BANDS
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


def exploration(
    answers: pd.DataFrame,
    band: Ints,
    score: Floats | None = None,
    cuts: Sequence[float] | None = None,
) -> Section:
    """The section on the data. Its outcome is the score if there is one, or else the band."""
    counts = np.bincount(band, minlength=len(BANDS))
    shares = ", ".join(f"{n / len(band):.0%} {name}" for n, name in zip(counts, BANDS, strict=True))
    text = f"The survey has {len(band):,} people: {shares}."
    charts = [_band_counts(counts, shares) if score is None else _scores(score, cuts, shares)]
    ranking = feature_ranking(answers, band.astype(float) if score is None else score)[:PANELS]
    if len(ranking):
        text += (
            f" The most informative single answer is “{ranking.index[0]}”, which explains "
            f"{max(ranking.iloc[0], 0):.0%} of the variance in the outcome's ranks."
        )
        charts.append(_hexagons(answers[ranking.index], band, score))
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


def _band_counts(counts: Ints, shares: str) -> Chart:
    figure, axes = style.canvas("Band", "People", HEIGHT)
    axes.bar_label(axes.bar(BANDS, counts, width=0.6), fmt="{:,.0f}")
    style.whole_numbers(axes, "y")
    caption = "Forecasts are least sure for the band with the fewest people."
    return Chart("outcome", "People in each band", figure, caption, f"Bars of {shares}.")


def _scores(score: Floats, cuts: Sequence[float] | None, shares: str) -> Chart:
    figure, axes = style.canvas("Score", "People", HEIGHT)
    axes.hist(score, _edges(score), color=style.SKY)
    style.whole_numbers(axes, "y")
    caption = f"The median is {number(float(np.median(score)))}."
    if cuts is not None:
        for cut in cuts:
            axes.axvline(cut, color=style.INK, linewidth=0.8, linestyle="--")
        ends = np.array([score.min(), *cuts, score.max()])
        for name, middle in zip(BANDS, (ends[:-1] + ends[1:]) / 2, strict=True):
            axes.text(middle, 1.01, name, ha="center", transform=axes.get_xaxis_transform())
        caption += f" Dashed lines are the cuts, at {cuts[0]:g} and {cuts[1]:g}."
    return Chart("outcome", "The score", figure, caption, f"A histogram of the score: {shares}.")


def _edges(score: Floats) -> list[float]:
    """Whole scores get bins of a whole width, or else some would hold more values than others."""
    if (score % 1).any():
        return list(np.histogram_bin_edges(score, HISTOGRAM_BINS))
    width = np.ceil((np.ptp(score) + 1) / HISTOGRAM_BINS)
    return list(np.arange(score.min() - 0.5, score.max() + width, width))


def _hexagons(answers: pd.DataFrame, band: Ints, score: Floats | None) -> Chart:
    figure, what = style.blank(HEIGHT), "band" if score is None else "score"
    outcome, count = band.astype(float) if score is None else score, answers.shape[1]
    grid = figure.subplots(-(-count // 2), min(count, 2), sharey=True, squeeze=False).ravel()
    for spare in grid[count:]:
        spare.remove()
    panels = list(grid[:count])
    drawn = [
        _panel(axes, column, outcome)
        for axes, (_, column) in zip(panels, answers.items(), strict=True)
    ]
    shared = PowerNorm(0.6, 0, max(np.max(np.asarray(hexagons.get_array())) for hexagons in drawn))
    for hexagons in drawn:
        hexagons.set_norm(shared)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True)
    figure.colorbar(drawn[0], ax=panels, label="People in a hexagon", aspect=35, ticks=ticks)
    figure.supylabel(what.capitalize(), fontsize="medium")
    if score is None:
        panels[0].set_yticks(range(len(BANDS)), BANDS)
    return Chart(
        "exploration",
        f"The {what} against the most informative answers",
        figure,
        caption=f"Darker hexagons hold more people, and the orange marks are the mean {what}. "
        "Values that come in steps are spread at random across their step.",
        alt=f"Hexagonally binned plots of the {what} against {', '.join(map(str, answers))}.",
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
        axes.set_xticks(range(len(names)), [shortened(name or "–", max_length) for name in names])
    y, rng = outcome[answered], stream(0, "spread")
    drawn = axes.hexbin(
        _jitter(x, rng), _jitter(y, rng), gridsize=HEXAGONS, mincnt=1, cmap=SHADES, linewidths=0.1
    )
    means = pd.DataFrame({"x": x, "y": y}).groupby(level[answered].to_numpy()).mean()
    axes.plot(means["x"], means["y"], "o-" if numeric else "o", color=style.RED, linewidth=1.2)
    axes.set_xlabel(shortened(answers.name, 20))
    return drawn


def _jitter(values: Floats, rng: np.random.Generator) -> Floats:
    steps = np.diff(np.unique(values))
    if not 0 < len(steps) < MAX_DISCRETE_VALUES:
        return values
    return values + float(steps.min()) * rng.uniform(-0.5, 0.5, len(values))
