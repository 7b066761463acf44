"""The ROC and calibration figures, which the reports of a fit and of an evaluation share."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.credit.reader import BANDS
from forerun.inference.credit.metrics import MAX_BINS, auc, reliability, roc
from forerun.reports import style
from forerun.reports.page import Chart
from forerun.reports.style import fixed, shortened

COLOURS = (style.BLUE, style.ORANGE, style.GREEN, style.PINK, style.SKY, style.RED, style.INK)
MARKERS = "os^Dv<>"
HEIGHT = 4.0

DASHES = ("-", "--", "-.", ":")

CALIBRATION_CAPTION = (
    "Each mark is a bin of people with similar forecasts, with a 95% interval. Marks on the "
    "diagonal mean that the probabilities can be taken at face value."
)


def plot_styles() -> Iterator[dict[str, Any]]:
    """A colour and a marker for each series, so that colour is never the only difference."""
    return cycle({"color": c, "marker": m} for c, m in zip(COLOURS, MARKERS, strict=True))


def _rate_canvas(x: str, y: str) -> tuple[Figure, Axes]:
    """Axes from 0% to 100% each way, with the diagonal dashed."""
    figure, axes = style.canvas(x, y, HEIGHT)
    axes.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.8, linestyle="--")
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure, axes


def roc_canvas() -> tuple[Figure, Axes]:
    return _rate_canvas(
        "Others labelled low (false positive rate)", "Low band labelled low\n(true positive rate)"
    )


def roc_chart(band: Ints, p_low: Mapping[str, Floats]) -> Chart:
    """`p_low` holds each method's probabilities, from fits that held the person out."""
    figure, axes = roc_canvas()
    low, labels = band == 0, []
    for (method, forecast), colour, dashes in zip(p_low.items(), cycle(COLOURS), cycle(DASHES)):
        labels.append(f"{method}, AUC {fixed(auc(forecast, low), '.3f')}")
        axes.plot(*roc(forecast, low), color=colour, linestyle=dashes, label=labels[-1])
    style.legend(axes, columns=2 if max(map(len, labels)) <= 27 else 1)
    return Chart(
        "roc",
        "ROC curve: low against the rest",
        figure,
        caption="“Low” is the positive class. A curve shows both rates as the threshold on the "
        "probability of low falls. Nearer the top left is better, and the diagonal is guessing. "
        "AUC is the area under the curve.",
        alt=f"True against false positive rate for the low band. {'; '.join(labels)}.",
    )


def calibration_chart(band: Ints, p_low: Mapping[str, Floats]) -> Chart:
    """A reliability diagram of the probability of low, for each method."""
    series = {method: (forecast, band == 0) for method, forecast in p_low.items()}
    return Chart(
        "calibration",
        "Calibration of the probability of low",
        reliability_figure(series, "the low band"),
        caption=CALIBRATION_CAPTION,
        alt=f"The share of people in the low band against its forecast, for {', '.join(p_low)}.",
    )


def calibration_by_band(band: Ints, probabilities: Floats) -> Chart:
    """A reliability diagram of all three probabilities, for one method."""
    series = {name: (probabilities[:, k], band == k) for k, name in enumerate(BANDS)}
    return Chart(
        "calibration",
        "Calibration of each band's probability",
        reliability_figure(series, "the band"),
        caption=CALIBRATION_CAPTION,
        alt="The share of people in each band against the probability forecast for it.",
    )


def reliability_figure(
    series: Mapping[str, tuple[Floats, Bools]], event: str, max_bins: int = MAX_BINS
) -> Figure:
    """Each series is forecasts of being in `event`, and whether each person was."""
    figure, axes = _rate_canvas(f"Forecast probability of {event}", f"Share who were in {event}")
    highest = 0.1
    for (name, (forecast, outcome)), plot_style in zip(series.items(), plot_styles(), strict=False):
        bins = reliability(forecast, outcome, max_bins)
        share, lower, upper = bins.observed.T
        axes.vlines(bins.forecast, lower, upper, color=plot_style["color"], linewidth=1, alpha=0.5)
        axes.plot(bins.forecast, share, linewidth=1, label=shortened(name), **plot_style)
        highest = max(highest, upper.max(), bins.forecast.max())
    view = (-0.01 * highest, min(1.01, 1.1 * highest))
    axes.set(xlim=view, ylim=view)
    style.legend(axes, columns=3 if max(map(len, series)) <= 14 else 2)
    return figure
