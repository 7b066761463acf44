"""The checks that belong to credit fits."""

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
from forerun.inference.fits.trees import by_chain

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


def credit_checks(trace: xr.DataTree, thorough: bool) -> list[Check]:
    band, held_out = trace["survey"]["band"].to_numpy(), trace["survey"]["held_out"].to_numpy()
    quick = [
        _bound(trace),
        _band_sizes(band),
        _skill(band, held_out),
        *(calibration(name, band == i, held_out[:, i]) for i, name in enumerate(BANDS)),
    ]
    if not thorough:
        return quick
    if "variational" in trace.children:
        why = "A variational fit chooses its kernel's settings, and has no posterior for them."
        unchecked = [rule.not_applicable(why) for rule in (shared.SENSITIVITY, shared.UNINFORMED)]
        return [*quick, shared.pareto_k(trace), *unchecked]
    return [
        *quick,
        shared.pareto_k(trace),
        shared.prior_sensitivity(trace, _typical_forecasts(trace)),
        shared.uninformed(trace, {"amplitude"}),
    ]


def calibration(name: str, happened: Floats, chance: Floats) -> Check:
    """The largest gap between forecast and actual counts in any range of forecasts, per person."""
    order = np.argsort(chance, kind="stable")
    gap = np.ptp(np.cumsum(np.append(0, (happened - chance)[order]))) / len(chance)
    # By luck alone, the range of that walk passes 3 standard errors about one time in a hundred.
    luck = 3 * np.sqrt((chance * (1 - chance)).sum()) / len(chance)
    return Rule(f"calibration: {name} band", MISCALIBRATED, review=luck, fail=luck + 0.1).judge(
        gap,
        f"People fall in the {name} band about as often as their left-out forecasts say.",
        f"In some range of forecasts, the {name} band's count is off by {gap:.0%} of all people.",
    )


def _bound(trace: xr.DataTree) -> Check:
    if "variational" not in trace.children:
        return BOUND.not_applicable("This fit was sampled.")
    bound = trace["variational"]["bound"].to_numpy()
    return BOUND.judge(
        np.ptp(bound[-2:]) / len(trace["survey"]["band"]),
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
    """How many standard errors the left-out log loss lies below that of the bands' shares."""
    loss = -np.log(held_out[np.arange(len(band)), band])
    blind = -np.log(np.bincount(band)[band] / (len(band) + len(BANDS) - 1))
    found = f"The left-out log loss is {loss.mean():.3f}, and {blind.mean():.3f} without answers"
    return SKILL.judge(
        np.mean(blind - loss) / np.std(blind - loss) * np.sqrt(len(band)),
        f"{found}.",
        f"{found}: they tell little or nothing about the band.",
    )


def _typical_forecasts(trace: xr.DataTree) -> xr.DataArray:
    """Draws of `p_low` for people spread over the middle of the forecasts."""
    _, basis = stored_basis(trace, stored_answers(trace))
    posterior = trace["posterior"].to_dataset()
    ranked = np.argsort(trace["survey"]["held_out"].to_numpy()[:, 0])
    people = ranked[(len(ranked) * np.linspace(0.2, 0.8, TYPICAL_PEOPLE)).astype(int)]
    draws = np.concatenate(list(probability_draws(basis, as_latent(posterior), basis.x[people])))
    return by_chain(posterior, draws[..., 0].T, "person")
