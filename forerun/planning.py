"""Plans: the settings that meet a deadline at least cost, for any fit that forecasts time."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from forerun.data.errors import InputError, warn
from forerun.data.prices import CLUSTER_PRICE, Prices
from forerun.data.quantities import Duration, as_bytes
from forerun.data.tables import Source
from forerun.fit import Fit, Fits, Settings, as_table, open_fits
from forerun.inference.forecasts.times import Forecaster, TimePredictor
from forerun.inference.planning.candidates import Candidates, FitCandidates, Pool
from forerun.inference.planning.goal import Goal
from forerun.inference.planning.ranking import rank


def plan(
    fits: Fits,
    settings: Settings,
    *,
    price: float | None = None,
    prices: Source | None = None,
    increment: Duration = 0,
    startup: Duration = 0,
    deadline: Duration | None = None,
    confidence: float = 0.95,
    budget: float | None = None,
    memory: float | str | None = None,
    top: int = 10,
    level: float = 0.9,
    seed: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The `top` best plans (0 for all), best first, with their forecasts and costs.

    `fits` are fits or their files: one, a list, or a dict that names them. `settings` is a table
    of candidates, or a dict with the values to search. A task fit fills in the splits that are
    left open, and drops those that need more than `memory` for each slot.

    The best plan has the least expected time, among those whose expected cost is within any
    `budget`. With a `deadline` and prices it has the least expected cost, among those that are on
    time with probability `confidence`. If no plan qualifies, `meets` is False throughout and the
    nearest come first.

    `price`, or the table `prices`, is for one machine for an hour. Time is billed in multiples of
    `increment`. `startup` is the wait for the machines, which counts as time and is billed.
    Durations are seconds, or text such as "20m". The other options are those of `Fit.predict`.
    """
    goal = Goal.read(deadline, budget, confidence)
    priced = Prices.read(price, prices, increment, startup)
    limit = None if memory is None else as_bytes("memory", memory)
    members: dict[str, Candidates] = {}
    for name, fit in open_fits(fits).items():
        forecaster = forecaster_of(name, fit, seed, options)
        wanted = as_table(settings, (*forecaster.names, CLUSTER_PRICE))
        members[name] = FitCandidates.of(forecaster, wanted, priced, limit, name)
    candidates = Pool("fit", members) if len(members) > 1 else members[name]
    ranking = rank(candidates, goal, top, level)
    for caution in ranking.cautions:
        warn(caution)
    return ranking.plans


def forecaster_of(name: str, fit: Fit, seed: int | None, options: Mapping[str, Any]) -> Forecaster:
    predictor = fit._predictor(seed, options)
    if not isinstance(predictor, TimePredictor):
        raise InputError(f"{name}: a {fit.family} fit forecasts no time, so it cannot plan.")
    return predictor.forecaster
