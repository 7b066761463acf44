"""Fits of the thesis's model of a task. `fit_tasks` and `task_model` lead here."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from threadpoolctl import threadpool_limits

from forerun.data.errors import InputError
from forerun.data.tables import Source
from forerun.data.tasks.reader import Sources, Trace, read_trace
from forerun.family import Family, family
from forerun.inference.baselines.thesis.fitting import thesis_record
from forerun.inference.forecasts import TimePredictor
from forerun.inference.sampling.nuts import Sampled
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


class ThesisInputs(NamedTuple):
    trace: Trace
    # For each machine type. The conditional method has closed forms, so it has no model to observe.
    observed: dict[str, ThesisObservations]


class ThesisFamily(Family[ThesisInputs]):
    options = ("sum_stage",)

    def inspect(self, source: Source) -> dict[str, Any]:
        return family("tasks").inspect(source)

    def read(self, trace: Sources, priors: Any, method: str) -> ThesisInputs:
        events = read_trace(trace)
        if method == "joint":
            chosen, by_type = thesis_priors(priors), events.by_machine_type()
            return ThesisInputs(
                events, {n: observe(measure(t), chosen) for n, t in by_type.items()}
            )
        if priors is not None:
            raise InputError(
                "priors: the conditional method has the thesis's flat priors, and takes no others."
            )
        return ThesisInputs(events, {})

    def build(self, inputs: ThesisInputs) -> dict[str, "pm.Model"]:
        if not inputs.observed:
            return {}
        from forerun.models.thesis.model import joint_model

        return {name: joint_model(observed) for name, observed in inputs.observed.items()}

    def finish(
        self, inputs: ThesisInputs, sampled: Sampled, settings: Mapping[str, Any], seed: int
    ) -> "Record":
        with threadpool_limits(1):
            if sampled:
                return _joint_record(inputs, sampled, settings, seed)
            return _conditional_record(inputs.trace, settings["chains"], settings["draws"], seed)

    def predictor(self, record: "Record", seed: int, **options: Any) -> TimePredictor:
        from forerun.inference.baselines.thesis.forecast import ThesisTasks
        from forerun.inference.tasks.forecast import TaskForecaster

        sources = {name: ThesisTasks(idata, seed) for name, idata in record.idatas.items()}
        return TimePredictor(TaskForecaster(sources, seed, **options))

    def findings(self, record: "Record") -> list[str]:
        return [
            f"The time to write{f' on {name}' if name else ''} most likely changes its course at "
            f"{idata['constant_data']['knot_probability'].to_series().idxmax()} machines, "
            "which is the knot of the thesis's spline."
            for name, idata in record.idatas.items()
        ]

    def checks(self, idata: "xr.DataTree", seed: int, thorough: bool) -> list["Check"]:
        from forerun.inference.baselines.thesis.checks import thesis_checks

        return thesis_checks(idata, seed)

    def report(self, record: "Record", seed: int, against: Source | None) -> dict[str, "Contents"]:
        from forerun.reports.thesis import thesis_contents

        method = record.settings["method"]
        return {name: thesis_contents(idata, method, seed) for name, idata in record.idatas.items()}


def _conditional_record(trace: Trace, chains: int, draws: int, seed: int) -> "Record":
    from forerun.inference.baselines.thesis.conditional import R, conditional

    fitted = {}
    for name, rows in trace.by_machine_type().items():
        measured = measure(rows)
        fitted[name] = measured, conditional(measured, chains, draws, stream(seed, name))
    settings = {"method": "conditional", "draws": draws, "chains": chains, "r": R}
    return thesis_record(trace, fitted, settings, seed)


def _joint_record(
    inputs: ThesisInputs, sampled: Sampled, settings: Mapping[str, Any], seed: int
) -> "Record":
    from forerun.inference.baselines.thesis.joint import joint

    fitted = {
        name: (observed.measured, joint(observed, *sampled[name], stream(seed, name)))
        for name, observed in inputs.observed.items()
    }
    priors = {name: recorded(observed.priors) for name, observed in inputs.observed.items()}
    settings = {"method": "joint", **settings, "priors": priors}
    return thesis_record(inputs.trace, fitted, settings, seed)


FAMILY = ThesisFamily()
