"""What every command does with a fit's record: open it, check it, and make its predictor."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from forerun.data.arguments import check_flag
from forerun.data.errors import InputError, warn
from forerun.data.files import Location
from forerun.family import family
from forerun.inference.checks.check import Check, Diagnosis, Status
from forerun.inference.fits import storage
from forerun.inference.fits.record import Record
from forerun.inference.forecasts import Forecaster, Predictor, TimePredictor
from forerun.inference.seeds import choose_seed


@runtime_checkable
class HasRecord(Protocol):
    """A `Fit`. This lets planning and reporting take one without importing `fit.py`."""

    _record: Record


type FitOrFile = HasRecord | Location
type Fits = FitOrFile | Iterable[FitOrFile] | Mapping[str, FitOrFile]


def open_record(fit: FitOrFile) -> Record:
    if isinstance(fit, HasRecord):
        return fit._record
    record = storage.load(fit)
    family(record.family)  # refuses a family that this version does not have
    return record


def named_fits(fits: Fits) -> dict[str, FitOrFile]:
    """A file goes by its path, and a fit without a name by its place in the list."""
    if isinstance(fits, HasRecord | str | os.PathLike) or not isinstance(fits, Iterable):
        fits = [fits]
    if isinstance(fits, Mapping):
        named = {str(name): fit for name, fit in fits.items()}
    else:
        named = {}
        for place, fit in enumerate(fits, start=1):
            name = f"fit {place}" if isinstance(fit, HasRecord) else str(fit)
            named[f"{name} ({place})" if name in named else name] = fit
    if not named:
        raise InputError("fits: found none, expected at least one fit.")
    for fit in named.values():
        if not isinstance(fit, HasRecord | str | os.PathLike):
            raise InputError(f"fits: found {type(fit).__name__}, expected a fit or its file.")
    return named


def input_files(records: Iterable[Record], *others: object) -> list[Location]:
    """The files that a report must not overwrite: the fits' sources, and the paths in `others`."""
    sources = [source for record in records for source in record.sources]
    return [*(other for other in others if isinstance(other, str | os.PathLike)), *sources]


def run_checks(record: Record, *, thorough: bool) -> tuple[Check, ...]:
    """The quick checks, which every fit stores, and with `thorough` the slow ones too."""
    checks = []
    for name, idata in record.idatas.items():
        found = []
        # Without chains no sampler check applies, and a quick fit need not load ArviZ to say so.
        if thorough or name in record.convergence:
            from forerun.inference.checks.sampler import sampler_checks

            found += sampler_checks(idata, record.convergence.get(name))
        found += family(record.family).checks(idata, record.seed, thorough)
        model = name if len(record.idatas) > 1 else ""
        checks += [replace(check, model=model) for check in found]
    return tuple(checks)


def checked(record: Record) -> Record:
    """The last step of every way of fitting: run the quick checks, and warn of what they found."""
    record = record.with_checks(run_checks(record, thorough=False))
    for note in record.notes:
        warn(note)
    for check in Diagnosis(record.checks).problems:
        warn(check.warning)
    return record


def repeat_warnings(record: Record) -> None:
    """Say again, wherever a fit is used, that it failed its checks or what limits it."""
    stored = Diagnosis(record.checks)
    if stored.verdict is Status.FAIL:
        warn(f"FAIL: {stored.headline} `forerun diagnose` says what to do.")
    for check in stored.problems:
        if family(record.family).bears_on_forecasts(check):
            warn(check.warning)


def seed_for(record: Record, given: int | None) -> int:
    return record.seed if given is None else choose_seed(given)


def predictor_of(record: Record, seed: int | None, options: Mapping[str, Any]) -> Predictor:
    kind = family(record.family)
    if unknown := sorted(options.keys() - set(kind.options)):
        raise InputError(f"The option {unknown[0]!r} does not apply to a {record.family} fit.")
    check_flag("sum_stage", options.get("sum_stage"))
    repeat_warnings(record)
    try:
        return kind.predictor(record, seed_for(record, seed), **options)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise storage.damaged("The file of this fit", error) from error


def forecaster_of(
    name: str, fit: Record | FitOrFile, seed: int | None, options: Mapping[str, Any]
) -> Forecaster:
    """The forecaster of a fit that forecasts time. `name` is for the error if it does not."""
    record = fit if isinstance(fit, Record) else open_record(fit)
    predictor = predictor_of(record, seed, options)
    if not isinstance(predictor, TimePredictor):
        raise InputError(f"{name}: a {record.family} fit forecasts no time, so it cannot plan.")
    return predictor.forecaster
