"""From samples of an input to all of it: the pipeline tasks of the Lotaru study.

The model's form was chosen on every other task in alphabetical order, so the rest are shown apart.
"""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from common import figure, in_processes, shared, show
from run_accuracy import forecast

import forerun

SHARES = {0.5: "half", 0.1: "tenth"}


def scored(test, median, lower, upper):
    ratio = np.asarray(median) / test["seconds"]
    return test[["task", "machine"]].assign(
        error=(ratio - 1).abs(),
        factor=np.maximum(ratio, 1 / ratio),
        held=test["seconds"].between(np.asarray(lower), np.asarray(upper)),
    )


def alone(case):
    runs, share = case
    train, test = runs[runs["fraction"] <= share], runs[runs["fraction"] == 1]
    found = scored(test, *forecast(train[["size", "seconds"]], test, "seconds", 1))
    centre = train["size"].mean()
    slope = np.linalg.lstsq((train[["size"]] - centre), train["seconds"])[0]
    line = train["seconds"].mean() + slope * (test["size"] - centre)
    return found.assign(share=share, line=(line / test["seconds"] - 1).abs())


def together(case):
    runs, share = case
    train, test = runs[runs["fraction"] <= share], runs[runs["fraction"] == 1]
    columns = train[["task", "machine", "size", "seconds"]]
    return scored(test, *forecast(columns, test, "seconds", 1, by="task")).assign(share=share)


def main():
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    table = pd.read_csv(shared("runs") / "lotaru.csv")
    table["task"] = table["pipeline"] + "/" + table["task"]
    tasks = [runs for _, runs in table.groupby(["task", "machine"])]
    pooled = pd.concat(in_processes(together, product([table], SHARES)))
    single = pd.concat(in_processes(alone, product(tasks, SHARES)))
    unused = sorted(set(table["task"]))[1::2]
    for share, words in SHARES.items():
        each, all_ = (found[found["share"] == share] for found in (single, pooled))
        error, line = each["error"].median(), each["line"].median()
        rest = each[each["task"].isin(unused)]
        limit = max(1.1 * line, line + 0.02)
        rows = [
            figure(f"median error (a line's: {line:.1%})", error, "{:.1%}", at_most=limit),
            figure("held by the 90% interval", each["held"].mean(), "{:.0%}", at_least=0.85),
            figure("the worst is off by", each["factor"].max(), "{:.1f}×", at_most=10),
            figure(
                f"on the tasks not used for the form (a line's: {rest['line'].median():.1%})",
                rest["error"].median(),
                "{:.1%}",
            ),
            figure("held on those", rest["held"].mean(), "{:.0%}"),
            figure("median error with by=", all_["error"].median(), "{:.1%}", at_most=error),
            figure("held with by=", all_["held"].mean(), "{:.0%}"),
            figure("the worst with by=", all_["factor"].max(), "{:.1f}×"),
        ]
        show(f"From up to a {words} of the input", rows)


if __name__ == "__main__":
    main()
