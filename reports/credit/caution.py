"""What a reader must be told about using credit forecasts, and about simulated ones."""

from collections.abc import Iterable
from dataclasses import replace

from forerun.reports import style
from forerun.reports.page import Section

CAUTION = (
    "This is a research tool. Scoring people by personality or gender is restricted by law in "
    "many places. Do not use these forecasts to decide on anyone's credit.",
    "The forecasts rest on associations in one sample, which need not be causes or hold for other "
    "people. Leaving out a column such as gender does not remove its influence, since other "
    "answers can stand in for it.",
    "A saved fit holds every training answer and outcome, because a Gaussian process needs them "
    "to forecast. Share that file only with those who may see the survey itself.",
)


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
