"""Finding the cheapest cluster in 12 runs, on the Scout data.

Each search starts from three random runs, the same for forerun and for its rival. `learn` starts
from runs that span the settings instead, which is shown too.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
import run_rivals as rivals
from common import figure, in_processes, shared, show

from forerun.inference.learning.bayesian import Bayesian
from forerun.inference.learning.strategy import History

RUNS, FIRST, DRAWS, SPANNING_DRAWS = 12, 3, 6, 1


def bayesian(settings, seconds, price, tried, seed):
    strategy = Bayesian(settings, seed, "cost", price)
    while len(tried) < RUNS:
        rows, no = np.array(tried, int), np.zeros(len(tried), bool)
        done = settings.iloc[rows].reset_index(drop=True)
        history = History(done, rows, seconds[rows], no, no, done[[]])
        tried = [*tried, strategy.next(history).candidate]
    return tried


def likeliest(settings, seconds, price, tried):
    while len(tried) < RUNS:
        mean, sd = rivals.likeliest_gp(settings.iloc[tried], seconds[tried], settings, restarts=0)
        best = np.log(seconds * price)[tried].min()
        gain = rivals.expected_improvement(mean + np.log(price), sd, best)
        gain[tried] = -1
        tried = [*tried, int(gain.argmax())]
    return tried


def search(case):
    path, seed = case
    table = pd.read_csv(path)
    settings = table[["family", "cores_each", "machines"]].astype(
        {"cores_each": float, "machines": float}
    )
    seconds, price = table["seconds"].to_numpy(), table["price_per_hour"].to_numpy()
    extra = seconds * price / (seconds * price).min() - 1
    rng = np.random.default_rng(seed)
    first = rng.choice(len(table), FIRST, replace=False).tolist()
    found = {
        "workload": path.stem.removeprefix("scout-"),
        "forerun": extra[bayesian(settings, seconds, price, first, seed)].min(),
        "likeliest GP": extra[likeliest(settings, seconds, price, first)].min(),
        "random": np.mean([rng.choice(extra, RUNS, replace=False).min() for _ in range(500)]),
    }
    if seed < SPANNING_DRAWS:
        found["spanning start"] = extra[bayesian(settings, seconds, price, [], seed)].min()
    return found


def main(draws=DRAWS):
    cases = product(sorted(shared("runs").glob("scout-*.csv")), range(draws))
    table = pd.DataFrame(in_processes(search, cases)).groupby("workload").mean()
    print(table.map("{:.1%}".format).to_string(), end="\n\n")
    mean, gap = table.mean(), (table["forerun"] - table["random"]).max()
    show(
        f"Cost above the optimum after {RUNS} runs",
        [
            figure(
                "forerun, against the likeliest GP",
                mean["forerun"],
                "{:.1%}",
                at_most=mean["likeliest GP"],
            ),
            figure(
                f"over random search's ({mean['random']:.1%})",
                mean["forerun"] / mean["random"],
                "{:.2f}",
                at_most=1 / 3,
            ),
            figure("the most that a workload is worse than it", gap, "{:+.1%}", at_most=0.1),
            figure("from a spanning start", mean["spanning start"], "{:.1%}"),
        ],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
