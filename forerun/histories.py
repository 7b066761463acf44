"""A history folder: each recurring job's time, cost and changes, and what could be saved."""

import re
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from forerun.data.arguments import checks_arguments
from forerun.data.errors import ForerunWarning, InputError, warn
from forerun.data.files import Location, check_writable, name_of, write_atomically
from forerun.data.prices import HOUR
from forerun.data.quantities import as_amount
from forerun.data.spark.history import Run, list_logs
from forerun.data.urls import AccessError
from forerun.inference.history.cache import Cache, digest
from forerun.inference.history.jobs import date_of
from forerun.inference.history.savings import compare_sizes
from forerun.inference.history.survey import Assessment, Finding, Survey, as_problem
from forerun.inference.seeds import check_whole, choose_seed

DRAWS, TUNE, CHAINS = 400, 200, 2  # a fifth of the usual steps, and enough to rank clusters
MAX_WARNINGS = 20
MAX_FILE_NAME = 50


@checks_arguments
def history(
    folder: Location,
    *,
    price: float | None = None,
    report: Location | None = None,
    fits: Location | None = None,
    cache: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """One row for each recurring job in a folder of Spark event logs, the largest `saving` first.

    `folder` is a path or a URL, and is only read. `price` is that of one machine for an hour, where
    each executor and the driver is a machine. Without it, costs are in machine-hours. The saving is
    that of the cheapest number of executors that is no slower than today's, at 95% confidence.

    `report` is an HTML file to write, and `fits` a folder in which to keep each job's fit.
    `attrs["skipped"]` says why each log was left out, and `attrs["unusual"]` lists each job's
    unusual runs.

    Results are kept under `cache`, by default the user's cache folder, so another call reads only
    the new logs and refits only their jobs. The work runs in `workers` processes, by default one a
    core, or on the Dask cluster at `scheduler`. `seed` is 0 unless it is given.
    """
    hourly = None if price is None else as_amount("price", price, zero=True)
    seed = choose_seed(0 if seed is None else seed)
    workers = None if workers is None else check_whole("workers", workers, 1, 1024)
    logs = list_logs(folder)
    if report is not None:
        check_writable(report)
    if fits is not None:
        check_writable(Path(fits, "fit.nc"))

    survey = Survey(Cache(folder, cache), workers, scheduler, progress)
    jobs, skipped = survey.read(logs)
    if not jobs:
        name, why = next(iter(skipped.items()))
        raise InputError(
            f"{name_of(folder)} has no log that can be read. The first is {name}. {why}"
        )
    if report is not None:
        check_writable(report, inputs=[run.log.location for job in jobs for run in job.runs])
    for name, why in list(skipped.items())[:MAX_WARNINGS]:
        warn(f"Skipped {name}. {why}")
    if len(skipped) > MAX_WARNINGS:
        warn(f"Skipped {len(skipped) - MAX_WARNINGS:,} more. The report lists them all.")

    findings = survey.assess(jobs, partial(_assess, seed=seed), seed)
    findings.sort(key=lambda f: (-np.nan_to_num(f.saved_seconds), -f.job.machine_seconds))
    table = pd.DataFrame([_row(finding, hourly) for finding in findings])
    if fits is not None:
        table["fit"] = [_keep(finding, Path(fits)) for finding in findings]
    table.attrs["skipped"] = skipped
    table.attrs["unusual"] = {
        job.name: {run.log.name: what for run, what in job.unusual.items()} for job in jobs
    }
    if report is not None:
        from forerun.reports.history import write_report

        write_report(name_of(folder), findings, skipped, hourly, report)
    survey.cache.prune()
    return table


def _assess(runs: Sequence[Run], seed: int) -> tuple[Assessment, bytes]:
    """This runs on a worker, which may share no disk with the caller, so the fit goes as bytes."""
    from forerun.families.spark import fit_spark
    from forerun.records import forecaster_of

    logs = [run.log.location for run in runs]
    sample = partial(fit_spark, logs, allow_mismatch=True, seed=seed, progress=False)
    try:
        with warnings.catch_warnings(action="ignore", category=ForerunWarning):
            fit = sample(draws=DRAWS, tune=TUNE, chains=CHAINS)
            if fit.verdict == "FAIL":  # short chains are the likeliest cause
                fit = sample()
            options = compare_sizes(forecaster_of("", fit, None, {}), runs[0].summary)
        with TemporaryDirectory() as scratch:
            fit.save(path := Path(scratch, "fit.nc"))
            content = path.read_bytes()
    except InputError as error:
        return Assessment(problem=as_problem(error), transient=isinstance(error, AccessError)), b""
    if fit.verdict == "FAIL":
        problem = "Its fit failed its checks. `forerun diagnose` says why."
        return Assessment(fit.verdict, problem=problem), content
    problem = "" if options else "It runs in local mode, so it has no executors to give up."
    return Assessment(fit.verdict, options, problem), content


def _row(finding: Finding, price: float | None) -> dict[str, object]:
    job, per_second = finding.job, (1 if price is None else price) / HOUR
    executors = job.typical("executors")
    unchanged = executors if finding.assessment.options else np.nan
    return {
        "job": job.name,
        "runs": len(job.runs),
        "last_run": date_of(job.runs[-1]),
        "seconds": job.typical("seconds"),
        "cost": job.typical("machine_seconds") * per_second,
        "total_cost": job.machine_seconds * per_second,
        "step": job.step,
        "trend": job.series.trend,
        "change": "; ".join(job.changes),
        "unusual": len(job.unusual),
        "failed": sum(run.summary.failed for run in job.runs),
        "executors": executors,
        "best_executors": finding.best.executors if finding.best else unchanged,
        "saving": finding.saved_seconds * per_second,
        "saving_share": finding.saving_share,
        "verdict": finding.assessment.verdict,
        "note": finding.assessment.problem,
    }


def _keep(finding: Finding, folder: Path) -> str:
    """Copy a job's fit to a file that is named after the job, and return its path."""
    if finding.fit is None:
        return ""
    name = finding.job.name
    stem = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:MAX_FILE_NAME].strip("-")
    if stem != name:  # two names could become one
        stem = f"{stem or 'job'}-{digest(name)[:6]}"
    write_atomically(path := folder / f"{stem}.nc", finding.fit.read_bytes())
    return str(path)
