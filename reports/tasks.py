"""What a task fit adds to its report.

The sections are where a task's time goes, the model against the measurements, reads, writes and
compute. `inference/tasks/summaries.py` computes what their figures show.
"""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from forerun.data.tasks.parts import Part
from forerun.data.tasks.reader import BLOCK, shown_settings
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.checks.model import why_not_applicable
from forerun.inference.tasks.checks import SUBJECTS
from forerun.inference.tasks.events import FittedTrace
from forerun.inference.tasks.posterior import TaskPosterior
from forerun.inference.tasks.summaries import (
    Curve,
    PredictiveHistogram,
    average_read,
    by_cluster_size,
    compute_curves,
    local_shares,
    loo_pit,
    one_schedule,
    phase_histogram,
    read_histograms,
    task_histogram,
    time_by_part,
    typical,
)
from forerun.models.tasks.terms import COMPUTE_INPUTS
from forerun.reports import style
from forerun.reports.page import Chart, Contents, Section
from forerun.reports.style import counted, duration, number, span

WATCHED = ("contention[remote_read]", "contention[write]")
MAX_SLOTS = 32
PART_NAMES = {
    "local_read": "local reads",
    "remote_read": "remote reads",
    "write": "writes",
    "lone_write": "writes",
    "compute": "compute",
    "init": "initialisation",
}
COLOURS = (style.SKY, style.RED, style.BLUE, style.ORANGE, style.GREY)
WAVE_COLOURS = (style.BLUE, style.ORANGE, style.SKY, style.RED)
NEGLIGIBLE_SHARE = 0.05
PREDICTIVE_TEXT = (
    "The grey bars are measured times. The blue line is what the fitted model simulates for the "
    "same runs (the posterior predictive), with a 90% band: in a good fit, most bars end inside "
    "it. The dashed line is what the priors alone simulate, and should be much wider."
)
READ_RATE = "Read time (ms per MB)"
WRITES_TEXT = (
    "A write sends copies of a tile to other machines. Its time follows one slope in small "
    "clusters and another in large ones, and the cluster size at which it bends is the knot. "
    "Writes on a single machine never touch the network, and are modelled apart."
)
UNMEASURED = "No run wrote across a network, so this curve comes from the priors."
FLAT_POSTERIOR = 0.05  # probabilities that differ by less than this say nothing
MS_PER_BILLION = 1e12  # from seconds for one multiply-add
COMPUTE_HEIGHT = 3.7
COMPUTE_TEXT = (
    "The speed of arithmetic depends on the shape of the block product, (rows × inner) · "
    "(inner × cols), and on how many slots share a machine. A trend and a Gaussian process (GP) "
    "learn that from the runs."
)
MS_PER_MB = 1e9  # from seconds for a byte
MAX_ON_LINEAR_AXIS = 24


def task_contents(idata: xr.DataTree, seed: int) -> Contents:
    fitted = FittedTrace(idata, seed)
    by_part = time_by_part(fitted.posterior)
    return Contents(
        findings=[_finding(fitted.posterior, by_part)],
        sections=[
            _task_time_section(fitted.posterior, by_part),
            _predictive_section(fitted),
            _reads_section(fitted),
            _writes_section(fitted),
            _compute_section(fitted),
        ],
        # A read's label is part of its likelihood, so `part` must agree as well.
        fingerprint=fingerprint(fitted.events[["seconds", "part"]]),
        watched=WATCHED,
        facts=_facts(fitted),
    )


def task_finding(idata: xr.DataTree, seed: int) -> str:
    posterior = TaskPosterior(idata, seed)
    return _finding(posterior, time_by_part(posterior))


def _facts(fitted: FittedTrace) -> dict[str, str]:
    runs, phases = fitted.posterior.runs, fitted.events["phase"].value_counts()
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


def _finding(posterior: TaskPosterior, by_part: pd.DataFrame) -> str:
    seconds = _by_name(by_part)
    totals = seconds.sum(axis="columns")
    largest = (seconds.iloc[-1] / totals.iloc[-1]).nlargest(3)
    shares = [f"{share:.0%} to {name}" for name, share in largest.items()]
    text = (
        f"On {_cluster_text(posterior)}, a typical task takes {duration(totals.iloc[-1])}. "
        f"Of that, {shares[0].replace(' to ', ' goes to ')}, {shares[1]} and {shares[2]}."
    )
    if len(totals) > 1:
        smallest = counted(totals.index[0], "machine")
        text += f" On {smallest} the same task takes {duration(totals.iloc[0])}."
    return text


