"""Where a task's time goes, and how tasks add up to a job."""

import pandas as pd

from forerun.data.tasks.trace import BLOCK
from forerun.inference.tasks.forecast.rates import Rates
from forerun.inference.tasks.review.curves import typical
from forerun.inference.tasks.review.typical_job import one_schedule
from forerun.reports import style
from forerun.reports.page import Chart, Section
from forerun.reports.words import counted, duration

MOST_SLOTS = 32
NAMES = {
    "local_read": "local reads",
    "remote_read": "remote reads",
    "write": "writes",
    "lone_write": "writes",
    "compute": "compute",
    "init": "initialisation",
}
COLOURS = (style.SKY, style.RED, style.BLUE, style.ORANGE, style.GREY)
WAVE_COLOURS = (style.BLUE, style.ORANGE, style.SKY, style.RED)


def finding(rates: Rates, by_part: pd.DataFrame) -> str:
    seconds = _by_name(by_part)
    totals = seconds.sum(axis="columns")
    most = (seconds.iloc[-1] / totals.iloc[-1]).nlargest(3)
    shares = [f"{share:.0%} to {name}" for name, share in most.items()]
    text = (
        f"On {_cluster(rates)}, a typical task takes {duration(totals.iloc[-1])}. "
        f"Of that, {shares[0].replace(' to ', ' goes to ')}, {shares[1]} and {shares[2]}."
    )
    if len(totals) > 1:
        smallest = counted(totals.index[0], "machine")
        text += f" On {smallest} the same task takes {duration(totals.iloc[0])}."
    return text


def task_time(rates: Rates, by_part: pd.DataFrame) -> Section:
    rows, inner, cols = (typical(rates)[name] for name in BLOCK)
    text = (
        "A task reads its tiles, multiplies them and writes the result. The typical task here "
        f"multiplies a {rows} × {inner} block by a {inner} × {cols} one, which is the middle of "
        "what was measured. A job is many tasks, each taken by the next free slot."
    )
    return Section("Where the time goes", [text], [_parts(rates, by_part), _schedule(rates)])


def _by_name(by_part: pd.DataFrame) -> pd.DataFrame:
    return by_part.T.groupby(by_part.columns.map(NAMES), sort=False).sum().T


def _cluster(rates: Rates) -> str:
    machines, slots = (typical(rates)[name] for name in ("machines", "slots"))
    return f"{counted(machines, 'machine')} with {counted(slots, 'slot')}{' each' * (machines > 1)}"


def _parts(rates: Rates, by_part: pd.DataFrame) -> Chart:
    figure, axes = style.canvas("Expected time of one task (s)", "Machines")
    seconds = _by_name(by_part)
    starts, sizes = seconds.cumsum(axis="columns") - seconds, seconds.index.astype(str)
    for name, colour in zip(seconds, COLOURS, strict=True):
        axes.barh(sizes, seconds[name], 0.7, starts[name], color=colour, label=name)
    axes.locator_params(axis="x", nbins=5)
    margin = max(0.6, (5 - len(sizes)) / 2)
    axes.set_ylim(len(sizes) - 1 + margin, -margin)
    style.legend(axes)
    slots = counted(typical(rates)["slots"], "slot")
    return Chart(
        "task_time",
        "A typical task, by cluster size",
        figure,
        caption=f"With {slots} on each machine and every slot busy. A remote read fetches a tile "
        "from another machine. Initialisation is all that a task spends on anything else.",
        alt=f"Stacked bars of a task's time for each cluster size. {finding(rates, by_part)}",
    )


def _schedule(rates: Rates) -> Chart:
    figure, axes = style.canvas("Time since the job began (s)", "Slot")
    tasks = one_schedule(rates)
    shown, end = tasks[tasks["slot"] < MOST_SLOTS], tasks["end"].max()
    for wave, colour in enumerate(WAVE_COLOURS):
        own = shown[shown["wave"] == wave]
        if len(own):
            place = (own["slot"] + 1, own["end"] - own["start"], 0.8, own["start"])
            axes.barh(*place, color=colour, edgecolor="white", lw=0.6, label=f"wave {wave + 1}")
    axes.axvline(end, color=style.INK, linewidth=0.8, linestyle="--")
    axes.set_ylim(shown["slot"].max() + 1.6, 0.4)
    style.whole_numbers(axes, "y")
    style.legend(axes, columns=4)
    job = f"{len(tasks):,} typical tasks on {_cluster(rates)}, done after {duration(end)}"
    cut = f" Only the first {MOST_SLOTS} slots are shown." * (len(shown) < len(tasks))
    return Chart(
        "schedule",
        "One simulated job",
        figure,
        caption=f"{job} (dashed line). Each bar is a task. The job waits for its slowest slot, "
        f"and a forecast is many such simulations.{cut}",
        alt=f"A timeline of each slot's tasks, which run in waves: {job}.",
    )
