"""The checks of a credit fit: class sizes, skill, calibration, the bound and the priors."""

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.credit.classes import Classes
from forerun.inference.checks import model as shared
from forerun.inference.checks.check import Check, Rule
from forerun.inference.credit.posterior import (
    probability_draws,
    stored_answers,
    stored_classes,
    stored_latent,
    stored_training,
)
from forerun.inference.fits.draws import by_chain

BAND_SIZE = Rule(
    "band sizes",
    "Move the cuts, merge classes, or collect more rows.",
    review=20,
    higher_is_better=True,
)
SKILL = Rule(
    "skill",
    "Check the outcome column, or ask questions that bear on it.",
    review=2,
    higher_is_better=True,
)
BOUND = Rule("variational bound", "Fit with --method nuts.", review=1e-3)
MISCALIBRATED = "Fit with --method nuts and wider priors, and look for copied rows."
TYPICAL_PEOPLE = 5


def credit_checks(idata: xr.DataTree, thorough: bool) -> list[Check]:
    band, held_out = idata["survey"]["band"].to_numpy(), idata["survey"]["held_out"].to_numpy()
    classes = stored_classes(idata)
    # With two classes, the second's calibration is the first's over again.
    checked = range(len(classes)) if len(classes) > 2 else [classes.adverse]
    quick = [
        _bound(idata),
        _band_sizes(band, classes),
        _skill(band, held_out, classes),
        *(calibration(classes, k, band == k, held_out[:, k]) for k in checked),
    ]
    if not thorough:
        return quick
    if "variational" in idata.children:
        reason = "A variational fit chooses its kernel's settings, and has no posterior for them."
        unchecked = [
            rule.not_applicable(reason) for rule in (shared.SENSITIVITY, shared.UNINFORMED)
        ]
        return [*quick, shared.pareto_k(idata), *unchecked]
    return [
        *quick,
        shared.pareto_k(idata),
        shared.prior_sensitivity(idata, _typical_forecasts(idata)),
        shared.uninformed(idata, {"amplitude"}),
    ]


def calibration(classes: Classes, position: int, outcome: Floats, forecast: Floats) -> Check:
    """The largest gap between forecast and actual counts in any range of forecasts, per person."""
    order = np.argsort(forecast, kind="stable")
    gap = np.ptp(np.cumsum(np.append(0, (outcome - forecast)[order]))) / len(forecast)
    # If the forecasts are calibrated, the cumulative error is a random walk, whose range exceeds
    # 3 standard errors about one time in a hundred.
    threshold = 3 * np.sqrt((forecast * (1 - forecast)).sum()) / len(forecast)
    phrase = classes.phrase(position)
    name = f"calibration: {phrase.removeprefix('the ')}"
    rule = Rule(name, MISCALIBRATED, review=threshold, fail=threshold + 0.1)
    return rule.judge(
        gap,
        f"People fall in {phrase} about as often as their left-out forecasts say.",
        f"In some range of forecasts, the count of {phrase} is off by {gap:.0%} of all people.",
    )


def _bound(idata: xr.DataTree) -> Check:
    if "variational" not in idata.children:
        return BOUND.not_applicable("This fit was sampled.")
    bound = idata["variational"]["bound"].to_numpy()
    return BOUND.judge(
        np.ptp(bound[-2:]) / len(idata["survey"]["band"]),
        "The approximation settled before its steps ran out.",
        "The approximation was still changing when its steps ran out.",
    )


def _band_sizes(band: Ints, classes: Classes) -> Check:
    counts = np.bincount(band, minlength=len(classes))
    smallest = classes.word(int(counts.argmin()))
    found = f"The smallest {classes.noun}, {smallest}, has {counts.min():,} people"
    return BAND_SIZE.judge(
        int(counts.min()), f"{found}.", f"{found}: too few to learn what sets it apart."
    )


def _skill(band: Ints, held_out: Floats, classes: Classes) -> Check:
    """By how many standard errors the leave-one-out log loss beats that of the base rates."""
    loss = -np.log(held_out[np.arange(len(band)), band])
    baseline = -np.log(np.bincount(band)[band] / len(band))
    found = f"The left-out log loss is {loss.mean():.3f}, and {baseline.mean():.3f} without answers"
    return SKILL.judge(
        np.mean(baseline - loss) / np.std(baseline - loss) * np.sqrt(len(band)),
        f"{found}.",
        f"{found}: they tell little or nothing about the {classes.noun}.",
    )


def _typical_forecasts(idata: xr.DataTree) -> xr.DataArray:
    """Draws of the adverse class's probability, for people spread over the middle of the risks."""
    _, basis, _, classes = stored_training(idata, stored_answers(idata))
    ranked = np.argsort(idata["survey"]["held_out"].to_numpy()[:, classes.adverse])
    people = ranked[(len(ranked) * np.linspace(0.2, 0.8, TYPICAL_PEOPLE)).astype(int)]
    parts = probability_draws(basis, stored_latent(idata, basis), basis.x[people])
    risk = np.concatenate(list(parts))[..., classes.adverse]
    return by_chain(idata["posterior"].to_dataset(), risk.T, "person")
