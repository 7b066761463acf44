"""Whether a job's interval falls short because of the fit, or of the step from tasks to jobs.

Each cluster is one draw from the priors. A job on it has three distributions: the forecast from a
fit, the forecast from the true parameters, and runs event by event. The first two differ only by
inference, and the last two only by the forecast's approximations.
"""

import warnings

import numpy as np
import pandas as pd
from common import figure, in_processes, show
from truth import PRIORS, DrawnCluster, TrueTasks, forecast_only_fit, random_jobs

import forerun
from forerun.data.tables import read_table
from forerun.data.tasks.reader import read_trace
from forerun.inference.seeds import stream
from forerun.inference.tasks.fitting import TAIL_POWER
from forerun.inference.tasks.forecast import TaskForecaster
from forerun.models.tasks.observations import observe

CLUSTERS, JOBS, RUNS_OF_A_JOB = 100, 12, 6


def held(draws, seconds):
    """The share of the `seconds` that the 90% intervals hold. Both have a row for each job."""
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=1, keepdims=True)
    return ((lower < seconds) & (seconds < upper)).mean()


def study(seed):
    design, jobs = forerun.SimulatedCluster().design(), random_jobs(JOBS, stream(seed, "jobs"))
    cluster = DrawnCluster.draw(seed, design)
    observed = observe(read_trace(cluster.trace(design, seed=seed)), PRIORS)
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        fit = forecast_only_fit(observed, seed, draws=400)
        fitted = fit.predict_draws(jobs, sum_stage=False).to_numpy()
    oracle = TaskForecaster({"": TrueTasks(cluster, design, TAIL_POWER)}, seed, sum_stage=False)
    true = oracle.draws(oracle.settings(read_table(jobs)), oracle.size)
    repeated = jobs.loc[jobs.index.repeat(RUNS_OF_A_JOB)]
    runs = cluster.time_jobs(repeated, sum_stage=False, seed=stream(seed, "timing"))
    runs = runs.reshape(JOBS, RUNS_OF_A_JOB)

    error = np.log(true).mean(axis=1) - np.log(runs).mean(axis=1)
    by_chance = np.log(runs).var(axis=1, ddof=1) / RUNS_OF_A_JOB
    return {
        "the fit, of the runs": held(fitted, runs),
        "the fit, of the true parameters' forecast": held(fitted, true),
        "the true parameters, of the runs": held(true, runs),
        "bias": error.mean(),
        "squared error": (error**2 - by_chance).mean(),
    }


def main():
    table = pd.DataFrame(in_processes(study, range(CLUSTERS)))
    mean, error = table.mean(), table.sem()
    coverages = [
        figure(f"90% interval of {pair} (± {error[pair]:.1%})", mean[pair], "{:.1%}")
        for pair in table.columns[:3]
    ]
    errors = [
        figure("bias of the true parameters' forecast", mean["bias"], "{:+.1%}"),
        figure("its root mean square error", np.sqrt(mean["squared error"]), "{:.1%}"),
    ]
    show(f"{CLUSTERS} clusters", coverages + errors)


if __name__ == "__main__":
    main()
