"""The report of a Spark fit."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from forerun.data.arrays import Floats
from forerun.data.prices import HOUR
from forerun.data.spark.reader import Application
from forerun.data.spark.run import MAX_SLOTS
from forerun.data.tables import read_table
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.spark.forecast import SparkForecaster
from forerun.inference.spark.new_runs import NewRuns, slots_of
from forerun.inference.spark.summaries import Review
from forerun.reports import style
from forerun.reports.page import Chart, Contents, ReportTable, Section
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


MOST_LISTED, LONGEST_NAME = 8, 60
# A stage is skewed if its longest task is this many times its median, and longer by this share of
# the whole run.
SKEWED, NOTICEABLE = 2, 0.005


def critical_path(review: Review) -> tuple[list[str], Section]:
    stages = review.timeline().sort_values("start", ignore_index=True)
    stages["seconds"], end = stages["finish"] - stages["start"], stages["end"][0]
    figure, axes = style.canvas("Time (s)", "Stages, as they start")
    for label, critical, colour in [
        ("critical path", True, style.RED),
        ("other", False, style.SKY),
    ]:
        if len(own := stages[stages["critical"] == critical]):
            axes.barh(
                own.index,
                own["seconds"],
                left=own["start"],
                color=colour,
                edgecolor=colour,
                linewidth=0.6,
                label=label,
            )
    axes.set(xlim=(0, end), ylim=(len(stages) - 0.5, -0.5), yticks=[])
    if len(stages) <= 2 * MOST_LISTED:
        axes.set_yticks(stages.index, stages["id"].astype(str))
    style.legend(axes)

    path = stages[stages["critical"]].sort_values("seconds", ascending=False)
    finding = (
        f"The critical path has {counted(len(path), 'stage')}, which run for "
        f"{path['seconds'].sum() / end:.0%} of the time. The longest is stage "
        f"{path['id'].iloc[0]}, at {duration(path['seconds'].iloc[0])}."
    )
    chart = Chart(
        "critical_path",
        "A typical run",
        figure,
        caption="A simulated run of median length on the first log's cluster. The critical path "
        "goes back from the last stage through whichever it waited for longest. In its gaps the "
        "driver works, or other stages have the slots.",
        alt=f"When each stage runs. {finding}",
    )
    table = _table("The longest stages on it", path, {"seconds": "Time (s)"})
    return [finding], Section("The critical path", [finding], [chart], tables=[table])


def skewed_stages(review: Review) -> tuple[list[str], Section]:
    stages, title = review.skew(), "Skewed stages"
    gap = stages["longest"] - stages["median"]
    matters = gap >= NOTICEABLE * review.app.runs["seconds"][0]
    skewed = stages[(stages["longest"] >= SKEWED * stages["median"]) & matters]
    if skewed.empty:
        finding = "No stage has a task so much longer than its others that it holds the run up."
        return [finding], Section(title, [finding])
    shown, worst = skewed[:MOST_LISTED], skewed.iloc[0]
    finding = (
        f"Skew shows in {counted(len(skewed), 'stage')}. In stage {worst['id']} the longest task "
        f"takes {duration(worst['longest'])}, and the median one {duration(worst['median'])}."
    )
    figure, axes = style.canvas("Task time (s)", "Stage", 1.4 + 0.25 * len(shown))
    places = range(len(shown))
    axes.hlines(places, shown["median"], shown["longest"], color=style.PALE, linewidth=3)
    axes.plot(shown["median"], places, "o", color=style.BLUE, label="median task")
    axes.plot(shown["longest"], places, "D", color=style.RED, label="longest task")
    axes.set_yticks(places, shown["id"].astype(str))
    axes.set(xlim=(0, None), ylim=(len(shown) - 0.5, -0.5))
    style.legend(axes)
    caption = (
        "From the first log, without the first wave's warm-up. More executors cannot shorten a "
        "long task: repartition the stage, or split its heaviest keys."
    )
    chart = Chart("skew", "Longest and median tasks", figure, caption, finding)
    table = _table("The most skewed", skewed, {"median": "Median (s)", "longest": "Longest (s)"})
    return [finding], Section(title, [finding], [chart], tables=[table])


def _brief(name: str) -> str:
    """A name starts with its action and ends with its line, so it is cut in the middle."""
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:half]}…{name[-half:]}"


def _table(title: str, stages: pd.DataFrame, columns: dict[str, str]) -> ReportTable:
    rows = [
        [
            str(stage["id"]),
            _brief(stage["name"]),
            f"{stage['tasks']:,.0f}",
            *(aligned(stage[column]) for column in columns),
        ]
        for stage in stages[:MOST_LISTED].to_dict("records")
    ]
    return ReportTable(title, ["Stage", "Name", "Tasks", *columns.values()], rows, words=(0, 1))


WATCHED = ("slowdown", "warm_up")


def spark_contents(trace: xr.DataTree, seed: int) -> Contents:
    review = Review(NewRuns(trace, seed))
    parts = [scaling(review), critical_path(review), skewed_stages(review)]
    return Contents(
        findings=[finding for findings, _ in parts for finding in findings],
        sections=[section for _, section in parts],
        fingerprint=fingerprint(np.asarray(review.app.tasks["seconds"])),
        watched=WATCHED,
        facts=_facts(review.app),
    )


def _facts(app: Application) -> dict[str, str]:
    facts = {
        "measured": f"{counted(len(app.tasks), 'task')} in {counted(len(app.stages), 'stage')}"
    }
    for place, run in enumerate(app.runs.to_dict("records"), start=1):
        facts[f"log {place}"] = (
            f"{duration(run['seconds'])} on {counted(run['executors'], 'executor')} of "
            f"{counted(run['cores'], 'core')}, at input_scale={run['input_scale']:g}"
        )
    return facts