def _task_time_section(posterior: TaskPosterior, by_part: pd.DataFrame) -> Section:
    rows, inner, cols = (typical(posterior)[name] for name in BLOCK)
    text = (
        "A task reads its tiles, multiplies them and writes the result. The typical task here "
        f"multiplies a {rows} × {inner} block by a {inner} × {cols} one, which is the middle of "
        "what was measured. A job is many tasks, each taken by the next free slot."
    )
    return Section(
        "Where the time goes",
        [text],
        [_parts_chart(posterior, by_part), _schedule_chart(posterior)],
    )


def _by_name(by_part: pd.DataFrame) -> pd.DataFrame:
    return by_part.T.groupby(by_part.columns.map(PART_NAMES), sort=False).sum().T


def _cluster_text(posterior: TaskPosterior) -> str:
    machines, slots = (typical(posterior)[name] for name in ("machines", "slots"))
    text = f"{counted(machines, 'machine')} with {counted(slots, 'slot')}"
    return f"{text} each" if machines > 1 else text


def _parts_chart(posterior: TaskPosterior, by_part: pd.DataFrame) -> Chart:
    figure, axes = style.canvas("Expected time of one task (s)", "Machines")
    seconds = _by_name(by_part)
    starts, sizes = seconds.cumsum(axis="columns") - seconds, seconds.index.astype(str)
    for name, colour in zip(seconds, COLOURS, strict=True):
        axes.barh(sizes, seconds[name], 0.7, starts[name], color=colour, label=name)
    axes.locator_params(axis="x", nbins=5)
    margin = max(0.6, (5 - len(sizes)) / 2)
    axes.set_ylim(len(sizes) - 1 + margin, -margin)
    style.legend(axes)
    slots = counted(typical(posterior)["slots"], "slot")
    return Chart(
        "task_time",
        "A typical task, by cluster size",
        figure,
        caption=f"With {slots} on each machine and every slot busy. A remote read fetches a tile "
        "from another machine. Initialisation is all that a task spends on anything else.",
        alt=f"Stacked bars of a task's time for each cluster size. {_finding(posterior, by_part)}",
    )


def _schedule_chart(posterior: TaskPosterior) -> Chart:
    figure, axes = style.canvas("Time since the job began (s)", "Slot")
    tasks = one_schedule(posterior)
    shown, end = tasks[tasks["slot"] < MAX_SLOTS], tasks["end"].max()
    for wave, colour in enumerate(WAVE_COLOURS):
        in_wave = shown[shown["wave"] == wave]
        if len(in_wave):
            place = (in_wave["slot"] + 1, in_wave["end"] - in_wave["start"], 0.8, in_wave["start"])
            axes.barh(*place, color=colour, edgecolor="white", lw=0.6, label=f"wave {wave + 1}")
    axes.axvline(end, color=style.INK, linewidth=0.8, linestyle="--")
    axes.set_ylim(shown["slot"].max() + 1.6, 0.4)
    style.whole_numbers(axes, "y")
    style.legend(axes, columns=4)
    job = f"{len(tasks):,} typical tasks on {_cluster_text(posterior)}, done after {duration(end)}"
    cut = f" Only the first {MAX_SLOTS} slots are shown." if len(shown) < len(tasks) else ""
    return Chart(
        "schedule",
        "One simulated job",
        figure,
        caption=f"{job} (dashed line). Each bar is a task. The job waits for its slowest slot, "
        f"and a forecast is many such simulations.{cut}",
        alt=f"A timeline of each slot's tasks, which run in waves: {job}.",
    )


def _predictive_section(fitted: FittedTrace) -> Section:
    charts = [
        _predictive_chart(
            "reads", "read", phase_histogram(fitted, "read"), _local_reads_note(fitted)
        ),
        _predictive_chart("writes", "write", phase_histogram(fitted, "write")),
        _predictive_chart("compute", "task's compute", phase_histogram(fitted, "compute")),
        _predictive_chart("tasks", "whole task", task_histogram(fitted)),
    ]
    if not why_not_applicable(fitted.idata, "log_likelihood"):
        charts.append(_loo_pit_chart(fitted))
    return Section("The model against the measurements", [PREDICTIVE_TEXT], charts)


