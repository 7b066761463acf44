"""The check of extrapolation: how well the largest runs were forecast when they were held out.

`holdout.py` makes those forecasts when a fit is made. Reading them needs no PyMC.
"""

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.settings import format_settings
from forerun.inference.checks.check import Check, Rule
from forerun.inference.runs.surface import Surface
from forerun.models.runs.observations import MEMORY, log_volume

LARGEST = Rule(
    "largest runs",
    "Do not rely on forecasts beyond the runs. Time one nearer the size that you need.",
    review=0.1,
)


class LargestRuns:
    """`misses` has a row for each setting and program that were tested, the worst first.

    Its `miss` is how far the median of their held-out points lay outside the 90% interval.
    """

    def __init__(self, idata: xr.DataTree, surface: Surface):
        self.surface, self.misses = surface, pd.DataFrame()
        if "held_out" in idata.children:
            held = idata["held_out"].to_dataset().to_dataframe()
            y = surface.points.y[held["point"]]
            held["miss"] = np.expm1(np.abs(y - y.clip(held["lower"], held["upper"])))
            held["program"] = surface.points.program[held["point"]]
            self.error = np.median(np.abs(np.expm1(held["median"] - y)))
            held = held.sort_values("miss", ascending=False, kind="stable")
            groups = held.groupby(["axis", "program"])["miss"]
            self.misses = held[groups.cumcount() == groups.transform("size") // 2]

    def check(self) -> Check:
        if self.misses.empty:
            return LARGEST.not_applicable(
                "It takes four values of a setting that is a number, and a fit by `fit runs`."
            )
        return LARGEST.judge(
            self.misses["miss"].max(),
            f"Held out, the largest runs are typically forecast {self.error:.0%} off, and their "
            "intervals allow for that.",
            self._finding(self.misses),
        )

    def review(self, x: Floats) -> str:
        """The REVIEW that bears on forecasts at these encoded settings, or ""."""
        if self.misses.empty:
            return ""
        space, points = self.surface.space, self.surface.points
        missed = self.misses[self.misses["miss"] > LARGEST.review]
        is_beyond = [
            x[space.program(x) == program, axis].max(initial=-np.inf)
            > points.x[points.program == program, axis].max()
            for axis, program in zip(missed["axis"], missed["program"], strict=True)
        ]
        if not any(is_beyond):
            return ""
        return f"REVIEW on {LARGEST.name}. {self._finding(missed[is_beyond])} {LARGEST.remedy}"

    def _finding(self, misses: pd.DataFrame) -> str:
        points, worst = self.surface.points, misses.iloc[0]
        point, name = int(worst["point"]), self.surface.space.names[int(worst["axis"])]
        row = int((points.of_run == point).argmax())
        run = describe_run(self.surface, row, points.y[point], worst["median"])
        return f"Without the runs with the largest {name}, the fit misses them: {run}."


def describe_run(surface: Surface, row: int, y: float, expected: float) -> str:
    """A run's outcome beside what was expected, from their logs for a unit of volume."""
    settings = surface.runs.settings.iloc[[row]]
    where = format_settings(settings[surface.space.names].iloc[0].to_dict())
    values = np.exp(np.array([y, expected]) + log_volume(surface.runs, settings))
    values = values / 2**20 if surface.resource == MEMORY else values
    found, usual = float(f"{values[0]:.4g}"), float(f"{values[1]:.3g}")
    verb, unit = ("needed", "MiB") if surface.resource == MEMORY else ("took", "s")
    if surface.runs.results["timed_out"].iloc[row]:
        verb += " at least"
    return f"one{where and ' at '}{where} {verb} {found:g} {unit}, not about {usual:g} {unit}"
