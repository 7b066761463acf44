"""Fits of the thesis's model of a task. `fit_tasks` and `task_model` lead here."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from forerun.data.errors import InputError
from forerun.data.tables import Source
from forerun.data.tasks.reader import Trace
from forerun.draws import attach_finisher
from forerun.families import Family, family
from forerun.inference.baselines.thesis.fitting import thesis_record
from forerun.inference.forecasts import TimePredictor
from forerun.inference.sampling.nuts import Sampler, sample
from forerun.inference.seeds import stream
from forerun.models.priors import recorded
from forerun.models.thesis.observations import ThesisObservations, measure, observe
from forerun.models.thesis.priors import thesis_priors

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from forerun.inference.checks.check import Check
    from forerun.inference.fits.record import Record
    from forerun.reports.page import Contents


def conditional_record(trace: Trace, priors: Any, sampler: Sampler, seed: int) -> "Record":
    from forerun.inference.baselines.thesis.conditional import R, conditional

    if priors is not None:
        raise InputError(
            "priors: the conditional method has the thesis's flat priors, and takes no others."
        )
    fitted = {}
    for name, rows in trace.by_machine_type().items():
        measured, rng = measure(rows), stream(seed, name)
        with threadpool_limits(1):
            fitted[name] = measured, conditional(measured, sampler.chains, sampler.draws, rng)
    settings = {"method": "conditional", "draws": sampler.draws, "chains": sampler.chains, "r": R}
    return thesis_record(trace, fitted, settings, seed)


def joint_record(
    trace: Trace, priors: Any, sampler: Sampler, seed: int, *, progress: bool
) -> "Record":
    chosen = thesis_priors(priors)
    observed = {n: observe(measure(rows), chosen) for n, rows in trace.by_machine_type().items()}

    from forerun.models.thesis.model import joint_model

    sampled = {}
    for name, observations in observed.items():
        model = joint_model(observations)
        sampled[name] = observations, model, sample(model, sampler, seed, progress=progress)
    return _from_draws(trace, sampled, asdict(sampler), seed)


def thesis_model(trace: Trace, name: str, priors: Any) -> "pm.Model":
    """The model of a trace whose one machine type has this name."""
    from forerun.models.thesis.model import joint_model

    observed = observe(measure(trace), thesis_priors(priors))

    def finisher(
        model: "pm.Model", draws: "xr.DataTree", settings: Mapping[str, Any], seed: int
    ) -> "Record":
        return _from_draws(trace, {name: (observed, model, draws)}, settings, seed)

    return attach_finisher(joint_model(observed), finisher)


def _from_draws(
    trace: Trace,
    sampled: Mapping[str, tuple[ThesisObservations, "pm.Model", "xr.DataTree"]],
    settings: Mapping[str, Any],
    seed: int,
) -> "Record":
    from forerun.inference.baselines.thesis.joint import joint

    with threadpool_limits(1):
        fitted = {
            name: (observed.measured, joint(observed, model, draws, stream(seed, name)))
            for name, (observed, model, draws) in sampled.items()
        }
    priors = {name: recorded(observed.priors) for name, (observed, _, _) in sampled.items()}
    return thesis_record(trace, fitted, {"method": "joint", **settings, "priors": priors}, seed)


def _predictor(record: "Record", seed: int, **options: Any) -> TimePredictor:
    from forerun.inference.baselines.thesis.forecast import ThesisTasks
    from forerun.inference.tasks.forecast import TaskForecaster

    sources = {name: ThesisTasks(trace, seed) for name, trace in record.idatas.items()}
    return TimePredictor(TaskForecaster(sources, seed, **options))


def _checks(trace: "xr.DataTree", seed: int, thorough: bool) -> list["Check"]:
    from forerun.inference.baselines.thesis.checks import thesis_checks

    return thesis_checks(trace, seed)


def _report(record: "Record", seed: int, against: Source | None) -> dict[str, "Contents"]:
    from forerun.reports.thesis import thesis_contents

    method = record.settings["method"]
    return {model: thesis_contents(trace, method, seed) for model, trace in record.idatas.items()}


FAMILY = Family(
    inspect=lambda source: family("tasks").inspect(source),
    predictor=_predictor,
    checks=_checks,
    report=_report,
    options=("sum_stage",),
)