def _loo_pit_chart(fitted: FittedTrace) -> Chart:
    figure, pits, outside = style.blank(COMPUTE_HEIGHT), loo_pit(fitted.idata), []
    panels = figure.subplots(2, 2, sharex=True, sharey=True).ravel()
    grid, extent = np.linspace(0, 1, 101), 0.0
    for axes, (phase, pit) in zip(panels, pits.items(), strict=True):
        gap = (pit[:, None] <= grid).mean(axis=0) - grid
        limit = stats.kstwo.ppf(0.95, len(pit))
        axes.axhspan(-100 * limit, 100 * limit, color=style.PALE, linewidth=0)
        axes.axhline(0, color="white", linewidth=1)
        axes.plot(grid, 100 * gap, color=style.BLUE)
        extent = max(extent, 1.5 * limit, 1.1 * np.abs(gap).max())
        axes.set_title(SUBJECTS[phase], fontsize="medium")
        if np.abs(gap).max() > limit:
            outside.append(SUBJECTS[phase])
    panels[0].set_ylim(-100 * extent, 100 * extent)
    figure.supxlabel("Forecast chance of a shorter time (LOO-PIT)", fontsize="medium")
    figure.supylabel("Actual share − forecast chance (points)", fontsize="medium")
    found = f"The band is left by {', '.join(outside)}." if outside else "All four stay inside."
    return Chart(
        "loo_pit",
        "Events that were left out",
        figure,
        caption="Each of a sample of events is forecast from all the others. If those forecasts "
        f"are calibrated, a line stays inside its grey band 95% of the time. {found}",
        alt="For reads, writes, compute and initialisation, how far the leave-one-out forecasts "
        f"are from calibrated. A line should stay inside its band. {found}",
    )


def _local_reads_note(fitted: FittedTrace) -> str:
    by_count, by_time = local_shares(fitted)
    if by_count < NEGLIGIBLE_SHARE or by_time > NEGLIGIBLE_SHARE:
        return ""
    return (
        f" The fast reads on the left are local. They take {by_time:.1%} of all read time, "
        "so a poor match there hardly moves a forecast."
    )


def _predictive_chart(name: str, thing: str, times: PredictiveHistogram, note: str = "") -> Chart:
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


def _reads_section(fitted: FittedTrace) -> Section:
    copies = typical(fitted.posterior)["replication"]
    local = by_cluster_size(fitted, Part.local_read, smallest=1)
    remote = by_cluster_size(fitted, Part.remote_read, smallest=copies + 1)
    text = (
        "A read is local when the machine holds a copy of the tile, and remote when the tile must "
        f"cross the network. Each tile is kept on {counted(copies, 'machine')}, so the larger the "
        "cluster, the more reads are remote."
    )
    colocation = float(np.median(fitted.posterior.parameters.colocation))
    if colocation > NEGLIGIBLE_SHARE:
        text += (
            f" Here {colocation:.0%} of tiles are stored with the one that was read before, so "
            "tasks differ more in their share of remote reads. Forecasts allow for that."
        )
    return Section(
        "Reads", [text], [_read_mixture_chart(fitted), _read_time_chart(fitted, local, remote)]
    )


def _read_mixture_chart(fitted: FittedTrace) -> Chart:
    figure, axes = style.canvas(READ_RATE, "Share of reads in each bin (%)")
    mixture = read_histograms(fitted)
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
        "inferred probability. The less the two overlap, the surer that inference is.",
        alt=f"Histograms of local and remote read times, with the model's curve for each. {share}",
    )


def _read_time_chart(fitted: FittedTrace, local: Curve, remote: Curve) -> Chart:
    figure, axes = style.canvas("Machines", READ_RATE)
    _draw_curve(axes, local, MS_PER_MB, style.BLUE, "local")
    _draw_curve(axes, remote, MS_PER_MB, style.RED, "remote", marker="s")
    average = MS_PER_MB * average_read(fitted.posterior, local, remote)
    axes.plot(local.x, average, color=style.INK, linewidth=1, linestyle=":", label="average read")
    _machines_axis(axes, local)
    style.log_scale(axes, "y")
    style.legend(axes)
    settings = typical(fitted.posterior)
    machines = max(settings["machines"], int(remote.x[0]))
    near, far = (number(MS_PER_MB * c.median_at(machines), 2) for c in (local, remote))
    found = f"On {machines} machines, a megabyte takes {near} ms locally and {far} ms remotely."
    for name, curve in [("local", local), ("remote", remote)]:
        if not len(curve.run_x):
            found += f" Few reads were {name}, if any, so that curve leans on the priors."
    return Chart(
        "read_time",
        "Read time by cluster size",
        figure,
        caption=f"{found} Lines are mean times with 90% bands. Points are measured runs, adjusted "
        f"to {counted(settings['slots'], 'slot')} on each machine, all moving tiles.",
        alt=f"Local and remote read time against the number of machines. {found}",
    )


def _writes_section(fitted: FittedTrace) -> Section:
    probability = fitted.idata["constant_data"]["knot_probability"].to_series()
    return Section(
        "Writes",
        [WRITES_TEXT],
        [
            _write_time_chart(fitted, probability.index[int(probability.argmax())]),
            _knot_chart(probability),
        ],
    )


