"""The ROC and calibration figures, which the reports of a fit and of an evaluation share."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.credit.classes import Classes
from forerun.inference.credit.metrics import MAX_BINS, Estimate, auc, reliability, roc
from forerun.reports import style
from forerun.reports.page import Chart
from forerun.reports.style import fixed, shortened

COLOURS = (style.BLUE, style.ORANGE, style.GREEN, style.PINK, style.SKY, style.RED, style.INK)
MARKERS = "os^Dv<>PXh"
HEIGHT = 4.0
MAX_CALIBRATED = 4  # classes in one reliability diagram

DASHES = ("-", "--", "-.", ":")

CALIBRATION_CAPTION = (
    "Each mark is a bin of people with similar forecasts, with a 95% interval. Marks on the "
    "diagonal mean that the probabilities can be taken at face value."
)


def plot_styles() -> Iterator[dict[str, Any]]:
    """A colour and a marker for each series, so that colour is never the only difference."""
    return ({"color": c, "marker": m} for c, m in zip(cycle(COLOURS), cycle(MARKERS)))


def _rate_canvas(x: str, y: str) -> tuple[Figure, Axes]:
    """Axes from 0% to 100% each way, with the diagonal dashed."""
    figure, axes = style.canvas(x, y, HEIGHT)
    axes.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.8, linestyle="--")
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure, axes


def capital(text: str) -> str:
    """With a capital first letter. `str.capitalize` would lower those of a user's label."""
    return text[0].upper() + text[1:]


def with_interval(estimate: Estimate, form: str) -> str:
    """Such as "0.812 (0.790 to 0.834)"."""
    value, lower, upper = (fixed(number, form) for number in estimate)
    return value if "–" in (lower, upper) else f"{value} ({lower} to {upper})"


def rate_names(classes: Classes, max_length: int = 100) -> tuple[str, str]:
    """What the true and the false positive rate are shares of."""
    word = classes.word()
    if len(word) > max_length:
        return "Adverse class labelled so", "Others labelled adverse"
    subject = f"{word} band" if classes.noun == "band" else f"class {word}"
    return f"{capital(subject)} labelled {word}", f"Others labelled {word}"


def roc_canvas(classes: Classes) -> tuple[Figure, Axes]:
    true, false = rate_names(classes, max_length=12)
    return _rate_canvas(f"{false} (false positive rate)", f"{true}\n(true positive rate)")


def roc_chart(band: Ints, classes: Classes, risks: Mapping[str, Floats]) -> Chart:
    """`risks` holds each method's probabilities of the adverse class, for people held out."""
    figure, axes = roc_canvas(classes)
    adverse, labels = band == classes.adverse, []
    for (method, risk), colour, dashes in zip(risks.items(), cycle(COLOURS), cycle(DASHES)):
        labels.append(f"{method}, AUC {fixed(auc(risk, adverse), '.3f')}")
        axes.plot(*roc(risk, adverse), color=colour, linestyle=dashes, label=labels[-1])
    style.legend(axes, columns=2 if max(map(len, labels)) <= 28 else 1)
    return Chart(
        "roc",
        f"ROC curve: {classes.word()} against the rest",
        figure,
        caption=f"{capital(classes.phrase())} is the positive class. A curve shows both rates as "
        "the threshold on its probability falls. Nearer the top left is better, and the diagonal "
        "is guessing. AUC is the area under the curve.",
        alt=f"True against false positive rate for {classes.phrase()}. {'; '.join(labels)}.",
    )


def calibration_chart(band: Ints, classes: Classes, risks: Mapping[str, Floats]) -> Chart:
    """A reliability diagram of the probability of the adverse class, for each method."""
    series = {method: (risk, band == classes.adverse) for method, risk in risks.items()}
    phrase = classes.phrase()
    return Chart(
        "calibration",
        f"Calibration of the probability of {classes.word()}",
        reliability_figure(series, phrase),
        caption=CALIBRATION_CAPTION,
        alt=f"The share of people in {phrase} against its forecast, for {', '.join(risks)}.",
    )


def calibration_by_class(band: Ints, classes: Classes, probabilities: Floats) -> Chart:
    """A reliability diagram of every class's probability, for one method."""
    # Of two classes, one is the other's mirror image. The lines of many would be a tangle.
    if not 2 < len(classes) <= MAX_CALIBRATED:
        return calibration_chart(band, classes, {"this fit": probabilities[:, classes.adverse]})
    series = {name: (probabilities[:, k], band == k) for k, name in enumerate(classes.labels)}
    return Chart(
        "calibration",
        f"Calibration of each {classes.noun}'s probability",
        reliability_figure(series, f"the {classes.noun}"),
        caption=CALIBRATION_CAPTION,
        alt=f"The share of people in each {classes.noun} against the probability forecast for it.",
    )


def reliability_figure(
    series: Mapping[str, tuple[Floats, Bools]], event: str, max_bins: int = MAX_BINS
) -> Figure:
    """Each series is forecasts of being in `event`, and whether each person was."""
    event = shortened(event, 26)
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
    longest = max(map(len, series))
    style.legend(axes, columns=5 if longest <= 4 else 3 if longest <= 14 else 2)
    return figure
