"""What a fit of runs adds to its report.

The sections are the resources' shares, each setting's effect, scaling curves, leave-one-out
forecasts and a backtest.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from forerun.data.arrays import Floats
from forerun.data.errors import first_few
from forerun.data.runs.reader import Runs
from forerun.inference.checks.check import Status
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.fits.record import Record
from forerun.inference.runs.checks import MIN_SETTINGS, YEAR, drift, is_minor
from forerun.inference.runs.effects import SettingEffects
from forerun.inference.runs.forecast import RunForecaster
from forerun.inference.runs.posterior import Surface
from forerun.inference.runs.validation import (
    MAX_DATED_RUNS,
    backtest,
    evenly_spaced,
    has_history,
    left_out_runs,
)
from forerun.reports import style
from forerun.reports.accuracy import INTERVAL, MARKERS, MAX_JOBS_SHOWN
from forerun.reports.page import Chart, Contents, ReportTable, Section, about
from forerun.reports.style import aligned, counted, duration, number, shortened, span

WATCHED = ("noise", "amplitude")
MAX_LISTED = 12  # categories of one setting


def run_contents(record: Record, seed: int) -> dict[str, Contents]:
    """The contents of each resource's model, and under "" those about whole runs."""
    forecaster = RunForecaster(record, seed)
    effects = SettingEffects(forecaster)
    ratios = effects.ratios()
    along = curve_settings(effects, list(ratios.index))
    parts = [
        *resources(effects, along),
        *importance(effects, ratios),
        *scaling(effects, along),
        *left_out(forecaster),
        *in_time_order(forecaster),
    ]
    models = {
        name: Contents([], [], _fingerprint(surface), WATCHED)
        for name, surface in forecaster.surfaces.items()
    }
    first = next(iter(models))
    models[first] = replace(models[first], facts=_facts(forecaster.runs))
    findings, sections = [finding for finding, _ in parts], [section for _, section in parts]
    whole = replace(models.get("", Contents([], [], "")), findings=findings, sections=sections)
    return {"": whole, **{name: model for name, model in models.items() if name}}


def _fingerprint(surface: Surface) -> str:
    """LOO scores the points, so two fits must group the same runs into them in the same way."""
    points = surface.points
    return fingerprint(surface.runs.times()[surface.resource], points.of_run, points.censored)


def _facts(runs: Runs) -> dict[str, str]:
    measured = counted(len(runs), "run")
    if timeouts := int(runs.results["timed_out"].sum()):
        measured += f", of which {timeouts:,} timed out"
    facts = {
        "measured": measured,
        "time column": f"{runs.roles.time}, with plain numbers in {runs.unit}",
    }
    for name, values in runs.settings.items():
        if values.dtype.kind == "f":
            facts[f"setting {name}"] = span(values.min(), values.max())
        else:
            facts[f"setting {name}"] = first_few(sorted(set(values)), MAX_LISTED)
    return facts


# A finding, and the section behind it. A list of these is empty where the subject does not apply.
type Part = tuple[str, Section]


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def setting(name: str, value: Any) -> str:
    return f"{name}={value if isinstance(value, str) else number(value, 4)}"


MAX_SETTINGS, RESOURCE_DRAWS = 200, 1_000
MIN_CONFIDENCE = 0.9  # to say that a resource is the bottleneck, and not that it may be


