"""Spark fits: from an application's event logs to its time on any cluster."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from forerun.data.arguments import checks_arguments
from forerun.data.prices import CLUSTER_PRICE, Prices
from forerun.data.quantities import Duration
from forerun.data.runs.formats import is_run_folder
from forerun.data.settings import Settings, as_table
from forerun.data.spark.archives import holds_events
from forerun.data.spark.log import overview, read_log
from forerun.data.spark.reader import Logs, read_application
from forerun.data.tables import Source
from forerun.family import Family
from forerun.fit import Fit
from forerun.fitting import family_model, fit_family
from forerun.inference.forecasts import TimePredictor, check_risk
from forerun.inference.sampling.nuts import CHAINS, DRAWS, TUNE, Sampled, Sampler, sample
from forerun.models.priors import as_priors
from forerun.models.spark.observations import Observations, observe
from forerun.models.spark.priors import SparkPriors

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm
    import xarray as xr

    from forerun.inference.checks.check import Check
    from forerun.inference.fits.record import Record
    from forerun.inference.monitoring.result import Criteria, RunCheck
    from forerun.reports.page import Contents

type Priors = SparkPriors | Mapping[str, Any] | None


@checks_arguments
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

    A log is a file, a folder of rolled parts or an archive. A path may also be a folder of the logs
    of one job. Logs from several cluster sizes show how tasks slow down on larger ones. They must
    have the same stage graph, apart from what adaptive execution changed, unless `allow_mismatch`
    says to keep the first log's and use the others where they agree with it.
    """
    how = Sampler(draws, tune, chains), seed, progress
    return fit_family(FAMILY, *how, logs=logs, allow_mismatch=allow_mismatch, priors=priors)


@checks_arguments
def spark_model(logs: Logs, *, allow_mismatch: bool = False, priors: Priors = None) -> "pm.Model":
    """The PyMC model of an application's logs. `from_draws` turns its draws into a `Fit`."""
    return family_model(
        FAMILY, logs=logs, allow_mismatch=allow_mismatch, priors=priors, keep_empty=False
    )


class SparkInputs(NamedTuple):
    observed: Observations
    priors: SparkPriors
    keep_empty: bool = True  # variables without entries, so that all logs share one compiled graph


class SparkFamily(Family[SparkInputs]):
    recommend_options = ("price", "prices", "increment", "minimum", "startup", "deadline", "budget")

    def bears_on_forecasts(self, check: "Check") -> bool:
        return check.name == "whole logs"

    def recognises(self, source: Source) -> bool:
        if not isinstance(source, str | os.PathLike) or is_run_folder(source):
            return False
        return holds_events(source)

    def inspect(self, source: Source) -> dict[str, Any]:
        return overview(source)

    def read(
        self, logs: Logs, allow_mismatch: bool, priors: Priors, keep_empty: bool = True
    ) -> SparkInputs:
        chosen = as_priors(SparkPriors, priors)
        application = read_application(logs, allow_mismatch=allow_mismatch)
        return SparkInputs(observe(application, chosen), chosen, keep_empty)

    def build(self, inputs: SparkInputs) -> dict[str, "pm.Model"]:
        from forerun.models.spark.model import application_model

        return {"": application_model(inputs.observed, inputs.priors, keep_empty=inputs.keep_empty)}

    def draw(
        self, inputs: SparkInputs, model: "pm.Model", sampler: Sampler, seed: int, progress: bool
    ) -> "xr.DataTree":
        from forerun.inference.spark.fitting import nuts_options

        options = nuts_options(inputs.observed.application)
        return sample(model, sampler, seed, progress=progress, **options)

    def finish(
        self, inputs: SparkInputs, sampled: Sampled, settings: Mapping[str, Any], seed: int
    ) -> "Record":
        from forerun.inference.spark.fitting import spark_record

        return spark_record(inputs.observed, inputs.priors, *sampled[""], settings, seed)

    def predictor(self, record: "Record", seed: int, **options: Any) -> TimePredictor:
        from forerun.inference.spark.forecast import SparkForecaster
        from forerun.inference.spark.new_runs import NewRuns

        return TimePredictor(SparkForecaster(NewRuns(record.idatas[""], seed)))

    def check(
        self, record: "Record", seed: int, log: Any, criteria: "Criteria", machines: int | None
    ) -> "RunCheck":
        from forerun.inference.spark.monitor import check_log
        from forerun.inference.spark.new_runs import NewRuns

        return check_log(NewRuns(record.idatas[""], seed), read_log(log), criteria)

    def recommend(
        self,
        record: "Record",
        seed: int,
        settings: Settings | None,
        risk: float,
        *,
        price: float | None = None,
        prices: Source | None = None,
        increment: Duration = 0,
        minimum: Duration = 0,
        startup: Duration = 0,
        deadline: Duration | None = None,
        budget: float | None = None,
    ) -> "pd.DataFrame":
        from forerun.inference.planning.goal import Goal
        from forerun.inference.spark.forecast import SparkForecaster
        from forerun.inference.spark.new_runs import NewRuns
        from forerun.inference.spark.requests import recommend
        from forerun.reports.spark_submit import spark_flags

        check_risk(risk)
        goal = Goal.read(deadline, budget, 1 - risk)
        forecaster = SparkForecaster(NewRuns(record.idatas[""], seed))
        names = (*forecaster.names, CLUSTER_PRICE)
        wanted = None if settings is None else as_table(settings, names)
        priced = Prices.read(price, prices, increment, startup, minimum)
        plans = recommend(forecaster, wanted, priced, goal)
        priced.mention_minimum(plans)
        rows = plans.to_dict("records")
        return plans.assign(flags=[spark_flags(row, today=rows[0]) for row in rows])

    def checks(self, idata: "xr.DataTree", seed: int, thorough: bool) -> list["Check"]:
        from forerun.inference.spark.checks import spark_checks

        return spark_checks(idata, seed, thorough)

    def report(self, record: "Record", seed: int, against: Source | None) -> dict[str, "Contents"]:
        from forerun.reports.spark import spark_contents

        return {"": spark_contents(record.idatas[""], seed)}

    def findings(self, record: "Record") -> list[str]:
        from forerun.inference.spark.new_runs import NewRuns
        from forerun.inference.spark.summaries import Review
        from forerun.reports.spark import cost_findings, stage_costs

        return cost_findings(stage_costs(Review(NewRuns(record.idatas[""], record.seed))))

    def next_command(self, record: "Record") -> list[str]:
        return ["recommend", "--for", "spark"]


FAMILY = SparkFamily()
