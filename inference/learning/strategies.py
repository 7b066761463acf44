"""The strategies, by name."""

from collections.abc import Mapping

import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, warn
from forerun.data.tables.names import quoted
from forerun.inference.learning.choices import one_of
from forerun.inference.learning.nimo.options import read_options
from forerun.inference.learning.nimo.passive import Regressions
from forerun.inference.learning.nimo.replay import Nimo
from forerun.inference.learning.random_choice import RandomChoice
from forerun.inference.learning.strategy import Strategy
from forerun.inference.runs.suggest import GOALS

NAMES = ("bayesian", "nimo", "random")
NEEDS_RESOURCES = frozenset({"nimo"})  # those whose `History` should carry the occupancies


def make_strategy(
    name: str,
    candidates: pd.DataFrame,
    seed: int,
    *,
    goal: str,
    price: Floats | None,
    deadline: float | None,
    volume: str | None,
    options: Mapping[str, str],
) -> Strategy:
    """`price` is each candidate's for an hour, and `options` are as the user typed them."""
    # Callers look the name up in NEEDS_RESOURCES, so no other spelling of it will do.
    if name not in NAMES:
        raise InputError(f"strategy: found {quoted(name)}, expected one of {', '.join(NAMES)}")
    goal = one_of(f"goal of the strategy {name}", goal, ["accuracy"] if name == "nimo" else GOALS)
    if goal == "cost" and price is None:
        raise InputError("the goal 'cost' needs prices; without them, choose accuracy or time")
    if name == "nimo":
        if deadline is not None:
            warn("The strategy nimo runs its design whatever the deadline.")
        return Nimo(candidates, seed, volume, read_options(options, list(map(str, candidates))))
    if name == "random":
        return RandomChoice(len(candidates), seed, _model(candidates, seed, volume, options))
    for option in options:
        raise InputError(
            f"found the option {quoted(option)}, but the strategy bayesian has none; "
            "nimo and random have options"
        )
    from forerun.inference.learning.bayesian import Bayesian  # loads PyMC

    return Bayesian(candidates, seed, goal, price, deadline, volume)


def _model(
    candidates: pd.DataFrame, seed: int, volume: str | None, options: Mapping[str, str]
) -> Strategy:
    """What learns from random runs."""
    chosen = {one_of("option of random", name, ["model"]): word for name, word in options.items()}
    if one_of("model", chosen.get("model", "bayesian"), ["bayesian", "regression"]) == "regression":
        return Regressions(candidates, volume)
    from forerun.inference.learning.bayesian import Bayesian

    return Bayesian(candidates, seed, volume=volume)
