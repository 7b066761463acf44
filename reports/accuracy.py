"""The section that sets forecasts against measured jobs, for every family that forecasts time."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter

from forerun.inference.forecasts import LEVEL, Accuracy
from forerun.reports import style
from forerun.reports.page import Chart, ReportTable, Section
from forerun.reports.style import aligned, counted, fixed, number

MAX_JOBS_SHOWN = 300
INTERVAL = f"{LEVEL:.0%} interval"
LOW_COVERAGE = (
    "The intervals held too few of these jobs, so do not rely on this fit for others like them. "
    "Make sure that they ran where the fit was measured, and did the work that was forecast."
)
# By whether the interval held the measured time.
MARKERS: dict[bool, dict[str, Any]] = {
    True: {"marker": "o", "color": style.BLUE, "label": "interval held"},
    False: {"marker": "X", "color": style.RED, "label": "interval missed", "markersize": 6},
}


def accuracy_finding(accuracy: Accuracy) -> str:
    count = len(accuracy.jobs)
    return (
        f"On {counted(count, 'measured job')}, the forecasts were {accuracy.mean_error:.1%} off "
        f"on average, and their {INTERVAL}s held {accuracy.held:,} of {count:,} "
        f"({accuracy.held / count:.0%})."
    )


def accuracy_section(accuracy: Accuracy) -> Section:
    jobs = accuracy.jobs
    finding = accuracy_finding(accuracy)
    bias = jobs["error"].median()
    width = ((jobs["upper"] - jobs["lower"]) / jobs["median"]).median()
    text = [
        f"{finding} The largest error was {jobs['error'].abs().max():.1%} of the measured time, "
        f"and the forecasts were typically {abs(bias):.1%} too {'long' if bias > 0 else 'short'}. "
        f"A typical interval reaches {width / 2:.0%} to each side of its forecast."
    ]
    if outside := int(jobs["outside"].sum()):
        text.append(
            f"For {counted(outside, 'job')}, a setting lies outside the range that the fit "
            "has seen, which widens the interval."
        )
    shown = jobs.iloc[:: math.ceil(len(jobs) / MAX_JOBS_SHOWN)]
    if len(shown) < len(jobs):
        text.append(f"The figures and the table show {len(shown)} evenly spaced rows.")
    return Section(
        "Forecasts against measured jobs",
        text,
        charts=[_forecast_chart(shown, finding), _error_chart(shown)],
        tables=[_table(accuracy, shown)],
    )


def _forecast_chart(jobs: pd.DataFrame, finding: str) -> Chart:
    figure, axes = style.canvas("Measured time (s)", f"Forecast and {INTERVAL} (s)")
    times = jobs[["measured", "lower", "upper"]].to_numpy()
    limits = (times.min() / 1.08, times.max() * 1.08)
    axes.plot(
        limits, limits, color=style.GREY, linewidth=0.8, linestyle="--", label="exact forecast"
    )
    for held, group in jobs.groupby("held"):
        marker = MARKERS[bool(held)]
        axes.vlines(
            group["measured"], group["lower"], group["upper"], color=marker["color"], alpha=0.5
        )
        axes.plot(group["measured"], group["median"], linestyle="", **marker)
    axes.set(xlim=limits, ylim=limits)
    style.log_scale(axes, "x")
    style.log_scale(axes, "y")
    style.legend(axes)
    return Chart(
        "forecasts",
        "Forecast and measured time",
        figure,
        caption=f"Each mark is a job's median forecast, and its bar the {INTERVAL}. A bar that "
        "crosses the dashed line holds the measured time. Both axes are logarithmic.",
        alt=f"Forecast against measured seconds for each job. {finding}",
    )


def _error_chart(jobs: pd.DataFrame) -> Chart:
    figure, axes = style.canvas("Job (row of the table)", "Difference from the forecast (%)")
    percent = 100 * (jobs[["measured", "lower", "upper"]].div(jobs["median"], axis="index") - 1)
    rows = jobs.index.to_numpy() + 1
    width = min(8, 180 / len(jobs))
    axes.vlines(
        rows, percent["lower"], percent["upper"], color=style.PALE, linewidth=width, label=INTERVAL
    )
    axes.axhline(0, color=style.GREY, linewidth=0.8, linestyle="--")
    for held in np.unique(jobs["held"])[::-1]:
        chosen = jobs["held"] == held
        marker: dict[str, Any] = dict(
            MARKERS[held], label=f"measured, {'inside' if held else 'outside'}"
        )
        axes.plot(rows[chosen], percent["measured"][chosen], linestyle="", **marker)
    axes.yaxis.set_major_formatter(FuncFormatter(_signed))
    style.whole_numbers(axes, "x")
    style.legend(axes)
    return Chart(
        "forecast_errors",
        "Each job within its interval",
        figure,
        caption="A mark above the dashed line is a job that took longer than forecast. "
        "About one mark in ten should fall outside its bar.",
        alt=f"Each job's measured time and {INTERVAL}, relative to its forecast. "
        f"{jobs['held'].sum()} of {len(jobs)} are inside.",
    )


def _signed(value: float, position: int) -> str:
    return f"+{number(value)}" if value > 0 else number(value)


def _table(accuracy: Accuracy, shown: pd.DataFrame) -> ReportTable:
    settings = accuracy.settings
    varies = settings.nunique() > 1
    same = [
        f"{name}={value}" for name, (value, *_) in settings.loc[:, ~varies].items() if value != ""
    ]
    columns = {
        "Job": shown.index + 1,
        "Measured (s)": shown["measured"].map(aligned),
        "Forecast (s)": shown["median"].map(aligned),
        f"{INTERVAL} (s)": shown["lower"].map(aligned) + " to " + shown["upper"].map(aligned),
        "Error": [fixed(error, "+z.1%") for error in shown["error"]],
        "Held": np.where(shown["held"], "yes", "no"),
    }
    cells = [
        *columns.values(),
        *(column for _, column in settings.loc[shown.index, varies].items()),
    ]
    return ReportTable(
        f"The jobs in {accuracy.source}",
        [*columns, *map(str, settings.columns[varies])],
        [list(map(str, row)) for row in zip(*cells, strict=True)],
        words=(),
        note=f"All have {', '.join(same)}." if same else "",
        folded=True,
    )
