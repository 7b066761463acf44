"""The report of one or more fits, of any model families.

Each family supplies its `Contents`. This module puts the shared sections around them: the summary,
the checks, the provenance and, for several fits, their comparison by LOO.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import pandas as pd

from forerun.inference.checks.check import Diagnosis, Status
from forerun.inference.checks.comparison import compare, obstacle
from forerun.inference.checks.sampler import sampler_checks
from forerun.inference.fits.record import Record
from forerun.inference.forecasts import Accuracy
from forerun.reports import style
from forerun.reports.accuracy import LOW_COVERAGE, accuracy_finding, accuracy_section
from forerun.reports.page import Chart, Contents, Page, ReportTable, Section, Summary, about
from forerun.reports.sampler import sampler_section
from forerun.reports.style import counted, fixed, number

MAX_FILES_IN_TITLE = 3
# A gap in elpd means little when it is under this, or under two of its standard errors.
MIN_ELPD_GAP = 4


@dataclass(frozen=True)
class Reviewed:
    """A fit, with all that its report needs.

    seed, options: those of the report's forecasts, which may differ from the fit's.
    contents: what the family adds, for each of the fit's models.
    accuracy: the forecasts against measured jobs, if a table of them was given.
    """

    name: str
    record: Record
    seed: int
    options: Mapping[str, Any]
    diagnosis: Diagnosis
    contents: Mapping[str, Contents]
    accuracy: Accuracy | None


def fits_page(fits: Sequence[Reviewed]) -> Page:
    """The page of one fit, or of several with their comparison first."""
    if len(fits) == 1:
        (fit,) = fits
        titles = (contents.title for contents in fit.contents.values() if contents.title)
        return Page(next(titles, _title(fit.record.sources)), [_summary(fit, "")], _sections(fit))
    compared = comparison(fits)
    return Page(
        f"{len(fits)} fits compared",
        [_summary(fit, fit.name) for fit in fits],
        [*compared, *(section.about(fit.name) for fit in fits for section in _sections(fit))],
        lead=[about(section.subject, text) for section in compared for text in section.text],
    )


def _title(sources: Sequence[str]) -> str:
    if len(sources) > MAX_FILES_IN_TITLE:
        return f"The fit to {counted(len(sources), 'file')}"
    return f"The fit to {', '.join(PurePath(source).name for source in sources)}"


def _summary(fit: Reviewed, subject: str) -> Summary:
    findings = [accuracy_finding(fit.accuracy)] if fit.accuracy else []
    for model, contents in fit.contents.items():
        findings += [about(model, finding) for finding in contents.findings]
    warnings = [LOW_COVERAGE] if fit.accuracy and fit.accuracy.misses_too_many else []
    return Summary(findings, fit.diagnosis, subject, warnings, fit.record.notes)


def _sections(fit: Reviewed) -> list[Section]:
    sections = [accuracy_section(fit.accuracy)] if fit.accuracy else []
    for model, contents in fit.contents.items():
        of_model = list(contents.sections)
        if model in fit.record.idatas:  # or else these are about the sum of the models
            idata, convergence = fit.record.idatas[model], fit.record.convergence.get(model)
            section = sampler_section(idata, contents.watched, convergence)
            failed = any(
                check.status is Status.FAIL for check in sampler_checks(idata, convergence)
            )
            of_model.append(replace(section, folded=contents.fold_sampler and not failed))
        subject = model if len(fit.contents) > 1 else ""
        sections += [section.about(subject) for section in of_model]
    return [*sections, _checks(fit.diagnosis), _provenance(fit)]


def _checks(diagnosis: Diagnosis) -> Section:
    counts = Counter(check.status for check in diagnosis.checks)
    tally = ", ".join(f"{counts[status]} {status}" for status in reversed(Status) if counts[status])
    text = (
        f"{tally}. The verdict is the worst result among them. REVIEW asks for a look before you "
        "rely on the fit, and FAIL means that you should not rely on it."
    )
    if counts[Status.NA]:
        text += " N/A marks a check that does not apply to this fit."
    return Section("Checks", [text], checks=diagnosis.checks)


def _provenance(fit: Reviewed) -> Section:
    """The data, settings, seed and versions behind a fit."""
    record = fit.record
    facts = [("model family", record.family), ("data", ", ".join(record.sources))]
    for model, contents in fit.contents.items():
        listed = {**contents.facts, "data fingerprint": contents.fingerprint}
        facts += [(about(model, name), value) for name, value in listed.items()]
    groups = {name: value for name, value in record.settings.items() if isinstance(value, Mapping)}
    facts += _setting_rows(
        {name: value for name, value in record.settings.items() if name not in groups}
    )
    facts.append(("seed", str(record.seed)))
    if fit.seed != record.seed:
        facts.append(("seed of this report", str(fit.seed)))
    facts += _setting_rows(fit.options, "forecasts")
    facts.append(("versions", ", ".join(map(" ".join, record.versions.items()))))
    header, words = ("Item", "Value"), (0, 1)
    folded = [
        ReportTable(name.capitalize(), header, list(_setting_rows(group)), words, folded=True)
        for name, group in groups.items()
    ]
    tables = [ReportTable("Data and settings", header, facts, words), *folded]
    return Section("Where this fit came from", tables=tables)


def _setting_rows(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _setting_rows(value, about(prefix, name))
        else:
            yield about(prefix, name), _format_setting(value)


def _format_setting(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_setting, value))
    return number(value, 4) if isinstance(value, float) else str(value)


def comparison(fits: Sequence[Reviewed]) -> list[Section]:
    """An overview, and a ranking for each set of data that several fits share."""
    # For each data fingerprint: the fits of that data, and the name of the model in each.
    sharing: dict[str, dict[str, str]] = defaultdict(dict)
    for fit in fits:
        for model in fit.record.idatas:
            sharing[fit.contents[model].fingerprint][fit.name] = model

    records, text = {fit.name: fit.record for fit in fits}, []
    rankings: list[Section] = []
    if any(len(models) < len(fits) for models in sharing.values()):
        text.append(
            "These fits are not all of the same data. LOO scores how well a fit predicts its own "
            "observations, so it cannot compare fits whose observations differ."
        )
    for models in (models for models in sharing.values() if len(models) > 1):
        idatas = {name: records[name].idatas[model] for name, model in models.items()}
        subject = ", ".join(filter(None, dict.fromkeys(models.values())))
        if why := obstacle(idatas):
            text.append(about(subject, f"LOO cannot compare {', '.join(idatas)}, because {why}."))
        else:
            rankings.append(_ranking(compare(idatas), len(rankings)).about(subject))
    return [Section("The fits side by side", text, tables=[_overview(fits)]), *rankings]


def _overview(fits: Sequence[Reviewed]) -> ReportTable:
    header, rows = ["Fit", "Data", "Verdict"], []
    for fit in fits:
        rows.append([fit.name, ", ".join(fit.record.sources), str(fit.diagnosis.verdict)])
        if accuracy := fit.accuracy:
            rows[-1] += [f"{accuracy.mean_error:.1%}", f"{accuracy.held} of {len(accuracy.jobs)}"]
    if fits[0].accuracy:
        header += ["Mean error", "Intervals held"]
    return ReportTable("Overview", header, rows, words=(0, 1))


def _ranking(scores: pd.DataFrame, earlier: int) -> Section:
    best, gap = scores.index[0], scores["elpd_diff"].abs()
    close = scores.index[(gap < MIN_ELPD_GAP) | (gap < 2 * scores["dse"])]
    finding = f"{best} predicts left-out observations best, by more than chance would explain."
    if len(close) > 1:
        finding = f"LOO cannot tell {' and '.join(close)} apart: the gap between them is too small."
    text = (
        f"{finding} The scores are over the same {scores['observations'].iloc[0]:,} observations."
    )
    if scores["unreliable"].any():
        text += " Some have a high Pareto k, so take the ranking as rough."
    columns = {"elpd": "elpd", "se": "SE", "elpd_diff": "Gap", "dse": "SE of gap", "p": "p_loo"}
    rows = [
        [
            f"{place}. {name}",
            *(fixed(score[column], "z.1f") for column in columns),
            f"{score['weight']:z.2f}",
            str(score["unreliable"]),
        ]
        for place, (name, score) in enumerate(scores.iterrows(), start=1)
    ]
    table = ReportTable(
        "Scores",
        ["Fit", *columns.values(), "Weight", "High k"],
        rows,
        note="elpd is the expected log predictive density: higher is better. p_loo is the "
        "effective number of parameters, and the weights are for stacking the fits.",
    )
    name = f"loo_{earlier + 1}" if earlier else "loo"
    return Section("Comparison by LOO", [text], [_gap_chart(name, scores, finding)], tables=[table])


def _gap_chart(name: str, scores: pd.DataFrame, finding: str) -> Chart:
    figure, axes = style.canvas("Gap to the best fit (elpd)", "", 1.1 + 0.4 * len(scores))
    places = range(len(scores))
    axes.axvline(0, color=style.GREY, linewidth=0.8, linestyle="--")
    axes.errorbar(-scores["elpd_diff"].abs(), places, xerr=2 * scores["dse"], fmt="o")
    labels = [fit if len(fit) <= 20 else f"…{fit[-19:]}" for fit in scores.index]
    axes.set_yticks(places, [f"{place + 1}. {labels[place]}" for place in places])
    axes.set_ylim(len(scores) - 0.5, -0.5)
    return Chart(
        name,
        "How far each fit trails the best",
        figure,
        caption="Bars extend two standard errors each way. A fit whose bar crosses the dashed line "
        "may be as good as the best.",
        alt=f"Each fit's gap in leave-one-out score to the best. {finding}",
    )
