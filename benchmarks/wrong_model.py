"""Coverage when a cluster breaks the task model's assumptions, and whether `diagnose` notices."""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from common import in_processes
from scores import scores, summary
from truth import random_jobs

import forerun
from forerun.inference.checks.sampler import RULES
from forerun.inference.seeds import stream

TRACES, RUNS, JOBS = 12, 14, 20
# The chains are short to save time, so the checks of the sampler are left out. So is the one
# that says how few block shapes the simulated design has, whatever the fault.
IGNORED = {rule.name for rule in RULES} | {"GP length scales"}


class HeavyTails(forerun.SimulatedCluster):
    """Each event is also multiplied by a Pareto factor with mean 1 and tail index 2.2."""

    def _event_noise(self, parts, rng):
        return super()._event_noise(parts, rng) * (1 + rng.pareto(2.2, len(parts))) * 1.2 / 2.2


class Stragglers(forerun.SimulatedCluster):
    """One task in 25 takes three times as long."""

    def _event_noise(self, parts, rng):
        return super()._event_noise(parts, rng) * (3 if rng.random() < 0.04 else 1)


class TilesTogether(forerun.SimulatedCluster):
    """A task's reads are all local or all remote."""

    def _localities(self, share, reads, rng):
        return np.repeat(super()._localities(share, 1, rng), reads)


FAULTS = {
    "none": forerun.SimulatedCluster,
    "heavy tails": HeavyTails,
    "stragglers": Stragglers,
    "correlated locality": TilesTogether,
}


def study(case):
    fault, seed = case
    cluster, jobs = FAULTS[fault](surface_seed=seed), random_jobs(JOBS, stream(seed, "jobs"))
    trace = cluster.trace(cluster.design(RUNS), seed=seed)
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        fit = forerun.fit_tasks(trace, seed=seed, chains=1, tune=200, draws=500, progress=False)
        draws = fit.predict_draws(jobs).to_numpy()
    raised = [check.name for check in fit.diagnose().problems if check.name not in IGNORED]
    seconds = cluster.time_jobs(jobs, seed=stream(seed, "timing"))
    return scores(draws, seconds).assign(fault=fault), {"fault": fault} | dict.fromkeys(raised, 1)


def main(traces=TRACES):
    scored, raised = zip(*in_processes(study, product(FAULTS, range(traces))), strict=True)
    print(summary(pd.concat(scored), "fault"), end="\n\n")
    checks = pd.DataFrame(raised).set_index("fault").notna()
    counts = checks.assign(any=checks.any(axis="columns")).groupby("fault", sort=False).sum()
    print(f"Fits, of {traces}, for which a check says REVIEW or FAIL\n{counts.T.to_string()}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
