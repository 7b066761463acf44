"""What a fit of the thesis's model adds to its report: its regressions beside the runs."""

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.tasks.reader import shown_settings
from forerun.inference.baselines.thesis.fitting import LEFT_OUT
from forerun.inference.baselines.thesis.posterior import ThesisPosterior
from forerun.inference.checks.comparison import fingerprint
from forerun.reports import style
from forerun.reports.page import Chart, Contents, Section
from forerun.reports.style import counted, duration, span
from forerun.reports.tasks import MS_PER_MB, knot_bars

BAND = (0.05, 0.5, 0.95)
DRAWS = 400
STEPS = 60
MIN_EVENTS = 2.5  # a run with fewer of a kind says too little to be shown
PICOSECONDS = 1e12
WATCHED = ("sigma[write]", "amplitude")
READS = "Local reads cost the same on any cluster. Remote ones follow a line in its size."
WRITES = "Writes follow one line in the cluster's size up to the knot, and another beyond it."
COMPUTE = "Compute follows a Gaussian process over the block's sides and the slots on a machine."


def thesis_contents(idata: xr.DataTree, method: str, seed: int) -> Contents:
    posterior = ThesisPosterior(idata, seed)
    runs, cells = posterior.runs, idata["cells"].to_dataset()
    reads = [_by_cluster_size(posterior, part) for part in ("local_read", "remote_read")]
    probability = idata["constant_data"]["knot_probability"].to_series()
    writes = [
        _by_cluster_size(posterior, "write"),
        _knot(probability, fixed=method == "conditional"),
    ]
    init = f"Every task takes a further {duration(posterior.init)} to initialise."
    return Contents(
        findings=[LEFT_OUT[method]],
        sections=[
            Section("Reads", [READS], reads),
            Section("Writes", [WRITES], writes),
            Section("Compute", [COMPUTE, init], [_compute(posterior)]),
        ],
        fingerprint=fingerprint(cells["rate"][cells["part"] >= len(reads)]),
        watched=WATCHED,
        facts={
            "measured": f"{counted(len(runs), 'run')}, "
            f"{counted(int(posterior.repeats.sum()), 'task')}",
            **{name: span(runs[name].min(), runs[name].max()) for name in shown_settings(runs)},
        },
    )


def _by_cluster_size(posterior: ThesisPosterior, part: str) -> Chart:
    name = part.replace("_", " ")
    figure, axes = style.canvas("Machines", f"{name.capitalize()} time (ms per MB)")
    cells = posterior.cells(part).query(f"count > {MIN_EVENTS}")
    measured = posterior.runs["machines"]
    smallest = cells["machines"].min() if len(cells) else measured.min()
    sizes = np.unique(np.linspace(smallest, max(measured.max(), smallest + 1), STEPS).round())
    kinds = [("mean time", style.BLUE)]
    if part != "write":
        kinds = [("loaded", style.BLUE), ("streamed", style.ORANGE)]
    for streamed, (label, colour) in enumerate(kinds):
        rates = MS_PER_MB * posterior.transfer(part, sizes, streamed, DRAWS)
        style.band(axes, sizes, np.quantile(rates, BAND, axis=0), colour, label=label)
        shown = cells[cells["streamed"] == streamed]
        axes.plot(shown["machines"], MS_PER_MB * shown["rate"], "o", color=colour, alpha=0.7, mew=0)
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    style.whole_numbers(axes, "x")
    style.legend(axes)
    return Chart(
        part,
        f"{name.capitalize()} time by cluster size",
        figure,
        caption="A band is a 90% interval for the mean, and a point is the mean of one run. "
        "Points far from the band show differences between runs that this model leaves out.",
        alt=f"The regression of {name} time on the number of machines, among the measured runs.",
    )


def _knot(probability: "pd.Series[float]", *, fixed: bool) -> Chart:
    figure, _ = knot_bars(probability)
    found = f"No knot is likelier than {probability.idxmax()} machines ({probability.max():.0%})."
    use = "Forecasts take it as certain." if fixed else "Forecasts average over all its places."
    return Chart(
        "knot",
        "Where write time bends",
        figure,
        caption=f"{found} {use}",
        alt=f"Bars of the knot's probability at each cluster size. {found}",
    )


def _compute(posterior: ThesisPosterior) -> Chart:
    figure, axes = style.canvas("Fitted (ps per multiply-add)", "Measured (ps per multiply-add)")
    cells = posterior.cells("compute")
    mean, sd = posterior.compute(cells, DRAWS)
    fitted = PICOSECONDS * mean.mean(axis=0)
    half_width = 1.645 * PICOSECONDS * np.sqrt(mean.var(axis=0) + np.mean(sd**2, axis=0))
    measured = PICOSECONDS * cells["rate"].to_numpy()
    axes.errorbar(fitted, measured, xerr=half_width, fmt="o", color=style.BLUE, elinewidth=0.8)
    axes.axline((fitted[0], fitted[0]), slope=1, color=style.GREY, linewidth=0.8, linestyle="--")
    return Chart(
        "compute",
        "Compute time of each run",
        figure,
        caption="Bars are 90% intervals for the mean. These runs were fitted, so agreement with "
        "the dashed line does not show how well other block shapes are forecast.",
        alt="Each run's measured compute time against the Gaussian process's value there.",
    )