def resources(effects: SettingEffects, along: Sequence[str]) -> list[Part]:
    if "" in effects.forecaster.surfaces:
        return []
    settings = effects.distinct.iloc[evenly_spaced(len(effects.distinct), MAX_SETTINGS)]
    parts = effects.forecaster.by_resource(settings, RESOURCE_DRAWS)
    names, seconds = list(parts), np.stack(list(parts.values()))  # resource × setting × draw
    share = (seconds / seconds.sum(axis=0)).mean(axis=1)
    lower, median, upper = np.quantile(share, [0.05, 0.5, 0.95], axis=1)
    typical = np.median(seconds, axis=2)
    times_largest = np.bincount(typical.argmax(axis=0), minlength=len(names))
    top = int(median.argmax())
    sure = (share.argmax(axis=0) == top).mean() >= MIN_CONFIDENCE
    finding = (
        f"The bottleneck {'is' if sure else 'may be'} {names[top]}, with {median[top]:.0%} of the "
        f"time (90% interval {lower[top]:.0%} to {upper[top]:.0%}). It is the largest part at "
        f"{times_largest[top]} of {counted(len(settings), 'measured setting')}."
    )
    columns = {
        "Resource": names,
        "Share": [f"{value:.0%}" for value in median],
        "90% interval": [f"{a:.0%} to {b:.0%}" for a, b in zip(lower, upper, strict=True)],
        "Largest at": [counted(int(count), "setting") for count in times_largest],
    }
    note = "Shares are for a new run, averaged over the measured settings."
    if volume := effects.runs.roles.volume:
        occupancy = np.median(typical / settings[volume].to_numpy(), axis=1)
        columns["Occupancy"] = list(map(number, occupancy))
        note += f" An occupancy is the median seconds for one unit of {volume}."
    rows = list(zip(*columns.values(), strict=True))
    table = ReportTable("Each resource's share", list(columns), rows, note=note)
    charts = [_resources_chart(effects, along[0], finding)] if along else []
    return [(finding, Section("Where the time goes", [finding], charts, tables=[table]))]


def _resources_chart(effects: SettingEffects, name: str, finding: str) -> Chart:
    settings = path(effects, name)
    parts = effects.forecaster.by_resource(settings, RESOURCE_DRAWS)
    seconds = np.median(list(parts.values()), axis=2)
    share = 100 * seconds / seconds.sum(axis=0)
    figure, axes = style.canvas(shortened(name), "Share of the time (%)")
    # Matplotlib leaves a label that starts with an underscore out of the legend.
    labels = [shortened(resource).lstrip("_") for resource in parts]
    if effects.is_number(name):
        axes.stackplot(settings[name], share, labels=labels, edgecolor="white", linewidth=0.6)
    else:
        for height, below, label in zip(share, share.cumsum(axis=0) - share, labels, strict=True):
            axes.bar(range(len(height)), height, bottom=below, label=label, edgecolor="white")
    axes.margins(0)
    along_axis(axes, settings[name])
    style.legend(axes, 2)
    return Chart(
        "resources",
        f"Each resource's share by {name}",
        figure,
        caption=f"The median forecast of each resource{fixed_settings(effects, name)}, stacked "
        "from the bottom in the order of the table.",
        alt=f"Each resource's share of the time by {name}. {finding}",
    )


NEGLIGIBLE = 1.15  # a setting hardly matters if its factor's interval lies below this


def importance(effects: SettingEffects, ratios: pd.DataFrame) -> list[Part]:
    if ratios.empty:
        return []
    finding = _importance_finding(ratios)
    text = [
        "Each setting is moved over its measured values, with the others as in the runs. Its "
        "factor is the slowest time over the fastest, so 1 means no effect. A setting that the "
        "runs say little about has a wide interval."
    ]
    text += [
        f"{relation.description}, so their effects cannot be told apart. "
        f"{effects.space.names[relation.dependent]} follows along, and has no factor of its own."
        for relation in effects.collinearities
    ]
    rows = [
        [
            str(name),
            aligned(ratio["median"]),
            f"{aligned(ratio['lower'])} to {aligned(ratio['upper'])}",
            listed(effects.dependents(str(name))) or "–",
        ]
        for name, ratio in ratios.iterrows()
    ]
    header = ["Setting", "Factor", "90% interval", "Moves with it"]
    table = ReportTable("Each setting's factor", header, rows, words=(0, 3))
    charts = [_importance_chart(ratios, finding)] if len(ratios) > 1 else []
    return [(finding, Section("Which settings matter", text, charts, tables=[table]))]


def _importance_finding(ratios: pd.DataFrame) -> str:
    name, (lower, median, upper) = ratios.index[0], ratios.iloc[0]
    if ratios["upper"].max() < NEGLIGIBLE:
        return f"No setting changes the time by more than {ratios['upper'].max() - 1:.0%}."
    lead = name
    if len(ratios) > 1:
        clear = lower > ratios["upper"].iloc[1:].max()
        lead = f"{name} {'matters' if clear else 'seems to matter'} most: it"
    finding = (
        f"{lead} changes the time by a factor of {number(median, 2)} over its measured values "
        f"(90% interval {number(lower, 2)} to {number(upper, 2)})."
    )
    if negligible := list(ratios.index[ratios["upper"] < NEGLIGIBLE]):
        verb = "matters" if len(negligible) == 1 else "matter"
        finding += f" {listed(negligible)} hardly {verb}."
    return finding


