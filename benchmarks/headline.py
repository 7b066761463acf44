"""The table that leads the README and docs/benchmarks.md: each family on real data.

It prints the rows as Markdown. Name some of tasks, spark, pipeline, runs and credit to run only
those. Each row is the main case of that family's own benchmark, which has the details.
"""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from common import clusters, in_processes

import forerun


def row(family, data, developed, mean, rivals):
    """`mean` has the error, the coverage and the width, and `rivals` each one's error."""
    best = min(rivals, key=rivals.get)
    cells = [f"{mean['error']:.1%}", f"{mean['held']:.0%}", f"{mean['width']:.0%}"]
    return [family, data, *cells, f"{rivals[best]:.1%}, {best}", developed]


def from_forecasts(family, data, developed, table, rivals):
    seconds, lower, upper = table["seconds"], table["lower"], table["upper"]

    def error(forecast):
        return np.abs(np.asarray(forecast) / seconds.to_numpy() - 1).mean()

    mean = {
        "error": error(table["median"]),
        "held": seconds.between(lower, upper).mean(),
        "width": ((upper - lower) / table["median"]).mean(),
    }
    return row(family, data, developed, mean, {name: error(x) for name, x in rivals.items()})


def tasks():
    found = {
        method: pd.concat(
            forerun.fit_tasks(trace, method=method, seed=1).predict(jobs, sum_stage=False)
            for trace, jobs in clusters().values()
        )
        for method in ("joint", "conditional")
    }
    data = f"{len(found['joint'])} timings of matrix products on three clusters, from benchmarks"
    rivals = {"the thesis's method": found["conditional"]["median"]}
    yield from_forecasts("Tasks", data, "yes", found["joint"], rivals)


def spark():
    from spark_real import REPEATS, SIZES, q26_case
    from spark_scores import RIVALS

    cases = product([(size,) for size in SIZES], range(REPEATS))
    table = pd.concat(table for table, _ in in_processes(q26_case, cases))
    rivals = {name: table[column] for column, name in RIVALS.items()}
    data = "TPC-DS Q26 on 3 to 12 executors, from one log"
    yield from_forecasts("Spark", data, "yes", table, rivals)


def pipeline():
    from pipeline_accuracy import rangeland_forecasts

    data = "Rangeland on 3, 10 and 15 nodes, from traces on 1 and 5"
    yield from_forecasts("Pipeline", data, "yes", *rangeland_forecasts([1, 5]))


def runs():
    from run_accuracy import DRAWS, JOBS, c3o, sparse_forecasts

    mean = pd.DataFrame(in_processes(c3o, product(JOBS, [10], range(DRAWS)))).mean()
    rivals = mean.drop(["size", "forerun", "held", "width", "rival held"]).to_dict()
    data = "Three Spark jobs of C3O, from ten runs each"
    yield row("Runs", data, "yes", mean.rename({"forerun": "error"}), rivals)
    data = "Sparse matrix products, from 1,039 runs"
    yield from_forecasts("Runs", data, "no", *sparse_forecasts())


def credit():
    from credit_accuracy import one_draw
    from credit_tables import TRAINING_ROWS, draws, table

    for name, data, developed in [
        ("taiwan", "Defaults of credit card clients, from 10,000 of them", "yes"),
        ("well-being", "Fifths of a survey's well-being score, from 1,000 people", "no"),
    ]:
        cases = draws(table(name), TRAINING_ROWS[name])
        loss = pd.DataFrame(one_draw(*case, name)[0] for case in cases).mean()
        rivals = loss.drop(["sampled", "variational", "isotropic"])
        best = f"{rivals.min():.3f}, {rivals.idxmin()}"
        yield ["Credit", data, f"log loss {loss['sampled']:.3f}", "", "", best, developed]


if __name__ == "__main__":
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    for study in (tasks, spark, pipeline, runs, credit):
        if study.__name__ in sys.argv or not sys.argv[1:]:
            for cells in study():
                print(f"| {' | '.join(cells)} |", flush=True)
