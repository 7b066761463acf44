"""Measuring a Dask cluster: benchmark traces, and the times of whole jobs."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.csv_text import to_csv
from forerun.data.errors import ForerunWarning, InputError, warn
from forerun.data.files import Location, check_writable, write_atomically
from forerun.data.matmul.log import TraceLog, open_log
from forerun.data.matmul.runs import DEFAULTS, as_jobs, read_runs
from forerun.data.quantities import Duration, as_seconds
from forerun.data.settings import check_names
from forerun.data.tables import Table, read_table
from forerun.data.tasks.fill import DENSE, FILL
from forerun.data.tasks.jobs import SIDES, SPLITS, Job, read_jobs
from forerun.data.tasks.trace import SETTINGS
from forerun.fit import Settings, as_table
from forerun.inference.benchmarking import design
from forerun.inference.benchmarking.loop import Belief, measure_all, spend
from forerun.inference.progress import progress_bar
from forerun.inference.seeds import choose_seed, stream

if TYPE_CHECKING:
    from forerun.data.matmul.bench import Workbench

JOB_SETTINGS = tuple(field.name for field in fields(Job))
LOCAL_MACHINES = (1, 2)
FIRST_SHARE = 0.6  # of the design, which is run before a budget's first fit
CANDIDATES = 100


def bench_matmul(
    settings: Settings,
    output: Location,
    *,
    scheduler: str | None = None,
    budget: Duration | None = None,
    job: Mapping[str, Any] | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Time a few waves of tiled multiplication tasks at several settings, and return the trace.

    `settings` is a dict with values for any of machines, slots, tile, replication, rows, inner,
    cols, density, right_density and skew, over which the runs are spread. Or it is a table with
    one run a row. Without a `scheduler` address, workers are started on this machine.

    Each run is added to `output` as it finishes, and the same call resumes.

    With a `budget` of time, later runs go where a short fit is least certain or, given a `job`
    (settings as for `plan`), to the plans for it that are still in contention.
    """
    _require_dask()
    from forerun.data.matmul.bench import Workbench, warm_up
    from forerun.data.matmul.engine import open_engine

    seed = choose_seed(seed)
    limit = math.inf if budget is None else as_seconds("budget", budget)
    if job is not None and (budget is None or not isinstance(settings, Mapping)):
        raise InputError(
            "job: it guides the runs of a budget. Give a budget, and no table of runs."
        )
    check_writable(output, inputs=_files(settings))
    runs, candidates = _runs(settings, scheduler, budget is not None, seed)
    wanted = None if job is None else _job_to_plan(job, candidates)

    with open_log(Path(output)) as log:
        to_do = log.missing(runs)
        if budget is None and (others := len(log.runs) - len(runs) + len(to_do)):
            warn(f"{output} also holds {others} runs at other settings. They are kept.")
        if log.elapsed < limit and (len(to_do) or len(candidates)):
            jobs = as_jobs(to_do) + as_jobs(candidates)
            with open_engine(scheduler, jobs) as engine:
                rng = stream(seed, "tiles", log.last_run)
                warm_up(engine, jobs, rng)
                believe = partial(_believe, job=wanted, seed=seed)
                _measure(Workbench(engine, log, rng), to_do, candidates, limit, believe, progress)
        return _finished(log, runs, limit)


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
    _require_dask()
    from forerun.data.matmul.bench import attempt, warm_up
    from forerun.data.matmul.engine import open_engine

    rng = stream(choose_seed(seed), "tiles")
    table = as_table(jobs, JOB_SETTINGS)
    settings = _job_settings(table)
    if output is not None:
        check_writable(output, inputs=_files(jobs))
    listed = [Job(*row) for row in settings[list(JOB_SETTINGS)].itertuples(index=False, name=None)]
    # A fit would fill these in from its own trace, so the table must say what was run.
    used = {table.find(name) or name: settings[name].to_numpy() for name in ("replication", "tile")}
    frame = table.frame.assign(**used)
    frame = frame.drop(columns=table.find("seconds") or [])
    seconds = np.full(len(listed), np.nan)

    def timed() -> pd.DataFrame:
        return frame.assign(seconds=seconds).loc[~np.isnan(seconds)]

    with open_engine(scheduler, listed, sum_stage) as engine, progress_bar(progress) as bar:
        warm_up(engine, listed, rng)
        for row in bar.track(range(len(listed)), description="Timing jobs"):
            if timing := attempt(engine, listed[row], rng, "job", sum_stage=sum_stage):
                seconds[row] = round(timing.seconds, 6)
                if output is not None:
                    write_atomically(output, to_csv(timed()).encode())
    if timed().empty:
        raise InputError("No job finished, because the cluster lost workers.")
    return timed()


