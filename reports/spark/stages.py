"""The stages that hold an application back: its critical path, and those with skew."""

import pandas as pd

from forerun.inference.spark.review import Review
from forerun.reports import style
from forerun.reports.page import Chart, ReportTable, Section
from forerun.reports.style import aligned, counted, duration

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
