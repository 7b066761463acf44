"""The checks of a credit fit: band sizes, skill, calibration, the bound and the priors."""

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.credit.reader import BANDS
from forerun.inference.checks import model as shared
from forerun.inference.checks.check import Check, Rule
from forerun.inference.credit.posterior import (
    as_latent,
    probability_draws,
    stored_answers,
    stored_basis,
)
from forerun.inference.fits.draws import by_chain

BAND_SIZE = Rule(
    "band sizes", "Move the cuts, or collect more rows.", review=20, higher_is_better=True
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
    quick = [
        _bound(idata),
        _band_sizes(band),
        _skill(band, held_out),
        *(calibration(name, band == i, held_out[:, i]) for i, name in enumerate(BANDS)),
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


def calibration(name: str, outcome: Floats, forecast: Floats) -> Check:
    """The largest gap between forecast and actual counts in any range of forecasts, per person."""
    order = np.argsort(forecast, kind="stable")
    gap = np.ptp(np.cumsum(np.append(0, (outcome - forecast)[order]))) / len(forecast)
    # If the forecasts are calibrated, the cumulative error is a random walk, whose range exceeds
    # 3 standard errors about one time in a hundred.
    threshold = 3 * np.sqrt((forecast * (1 - forecast)).sum()) / len(forecast)
    rule = Rule(f"calibration: {name} band", MISCALIBRATED, review=threshold, fail=threshold + 0.1)
    return rule.judge(
        gap,
        f"People fall in the {name} band about as often as their left-out forecasts say.",
        f"In some range of forecasts, the {name} band's count is off by {gap:.0%} of all people.",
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


def _band_sizes(band: Ints) -> Check:
    counts = np.bincount(band, minlength=len(BANDS))
    found = f"The smallest band, {BANDS[counts.argmin()]}, has {counts.min():,} people"
    return BAND_SIZE.judge(
        int(counts.min()), f"{found}.", f"{found}: too few to learn what sets it apart."
    )


def _skill(band: Ints, held_out: Floats) -> Check:
    """By how many standard errors the leave-one-out log loss beats that of the base rates."""
    loss = -np.log(held_out[np.arange(len(band)), band])
    baseline = -np.log(np.bincount(band)[band] / (len(band) + len(BANDS) - 1))
    found = f"The left-out log loss is {loss.mean():.3f}, and {baseline.mean():.3f} without answers"
    return SKILL.judge(
        np.mean(baseline - loss) / np.std(baseline - loss) * np.sqrt(len(band)),
        f"{found}.",
        f"{found}: they tell little or nothing about the band.",
    )


def _typical_forecasts(idata: xr.DataTree) -> xr.DataArray:
    """Draws of `p_low` for people spread over the middle of the forecasts."""
    _, basis = stored_basis(idata, stored_answers(idata))
    posterior = idata["posterior"].to_dataset()
    ranked = np.argsort(idata["survey"]["held_out"].to_numpy()[:, 0])
    people = ranked[(len(ranked) * np.linspace(0.2, 0.8, TYPICAL_PEOPLE)).astype(int)]
    draws = np.concatenate(list(probability_draws(basis, as_latent(posterior), basis.x[people])))
    return by_chain(posterior, draws[..., 0].T, "person")