def _importance_chart(ratios: pd.DataFrame, finding: str) -> Chart:
    figure, axes = style.canvas("Slowest time over fastest", "", 1.0 + 0.32 * len(ratios))
    positions = range(len(ratios))
    axes.axvline(1, color=style.GREY, linewidth=0.8, linestyle="--")
    axes.hlines(positions, ratios["lower"], ratios["upper"], color=style.BLUE)
    axes.plot(ratios["median"], positions, "o", color=style.BLUE)
    axes.set_yticks(positions, map(shortened, ratios.index))
    axes.set_ylim(len(ratios) - 0.5, -0.5)
    style.log_scale(axes, "x", 6)
    return Chart(
        "settings",
        "How much each setting changes the time",
        figure,
        caption="Bars are 90% intervals, on a logarithmic axis. The dashed line is no effect.",
        alt=f"Each setting's effect on the time. {finding}",
    )


MAX_CURVES, STEPS, MAX_POINTS = 2, 40, 300
QUANTILES = (0.05, 0.5, 0.95)
RUN_STYLES: dict[str, dict[str, Any]] = {
    "run": {"marker": "o", "color": style.INK, "zorder": 4},
    "run, moved here": {"marker": "o", "color": style.GREY, "fillstyle": "none", "alpha": 0.6},
    "timed out": {"marker": "^", "color": style.RED, "markersize": 6, "zorder": 5},
}


def curve_settings(effects: SettingEffects, ranked: Sequence[str]) -> list[str]:
    """The machines and the numbers that matter most, or failing any number a category."""
    numbers = sorted(
        filter(effects.is_number, ranked), key=lambda name: name != effects.runs.roles.machines
    )
    return numbers[:MAX_CURVES] or list(ranked[:1])


def scaling(effects: SettingEffects, along: Sequence[str]) -> list[Part]:
    if not along:
        return [_unvaried(effects)]
    findings, charts = zip(
        *(_curve(effects, name, name == along[0]) for name in along), strict=True
    )
    return [(findings[0], Section("Scaling", [" ".join(findings)], charts))]


def path(effects: SettingEffects, name: str) -> pd.DataFrame:
    """Settings along the measured range of one, with the others held or following."""
    values = effects.levels(name)
    if effects.is_number(name):
        values = (np.geomspace if values[0] > 0 else np.linspace)(values[0], values[-1], STEPS)
        if (effects.runs.settings[name] % 1 == 0).all():
            values = np.unique(values.round())
    return effects.moved(effects.reference(name), name, values)


def fixed_settings(effects: SettingEffects, name: str) -> str:
    """Such as " at size=4", or nothing if no other setting varies."""
    reference = effects.reference(name).iloc[0]
    others = [setting(other, reference[other]) for other in effects.free if other != name]
    return f" at {listed(others)}" if others else ""


def along_axis(axes: Axes, values: "pd.Series[Any]") -> None:
    if values.dtype.kind != "f":
        axes.set_xticks(range(len(values)), map(shortened, values), rotation=30, ha="right")
        axes.set_xlim(-0.5, len(values) - 0.5)
    elif 0 < 8 * values.min() <= values.max():
        style.log_scale(axes, "x", 6 if values.max() < 1e4 else 4)
    elif (values % 1 == 0).all():
        style.whole_numbers(axes, "x", 6)


def _quantiles(effects: SettingEffects, settings: pd.DataFrame) -> Floats:
    draws = effects.forecaster.draws(settings, effects.forecaster.size)
    return np.asarray(np.quantile(draws, QUANTILES, axis=1))


def _unvaried(effects: SettingEffects) -> Part:
    lower, median, upper = map(duration, _quantiles(effects, effects.distinct)[:, 0])
    finding = f"A new run should take {median} (90% interval {lower} to {upper})."
    why = "No setting varies between the runs, so there is no curve to draw."
    return finding, Section("Scaling", [f"{why} {finding}"])


