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
PARETO_LIMIT = 0.7
LEVELS = (0.5, 0.9)
FEWEST_DRAWS = 100  # below this, importance sampling has no tail to fit
UNMOVED = 0.15  # the Kolmogorov distance within which a posterior is still its prior


def pareto_k(trace: xr.DataTree) -> Check:
    if why := _cannot_reweight(trace, "log_likelihood"):
        return PARETO.not_applicable(why)
    with warnings.catch_warnings(action="ignore"):
        # The mean efficiency of every parameter would cost more than all the rest.
        loo = azs.loo(trace, pointwise=True, reff=1.0)
    high = loo.pareto_k.to_numpy() > PARETO_LIMIT
    score = f"On {high.size} of them, the score (elpd) is {loo.elpd:.1f} ± {loo.se:.1f}."
    return PARETO.judge(
        high.mean(),
        f"Single observations do not sway the fit. {score}",
        f"{high.sum()} observations each sway the fit (Pareto k above {PARETO_LIMIT}). {score}",
    )


def calibration(subject: str, pit: Floats, remedy: str, weight: Floats | None = None) -> Check:
    """`pit` is the chance that the model gives to a value below each observed one.

    The value is the larger gap between what the 50% and 90% intervals hold and should hold.
    The thresholds grow with the sampling error of that gap.
    """
    weight = np.ones_like(pit) if weight is None else weight
    error = 0.5 * np.sqrt((weight**2).sum()) / weight.sum()
    held = [np.average(np.abs(pit - 0.5) <= level / 2, weights=weight) for level in LEVELS]
    rule = Rule(
        f"calibration: {subject}", remedy, review=0.07 + 2.5 * error, fail=0.3 + 2.5 * error
    )
    found = f"The 50% and 90% intervals for {subject} hold {held[0]:.0%} and {held[1]:.0%} of cases"
    return rule.judge(
        np.abs(np.subtract(held, LEVELS)).max(),
        f"{found}.",
        f"{found}: the model has their spread wrong.",
    )


def prior_sensitivity(trace: xr.DataTree, forecasts: xr.DataArray) -> Check:
    """How far draws of typical forecasts shift when each prior in turn is raised to a power."""
    if why := _cannot_reweight(trace, "log_prior"):
        return SENSITIVITY.not_applicable(why)
    shifts = {}
    for name, density in trace["log_prior"].to_dataset().sel(draw=forecasts["draw"]).items():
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


def uninformed(trace: xr.DataTree, essential: Collection[str]) -> Check:
    """Counts the `essential` parameters whose posterior is still their prior."""
    if why := _cannot_reweight(trace, "prior"):
        return UNINFORMED.not_applicable(why)
    prior = scalars(trace["prior"].to_dataset())
    posterior = scalars(trace["posterior"].to_dataset()).sel(parameter=prior["parameter"])
    before, after = [
        draws.to_numpy().reshape(-1, prior.sizes["parameter"]) for draws in (prior, posterior)
    ]
    distance = ks_2samp(before, after, method="asymp").statistic
    unmoved = prior["parameter"].to_numpy()[distance < UNMOVED].tolist()
    missed = [name for name in unmoved if name in essential]
    check = UNINFORMED.judge(
        len(missed),
        "The data inform every parameter that forecasts lean on.",
        f"The data say next to nothing about {', '.join(missed)}. Forecasts use the prior there.",
    )
    if others := [name for name in unmoved if name not in missed]:
        variables = ", ".join(dict.fromkeys(name.partition("[")[0] for name in others))
        return replace(
            check,
            message=f"{check.message} {len(others)} lesser ones stay near their priors, "
            f"among {variables}.",
        )
    return check


def _cannot_reweight(trace: xr.DataTree, group: str) -> str:
    if group not in trace.children:
        return f"This kind of fit has no '{group}' draws."
    sizes = trace["posterior"].sizes
    return "There are too few draws to tell." * (sizes["chain"] * sizes["draw"] < FEWEST_DRAWS)
