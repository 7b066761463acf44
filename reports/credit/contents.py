"""What a credit fit adds to its report: forecast quality, the hyperparameters and a caution."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from forerun.data.arrays import Floats
from forerun.data.tables import Source
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.credit.forecast import FittedCredit
from forerun.inference.credit.metrics import HeldOutForecasts, held_out_forecasts
from forerun.reports import style
from forerun.reports.credit.exploration import exploration
from forerun.reports.credit.figures import HEIGHT, calibration_by_band, roc_chart
from forerun.reports.credit.groups import by_group
from forerun.reports.page import Chart, Contents, ReportTable, Section
from forerun.reports.style import counted, fixed, number

WATCHED = ("log_length_scale", "amplitude", "second_scale")
FOR_RESEARCH = "This is a research tool, not for deciding on anyone's credit: see Caution on use."

MEANINGS = {
    "log_length_scale": "Higher is smoother, and nearer to a linear model.",
    "amplitude": "How far answers move the odds of high against low.",
    "second_scale": "The same for medium against the two ends, as a multiple of the amplitude.",
    "correlation": "Below 0, answers that favour high over low also favour medium over the ends.",
}
INTERVAL = (0.05, 0.95)
PRIOR_BINS = 20

CAUTION = (
    "This is a research tool. Scoring people by personality or gender is restricted by law in "
    "many places. Do not use these forecasts to decide on anyone's credit.",
    "The forecasts rest on associations in one sample, which need not be causes or hold for other "
    "people. Leaving out a column such as gender does not remove its influence, since other "
    "answers can stand in for it.",
    "A saved fit holds every training answer and outcome, because a Gaussian process needs them "
    "to forecast. Share that file only with those who may see the survey itself.",
)


def credit_contents(fitted: FittedCredit, against: Source | None) -> Contents:
    """Forecasts are judged on the table `against`, or else by leave-one-out."""
    forecasts = held_out_forecasts(fitted, against)
    forecast_sections = [
        _forecast_quality(forecasts),
        by_group(forecasts.band, forecasts.p_low, forecasts.group, forecasts.shares[0]),
    ]
    fit_sections = [
        exploration(fitted.answers, fitted.band, fitted.score, fitted.record.settings["cuts"]),
        _hyperparameters(fitted),
    ]
    if forecasts.simulated or fitted.simulated:
        forecast_sections = marked_simulated(forecast_sections)
    if fitted.simulated:
        fit_sections = marked_simulated(fit_sections)
    return Contents(
        findings=[" ".join(finding(forecasts)), FOR_RESEARCH],
        sections=[*forecast_sections, *fit_sections, caution()],
        fingerprint=fingerprint(fitted.band),
        watched=WATCHED,
        facts={
            "read": f"{counted(len(fitted.band), 'row')}, {counted(len(fitted.names), 'question')}"
        },
    )


def finding(forecasts: HeldOutForecasts) -> list[str]:
    """How good the forecasts were, in a few sentences."""
    low, labelled = forecasts.band == 0, forecasts.labelled_low
    loss = (
        f"Log loss is {forecasts.log_loss:.3f}, "
        f"against {forecasts.baseline_log_loss:.3f} without answers."
    )
    if low.all() or not low.any():
        return [
            f"Of {_people(forecasts)}, {'all' if low.any() else 'none'} are in the low band.",
            loss,
        ]
    ranking = (
        f"Among {_people(forecasts)}, someone in the low band gets a higher probability of low "
        f"than someone outside it {forecasts.auc:.0%} of the time (the AUC; guessing gives 50%)."
    )
    labels = (
        f"Labelling the likeliest {labelled.mean():.0%} as low finds {labelled[low].mean():.0%} of "
        f"the low band, and wrongly labels {labelled[~low].mean():.0%} of the others."
    )
    return [ranking, labels, loss]


def _people(forecasts: HeldOutForecasts) -> str:
    people = "person" if len(forecasts.band) == 1 else "people"
    if forecasts.simulated:
        people = f"simulated {people}"
    count = f"the {len(forecasts.band):,} {people}"
    if forecasts.source:
        return f"{count} in {forecasts.source}"
    return f"{count}, each left out in turn"


def _forecast_quality(forecasts: HeldOutForecasts) -> Section:
    text = (
        "Each person is forecast as if the fit had not seen them (leave-one-out, by importance "
        "sampling). To judge it on other people, give their table with --against."
    )
    if forecasts.source:
        text = (
            f"These are the forecasts for {_people(forecasts)}. They are a fair test only if none "
            "of them was among the people fitted."
        )
    charts = [calibration_by_band(forecasts.band, forecasts.probabilities)]
    if len(set(forecasts.band == 0)) == 2:
        charts.insert(0, roc_chart(forecasts.band, {"this fit": forecasts.p_low}))
    else:
        text += " There is no ROC curve, which needs people both in the low band and outside it."
    scores = ReportTable(
        "Scores",
        ["Forecast", "AUC", "Log loss"],
        [
            ["This fit", fixed(forecasts.auc, ".3f"), f"{forecasts.log_loss:.3f}"],
            ["Without answers", "0.500", f"{forecasts.baseline_log_loss:.3f}"],
        ],
        note="AUC is for low against the rest, and higher is better. Log loss is over all three "
        "bands, and lower is better. Without answers, everyone gets the bands' shares in training.",
    )
    return Section("How good the forecasts are", [text], charts, tables=[scores])


class _Hyperparameter(NamedTuple):
    name: str
    prior: Floats  # draws
    draws: Floats


def _hyperparameters(fitted: FittedCredit) -> Section:
    posterior, variational = fitted.idata["posterior"], "variational" in fitted.idata.children
    # A hyperparameter that an intervention fixed has no prior, and its one value stands in.
    priors = dict(posterior.data_vars) | dict(fitted.idata["prior"].data_vars)
    hyperparameters = [
        _Hyperparameter(name, priors[name].to_numpy().ravel(), posterior[name].to_numpy().ravel())
        for name in MEANINGS
    ]
    text = "People with similar answers get similar forecasts, and four hyperparameters say how. "
    charts = [_against_priors(hyperparameters, variational)]
    if variational:
        text += (
            "A variational fit chooses one value for each, so its intervals omit their uncertainty."
        )
        charts.append(_bound(fitted.idata["variational"]["bound"].to_numpy()))
    else:
        text += "They are sampled with the rest, so the forecasts allow for their uncertainty."
    return Section(
        "The Gaussian process", [text], charts, tables=[_table(hyperparameters, variational)]
    )


def _against_priors(hyperparameters: list[_Hyperparameter], variational: bool) -> Chart:
    figure = style.blank(HEIGHT)
    panels = figure.subplots(2, 2).ravel()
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
        caption="Each value was chosen for the highest bound plus log prior, on the training rows."
        if variational
        else "A posterior that looks like its prior means that the data say little about it.",
        alt=f"Each hyperparameter against its prior: {medians}.",
    )


def _panel(axes: Axes, hyperparameter: _Hyperparameter, variational: bool) -> None:
    name, prior, draws = hyperparameter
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
            MEANINGS[name],
        ]
        for name, prior, draws in hyperparameters
    ]
    header = ["Hyperparameter", "Chosen" if variational else "Posterior", "Prior", "Meaning"]
    note = "Medians, with 90% intervals. The prior's are estimated from its draws."
    return ReportTable("Hyperparameters", header, rows, (0, 3), note)


def _median_and_interval(draws: Floats) -> str:
    quantiles = np.quantile(draws, [0.5, *INTERVAL])
    median, lower, upper = (fixed(value, "z.2f") for value in quantiles)
    return f"{median} ({lower} to {upper})"


def caution() -> Section:
    return Section("Caution on use", CAUTION)


def marked_simulated(sections: Iterable[Section]) -> list[Section]:
    """Mark every table and figure as simulated, since each may be copied out of its page."""
    marked = []
    for section in sections:
        for chart in section.charts:
            chart.figure.text(0.005, 0.008, "simulated", color=style.RED, size=8, style="italic")
        charts = [replace(chart, alt=f"Simulated data. {chart.alt}") for chart in section.charts]
        tables = [replace(table, title=f"{table.title} (simulated)") for table in section.tables]
        marked.append(replace(section, charts=charts, tables=tables))
    return marked
