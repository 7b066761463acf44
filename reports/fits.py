"""The report of one or more fits, of any model families."""

from collections.abc import Sequence
from pathlib import PurePath

from forerun.reports.page import Page, Section, Summary, about
from forerun.reports.reviewed import Reviewed
from forerun.reports.sections import forecasts
from forerun.reports.sections.checks import checks
from forerun.reports.sections.comparison import comparison
from forerun.reports.sections.provenance import provenance
from forerun.reports.sections.sampler import sampler
from forerun.reports.words import counted

MOST_IN_TITLE = 3


def fits_page(fits: Sequence[Reviewed]) -> Page:
    if len(fits) == 1:
        (fit,) = fits
        return Page(_title(fit.record.sources), [_summary(fit, "")], _sections(fit))
    compared = comparison(fits)
    return Page(
        f"{len(fits)} fits compared",
        [_summary(fit, fit.name) for fit in fits],
        [*compared, *(own.about(fit.name) for fit in fits for own in _sections(fit))],
        lead=[about(section.subject, text) for section in compared for text in section.text],
    )


def _title(sources: Sequence[str]) -> str:
    if len(sources) > MOST_IN_TITLE:
        return f"The fit to {counted(len(sources), 'file')}"
    return f"The fit to {', '.join(PurePath(source).name for source in sources)}"


def _summary(fit: Reviewed, subject: str) -> Summary:
    findings = [forecasts.finding(fit.accuracy)] if fit.accuracy else []
    for model, contents in fit.contents.items():
        findings += [about(model, finding) for finding in contents.findings]
    warnings = [forecasts.TOO_FEW] if fit.accuracy and fit.accuracy.misses_too_many else []
    return Summary(findings, fit.diagnosis, subject, warnings, fit.record.notes)


def _sections(fit: Reviewed) -> list[Section]:
    sections = [forecasts.forecasts(fit.accuracy)] if fit.accuracy else []
    for model, contents in fit.contents.items():
        own = list(contents.sections)
        if model in fit.record.traces:  # or else these are about the sum of the models
            own.append(sampler(fit.record.traces[model], contents.watched))
        sections += [section.about(model if len(fit.contents) > 1 else "") for section in own]
    return [*sections, checks(fit.diagnosis), provenance(fit)]
