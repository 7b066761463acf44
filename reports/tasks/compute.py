"""The compute GP."""

import numpy as np

from forerun.inference.tasks.review.curves import compute_curves
from forerun.inference.tasks.review.fitted import Fitted
from forerun.models.tasks.terms import COMPUTE_INPUTS
from forerun.reports import style
from forerun.reports.page import Chart, Section
from forerun.reports.tasks.rate_curve import draw_curve
from forerun.reports.words import number

MS_PER_BILLION = 1e12  # from seconds for one multiply-add
HEIGHT = 3.7
TEXT = (
    "The speed of arithmetic depends on the shape of the block product, (rows × inner) · "
    "(inner × cols), and on how many slots share a machine. A trend and a Gaussian process (GP) "
    "learn that from the runs."
)


def compute(fitted: Fitted) -> Section:
    return Section("Compute", [TEXT], [_along_inputs(fitted), _relevance(fitted)])


def _along_inputs(fitted: Fitted) -> Chart:
    figure, curves = style.blank(HEIGHT), compute_curves(fitted)
    panels = figure.subplots(2, 2, sharey=True).ravel()
    for axes, (name, curve) in zip(panels, curves.items(), strict=True):
        draw_curve(axes, curve, MS_PER_BILLION, style.BLUE, name)
        if name == "slots":
            axes.set_xlabel("slots on each machine")
            style.whole_numbers(axes, "x", most=4)
        else:
            axes.set_xlabel(f"{name} (elements)")
            style.log_scale(axes, "x", most=4)
    figure.supylabel("Time (ms per billion multiply-adds)", fontsize="medium")
    medians = MS_PER_BILLION * np.array([curve.band[1] for curve in curves.values()])
    return Chart(
        "compute_gp",
        "Compute time along each input",
        figure,
        caption="Each panel varies one input of the typical task, with a 90% band for the mean. "
        "Marks are measured runs, adjusted to that task in the other inputs. Lower is faster.",
        alt=f"Compute time against each of {', '.join(curves)}. A billion multiply-adds take "
        f"from {number(medians.min(), 2)} to {number(medians.max(), 2)} ms.",
    )


def _relevance(fitted: Fitted) -> Chart:
    figure, axes = style.canvas("r (per squared log unit of the input)", "", HEIGHT)
    places = np.arange(len(COMPUTE_INPUTS))
    groups = [("prior", style.RED, "s", -0.13), ("posterior", style.BLUE, "o", 0.13)]
    for group, colour, marker, shift in groups:
        r = fitted.trace[group]["r"].quantile([0.05, 0.25, 0.5, 0.75, 0.95], ["chain", "draw"])
        axes.hlines(places + shift, r[0], r[4], color=colour, linewidth=1)
        axes.hlines(places + shift, r[1], r[3], color=colour, linewidth=3)
        axes.plot(r[2], places + shift, marker, color=colour, ms=6, mfc="white", label=group)
    axes.set_yticks(places, COMPUTE_INPUTS)
    axes.set_ylim(len(places) - 0.5, -0.5)
    style.log_scale(axes, "x")
    style.legend(axes)
    medians = ", ".join(
        f"{name} {number(float(value), 2)}"
        for name, value in zip(COMPUTE_INPUTS, r[2], strict=True)
    )
    return Chart(
        "compute_r",
        "How quickly the GP varies",
        figure,
        caption="The larger r is, the faster compute time departs from its trend along that input. "
        "Marks are medians, with 50% and 90% intervals. A posterior that looks like its prior "
        "means that the runs say little about it.",
        alt=f"Prior and posterior intervals of r for each input. Posterior medians: {medians}.",
    )
