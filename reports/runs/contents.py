"""The contents of a run fit's report, with its sections on resources and on the settings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from forerun.data.errors import first_few
from forerun.data.runs.reader import Runs
from forerun.data.settings import format_settings
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.fits.record import Record
from forerun.inference.runs.effects import SettingEffects
from forerun.inference.runs.forecast import RunForecaster
from forerun.inference.runs.surface import Surface
from forerun.inference.runs.validation import (
    evenly_spaced,
)
from forerun.models.runs.observations import MEMORY, log_outcome
from forerun.reports import style
from forerun.reports.numbers import long_duration
from forerun.reports.page import Chart, Contents, ReportTable, Section
from forerun.reports.runs.curves import (
    Part,
    along_axis,
    curve_settings,
    fixed_settings,
    listed,
    path,
    scaling,
)
from forerun.reports.runs.programs import costliest_program, programs
from forerun.reports.runs.validation import in_time_order, left_out
from forerun.reports.style import aligned, counted, number, shortened, span

WATCHED = ("noise", "amplitude")
MAX_LISTED = 12  # categories of one setting


def run_contents(record: Record, seed: int) -> dict[str, Contents]:
    """The contents of each resource's model, and under "" those about whole runs."""
    forecaster = RunForecaster(record, seed)
    parts = [*_description(forecaster), *left_out(forecaster), *in_time_order(forecaster)]
    models = {
        name: Contents([], [], _fingerprint(surface), WATCHED)
        for name, surface in forecaster.surfaces.items()
    }
    first = next(iter(models))
    models[first] = replace(models[first], facts=_facts(forecaster.runs))
    whole = _with_parts(models.get("", Contents([], [], "")), parts)
    if memory := forecaster.memory:
        bare = Contents([], [], _fingerprint(memory.surfaces[MEMORY]), WATCHED)
        models[MEMORY] = _with_parts(bare, _description(memory))
    return {"": whole, **{name: model for name, model in models.items() if name}}


def run_findings(forecaster: RunForecaster) -> list[str]:
    if forecaster.space.by:
        return [costliest_program(forecaster)]
    settings = middle_run(forecaster.runs)
    lower, median, upper = np.quantile(
        forecaster.draws(settings, forecaster.size), [0.05, 0.5, 0.95]
    )
    at = format_settings(settings[forecaster.space.names].iloc[0].to_dict())
    findings = [
        f"A run{f' with {at}' if at else ''} takes {long_duration(median)} "
        f"(90% interval {long_duration(lower)} to {long_duration(upper)})."
    ]
    ratios = SettingEffects(forecaster).ratios()
    return findings if ratios.empty else [*findings, _importance_finding(ratios)]


def middle_run(runs: Runs) -> pd.DataFrame:
    """The settings of the run whose time is the median, as one row."""
    order = np.argsort(runs.results["seconds"].to_numpy(), kind="stable")
    return runs.settings.iloc[order[[len(order) // 2]]]


def _with_parts(contents: Contents, parts: Sequence[Part]) -> Contents:
    findings, sections = [finding for finding, _ in parts], [section for _, section in parts]
    return replace(contents, findings=findings, sections=sections)


def _description(forecaster: RunForecaster) -> list[Part]:
    """How the time, or the peak memory, depends on the settings."""
    if forecaster.space.by:
        return programs(forecaster)
    effects = SettingEffects(forecaster)
    ratios = effects.ratios()
    along = curve_settings(effects, list(ratios.index))
    if MEMORY in forecaster.surfaces:
        return scaling(effects, along)
    return [*resources(effects, along), *importance(effects, ratios), *scaling(effects, along)]


def _fingerprint(surface: Surface) -> str:
    """LOO scores the points, so two fits must group the same runs into them in the same way."""
    points = surface.points
    return fingerprint(log_outcome(surface.runs, surface.resource), points.of_run, points.censored)


def _facts(runs: Runs) -> dict[str, str]:
    measured = counted(len(runs), "run")
    if timeouts := int(runs.results["timed_out"].sum()):
        measured += f", of which {timeouts:,} timed out"
    if len(runs.failures):
        measured += f", and {len(runs.failures):,} that failed"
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
