"""Reports: each fit's checks, forecasts and its family's figures, gathered into one page."""

from typing import Any

from forerun.data.arguments import checks_arguments
from forerun.data.files import Location, check_writable, rereadable
from forerun.data.tables import Source
from forerun.family import family
from forerun.inference.checks.check import Diagnosis
from forerun.inference.fits.record import Record
from forerun.inference.forecasts import TimePredictor, accuracy
from forerun.records import (
    Fits,
    input_files,
    named_fits,
    open_record,
    predictor_of,
    run_checks,
    seed_for,
)
from forerun.reports.fits import Reviewed, fits_page
from forerun.reports.page import Page, write_page
from forerun.reports.style import house_style


@checks_arguments
def report(fits: Fits, path: Location, against: Source | None = None, **options: Any) -> None:
    """Write one HTML file about these fits, and compare those of the same data by LOO.

    `fits` are fits or their files: one, a list, or a dict that names them. `against` is a table of
    measured jobs, whose times are in the column `time`, with plain numbers in `unit`. These are
    "seconds" and "s", or for a fit of runs its own. The other options are
    `seed` and those of `Fit.predict`, such as `sum_stage=False`.
    """
    given = named_fits(fits)
    records = {name: open_record(fit) for name, fit in given.items()}
    check_writable(path, inputs=input_files(records.values(), *given.values(), against))
    write_page(page(records, rereadable(against), **options), path)


def page(records: dict[str, Record], against: Source | None, **options: Any) -> Page:
    with house_style():
        return fits_page([_review(name, r, against, **options) for name, r in records.items()])


def _review(
    name: str,
    record: Record,
    against: Source | None,
    /,
    *,
    time: str | None = None,
    unit: str | None = None,
    seed: int | None = None,
    **options: Any,
) -> Reviewed:
    seed, measured = seed_for(record, seed), None
    if against is not None or options:  # making the predictor refuses an unknown option
        predictor = predictor_of(record, seed, options)
        if against is not None and isinstance(predictor, TimePredictor):
            measured = accuracy(predictor, against, time, unit)
    contents = family(record.family).report(record, seed, against)
    diagnosis = Diagnosis(run_checks(record, thorough=True))
    return Reviewed(name, record, seed, options, diagnosis, contents, measured)
