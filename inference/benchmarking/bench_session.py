"""One benchmark session: connect to a cluster, then record a trace or time whole jobs.

Of this package, only this module needs Dask.
"""

import math
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from forerun.data.collect.matmul.engine import (
    TraceRecorder,
    attempt,
    count_workers,
    open_engine,
    warm_up,
)
from forerun.data.collect.matmul.runs import JobTimes, as_jobs
from forerun.data.collect.matmul.trace_log import TraceLog, open_log
from forerun.data.errors import InputError, warn
from forerun.data.files import Location, write_atomically
from forerun.data.tables import to_csv
from forerun.inference.benchmarking.budget import InterimFit, measure_all, spend_budget
from forerun.inference.benchmarking.run_plan import cluster_sizes
from forerun.inference.parallel import progress_bar
from forerun.inference.seeds import stream

LOCAL_MACHINES = (1, 2)


def default_machines(scheduler: str | None) -> list[int]:
    return list(LOCAL_MACHINES) if scheduler is None else cluster_sizes(count_workers(scheduler))


def make_trace(
    runs: pd.DataFrame,
    candidates: pd.DataFrame,
    output: Location,
    *,
    scheduler: str | None,
    limit: float,
    refit: Callable[[pd.DataFrame], InterimFit],
    seed: int,
    progress: bool,
) -> pd.DataFrame:
    """Add the runs that `output` lacks, and then candidates until `limit` seconds are spent."""
    with open_log(Path(output)) as log:
        to_do = log.missing(runs)
        if limit == math.inf and (others := len(log.runs) - len(runs) + len(to_do)):
            warn(f"{output} also holds {others} runs at other settings. They are kept.")
        if log.elapsed < limit and (len(to_do) or len(candidates)):
            jobs = as_jobs(to_do) + as_jobs(candidates)
            with open_engine(scheduler, jobs) as engine:
                rng = stream(seed, "tiles", log.last_run)
                warm_up(engine, jobs, rng)
                _measure(TraceRecorder(engine, log, rng), to_do, candidates, limit, refit, progress)
        return _finished(log, runs, limit)


def time_jobs(
    job_times: JobTimes,
    output: Location | None,
    *,
    scheduler: str | None,
    sum_stage: bool,
    seed: int,
    progress: bool,
) -> pd.DataFrame:
    jobs, rng = job_times.jobs, stream(seed, "tiles")
    with open_engine(scheduler, jobs, sum_stage) as engine, progress_bar(progress) as bar:
        warm_up(engine, jobs, rng)
        for row in bar.track(range(len(jobs)), description="Timing jobs"):
            if timing := attempt(engine, jobs[row], rng, "job", sum_stage=sum_stage):
                job_times.seconds[row] = round(timing.seconds, 6)
                if output is not None:
                    write_atomically(output, to_csv(job_times.timed()).encode())
    if (timed := job_times.timed()).empty:
        raise InputError("No job finished, because the cluster lost workers.")
    return timed


def _measure(
    recorder: TraceRecorder,
    runs: pd.DataFrame,
    candidates: pd.DataFrame,
    limit: float,
    refit: Callable[[pd.DataFrame], InterimFit],
    progress: bool,
) -> None:
    before = recorder.log.last_run
    with progress_bar(progress) as bar:
        task = bar.add_task("", total=limit if len(candidates) else len(runs))

        def show(text: str) -> None:
            done = recorder.elapsed if len(candidates) else recorder.log.last_run - before
            bar.update(task, description=text, completed=done)

        measure_all(recorder, runs, limit, show)
        if len(candidates):
            spend_budget(recorder, candidates, limit, refit, show)


def _finished(log: TraceLog, runs: pd.DataFrame, limit: float) -> pd.DataFrame:
    if not log.runs:
        raise InputError("No run finished, so there is no trace.")
    if left := len(log.missing(runs)):
        remedy = "The same command" if log.elapsed < limit else "A larger time budget"
        warn(f"{left} of the {len(runs)} planned runs are not in the trace. {remedy} adds them.")
    return log.read()
