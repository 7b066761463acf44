"""Measuring a Dask cluster: benchmark traces, and the times of whole jobs."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import pandas as pd

from forerun.data.arguments import checks_arguments
from forerun.data.arrays import Floats
from forerun.data.collect.dask_cluster import require_dask
from forerun.data.collect.matmul.runs import JOB_SETTINGS, JobTimes, as_jobs
from forerun.data.errors import ForerunWarning, InputError
from forerun.data.files import Location, check_writable
from forerun.data.quantities import Duration, as_seconds
from forerun.data.settings import Settings, as_table
from forerun.inference.benchmarking.budget import InterimFit
from forerun.inference.benchmarking.run_plan import job_to_plan, runs_to_make
from forerun.inference.seeds import choose_seed


@checks_arguments
def bench_matmul(
    settings: Settings,
    output: Location,
    *,
    scheduler: str | None = None,
    time_budget: Duration | None = None,
    job: Mapping[str, Any] | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Time a few waves of tiled multiplication tasks at several settings, and return the trace.

    `settings` is a dict with values for any of machines, slots, tile, replication, rows, inner,
    cols, density, right_density and skew, over which the runs are spread. Or it is a table with
    one run a row. Without a `scheduler` address, workers are started on this machine.

    Each run is added to `output` as it finishes, and the same call resumes.

    With a `time_budget`, later runs go where a short fit is least certain or, given a `job`
    (settings as for `plan`), to the plans for it that are still in contention.
    """
    require_dask()
    from forerun.inference.benchmarking.bench_session import default_machines, make_trace

    seed = choose_seed(seed)
    limit = math.inf if time_budget is None else as_seconds("time_budget", time_budget)
    if job is not None and (time_budget is None or not isinstance(settings, Mapping)):
        raise InputError(
            "job: it guides how a time budget is spent. Give a time budget, and no table of runs."
        )
    check_writable(output, inputs=_files(settings))
    sizes = partial(default_machines, scheduler)
    runs, candidates = runs_to_make(settings, sizes, time_budget is not None, seed)
    wanted = None if job is None else job_to_plan(job, candidates)
    return make_trace(
        runs,
        candidates,
        output,
        scheduler=scheduler,
        limit=limit,
        refit=partial(_interim_fit, job=wanted, seed=seed),
        seed=seed,
        progress=progress,
    )


@checks_arguments
def time_matmul(
    jobs: Settings,
    output: Location | None = None,
    *,
    scheduler: str | None = None,
    sum_stage: bool = True,
    seed: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Run whole jobs, in order, and return their table with `seconds`.

    `jobs` is a table, or a dict that stands for every combination, of the settings that a task
    fit forecasts. Each product is checked against NumPy. `output` is written anew after each job.
    Without a `scheduler` address, workers are started on this machine.
    """
    require_dask()
    from forerun.inference.benchmarking.bench_session import time_jobs

    seed, job_times = choose_seed(seed), JobTimes(as_table(jobs, JOB_SETTINGS))
    if output is not None:
        check_writable(output, inputs=_files(jobs))
    return time_jobs(
        job_times, output, scheduler=scheduler, sum_stage=sum_stage, seed=seed, progress=progress
    )


def _files(settings: Settings) -> list[Location]:
    return [settings] if isinstance(settings, str | os.PathLike) else []


def _interim_fit(trace: pd.DataFrame, job: Mapping[str, Any] | None, seed: int) -> InterimFit:
    """A short fit only guides the choice of runs, so its warnings are not for the user."""
    from forerun.families.tasks import fit_tasks

    quiet = partial(warnings.catch_warnings, action="ignore", category=ForerunWarning)
    with quiet():
        fit = fit_tasks(trace, seed=seed, progress=False, chains=2, draws=200, tune=200)
        plans = None if job is None else fit.plan(job)

    def forecast(runs: pd.DataFrame) -> Floats:
        with quiet():
            return fit.predict_draws(pd.DataFrame(map(asdict, as_jobs(runs)))).to_numpy()

    return InterimFit(forecast, plans)