def _write_time_chart(fitted: FittedTrace, knot: int) -> Chart:
    figure, axes = style.canvas("Machines", "Write time (ms per MB)")
    spline = by_cluster_size(fitted, Part.write, smallest=2)
    _draw_curve(axes, spline, MS_PER_MB, style.BLUE, "mean time")
    axes.axvline(knot, color=style.GREY, linewidth=0.8, linestyle="--", label="likeliest knot")
    axes.set_ylim(bottom=0)
    _machines_axis(axes, spline)
    style.legend(axes)
    settings = typical(fitted.posterior)
    ends = sorted({min(spline.run_x), max(spline.run_x)}) if len(spline.run_x) else []
    times = [f"{number(MS_PER_MB * spline.median_at(n), 2)} ms on {n:.0f} machines" for n in ends]
    found = f"A megabyte takes {' and '.join(times)}." if times else UNMEASURED
    return Chart(
        "write_spline",
        "Write time by cluster size",
        figure,
        caption=f"{found} The band is a 90% interval for the mean. Points are measured runs, "
        f"adjusted to {counted(settings['slots'], 'slot')} on each machine, all moving tiles.",
        alt=f"Write time against the number of machines, with its band. {found}",
    )


def knot_bars(probability: "pd.Series[float]") -> tuple[Figure, Axes]:
    figure, axes = style.canvas("Knot (machines)", "Probability (%)")
    axes.bar(probability.index, 100 * probability, 0.6, color=style.BLUE, label="posterior")
    axes.set(xlim=(probability.index[0] - 0.9, probability.index[-1] + 0.9), ylim=(0, 104))
    axes.set_xticks(probability.index[:: -(-len(probability) // 10)])
    return figure, axes


def _knot_chart(probability: "pd.Series[float]") -> Chart:
    figure, axes = knot_bars(probability)
    axes.axhline(100 / len(probability), color=style.RED, linestyle="--", label="prior")
    style.legend(axes)
    found = f"The knot is most likely at {probability.idxmax()} machines ({probability.max():.0%})."
    if probability.max() - probability.min() < FLAT_POSTERIOR:
        found = "The data do not favour any place for the knot."
    caption = f"{found} Forecasts average over all its places, so it need not be certain."
    if len(probability) == 1:
        found = caption = "With one copy of each tile, the knot can only be at 2 machines."
    return Chart(
        "knot",
        "Where write time bends",
        figure,
        caption,
        alt=f"Bars of the knot's probability at each cluster size. {found}",
    )


def _compute_section(fitted: FittedTrace) -> Section:
    return Section("Compute", [COMPUTE_TEXT], [_compute_time_chart(fitted), _r_chart(fitted)])


def _compute_time_chart(fitted: FittedTrace) -> Chart:
    figure, curves = style.blank(COMPUTE_HEIGHT), compute_curves(fitted)
    panels = figure.subplots(2, 2, sharey=True).ravel()
    for axes, (name, curve) in zip(panels, curves.items(), strict=True):
        _draw_curve(axes, curve, MS_PER_BILLION, style.BLUE, name)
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
        "Points are measured runs, adjusted to that task in the other inputs, and to its having "
        "the cores to itself. Lower is faster.",
        alt=f"Compute time against each of {', '.join(curves)}. A billion multiply-adds take "
        f"from {number(medians.min(), 2)} to {number(medians.max(), 2)} ms.",
    )


def _r_chart(fitted: FittedTrace) -> Chart:
    figure, axes = style.canvas("r (per squared log unit of the input)", "", COMPUTE_HEIGHT)
    places = np.arange(len(COMPUTE_INPUTS))
    groups = [("prior", style.RED, "s", -0.13), ("posterior", style.BLUE, "o", 0.13)]
    for group, colour, marker, shift in groups:
        r = fitted.idata[group]["r"].quantile([0.05, 0.25, 0.5, 0.75, 0.95], ["chain", "draw"])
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
        "Points are medians, with 50% and 90% intervals. A posterior that looks like its prior "
        "means that the runs say little about it.",
        alt=f"Prior and posterior intervals of r for each input. Posterior medians: {medians}.",
    )


def _draw_curve(
    axes: Axes, curve: Curve, scale: float, colour: str, label: str, marker: str = "o"
) -> None:
    style.band(axes, curve.x, scale * curve.band, colour, label=label)
    axes.plot(curve.run_x, scale * curve.run_rate, marker, color=colour, ms=3.5, alpha=0.7, mew=0)


def _machines_axis(axes: Axes, curve: Curve) -> None:
    if curve.x[-1] > MAX_ON_LINEAR_AXIS:
        style.log_scale(axes, "x")
    else:
        style.whole_numbers(axes, "x")
