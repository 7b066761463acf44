"""The sections of a fit of many programs: each one's curve, and the effects that they share."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from forerun.inference.runs.forecast import RunForecaster
from forerun.inference.runs.validation import evenly_spaced
from forerun.models.runs.ranges import category_levels
from forerun.reports import style
from forerun.reports.page import Chart, ReportTable, Section
from forerun.reports.runs.curves import QUANTILES, RUN_STYLES, Outcome, Part
from forerun.reports.style import aligned, counted, shortened

MAX_PANELS, MAX_ROWS, MAX_RUNS_SHOWN = 6, 50, 100
STEPS, DRAWS = 30, 1_000


def programs(forecaster: RunForecaster) -> list[Part]:
    runs, outcome = forecaster.runs, Outcome.of(forecaster)
    by = runs.settings[forecaster.space.by]
    totals = _totals(forecaster)
    rows = []
    for name in totals.index[:MAX_ROWS]:
        settings = runs.settings[by == name]
        typical = _typical(settings)
        lower, median, upper = np.quantile(forecaster.draws(typical, DRAWS), QUANTILES)
        interval = f"{outcome.words(lower)} to {outcome.words(upper)}"
        share = f"{totals[name] / totals.sum():.1%}"
        rows.append([name, f"{len(settings):,}", share, outcome.words(median), interval])
    finding = costliest_program(forecaster)
    note = "A typical run has the program's median numbers and its commonest categories."
    if len(totals) > MAX_ROWS:
        note += f" These are the {MAX_ROWS} that take the most."
    header = ["Program", "Runs", "Share", "Typical run", "90% interval"]
    table = ReportTable("Each program", header, rows, note=note, folded=len(rows) > 2 * MAX_PANELS)
    charts = _curves(forecaster, list(totals.index[:MAX_PANELS]))
    section = Section("The programs", [finding], charts, tables=[table, *_shared(forecaster)])
    return [(finding, section)]


def costliest_program(forecaster: RunForecaster) -> str:
    totals, settings = _totals(forecaster), forecaster.runs.settings
    typical = _typical(settings[settings[forecaster.space.by] == totals.index[0]])
    median = Outcome.of(forecaster).words(np.median(forecaster.draws(typical, DRAWS)))
    return (
        f"Of {counted(len(totals), 'program')}, {totals.index[0]} takes the most: "
        f"{totals.iloc[0] / totals.sum():.1%} of the total, and {median} for a typical run."
    )


def _totals(forecaster: RunForecaster) -> "pd.Series[float]":
    runs = forecaster.runs
    by = runs.settings[forecaster.space.by]
    return runs.results["seconds"].groupby(by).sum().sort_values(ascending=False)


def _typical(settings: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {name: [v.median() if v.dtype.kind == "f" else v.mode()[0]] for name, v in settings.items()}
    )


def _shared(forecaster: RunForecaster) -> list[ReportTable]:
    """Each category's factor against the first level of its setting, for each of the models."""
    labels, tables = category_levels(forecaster.space), []
    axes = [a for a in forecaster.space.axes if a.levels and a.name != forecaster.space.by]
    first = np.repeat(
        np.cumsum([0, *(len(a.levels) for a in axes)])[:-1], [len(a.levels) for a in axes]
    )
    for name, surface in forecaster.surfaces.items() if labels else ():
        effect = surface.draws("effect")
        quantiles = np.exp(np.quantile(effect - effect[:, first], QUANTILES, axis=0)).T
        rows = [
            [label, labels[base], aligned(median), f"{aligned(lower)} to {aligned(upper)}"]
            for label, base, (lower, median, upper) in zip(labels, first, quantiles, strict=True)
            if label != labels[base]
        ]
        title = " on ".join(filter(None, ["Effects that all programs share", name]))
        header = ["Category", "Against", "Factor", "90% interval"]
        tables.append(ReportTable(title, header, rows[:MAX_ROWS], words=(0, 1)))
    return tables


def _curves(forecaster: RunForecaster, names: list[str]) -> list[Chart]:
    """Along the number that takes the most values."""
    numbers = [axis.name for axis in forecaster.space.axes if not axis.levels]
    if not numbers:
        return []
    along = str(forecaster.runs.settings[numbers].nunique().idxmax())
    outcome, lines = Outcome.of(forecaster), -(-len(names) // 2)
    figure = style.blank(0.6 + 1.5 * lines)
    for place, name in enumerate(names, start=1):
        _curve(figure.add_subplot(lines, 2, place, title=shortened(name)), forecaster, name, along)
    figure.supxlabel(shortened(along), size=10)
    figure.supylabel(outcome.axis, size=10)
    caption = (
        "The median and 90% interval for one new run, with the other settings as in a typical "
        "run. Hollow marks are runs at other settings, and triangles were stopped."
    )
    alt = f"{outcome.name} by {along}, for the programs that take the most."
    return [Chart("programs", f"{outcome.name} by {along}", figure, caption, alt)]


def _curve(axes: Axes, forecaster: RunForecaster, name: str, along: str) -> None:
    unit = Outcome.of(forecaster).unit
    runs = forecaster.runs.take((forecaster.runs.settings[forecaster.space.by] == name).to_numpy())
    typical, x = _typical(runs.settings), runs.settings[along]
    values = (np.geomspace if x.min() > 0 else np.linspace)(x.min(), x.max(), STEPS)
    draws = forecaster.draws(typical.loc[[0] * STEPS].assign(**{along: values}), DRAWS)
    style.band(axes, values, np.quantile(draws, QUANTILES, axis=1) / unit, style.BLUE)

    on_curve = (runs.settings == typical.iloc[0]).drop(columns=along).all(axis="columns")
    kind = np.where(
        runs.results["timed_out"], "stopped", np.where(on_curve, "run", "run, moved here")
    )
    shown = pd.DataFrame({"x": x, "y": runs.results["seconds"] / unit, "kind": kind})
    for label, rows in shown.iloc[evenly_spaced(len(shown), MAX_RUNS_SHOWN)].groupby("kind"):
        axes.plot(rows["x"], rows["y"], linestyle="", **RUN_STYLES[str(label)])
    if x.min() > 0:
        style.log_scale(axes, "x", 3)
    style.log_scale(axes, "y", 4)
