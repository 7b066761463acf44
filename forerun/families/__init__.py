"""The model families. Each is a module here with a `FAMILY`, and a line in `NAMES`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from forerun.data.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from forerun.data.tables import Source
    from forerun.inference.checks.check import Check
    from forerun.inference.fits.record import Record
    from forerun.inference.forecasts import Predictor
    from forerun.reports.page import Contents

INPUT_KINDS = ("tasks", "runs", "spark", "credit")  # the families that read an input of their own
NAMES = (*INPUT_KINDS, "thesis")


@dataclass(frozen=True)
class Family:
    """What the shared commands need of a model family."""

    inspect: Callable[["Source"], dict[str, Any]]
    predictor: Callable[..., "Predictor"]  # from a record, a seed and `options`
    checks: Callable[["xr.DataTree", int, bool], list["Check"]]  # a trace, a seed, `thorough`
    # For each of a record's traces, given a seed and any table of outcomes to compare with.
    # Where several traces add up, what is said of their sum goes under "".
    report: Callable[["Record", int, "Source | None"], dict[str, "Contents"]]
    # From a trace, the pointwise log likelihood of all the observations.
    log_likelihood: Callable[["xr.DataTree"], "xr.Dataset"] | None = None
    options: tuple[str, ...] = ()
    # From a record, a seed and the arguments of `Fit.suggest`, if it can choose the next run.
    suggest: Callable[..., "pd.DataFrame"] | None = None


def family(name: str) -> Family:
    if name not in NAMES:
        raise InputError(f"Unknown model family {name!r}. This forerun has {', '.join(NAMES)}.")
    found: Family = import_module(f"{__name__}.{name}").FAMILY
    return found
