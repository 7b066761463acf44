"""The report of a Spark fit."""

from collections.abc import Mapping
from typing import Any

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
from forerun.inference.spark.clusters import clusters_of
from forerun.inference.spark.forecast import SparkForecaster
from forerun.inference.spark.new_runs import NewRuns
from forerun.inference.spark.spill import FEW
from forerun.inference.spark.summaries import Review
from forerun.reports import style
from forerun.reports.page import Chart, Contents, ReportTable, Section
from forerun.reports.style import aligned, counted, duration, fixed, number

SIZE_RANGE, STEPS, DRAWS = 8, 14, 600
QUANTILES = (0.05, 0.5, 0.95)
ENOUGH = 1.1  # times the least time
MAX_LISTED, MAX_NAME_LENGTH = 10, 60
NAMES = ("Stage", "Tasks")
COSTLY, WORTH_ADVICE = 0.05, 0.1  # shares of a run
# A stage is skewed if its longest task is this many times its median, and longer by this share of
# the whole run.
SKEWED, NOTICEABLE = 2, 0.005

PART_NAMES = {
    "read": "input read",
    "fetch": "fetch wait",
    "compute": "compute",
    "gc": "garbage collection",
    "write": "shuffle write",
    "overhead": "overhead",
    "cold_start": "cold start",
}
PART_COLOURS = (
    *(style.SKY, style.ORANGE, style.BLUE, style.RED),
    *(style.GREEN, style.PINK, style.INK, style.GREY),
)
ADVICE = {
    "fetch": "More executors help little with that. Shuffle less data, or use a faster network.",
    "gc": "Give the executors more memory, or fewer cores each.",
    "write": "Shuffle less data, or give the executors faster local disks.",
    "overhead": "The tasks are too short. Use fewer partitions.",
}


def spark_contents(idata: xr.DataTree, seed: int) -> Contents:
    review = Review(NewRuns(idata, seed))
    parts = [time_by_stage(review), spills(review), skewed_stages(review), scaling(review)]
    return Contents(
        findings=[finding for findings, _ in parts for finding in findings],
        sections=[section for _, section in parts],
        fingerprint=fingerprint(np.asarray(review.app.tasks["seconds"])),
        watched=("slowdown", "warm_up"),
        facts=_facts(review.app),
        title=style.shortened(review.app.name, 120),
        fold_sampler=True,
    )


