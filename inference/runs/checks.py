"""The checks of a fit of runs: forecast error, calibration, outliers, drift and the priors."""

from datetime import UTC, datetime

import numpy as np
import xarray as xr

from forerun.data.errors import counted
from forerun.data.runs.reader import Runs
from forerun.inference.checks import model as shared
from forerun.inference.checks.check import Check, Rule
from forerun.inference.fits.draws import by_chain, thin
from forerun.inference.runs.posterior import Surface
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
MISCALIBRATED = "Look in the report for a cliff or a disturbed run, and add runs around it."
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
OUTLIER_ALPHA = 0.005  # the chance of flagging any run in a table that has no outlier
MINOR_SHARE = 0.1  # a resource below this share of every run is not checked
MAX_NAMED = 3  # outliers in the message
SENSITIVITY_DRAWS, TYPICAL_SETTINGS = 4_000, 5
MATRIX_VALUES = 6_000_000  # over all the draws, each of which has a point × point matrix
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
        rule = Rule("calibration: left-out settings", MISCALIBRATED, review=0.07)
        return rule.not_applicable(f"It takes {MIN_SETTINGS} distinct settings to tell.")
    # Randomised PIT: a timeout's value is uniform between that of its limit and 1.
    pit += points.censored * (1 - pit) * rng.random(len(pit))
    return shared.calibration("left-out settings", pit, MISCALIBRATED)


def _outliers(surface: Surface) -> Check:
    """Two-sided leave-one-out p-values for the runs, with a Bonferroni correction."""
    runs = surface.runs
    rows = np.flatnonzero(~runs.results["timed_out"])
    seconds = runs.times()[surface.resource][rows]
    y = np.log(seconds) - log_volume(runs, runs.settings)[rows]
    forecast = runs_left_out(surface, rows, y)
    p_value = 1 - 2 * np.abs(forecast.cdf(y) - 0.5)
    outliers = np.argsort(p_value, kind="stable")[: (p_value < OUTLIER_ALPHA / len(rows)).sum()]
    expected = seconds * np.exp(forecast.centre - y)
    named = [
        f"{_describe_run(runs, rows[i])} took {seconds[i]:.4g} s, not about {expected[i]:.3g} s"
        for i in outliers[:MAX_NAMED]
    ]
    return OUTLIERS.judge(
        len(outliers),
        "No run is further from what the others suggest than chance allows.",
        f"The other runs cannot explain {counted(len(outliers), 'run')}: {'; '.join(named)}.",
    )


def _describe_run(runs: Runs, row: int) -> str:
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
        np.expm1(shift.lower_bound),
        "At the same settings, later runs take as long as earlier ones, as far as these can tell.",
        f"The job has drifted: from about {_day(shift.date)} on, runs took {abs(change):.0%} "
        f"{'longer' if change > 0 else 'less time'} than earlier ones at the same settings. "
        "Forecasts blend the two periods.",
    )


def _day(seconds: float) -> str:
    """A date as text. Small numbers are shown as they are, since they only give an order."""
    if abs(seconds) < YEAR:
        return f"{seconds:.10g}"
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _sensitivity(idata: xr.DataTree, surface: Surface, rng: np.random.Generator) -> Check:
    """Power-scaling sensitivity of the forecast for a new run, at a few measured settings.

    The forecast includes run noise, since a shift matters only in proportion to the interval.
    """
    affordable = MATRIX_VALUES // len(surface.points.y) ** 2
    posterior = thin(idata["posterior"].to_dataset(), min(SENSITIVITY_DRAWS, affordable))[0]
    groups = {"posterior": posterior, "runs": idata["runs"].to_dataset()}
    size = posterior.sizes["chain"] * posterior.sizes["draw"]
    thinned = Surface(xr.DataTree.from_dict(groups), size)
    if thinned.size < shared.MIN_DRAWS:
        return shared.SENSITIVITY.not_applicable("Too few draws can be used to tell.")
    x = surface.points.x[evenly_spaced(len(surface.points.x), TYPICAL_SETTINGS)]
    mean, variance = thinned.moments(x)
    sd = np.sqrt(variance + thinned.params.noise[:, None] ** 2)
    log_times = rng.normal(mean, sd)[np.argsort(thinned.rows)]  # undoes the surface's shuffle
    return shared.prior_sensitivity(idata, by_chain(posterior, log_times, "point"))
