"""Reports: each fit's checks, forecasts and its family's figures, gathered into one page."""

import os
from collections.abc import Mapping
from typing import Any

from forerun.data.files import Location, check_writable
from forerun.data.tables import Source
from forerun.families import family
from forerun.fit import Fit, Fits, named_fits, open_fits
from forerun.inference.forecasts import TimePredictor, accuracy
from forerun.reports.fits import Reviewed, fits_page
from forerun.reports.page import Page, write_page
from forerun.reports.style import house_style


def report(fits: Fits, path: Location, against: Source | None = None, **options: Any) -> None:
    """Write one HTML file about these fits, and compare those of the same data by LOO.

    `fits` are fits or their files: one, a list, or a dict that names them. `against` is a table of
    measured jobs, whose times are in the column `time`, with plain numbers in `unit`. These are
    "seconds" and "s", or for a fit of runs its own. The other options are
    `seed` and those of `Fit.predict`, such as `sum_stage=False`.
    """
    given = named_fits(fits)
    opened = open_fits(given)
    sources = [source for fit in opened.values() for source in fit._record.sources]
    files = [one for one in (*given.values(), against) if isinstance(one, str | os.PathLike)]
    check_writable(path, inputs=[*files, *sources])
    write_page(page(opened, against, **options), path)


def page(fits: Mapping[str, Fit], against: Source | None, **options: Any) -> Page:
    with house_style():
        return fits_page([_review(name, fit, against, **options) for name, fit in fits.items()])


def _review(
    name: str,
    fit: Fit,
    against: Source | None,
    /,
    *,
    time: str | None = None,
    unit: str | None = None,
    seed: int | None = None,
    **options: Any,
) -> Reviewed:
    record, seed = fit._record, fit._seed(seed)
    measured = None
    if against is not None or options:  # making the predictor refuses an unknown option
        predictor = fit._predictor(seed, options)
        if against is not None and isinstance(predictor, TimePredictor):
            measured = accuracy(predictor, against, time, unit)
    contents = family(record.family).report(record, seed, against)
    return Reviewed(name, record, seed, options, fit.diagnose(), contents, measured)
