"""The kernel's settings, beside their priors."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from forerun.data.arrays import Floats
from forerun.inference.credit.fitted import FittedCredit
from forerun.reports import style
from forerun.reports.credit.marks import HEIGHT
from forerun.reports.page import Chart, Section, Table
from forerun.reports.words import fixed, number

TITLE = "The Gaussian process"
MEANINGS = {
    "log_length_scale": "Higher is smoother, and nearer to a linear model.",
    "amplitude": "How far answers move the odds of high against low.",
    "second_scale": "The same for medium against the two ends, as a multiple of the amplitude.",
    "correlation": "Below 0, answers that favour high over low also favour medium over the ends.",
}
ENDS = (0.05, 0.95)
PRIOR_BINS = 20


class Setting(NamedTuple):
    name: str
    prior: Floats  # draws
    draws: Floats


def hyperparameters(fitted: FittedCredit) -> Section:
    posterior, chosen = fitted.trace["posterior"], "variational" in fitted.trace.children
    # A hyperparameter that an intervention fixed has no prior, and its one value stands in.
    priors = dict(posterior.data_vars) | dict(fitted.trace["prior"].data_vars)
    settings = [
        Setting(name, priors[name].to_numpy().ravel(), posterior[name].to_numpy().ravel())
        for name in MEANINGS
    ]
    text = "People with similar answers get similar forecasts, and four hyperparameters say how. "
    charts = [_against_priors(settings, chosen)]
    if chosen:
        text += "A variational fit chooses one value for each, so its intervals omit their doubt."
        charts.append(_bound(fitted.trace["variational"]["bound"].to_numpy()))
    else:
        text += "They are sampled with the rest, so the forecasts allow for doubt about them."
    return Section(TITLE, [text], charts, tables=[_table(settings, chosen)])


def _against_priors(settings: list[Setting], chosen: bool) -> Chart:
    figure = style.blank(HEIGHT)
    panels = figure.subplots(2, 2).ravel()
    for axes, setting in zip(panels, settings, strict=True):
        _panel(axes, setting, chosen)
    figure.supylabel("Density", fontsize="medium")
    style.legend(max(panels, key=lambda axes: len(axes.get_legend_handles_labels()[1])))
    medians = ", ".join(f"{own.name} {number(float(np.median(own.draws)), 2)}" for own in settings)
    return Chart(
        "hyperparameters",
        f"Hyperparameters: {'chosen value' if chosen else 'posterior'} and prior",
        figure,
        caption="Each value was chosen for the highest bound plus log prior, on the training rows."
        if chosen
        else "A posterior that looks like its prior means that the data say little about it.",
        alt=f"Each hyperparameter against its prior: {medians}.",
    )


def _panel(axes: Axes, setting: Setting, chosen: bool) -> None:
    name, prior, draws = setting
    axes.set(xlabel=name, yticks=[])
    if not np.ptp(prior):
        axes.axvline(draws[0], color=style.BLUE)
        axes.set(xlabel=f"{name} (fixed)")
        return
    if chosen:
        axes.axvline(draws[0], color=style.BLUE, label="chosen value")
    else:
        axes.hist(draws, 25, density=True, color=style.SKY, label="posterior")
    # A heavy tail is cut off, or it would squeeze the posterior into a line.
    ends = [*np.quantile(prior, [0.005, 0.975]), *np.quantile(draws, [0.001, 0.999])]
    counts, edges = np.histogram(prior, PRIOR_BINS, (min(ends), max(ends)))
    density = counts / len(prior) / np.diff(edges)
    axes.stairs(density, edges, baseline=None, color=style.RED, linestyle="--", label="prior")
    axes.set(ylim=(0, None))


def _bound(history: Floats) -> Chart:
    figure, axes = style.canvas("Step", "Lower bound on the log evidence", HEIGHT)
    axes.plot(history, "o-")
    style.whole_numbers(axes, "x")
    return Chart(
        "bound",
        "The variational bound",
        figure,
        caption="At the chosen hyperparameters. It never falls, and should level off.",
        alt=f"The bound rises from {number(history[0])} to {number(history[-1])}.",
    )


def _table(settings: list[Setting], chosen: bool) -> Table:
    rows = [
        [
            name,
            fixed(draws[0], "z.2f") if chosen else _spread(np.quantile(draws, [0.5, *ENDS])),
            _spread(np.quantile(prior, [0.5, *ENDS])),
            MEANINGS[name],
        ]
        for name, prior, draws in settings
    ]
    header = ["Hyperparameter", "Chosen" if chosen else "Posterior", "Prior", "Meaning"]
    note = "Medians, with 90% intervals. The prior's are estimated from its draws."
    return Table("Hyperparameters", header, rows, (0, 3), note)


def _spread(quantiles: Floats) -> str:
    median, lower, upper = (fixed(value, "z.2f") for value in quantiles)
    return f"{median} ({lower} to {upper})"
