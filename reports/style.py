"""One look for every figure and every number in a report.

Figures are made without pyplot, so that they do not change its global state.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from matplotlib import cycler, style, ticker  # type: ignore[attr-defined]
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from forerun.data.arrays import Floats
from forerun.data.errors import counted as counted
from forerun.reports.numbers import byte_size as byte_size
from forerun.reports.numbers import duration as duration
from forerun.reports.numbers import number as number

# Okabe and Ito's colours, which stay apart under every common kind of colour blindness.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
SKY, RED = "#56b4e9", "#d55e00"
INK, GREY, PALE = "#1c2430", "#6b7480", "#d5d9de"

# In inches. At this width a figure's text is still legible when it fills a phone's screen.
WIDTH, HEIGHT = 4.6, 3.2

_STYLE = {
    "font.size": 10,
    "text.parse_math": False,  # a "$" in a user's name is a dollar sign
    "text.color": INK,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PINK, SKY, RED]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.titlesize": 9,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "svg.fonttype": "none",
    "svg.hashsalt": "forerun",  # or else the ids in a drawing are random
}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw and render inside this. The user's own settings are set aside, and then restored."""
    with style.context(["default", _STYLE]):
        yield


def blank(height: float = HEIGHT) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def canvas(x: str, y: str, height: float = HEIGHT) -> tuple[Figure, Axes]:
    """A figure with one panel, and these labels on its axes."""
    figure = blank(height)
    return figure, figure.add_subplot(xlabel=x, ylabel=y)


def legend(axes: Axes, columns: int = 3) -> None:
    """Above the figure, where it can hide no data."""
    entries = axes.get_legend_handles_labels()
    axes.figure.legend(*entries, loc="outside upper center", ncols=columns)


def band(axes: Axes, x: Floats, quantiles: Floats, colour: str, **line: Any) -> None:
    """A line within a band. The rows of `quantiles` are the lower end, middle and upper end."""
    lower, middle, upper = quantiles
    axes.fill_between(x, lower, upper, color=colour, alpha=0.22, linewidth=0)
    axes.plot(x, middle, color=colour, **line)


def log_scale(axes: Axes, which: Literal["x", "y"], max_ticks: int = 7) -> None:
    """A log axis with plain numbers as its labels. Call it once the data are drawn."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    ticks = _round_values(low, high, max_ticks)
    axis.set_ticks(ticks, [number(tick, 4) for tick in ticks])
    axis.set_minor_locator(ticker.NullLocator())


def whole_numbers(axes: Axes, which: Literal["x", "y"], max_ticks: int = 8) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_locator(
        ticker.MaxNLocator(max_ticks, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )


def _round_values(low: float, high: float, max_ticks: int) -> list[float]:
    if high < 4 * low:
        even = ticker.MaxNLocator(max_ticks - 1, steps=[1, 2, 5, 10]).tick_values(low, high)
        return [value for value in even if low <= value <= high]
    powers = 10 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
    for steps in [(1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)]:
        values = [value for value in np.outer(powers, steps).flat if low <= value <= high]
        if len(values) <= max_ticks:
            break
    return values[:: math.ceil(len(values) / max_ticks) or 1]


def aligned(value: float) -> str:
    """Three digits with their trailing zeros, for a column of a table."""
    return number(value) if abs(value) >= 99.95 else fixed(value, "#.3g")


def fixed(value: float, form: str) -> str:
    return format(value, form).replace("-", "−") if math.isfinite(value) else "–"


def shortened(name: object, max_length: int = 22) -> str:
    """A user's name for something, cut to fit on an axis."""
    text = str(name)
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def span(low: float, high: float) -> str:
    return number(low) if low == high else f"{number(low)} to {number(high)}"
