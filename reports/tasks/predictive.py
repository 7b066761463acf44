"""Measured times against the prior and posterior predictive distributions."""

from forerun.inference.tasks.review.fitted import Fitted
from forerun.inference.tasks.review.histograms import Predictive, local_shares, of_phase, of_tasks
from forerun.reports import style
from forerun.reports.page import Chart, Section
from forerun.reports.words import duration

NEGLIGIBLE = 0.05
TEXT = (
    "The grey bars are measured times. The blue line is what the fitted model simulates for the "
    "same runs (the posterior predictive), with a 90% band: in a good fit, most bars end inside "
    "it. The dashed line is what the priors alone simulate, and should be much wider."
)


def predictive(fitted: Fitted) -> Section:
    charts = [
        _chart("reads", "read", of_phase(fitted, "read"), _local_reads(fitted)),
        _chart("writes", "write", of_phase(fitted, "write")),
        _chart("compute", "task's compute", of_phase(fitted, "compute")),
        _chart("tasks", "whole task", of_tasks(fitted)),
    ]
    return Section("The model against the measurements", [TEXT], charts)


def _local_reads(fitted: Fitted) -> str:
    by_count, by_time = local_shares(fitted)
    if by_count < NEGLIGIBLE or by_time > NEGLIGIBLE:
        return ""
    return (
        f" The swift reads on the left are local. They take {by_time:.1%} of all read time, "
        "so a poor match there hardly moves a forecast."
    )


def _chart(name: str, thing: str, times: Predictive, note: str = "") -> Chart:
    unit, scale = ("s", 1) if times.edges[0] > 0.01 else ("ms", 1000)
    figure, axes = style.canvas(f"Time of one {thing} ({unit})", "Share in each bin (%)", 2.8)
    edges = scale * times.edges
    middles = (edges[1:] * edges[:-1]) ** 0.5
    axes.stairs(100 * times.measured, edges, fill=True, color=style.PALE, label="measured")
    style.band(axes, middles, 100 * times.posterior, style.BLUE, label="fitted model")
    axes.plot(middles, 100 * times.prior, color=style.RED, linestyle="--", label="priors alone")
    axes.set_xlim(edges[0], edges[-1])
    style.log_scale(axes, "x", most=6)
    style.legend(axes)
    means = (
        f"The mean is {duration(times.measured_mean)} as measured, and "
        f"{duration(times.posterior_mean)} in the model."
    )
    return Chart(
        f"predictive_{name}",
        name.capitalize(),
        figure,
        caption=means + note,
        alt=f"A histogram of the time of one {thing}, with the prior and posterior predictive "
        f"distributions over it. {means}",
    )
