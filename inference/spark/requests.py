"""The best plan for a Spark application, beside what it runs on today."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.errors import InputError, warn
from forerun.data.prices import CLUSTER_PRICE, TYPE_NAMES, Prices
from forerun.data.settings import as_table
from forerun.data.tables import Table
from forerun.inference.forecasts import LEVEL
from forerun.inference.history.savings import MARGIN
from forerun.inference.planning.candidates import FitCandidates
from forerun.inference.planning.goal import Goal, Outcomes
from forerun.inference.planning.paired import PairedCandidates
from forerun.inference.planning.ranking import rank, with_probabilities
from forerun.inference.spark import dynamic
from forerun.inference.spark.forecast import SparkForecaster

STEADY_SHARE = 0.9  # of its peak, which a cluster that counts as fixed holds on average
SIZES = 30  # the most numbers of executors that a search tries
SHRINK, GROW, GROW_FOR_LIMIT = 8, 2, 8  # how far from today's size it goes, as factors
# These say what the job is and how it is billed. They are no choice, so they hold for today too.
CONTEXT = ("input_scale", "driver_machines", "executors_per_machine")
CLUSTER_SIZES = ("executors", "min_executors", "max_executors")
SHOWN = ("executors", "min_executors", "idle_timeout", "cores", "executor_memory")


def recommend(
    forecaster: SparkForecaster, wanted: Table | None, prices: Prices, goal: Goal
) -> pd.DataFrame:
    """The rows "today" and "best". See `Fit.recommend`.

    Without a limit in `goal`, a plan qualifies if it is no slower than today's in that share of
    the paired draws which is the goal's confidence. Without prices, cost is counted in core-hours.
    """
    priced = prices.price is not None or prices.table is not None
    priced_by_row = not priced and wanted is not None and bool(wanted.find(CLUSTER_PRICE))
    if goal.budget is not None and not (priced or priced_by_row):
        raise InputError("A budget needs prices. Give a price for a machine, or a table of them.")
    _check_types(wanted, prices)
    in_core_hours = not (priced or priced_by_row)
    context = _context(wanted)
    first = forecaster.app.runs.iloc[0]
    local = _is_local(first)
    stays_local = local and not (wanted is not None and any(map(wanted.find, CLUSTER_SIZES)))
    if in_core_hours or local:  # in local mode the driver is the executor
        context.setdefault("driver_machines", 0)

    def candidates(table: Table) -> FitCandidates:
        if (in_core_hours or stays_local) and not table.find("driver_machines"):
            table = table.take(np.arange(len(table.frame)), {"driver_machines": 0})
        plans = FitCandidates.of(forecaster, table, prices, None, "")
        if not in_core_hours:
            return plans
        cores = (plans.settings["cores"] * plans.settings["executors_per_machine"]).to_numpy()
        hourly = cores * forecaster.machines(plans.settings)
        return replace(plans, tariff=plans.tariff._replace(hourly=hourly))

    cluster = {"executors": int(first["executors"])}
    if first["cores"] % 1 == 0:  # which a table of prices may go by
        cluster["cores"] = int(first["cores"])
    logged = as_table(cluster | context, forecaster.names)
    plans = candidates(
        _search(forecaster, wanted, context, goal, vary_cores=in_core_hours, local=stays_local)
    )
    try:
        present = candidates(logged)
    except InputError as error:  # the user may list only the machines to move to
        warn(f"Today's cost is unknown. {error}")
        present = FitCandidates.of(
            forecaster, logged, replace(prices, price=None, table=None), None, ""
        )
    row, outcomes = _today(forecaster, present)

    today = _describe(present, row, outcomes, goal)
    if _came_and_went(first):
        today["min_executors"] = np.nan
    if goal.constrained:
        # At a small risk the deadline lies in the tail, where times are far from log-normal.
        ranking = rank(plans, goal, 1, LEVEL, heavy_tailed=goal.deadline is not None)
        best = _describe(plans, int(ranking.rows[0]), ranking.outcomes, goal)
    else:
        paired = PairedCandidates(plans, lambda n: present.simulate(np.array([row]), n).seconds)
        ranking = rank(paired, replace(goal, deadline=1 + MARGIN), 1, LEVEL, heavy_tailed=True)
        in_seconds = plans.simulate(ranking.rows, plans.size)
        best = _describe(plans, int(ranking.rows[0]), in_seconds, goal)
        best |= {"meets": ranking.met, "p_no_slower": ranking.plans["p_on_time"].iloc[0]}
        today["p_no_slower"] = 1.0

    is_open = wanted is None or all(
        wanted.find(name) is None for name in forecaster.names if name not in context
    )
    fastest = goal.budget is not None and goal.deadline is None
    keep = is_open and _is_as_good(today, best, "mean" if fastest else "cost")
    if keep:
        best = today
    elif outside := ranking.plans["outside"].iloc[0]:
        warn(
            f"The best plan is outside the measured range in {outside}. "
            "Its forecast is an extrapolation."
        )
    table = pd.DataFrame([{"plan": "today", **today}, {"plan": "best", **best}])
    table = table[["plan", *best]]
    if local:
        table.insert(1, "local", (table["executors"] == 1) & (table["min_executors"] != 0))
    if in_core_hours:
        table = table.drop(columns=["machines", "executors_per_machine"])
        table = table.rename(columns=lambda name: name.replace("cost", "core_hours"))
    table.attrs = {
        "risk": round(1 - goal.confidence, 12),
        "deadline": goal.deadline,
        "budget": goal.budget,
        "keep": keep,
    }
    return table


def _check_types(wanted: Table | None, prices: Prices) -> None:
    table = prices.table
    if table is None or len(table.frame) == 1 or not any(map(table.find, TYPE_NAMES)):
        return
    is_named = wanted is not None and any(map(wanted.find, TYPE_NAMES))
    if not is_named and prices.machine_types("") is None:
        raise InputError(
            f"{table.name}: to choose among machine types, add the columns 'cores' and 'memory'. "
            "Or name one type with the setting machine_type."
        )


def _context(wanted: Table | None) -> dict[str, Any]:
    context: dict[str, Any] = {}
    if wanted is None:
        return context
    if wanted.find("machine_type") and len(types := set(wanted.text("machine_type"))) == 1:
        context["machine_type"] = types.pop()
    for name in filter(wanted.find, CONTEXT):
        values = np.unique(wanted.numbers(name, minimum=0))
        if len(values) == 1:
            context[name] = values[0]
        elif name == "input_scale":
            raise InputError(
                f"input_scale: found {len(values)} values, expected one. A recommendation is for "
                "one input, and the smallest would always be the cheapest."
            )
    return context


def _search(
    forecaster: SparkForecaster,
    wanted: Table | None,
    context: dict[str, Any],
    goal: Goal,
    *,
    vary_cores: bool,
    local: bool,
) -> Table:
    """The user's plans. Unless they give the number of executors, each is tried at many sizes.

    In `local` mode there is only the one executor.
    """
    first, stages = forecaster.app.runs.iloc[0], forecaster.app.stages
    table = wanted or as_table({"input_scale": 1}, forecaster.names)
    is_sized = table.find("executors") or table.find("max_executors")
    growth = max(context.get("input_scale", 1), 1) * (GROW_FOR_LIMIT if goal.constrained else GROW)

    if not table.find("cores"):
        cores = [max(round(first["cores"]), 1)]
        if vary_cores and first["executors"] == 1 and not is_sized:  # there is no smaller number
            least = int(np.ceil(stages["min_cores"].max()))
            cores = _sizes(min(least, cores[0]), cores[0], cores[0], 6)
        table = _crossed(table, pd.DataFrame({"cores": cores}))
    if local:
        return _crossed(table, pd.DataFrame({"executors": [1]}))
    if is_sized:
        return table

    today = int(first["executors"])
    least = max(today // SHRINK, 1)
    if table.find("min_executors"):
        floors = table.numbers("min_executors", minimum=0, whole=True, blank=True)
        least = max(least, int(np.nan_to_num(floors).min()))
    sizes = _sizes(least, max(today, least), max(today, least) * growth, SIZES)
    if table.find("min_executors") or stages["barrier"].any():
        table = _crossed(table, pd.DataFrame({"executors": sizes}))
    else:
        pairs = [(n, floor) for n in sizes for floor in dict.fromkeys([n, max(n // 2, 1), 1])]
        table = _crossed(table, pd.DataFrame(pairs, columns=["executors", "min_executors"]))
    # The user did not ask for the sizes that Spark would refuse, so need not hear of them.
    with warnings.catch_warnings(action="ignore"):
        return forecaster.alternatives(table, None)


def _sizes(least: int, today: int, most: float, count: int) -> list[int]:
    """Whole numbers at even ratios, with today's among them."""
    return sorted({today, *np.rint(np.geomspace(least, most, count)).astype(int).tolist()})