def _curve(effects: SettingEffects, name: str, first: bool) -> tuple[str, Chart]:
    settings = path(effects, name)
    values, quantiles = settings[name], _quantiles(effects, settings)
    figure, axes = style.canvas(shortened(name), "Time (s)")
    if effects.is_number(name):
        style.band(axes, values.to_numpy(), quantiles, style.BLUE, label="forecast")
    else:
        positions = range(len(values))
        axes.vlines(
            positions, quantiles[0], quantiles[2], color=style.BLUE, alpha=0.22, linewidth=14
        )
        axes.plot(positions, quantiles[1], "_", color=style.BLUE, markersize=14, label="forecast")
    points = _run_points(effects, name, values)
    for kind, rows in points.groupby("kind"):
        axes.plot(rows["x"], rows["seconds"], linestyle="", label=kind, **RUN_STYLES[str(kind)])
    along_axis(axes, values)
    style.log_scale(axes, "y")
    style.legend(axes, 4 if points["kind"].nunique() < 3 else 2)

    finding = _curve_finding(effects, name, values, quantiles[1])
    caption = f"The median and 90% interval for one new run{fixed_settings(effects, name)}."
    if followers := effects.dependents(name):
        caption += f" As in the runs, {name} takes {listed(followers)} with it."
    if len(effects.free) > 1:
        caption += " Runs at other settings are moved here by the ratio of the two forecasts."
    if "timed out" in set(points["kind"]):
        caption += " A run that timed out would lie above its mark."
    return finding, Chart(
        "scaling" if first else "scaling_2",
        f"Time by {name}",
        figure,
        caption=caption,
        alt=f"The forecast time by {name}, with its band and the runs. {finding}",
    )


