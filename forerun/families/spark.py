"""Spark fits: from an application's event logs to its time on any cluster."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from forerun.data.spark.log import overview
from forerun.data.spark.reader import Logs, read_application
from forerun.data.tables import Source
from forerun.draws import attach_finisher
from forerun.families import Family
from forerun.fit import Fit, finish
from forerun.inference.forecasts import TimePredictor
from forerun.inference.sampling.nuts import CHAINS, DRAWS, TUNE, Sampler, sample
from forerun.inference.seeds import choose_seed
from forerun.models.priors import as_priors
from forerun.models.spark.observations import observe
from forerun.models.spark.priors import SparkPriors

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from forerun.inference.checks.check import Check
    from forerun.inference.fits.record import Record
    from forerun.reports.page import Contents

type Priors = SparkPriors | Mapping[str, Any] | None


def fit_spark(
    logs: Logs,
    *,
    allow_mismatch: bool = False,
    priors: Priors = None,
    seed: int | None = None,
    draws: int = DRAWS,
    tune: int = TUNE,
    chains: int = CHAINS,
    progress: bool = True,
) -> Fit:
    """Fit an application's task times to its event logs: a path, or a list of them.

    A log is a file, a folder of rolled parts or an archive. Logs from several cluster sizes show
    how tasks slow down on larger ones. They must have the same stage graph, unless
    `allow_mismatch` says to keep the first log's and use the others where they agree with it.
    """
    sampler, seed, chosen = (
        Sampler(draws, tune, chains),
        choose_seed(seed),
        as_priors(SparkPriors, priors),
    )
    seen = observe(read_application(logs, allow_mismatch=allow_mismatch))

    from forerun.inference.spark.fitting import nuts_options, spark_record
    from forerun.models.spark.graph import spark_graph

    options = nuts_options(seen.application)
    drawn = sample(spark_graph(seen, chosen), sampler, seed, progress=progress, **options)
    return finish(spark_record(seen, chosen, drawn, asdict(sampler), seed))


def spark_model(logs: Logs, *, allow_mismatch: bool = False, priors: Priors = None) -> "pm.Model":
    """The PyMC model of an application's logs. `from_draws` turns its draws into a `Fit`."""
    from forerun.inference.spark.fitting import spark_record
    from forerun.models.spark.graph import spark_graph

    chosen = as_priors(SparkPriors, priors)
    seen = observe(read_application(logs, allow_mismatch=allow_mismatch))
    return attach_finisher(
        spark_graph(seen, chosen),
        lambda model, draws, sizes, seed: spark_record(seen, chosen, draws, sizes, seed),
    )


def _predictor(record: "Record", seed: int) -> TimePredictor:
    from forerun.inference.spark.forecast.forecaster import SparkForecaster
    from forerun.inference.spark.forecast.new_runs import NewRuns

    return TimePredictor(SparkForecaster(NewRuns(record.idatas[""], seed)))


def _checks(trace: "xr.DataTree", seed: int, thorough: bool) -> list["Check"]:
    from forerun.inference.spark.checks import spark_checks

    return spark_checks(trace, seed, thorough)


def _report(record: "Record", seed: int, against: Source | None) -> dict[str, "Contents"]:
    from forerun.reports.spark.contents import spark_contents

    return {"": spark_contents(record.idatas[""], seed)}


FAMILY = Family(inspect=overview, predictor=_predictor, checks=_checks, report=_report)
