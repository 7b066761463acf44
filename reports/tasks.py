"""What a task fit adds to its report."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from forerun.data.tasks.parts import Part
from forerun.data.tasks.reader import BLOCK, shown_settings
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.tasks.events import FittedTrace
from forerun.inference.tasks.posterior import TaskPosterior
from forerun.inference.tasks.summaries import (
    Curve,
    PredictiveHistogram,
    average_read,
    by_cluster_size,
    compute_curves,
    local_shares,
    of_phase,
    of_reads,
    of_tasks,
    one_schedule,
    time_by_part,
    typical,
)
from forerun.models.tasks.terms import COMPUTE_INPUTS
from forerun.reports import style
from forerun.reports.page import Chart, Contents, Section
from forerun.reports.style import counted, duration, number, span

WATCHED = ("contention[remote_read]", "contention[write]")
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
NEGLIGIBLE = 0.05
PREDICTIVE_TEXT = (
    "The grey bars are measured times. The blue line is what the fitted model simulates for the "
    "same runs (the posterior predictive), with a 90% band: in a good fit, most bars end inside "
    "it. The dashed line is what the priors alone simulate, and should be much wider."
)
RATE = "Read time (ms per MB)"
WRITES_TEXT = (
    "A write sends copies of a tile to other machines. Its time follows one slope in small "
    "clusters and another in large ones, and the cluster size at which it bends is the knot. "
    "Writes on a single machine never touch the network, and are modelled apart."
)
UNMEASURED = "No run wrote across a network, so this curve comes from the priors."
FLAT = 0.05  # probabilities that differ by less than this say nothing
MS_PER_BILLION = 1e12  # from seconds for one multiply-add
HEIGHT = 3.7
COMPUTE_TEXT = (
    "The speed of arithmetic depends on the shape of the block product, (rows × inner) · "
    "(inner × cols), and on how many slots share a machine. A trend and a Gaussian process (GP) "
    "learn that from the runs."
)
MS_PER_MB = 1e9  # from seconds for a byte
MOST_ON_EVEN_AXIS = 24


def task_contents(trace: xr.DataTree, seed: int) -> Contents:
    fitted = FittedTrace(trace, seed)
    by_part = time_by_part(fitted.rates)
    return Contents(
        findings=[finding(fitted.rates, by_part)],
        sections=[
            task_time(fitted.rates, by_part),
            predictive(fitted),
            reads(fitted),
            writes(fitted),
            compute(fitted),
        ],
        # A read's label is part of its likelihood, so `part` must agree as well.
        fingerprint=fingerprint(fitted.events[["seconds", "part"]]),
        watched=WATCHED,
        facts=_facts(fitted),
    )


def _facts(fitted: FittedTrace) -> dict[str, str]:
    runs, phases = fitted.rates.runs, fitted.events["phase"].value_counts()
    counts = {
        "run": len(runs),
        "task": phases["init"],
        "read": phases["read"],
        "write": phases["write"],
    }
    return {
        "measured": ", ".join(counted(count, thing) for thing, count in counts.items()),
        **{name: span(runs[name].min(), runs[name].max()) for name in shown_settings(runs)},
    }


def finding(rates: TaskPosterior, by_part: pd.DataFrame) -> str:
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


def task_time(rates: TaskPosterior, by_part: pd.DataFrame) -> Section:
    rows, inner, cols = (typical(rates)[name] for name in BLOCK)
    text = (
        "A task reads its tiles, multiplies them and writes the result. The typical task here "
        f"multiplies a {rows} × {inner} block by a {inner} × {cols} one, which is the middle of "
        "what was measured. A job is many tasks, each taken by the next free slot."
    )
    return Section("Where the time goes", [text], [_parts(rates, by_part), _schedule(rates)])


def _by_name(by_part: pd.DataFrame) -> pd.DataFrame:
    return by_part.T.groupby(by_part.columns.map(NAMES), sort=False).sum().T


def _cluster(rates: TaskPosterior) -> str:
    machines, slots = (typical(rates)[name] for name in ("machines", "slots"))
    return f"{counted(machines, 'machine')} with {counted(slots, 'slot')}{' each' * (machines > 1)}"


def _parts(rates: TaskPosterior, by_part: pd.DataFrame) -> Chart:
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


def _schedule(rates: TaskPosterior) -> Chart:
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


def predictive(fitted: FittedTrace) -> Section:
    charts = [
        _chart("reads", "read", of_phase(fitted, "read"), _local_reads(fitted)),
        _chart("writes", "write", of_phase(fitted, "write")),
        _chart("compute", "task's compute", of_phase(fitted, "compute")),
        _chart("tasks", "whole task", of_tasks(fitted)),
    ]
    return Section("The model against the measurements", [PREDICTIVE_TEXT], charts)


def _local_reads(fitted: FittedTrace) -> str:
    by_count, by_time = local_shares(fitted)
    if by_count < NEGLIGIBLE or by_time > NEGLIGIBLE:
        return ""
    return (
        f" The swift reads on the left are local. They take {by_time:.1%} of all read time, "
        "so a poor match there hardly moves a forecast."
    )


def _chart(name: str, thing: str, times: PredictiveHistogram, note: str = "") -> Chart:
    unit, scale = ("s", 1) if times.edges[0] > 0.01 else ("ms", 1000)
    figure, axes = style.canvas(f"Time of one {thing} ({unit})", "Share in each bin (%)", 2.8)
    edges = scale * times.edges
    middles = (edges[1:] * edges[:-1]) ** 0.5
    axes.stairs(100 * times.measured, edges, fill=True, color=style.PALE, label="measured")
    style.band(axes, middles, 100 * times.posterior, style.BLUE, label="fitted model")
    axes.plot(middles, 100 * times.prior, color=style.RED, linestyle="--", label="priors alone")
    axes.set_xlim(edges[0], edges[-1])
    style.log_scale(axes, "x", max_ticks=6)
    style.legend(axes)
    means = (
        f"The mean is {duration(times.measured_mean)} as measured, and "
        f"{duration(times.posterior_mean)} in the model."
    )
    return Chart(
        f"predictive_{name}",
        name.capitalize(),
        figure,
        caption=means + note,
        alt=f"A histogram of the time of one {thing}, with the prior and posterior predictive "
        f"distributions over it. {means}",
    )


def reads(fitted: FittedTrace) -> Section:
    copies = typical(fitted.rates)["replication"]
    local = by_cluster_size(fitted, Part.local_read, least=1)
    remote = by_cluster_size(fitted, Part.remote_read, least=copies + 1)
    text = (
        "A read is local when the machine holds a copy of the tile, and remote when the tile must "
        f"cross the network. Each tile is kept on {counted(copies, 'machine')}, so the larger the "
        "cluster, the more reads are remote."
    )
    return Section("Reads", [text], [_mixture(fitted), _by_size(fitted, local, remote)])


def _mixture(fitted: FittedTrace) -> Chart:
    figure, axes = style.canvas(RATE, "Share of reads in each bin (%)")
    mixture = of_reads(fitted)
    edges = MS_PER_MB * mixture.edges
    middles = (edges[1:] * edges[:-1]) ** 0.5
    kinds = [("local", style.BLUE, "-"), ("remote", style.RED, "--")]
    for row, (name, colour, dashes) in enumerate(kinds):
        measured, model = 100 * mixture.measured[row], 100 * mixture.model[row]
        axes.stairs(measured, edges, fill=True, color=colour, alpha=0.3, label=f"{name}, measured")
        axes.plot(middles, model, color=colour, linestyle=dashes, label=f"{name}, model")
    axes.set_xlim(edges[0], edges[-1])
    style.log_scale(axes, "x", max_ticks=6)
    style.legend(axes, columns=2)
    share = f"Over all cluster sizes, {local_shares(fitted)[0]:.0%} of reads were local."
    return Chart(
        "read_mixture",
        "Local and remote reads",
        figure,
        caption=f"{share} A read that the trace does not label counts towards each kind by its "
        "inferred chance. The less the two overlap, the surer that inference is.",
        alt=f"Histograms of local and remote read times, with the model's curve for each. {share}",
    )


def _by_size(fitted: FittedTrace, local: Curve, remote: Curve) -> Chart:
    figure, axes = style.canvas("Machines", RATE)
    draw_curve(axes, local, MS_PER_MB, style.BLUE, "local")
    draw_curve(axes, remote, MS_PER_MB, style.RED, "remote", marker="s")
    average = MS_PER_MB * average_read(fitted.rates, local, remote)
    axes.plot(local.x, average, color=style.INK, linewidth=1, linestyle=":", label="average read")
    machines_axis(axes, local)
    style.log_scale(axes, "y")
    style.legend(axes)
    settings = typical(fitted.rates)
    machines = max(settings["machines"], int(remote.x[0]))
    near, far = (number(MS_PER_MB * c.median_at(machines), 2) for c in (local, remote))
    found = f"On {machines} machines, a megabyte takes {near} ms locally and {far} ms remotely."
    for name, own in [("local", local), ("remote", remote)]:
        if not len(own.run_x):
            found += f" Few reads were {name}, if any, so that curve leans on the priors."
    return Chart(
        "read_time",
        "Read time by cluster size",
        figure,
        caption=f"{found} Lines are mean times with 90% bands. Marks are measured runs, adjusted "
        f"to {counted(settings['slots'], 'busy slot')} on each machine.",
        alt=f"Local and remote read time against the number of machines. {found}",
    )


def writes(fitted: FittedTrace) -> Section:
    chance = fitted.trace["constant_data"]["knot_probability"].to_series()
    return Section(
        "Writes",
        [WRITES_TEXT],
        [_spline(fitted, chance.index[int(chance.argmax())]), _knot(chance)],
    )


def _spline(fitted: FittedTrace, knot: int) -> Chart:
    figure, axes = style.canvas("Machines", "Write time (ms per MB)")
    spline = by_cluster_size(fitted, Part.write, least=2)
    draw_curve(axes, spline, MS_PER_MB, style.BLUE, "mean time")
    axes.axvline(knot, color=style.GREY, linewidth=0.8, linestyle="--", label="likeliest knot")
    axes.set_ylim(bottom=0)
    machines_axis(axes, spline)
    style.legend(axes)
    settings = typical(fitted.rates)
    ends = sorted({min(spline.run_x), max(spline.run_x)}) if len(spline.run_x) else []
    times = [f"{number(MS_PER_MB * spline.median_at(n), 2)} ms on {n:.0f} machines" for n in ends]
    found = f"A megabyte takes {' and '.join(times)}." if times else UNMEASURED
    return Chart(
        "write_spline",
        "Write time by cluster size",
        figure,
        caption=f"{found} The band is a 90% interval for the mean. Marks are measured runs, "
        f"adjusted to {counted(settings['slots'], 'busy slot')} on each machine.",
        alt=f"Write time against the number of machines, with its band. {found}",
    )


def knot_bars(chance: "pd.Series[float]") -> tuple[Figure, Axes]:
    figure, axes = style.canvas("Knot (machines)", "Probability (%)")
    axes.bar(chance.index, 100 * chance, 0.6, color=style.BLUE, label="posterior")
    axes.set(xlim=(chance.index[0] - 0.9, chance.index[-1] + 0.9), ylim=(0, 104))
    axes.set_xticks(chance.index[:: -(-len(chance) // 10)])
    return figure, axes


def _knot(chance: "pd.Series[float]") -> Chart:
    figure, axes = knot_bars(chance)
    axes.axhline(100 / len(chance), color=style.RED, linestyle="--", label="prior")
    style.legend(axes)
    found = f"The knot is most likely at {chance.idxmax()} machines ({chance.max():.0%})."
    if chance.max() - chance.min() < FLAT:
        found = "The data do not favour any place for the knot."
    caption = f"{found} Forecasts average over all its places, so it need not be certain."
    if len(chance) == 1:
        found = caption = "With one copy of each tile, the knot can only be at 2 machines."
    return Chart(
        "knot",
        "Where write time bends",
        figure,
        caption,
        alt=f"Bars of the knot's probability at each cluster size. {found}",
    )


def compute(fitted: FittedTrace) -> Section:
    return Section("Compute", [COMPUTE_TEXT], [_along_inputs(fitted), _relevance(fitted)])


def _along_inputs(fitted: FittedTrace) -> Chart:
    figure, curves = style.blank(HEIGHT), compute_curves(fitted)
    panels = figure.subplots(2, 2, sharey=True).ravel()
    for axes, (name, curve) in zip(panels, curves.items(), strict=True):
        draw_curve(axes, curve, MS_PER_BILLION, style.BLUE, name)
        if name == "slots":
            axes.set_xlabel("slots on each machine")
            style.whole_numbers(axes, "x", max_ticks=4)
        else:
            axes.set_xlabel(f"{name} (elements)")
            style.log_scale(axes, "x", max_ticks=4)
    figure.supylabel("Time (ms per billion multiply-adds)", fontsize="medium")
    medians = MS_PER_BILLION * np.array([curve.band[1] for curve in curves.values()])
    return Chart(
        "compute_gp",
        "Compute time along each input",
        figure,
        caption="Each panel varies one input of the typical task, with a 90% band for the mean. "
        "Marks are measured runs, adjusted to that task in the other inputs. Lower is faster.",
        alt=f"Compute time against each of {', '.join(curves)}. A billion multiply-adds take "
        f"from {number(medians.min(), 2)} to {number(medians.max(), 2)} ms.",
    )


def _relevance(fitted: FittedTrace) -> Chart:
    figure, axes = style.canvas("r (per squared log unit of the input)", "", HEIGHT)
    places = np.arange(len(COMPUTE_INPUTS))
    groups = [("prior", style.RED, "s", -0.13), ("posterior", style.BLUE, "o", 0.13)]
    for group, colour, marker, shift in groups:
        r = fitted.trace[group]["r"].quantile([0.05, 0.25, 0.5, 0.75, 0.95], ["chain", "draw"])
        axes.hlines(places + shift, r[0], r[4], color=colour, linewidth=1)
        axes.hlines(places + shift, r[1], r[3], color=colour, linewidth=3)
        axes.plot(r[2], places + shift, marker, color=colour, ms=6, mfc="white", label=group)
    axes.set_yticks(places, COMPUTE_INPUTS)
    axes.set_ylim(len(places) - 0.5, -0.5)
    style.log_scale(axes, "x")
    style.legend(axes)
    medians = ", ".join(
        f"{name} {number(float(value), 2)}"
        for name, value in zip(COMPUTE_INPUTS, r[2], strict=True)
    )
    return Chart(
        "compute_r",
        "How quickly the GP varies",
        figure,
        caption="The larger r is, the faster compute time departs from its trend along that input. "
        "Marks are medians, with 50% and 90% intervals. A posterior that looks like its prior "
        "means that the runs say little about it.",
        alt=f"Prior and posterior intervals of r for each input. Posterior medians: {medians}.",
    )


def draw_curve(
    axes: Axes, curve: Curve, scale: float, colour: str, label: str, marker: str = "o"
) -> None:
    style.band(axes, curve.x, scale * curve.band, colour, label=label)
    axes.plot(curve.run_x, scale * curve.run_rate, marker, color=colour, ms=3.5, alpha=0.7, mew=0)


def machines_axis(axes: Axes, curve: Curve) -> None:
    if curve.x[-1] > MOST_ON_EVEN_AXIS:
        style.log_scale(axes, "x")
    else:
        style.whole_numbers(axes, "x")
