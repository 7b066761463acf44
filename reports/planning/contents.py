"""The page of a plan: what to rent, and the evidence for it."""

from collections.abc import Mapping

from forerun.data.files import Location
from forerun.data.tasks.jobs import without_chunks
from forerun.inference.checks.check import Diagnosis, Status
from forerun.inference.interruptions.comparison import MARKET, Comparison
from forerun.inference.planning.ranking import Ranking
from forerun.reports.page import Page, Section, Summary, about
from forerun.reports.planning.finishing import finishing_section
from forerun.reports.planning.frontier import frontier_section
from forerun.reports.planning.wording import aim, forecast, plan_table, settings_of, written
from forerun.reports.render import write_page
from forerun.reports.style import house_style
from forerun.reports.words import counted

MOST_CURVES = 4
MOST_ROWS = 300


def write_report(
    ranking: Ranking, comparison: Comparison | None, fits: Mapping[str, Diagnosis], path: Location
) -> None:
    with house_style():
        page = plan_page(ranking, comparison, fits)
    write_page(page, path)


def plan_page(
    ranking: Ranking, comparison: Comparison | None, fits: Mapping[str, Diagnosis]
) -> Page:
    labels = {place: f"plan {place + 1}" for place in range(min(len(ranking.plans), MOST_CURVES))}
    sections = [frontier_section(ranking)]
    if comparison is None:
        sections.append(finishing_section(ranking, labels))
    else:
        markets = comparison.ranking.plans[MARKET]
        labels = {place: f"{label}, {markets[place]}" for place, label in labels.items()}
        for place in comparison.leaders.index:
            labels.setdefault(place, f"best {markets[place]}")
        sections += [finishing_section(comparison.ranking, labels), _markets(comparison)]
    wanted = aim(ranking.goal, priced=ranking.outcomes.cost is not None)
    return Page(
        "The recommended plan" if ranking.met else "No plan meets the constraints",
        [_summary(ranking, comparison, fits)],
        [*sections, _plans(ranking)],
        lead=[f"Wanted: {wanted}. The search held {counted(len(ranking.candidates), 'plan')}."],
    )


def _summary(
    ranking: Ranking, comparison: Comparison | None, fits: Mapping[str, Diagnosis]
) -> Summary:
    settings = written(settings_of(ranking.plans.iloc[:1]).iloc[0])
    findings = [
        f"Run with {settings}." if ranking.met else f"The nearest plan has {settings}.",
        forecast(ranking.plans.iloc[0], ranking.level),
        *without_chunks(ranking.plans)[1],
        *(comparison.findings if comparison else []),
    ]
    # The first caution of a search that met nothing is this page's title.
    findings += ranking.cautions[not ranking.met :] + (comparison.cautions if comparison else [])
    warnings, notes = (
        [about(name, one.headline) for name, one in fits.items() if one.verdict is status]
        for status in (Status.FAIL, Status.REVIEW)
    )
    if not ranking.met:
        warnings.append("No plan qualifies. Loosen the constraints, or widen the search.")
    return Summary(findings, warnings=warnings, notes=notes)


def _markets(comparison: Comparison) -> Section:
    text = [f"Interruptible machines {comparison.terms}. Work that is lost is done again."]
    return Section(
        "On-demand against interruptible",
        text + comparison.cautions,
        tables=[plan_table("The best of each kind", comparison.leaders, comparison.ranking.level)],
    )


def _plans(ranking: Ranking) -> Section:
    plans = ranking.plans.iloc[:MOST_ROWS]
    text = "Each expected value is followed by its interval for one run."
    if len(ranking.candidates) > 1:
        text += " “Best” is the share of runs in which a plan beats the other leaders."
    else:
        plans = plans.drop(columns="p_best")
    if (plans["outside"] != "").any():
        text += " “Extrapolated” names the settings that lie outside what was measured."
    if len(plans) < len(ranking.plans):
        text += f" The table stops after {MOST_ROWS} of {len(ranking.plans):,} plans."
    title = "Best first" if ranking.met else "Nearest first"
    return Section(
        "The plans", [text], tables=[plan_table(title, plans, ranking.level, numbered=True)]
    )
