"""The strategies, by name."""

from collections.abc import Mapping

import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.inference.learning.random_choice import RandomChoice
from forerun.inference.learning.strategy import Strategy

NAMES = ("bayesian", "random")
NEEDS_RESOURCES = frozenset({"nimo"})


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
    if name not in NAMES:
        raise InputError(f"strategy: found {name!r}, expected {' or '.join(NAMES)}")
    if options:
        raise InputError(f"the strategy {name} has no options")
    from forerun.inference.learning.bayesian import Bayesian

    model = Bayesian(candidates, seed, goal, price, deadline, volume)
    return model if name == "bayesian" else RandomChoice(len(candidates), seed, model)
