"""Running a fit's checks, and telling the user what they found."""

from dataclasses import replace

from forerun.data.errors import warn
from forerun.families import family
from forerun.inference.checks.check import Check, Diagnosis, Status
from forerun.inference.fits.record import Record


def run_checks(record: Record, *, thorough: bool) -> tuple[Check, ...]:
    """The quick checks, which every fit stores, and with `thorough` the slow ones too."""
    from forerun.inference.checks.sampler import sampler_checks

    checks = []
    for name, trace in record.traces.items():
        own = sampler_checks(trace) + family(record.family).checks(trace, record.seed, thorough)
        checks += [replace(check, model=name) if len(record.traces) > 1 else check for check in own]
    return tuple(checks)


def warn_of_problems(record: Record) -> None:
    for check in Diagnosis(record.checks).problems:
        warn(f"{check.status} on {check.title}. {check.message} {check.remedy}")


def repeat_failure(record: Record) -> None:
    stored = Diagnosis(record.checks)
    if stored.verdict is Status.FAIL:
        warn(f"FAIL: {stored.headline} `forerun diagnose` says what to do.")
