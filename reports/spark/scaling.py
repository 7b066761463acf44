"""Time and cost against the number of executors, above the floor that no cluster can beat."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from forerun.data.arrays import Floats
from forerun.data.prices import HOUR
from forerun.data.spark.run import MAX_SLOTS
from forerun.data.tables import read_table
from forerun.inference.spark.forecast.forecaster import SparkForecaster
from forerun.inference.spark.forecast.growth import slots_of
from forerun.inference.spark.review import Review
from forerun.reports import style
from forerun.reports.page import Chart, ReportTable, Section
from forerun.reports.style import aligned, counted, duration, number

REACH, STEPS, DRAWS = 8, 14, 600
QUANTILES = (0.05, 0.5, 0.95)
ENOUGH = 1.1  # times the least time


def scaling(review: Review) -> tuple[list[str], Section]:
    forecaster, runs = SparkForecaster(review.new_runs), review.app.runs
    cores = int(runs["cores"][0])
    alike = runs.query("input_scale == 1 and whole")
    # A log with other cores stands at the number of executors that has as many slots.
    measured = slots_of(alike) / slots_of(runs[:1].assign(executors=1))
    most = min(REACH * measured.max(), MAX_SLOTS // cores)
    sizes = np.geomspace(max(1, measured.min() / REACH), most, STEPS)
    executors = np.unique(np.append(sizes.round(), runs["executors"][0])).astype(int)
    settings = forecaster.settings(read_table(pd.DataFrame({"executors": executors})))
    draws = forecaster.draws(settings, min(DRAWS, forecaster.size))
    seconds = np.nanquantile(draws, QUANTILES, axis=1)
    hours = seconds * forecaster.machines(settings) / HOUR
    floor, driver = (float(np.median(own)) for own in review.floor())

    time, axes = _curve("Time (s)", executors, seconds)
    axes.plot(measured, alike["seconds"], "o", color=style.INK, label="log")
    axes.axhline(floor, color=style.RED, linestyle="--", linewidth=1, label="floor")
    cost, cost_axes = _curve("Cost (machine-hours)", executors, hours)
    for own in (axes, cost_axes):
        style.log_scale(own, "x")
        style.log_scale(own, "y")
    style.legend(axes)

    findings = [_knee(executors, seconds[1], cores), _floor(floor, driver)]
    of = f"The median and 90% interval for one new run, with {counted(cores, 'core')} an executor."
    paid = "One machine for each executor and one for the driver: multiply by the price of one."
    rows = [
        [f"{count:,}", *map(aligned, (*own[[1, 0, 2]], paid_hours))]
        for count, own, paid_hours in zip(executors, seconds.T, hours[1], strict=True)
    ]
    header = ["Executors", "Median (s)", "5%", "95%", "Machine-hours"]
    charts = [
        Chart("scaling", "Time by executors", time, of, f"Time by executors. {findings[0]}"),
        Chart("cost", "Cost by executors", cost, f"{of} {paid}", "Machine-hours by executors."),
    ]
    table = ReportTable("The figures", header, rows, words=(), folded=True)
    return findings, Section("Scaling", [" ".join(findings)], charts, tables=[table])


def _curve(label: str, executors: Floats, quantiles: Floats) -> tuple[Figure, Axes]:
    figure, axes = style.canvas("Executors", label)
    style.band(axes, executors, quantiles, style.BLUE, label="forecast")
    return figure, axes


def _knee(executors: Floats, median: Floats, cores: int) -> str:
    def point(place: int) -> str:
        return f"{duration(median[place])} on {number(executors[place], 7)}"

    enough = int((median <= ENOUGH * median.min()).argmax())
    words = f"With executors of {counted(cores, 'core')}, a run takes about {point(0)}"
    if enough == len(median) - 1:
        return f"{words} and {point(-1)}."
    words += f" and {point(enough)}" * bool(enough)
    most = number(executors[-1], 7)
    return f"{words}. More executors, up to {most}, would save under {ENOUGH - 1:.0%}."


def _floor(floor: float, driver: float) -> str:
    return (
        f"No cluster can beat about {duration(floor)}: {duration(driver)} is the driver's own "
        "time, and the rest the longest tasks of stages that must run in turn."
    )
