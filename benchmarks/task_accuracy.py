"""Forecasts of each cluster's jobs from its trace alone, against their measured times."""

import warnings

import numpy as np
import pandas as pd
from common import clusters, figure, save_figure, show

import forerun
from forerun.inference.tasks.events import FittedTrace
from forerun.reports.style import house_style

MEAN_ERROR = {"first": 0.02, "second": 0.035, "third": 0.035}
SPLITS = ["fm", "fl", "fn"]


def accuracy(forecast, most):
    seconds, lower, upper = forecast["seconds"], forecast["lower"], forecast["upper"]
    error = forecast["median"] / seconds - 1
    slots = forecast["machines"] * forecast["slots"]
    groups = {
        "on up to 3 machines": forecast["machines"] <= 3,
        "with a last wave at most half full": (forecast[SPLITS].prod(axis=1) - 1) % slots
        < slots / 2,
    }
    return [
        figure("mean error of the median", error.abs().mean(), "{:.1%}", at_most=most),
        figure("worst error", error.abs().max(), "{:.1%}", at_most=0.12),
        figure(
            "held by the 90% interval",
            seconds.between(lower, upper).mean(),
            "{:.0%}",
            at_least=0.85,
        ),
        figure("its mean width", ((upper - lower) / seconds).mean(), "{:.1%}", at_most=0.15),
        figure("bias", error.mean(), "{:+.1%}"),
        *(
            figure(f"  {name} ({rows.sum()})", error[rows].mean(), "{:+.1%}")
            for name, rows in groups.items()
        ),
    ]


def slow_hosts(fit, trace):
    """How much more a host's mean residual over all runs varies than if hosts were alike."""
    fitted = FittedTrace(fit.trace, fit.seed)
    tasks = fitted.model.thinned(20).task_moments(fitted.events)
    residual = ((tasks["seconds"] - tasks["mean"]) / tasks["variance"] ** 0.5).to_numpy()
    host = pd.read_csv(trace).groupby(["run", "task"], sort=False)["host"].first().to_numpy()
    by_host = pd.Series(residual - residual.mean()).groupby(host)
    ratio = (by_host.sum() ** 2 / by_host.size()).sum() / (by_host.ngroups - 1) / np.var(residual)
    return figure("variance between hosts, over chance", ratio, "{:.1f}×")


def close_splits(fit, forecast):
    close = forecast.query("machines == 6").groupby(SPLITS, as_index=False).mean()
    settings = close[["m", "l", "n", *SPLITS, "machines", "slots", "seconds"]]
    ranked = fit.plan(settings, top=0, sum_stage=False)
    slower = ranked["seconds"][0] / ranked["seconds"].min() - 1
    correlation = ranked["mean"].corr(ranked["seconds"], method="spearman")
    return [
        figure(
            f"the choice among {len(close)} splits, over the fastest",
            slower,
            "{:.1%}",
            at_most=0.035,
        ),
        figure("rank correlation", correlation, "{:.2f}", at_least=0.9),
    ]


def main():
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    for name, (trace, jobs) in clusters().items():
        fit = forerun.fit_tasks(trace, seed=1)
        forecast = fit.predict(jobs, sum_stage=False)
        figures = [*accuracy(forecast, MEAN_ERROR[name]), slow_hosts(fit, trace)]
        if name == "first":
            with house_style():
                save_figure(fit.figures(jobs, sum_stage=False)["forecasts"], "forecasts")
        else:
            figures += close_splits(fit, forecast)
        show(f"The {name} cluster, {len(forecast)} timings", figures)


if __name__ == "__main__":
    main()
