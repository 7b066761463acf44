"""Whether plans chosen at 95% confidence keep their promise, on simulated clusters.

Each cluster is one draw from the priors. A plan is chosen from a fit to its trace, and only then
run event by event. So is the plan that the true parameters would choose. Posterior uncertainty
forces a safety margin, which costs money, so a second study gives the fit a longer trace.
"""

import sys
import warnings

import pandas as pd
from common import figure, in_processes, show
from truth import PRIORS, DrawnCluster, TrueTasks, forecast_only_fit

import forerun
from forerun.data.prices import HOUR, Prices
from forerun.data.settings import as_table
from forerun.data.tasks.reader import read_trace
from forerun.inference.planning.candidates import FitCandidates
from forerun.inference.planning.goal import Goal
from forerun.inference.planning.ranking import rank
from forerun.inference.seeds import stream
from forerun.inference.tasks.forecast import TaskForecaster
from forerun.models.tasks.observations import observe

RUNS_OF_A_PLAN = 15
STUDIES = {"usual": (28, 50), "long": (112, 10)}  # the runs in a trace, and the clusters
SEARCH = {
    **dict.fromkeys(["m", "l", "n"], 3072),
    "fm": [2, 3, 4, 6],
    "fl": [1, 2, 3],
    "fn": [2, 3, 4, 6],
    "machines": range(4, 9),
    "slots": [1, 2],
}
# Deadlines, on a log scale from the fastest plan's forecast (0) to the cheapest one's (1).
TIGHTNESS = (0.25, 0.75)


def study(case):
    runs, seed = case
    design = forerun.SimulatedCluster().design(runs)
    cluster = DrawnCluster.draw(seed, design, PRIORS)
    observed = observe(read_trace(cluster.trace(design, seed=seed)), PRIORS)
    fit = forecast_only_fit(observed, seed, draws=500)
    oracle = TaskForecaster({"": TrueTasks(cluster, design)}, seed)
    oracle_plans = FitCandidates.of(oracle, as_table(SEARCH, oracle.names), Prices(1), None, "")

    def run(plans, deadline):
        plan = plans.iloc[[0] * RUNS_OF_A_PLAN]
        seconds = cluster.time_jobs(plan[list(SEARCH)], seed=stream(seed, "timing"))
        return (seconds <= deadline).mean(), (seconds * plan["machines"] / HOUR).mean()

    rows = []
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        fastest, cheapest = (
            fit.plan(SEARCH, top=1, **goal)["upper"][0]
            for goal in ({}, {"price": 1, "deadline": 1e9})
        )
        for tightness in TIGHTNESS:
            deadline = fastest * (cheapest / fastest) ** tightness
            chosen = fit.plan(SEARCH, price=1, deadline=deadline, top=1)
            best = rank(oracle_plans, Goal(deadline), 1, 0.9)
            if chosen["meets"][0]:
                (on_time, cost), (_, least) = run(chosen, deadline), run(best.plans, deadline)
                margin = fit.predict(best.plans[list(SEARCH)])["upper"] / best.plans["upper"] - 1
                rows.append((chosen["p_on_time"][0], on_time, cost / least - 1, margin[0]))
    return pd.DataFrame(rows, columns=["promised", "on_time", "extra", "margin"]).assign(seed=seed)


def report(name):
    runs, clusters = STUDIES[name]
    cases = [(runs, seed) for seed in range(clusters)]
    table = pd.concat(in_processes(study, cases)).astype(float)
    error = table.groupby("seed").mean().sem()  # a cluster's two plans are correlated
    show(
        f"{len(table)} plans on {clusters} clusters, from {runs} runs",
        [
            figure("promised chance of being on time", table["promised"].mean(), "{:.1%}"),
            figure("runs on time", table["on_time"].mean(), "{:.1%}", at_least=0.93),
            figure("its standard error", error["on_time"], "{:.1%}"),
            figure("mean cost above the true best", table["extra"].mean(), "{:.1%}", at_most=0.1),
            figure("its standard error", error["extra"], "{:.1%}"),
            figure("its median", table["extra"].median(), "{:.1%}"),
            figure("its 90th percentile", table["extra"].quantile(0.9), "{:.1%}"),
            figure("the margin put on the true best", table["margin"].median(), "{:.1%}"),
        ],
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        report(name)
