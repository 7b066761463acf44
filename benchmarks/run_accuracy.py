"""Whole-run forecasts from a few runs, on the C3O and Bell data, beside their rivals."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import run_rivals as rivals
from common import figure, in_processes, shared, show

import forerun

JOBS, SIZES, DRAWS = ("sort", "sgd", "pagerank"), (10, 20, 40), 10
TIME = "gross_runtime"


def forecast(train, test, time, seed, **options):
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        short = {"chains": 1, "tune": 250, "draws": 400, "progress": False}
        found = forerun.fit_runs(train, time, seed=seed, **short, **options).predict(test)
    return found["median"], found["lower"], found["upper"]


def error(forecasts, seconds):
    return np.abs(np.asarray(forecasts) / seconds - 1).mean()


def c3o(case):
    """One run of each of so many random configurations, tested on every run of the others."""
    job, size, seed = case
    table = pd.read_csv(shared("runs") / f"c3o-{job}.tsv", sep="\t")
    names = list(table.drop(columns=TIME))
    train = table.sample(frac=1, random_state=seed).drop_duplicates(names).head(size)
    configuration = table.groupby(names).ngroup()
    test = table[~configuration.isin(configuration[train.index])]
    seconds, arguments = test[TIME], (train[names], train[TIME], test[names])
    median, lower, upper = forecast(train, test, TIME, seed)
    mean, sd = rivals.likeliest_gp(*arguments)
    return {
        "size": size,
        "forerun": error(median, seconds),
        "scikit-learn's GP": error(np.exp(mean), seconds),
        "log-linear regression": error(np.exp(rivals.log_linear(*arguments)), seconds),
        "gradient boosting": error(np.exp(rivals.boosting(*arguments)), seconds),
        "held": seconds.between(lower, upper).mean(),
        "rival held": (np.abs(np.log(seconds) - mean) < 1.645 * sd).mean(),
    }


def bell(case):
    """Three random runs on each of the five smallest clusters, tested on all the larger ones."""
    path, seed = case
    table = pd.read_csv(path)
    small = table["Nodes"] <= np.unique(table["Nodes"])[4]
    train, test = table[small].groupby("Nodes").sample(3, random_state=seed), table[~small]
    seconds = test["Runtime"] / 1000
    median, lower, upper = forecast(train, test, "Runtime", seed, unit="ms")
    ernest = rivals.ernest(train["Nodes"], train["Runtime"] / 1000, test["Nodes"])
    return {
        "job": path.stem,
        "forerun": error(median, seconds),
        "Ernest": error(ernest, seconds),
        "held": seconds.between(lower, upper).mean(),
    }


def main():
    table = pd.DataFrame(in_processes(c3o, product(JOBS, SIZES, range(DRAWS))))
    for size, mean in table.groupby("size").mean().iterrows():
        rows = [figure("mean error", mean["forerun"], "{:.1%}")]
        for rival in ("scikit-learn's GP", "log-linear regression", "gradient boosting"):
            limit = 0.85 if "GP" in rival and size < 40 else 1
            name = f"over that of {rival} ({mean[rival]:.1%})"
            rows.append(figure(name, mean["forerun"] / mean[rival], "{:.2f}", at_most=limit))
        rows.append(figure("held by the 90% interval", mean["held"], "{:.0%}", within=(0.85, 0.95)))
        rows.append(figure("by the rival GP's", mean["rival held"], "{:.0%}"))
        show(f"C3O, {size} runs", rows)

    cases = product(sorted(shared("runs").glob("bell-*.csv")), range(DRAWS))
    by_job = pd.DataFrame(in_processes(bell, cases)).groupby("job").mean()
    mean = by_job.mean()
    show(
        "Bell, from the five smallest clusters",
        [
            figure(
                "mean error, against Ernest's", mean["forerun"], "{:.1%}", at_most=mean["Ernest"]
            ),
            figure("held by the 90% interval", mean["held"], "{:.0%}"),
            figure(
                "jobs on which Ernest is better", (by_job["Ernest"] < by_job["forerun"]).sum(), "{}"
            ),
        ],
    )


if __name__ == "__main__":
    main()