def _require_dask() -> None:
    if find_spec("distributed") is None:
        raise InputError("Benchmarks run on Dask. Install it with: pip install 'forerun[dask]'")


def _files(settings: Settings) -> list[Location]:
    return [settings] if isinstance(settings, str | os.PathLike) else []


def _job_settings(table: Table) -> pd.DataFrame:
    rows = len(table.frame)
    return read_jobs(table, {name: np.full(rows, float(v)) for name, v in DEFAULTS.items()})


def _runs(
    settings: Settings, scheduler: str | None, choosing: bool, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The runs that are settled from the start, in order, and those that may be chosen later."""
    from forerun.data.matmul.engine import count_workers

    if not isinstance(settings, Mapping):
        table = read_table(settings, expect=SETTINGS)
        table.require("machines")
        runs = read_runs(table)
        return runs, runs.iloc[:0]
    space = design.read_space(settings)
    if "machines" not in design.listed(settings):
        sizes = (
            LOCAL_MACHINES if scheduler is None else design.cluster_sizes(count_workers(scheduler))
        )
        space["machines"] = list(sizes)
    if "replication" not in design.listed(settings):
        space["replication"] = design.replications(max(space["machines"]))
    runs = design.design(space, FIRST_SHARE if choosing else 1)
    runs = runs.iloc[stream(seed, "order").permutation(len(runs))]
    return runs, design.spread(space, CANDIDATES) if choosing else runs.iloc[:0]


def _job_to_plan(job: Mapping[str, Any], runs: pd.DataFrame) -> dict[str, list[Any]]:
    """The job, checked now rather than after the first runs, on the benchmark's clusters."""
    if not isinstance(job, Mapping):
        raise InputError(f"job: found {type(job).__name__}, expected a dict of settings.")
    check_names(job, JOB_SETTINGS)
    wanted = {name: sorted(set(runs[name].tolist())) for name in ("machines", "slots")}
    wanted |= {name: [runs[name].mode()[0]] for name in ("replication", "tile")}
    wanted |= {n: [runs[n].iloc[0] if runs[n].nunique() == 1 else DENSE[n]] for n in FILL}
    wanted |= design.listed(job)
    for side in (side for side in SIDES if side not in wanted):
        raise InputError(f"job: {side!r} is missing. Give the sides m, l and n.")
    _job_settings(as_table(dict.fromkeys(SPLITS, 1) | wanted, JOB_SETTINGS))
    return wanted


def _measure(
    bench: "Workbench",
    runs: pd.DataFrame,
    candidates: pd.DataFrame,
    limit: float,
    believe: "partial[Belief]",
    progress: bool,
) -> None:
    before = bench.log.last_run
    with progress_bar(progress) as bar:
        task = bar.add_task("", total=limit if len(candidates) else len(runs))

        def show(text: str) -> None:
            done = bench.elapsed if len(candidates) else bench.log.last_run - before
            bar.update(task, description=text, completed=done)

        measure_all(bench, runs, limit, show)
        if len(candidates):
            spend(bench, candidates, limit, believe, show)


def _believe(trace: pd.DataFrame, job: Mapping[str, Any] | None, seed: int) -> Belief:
    """A short fit only steers, so its warnings are not for the user."""
    from forerun.families.tasks import fit_tasks

    quiet = partial(warnings.catch_warnings, action="ignore", category=ForerunWarning)
    with quiet():
        fit = fit_tasks(trace, seed=seed, progress=False, chains=2, draws=200, tune=200)
        plans = None if job is None else fit.plan(job)

    def forecast(runs: pd.DataFrame) -> Floats:
        with quiet():
            return fit.predict_draws(pd.DataFrame(map(asdict, as_jobs(runs)))).to_numpy()

    return Belief(forecast, plans)


def _finished(log: TraceLog, runs: pd.DataFrame, limit: float) -> pd.DataFrame:
    if not log.runs:
        raise InputError("No run finished, so there is no trace.")
    if left := len(log.missing(runs)):
        remedy = "The same command" if log.elapsed < limit else "A larger budget"
        warn(f"{left} of the {len(runs)} planned runs are not in the trace. {remedy} adds them.")
    return log.read()
