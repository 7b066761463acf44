"""A page as one HTML file that loads nothing from outside."""

import base64
import io
import re
import warnings

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from forerun.data.files import Location, write_atomically
from forerun.reports.page import Page
from forerun.reports.style import house_style
from forerun.reports.words import number

_NOT_XML = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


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
    templates.filters.update(data_address=_data_address, number=number)
    with house_style():
        return templates.get_template("page.html").render(page=page)


def _data_address(figure: Figure) -> str:
    drawing = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts set the text
        # Unlike savefig, this draws the figure once and not twice.
        FigureCanvasSVG(figure).print_svg(drawing, metadata={"Date": None})
    svg = _NOT_XML.sub(b" ", drawing.getvalue())
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
