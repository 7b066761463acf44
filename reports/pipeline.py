"""What a pipeline fit adds to its report: its timeline, its costs, its requests and its scaling."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.errors import ForerunWarning, first_few
from forerun.data.pipeline.dependencies import AS_A_WHOLE, BY_ORDER, BY_TAG, BY_TIME
from forerun.data.pipeline.reader import Pipeline
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.pipeline.forecast import PipelineForecaster
from forerun.inference.pipeline.new_runs import NewRuns
from forerun.inference.pipeline.requests import recommend
from forerun.models.pipeline.observations import mean_by_process
from forerun.reports import style
from forerun.reports.numbers import byte_size, duration, number
from forerun.reports.page import Chart, Contents, ReportTable, Section
from forerun.reports.requests import saving_in_words
from forerun.reports.style import counted, shortened

type Part = tuple[str, Section]

WATCHED = ("run_sd", "slowdown_log_odds")
MAX_COSTLIEST, MAX_IN_TIMELINE, MAX_TASKS_SHOWN = 10, 40, 60  # the last is for each process
RISK, SCALING_SIZES, SCALING_DRAWS = 0.01, 8, 200
KINDS = {
    BY_TAG: "each sample waits for its own tasks there, as their tags show",
    AS_A_WHOLE: "it waits for all the tasks there",
    BY_ORDER: "its k-th task waits for the k-th to end there",
    BY_TIME: "a task waits for the one that ended there just before it was submitted",
}


def pipeline_contents(idata: xr.DataTree, seed: int) -> Contents:
    new_runs = NewRuns(idata, seed)
    pipeline = new_runs.pipeline
    with warnings.catch_warnings(action="ignore", category=ForerunWarning):
        requests = recommend(idata, seed, None, RISK)
    parts = [_costs(new_runs)] if _core_hours(pipeline).sum() else []
    parts.append(_requests(pipeline, requests))
    sections = [section for _, section in parts]
    if pipeline.has_times:
        parts += _scaling(new_runs)
        sections = [_timeline(pipeline), *(section for _, section in parts), _inferred(pipeline)]
    facts = {
        "tasks": f"{len(pipeline.template):,} in {len(pipeline.processes):,} processes",
        "samples": f"{pipeline.samples:,}",
    }
    digest = fingerprint(pipeline.tasks["process"], pipeline.tasks["seconds"].fillna(0))
    return Contents([f for f, _ in parts], sections, digest, WATCHED, facts, fold_sampler=True)


def pipeline_findings(pipeline: Pipeline) -> list[str]:
    tasks, processes = counted(len(pipeline.template), "task"), len(pipeline.processes)
    size = f"A run has {tasks} in {processes:,} process{'es' if processes > 1 else ''}."
    return [size, _costliest(pipeline)] if _core_hours(pipeline).sum() else [size]


def _costliest(pipeline: Pipeline) -> str:
    hours = _core_hours(pipeline)
    return (
        f"{_names(pipeline)[hours.index[0]]} costs the most: {hours.iloc[0] / hours.sum():.0%} of "
        f"the {number(hours.sum())} core-hours that a run reserves."
    )


def _names(pipeline: Pipeline) -> "pd.Series[str]":
    """Without their workflows' prefixes, where that leaves them distinct."""
    full = pd.Series(pipeline.processes)
    short = full.str.rpartition(":")[2]
    return short.mask(short.duplicated(keep=False), full)


def _core_hours(pipeline: Pipeline) -> "pd.Series[float]":
    tasks = pipeline.template
    hours = (tasks["hold"].fillna(0) + tasks["wasted"]) * tasks["cpus"].fillna(1) / 3600
    return hours.groupby(tasks["process"]).sum().sort_values(ascending=False)


