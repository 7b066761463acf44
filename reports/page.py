"""A page: its parts, and their rendering as one HTML file that loads nothing from outside.

All strings are plain text, and may hold the user's names for things. The template escapes them.
"""

import base64
import io
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from forerun.data.files import Location, write_atomically
from forerun.inference.checks.check import Check, Diagnosis
from forerun.reports.style import house_style, number

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # which a name from the data may hold
_NOT_XML = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True)
class Chart:
    """`name` is its key in `Page.figures`. `alt` describes it for a screen reader."""

    name: str
    title: str
    figure: Figure
    caption: str
    alt: str


@dataclass(frozen=True)
class ReportTable:
    """`words` are the positions of the columns that hold words. The others are set as numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Collection[int] = (0,)
    note: str = ""
    folded: bool = False  # until it is clicked or printed
    links: Sequence[int] = ()  # for each row, the section that its first cell leads to, from 1


@dataclass(frozen=True)
class Section:
    """`subject` names the fit or machine type, on a page that has several."""

    title: str
    text: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    checks: Sequence[Check] = ()
    tables: Sequence[ReportTable] = ()
    subject: str = ""
    folded: bool = False  # all but its text, until it is clicked or printed

    def about(self, subject: str) -> "Section":
        return replace(self, subject=", ".join(filter(None, [subject, self.subject])))


@dataclass(frozen=True)
class Summary:
    """What a page opens with: a verdict, if there is one, and the findings in words."""

    findings: Sequence[str]
    diagnosis: Diagnosis | None = None
    subject: str = ""
    warnings: Sequence[str] = ()  # highlighted, so that a PASS cannot hide them
    notes: Sequence[str] = ()  # in small print


@dataclass(frozen=True)
class Page:
    title: str
    summaries: Sequence[Summary]
    sections: Sequence[Section]
    lead: Sequence[str] = ()  # paragraphs above the summaries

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
    title: the page's, if the data have a name of their own.
    fold_sampler: whether its readers want the sampler's plots only when the sampler failed.
    """

    findings: Sequence[str]
    sections: Sequence[Section]
    fingerprint: str
    watched: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    title: str = ""
    fold_sampler: bool = False


def about(subject: str, text: str) -> str:
    """The text, prefixed with the fit or machine type that it describes, if there is one."""
    return f"{subject}: {text}" if subject else text


def write_page(page: Page, path: Location) -> None:
    write_atomically(path, render(page).encode(errors="backslashreplace"))


def render(page: Page) -> str:
    templates = Environment(
        loader=PackageLoader("forerun.reports", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(data_url=_data_url, number=number)
    with house_style():
        return _CONTROL.sub(" ", templates.get_template("page.html").render(page=page))


def _data_url(figure: Figure) -> str:
    drawing = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts set the text
        # Unlike savefig, this draws the figure once and not twice.
        FigureCanvasSVG(figure).print_svg(drawing, metadata={"Date": None})
    svg = _NOT_XML.sub(b" ", drawing.getvalue())
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
