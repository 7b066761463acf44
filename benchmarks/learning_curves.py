"""How quickly each strategy learns the simulated workbench.

The error is the mean relative error over all 200 assignments, against the times without noise.
Every run counts, a test set's and a screen's too. A study that has ended keeps its last error.
"""

import sys
import time
from itertools import product

import nimo_workbench
import numpy as np
import pandas as pd
from common import figure, in_processes, save_figure, show

from forerun.inference.learning.strategies import make_strategy
from forerun.inference.learning.strategy import History
from forerun.inference.seeds import stream

SEEDS, RUNS, TARGET = 10, 10, 0.10
MOST_RUNS = 30  # with regressions. The Bayesian model stops at RUNS, since each costs a refit
DEFAULT, NIMO = "bayesian (default)", "nimo"
VARIED = [
    ("order", "screen"),
    ("attributes", "latency,memory,speed"),
    ("add_attribute", "competing"),
    ("next_predictor", "improvement"),
    ("next_predictor", "largest-error"),
    ("assignments", "L2-I2"),
    ("accuracy", "test-set"),
    ("terms", "pairs"),
]
# Each study's strategy, options, and whether it sees the occupancies.
BAYESIAN = {
    DEFAULT: ("bayesian", {}, False),
    "bayesian, occupancies": ("bayesian", {}, True),
    "random, Bayesian model": ("random", {}, False),
}
STUDIES = {
    **BAYESIAN,
    "random, regressions": ("random", {"model": "regression"}, True),
    NIMO: ("nimo", {}, True),
    **{f"{option}={value}": ("nimo", {option: value}, True) for option, value in VARIED},
}
PANELS = {
    "The strategies": list(STUDIES)[:5],
    "nimo: predictors and attributes": [NIMO, *list(STUDIES)[5:10]],
    "nimo: assignments, accuracy and terms": [NIMO, *list(STUDIES)[10:]],
}


def curve(case):
    """The simulated hours spent and the error, after each run of one study."""
    label, seed = case
    name, options, occupancies = STUDIES[label]
    candidates = nimo_workbench.assignments()
    truth = nimo_workbench.true_seconds(candidates).sum(axis=1).to_numpy()
    strategy = make_strategy(
        name,
        candidates,
        seed,
        goal="accuracy",
        price=None,
        deadline=None,
        volume=None,
        options=options,
    )
    most = RUNS if label in BAYESIAN else MOST_RUNS
    # Every strategy meets the same noise on its nth run, and a repeat meets new noise.
    noise = nimo_workbench.measure(candidates[:most], stream(seed, "noise"))
    noise = (noise / nimo_workbench.true_seconds(candidates[:most])).to_numpy()
    chosen, rows, start = [], [], time.process_time()
    history = history_of(candidates, chosen, noise, occupancies)
    while len(chosen) < most and (best := strategy.next(history).candidate) is not None:
        chosen.append(best)
        history = history_of(candidates, chosen, noise, occupancies)
        forecast = strategy.forecast(history)
        error = np.nan if forecast is None else np.mean(abs(forecast / truth - 1))
        rows.append((len(chosen), history.seconds.sum() / 3600, error))
    table = pd.DataFrame(rows, columns=["runs", "hours", "error"])
    return table.assign(study=label, seed=seed, cpu=time.process_time() - start)


def history_of(candidates, chosen, noise, occupancies):
    settings = candidates.iloc[chosen].reset_index(drop=True)
    seconds = nimo_workbench.true_seconds(settings) * noise[: len(chosen)]
    never = np.zeros(len(chosen), bool)
    resources = seconds if occupancies else seconds[[]]
    total = seconds.sum(axis=1).to_numpy()
    return History(settings, np.array(chosen, int), total, never, never, resources)


def outcome(own):
    """One study's errors, and the point from which its error stays under the target."""
    early = own[own["runs"] <= RUNS].iloc[-1]
    settled = own[(own["error"] < TARGET)[::-1].cummin()[::-1]]
    runs, hours = settled.iloc[0][["runs", "hours"]] if len(settled) else (np.inf, np.inf)
    last = own.iloc[-1]
    ending = {"last_error": last["error"], "last_run": last["runs"]}
    return pd.Series(
        {"error": early["error"], "spent": early["hours"], "runs": runs, "hours": hours, **ending}
    )


def summary(outcomes):
    def row(own):
        return pd.Series(
            {
                f"error % at {RUNS} runs": 100 * own["error"].mean(),
                "worst seed": 100 * own["error"].max(),
                "hours spent": own["spent"].mean(),
                "seeds that get under": np.isfinite(own["runs"]).sum(),
                "median runs": own["runs"].median(),
                "median hours": own["hours"].median(),
                "last run": own["last_run"].mean(),
                "last error %": 100 * own["last_error"].mean(),
            }
        )

    table = outcomes.groupby("study", sort=False).apply(row).replace(np.inf, np.nan)
    return table.to_string(float_format="{:.1f}".format, na_rep="-")


def error_of_regressions_on_everything():
    """What straight lines still miss when they are given every assignment, without noise."""
    settings = nimo_workbench.assignments()
    x, truth = settings.assign(one=1.0), nimo_workbench.true_seconds(settings).sum(axis=1)
    return np.mean(abs(x @ np.linalg.lstsq(x, truth)[0] / truth - 1))


def mean_curve(own):
    """The mean over the seeds of the time and the error after each run."""
    wide = own.pivot(index="runs", columns="seed", values=["hours", "error"]).ffill()
    return wide["hours"].mean(axis=1), 100 * wide["error"].mean(axis=1)


def draw(table):
    from forerun.reports import style

    with style.house_style():
        picture = style.blank(4.6)
        picture.set_figwidth(10.5)
        axes = picture.subplots(1, len(PANELS), sharex=True, sharey=True)
        for ax, (title, labels) in zip(axes, PANELS.items(), strict=True):
            ax.axhline(100 * TARGET, color=style.GREY, linewidth=0.8, linestyle=":")
            for label in labels:
                look = (
                    {"color": style.INK, "zorder": 1.9, "linewidth": 2.5} if label == NIMO else {}
                )
                ax.plot(*mean_curve(table[table["study"] == label]), ".-", label=label, **look)
            ax.set(title=title, xlabel="simulated hours spent")
            ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2))
        style.log_scale(axes[0], "y", max_ticks=9)
        axes[0].set_ylabel("mean error, %")
        save_figure(picture, "learning-curves")


def main(seeds=SEEDS):
    table = pd.concat(in_processes(curve, product(STUDIES, range(seeds))), ignore_index=True)
    outcomes = table.groupby(["study", "seed"], sort=False).apply(outcome)
    print(summary(outcomes), end="\n\n")
    errors, cpu = outcomes.loc[DEFAULT, "error"], table.loc[table["runs"] == 1, "cpu"].sum()
    rows = [
        figure(f"default: error after {RUNS} runs", errors.mean(), "{:.1%}", at_most=TARGET),
        figure("default: the same on the worst seed", errors.max(), "{:.1%}"),
        figure("regressions on all 200 runs", error_of_regressions_on_everything(), "{:.1%}"),
        figure("processor seconds for all the studies", cpu, "{:.0f}"),
    ]
    show(f"The simulated workbench, {seeds} seeds", rows)
    draw(table)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
