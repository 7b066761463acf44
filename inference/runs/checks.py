"""The checks of a fit of runs: forecast error, calibration, outliers, drift and so on."""

from datetime import UTC, datetime

import numpy as np
import xarray as xr

from forerun.data.errors import counted
from forerun.inference.checks import model as shared
from forerun.inference.checks.check import Check, Rule
from forerun.inference.fits.draws import by_chain, thin
from forerun.inference.runs.largest import LARGEST, LargestRuns, describe_run
from forerun.inference.runs.predictive import Predictive
from forerun.inference.runs.stored import stored_runs
from forerun.inference.runs.surface import Surface
from forerun.inference.runs.validation import (
    DatedRuns,
    evenly_spaced,
    has_history,
    settings_left_out,
)
from forerun.inference.seeds import stream
from forerun.models.runs.observations import MEMORY, log_outcome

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
OUTLIER_ALPHA = 0.02  # the chance of flagging any run in a table that has no outlier
MINOR_SHARE = 0.1  # a resource below this share of every run is not checked
EXACT = 0.003  # an error in log time that is below the least noise that the model allows
UNSEEN_DRAWS = 8
MAX_NAMED = 3  # outliers in the message
SENSITIVITY_DRAWS, TYPICAL_SETTINGS = 4_000, 5
MATRIX_VALUES = 6_000_000  # over all the draws, each of which has a point × point matrix
YEAR = 365 * 86_400


def run_checks(idata: xr.DataTree, seed: int, thorough: bool) -> list[Check]:
    surface = Surface(idata, sampled_only=True)
    if is_minor(surface):
        why = f"This resource takes under {MINOR_SHARE:.0%} of every run, so it hardly matters."
        return [rule.not_applicable(why) for rule in (ACCURACY, OUTLIERS, LARGEST, DRIFT)]
    left_out = settings_left_out(surface)
    quick = [
        _accuracy(surface, left_out),
        _calibration(surface, left_out, stream(seed, "timeouts")),
        _outliers(idata, surface, left_out),
        LargestRuns(idata, surface).check(),
        drift(idata),
    ]
    return [*quick, _sensitivity(idata, surface, stream(seed, "new runs"))] if thorough else quick


def is_minor(surface: Surface) -> bool:
    runs = surface.runs
    if surface.resource == MEMORY:
        return False
    return bool((runs.times()[surface.resource] < MINOR_SHARE * runs.results["seconds"]).all())


def _accuracy(surface: Surface, left_out: Predictive) -> Check:
    points, finished = surface.points, ~surface.points.censored
    if finished.sum() < MIN_SETTINGS:
        return ACCURACY.not_applicable(
            f"Runs finished at {counted(int(finished.sum()), 'distinct setting')}, and it takes "
            f"{MIN_SETTINGS} to measure the error. Go by the width of the intervals."
        )
    error = np.abs(left_out.centre - points.y)[finished]
    # No forecast could remove this much, so a noisy job is not blamed on the model.
    noise = np.sqrt(2 / np.pi * np.median(left_out.moments.noise[:, finished]))
    typical = float(np.median(error))
    found = f"A setting that is left out is typically forecast {np.expm1(typical):.0%} off"
    return ACCURACY.judge(
        max(0.0, np.expm1(typical - noise)),
        f"{found}.",
        f"{found}: these runs are too few to learn how the settings matter.",
    )


def _calibration(surface: Surface, left_out: Predictive, rng: np.random.Generator) -> Check:
    points = surface.points
    pit = left_out.cdf(points.y)
    rule = Rule("calibration: left-out settings", MISCALIBRATED, review=0.07)
    if len(pit) < MIN_SETTINGS:
        return rule.not_applicable(f"It takes {MIN_SETTINGS} distinct settings to tell.")
    if np.quantile(np.abs(left_out.centre - points.y), 0.75) < EXACT:
        return rule.not_applicable("The runs lie on the curve almost exactly.")
    # Randomised PIT: a timeout's value is uniform between that of its limit and 1.
    pit += points.censored * (1 - pit) * rng.random(len(pit))
    return shared.calibration("left-out settings", pit, MISCALIBRATED)


def _outliers(idata: xr.DataTree, surface: Surface, left_out: Predictive) -> Check:
    """Two-sided leave-one-out p-values for the points, with a Bonferroni correction.

    The runs of a long table that the sampler did not see are simply forecast.
    """
    runs, points = surface.runs, surface.points
    point, row = np.unique(points.of_run, return_index=True)
    row, y, expected, cdf = row[point >= 0], points.y, left_out.centre, left_out.cdf(points.y)
    unseen = np.flatnonzero((points.of_run < 0) & ~runs.results["timed_out"])
    if len(unseen):
        few = Surface(idata, UNSEEN_DRAWS, sampled_only=True)
        moments = few.moments(surface.space.encode(runs.settings.iloc[unseen]))
        forecast, more = (
            Predictive.of(moments, left_out.nu),
            log_outcome(runs, few.resource)[unseen],
        )
        row, y = np.append(row, unseen), np.append(y, more)
        expected, cdf = np.append(expected, forecast.centre), np.append(cdf, forecast.cdf(more))
    # A timeout can only be too long.
    cdf = np.where(runs.results["timed_out"].to_numpy()[row], np.maximum(cdf, 0.5), cdf)
    p_value = 1 - 2 * np.abs(cdf - 0.5)
    outliers = np.argsort(p_value, kind="stable")[: (p_value < OUTLIER_ALPHA / len(y)).sum()]
    named = [describe_run(surface, row[i], y[i], expected[i]) for i in outliers[:MAX_NAMED]]
    return OUTLIERS.judge(
        len(outliers),
        "No run is further from what the others suggest than chance allows.",
        f"The other runs cannot explain {counted(len(outliers), 'run')}: {'; '.join(named)}. "
        "Forecasts give such a run little weight.",
    )


def drift(idata: xr.DataTree) -> Check:
    runs, _, resource = stored_runs(idata)
    if not has_history(runs):
        return DRIFT.not_applicable("It takes a date column, with three runs before the last date.")
    shift = DatedRuns(idata).shift()
    change = np.expm1(shift.size)
    more, less = ("more memory", "less memory") if resource == MEMORY else ("longer", "less time")
    return DRIFT.judge(
        np.expm1(shift.lower_bound),
        "At the same settings, later runs are like earlier ones, as far as these can tell.",
        f"The job has drifted: from about {_day(shift.date)} on, runs took {abs(change):.0%} "
        f"{more if change > 0 else less} than earlier ones at the same settings. "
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
    affordable = MATRIX_VALUES // int(np.bincount(surface.points.program).max()) ** 2
    posterior = thin(idata["posterior"].to_dataset(), min(SENSITIVITY_DRAWS, affordable))[0]
    groups = {"posterior": posterior, "runs": idata["runs"].to_dataset()}
    size = posterior.sizes["chain"] * posterior.sizes["draw"]
    if size < shared.MIN_DRAWS:
        return shared.SENSITIVITY.not_applicable("Too few draws can be used to tell.")
    thinned = Surface(xr.DataTree.from_dict(groups), size)
    x = surface.points.x[evenly_spaced(len(surface.points.x), TYPICAL_SETTINGS)]
    forecast = Predictive.of(thinned.moments(x), surface.constants.noise_nu)
    log_times = forecast.replicate(rng)[
        np.argsort(thinned.draw_indices)
    ]  # undoes the surface's shuffle
    return shared.prior_sensitivity(idata, by_chain(posterior, log_times, "point"))
