"""How well the fit forecasts its own runs: left out in turn, and in order of time."""

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter

from forerun.inference.checks.check import Status
from forerun.inference.runs.forecaster import RunForecaster
from forerun.inference.runs.review import tested
from forerun.inference.runs.review.checks import FEWEST_SETTINGS, YEAR, drift, is_minor
from forerun.inference.runs.review.history import MOST_RUNS, evenly, has_history
from forerun.reports import style
from forerun.reports.page import Chart, Section, about
from forerun.reports.runs.names import Part
from forerun.reports.sections.forecasts import INTERVAL, MARKS, MOST_SHOWN
from forerun.reports.words import counted, number


def left_out(forecaster: RunForecaster) -> list[Part]:
    runs = forecaster.runs
    finished = runs.settings[~runs.results["timed_out"]]
    distinct = len(finished.drop_duplicates()) if forecaster.space.axes else 1
    if distinct < 2:
        return []
    jobs = tested.left_out_runs(forecaster)
    finding = f"With each setting left out in turn, {_score(jobs)}"
    text = (
        f"{finding} A setting's repeats are left out with it, and the draws of the parameters are "
        "reweighted to forget it, which is approximate."
    )
    if distinct < FEWEST_SETTINGS:
        text += f" With only {distinct} distinct settings, take this as a rough guide."
    if len(finished) < len(runs):
        text += " Runs that timed out are not scored."
    if len(jobs) > MOST_SHOWN:
        text += f" The figure shows {MOST_SHOWN} evenly spaced runs."
    chart = _left_out(jobs.iloc[evenly(len(jobs), MOST_SHOWN)], finding)
    return [(finding, Section("Forecasts of left-out runs", [text], [chart]))]


def in_time_order(forecaster: RunForecaster) -> list[Part]:
    runs = forecaster.runs
    if not has_history(runs):
        return []
    jobs = tested.backtest(forecaster)
    finding = f"In a backtest, with parameters from all the runs, {_score(jobs)}"
    text = [
        f"{finding} Each forecast uses the times of finished runs with earlier dates only. The "
        "parameters (slopes, length scales and noise) come from all the runs, so this flatters "
        "the first forecasts."
    ]
    if runs.results["date"].count() > MOST_RUNS:
        text[0] += f" Of this long history, at most {MOST_RUNS} evenly spaced runs are used."
    checks = {name: drift(own) for name, own in forecaster.surfaces.items() if not is_minor(own)}
    drifted = [about(name, c.message) for name, c in checks.items() if c.status is Status.REVIEW]
    text += drifted or ["There is no clear sign of drift."]
    section = Section("Backtest in order of time", text, [_backtest(jobs, finding)])
    return [(" ".join([finding, *drifted]), section)]


def _score(jobs: pd.DataFrame) -> str:
    return (
        f"the forecasts were {jobs['error'].abs().mean():.1%} off on average, and their "
        f"{INTERVAL}s held {jobs['held'].sum():,} of {counted(len(jobs), 'run')}."
    )


def _left_out(jobs: pd.DataFrame, finding: str) -> Chart:
    figure, axes = style.canvas("Measured time (s)", f"Forecast and {INTERVAL} (s)")
    ends = (jobs["measured"].min() / 1.08, jobs["measured"].max() * 1.08)
    axes.plot(ends, ends, color=style.GREY, linewidth=0.8, linestyle="--", label="exact forecast")
    for held, own in jobs.groupby("held"):
        marks = MARKS[bool(held)]
        axes.vlines(own["measured"], own["lower"], own["upper"], color=marks["color"], alpha=0.3)
        axes.plot(own["measured"], own["median"], linestyle="", **marks)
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


def _backtest(jobs: pd.DataFrame, finding: str) -> Chart:
    figure, axes = style.canvas("Runs in order of time", "Measured time over its forecast")
    ratio = jobs[["measured", "lower", "upper"]].div(jobs["median"], axis="index")
    places, width = np.arange(len(jobs)), min(8, 180 / len(jobs))
    axes.vlines(
        places, ratio["lower"], ratio["upper"], color=style.PALE, linewidth=width, label=INTERVAL
    )
    axes.axhline(1, color=style.GREY, linewidth=0.8, linestyle="--")
    for held in np.unique(jobs["held"])[::-1]:
        own = jobs["held"] == held
        axes.plot(places[own], ratio["measured"][own], linestyle="", **MARKS[held])
    dates = jobs["date"].to_numpy()
    form = "%Y-%m-%d" if np.ptp(dates) > 3 * 86_400 else "%m-%d %H:%M"

    def words(place: float, _: int) -> str:
        date = dates[int(np.clip(place, 0, len(dates) - 1))]
        return number(date, 6) if abs(date) < YEAR else f"{pd.Timestamp(date, unit='s'):{form}}"

    axes.set_xticks((len(jobs) * np.array([1, 3, 5])) // 6)
    axes.xaxis.set_major_formatter(FuncFormatter(words))
    style.log_scale(axes, "y")
    style.legend(axes)
    return Chart(
        "backtest",
        "Each run against what earlier runs foretold",
        figure,
        caption="A mark above the dashed line is a run that took longer than forecast. Many in a "
        "row on one side suggest that the job or its machines changed.",
        alt=f"Each run's time over its forecast from earlier runs. {finding}",
    )
