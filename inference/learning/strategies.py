"""The strategies, by name."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, quoted, warn
from forerun.inference.baselines.nimo.algorithm import Nimo
from forerun.inference.baselines.nimo.options import read_options
from forerun.inference.baselines.nimo.regression import Regressions
from forerun.inference.learning.strategy import History, NextRun, Strategy, one_of
from forerun.inference.runs.suggest import GOALS
from forerun.inference.seeds import stream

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
    if options:
        raise InputError(
            f"found the option {quoted(next(iter(options)))}, but the strategy bayesian has none; "
            "nimo and random have options"
        )
    from forerun.inference.learning.bayesian import Bayesian  # loads PyMC

    return Bayesian(candidates, seed, goal, price, deadline, volume)


def _model(
    candidates: pd.DataFrame, seed: int, volume: str | None, options: Mapping[str, str]
) -> Strategy:
    """The model that forecasts from randomly chosen runs."""
    chosen = {one_of("option of random", name, ["model"]): word for name, word in options.items()}
    if one_of("model", chosen.get("model", "bayesian"), ["bayesian", "regression"]) == "regression":
        return Regressions(candidates, volume)
    from forerun.inference.learning.bayesian import Bayesian

    return Bayesian(candidates, seed, volume=volume)


@dataclass(frozen=True)
class RandomChoice:
    """Implements `Strategy`. It runs each candidate once, and `model` forecasts from the runs."""

    count: int
    seed: int
    model: Strategy

    def next(self, history: History) -> NextRun:
        order = stream(self.seed, "random choice").permutation(self.count)
        left = order[~np.isin(order, history.candidate)]
        return NextRun(
            int(left[0]) if len(left) else None, self.model.next(history).error, "random"
        )

    def forecast(self, history: History) -> Floats | None:
        return self.model.forecast(history)