def _crossed(table: Table, other: pd.DataFrame) -> Table:
    rows = len(table.frame)
    added = {str(name): np.tile(values, rows) for name, values in other.items()}
    return table.take(np.arange(rows).repeat(len(other)), added)


def _is_local(run: "pd.Series[Any]") -> bool:
    if "local" in run:
        return bool(run["local"])
    if run["executors"] == 1:
        warn(
            "This fit does not record whether it ran in local mode. It had one executor, so it is "
            "taken to have. Fit the logs again to be sure."
        )
    return bool(run["executors"] == 1)


def _came_and_went(run: "pd.Series[Any]") -> bool:
    mean = run.get("mean_executors", run["executors"])
    return bool(not run["fixed"] or mean < STEADY_SHARE * run["executors"])


def _today(forecaster: SparkForecaster, present: FitCandidates) -> tuple[int, Outcomes]:
    """The row of the first log's cluster on its cheapest machine type, and its outcomes."""
    row = int(np.argmin(present.tariff.hourly))
    rows, first = np.array([row]), forecaster.app.runs.iloc[0]
    outcomes = present.simulate(rows, present.size)
    if outcomes.cost is None or not _came_and_went(first):
        return row, outcomes

    # The log's policy is unknown. So its time is that of a fixed cluster at its peak, which plans
    # can be paired with, and it pays only for the executors that it held.
    settings = present.settings.iloc[rows]
    if "mean_executors" not in first:
        warn(
            "This fit does not record how long its executors were held, so today's cost is for the "
            "most that it had at once. Fit the logs again to correct that."
        )
    share = min(first.get("mean_executors", np.inf) / first["executors"], 1)
    released = (1 - share) * forecaster.workers(settings) / forecaster.machines(settings)
    return row, outcomes._replace(cost=outcomes.cost * (1 - released))


