"""The thesis's conditional method, its likelihood inferred jointly, and the full joint model.

The first step shows what joint inference gains, and the second what the richer likelihood gains.
Simulated clusters are drawn from the full model's priors, or follow the thesis's assumptions.
Every other simulated trace has no `local` column.
"""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from common import clusters, figure, in_processes, panels_in_row, save_figure, show
from scores import LEVELS, coverage_band, scores, summary
from truth import DrawnCluster, ThesisCluster, forecast_only_fit, random_jobs

import forerun
from forerun.data.tasks.reader import read_trace
from forerun.inference.seeds import stream
from forerun.models.tasks.observations import observe

SIZES, TRACES, JOBS, SUBSETS = (6, 12, 28), 50, 6, 8
METHODS = {
    "conditional": lambda trace, seed: forerun.fit_tasks(trace, method="conditional", seed=seed),
    "joint, thesis's likelihood": lambda trace, seed: forerun.fit_tasks(
        trace, likelihood="thesis", seed=seed, chains=1, tune=200, draws=400, progress=False
    ),
    "joint": lambda trace, seed: forecast_only_fit(
        observe(read_trace(trace), forerun.TaskPriors()), seed, draws=400
    ),
}
WORLDS = {"the full model's priors": DrawnCluster, "the thesis's assumptions": ThesisCluster}


def compare(methods, trace, jobs, seed, **labels):
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        draws = {m: METHODS[m](trace, seed).predict_draws(jobs, sum_stage=False) for m in methods}
    return pd.concat(
        scores(seconds.to_numpy(), jobs["seconds"]).assign(method=method, trace=seed, **labels)
        for method, seconds in draws.items()
    )


def simulated(case):
    world, runs, number = case
    seed = 1_000 * runs + number
    design, jobs = forerun.SimulatedCluster().design(runs), random_jobs(JOBS, stream(seed, "jobs"))
    cluster = WORLDS[world].draw(seed, design)
    trace = cluster.trace(design, seed=seed).drop(columns=["local"] * (number % 2))
    jobs["seconds"] = cluster.time_jobs(jobs, sum_stage=False, seed=stream(seed, "timing"))
    methods = list(METHODS)[: 3 if WORLDS[world] is DrawnCluster else 2]
    return compare(methods, trace, jobs, seed, data=world, runs=runs)


def measured(case):
    name, runs, seed = case
    trace, jobs = map(pd.read_csv, clusters()[name])
    chosen = stream(seed, "subset").choice(trace["run"].unique(), runs, replace=False)
    subset = trace[trace["run"].isin(chosen)]
    return compare(METHODS, subset, jobs, seed, data="measured clusters", runs=runs)


def verdicts(table):
    for runs, of_size in table.groupby("runs"):
        joint = of_size[of_size["method"] == "joint"]
        outside = 0
        for level in LEVELS:
            low, high = coverage_band(joint[level], joint["trace"], level, len(LEVELS) * len(SIZES))
            outside += not low <= joint[level].mean() <= high
        score = of_size.groupby("method")["score"].mean()
        yield figure(f"{runs} runs: levels outside the band", outside, "{}", at_most=0)
        ratio = score["joint"] / score["conditional"]
        yield figure(f"{runs} runs: interval score over conditional's", ratio, "{:.2f}", at_most=1)


def draw(table):
    groups = table.groupby("data", sort=False)
    picture, axes = panels_in_row(len(groups))
    for ax, (data, of_data) in zip(axes, groups, strict=True):
        ax.plot([0.45, 1], [0.45, 1], color="0.7", linewidth=0.8)
        for method, held in of_data.groupby("method", sort=False)[list(LEVELS)].mean().iterrows():
            ax.plot(LEVELS, held, marker="o", label=method)
        ax.set(title=data, xlabel="level of the interval", xticks=[0.5, 0.8, 0.95], ylim=(0, 1))
    axes[0].set_ylabel("share of jobs held")
    picture.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    save_figure(picture, "coverage")


def main(traces=TRACES):
    table = pd.concat(in_processes(simulated, product(WORLDS, SIZES, range(traces))))
    print(summary(table, ["data", "runs", "method"]), end="\n\n")
    from_priors = table[table["data"] == next(iter(WORLDS))].reset_index(drop=True)
    show("The joint model on its own priors", list(verdicts(from_priors)))

    seeds = np.where(np.equal(SIZES, 28), 1, SUBSETS)  # there is one way to take all 28 runs
    cases = [
        (runs, seed) for runs, count in zip(SIZES, seeds, strict=True) for seed in range(count)
    ]
    real = pd.concat(in_processes(measured, [(n, *case) for n in clusters() for case in cases]))
    print(summary(real, ["data", "runs", "method"]))
    draw(pd.concat([table, real]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