def _timeline(pipeline: Pipeline) -> Section:
    tasks, names = pipeline.template.query("not cached"), _names(pipeline)
    shown = np.sort(_core_hours(pipeline).index[:MAX_IN_TIMELINE])
    seconds = pipeline.traces["seconds"][0]
    unit, word = (3600, "Hours") if seconds > 7200 else (60, "Minutes")
    figure, axes = style.canvas(f"{word} since the start", "", 1.0 + 0.24 * len(shown))
    for place, process in enumerate(shown):
        its = tasks[tasks["process"] == process].sort_values("start")
        its = its.iloc[
            np.unique(np.linspace(0, len(its) - 1, min(len(its), MAX_TASKS_SHOWN), dtype=int))
        ]
        y = place + (np.linspace(-0.36, 0.36, len(its)) if len(its) > 1 else np.zeros(len(its)))
        line: dict[str, Any] = {
            "linewidth": float(np.clip(10 / max(len(its), 1), 0.7, 3)),
            "capstyle": "projecting",
        }
        axes.hlines(y, its["submit"] / unit, its["start"] / unit, style.PALE, **line)
        axes.hlines(y, its["start"] / unit, its["end"] / unit, style.BLUE, **line)
    axes.set_yticks(range(len(shown)), map(shortened, names[shown]), size=8)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    caption = (
        "Each line is a task: grey while it waited, and blue while it ran. A process shows up to "
        f"{MAX_TASKS_SHOWN} of its tasks."
    )
    text = f"The run in {pipeline.traces['name'][0]} took {duration(seconds)}."
    chart = Chart("timeline", "When each process ran", figure, caption, f"The timeline. {text}")
    return Section("Timeline", [text], [chart])


def _costs(new_runs: NewRuns) -> Part:
    pipeline = new_runs.pipeline
    hours, names, by_process = (
        _core_hours(pipeline),
        _names(pipeline),
        pipeline.template.groupby("process"),
    )
    top, slowed = hours.index[:MAX_COSTLIEST], new_runs.draws["slowed_share"]
    doubled = np.quantile(
        slowed * (2 ** new_runs.draws["load_power"][:, None] - 1), [0.05, 0.95], 0
    )
    finding = _costliest(pipeline)
    rows = [
        [
            names[process],
            f"{by_process.size()[process]:,}",
            duration(by_process["seconds"].median().fillna(0)[process]),
            f"{hours[process] / hours.sum():.1%}",
            f"{doubled[0, process]:.0%} to {doubled[1, process]:.0%}",
        ]
        for process in top
    ]
    header = ["Process", "Tasks", "Median time", "Core-hours", "Slower at twice the load"]
    note = "The load is the number of tasks that run at once. The last column is a 90% interval."
    table = ReportTable("The processes that cost most", header, rows, note=note)
    return finding, Section("Where the cost goes", [finding], tables=[table])


def _requests(pipeline: Pipeline, requests: pd.DataFrame) -> Part:
    tasks, names, words = pipeline.template, _names(pipeline), saving_in_words(requests)
    asked = tasks.groupby("process")[["cpus", "memory"]].max()
    cpu_use, peak = mean_by_process(tasks, tasks["cpu_use"]), tasks.groupby("process")["peak"].max()
    order = _core_hours(pipeline).index
    rows = [
        [
            names[process],
            *(number(x[process], 2) for x in (asked["cpus"], cpu_use, requests["cpus"])),
            *(byte_size(x[process]) for x in (asked["memory"], peak, requests["memory_bytes"])),
            duration(requests["seconds"][process]),
        ]
        for process in order
    ]
    header = [
        "Process",
        "Cores asked",
        "used",
        "advised",
        "Memory asked",
        "peak",
        "advised",
        "Time limit",
    ]
    note = "The command forerun recommend FIT --for nextflow prints these as a config file."
    table = ReportTable("Each process's requests", header, rows, note=note, folded=len(rows) > 15)
    top = [process for process in order if peak[process] > 0][:MAX_COSTLIEST]
    charts = [_memory_chart(pipeline, requests, top)] if top else []
    finding = " ".join(words[1:] or words)
    return finding, Section("Requested against used", [" ".join(words)], charts, tables=[table])


