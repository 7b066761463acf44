"""The GP's hyperparameters against their priors, and what the priors alone would forecast."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from forerun.data.arrays import Floats
from forerun.inference.credit.forecast import FittedCredit
from forerun.inference.credit.prior_check import prior_check
from forerun.models.credit.contrasts import is_ordinal
from forerun.reports import style
from forerun.reports.credit.figures import HEIGHT
from forerun.reports.page import Chart, ReportTable, Section
from forerun.reports.style import fixed, number

MEANINGS = {
    "log_length_scale": "Higher is smoother, and nearer to a linear model.",
    "amplitude": "How far answers move the odds between the classes.",
    "second_scale": "The same for the middle against the ends, as a multiple of the amplitude.",
    "correlation": "Below 0, answers that favour the last class over the first also favour the "
    "middle over the ends.",
    "relevance_spread": "Higher means that a few answers matter far more than the rest.",
    "linear_ratio": "The answers' straight-line effects, relative to what they do jointly.",
    "curve_ratio": "The bends in single answers' effects, relative to what they do jointly.",
}
ORDINAL_AMPLITUDE = "How far answers move the odds of the last class against the first."
INTERVAL = (0.05, 0.95)
PRIOR_BINS = 20
PLAUSIBLE = (0.025, 0.975)


class _Hyperparameter(NamedTuple):
    name: str
    prior: Floats  # draws
    draws: Floats
    meaning: str


def hyperparameter_section(fitted: FittedCredit) -> Section:
    posterior, variational = fitted.idata["posterior"], "variational" in fitted.idata.children
    # A hyperparameter that an intervention fixed has no prior, and its one value stands in.
    priors = dict(posterior.data_vars) | dict(fitted.idata["prior"].data_vars)
    meanings = MEANINGS | ({"amplitude": ORDINAL_AMPLITUDE} if is_ordinal(fitted.classes) else {})
    hyperparameters = [
        _Hyperparameter(name, np.ravel(priors[name]), np.ravel(posterior[name]), meaning)
        for name, meaning in meanings.items()
        if name in posterior
    ]
    text = "People with similar answers get similar forecasts, and these hyperparameters say how. "
    charts = [_against_priors(hyperparameters, variational)]
    if variational:
        text += (
            "A variational fit chooses one value for each, so its intervals omit their uncertainty."
        )
        if "relevance_spread" in posterior:
            text += " It leaves relevance_spread at its prior's median."
        charts.append(_bound(fitted.idata["variational"]["bound"].to_numpy()))
    else:
        text += "They are sampled with the rest, so the forecasts allow for their uncertainty."
    return Section(
        "The Gaussian process", [text], charts, tables=[_table(hyperparameters, variational)]
    )


def _against_priors(hyperparameters: list[_Hyperparameter], variational: bool) -> Chart:
    rows = -(-len(hyperparameters) // 2)
    figure = style.blank(max(HEIGHT, 1.3 * rows))
    panels = [figure.add_subplot(rows, 2, place + 1) for place in range(len(hyperparameters))]
    for axes, each in zip(panels, hyperparameters, strict=True):
        _panel(axes, each, variational)
    figure.supylabel("Density", fontsize="medium")
    style.legend(max(panels, key=lambda axes: len(axes.get_legend_handles_labels()[1])))
    medians = ", ".join(
        f"{each.name} {number(float(np.median(each.draws)), 2)}" for each in hyperparameters
    )
    return Chart(
        "hyperparameters",
        f"Hyperparameters: {'chosen value' if variational else 'posterior'} and prior",
        figure,
        caption="The values were chosen for the highest bound plus log prior, on the training rows."
        if variational
        else "A posterior that looks like its prior means that the data say little about it.",
        alt=f"Each hyperparameter against its prior: {medians}.",
    )


def _panel(axes: Axes, hyperparameter: _Hyperparameter, variational: bool) -> None:
    name, prior, draws, _ = hyperparameter
    axes.set(xlabel=name, yticks=[])
    if not np.ptp(prior):
        axes.axvline(draws[0], color=style.BLUE)
        axes.set(xlabel=f"{name} (fixed)")
        return
    if variational:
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


def _table(hyperparameters: list[_Hyperparameter], variational: bool) -> ReportTable:
    rows = [
        [
            name,
            fixed(draws[0], "z.2f") if variational else _median_and_interval(draws),
            _median_and_interval(prior),
            meaning,
        ]
        for name, prior, draws, meaning in hyperparameters
    ]
    header = ["Hyperparameter", "Chosen" if variational else "Posterior", "Prior", "Meaning"]
    note = "Medians, with 90% intervals. The prior's are estimated from its draws."
    return ReportTable("Hyperparameters", header, rows, (0, 3), note)


def _median_and_interval(draws: Floats) -> str:
    quantiles = np.quantile(draws, [0.5, *INTERVAL])
    median, lower, upper = (fixed(value, "z.2f") for value in quantiles)
    return f"{median} ({lower} to {upper})"


def prior_section(fitted: FittedCredit) -> Section:
    """The prior predictive check."""
    simulated, observed = prior_check(fitted)
    phrase = fitted.classes.phrase()
    subjects = f"the share of people in {phrase}", "the AUC"
    text = [
        "Before it sees any outcome, the model should find the real ones plausible. Outcomes were "
        "simulated from the priors for these people's answers, many times over. The AUC says how "
        "well the answers could tell them apart, and for the data it is that of the left-out "
        "forecasts."
    ]
    figure = style.blank(HEIGHT)
    findings = []
    titles = "Share in the adverse class", "AUC"
    for axes, title, subject, draws, value in zip(
        figure.subplots(2), titles, subjects, simulated, observed, strict=True
    ):
        draws = draws[np.isfinite(draws)]
        axes.hist(draws, PRIOR_BINS, color=style.SKY, label="simulated from the priors")
        axes.axvline(value, color=style.RED, label="the data")
        axes.set(xlabel=title, ylabel="Simulations")
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        if len(draws):
            lower, upper = np.quantile(draws, PLAUSIBLE)
            verdict = "within" if lower <= value <= upper else "outside"
            findings.append(
                f"In 95% of simulations {subject} is from {lower:.0%} to {upper:.0%}, and the "
                f"data's {value:.0%} is {verdict} that range."
            )
    style.legend(figure.axes[0])
    chart = Chart(
        "prior_predictive",
        "Outcomes simulated from the priors",
        figure,
        caption="A line far outside its histogram means that the priors disagree with the data. "
        "That matters most when there are few rows.",
        alt=" ".join(findings),
    )
    return Section("Prior predictive check", [*text, " ".join(findings)], [chart])
