"""What a run fit costs: a refit inside the learning loop, a long history, and many forecasts.

`against_release.py` compares the speed of forecasts with the first release's.
"""

import warnings

import numpy as np
import pandas as pd
import run_rivals as rivals
from common import figure, peak_bytes, show, timed

import forerun
from forerun.data.settings import settings_grid
from forerun.inference.learning.bayesian import Bayesian
from forerun.inference.learning.strategy import History
from forerun.inference.sampling import compiling

GRID = settings_grid(
    {"machines": np.arange(1.0, 26), "size": [1.0, 2, 4, 8, 16], "type": list("abcd")}
)


def seconds(settings, rng):
    speed = settings["type"].map({"a": 1, "b": 1.3, "c": 0.8, "d": 2})
    plain = 20 + 100 * settings["size"] / settings["machines"] / speed + settings["machines"]
    return (plain * rng.lognormal(0, 0.04, len(settings))).to_numpy()


def refit(rng):
    strategy, ours, theirs, compiled = Bayesian(GRID, 1), [], [], []
    for size in (10, 18, 19, 20, 21, 22):
        rows, no = rng.choice(len(GRID), size, replace=False), np.zeros(size, bool)
        done = GRID.iloc[rows].reset_index(drop=True)
        history = History(done, rows, seconds(done, rng), no, no, done[[]])
        ours.append(timed(strategy.next, history)[0])
        theirs.append(timed(rivals.likeliest_gp, done, history.seconds, GRID)[0])
        compiled.append(len(compiling._compiled))
    step, peer = np.median(ours[1:]), np.median(theirs[1:])
    return [
        figure("a refit and a choice among 500", step, "{:.2f} s"),
        figure("over scikit-learn's GP fit and forecast", step / peer, "{:.1f}×"),
        figure("compilations after the first", compiled[-1] - compiled[0], "{}", at_most=0),
    ]


def history(count, rng):
    """Runs whose settings all differ."""
    machines, kinds = rng.integers(1, 26, count).astype(float), rng.choice(list("abcd"), count)
    table = pd.DataFrame({"machines": machines, "size": rng.uniform(1, 16, count), "type": kinds})
    return table.assign(seconds=seconds(table, rng))


def long_history(rng):
    short = timed(forerun.fit_runs, history(10_000, rng), "seconds", seed=1)[0]
    long, fit = timed(forerun.fit_runs, history(100_000, rng), "seconds", seed=1)
    forecasting, found = timed(fit.predict, history(100_000, rng))
    held = found["seconds"].between(found["lower"], found["upper"]).mean()
    return [
        figure(f"the fit, which ends in {fit.verdict}", long, "{:.0f} s"),
        figure("over that of 10,000", long / short, "{:.1f}×", at_most=15),
        figure("100,000 forecasts", forecasting, "{:.1f} s"),
        figure("new runs held by the 90% interval", held, "{:.0%}"),
        figure("most memory", peak_bytes() / 1e9, "{:.2f} GB", at_most=4),
    ]


def main():
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    rng = np.random.default_rng(1)
    show("In the loop, at about 20 runs", refit(rng))
    show("100,000 distinct settings", long_history(rng))


if __name__ == "__main__":
    main()