def scaling(review: Review) -> tuple[list[str], Section]:
    forecaster, runs = SparkForecaster(review.new_runs), review.app.runs
    cores, stages = float(runs["cores"][0]), review.app.stages
    alike = runs.query("input_scale == 1 and whole")
    # A log with other cores stands at the number of executors that has as many slots.
    per_executor = review.cluster.slots(stages).max() / review.cluster.executors
    measured = np.array([c.slots(stages).max() / per_executor for c in clusters_of(alike)])
    known = np.append(measured, review.cluster.executors)
    most = min(SIZE_RANGE * known.max(), MAX_SLOTS * review.cluster.task_cores // cores)
    sizes = np.geomspace(max(1, known.min() / SIZE_RANGE), most, STEPS)
    executors = np.unique(np.append(sizes.round(), review.cluster.executors)).astype(int)
    counts = review.cells["tasks"].to_numpy()
    executors = executors[
        [not review.cluster._replace(executors=n).refusal(review.app, counts) for n in executors]
    ]
    settings = forecaster.settings(read_table(pd.DataFrame({"executors": executors})))
    draws = forecaster.draws(settings, min(DRAWS, forecaster.size))
    seconds = np.nanquantile(draws, QUANTILES, axis=1)
    hours = seconds * forecaster.machines(settings) / HOUR
    floor, driver = (float(np.median(draws)) for draws in review.floor())

    time, axes = _curve("Time (s)", executors, seconds)
    axes.plot(measured, alike["seconds"], "o", color=style.INK, label="log")
    axes.axhline(floor, color=style.RED, linestyle="--", linewidth=1, label="floor")
    cost, cost_axes = _curve("Cost (machine-hours)", executors, hours)
    for panel in (axes, cost_axes):
        style.log_scale(panel, "x")
        style.log_scale(panel, "y")
    style.legend(axes)

    findings = [_knee(executors, seconds[1], cores), _floor(floor, driver)]
    of = f"The median and 90% interval for one new run, with {_cores(cores)} an executor."
    paid = "One machine for each executor and one for the driver: multiply by the price of one."
    rows = [
        [f"{count:,}", *map(aligned, (*quantiles[[1, 0, 2]], paid_hours))]
        for count, quantiles, paid_hours in zip(executors, seconds.T, hours[1], strict=True)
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


def _knee(executors: Floats, median: Floats, cores: float) -> str:
    def point(place: int) -> str:
        return f"{duration(median[place])} on {number(executors[place], 7)}"

    enough = int((median <= ENOUGH * median.min()).argmax())
    words = f"With executors of {_cores(cores)}, a run takes about {point(0)} of them"
    if enough == len(median) - 1:
        return f"{words} and {point(-1)}."
    if enough:
        words += f" and {point(enough)}"
    most = number(executors[-1], 7)
    return f"{words}. More executors, up to {most}, would save under {ENOUGH - 1:.0%}."


def _cores(cores: float) -> str:
    return counted(int(cores), "core") if cores % 1 == 0 else f"{cores:.3g} cores on average"


def _floor(floor: float, driver: float) -> str:
    return (
        f"No cluster can beat about {duration(floor)}: {duration(driver)} is the driver's own "
        "time, and the rest the longest tasks of stages that must run in turn."
    )


def stage_costs(review: Review) -> pd.DataFrame:
    """The stages in order of the time that they cost, and what their tasks spend it on."""
    return review.timeline().join(review.parts()).sort_values("cost", ascending=False)


def cost_findings(stages: pd.DataFrame) -> list[str]:
    end, top = stages["end"].iloc[0], stages.iloc[0]
    idle = end - stages["cost"].sum()
    findings = [
        f"Stage {top['id']} ({_brief(top['name']) or 'unnamed'}) costs the most time: "
        f"{duration(top['cost'])}, or {top['cost'] / end:.0%} of a run of {duration(end)}. "
        f"For {idle / end:.0%} of the run no task is running, and only the driver works."
    ]
    measured = stages.dropna()
    if len(measured):
        costs = measured[list(PART_NAMES)].mul(measured["cost"], axis="index")
        findings += [
            f"Time in {PART_NAMES[part]} is {costs[part].sum() / end:.0%} of the run, above all in "
            f"stage {measured['id'].iloc[costs[part].argmax()]}. {advice}"
            for part, advice in ADVICE.items()
            if costs[part].sum() > WORTH_ADVICE * end
        ]
    return findings


def time_by_stage(review: Review) -> tuple[list[str], Section]:
    stages = stage_costs(review)
    findings, shown, end = cost_findings(stages), stages[:MAX_LISTED], stages["end"].iloc[0]
    rows = [
        [
            *_names(stage),
            aligned(stage["cost"]),
            *(
                fixed(share, ".0%")
                for share in (stage["cost"] / end, *(stage[p] for p in PART_NAMES))
            ),
        ]
        for stage in shown.to_dict("records")
    ]
    header = [
        *NAMES,
        "Time (s)",
        "Of the run",
        *(name.capitalize() for name in PART_NAMES.values()),
    ]
    note = "The parts are shares of the stage's task time in the first log."
    table = ReportTable("The stages that cost most", header, rows, words=(0,), note=note)
    charts = [_cost_chart(shown, findings[0]), _timeline_chart(stages)]
    return findings, Section("Where the time goes", findings, charts, tables=[table])


def _cost_chart(stages: pd.DataFrame, finding: str) -> Chart:
    figure, axes = style.canvas("Time that it costs (s)", "Stage", 1.9 + 0.22 * len(stages))
    costs = stages[list(PART_NAMES)].mul(stages["cost"], axis="index").rename(columns=PART_NAMES)
    costs["no metrics"] = stages["cost"].where(costs.isna().all(axis="columns"))
    places, left = range(len(stages)), np.zeros(len(stages))
    for (label, seconds), colour in zip(costs.fillna(0).items(), PART_COLOURS, strict=True):
        if seconds.any():
            axes.barh(places, seconds, left=left, color=colour, label=label)
            left = left + seconds.to_numpy()
    axes.set_yticks(places, stages["id"].astype(str))
    axes.set_ylim(len(stages) - 0.5, -0.5)
    style.legend(axes)
    caption = (
        "Stages that run together share the time by the slots that they hold. Spark does not time "
        "the reading of input, so that is an estimate. Spilling counts as compute."
    )
    return Chart("stage_costs", "Time by stage and part", figure, caption, finding)


def _timeline_chart(stages: pd.DataFrame) -> Chart:
    stages = stages.sort_values("start", ignore_index=True)
    figure, axes = style.canvas("Time (s)", "Stages, as they start")
    is_costly = stages["cost"] >= COSTLY * stages["end"]
    for label, group, colour in [
        (f"costs {COSTLY:.0%} of the run or more", stages[is_costly], style.RED),
        ("costs less", stages[~is_costly], style.SKY),
    ]:
        if len(group):
            seconds = group["finish"] - group["start"]
            axes.barh(
                group.index,
                seconds,
                left=group["start"],
                color=colour,
                edgecolor=colour,
                linewidth=0.6,
                label=label,
            )
    axes.set(xlim=(0, stages["end"][0]), ylim=(len(stages) - 0.5, -0.5), yticks=[])
    if len(stages) <= 2 * MAX_LISTED:
        axes.set_yticks(stages.index, stages["id"].astype(str))
    style.legend(axes)
    caption = (
        "A simulated run of median length on the first log's cluster. Where no stage runs, only "
        "the driver works."
    )
    # Programs find this figure under its released name.
    return Chart("critical_path", "A typical run", figure, caption, "When each stage runs.")


def spills(review: Review) -> tuple[list[str], Section]:
    stages, title = review.spills(), "Spill"
    if not review.cells["measured"].any():
        return [], Section(title, ["The first log has no Task Metrics, so spill cannot be seen."])
    if stages.empty:
        return [], Section(title, ["No task spilled to disk in the first log."])
    worst = stages.iloc[0]
    finding = (
        f"{counted(len(stages), 'stage')} spilled {_gigabytes(stages['spilled_disk'].sum())} GB to "
        f"disk. In stage {worst['id']}, {fixed(worst['spilled'], '.1%')} of the tasks did."
    )
    advice = (
        "A task spills when its data outgrow its share of the executor's memory. Forecast with a "
        "larger executor_memory, or more shuffle_partitions, to see what avoiding that would save."
    )
    rows = [
        [
            *_names(stage),
            fixed(stage["spilled"], ".1%"),
            *(_gigabytes(stage[column]) for column in ("spilled_memory", "spilled_disk")),
        ]
        for stage in stages[:MAX_LISTED].to_dict("records")
    ]
    header = [*NAMES, "That spilled", "From memory (GB)", "To disk (GB)"]
    table = ReportTable("The stages that spilled most", header, rows, words=(0,))
    matters = (stages["spilled"] > FEW).any()
    return [finding] if matters else [], Section(title, [f"{finding} {advice}"], tables=[table])


def _gigabytes(size: float) -> str:
    return number(size / 1e9)


def skewed_stages(review: Review) -> tuple[list[str], Section]:
    stages, title = review.skew(), "Skewed stages"
    gap = stages["longest"] - stages["median"]
    matters = gap >= NOTICEABLE * review.app.runs["seconds"][0]
    skewed = stages[(stages["longest"] >= SKEWED * stages["median"]) & matters]
    if skewed.empty:
        finding = "No stage has a task so much longer than its others that it holds the run up."
        return [finding], Section(title, [finding])
    shown, worst = skewed[:MAX_LISTED], skewed.iloc[0]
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
    rows = [
        [*_names(stage), aligned(stage["median"]), aligned(stage["longest"])]
        for stage in shown.to_dict("records")
    ]
    table = ReportTable("The most skewed", [*NAMES, "Median (s)", "Longest (s)"], rows, (0,))
    return [finding], Section(title, [finding], [chart], tables=[table])


def _brief(name: str) -> str:
    """A name starts with its action and ends with its line, so it is cut in the middle."""
    half = MAX_NAME_LENGTH // 2
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[:half]}…{name[-half:]}"


def _names(stage: Mapping[Any, Any]) -> list[str]:
    """The cells under `NAMES`."""
    label = f"{stage['id']}: {_brief(stage['name']) or 'unnamed'}"
    return [label, f"{stage['tasks']:,.0f}"]


def _facts(app: Application) -> dict[str, str]:
    facts = {
        "measured": f"{counted(len(app.tasks), 'task')} in {counted(len(app.stages), 'stage')}"
    }
    for place, run in enumerate(app.runs.to_dict("records"), start=1):
        facts[f"log {place}"] = (
            f"{duration(run['seconds'])} on {counted(run['executors'], 'executor')} of "
            f"{_cores(run['cores'])}, at input_scale={run['input_scale']:g}"
        )
    return facts
