"""Did the sampler explore the whole posterior?"""

import warnings

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr

from forerun.inference.checks.check import Check, Rule
from forerun.inference.sampling.convergence import convergence, scalars

LONGER = "Fit again with more --draws and --tune."
R_HAT = Rule("R-hat", LONGER, review=1.01, fail=1.05)
BULK = Rule("bulk effective draws", LONGER, review=400, fail=100, higher_is_better=True)
TAIL = Rule("tail effective draws", LONGER, review=400, fail=100, higher_is_better=True)
ERROR = Rule("Monte Carlo error", LONGER, review=0.05, fail=0.1)
TIGHTER = "Fit again with more --tune. If that does not help, narrow the priors."
DIVERGENCES = Rule("divergences", TIGHTER, review=0, fail=0.01)
ENERGY = Rule("energy", TIGHTER, review=0.3, fail=0.1, higher_is_better=True)
DEPTH = Rule("tree depth", TIGHTER, review=0.01)
STUCK = Rule("stuck chains", "Fit again with more --tune and another --seed.", review=0, fail=0)
RULES = (R_HAT, BULK, TAIL, ERROR, DIVERGENCES, ENERGY, DEPTH, STUCK)
MIN_MOVE_SHARE = 0.1  # of a chain's steps


def sampler_checks(idata: xr.DataTree, table: pd.DataFrame | None = None) -> list[Check]:
    """A check for each of `RULES`. `table` is the posterior's `convergence`, if it is at hand."""
    if "sample_stats" not in idata.children:
        return [rule.not_applicable("This fit was not made by running chains.") for rule in RULES]
    posterior, stats = idata["posterior"].to_dataset(), idata["sample_stats"].to_dataset()
    if table is None:
        table = convergence(posterior)
    table = table.query("not certain")
    # The tails of a discrete variable are single values, which have no effective draws.
    continuous = table.query("not discrete")
    return [
        _worst(
            R_HAT,
            table["r_hat"],
            "The independent chains agree with each other.",
            "The chains disagree about {}, so another seed could give another answer.",
        ),
        _worst(
            BULK,
            table["ess_bulk"],
            "There are enough independent draws to trust the central estimates.",
            "There are too few independent draws of {} to trust its central estimate.",
        ),
        _worst(
            TAIL,
            continuous["ess_tail"],
            "There are enough independent draws to trust the ends of intervals.",
            "There are too few independent draws of {} to trust the ends of its interval.",
        ),
        _worst(
            ERROR,
            table["mcse"],
            "Sampling noise is a small share of each parameter's uncertainty.",
            "Sampling noise is a noticeable share of the uncertainty about {}.",
        ),
        *_nuts_checks(stats),
        _stuck(posterior),
    ]


def _worst(rule: Rule, values: "pd.Series[float]", good: str, bad: str) -> Check:
    ranked = values.sort_values(ascending=rule.higher_is_better, na_position="first")
    return rule.judge(ranked.iloc[0], good, bad.format(ranked.index[0]))


def _nuts_checks(stats: xr.Dataset) -> list[Check]:
    if not {"diverging", "energy", "reached_max_treedepth"} <= set(stats):
        why = "The draws do not carry the statistics of a NUTS sampler."
        return [rule.not_applicable(why) for rule in (DIVERGENCES, ENERGY, DEPTH)]
    diverging, deep = stats["diverging"].to_numpy(), stats["reached_max_treedepth"].to_numpy()
    with warnings.catch_warnings(action="ignore"):
        bfmi = np.min(azs.bfmi(stats["energy"]).to_numpy())
    return [
        DIVERGENCES.judge(
            diverging.mean(),
            "No trajectory of the sampler diverged.",
            f"The sampler diverged in {diverging.sum()} of {diverging.size} draws, "
            "so it may have missed part of the posterior.",
        ),
        ENERGY.judge(
            bfmi,
            "Each chain moved freely between likely and unlikely values.",
            "A chain was slow to reach unlikely values, so intervals may be too narrow.",
        ),
        DEPTH.judge(
            deep.mean(),
            "The sampler had all the steps that it needed.",
            f"The sampler ran out of steps in {deep.sum()} of {deep.size} draws, which slows it.",
        ),
    ]


def _stuck(posterior: xr.Dataset) -> Check:
    if posterior.sizes["draw"] < 2:
        return STUCK.not_applicable("A single draw cannot show movement.")
    draws = scalars(posterior)
    moves = np.diff(draws.to_numpy()[..., ~draws["discrete"].to_numpy()], axis=1) != 0
    # Variables drawn after sampling move even in a stuck chain, so go by the one that moves least.
    stuck = np.flatnonzero(moves.mean(axis=1).min(axis=1) < MIN_MOVE_SHARE)
    return STUCK.judge(
        len(stuck),
        "Every chain moved.",
        f"Chain {', '.join(map(str, stuck))} hardly moved from where it started.",
    )
