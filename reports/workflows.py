"""The report of a workflow: that of a plan, and when each step of the first plan runs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from forerun.data.files import Location
from forerun.data.workflow import Workflow, WorkflowStep
from forerun.inference.checks.check import Diagnosis
from forerun.inference.forecasts import summarise
from forerun.inference.planning.candidates import Pool
from forerun.inference.planning.ranking import MarketComparison, Ranking
from forerun.inference.workflows.scatter import Scatter
from forerun.inference.workflows.search import WorkflowCandidates
from forerun.reports import style
from forerun.reports.page import Chart, ReportTable, Section, write_page
from forerun.reports.planning import plan_page
from forerun.reports.style import aligned, duration, house_style


def write_report(
    ranking: Ranking,
    comparison: MarketComparison | None,
    fits: Mapping[str, Diagnosis],
    path: Location,
) -> None:
    with house_style():
        page = plan_page(ranking, comparison, fits)
        sections = [_steps_section(ranking), *page.sections]
    write_page(replace(page, sections=sections), path)


def _first_plan(ranking: Ranking) -> tuple[WorkflowCandidates, int]:
    """The plans of its market, and its row among them."""
    pool, row = ranking.candidates, int(ranking.rows[0])
    for plans in pool.members.values() if isinstance(pool, Pool) else [pool]:
        if row < len(plans):
            break
        row -= len(plans)
    assert isinstance(plans, WorkflowCandidates)
    return plans, row


def _steps_section(ranking: Ranking) -> Section:
    plans, row = _first_plan(ranking)
    workflow, level = plans.workflow, ranking.level
    starts, ends, _ = plans.schedule(np.array([row]), ranking.outcomes.seconds.shape[1])
    start, end, taken = (summarise(times[:, 0], level) for times in (starts, ends, ends - starts))
    longest = int(taken["mean"].to_numpy().argmax())
    finding = (
        f"In plan 1 the longest step is {workflow.steps[longest].name}, which takes "
        f"{duration(taken['mean'][longest])} on average."
    )
    if workflow.switch is None:
        clusters = "The steps take turns on one cluster."
    else:
        clusters = "Steps may have different clusters, and independent branches run side by side."
    rows = [
        [
            choices.step.name,
            ", ".join(choices.step.after),
            f"{fit.tasks:,}" if isinstance(fit := choices.plans.forecaster, Scatter) else "",
            _repeats_in_words(choices.step),
            aligned(start["mean"][position]),
            aligned(taken["mean"][position]),
            f"{aligned(taken['lower'][position])} to {aligned(taken['upper'][position])}",
        ]
        for position, choices in enumerate(plans.steps)
    ]
    interval = f"{100 * level:.4g}% interval"
    header = ["Step", "After", "Tasks", "Repeats", "Start (s)", "Time (s)", interval]
    return Section(
        "The steps",
        [f"{finding} {clusters}"],
        charts=[_timeline(workflow, start, end, interval, finding)],
        tables=[ReportTable("Each step of plan 1", header, rows, words=(0, 1))],
    )


def _repeats_in_words(step: WorkflowStep) -> str:
    fewest, most = step.repeats.counts[0], step.repeats.counts[-1]
    return f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"


def _timeline(
    workflow: Workflow, start: pd.DataFrame, end: pd.DataFrame, interval: str, finding: str
) -> Chart:
    places = np.arange(len(workflow.steps))
    figure, axes = style.canvas("Time (s)", "", height=1.2 + 0.3 * len(places))
    axes.barh(places, end["mean"] - start["mean"], 0.6, start["mean"], color=style.SKY)
    axes.plot(end["mean"], places, "|", color=style.INK)  # so that a very short step shows too
    axes.hlines(places, end["lower"], end["upper"], color=style.INK, linewidth=1)
    axes.set_yticks(places, [style.shortened(step.name) for step in workflow.steps])
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    return Chart(
        "timeline",
        "The timeline of plan 1",
        figure,
        caption="Each bar runs from a step's expected start to its expected end, and the line is "
        f"the {interval} of that end. Gaps are start-up and switches.",
        alt=f"When each step starts and ends. {finding}",
    )
