"""Plans: the settings that meet a deadline at least cost, for any fit that forecasts time."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from forerun.data.arguments import checks_arguments
from forerun.data.errors import warn
from forerun.data.files import Location, check_writable, rereadable
from forerun.data.prices import CLUSTER_PRICE, Prices
from forerun.data.quantities import Duration, as_bytes
from forerun.data.settings import Settings, as_table
from forerun.data.tables import Source
from forerun.inference.checks.check import Diagnosis
from forerun.inference.planning.candidates import Candidates, FitCandidates, Pool
from forerun.inference.planning.goal import Goal
from forerun.inference.planning.interruptible import InterruptibleCandidates
from forerun.inference.planning.markets import read_market
from forerun.inference.planning.ranking import compare_markets, rank
from forerun.records import Fits, forecaster_of, input_files, named_fits, open_record


@checks_arguments
def plan(
    fits: Fits,
    settings: Settings,
    *,
    price: float | None = None,
    prices: Source | None = None,
    increment: Duration = 0,
    minimum: Duration = 0,
    startup: Duration = 0,
    deadline: Duration | None = None,
    confidence: float = 0.95,
    budget: float | None = None,
    memory: float | str | None = None,
    discount: float | None = None,
    interruption_rate: float | None = None,
    price_history: Source | None = None,
    bid: float | None = None,
    report: Location | None = None,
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
    `increment`, and for at least `minimum`. `startup` is the wait for the machines, which counts as
    time and is billed. Durations are seconds, or text such as "20m".

    Interruptible machines join the search with a `discount` (0.7 for 70% off) and each machine's
    `interruption_rate` an hour, or with a `price_history`, a `bid` and that rate. The column
    `market` then says which kind a plan rents.

    `report` is an HTML file to write. The other options are those of `Fit.predict`.
    """
    goal = Goal.read(deadline, budget, confidence)
    priced = Prices.read(price, prices, increment, startup, minimum)
    limit = None if memory is None else as_bytes("memory", memory)
    market = read_market(discount, interruption_rate, price_history, bid)
    given = named_fits(fits)
    records = {name: open_record(fit) for name, fit in given.items()}
    if report is not None:
        others = [*given.values(), settings, prices, price_history]
        check_writable(report, inputs=input_files(records.values(), *others))

    settings = rereadable(settings)  # each fit reads it
    on_demand: dict[str, Candidates] = {}
    interruptible: dict[str, Candidates] = {}
    for name, record in records.items():
        forecaster = forecaster_of(name, record, seed, options)
        wanted = as_table(settings, (*forecaster.names, CLUSTER_PRICE))
        on_demand[name] = plans = FitCandidates.of(forecaster, wanted, priced, limit, name)
        if market is not None:
            # All fits meet the same interruptions, so that chance does not decide between them.
            shared = next(iter(records.values())).seed if seed is None else seed
            interruptible[name] = InterruptibleCandidates.of(plans, market, shared, name)

    if market is None:
        comparison, ranking = None, rank(_pooled(on_demand), goal, top, level)
    else:
        comparison = compare_markets(
            _pooled(on_demand), _pooled(interruptible), goal, top, level, market.terms
        )
        ranking = comparison.ranking.head(top)
    compared = [*comparison.cautions, *comparison.findings] if comparison else []
    for caution in ranking.cautions + compared:
        warn(caution)
    priced.mention_minimum(ranking.plans)
    if report is not None:
        from forerun.reports.planning import write_report

        verdicts = {name: Diagnosis(record.checks) for name, record in records.items()}
        write_report(ranking, comparison, verdicts, report)
    return ranking.plans


def _pooled(members: Mapping[str, Candidates]) -> Candidates:
    return Pool("fit", members) if len(members) > 1 else next(iter(members.values()))