def _describe(plans: FitCandidates, row: int, outcomes: Outcomes, goal: Goal) -> dict[str, Any]:
    """One plan's settings and forecast. A fixed cluster's floor is its size."""
    settings = plans.settings.iloc[[row]]
    values = settings.iloc[0]
    found: dict[str, Any] = {}
    if plans.table.find("machine_type"):
        found["machine_type"] = plans.table.text("machine_type", blank=True)[row]
    found |= {name: values[name] for name in SHOWN}
    if dynamic.allocations(settings)[0] is None:
        found |= {"min_executors": values["executors"], "idle_timeout": np.nan}
    for name in ("executors", "executor_memory", "shuffle_partitions", "executors_per_machine"):
        found[name] = int(values[name])
    found["machines"] = plans.forecaster.machines(settings)[0]
    for column, value in with_probabilities(outcomes, goal, LEVEL).iloc[0].items():
        found[str(column)] = value
    return found | {"meets": bool(goal.meets(outcomes)[0])}


def _is_as_good(today: dict[str, Any], best: dict[str, Any], objective: str) -> bool:
    """Whether today's cluster qualifies, and a change would gain next to nothing."""
    if not today["meets"] or "cost" not in today:
        return False
    return bool(not best["meets"] or best[objective] > (1 - MARGIN) * today[objective])