def _memory_chart(pipeline: Pipeline, requests: pd.DataFrame, processes: list[int]) -> Chart:
    figure, axes = style.canvas("Memory of a task (GiB)", "", 1.3 + 0.28 * len(processes))
    by_process, places = pipeline.template.groupby("process"), range(len(processes))
    low, high, asked = (
        by_process[column].agg(how)[processes] / 2**30
        for column, how in [("peak", "min"), ("peak", "max"), ("memory", "max")]
    )
    axes.hlines(places, low, high, style.BLUE, linewidth=5, capstyle="round", label="peaks")
    axes.plot(asked, places, "x", color=style.RED, markersize=6, label="requested")
    advised = requests["memory_bytes"][processes] / 2**30
    axes.plot(advised, places, "|", color=style.INK, markersize=12, label="advised")
    axes.set_yticks(places, map(shortened, _names(pipeline)[processes]), size=8)
    axes.set_ylim(len(processes) - 0.5, -0.5)
    axes.set_xlim(0)
    style.legend(axes)
    caption = "A bar runs from the smallest to the largest peak of a process's tasks."
    return Chart("memory", "Memory requested and used", figure, caption, caption)


def _scaling(new_runs: NewRuns) -> list[Part]:
    traces = new_runs.pipeline.traces.dropna(subset=["machines", "seconds"])
    if np.isnan(new_runs.pipeline.traces["machines"][0]):
        return []
    forecaster, smallest = PipelineForecaster(new_runs), max(1, traces["machines"].min() // 4)
    sizes = np.unique(np.geomspace(smallest, 4 * traces["machines"].max(), SCALING_SIZES).round())
    settings = traces.iloc[[0] * len(sizes)].assign(
        machines=sizes, samples=new_runs.pipeline.samples
    )
    draws = forecaster.draws(settings, min(SCALING_DRAWS, forecaster.size))
    hours = np.quantile(draws, [0.05, 0.5, 0.95], axis=1) / 3600
    finding = (
        f"A run takes about {duration(3600 * hours[1, 0])} on {counted(int(sizes[0]), 'machine')} "
        f"and {duration(3600 * hours[1, -1])} on {sizes[-1]:.0f}, where it pays for "
        f"{number(hours[1, -1] * sizes[-1] / hours[1, 0] / sizes[0], 2)} times the machine-hours."
    )
    charts = []
    for name, label, power in [("time", "Hours", 0), ("cost", "Machine-hours", 1)]:
        figure, axes = style.canvas("Machines", label)
        style.band(axes, sizes, hours * sizes**power, style.BLUE, label="forecast")
        measured = traces["seconds"] / 3600 * traces["machines"] ** power
        axes.plot(traces["machines"], measured, "o", color=style.INK, label="trace")
        style.log_scale(axes, "x")
        style.log_scale(axes, "y")
        style.legend(axes)
        caption = "The median and 90% interval for one new run, with the present requests."
        title = f"{name.capitalize()} against machines"
        charts.append(Chart(name, title, figure, caption, f"{title}. {finding}"))
    return [(finding, Section("Time and cost against machines", [finding], charts))]


def _inferred(pipeline: Pipeline) -> Section:
    names, links = _names(pipeline), pipeline.links.query("trace == 0")
    clusters = [
        [
            trace["name"],
            "one pool" if np.isnan(trace["machines"]) else number(trace["machines"]),
            number(trace["cores"]),
            byte_size(trace["memory"] or np.nan),
            number(trace["queue_size"]),
            duration(trace["seconds"]),
            duration(trace["replayed"]),
        ]
        for trace in pipeline.traces.dropna(subset="seconds").to_dict("records")
    ]
    header = ["Trace", "Machines", "Cores each", "Memory each", "Queue size", "Took", "Replayed"]
    rows = [
        [names[alike["after"].iloc[0]], first_few(list(names[alike["before"]]), 8), str(kind)]
        for (_, kind), alike in links.groupby(["after", "kind"])
    ]
    note = " ".join(f"{kind.capitalize()}: {meaning}." for kind, meaning in KINDS.items())
    graph = ReportTable("The graph", ["Process", "Waits for", "How"], rows, (0, 1, 2), note)
    text = (
        "A trace names neither its dependencies nor its machines' size, so these were inferred "
        "unless you gave them. If they look wrong, fit again with --dag, --cores and --memory."
    )
    tables = [ReportTable("The clusters", header, clusters), graph]
    return Section("What was inferred", [text], tables=tables)
