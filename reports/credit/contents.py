"""What a credit fit adds to its report: the list of its sections, and how good it is."""

from collections.abc import Iterable
from dataclasses import replace

from forerun.data.tables import Source
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.credit.effects import answer_effects
from forerun.inference.credit.forecast import FittedCredit
from forerun.inference.credit.metrics import Estimate, HeldOutForecasts, held_out_forecasts
from forerun.reports import style
from forerun.reports.credit.effects import effects_finding, effects_section
from forerun.reports.credit.exploration import exploration
from forerun.reports.credit.figures import calibration_by_class, roc_chart, with_interval
from forerun.reports.credit.groups import by_group
from forerun.reports.credit.hyperparameters import hyperparameter_section, prior_section
from forerun.reports.page import Contents, ReportTable, Section
from forerun.reports.style import counted

WATCHED = ("log_length_scale", "amplitude", "second_scale")
FOR_RESEARCH = "This is a research tool, not for deciding on anyone's credit: see Caution on use."

CAUTION = (
    "This is a research tool. Scoring people by personality or gender is restricted by law in "
    "many places. Do not use these forecasts to decide on anyone's credit.",
    "The forecasts rest on associations in one sample, which need not be causes or hold for other "
    "people. Leaving out a column such as gender does not remove its influence, since other "
    "answers can stand in for it.",
    "A saved fit holds every training answer and outcome, because its forecasts, checks and report "
    "use them. Share that file only with those who may see the survey itself.",
)


def credit_contents(fitted: FittedCredit, against: Source | None) -> Contents:
    """Forecasts are judged on the table `against`, or else by leave-one-out."""
    forecasts = held_out_forecasts(fitted, against)
    classes, cuts = fitted.classes, fitted.record.settings["cuts"]
    effects = answer_effects(fitted.training, fitted.latent, fitted.answers)
    forecast_sections = [
        _forecast_quality(forecasts),
        by_group(forecasts.adverse, forecasts.risk, forecasts.flagged, forecasts.group, classes),
    ]
    fit_sections = [
        *([effects_section(effects, classes)] if effects else []),
        exploration(fitted.answers, fitted.band, classes, fitted.score, cuts),
        hyperparameter_section(fitted),
        prior_section(fitted),
    ]
    if forecasts.simulated or fitted.simulated:
        forecast_sections = marked_simulated(forecast_sections)
    if fitted.simulated:
        fit_sections = marked_simulated(fit_sections)
    return Contents(
        findings=[" ".join(finding(forecasts)), *effects_finding(effects, classes), FOR_RESEARCH],
        sections=[*forecast_sections, *fit_sections, caution()],
        fingerprint=fingerprint(fitted.band),
        watched=[name for name in WATCHED if name in fitted.idata["posterior"]],
        facts={
            "read": f"{counted(len(fitted.band), 'row')}, {counted(len(fitted.names), 'question')}"
        },
    )


def finding(forecasts: HeldOutForecasts) -> list[str]:
    """How good the forecasts were, in a few sentences."""
    adverse, flagged = forecasts.adverse, forecasts.flagged
    word, phrase = forecasts.classes.word(), forecasts.classes.phrase()
    loss = (
        f"Log loss is {forecasts.losses.mean():.3f}, "
        f"against {forecasts.baseline_losses.mean():.3f} without answers."
    )
    if adverse.all() or not adverse.any():
        how_many = "all" if adverse.any() else "none"
        return [f"Of {_people(forecasts)}, {how_many} are in {phrase}.", loss]
    ranking = (
        f"Among {_people(forecasts)}, someone in {phrase} gets a higher probability of {word} than "
        f"someone outside it {forecasts.auc.value:.0%} of the time (the AUC; guessing gives 50%)."
    )
    labels = (
        f"Labelling the likeliest {flagged.mean():.0%} as {word} finds "
        f"{flagged[adverse].mean():.0%} of {phrase}, and wrongly labels "
        f"{flagged[~adverse].mean():.0%} of the others."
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
    band, classes = forecasts.band, forecasts.classes
    charts = [calibration_by_class(band, classes, forecasts.probabilities)]
    if len(set(forecasts.adverse)) == 2:
        charts.insert(0, roc_chart(band, classes, {"this fit": forecasts.risk}))
    else:
        text += f" There is no ROC curve, which needs people in {classes.phrase()} and outside it."
    losses, baseline = forecasts.losses, forecasts.baseline_losses
    loss, without, gain = (
        with_interval(Estimate.of_mean(each), ".3f")
        for each in (losses, baseline, losses - baseline)
    )
    scores = ReportTable(
        "Scores",
        ["Forecast", "AUC", "Log loss"],
        [
            ["This fit", with_interval(forecasts.auc, ".3f"), loss],
            ["Without answers", "0.500", without],
            ["Difference", "", gain],
        ],
        note=f"AUC is for {classes.word()} against the rest, and higher is better. Log loss is "
        f"over all {classes.plural}, and lower is better. Without answers, everyone gets the "
        f"{classes.plural}' shares in training. Brackets hold 95% intervals for other people like "
        "these.",
    )
    return Section("How good the forecasts are", [text], charts, tables=[scores])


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
