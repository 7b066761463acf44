"""The checks that belong to fits of runs."""

from datetime import UTC, datetime

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.errors import counted
from forerun.data.runs.reader import Runs
from forerun.inference.checks import model as shared
from forerun.inference.checks.check import Check, Rule
from forerun.inference.fits.draws import by_chain, thin
from forerun.inference.runs.posterior import Surface, stored_points
from forerun.inference.runs.validation import (
    DatedRuns,
    NormalMixture,
    evenly_spaced,
    has_history,
    runs_left_out,
    settings_left_out,
)
from forerun.inference.seeds import stream
from forerun.models.runs.observations import log_volume

ACCURACY = Rule(
    "left-out error",
    "Add runs where `forerun next` suggests, or a column for whatever else differed between runs.",
    review=0.3,
)
SPREAD = "Look in the report for a cliff or a disturbed run, and add runs around it."
OUTLIERS = Rule(
    "outlying runs",
    "Run it again. Remove it if it was disturbed or mistyped, or else add runs near it.",
    review=0,
)
DRIFT = Rule(
    "drift",
    "Fit only the runs since then, or add a column for what changed.",
    review=0.01,
)
MIN_SETTINGS = 8  # with fewer, leaving one out says little about the fit to them all
FALSE_ALARMS = 0.005  # the chance that any run of an honest table is called outlying
MINOR_SHARE = 0.1
MOST_NAMED = 3
SENSITIVITY_DRAWS, TYPICAL_SETTINGS = 4_000, 5
YEAR = 365 * 86_400


def run_checks(idata: xr.DataTree, seed: int, thorough: bool) -> list[Check]:
    surface = Surface(idata)
    if is_minor(surface):
        why = f"This resource takes under {MINOR_SHARE:.0%} of every run, so it hardly matters."
        return [rule.not_applicable(why) for rule in (ACCURACY, OUTLIERS, DRIFT)]
    left_out = settings_left_out(surface)
    quick = [
        _accuracy(surface, left_out),
        _calibration(surface, left_out, stream(seed, "timeouts")),
        _outliers(surface),
        drift(surface),
    ]
    return [*quick, _sensitivity(idata, surface, stream(seed, "new runs"))] if thorough else quick


def is_minor(surface: Surface) -> bool:
    runs = surface.runs
    return bool((runs.times()[surface.resource] < MINOR_SHARE * runs.results["seconds"]).all())


def _accuracy(surface: Surface, left_out: NormalMixture) -> Check:
    points, finished = surface.points, ~surface.points.censored
    if finished.sum() < MIN_SETTINGS:
        return ACCURACY.not_applicable(
            f"Runs finished at {counted(int(finished.sum()), 'distinct setting')}, and it takes "
            f"{MIN_SETTINGS} to measure the error. Go by the width of the intervals."
        )
    error = np.abs(left_out.centre - points.y - points.level)[finished]
    # No forecast could remove this much, so a noisy job is not blamed on the model.
    noise = np.median(surface.params.noise) * np.sqrt(2 / np.pi / points.count[finished]).mean()
    typical = float(np.median(error))
    found = f"A setting that is left out is typically forecast {np.expm1(typical):.0%} off"
    return ACCURACY.judge(
        max(0.0, np.expm1(typical - noise)),
        f"{found}.",
        f"{found}: these runs are too few to learn how the settings matter.",
    )


def _calibration(surface: Surface, left_out: NormalMixture, rng: np.random.Generator) -> Check:
    points = surface.points
    pit = left_out.cdf(points.y + points.level)
    if len(pit) < MIN_SETTINGS:
        rule = Rule("calibration: left-out settings", SPREAD, review=0.07)
        return rule.not_applicable(f"It takes {MIN_SETTINGS} distinct settings to tell.")
    # A timeout lies anywhere above its limit, so it gets a random place in that part of the range.
    pit += points.censored * (1 - pit) * rng.random(len(pit))
    return shared.calibration("left-out settings", pit, SPREAD)


def _outliers(surface: Surface) -> Check:
    runs = surface.runs
    rows = np.flatnonzero(~runs.results["timed_out"])
    seconds = runs.times()[surface.resource][rows]
    y = np.log(seconds) - log_volume(runs, runs.settings)[rows]
    forecast = runs_left_out(surface, rows, y)
    tail = 1 - 2 * np.abs(forecast.cdf(y) - 0.5)
    odd = np.argsort(tail, kind="stable")[: (tail < FALSE_ALARMS / len(rows)).sum()]
    expected = seconds * np.exp(forecast.centre - y)
    named = [
        f"{_name(runs, rows[i])} took {seconds[i]:.4g} s, not about {expected[i]:.3g} s"
        for i in odd[:MOST_NAMED]
    ]
    return OUTLIERS.judge(
        len(odd),
        "No run is further from what the others suggest than chance allows.",
        f"The other runs cannot explain {counted(len(odd), 'run')}: {'; '.join(named)}.",
    )


def _name(runs: Runs, row: int) -> str:
    varied = runs.settings.loc[:, runs.settings.nunique() > 1]
    words = [
        f"{name}={value:.10g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in varied.iloc[row].items()
    ]
    return f"one at {' '.join(words)}" if words else "one"


def drift(surface: Surface) -> Check:
    if not has_history(surface.runs):
        return DRIFT.not_applicable("It takes a date column, with three runs before the last date.")
    shift = DatedRuns(surface).shift()
    change = np.expm1(shift.size)
    return DRIFT.judge(
        np.expm1(shift.certain),
        "At the same settings, later runs take as long as earlier ones, as far as these can tell.",
        f"The job has drifted: from about {_day(shift.date)} on, runs took {abs(change):.0%} "
        f"{'longer' if change > 0 else 'less time'} than earlier ones at the same settings. "
        "Forecasts blend the two periods.",
    )


def _day(seconds: float) -> str:
    """A column of plain numbers may count from any origin."""
    if abs(seconds) < YEAR:
        return f"{seconds:.10g}"
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _sensitivity(idata: xr.DataTree, surface: Surface, rng: np.random.Generator) -> Check:
    """Of one new run's log time, since a shift matters only in proportion to the interval."""
    thinned = Thinned(idata, SENSITIVITY_DRAWS)
    if thinned.surface.size < shared.MIN_DRAWS:
        return shared.SENSITIVITY.not_applicable("Too few draws can be used to tell.")
    x = surface.points.x[evenly_spaced(len(surface.points.x), TYPICAL_SETTINGS)]
    mean, variance = thinned.surface.moments(x)
    sd = np.sqrt(variance + thinned.surface.params.noise[:, None] ** 2)
    new = rng.normal(mean, sd)
    return shared.prior_sensitivity(idata, thinned.by_chain(new, "point"))


MATRIX_VALUES = 6_000_000  # over all the draws, each of which has a matrix over the points


class Thinned:
    """Evenly spaced draws of each chain: as many as the size of the table allows, up to `most`."""

    def __init__(self, idata: xr.DataTree, most: int):
        affordable = MATRIX_VALUES // len(stored_points(idata).y) ** 2
        self.posterior = thin(idata["posterior"].to_dataset(), min(most, affordable))[0]
        groups = {"posterior": self.posterior, "runs": idata["runs"].to_dataset()}
        size = self.posterior.sizes["chain"] * self.posterior.sizes["draw"]
        self.surface = Surface(xr.DataTree.from_dict(groups), size)

    def by_chain(self, values: Floats, dim: str) -> xr.DataArray:
        """From the surface's own order of draws."""
        return by_chain(self.posterior, values[np.argsort(self.surface.rows)], dim)
