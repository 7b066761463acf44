"""Run fits: from a table of whole runs to the time at any settings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from forerun.data.arguments import checks_arguments
from forerun.data.errors import InputError
from forerun.data.files import Location
from forerun.data.prices import CLUSTER_PRICE
from forerun.data.quantities import Duration, as_seconds
from forerun.data.runs.formats import RunSource
from forerun.data.runs.reader import Runs, overview, read_runs
from forerun.data.runs.roles import Roles
from forerun.data.runs.space import Space
from forerun.data.settings import Settings, as_table, format_settings
from forerun.data.tables import Source
from forerun.family import Family
from forerun.fit import Fit
from forerun.fitting import family_model, fit_family
from forerun.inference.checks.check import Check
from forerun.inference.fits.migrations import run_priors_to_extend
from forerun.inference.forecasts import TimePredictor
from forerun.inference.runs.largest import LARGEST
from forerun.inference.sampling.nuts import CHAINS, DRAWS, TUNE, Sampled, Sampler
from forerun.inference.seeds import check_whole
from forerun.models.priors import as_priors
from forerun.models.runs.observations import MEMORY
from forerun.models.runs.priors import RunPriors
from forerun.records import open_record

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm
    import xarray as xr

    from forerun.inference.fits.record import Record
    from forerun.inference.monitoring.result import Criteria, RunCheck
    from forerun.reports.page import Contents

type Priors = RunPriors | Mapping[str, Any] | None
type Names = str | Iterable[str]

MAX_BATCH = 100
# These ask for more draws of the parameters than a forecast uses.
PRECISION_CHECKS = (
    "bulk effective draws",
    "tail effective draws",
    "Monte Carlo error",
    "tree depth",
)


@checks_arguments
def fit_runs(
    table: RunSource,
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
    by: str | None = None,
    memory: str | None = None,
    extend: Fit | Location | None = None,
    priors: Priors = None,
    seed: int | None = None,
    draws: int = DRAWS,
    tune: int = TUNE,
    chains: int = CHAINS,
    progress: bool = True,
) -> Fit:
    """Fit a Gaussian process to a table with one row for each run.

    `time` is the column of times: numbers of `unit`, or text such as "1m30s". Without a `unit`,
    the column's header or units row gives it, and otherwise it is seconds. The output of sacct,
    hyperfine and Snakemake's benchmarks is recognised, and needs no `time`. Benchmarks may come as
    a folder or a list of files.
    A run timed out if its time starts with ">", if it is at least `timeout`, or if a `timed_out`
    column says so. Every other column is a setting, unless it is in `ignore`, is left out of
    `settings`, or looks like an identifier or a date. `date` orders the runs for a backtest, and
    `machines` counts the machines for pricing. Both are found by their names if they can be.

    `by` is the column that names each run's program, and `memory` the column of peak memory: bytes,
    or text such as "3.1 MB" or "2252800K".

    Time is taken as proportional to the column `volume`. `resources` are columns with the time
    spent on each resource, which each get a model and are added up.

    `priors` is a `RunPriors`, or a dict of the fields to change. Each takes a PyMC distribution.

    `extend` is an earlier fit, or its file. The table's runs are then added to its own, and the
    columns, timeout and priors are the earlier fit's. So is the unit, unless the table states one.
    """
    named = None if settings is None else _names(settings)
    roles = Roles(
        time or "", named, _names(ignore), date, machines, volume, _names(resources), by, memory
    )
    return fit_family(
        FAMILY,
        Sampler(draws, tune, chains),
        seed,
        progress,
        table=table,
        roles=roles,
        unit=unit,
        priors=priors,
        timeout=timeout,
        extend=extend,
    )


@checks_arguments
def run_model(
    table: RunSource,
    time: str,
    *,
    unit: str | None = None,
    settings: Names | None = None,
    volume: str | None = None,
    by: str | None = None,
    priors: Priors = None,
) -> "pm.Model":
    """The PyMC model of a table of runs. `from_draws` turns its draws into a `Fit`."""
    roles = Roles(time, None if settings is None else _names(settings), volume=volume, by=by)
    return family_model(FAMILY, table=table, roles=roles, unit=unit, priors=priors, for_user=True)


def _names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _extended(
    record: "Record", table: RunSource, roles: Roles, unit: str | None, timeout: float | None
) -> Runs:
    from forerun.inference.runs.stored import stored_runs

    if record.family != "runs":
        raise InputError(f"extend: found a {record.family} fit, expected a fit of runs.")
    earlier = replace(stored_runs(next(iter(record.idatas.values())))[0], sources=record.sources)
    return read_runs(table, roles, unit=unit, timeout=timeout, earlier=earlier)


class RunInputs(NamedTuple):
    runs: Runs
    space: Space
    priors: RunPriors
    timeout: float | None
    for_user: bool  # to change and sample, so that it has no spare variables and is not refitted


class RunFamily(Family[RunInputs]):
    def recognises(self, source: Source) -> bool:
        """Any table that no other family has claimed."""
        return True

    def inspect(self, source: Source) -> dict[str, Any]:
        return overview(source)

    def read(
        self,
        table: RunSource,
        roles: Roles,
        unit: str | None,
        priors: Priors,
        timeout: Duration | None = None,
        extend: Fit | Location | None = None,
        for_user: bool = False,
    ) -> RunInputs:
        limit = None if timeout is None else as_seconds("timeout", timeout)
        if extend is not None:
            record = open_record(extend)
            limit = limit or record.settings.get("timeout")
            runs = _extended(record, table, roles, unit, limit)
            priors = run_priors_to_extend(record.settings["priors"]) if priors is None else priors
        else:
            runs = read_runs(table, roles, unit=unit, timeout=limit)
        chosen = as_priors(RunPriors, priors)
        return RunInputs(runs, Space.of(runs.settings, runs.roles.by), chosen, limit, for_user)

    def build(self, inputs: RunInputs) -> dict[str, "pm.Model"]:
        from forerun.inference.runs.fitting import run_models

        return run_models(inputs.runs, inputs.space, inputs.priors, keep_empty=not inputs.for_user)

    def draw(
        self, inputs: RunInputs, model: "pm.Model", sampler: Sampler, seed: int, progress: bool
    ) -> "xr.DataTree":
        from forerun.inference.runs.fitting import draw_posterior

        return draw_posterior(model, sampler, seed, progress)

    def finish(
        self, inputs: RunInputs, sampled: Sampled, settings: Mapping[str, Any], seed: int
    ) -> "Record":
        from forerun.inference.runs.fitting import run_record
        from forerun.inference.runs.holdout import with_holdout

        if inputs.timeout is not None:
            settings = {**settings, "timeout": inputs.timeout}
        record = run_record(inputs.runs, inputs.space, inputs.priors, sampled, settings, seed)
        return record if inputs.for_user else with_holdout(record, inputs.priors)

    def predictor(self, record: "Record", seed: int, **options: Any) -> TimePredictor:
        from forerun.inference.runs.forecast import RunForecaster, RunPredictor

        return RunPredictor(RunForecaster(record, seed), record.settings.get("timeout"))

    def suggest(
        self,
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
        batch = check_whole("batch", batch, 1, MAX_BATCH)
        forecaster = RunForecaster(record, seed, DRAWS)
        wanted = as_table(candidates, (*forecaster.names, CLUSTER_PRICE))
        return ranked(forecaster, wanted, goal, limit, batch)

    def recommend(
        self, record: "Record", seed: int, settings: Settings | None, risk: float
    ) -> "pd.DataFrame":
        from forerun.inference.runs.forecast import RunForecaster
        from forerun.inference.runs.requests import recommend

        forecaster = RunForecaster(record, seed)
        wanted = None if settings is None else as_table(settings, forecaster.names)
        return recommend(forecaster, wanted, risk)

    def check(
        self, record: "Record", seed: int, log: Source, criteria: "Criteria", machines: int | None
    ) -> "RunCheck":
        from forerun.inference.runs.forecast import RunForecaster
        from forerun.inference.runs.monitor import check_runs

        return check_runs(RunForecaster(record, seed), log, criteria)

    def bears_on_forecasts(self, check: "Check") -> bool:
        """The check of the largest runs is repeated by the forecasts that go beyond them."""
        return check.model != MEMORY and check.name not in (LARGEST.name, *PRECISION_CHECKS)

    def checks(self, idata: "xr.DataTree", seed: int, thorough: bool) -> list["Check"]:
        from forerun.inference.runs.checks import run_checks

        return run_checks(idata, seed, thorough)

    def report(self, record: "Record", seed: int, against: Source | None) -> dict[str, "Contents"]:
        from forerun.reports.runs.contents import run_contents

        return run_contents(record, seed)

    def findings(self, record: "Record") -> list[str]:
        from forerun.inference.runs.forecast import RunForecaster
        from forerun.reports.runs.contents import run_findings

        return run_findings(RunForecaster(record, record.seed))

    def next_command(self, record: "Record") -> list[str]:
        from forerun.inference.runs.stored import stored_runs
        from forerun.reports.runs.contents import middle_run

        runs, space, _ = stored_runs(next(iter(record.idatas.values())))
        settings = middle_run(runs)[space.names].iloc[0].to_dict()
        words = [format_settings({name: value}) for name, value in settings.items()]
        if space.by or not words or any("," in word for word in words):  # a comma makes a list
            return ["recommend"]
        return ["predict", *words]

    def log_likelihood(self, idata: "xr.DataTree") -> "xr.Dataset":
        from forerun.inference.runs.fitting import log_likelihood

        return log_likelihood(idata)


FAMILY = RunFamily()