def _run_points(effects: SettingEffects, name: str, values: "pd.Series[Any]") -> pd.DataFrame:
    """The runs to plot. Those at other settings are rescaled to the curve's by the forecasts."""
    runs, reference = effects.runs, effects.reference(name)
    others = [other for other in effects.free if other != name]
    on_curve = (runs.settings[others] == reference[others].iloc[0]).all(axis="columns").to_numpy()
    shown = runs.settings[name].isin(values) | effects.is_number(name)
    groups = [np.flatnonzero(shown & kept) for kept in (on_curve, ~on_curve)]
    rows = np.concatenate([group[evenly_spaced(len(group), MAX_POINTS // 2)] for group in groups])
    measured, results = runs.settings.iloc[rows], runs.results.iloc[rows]
    x = measured[name]
    moved = effects.moved(reference, name, x.to_numpy())
    ratio = _quantiles(effects, moved)[1] / _quantiles(effects, measured)[1]
    kind = np.where(on_curve[rows], "run", "run, moved here")
    return pd.DataFrame(
        {
            "x": x if effects.is_number(name) else pd.Index(values).get_indexer(x),
            "seconds": results["seconds"] * np.where(on_curve[rows], 1, ratio),
            "kind": np.where(results["timed_out"], "timed out", kind),
        }
    )


def _curve_finding(
    effects: SettingEffects, name: str, values: "pd.Series[Any]", median: Floats
) -> str:
    def point(position: int) -> str:
        return f"{duration(median[position])} with {setting(name, values.iloc[position])}"

    best = int(median.argmin())
    ends = (0, -1) if effects.is_number(name) else (best, int(median.argmax()))
    fixed = fixed_settings(effects, name)
    finding = f"A run{fixed} takes about {point(ends[0])}, and {point(ends[1])}."
    if 1.05 * median[best] < median[list(ends)].min():
        finding += f" It is fastest in between: {point(best)}."
    return finding


def left_out(forecaster: RunForecaster) -> list[Part]:
    runs = forecaster.runs
    finished = runs.settings[~runs.results["timed_out"]]
    distinct = len(finished.drop_duplicates()) if forecaster.space.axes else 1
    if distinct < 2:
        return []
    jobs = left_out_runs(forecaster)
    finding = f"With each setting left out in turn, {_score(jobs)}"
    text = (
        f"{finding} A setting's repeats are left out with it, and the draws of the parameters are "
        "reweighted by importance sampling, which is approximate."
    )
    if distinct < MIN_SETTINGS:
        text += f" With only {distinct} distinct settings, take this as a rough guide."
    if len(finished) < len(runs):
        text += " Runs that timed out are not scored."
    if len(jobs) > MAX_JOBS_SHOWN:
        text += f" The figure shows {MAX_JOBS_SHOWN} evenly spaced runs."
    chart = _left_out_chart(jobs.iloc[evenly_spaced(len(jobs), MAX_JOBS_SHOWN)], finding)
    return [(finding, Section("Forecasts of left-out runs", [text], [chart]))]


def in_time_order(forecaster: RunForecaster) -> list[Part]:
    runs = forecaster.runs
    if not has_history(runs):
        return []
    jobs = backtest(forecaster)
    finding = f"In a backtest, with parameters from all the runs, {_score(jobs)}"
    text = [
        f"{finding} Each forecast uses the times of finished runs with earlier dates only. The "
        "parameters (slopes, length scales and noise) come from all the runs, so this flatters "
        "the first forecasts."
    ]
    if runs.results["date"].count() > MAX_DATED_RUNS:
        text[0] += f" Of this long history, at most {MAX_DATED_RUNS} evenly spaced runs are used."
    checks = {name: drift(each) for name, each in forecaster.surfaces.items() if not is_minor(each)}
    drifted = [about(name, c.message) for name, c in checks.items() if c.status is Status.REVIEW]
    text += drifted or ["There is no clear sign of drift."]
    section = Section("Backtest in order of time", text, [_backtest_chart(jobs, finding)])
    return [(" ".join([finding, *drifted]), section)]


def _score(jobs: pd.DataFrame) -> str:
    return (
        f"the forecasts were {jobs['error'].abs().mean():.1%} off on average, and their "
        f"{INTERVAL}s held {jobs['held'].sum():,} of {counted(len(jobs), 'run')}."
    )


def _left_out_chart(jobs: pd.DataFrame, finding: str) -> Chart:
    figure, axes = style.canvas("Measured time (s)", f"Forecast and {INTERVAL} (s)")
    ends = (jobs["measured"].min() / 1.08, jobs["measured"].max() * 1.08)
    axes.plot(ends, ends, color=style.GREY, linewidth=0.8, linestyle="--", label="exact forecast")
    for covered, rows in jobs.groupby("held"):
        marker, measured = MARKERS[bool(covered)], rows["measured"]
        axes.vlines(measured, rows["lower"], rows["upper"], color=marker["color"], alpha=0.3)
        axes.plot(measured, rows["median"], linestyle="", **marker)
    style.log_scale(axes, "x")
    style.log_scale(axes, "y")
    style.legend(axes)
    return Chart(
        "left_out",
        "Left-out forecast and measured time",
        figure,
        caption="A bar that crosses the dashed line holds the measured time, as about nine in ten "
        "should. Both axes are logarithmic.",
        alt=f"Left-out forecast against measured seconds for each run. {finding}",
    )


def _backtest_chart(jobs: pd.DataFrame, finding: str) -> Chart:
    figure, axes = style.canvas("Runs in order of time", "Measured time over its forecast")
    ratio = jobs[["measured", "lower", "upper"]].div(jobs["median"], axis="index")
    positions, width = np.arange(len(jobs)), min(8, 180 / len(jobs))
    axes.vlines(
        positions, ratio["lower"], ratio["upper"], color=style.PALE, linewidth=width, label=INTERVAL
    )
    axes.axhline(1, color=style.GREY, linewidth=0.8, linestyle="--")
    for covered in np.unique(jobs["held"])[::-1]:
        rows = jobs["held"] == covered
        axes.plot(positions[rows], ratio["measured"][rows], linestyle="", **MARKERS[covered])
    dates = jobs["date"].to_numpy()
    form = "%Y-%m-%d" if np.ptp(dates) > 3 * 86_400 else "%m-%d %H:%M"

    def tick_label(position: float, _: int) -> str:
        date = dates[int(np.clip(position, 0, len(dates) - 1))]
        return number(date, 6) if abs(date) < YEAR else f"{pd.Timestamp(date, unit='s'):{form}}"

    axes.set_xticks((len(jobs) * np.array([1, 3, 5])) // 6)
    axes.xaxis.set_major_formatter(FuncFormatter(tick_label))
    style.log_scale(axes, "y")
    style.legend(axes)
    return Chart(
        "backtest",
        "Each run against its forecast from earlier runs",
        figure,
        caption="A mark above the dashed line is a run that took longer than forecast. Many in a "
        "row on one side suggest that the job or its machines changed.",
        alt=f"Each run's time over its forecast from earlier runs. {finding}",
    )
