"""Pipeline fits: from Nextflow traces to the run's time on any cluster, and to its requests."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from forerun.data.arguments import checks_arguments
from forerun.data.files import Location
from forerun.data.pipeline.reader import MachineCounts, Traces, read_pipeline
from forerun.data.pipeline.trace import is_trace, overview
from forerun.data.settings import Settings
from forerun.data.tables import Source
from forerun.family import Family
from forerun.fit import Fit
from forerun.fitting import family_model, fit_family
from forerun.inference.forecasts import TimePredictor
from forerun.inference.sampling.nuts import CHAINS, DRAWS, TUNE, Sampled, Sampler, sample
from forerun.models.pipeline.observations import Observations, observe
from forerun.models.pipeline.priors import PipelinePriors
from forerun.models.priors import as_priors

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm
    import xarray as xr

    from forerun.inference.checks.check import Check
    from forerun.inference.fits.record import Record
    from forerun.inference.monitoring.result import Criteria, RunCheck
    from forerun.reports.page import Contents

type Priors = PipelinePriors | Mapping[str, Any] | None

TARGET_ACCEPT = 0.95  # a process with a single task makes a mild funnel


@checks_arguments
def fit_pipeline(
    traces: Traces,
    machines: MachineCounts = None,
    *,
    dag: Location | None = None,
    cores: int | None = None,
    memory: float | str | None = None,
    priors: Priors = None,
    seed: int | None = None,
    draws: int = DRAWS,
    tune: int = TUNE,
    chains: int = CHAINS,
    progress: bool = True,
) -> Fit:
    """Fit a pipeline to its Nextflow traces: a path or a table, or a list of them.

    `machines` is the number that each trace ran on. Leave it out if the traces name their hosts,
    or if you only want requests. Traces of the same samples on several numbers of machines show
    how tasks slow down under load.

    `dag` is the DOT file of `-with-dag`, and `cores` and `memory` are the size of one machine.
    Whatever is not given is inferred from the traces.
    """
    cluster = {"machines": machines, "cores": cores, "memory": memory}
    how = Sampler(draws, tune, chains), seed, progress
    return fit_family(FAMILY, *how, traces=traces, dag=dag, priors=priors, **cluster)


@checks_arguments
def pipeline_model(
    traces: Traces,
    machines: MachineCounts = None,
    *,
    dag: Location | None = None,
    cores: int | None = None,
    memory: float | str | None = None,
    priors: Priors = None,
) -> "pm.Model":
    """The PyMC model of a pipeline's traces. `from_draws` turns its draws into a `Fit`."""
    cluster = {"machines": machines, "cores": cores, "memory": memory}
    return family_model(FAMILY, traces=traces, dag=dag, priors=priors, keep_empty=False, **cluster)


class PipelineInputs(NamedTuple):
    observed: Observations
    priors: PipelinePriors
    keep_empty: bool  # variables without entries, so that all traces share one compiled graph


class PipelineFamily(Family[PipelineInputs]):
    def recognises(self, source: Source) -> bool:
        return is_trace(source)

    def inspect(self, source: Source) -> dict[str, Any]:
        return overview(source)

    def read(self, priors: Priors, keep_empty: bool = True, **arguments: Any) -> PipelineInputs:
        chosen = as_priors(PipelinePriors, priors)
        return PipelineInputs(observe(read_pipeline(**arguments)), chosen, keep_empty)

    def build(self, inputs: PipelineInputs) -> dict[str, "pm.Model"]:
        from forerun.models.pipeline.model import pipeline_model

        return {"": pipeline_model(inputs.observed, inputs.priors, keep_empty=inputs.keep_empty)}

    def draw(
        self, inputs: PipelineInputs, model: "pm.Model", sampler: Sampler, seed: int, progress: bool
    ) -> "xr.DataTree":
        return sample(model, sampler, seed, progress=progress, target_accept=TARGET_ACCEPT)

    def finish(
        self, inputs: PipelineInputs, sampled: Sampled, settings: Mapping[str, Any], seed: int
    ) -> "Record":
        from forerun.inference.pipeline.fitting import pipeline_record

        return pipeline_record(inputs.observed, inputs.priors, *sampled[""], settings, seed)

    def predictor(self, record: "Record", seed: int, **options: Any) -> TimePredictor:
        from forerun.inference.pipeline.forecast import PipelineForecaster
        from forerun.inference.pipeline.new_runs import NewRuns

        return TimePredictor(PipelineForecaster(NewRuns(record.idatas[""], seed)))

    def recommend(
        self, record: "Record", seed: int, settings: Settings | None, risk: float
    ) -> "pd.DataFrame":
        from forerun.inference.pipeline.requests import recommend

        return recommend(record.idatas[""], seed, settings, risk)

    def check(
        self, record: "Record", seed: int, log: Source, criteria: "Criteria", machines: int | None
    ) -> "RunCheck":
        from forerun.inference.pipeline.monitor import check_trace
        from forerun.inference.pipeline.new_runs import NewRuns

        return check_trace(NewRuns(record.idatas[""], seed), log, criteria, machines)

    def checks(self, idata: "xr.DataTree", seed: int, thorough: bool) -> list["Check"]:
        from forerun.inference.pipeline.checks import pipeline_checks

        return pipeline_checks(idata, seed)

    def bears_on_forecasts(self, check: "Check") -> bool:
        return check.name in ("replay", "whole traces")

    def report(self, record: "Record", seed: int, against: Source | None) -> dict[str, "Contents"]:
        from forerun.reports.pipeline import pipeline_contents

        return {"": pipeline_contents(record.idatas[""], seed)}

    def findings(self, record: "Record") -> list[str]:
        from forerun.inference.pipeline.stored import stored_pipeline
        from forerun.reports.pipeline import pipeline_findings

        return pipeline_findings(stored_pipeline(record.idatas[""]))

    def next_command(self, record: "Record") -> list[str]:
        return ["recommend", "--for", "nextflow"]


FAMILY = PipelineFamily()
