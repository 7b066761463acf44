"""Whole-run forecasts on public timings of Spark and Flink jobs, beside their rivals."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import run_rivals as rivals
from common import figure, in_processes, shared, show

import forerun
from forerun.data.runs.reader import read_runs
from forerun.data.runs.roles import Roles
from forerun.data.runs.space import Space
from forerun.inference.runs.fitting import sample_runs
from forerun.inference.sampling.nuts import Sampler

JOBS, SIZES, DRAWS = ("sort", "sgd", "pagerank"), (10, 20), 10
TIME = "gross_runtime"


def forecast(train, test, time, seed, unit="s", by=None):
    """As `fit_runs` with one short chain, but without the checks and ArviZ's groups."""
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        runs = read_runs(train, Roles(time, by=by), unit=unit)
        space, priors = Space.of(runs.settings, by), forerun.RunPriors()
        record = sample_runs(runs, space, priors, Sampler(300, 250, 1), seed, groups=False)
        found = forerun.Fit(record).predict(test)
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
        "width": ((upper - lower) / median).mean(),
        "rival held": (np.abs(np.log(seconds) - mean) < 1.645 * sd).mean(),
    }


def bell(case):
    """So many random runs on the five smallest clusters, tested on all the larger ones."""
    path, size, seed = case
    table = pd.read_csv(path)
    small = table["Nodes"] <= np.unique(table["Nodes"])[4]
    train, test = table[small].groupby("Nodes").sample(size // 5, random_state=seed), table[~small]
    seconds, times = test["Runtime"] / 1000, train["Runtime"] / 1000
    median, lower, upper = forecast(train, test, "Runtime", seed, unit="ms")
    mean, sd = rivals.likeliest_gp(train[["Nodes"]], times, test[["Nodes"]])
    return {
        "size": size,
        "forerun": error(median, seconds),
        "scikit-learn's GP": error(np.exp(mean), seconds),
        "Ernest": error(rivals.ernest(train["Nodes"], times, test["Nodes"]), seconds),
        "held": seconds.between(lower, upper).mean(),
        "width": ((upper - lower) / median).mean(),
        "rival held": (np.abs(np.log(seconds) - mean) < 1.645 * sd).mean(),
    }


def against_rivals(title, results):
    for size, mean in pd.DataFrame(results).groupby("size").mean().iterrows():
        rows = [figure("mean error", mean["forerun"], "{:.1%}")]
        for rival, theirs in mean.drop(["forerun", "held", "width", "rival held"]).items():
            name, limit = f"over that of {rival} ({theirs:.1%})", 0.8 if "GP" in rival else None
            rows.append(figure(name, mean["forerun"] / theirs, "{:.2f}", at_most=limit))
        rows.append(figure("held by the 90% interval", mean["held"], "{:.0%}", within=(0.85, 0.95)))
        rows.append(figure("by the rival GP's", mean["rival held"], "{:.0%}"))
        show(f"{title}, {size} runs", rows)


def sparse_forecasts(time="smsm_total_latency"):
    train, test = (
        pd.read_csv(shared("runs") / f"sparse-products-{part}.csv").drop(
            columns="smdm_total_latency"
        )
        for part in ("train", "test")
    )
    seconds, names = test[time] / 1000, list(train.drop(columns=time))
    median, lower, upper = forecast(train, test, time, 1, unit="ms")
    boosted = np.exp(rivals.boosting(train[names], train[time] / 1000, test[names]))
    table = pd.DataFrame({"seconds": seconds, "median": median, "lower": lower, "upper": upper})
    return table, {"gradient boosting": boosted}


def sparse_products():
    table, others = sparse_forecasts()
    seconds, boosted = table["seconds"], others["gradient boosting"]
    ours, theirs = (np.median(np.abs(found / seconds - 1)) for found in (table["median"], boosted))
    held = seconds.between(table["lower"], table["upper"]).mean()
    rows = [
        figure("median error, against gradient boosting's", ours, "{:.1%}", at_most=theirs),
        figure("held by the 90% interval", held, "{:.0%}", within=(0.85, 0.95)),
    ]
    show("Sparse products, in the authors' split", rows)


def main():
    against_rivals("C3O", in_processes(c3o, product(JOBS, SIZES, range(DRAWS))))
    cases = product(sorted(shared("runs").glob("bell-*.csv")), SIZES, range(DRAWS // 2))
    against_rivals("Bell", in_processes(bell, cases))
    sparse_products()


if __name__ == "__main__":
    main()
