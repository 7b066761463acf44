"""The checks of a fit of the thesis's model: do its assumptions and approximations hold?"""

import numpy as np
import xarray as xr
from scipy.special import chdtri, ndtr

from forerun.inference.baselines.thesis.posterior import ThesisPosterior
from forerun.inference.checks.check import Check, Rule
from forerun.models.thesis import terms

DRAWS = 200
FIT_DEFAULT = "Fit the default model, without --method and --likelihood."
FIT_JOINTLY = "Fit with --method joint, which carries this uncertainty into the forecasts."
RUNS = Rule("runs agree", FIT_DEFAULT, review=1)
NEGATIVE = Rule("negative times", FIT_DEFAULT, review=0.05)
KNOT = Rule("fixed knot", FIT_JOINTLY, review=0.1)
LABELS = Rule("fixed labelling", FIT_JOINTLY, review=0.02)
SIGNIFICANCE_LEVEL = 0.001  # for each part


def thesis_checks(idata: xr.DataTree, seed: int) -> list[Check]:
    posterior = ThesisPosterior(idata, seed)
    return [_runs_agree(posterior), _negative_times(posterior), *_conditioning_checks(idata)]


def _runs_agree(posterior: ThesisPosterior) -> Check:
    """The runs' squared standardised errors, over the χ² test's critical value."""
    excess = {}
    for part in terms.PARTS:
        cells, sigma = posterior.cells(part), posterior.sigma[part].mean()
        fitted = posterior.at_cells(part, DRAWS).mean(axis=0)
        if len(cells) and sigma > 1e-9 * abs(fitted).max():
            squares = cells["count"] @ ((cells["rate"] - fitted) / sigma) ** 2
            excess[part] = float(squares / chdtri(len(cells), SIGNIFICANCE_LEVEL))
    if not excess:
        return RUNS.not_applicable("The trace's rates do not vary.")
    worst = max(excess, key=excess.__getitem__)
    return RUNS.judge(
        excess[worst],
        "Runs lie as close to the regressions as their events' noise would put them.",
        f"The runs' {_words(worst)} rates lie further from the regression than their events' "
        "noise explains. Forecasts will miss by more than their intervals allow.",
    )


def _negative_times(posterior: ThesisPosterior) -> Check:
    shares = {}
    for part in terms.PARTS:
        count = posterior.cells(part)["count"]
        if len(count):
            sigma = np.maximum(posterior.sigma[part][:DRAWS, None], 1e-100)
            below = ndtr(-posterior.at_cells(part, DRAWS) / sigma).mean(axis=0)
            shares[part] = float(np.average(below, weights=count))
    worst = max(shares, key=shares.__getitem__)
    return NEGATIVE.judge(
        shares[worst],
        "Normal errors seldom give an event a negative time.",
        f"Normal errors give {shares[worst]:.0%} of {_words(worst)} events a negative time, "
        "so they describe those events badly.",
    )


def _conditioning_checks(idata: xr.DataTree) -> list[Check]:
    locality = idata["locality"]
    if "label" not in locality:
        return [rule.not_applicable("This fit averages over it.") for rule in (KNOT, LABELS)]
    elsewhere = 1 - float(idata["constant_data"]["knot_probability"].max())
    wrong = float(abs(locality["label"] - locality["p_local"]).mean())
    return [
        KNOT.judge(
            elsewhere,
            "The data leave little doubt about the knot.",
            f"There is a {elsewhere:.0%} chance that the knot is not where this fit fixes it.",
        ),
        LABELS.judge(
            wrong,
            "There is little doubt about which reads were local.",
            f"About {wrong:.0%} of reads are expected to have the wrong locality in this fit.",
        ),
    ]


def _words(part: str) -> str:
    return part.replace("_", " ")
