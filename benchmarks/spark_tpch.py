"""Each TPC-H query on 20, 50 and 100 executors, forecast from its tasks on 10.

The task times are those of Mao and others (2019). They also give the default priors on slowdown,
which are printed first. Each query is forecast with priors from the other queries alone.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import figure, in_processes, shared, show
from scipy.optimize import minimize
from spark_logs import Stage, application, makespan, write_log

import forerun
from forerun.models.spark.model import KNEE_SLOTS
from forerun.models.spark.observations import short_task_factor

KNOWN, FORECAST = 10, (20, 50, 100)
# All the queries ran on one cluster. Another may slow down twice as much, or hardly at all.
ELSEWHERE, KNEE_SPREAD = 0.5, 0.8
USUAL_MISS = 0.1  # between two timings of a stage


def read():
    tasks, edges = (pd.read_csv(shared("tpch") / name) for name in ("tasks.csv.gz", "edges.csv"))
    return tasks.assign(seconds=tasks["milliseconds"] / 1000, first=tasks["wave"] == "first"), edges


def wave_times(tasks):
    """The log median time of each stage's waves at each size, over that on 10 executors."""
    stage, own = ["query", "stage"], tasks[tasks["executors"] == KNOWN]
    length = own.groupby(stage)["seconds"].apply(lambda t: (t**2).sum() / t.sum()).rename("length")
    known = own.groupby([*stage, "first"])["seconds"].median().rename("known")
    rows = tasks.groupby([*stage, "first", "executors"])["seconds"].agg(["median", "sum"])
    rows = rows.reset_index().join(length, on=stage).join(known, on=[*stage, "first"]).dropna()
    weight = rows["sum"] / rows.groupby(["query", "executors"])["sum"].transform("sum")
    return rows.assign(slowed=np.log(rows["median"] / rows["known"]), weight=weight)


def priors_from(rows):
    """A regression with Cauchy errors, each wave weighted by its share of its query's time.

    The errors are heavy-tailed since a stage that happens to meet new executors pays their start.
    """

    def expected(slowdown, knee, brevity):
        more = np.log1p(rows["executors"] / knee) - np.log1p(KNOWN / knee)
        return (
            slowdown
            * short_task_factor(rows["length"], brevity)
            * more
            / np.log1p(KNEE_SLOTS / knee)
        )

    def loss(logs):
        misses = (rows["slowed"] - expected(*np.exp(logs))) / USUAL_MISS
        return (rows["weight"] * np.log1p(misses**2)).sum()

    slowdown, knee, brevity = np.exp(minimize(loss, np.log([0.5, 50, 0.2])).x)
    usual = expected(slowdown, knee, brevity)
    sums = rows.assign(xy=usual * rows["slowed"], xx=usual**2).groupby(["query", "stage"]).sum()
    own = (sums["xy"] / sums["xx"] - 1).abs()
    spread = np.quantile(own, 0.68, weights=sums["weight"], method="inverted_cdf")
    return {
        "slowdown": (slowdown, ELSEWHERE * slowdown),
        "knee": (knee, KNEE_SPREAD),
        "brevity": brevity,
        "slowdown_spread": spread,
    }


def stages_of(tasks, edges, *, by_wave=True):
    stages = []
    for number, own in tasks.groupby("stage"):
        first, later = (list(own["seconds"][own["first"] == wave]) for wave in (True, False))
        parents = tuple(edges["parent"][edges["child"] == number])
        stages.append(Stage(later, parents, first) if by_wave else Stage(first + later, parents))
    return stages


def study(case):
    tasks, edges, priors = case
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    by_size = dict(list(tasks.groupby("executors")))
    with tempfile.TemporaryDirectory() as folder:
        events = application([stages_of(by_size[KNOWN], edges)], KNOWN)
        log = write_log(Path(folder) / "log", events)
        fit = forerun.fit_spark(log, priors=priors, seed=1, chains=2, draws=400)
    sizes = [size for size in FORECAST if size in by_size]
    return fit.predict({"executors": sizes}).assign(
        truth=[makespan(stages_of(by_size[size], edges), size) for size in sizes],
        reused=[makespan(stages_of(by_size[KNOWN], edges, by_wave=False), size) for size in sizes],
    )


def main():
    tasks, edges = read()
    rows = wave_times(tasks)
    print({name: np.round(value, 3).tolist() for name, value in priors_from(rows).items()}, "\n")
    cases = [
        (own, edges[edges["query"] == query], priors_from(rows[rows["query"] != query]))
        for query, own in tasks.groupby("query")
    ]
    table = pd.concat(in_processes(study, cases))
    table = table.assign(
        bias=table["median"] / table["truth"] - 1,
        error=(table["median"] / table["truth"] - 1).abs(),
        reused=(table["reused"] / table["truth"] - 1).abs(),
        held=table["truth"].between(table["lower"], table["upper"]),
        width=(table["upper"] - table["lower"]) / table["median"],
    )
    scores = table[["executors", "bias", "error", "reused", "held", "width"]]
    print(scores.groupby("executors").mean().round(3), "\n")
    mean = scores.mean()
    show(
        f"{len(table)} forecasts",
        [
            figure("mean error", mean["error"], "{:.1%}", at_most=mean["reused"] / 2),
            figure("with task times reused", mean["reused"], "{:.1%}"),
            figure("held by the 90% interval", mean["held"], "{:.0%}", at_least=0.8),
            figure("its mean width", mean["width"], "{:.0%}"),
        ],
    )


if __name__ == "__main__":
    main()
