"""Running a fit's checks, and telling the user what they found."""

from dataclasses import replace

import pandas as pd
import xarray as xr

from forerun.data.errors import warn
from forerun.families import family
from forerun.inference.checks.check import Check, Diagnosis, Status
from forerun.inference.fits.record import Record


def run_checks(record: Record, *, thorough: bool) -> tuple[Check, ...]:
    """The quick checks, which every fit stores, and with `thorough` the slow ones too."""
    checks = []
    for name, trace in record.idatas.items():
        own = _sampler_checks(trace, record.convergence.get(name), thorough)
        own += family(record.family).checks(trace, record.seed, thorough)
        checks += [replace(check, model=name) if len(record.idatas) > 1 else check for check in own]
    return tuple(checks)


def _sampler_checks(trace: xr.DataTree, table: pd.DataFrame | None, thorough: bool) -> list[Check]:
    if not thorough and "sample_stats" not in trace.children:
        return []  # none applies, and saying so is not worth the seconds that ArviZ takes to load
    from forerun.inference.checks.sampler import sampler_checks

    return sampler_checks(trace, table)


def warn_of_problems(record: Record) -> None:
    for check in Diagnosis(record.checks).problems:
        warn(f"{check.status} on {check.title}. {check.message} {check.remedy}")


def repeat_failure(record: Record) -> None:
    stored = Diagnosis(record.checks)
    if stored.verdict is Status.FAIL:
        warn(f"FAIL: {stored.headline} `forerun diagnose` says what to do.")
