"""Does the model describe the data, and do the data or the priors decide the answer?"""

import warnings
from collections.abc import Collection
from dataclasses import replace

import arviz_stats as azs
import numpy as np
import xarray as xr
from scipy.stats import ks_2samp

from forerun.data.arrays import Floats
from forerun.inference.checks.check import Check, Rule
from forerun.inference.sampling.convergence import scalars

PARETO = Rule(
    "PSIS-LOO",
    "Look for mistakes among the most extreme observations, or measure more.",
    review=0.01,
    fail=0.2,
)
SENSITIVITY = Rule(
    "prior sensitivity",
    "Measure more, or make sure that this prior says what you believe (see priors=).",
    review=0.1,
)
UNINFORMED = Rule("uninformed parameters", "Measure a wider range of settings.", review=0)
LEVELS = (0.5, 0.9)
MIN_DRAWS = 100  # below this, importance sampling has no tail to fit
MIN_PRIOR_DISTANCE = 0.15  # within this Kolmogorov distance, a posterior is still its prior


def pareto_k(idata: xr.DataTree) -> Check:
    """The share of observations that are too influential for PSIS-LOO to leave out."""
    if why := why_not_applicable(idata, "log_likelihood"):
        return PARETO.not_applicable(why)
    with warnings.catch_warnings(action="ignore"):
        # Without `reff`, ArviZ computes every parameter's effective draws, which is slow.
        loo = azs.loo(idata, pointwise=True, reff=1.0)
    high = loo.pareto_k.to_numpy() > loo.good_k
    score = f"On {high.size} of them, the score (elpd) is {loo.elpd:.1f} ± {loo.se:.1f}."
    return PARETO.judge(
        high.mean(),
        f"No single observation has a large influence on the fit. {score}",
        f"{high.sum()} observations each have a large influence on the fit "
        f"(Pareto k above {loo.good_k:.2g}). {score}",
    )


def calibration(subject: str, pit: Floats, remedy: str, weight: Floats | None = None) -> Check:
    """Whether the 50% and 90% predictive intervals cover as much as they should.

    `pit` is the probability integral transform: the model's probability of a value below each
    observed one. The check's value is the larger of the two gaps between actual and nominal
    coverage, and its thresholds grow with the sampling error of that gap.
    """
    weight = np.ones_like(pit) if weight is None else weight
    error = 0.5 * np.sqrt((weight**2).sum()) / weight.sum()
    coverage = [np.average(np.abs(pit - 0.5) <= level / 2, weights=weight) for level in LEVELS]
    rule = Rule(
        f"calibration: {subject}", remedy, review=0.07 + 2.5 * error, fail=0.3 + 2.5 * error
    )
    at_50, at_90 = coverage
    found = f"The 50% and 90% intervals for {subject} hold {at_50:.0%} and {at_90:.0%} of cases"
    return rule.judge(
        np.abs(np.subtract(coverage, LEVELS)).max(),
        f"{found}.",
        f"{found}: the model has their spread wrong.",
    )


def prior_sensitivity(idata: xr.DataTree, forecasts: xr.DataArray) -> Check:
    """Power-scaling: how far typical forecasts shift as each prior in turn is raised to a power."""
    if why := why_not_applicable(idata, "log_prior"):
        return SENSITIVITY.not_applicable(why)
    shifts = {}
    for name, density in idata["log_prior"].to_dataset().sel(draw=forecasts["draw"]).items():
        if not np.ptp(density.to_numpy(), axis=(0, 1)).any():
            shifts[name] = 0.0  # a power of a uniform prior is the same prior
            continue
        tree = xr.DataTree.from_dict(
            {"posterior": forecasts.to_dataset(name="forecast"), "log_prior": density.to_dataset()}
        )
        with warnings.catch_warnings(action="ignore"):
            shifts[name] = float(azs.psense(tree, group="prior")["forecast"].max())
    name = max(shifts, key=lambda name: shifts[name])
    return SENSITIVITY.judge(
        shifts[name],
        "Stronger or weaker priors would hardly change a typical forecast.",
        f"A typical forecast depends on the prior for '{name}': "
        "the data are too few, or disagree with it.",
    )


def uninformed(idata: xr.DataTree, essential: Collection[str]) -> Check:
    """Counts the `essential` parameters whose posterior is still their prior."""
    if why := why_not_applicable(idata, "prior"):
        return UNINFORMED.not_applicable(why)
    prior = scalars(idata["prior"].to_dataset())
    posterior = scalars(idata["posterior"].to_dataset()).sel(parameter=prior["parameter"])
    before, after = [
        draws.to_numpy().reshape(-1, prior.sizes["parameter"]) for draws in (prior, posterior)
    ]
    distance = ks_2samp(before, after, method="asymp").statistic
    near_prior = prior["parameter"].to_numpy()[distance < MIN_PRIOR_DISTANCE].tolist()
    missed = [name for name in near_prior if name in essential]
    check = UNINFORMED.judge(
        len(missed),
        "The data inform every parameter that forecasts depend on.",
        f"The data say next to nothing about {', '.join(missed)}. Forecasts use the prior there.",
    )
    if others := [name for name in near_prior if name not in missed]:
        variables = ", ".join(dict.fromkeys(name.partition("[")[0] for name in others))
        return replace(
            check,
            message=f"{check.message} {len(others)} less important ones stay near their priors, "
            f"among {variables}.",
        )
    return check


def why_not_applicable(idata: xr.DataTree, group: str) -> str:
    """Why a check that needs this group cannot run, or "" if it can."""
    if group not in idata.children:
        return f"This kind of fit has no '{group}' draws."
    sizes = idata["posterior"].sizes
    if sizes["chain"] * sizes["draw"] < MIN_DRAWS:
        return "There are too few draws to tell."
    return ""
