"""Plans for a workflow: several steps, each forecast by a fit."""

import os
from functools import cache

import pandas as pd

from forerun.data.errors import warn
from forerun.data.files import Location
from forerun.data.prices import Prices
from forerun.data.quantities import Duration
from forerun.data.tables import Source
from forerun.data.workflow import Workflow, read_workflow, within
from forerun.fit import load
from forerun.inference.forecasts import Forecaster
from forerun.inference.planning.goal import Goal
from forerun.inference.planning.ranking import check_search, rank
from forerun.inference.seeds import choose_seed, stream
from forerun.inference.workflows.choices import step_choices
from forerun.inference.workflows.search import WorkflowCandidates
from forerun.records import forecaster_of


def plan_workflow(
    file: Location,
    *,
    price: float | None = None,
    prices: Source | None = None,
    increment: Duration = 0,
    startup: Duration = 0,
    deadline: Duration | None = None,
    confidence: float = 0.95,
    budget: float | None = None,
    top: int = 10,
    level: float = 0.9,
    seed: int | None = None,
) -> pd.DataFrame:
    """The `top` best plans for the workflow in a TOML file, best first.

    A row has each step's settings, in columns named `step.setting`, and the forecast of the whole.
    The arguments and the results are those of `forerun.plan`. `seed` defaults to that of the first
    step's fit, and `top=0` gives all the plans that reach the end of the search.
    """
    goal = Goal.read(deadline, budget, confidence)
    priced = Prices.read(price, prices, increment, startup)
    workflow = read_workflow(file)
    forecasters, seed = _forecasters(workflow, None if seed is None else choose_seed(seed))
    steps = step_choices(workflow, forecasters, priced)
    check_search(steps[0].plans, goal, top, level)  # `rank` would only do so after the search
    ranking = rank(WorkflowCandidates.search(workflow, steps, goal, seed), goal, top, level)
    for caution in ranking.cautions:
        warn(caution)
    return ranking.plans


def _forecasters(workflow: Workflow, seed: int | None) -> tuple[list[Forecaster], int]:
    """One for each step, and the seed. Each fit file gets a separate seed derived from that."""
    files = [os.path.realpath(step.fit) for step in workflow.steps]
    opened, found = cache(load), []
    for step, file in zip(workflow.steps, files, strict=True):
        first = files.index(file)
        with within(workflow.name, step.name, "fit"):
            fit = opened(workflow.steps[first].fit)
            seed = fit.seed if seed is None else seed
            fit_seed = int(stream(seed, "fit", first).integers(2**62))
            found.append(forecaster_of(str(step.fit), fit, fit_seed, step.options))
    return found, choose_seed(seed)
