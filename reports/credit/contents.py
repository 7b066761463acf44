"""What a credit fit adds to its report."""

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

TITLE = "The Gaussian process"
MEANINGS = {
    "log_length_scale": "Higher is smoother, and nearer to a linear model.",
    "amplitude": "How far answers move the odds of high against low.",
    "second_scale": "The same for medium against the two ends, as a multiple of the amplitude.",
    "correlation": "Below 0, answers that favour high over low also favour medium over the ends.",
}
ENDS = (0.05, 0.95)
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
    """Forecasts are judged on the table `against`, or else on each training row left out."""
    tried = held_out_forecasts(fitted, against)
    judged = [_forecasts(tried), by_group(tried.band, tried.p_low, tried.group, tried.shares[0])]
    learned = [
        exploration(fitted.answers, fitted.band, fitted.score, fitted.record.settings["cuts"]),
        hyperparameters(fitted),
    ]
    return Contents(
        findings=[" ".join(finding(tried)), FOR_RESEARCH],
        sections=[
            *(marked_simulated(judged) if tried.simulated or fitted.simulated else judged),
            *(marked_simulated(learned) if fitted.simulated else learned),
            caution(),
        ],
        fingerprint=fingerprint(fitted.band),
        watched=WATCHED,
        facts={
            "read": f"{counted(len(fitted.band), 'row')}, {counted(len(fitted.names), 'question')}"
        },
    )


def finding(tried: HeldOutForecasts) -> list[str]:
    """How good the forecasts were, in a few sentences."""
    low, labelled = tried.band == 0, tried.labelled_low
    loss = f"Log loss is {tried.log_loss:.3f}, against {tried.blind_log_loss:.3f} without answers."
    if low.all() or not low.any():
        return [f"Of {_who(tried)}, {'all' if low.any() else 'none'} are in the low band.", loss]
    ranking = (
        f"Among {_who(tried)}, someone in the low band gets a higher probability of low than "
        f"someone outside it {tried.auc:.0%} of the time (the AUC; guessing gives 50%)."
    )
    labels = (
        f"Labelling the likeliest {labelled.mean():.0%} as low finds {labelled[low].mean():.0%} of "
        f"the low band, and wrongly labels {labelled[~low].mean():.0%} of the others."
    )
    return [ranking, labels, loss]


def _who(tried: HeldOutForecasts) -> str:
    people = "person" if len(tried.band) == 1 else "people"
    count = f"the {len(tried.band):,} {'simulated ' * tried.simulated}{people}"
    return f"{count} in {tried.source}" if tried.source else f"{count}, each left out in turn"


def _forecasts(tried: HeldOutForecasts) -> Section:
    text = (
        "Each person is forecast as if the fit had not seen them (leave-one-out, by importance "
        "sampling). To judge it on other people, give their table with --against."
    )
    if tried.source:
        text = (
            f"These are the forecasts for {_who(tried)}. They are a fair test only if none of "
            "them was among the people fitted."
        )
    charts = [calibration_by_band(tried.band, tried.probabilities)]
    if len(set(tried.band == 0)) == 2:
        charts.insert(0, roc_chart(tried.band, {"this fit": tried.p_low}))
    else:
        text += " There is no ROC curve, which needs people both in the low band and outside it."
    scores = ReportTable(
        "Scores",
        ["Forecast", "AUC", "Log loss"],
        [
            ["This fit", fixed(tried.auc, ".3f"), f"{tried.log_loss:.3f}"],
            ["Without answers", "0.500", f"{tried.blind_log_loss:.3f}"],
        ],
        note="AUC is for low against the rest, and higher is better. Log loss is over all three "
        "bands, and lower is better. Without answers, everyone gets the bands' shares in training.",
    )
    return Section("How good the forecasts are", [text], charts, tables=[scores])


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


def _table(settings: list[Setting], chosen: bool) -> ReportTable:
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
    return ReportTable("Hyperparameters", header, rows, (0, 3), note)


def _spread(quantiles: Floats) -> str:
    median, lower, upper = (fixed(value, "z.2f") for value in quantiles)
    return f"{median} ({lower} to {upper})"


def caution() -> Section:
    return Section("Caution on use", CAUTION)


def marked_simulated(sections: Iterable[Section]) -> list[Section]:
    """Says so on every table and inside every figure, which may be copied out of its page."""
    marked = []
    for section in sections:
        for chart in section.charts:
            chart.figure.text(0.005, 0.008, "simulated", color=style.RED, size=8, style="italic")
        charts = [replace(chart, alt=f"Simulated data. {chart.alt}") for chart in section.charts]
        tables = [replace(table, title=f"{table.title} (simulated)") for table in section.tables]
        marked.append(replace(section, charts=charts, tables=tables))
    return marked
