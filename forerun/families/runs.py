"""Run fits: from a table of whole runs to the time at any settings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from forerun.data.errors import InputError
from forerun.data.files import Location
from forerun.data.prices import CLUSTER_PRICE
from forerun.data.quantities import Duration, as_seconds
from forerun.data.runs.reader import Runs, overview, read_runs
from forerun.data.runs.roles import Roles
from forerun.data.runs.space import Space
from forerun.data.tables import Source
from forerun.draws import attach_finisher
from forerun.families import Family
from forerun.fit import Fit, Settings, as_table, finish, load
from forerun.inference.forecasts import TimePredictor
from forerun.inference.sampling.nuts import CHAINS, DRAWS, TUNE, Sampler
from forerun.inference.seeds import check_whole, choose_seed
from forerun.models.priors import as_priors
from forerun.models.runs.priors import RunPriors

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm
    import xarray as xr

    from forerun.inference.checks.check import Check
    from forerun.inference.fits.record import Record
    from forerun.reports.page import Contents

type Priors = RunPriors | Mapping[str, Any] | None
type Names = str | Iterable[str]

MOST_IN_BATCH = 100


def fit_runs(
    table: Source,
    time: str | None = None,
    *,
    unit: str | None = None,
    settings: Names | None = None,
    ignore: Names = (),
    timeout: Duration | None = None,
    date: str | None = None,
    machines: str | None = None,
    volume: str | None = None,
    resources: Names = (),
    extend: Fit | Location | None = None,
    priors: Priors = None,
    seed: int | None = None,
    draws: int = DRAWS,
    tune: int = TUNE,
    chains: int = CHAINS,
    progress: bool = True,
) -> Fit:
    """Fit a Gaussian process to a table with one row for each run.

    `time` is the column of times: numbers of `unit` (seconds by default), or text such as "1m30s".
    A run timed out if its time starts with ">", if it is at least `timeout`, or if a `timed_out`
    column says so. Every other column is a setting, unless it is in `ignore`, is left out of
    `settings`, or looks like an identifier or a date. `date` orders the runs for a backtest, and
    `machines` counts the machines for pricing. Both are found by their names if they can be.

    Time is taken as proportional to the column `volume`. `resources` are columns with the time
    spent on each resource, which each get a model and are added up.

    `priors` is a `RunPriors`, or a dict of the fields to change. Each takes a PyMC distribution.

    `extend` is an earlier fit, or its file. The table's runs are then added to its own, and the
    columns, unit, timeout and priors are the earlier fit's.
    """
    sampler, seed = Sampler(draws, tune, chains), choose_seed(seed)
    limit = None if timeout is None else as_seconds("timeout", timeout)
    named = None if settings is None else _names(settings)
    roles = Roles(time or "", named, _names(ignore), date, machines, volume, _names(resources))
    if extend is None:
        runs = _read(table, roles, unit, limit)
    else:
        record = (extend if isinstance(extend, Fit) else load(extend))._record
        limit = limit or record.settings.get("timeout")
        runs = _extended(record, table, roles, unit, limit)
        priors = record.settings["priors"] if priors is None else priors
    chosen = as_priors(RunPriors, priors)

    from forerun.inference.runs.fitting import sample_runs

    record = sample_runs(runs, Space.of(runs.settings), chosen, sampler, seed, progress=progress)
    if limit is not None:
        record = replace(record, settings={**record.settings, "timeout": limit})
    return finish(record)


def run_model(
    table: Source,
    time: str,
    *,
    unit: str | None = None,
    settings: Names | None = None,
    volume: str | None = None,
    priors: Priors = None,
) -> "pm.Model":
    """The PyMC model of a table of runs. `from_draws` turns its draws into a `Fit`."""
    from forerun.inference.runs.fitting import record_of_draws
    from forerun.models.runs import model
    from forerun.models.runs.observations import collapse

    roles = Roles(time, None if settings is None else _names(settings), volume=volume)
    runs, chosen = _read(table, roles, unit, None), as_priors(RunPriors, priors)
    space = Space.of(runs.settings)
    return attach_finisher(
        model.run_model(collapse(runs, space, ""), chosen),
        partial(record_of_draws, runs, space, chosen),
    )


def _names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _read(table: Source, roles: Roles, unit: str | None, timeout: float | None) -> Runs:
    if not roles.time:
        raise InputError("time: name the column that holds each run's time, as in --time seconds.")
    return read_runs(table, roles, unit=unit, timeout=timeout)


def _extended(
    record: "Record", table: Source, roles: Roles, unit: str | None, timeout: float | None
) -> Runs:
    from forerun.inference.runs.posterior import stored_runs

    if record.family != "runs":
        raise InputError(f"extend: found a {record.family} fit, expected a fit of runs.")
    if roles != Roles(roles.time):
        raise InputError("extend: the columns are the earlier fit's. Only the time may be named.")
    earlier = replace(stored_runs(next(iter(record.idatas.values())))[0], sources=record.sources)
    roles = replace(earlier.roles, time=roles.time or earlier.roles.time)
    return read_runs(table, roles, unit=unit or earlier.unit, timeout=timeout, earlier=earlier)


def _predictor(record: "Record", seed: int) -> TimePredictor:
    from forerun.inference.runs.forecast import RunForecaster, RunPredictor

    return RunPredictor(RunForecaster(record, seed), record.settings.get("timeout"))


def _suggest(
    record: "Record",
    seed: int,
    candidates: Settings,
    goal: str,
    deadline: Duration | None,
    batch: int,
) -> "pd.DataFrame":
    from forerun.inference.runs.forecast import RunForecaster
    from forerun.inference.runs.suggest import DRAWS, ranked

    limit = None if deadline is None else as_seconds("deadline", deadline)
    batch = check_whole("batch", batch, 1, MOST_IN_BATCH)
    forecaster = RunForecaster(record, seed, DRAWS)
    wanted = as_table(candidates, (*forecaster.names, CLUSTER_PRICE))
    return ranked(forecaster, wanted, goal, limit, batch)


def _checks(trace: "xr.DataTree", seed: int, thorough: bool) -> list["Check"]:
    from forerun.inference.runs.checks import run_checks

    return run_checks(trace, seed, thorough)


def _report(record: "Record", seed: int, against: Source | None) -> dict[str, "Contents"]:
    from forerun.reports.runs import run_contents

    return run_contents(record, seed)


def _log_likelihood(trace: "xr.DataTree") -> "xr.Dataset":
    from forerun.inference.runs.fitting import log_likelihood

    return log_likelihood(trace)


FAMILY = Family(
    inspect=overview,
    predictor=_predictor,
    checks=_checks,
    report=_report,
    log_likelihood=_log_likelihood,
    suggest=_suggest,
)
