"""Scaling curves: the forecast along one setting, with the runs behind it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from forerun.data.arrays import Floats
from forerun.inference.runs.effects import SettingEffects
from forerun.inference.runs.forecast import RunForecaster
from forerun.inference.runs.validation import (
    evenly_spaced,
)
from forerun.models.runs.observations import MEMORY
from forerun.reports import style
from forerun.reports.page import Chart, Section
from forerun.reports.style import duration, number, shortened

# A finding, and the section behind it. A list of these is empty where the subject does not apply.
type Part = tuple[str, Section]


class Outcome(NamedTuple):
    """How the time or the peak memory is shown. An axis counts in `unit` seconds or bytes."""

    name: str
    axis: str
    unit: float
    words: Callable[[float], str]

    @classmethod
    def of(cls, forecaster: RunForecaster) -> "Outcome":
        if MEMORY in forecaster.surfaces:
            return cls("Peak memory", "Peak memory (MiB)", 2**20, style.byte_size)
        return cls("Time", "Time (s)", 1, duration)


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def setting(name: str, value: Any) -> str:
    return f"{name}={value if isinstance(value, str) else number(value, 4)}"


MAX_CURVES, STEPS, MAX_POINTS = 2, 40, 300
QUANTILES = (0.05, 0.5, 0.95)
RUN_STYLES: dict[str, dict[str, Any]] = {
    "run": {"marker": "o", "color": style.INK, "zorder": 4},
    "run, moved here": {"marker": "o", "color": style.GREY, "fillstyle": "none", "alpha": 0.6},
    "stopped": {"marker": "^", "color": style.RED, "markersize": 6, "zorder": 5},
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
    words = Outcome.of(effects.forecaster).words
    lower, median, upper = map(words, _quantiles(effects, effects.distinct)[:, 0])
    finding = f"A new run should take {median} (90% interval {lower} to {upper})."
    why = "No setting varies between the runs, so there is no curve to draw."
    return finding, Section("Scaling", [f"{why} {finding}"])


def _curve(effects: SettingEffects, name: str, first: bool) -> tuple[str, Chart]:
    settings = path(effects, name)
    outcome = Outcome.of(effects.forecaster)
    values, quantiles = settings[name], _quantiles(effects, settings) / outcome.unit
    figure, axes = style.canvas(shortened(name), outcome.axis)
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
        y = rows["seconds"] / outcome.unit
        axes.plot(rows["x"], y, linestyle="", label=kind, **RUN_STYLES[str(kind)])
    along_axis(axes, values)
    style.log_scale(axes, "y")
    style.legend(axes, 4 if points["kind"].nunique() < 3 else 2)

    finding = _curve_finding(effects, name, values, quantiles[1] * outcome.unit)
    caption = f"The median and 90% interval for one new run{fixed_settings(effects, name)}."
    if followers := effects.dependents(name):
        caption += f" As in the runs, {name} takes {listed(followers)} with it."
    if len(effects.free) > 1:
        caption += " Runs at other settings are moved here by the ratio of the two forecasts."
    if "stopped" in set(points["kind"]):
        caption += " A run that was stopped would lie above its mark."
    return finding, Chart(
        "scaling" if first else "scaling_2",
        f"{outcome.name} by {name}",
        figure,
        caption=caption,
        alt=f"The forecast by {name}, with its band and the runs. {finding}",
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
            "kind": np.where(results["timed_out"], "stopped", kind),
        }
    )


def _curve_finding(
    effects: SettingEffects, name: str, values: "pd.Series[Any]", median: Floats
) -> str:
    outcome = Outcome.of(effects.forecaster)

    def point(position: int) -> str:
        return f"{outcome.words(median[position])} with {setting(name, values.iloc[position])}"

    best = int(median.argmin())
    ends = (0, -1) if effects.is_number(name) else (best, int(median.argmax()))
    fixed = fixed_settings(effects, name)
    finding = f"A run{fixed} takes about {point(ends[0])}, and {point(ends[1])}."
    if 1.05 * median[best] < median[list(ends)].min():
        finding += f" It is least in between: {point(best)}."
    return finding
