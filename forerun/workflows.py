"""Plans for a workflow: several steps, each forecast by a fit."""

import os
from functools import partial

import pandas as pd

from forerun.data.arguments import checks_arguments
from forerun.data.errors import warn
from forerun.data.files import Location, check_writable
from forerun.data.prices import Prices
from forerun.data.quantities import Duration
from forerun.data.tables import Source
from forerun.data.workflow import Workflow, read_workflow, within
from forerun.fit import Fit, load
from forerun.inference.checks.check import Diagnosis
from forerun.inference.forecasts import Forecaster
from forerun.inference.planning.goal import Goal
from forerun.inference.planning.markets import read_market
from forerun.inference.planning.ranking import check_search, compare_markets, rank
from forerun.inference.seeds import choose_seed, stream
from forerun.inference.workflows.choices import step_choices
from forerun.inference.workflows.interruptible import interruptible_choices
from forerun.inference.workflows.search import WorkflowCandidates
from forerun.records import forecaster_of, input_files, open_record


@checks_arguments
def plan_workflow(
    file: Location,
    *,
    price: float | None = None,
    prices: Source | None = None,
    increment: Duration = 0,
    minimum: Duration = 0,
    startup: Duration = 0,
    deadline: Duration | None = None,
    confidence: float = 0.95,
    budget: float | None = None,
    discount: float | None = None,
    interruption_rate: float | None = None,
    price_history: Source | None = None,
    bid: float | None = None,
    report: Location | None = None,
    top: int = 10,
    level: float = 0.9,
    seed: int | None = None,
) -> pd.DataFrame:
    """The `top` best plans for the workflow in a TOML file, best first.

    A row has each step's settings, in columns named `step.setting`, and the forecast of the whole.
    The arguments and the results are those of `forerun.plan`. `seed` defaults to that of the first
    step's fit, and `top=0` gives all the plans that reach the end of the search. A plan rents
    either on-demand or interruptible machines for all its steps.
    """
    goal = Goal.read(deadline, budget, confidence)
    priced = Prices.read(price, prices, increment, startup, minimum)
    market = read_market(discount, interruption_rate, price_history, bid)
    workflow = read_workflow(file)
    fits, forecasters, seed = _open_fits(workflow, None if seed is None else choose_seed(seed))
    if report is not None:
        named = [path for step in workflow.steps for path in (step.fit, step.among, step.scatter)]
        others = [file, *named, prices, price_history]
        check_writable(report, inputs=input_files(map(open_record, fits.values()), *others))
    steps = step_choices(workflow, forecasters, priced, seed)
    check_search(steps[0].plans, goal, top, level)  # `rank` would only do so after the search

    search = partial(WorkflowCandidates.search, workflow, goal=goal, seed=seed)
    if market is None:
        comparison, ranking = None, rank(search(steps), goal, top, level)
        cautions = ranking.cautions
    else:
        interruptible = search(interruptible_choices(workflow, steps, market, seed))
        comparison = compare_markets(search(steps), interruptible, goal, top, level, market.terms)
        ranking = comparison.ranking.head(top)
        cautions = [*ranking.cautions, *comparison.cautions, *comparison.findings]
    for caution in cautions:
        warn(caution)
    priced.mention_minimum(ranking.plans)
    if report is not None:
        from forerun.reports.workflows import write_report

        verdicts = {name: Diagnosis(open_record(fit).checks) for name, fit in fits.items()}
        write_report(ranking, comparison, verdicts, report)
    return ranking.plans


def _open_fits(
    workflow: Workflow, seed: int | None
) -> tuple[dict[str, Fit], list[Forecaster], int]:
    """The fits by path, a forecaster for each step, and the seed.

    Each fit file gets a separate seed derived from that.
    """
    files = [os.path.realpath(step.fit) for step in workflow.steps]
    fits: dict[str, Fit] = {}
    found = []
    for step, file in zip(workflow.steps, files, strict=True):
        first = files.index(file)
        with within(workflow.name, step.name, "fit"):
            path = str(workflow.steps[first].fit)
            if path not in fits:
                fits[path] = load(path)
            fit = fits[path]
            seed = fit.seed if seed is None else seed
            fit_seed = int(stream(seed, "fit", first).integers(2**62))
            found.append(forecaster_of(str(step.fit), fit, fit_seed, step.options))
    return fits, found, choose_seed(seed)
