"""The sections that test a fit on its runs: leave-one-out forecasts and a backtest."""

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter

from forerun.inference.checks.check import Status
from forerun.inference.runs.checks import MIN_SETTINGS, YEAR, drift, is_minor
from forerun.inference.runs.forecast import RunForecaster
from forerun.inference.runs.validation import (
    MAX_DATED_RUNS,
    backtest,
    evenly_spaced,
    has_history,
    left_out_runs,
)
from forerun.reports import style
from forerun.reports.accuracy import INTERVAL, MARKERS, MAX_JOBS_SHOWN
from forerun.reports.page import Chart, Section, about
from forerun.reports.runs.curves import Part
from forerun.reports.style import counted, number


def left_out(forecaster: RunForecaster) -> list[Part]:
    runs = forecaster.runs
    finished = runs.settings[~runs.results["timed_out"]]
    distinct = len(finished.drop_duplicates()) if forecaster.space.axes else 1
    if distinct < 2:
        return []
    jobs = left_out_runs(forecaster)
    finding = f"With each setting left out in turn, {_score(jobs)}"
    text = (
        f"{finding} A setting's repeats are left out with it, and the draws of the parameters are "
        "reweighted by importance sampling, which is approximate."
    )
    if distinct < MIN_SETTINGS:
        text += f" With only {distinct} distinct settings, take this as a rough guide."
    if len(finished) < len(runs):
        text += " Runs that timed out are not scored."
    if len(jobs) < len(finished):
        text += " Of this long table, only the runs that the sampler saw are scored."
    if len(jobs) > MAX_JOBS_SHOWN:
        text += f" The figure shows {MAX_JOBS_SHOWN} evenly spaced runs."
    chart = _left_out_chart(jobs.iloc[evenly_spaced(len(jobs), MAX_JOBS_SHOWN)], finding)
    return [(finding, Section("Forecasts of left-out runs", [text], [chart]))]


def in_time_order(forecaster: RunForecaster) -> list[Part]:
    runs = forecaster.runs
    if not has_history(runs):
        return []
    jobs = backtest(forecaster)
    finding = f"In a backtest, with parameters from all the runs, {_score(jobs)}"
    text = [
        f"{finding} Each forecast uses the times of finished runs with earlier dates only. The "
        "parameters (slopes, length scales and noise) come from all the runs, so this flatters "
        "the first forecasts."
    ]
    if runs.results["date"].count() > MAX_DATED_RUNS:
        text[0] += f" Of this long history, at most {MAX_DATED_RUNS} evenly spaced runs are used."
    major = [name for name, surface in forecaster.surfaces.items() if not is_minor(surface)]
    checks = {name: drift(forecaster.record.idatas[name]) for name in major}
    drifted = [about(name, c.message) for name, c in checks.items() if c.status is Status.REVIEW]
    text += drifted or ["There is no clear sign of drift."]
    section = Section("Backtest in order of time", text, [_backtest_chart(jobs, finding)])
    return [(" ".join([finding, *drifted]), section)]


def _score(jobs: pd.DataFrame) -> str:
    return (
        f"the forecasts were {jobs['error'].abs().mean():.1%} off on average, and their "
        f"{INTERVAL}s held {jobs['held'].sum():,} of {counted(len(jobs), 'run')}."
    )


def _left_out_chart(jobs: pd.DataFrame, finding: str) -> Chart:
    figure, axes = style.canvas("Measured time (s)", f"Forecast and {INTERVAL} (s)")
    ends = (jobs["measured"].min() / 1.08, jobs["measured"].max() * 1.08)
    axes.plot(ends, ends, color=style.GREY, linewidth=0.8, linestyle="--", label="exact forecast")
    for covered, rows in jobs.groupby("held"):
        marker, measured = MARKERS[bool(covered)], rows["measured"]
        axes.vlines(measured, rows["lower"], rows["upper"], color=marker["color"], alpha=0.3)
        axes.plot(measured, rows["median"], linestyle="", **marker)
    style.log_scale(axes, "x")
    style.log_scale(axes, "y")
    style.legend(axes)
    return Chart(
        "left_out",
        "Left-out forecast and measured time",
        figure,
        caption="A bar that crosses the dashed line holds the measured time, as about nine in ten "
        "should. Both axes are logarithmic.",
        alt=f"Left-out forecast against measured seconds for each run. {finding}",
    )


def _backtest_chart(jobs: pd.DataFrame, finding: str) -> Chart:
    figure, axes = style.canvas("Runs in order of time", "Measured time over its forecast")
    ratio = jobs[["measured", "lower", "upper"]].div(jobs["median"], axis="index")
    positions, width = np.arange(len(jobs)), min(8, 180 / len(jobs))
    axes.vlines(
        positions, ratio["lower"], ratio["upper"], color=style.PALE, linewidth=width, label=INTERVAL
    )
    axes.axhline(1, color=style.GREY, linewidth=0.8, linestyle="--")
    for covered in np.unique(jobs["held"])[::-1]:
        rows = jobs["held"] == covered
        axes.plot(positions[rows], ratio["measured"][rows], linestyle="", **MARKERS[covered])
    dates = jobs["date"].to_numpy()
    form = "%Y-%m-%d" if np.ptp(dates) > 3 * 86_400 else "%m-%d %H:%M"

    def tick_label(position: float, _: int) -> str:
        date = dates[int(np.clip(position, 0, len(dates) - 1))]
        return number(date, 6) if abs(date) < YEAR else f"{pd.Timestamp(date, unit='s'):{form}}"

    axes.set_xticks((len(jobs) * np.array([1, 3, 5])) // 6)
    axes.xaxis.set_major_formatter(FuncFormatter(tick_label))
    style.log_scale(axes, "y")
    style.legend(axes)
    return Chart(
        "backtest",
        "Each run against its forecast from earlier runs",
        figure,
        caption="A mark above the dashed line is a run that took longer than forecast. Many in a "
        "row on one side suggest that the job or its machines changed.",
        alt=f"Each run's time over its forecast from earlier runs. {finding}",
    )
