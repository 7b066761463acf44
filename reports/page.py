"""What a page is made of. All strings are plain text, and may hold the user's own names."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from matplotlib.figure import Figure

from forerun.inference.checks.check import Check, Diagnosis


@dataclass(frozen=True)
class Chart:
    """`name` is its key in `Page.figures`. `alt` says what it shows to one who cannot see it."""

    name: str
    title: str
    figure: Figure
    caption: str
    alt: str


@dataclass(frozen=True)
class Table:
    """`words` are the positions of the columns that hold words. The others are set as numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Collection[int] = (0,)
    note: str = ""
    folded: bool = False  # until it is clicked or printed


@dataclass(frozen=True)
class Section:
    """`subject` names the fit or machine type, on a page that has several."""

    title: str
    text: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    checks: Sequence[Check] = ()
    tables: Sequence[Table] = ()
    subject: str = ""

    def about(self, subject: str) -> "Section":
        return replace(self, subject=", ".join(filter(None, [subject, self.subject])))


@dataclass(frozen=True)
class Summary:
    """What a page opens with: a verdict, if there is one, and the findings in words."""

    findings: Sequence[str]
    diagnosis: Diagnosis | None = None
    subject: str = ""
    warnings: Sequence[str] = ()  # set off, so that a PASS cannot hide them
    notes: Sequence[str] = ()  # in small print


@dataclass(frozen=True)
class Page:
    title: str
    summaries: Sequence[Summary]
    sections: Sequence[Section]
    lead: Sequence[str] = ()  # what holds for all the summaries

    def figures(self) -> dict[str, Figure]:
        return {
            about(section.subject, chart.name): chart.figure
            for section in self.sections
            for chart in section.charts
        }


@dataclass(frozen=True)
class Contents:
    """What a model family adds to the report of one model.

    fingerprint: the same for two fits exactly when LOO may compare them.
    watched: one or two scalars, such as "shape[write]", for the trace and rank plots.
    facts: what the data held, by name.
    """

    findings: Sequence[str]
    sections: Sequence[Section]
    fingerprint: str
    watched: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)


def about(subject: str, text: str) -> str:
    return f"{subject}: {text}" if subject else text
