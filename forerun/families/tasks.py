"""Task fits: from a benchmark trace to the time of a tiled matrix product."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from forerun.data.arguments import checks_arguments
from forerun.data.errors import InputError
from forerun.data.tables import Source, read_table
from forerun.data.tasks.parts import gaps, split_into_parts
from forerun.data.tasks.reader import REQUIRED, Sources, Trace, overview, read_trace
from forerun.family import Family, family
from forerun.fit import Fit
from forerun.fitting import family_model, fit_family
from forerun.inference.forecasts import TimePredictor
from forerun.inference.sampling.nuts import CHAINS, DRAWS, TUNE, Sampled, Sampler
from forerun.models.priors import as_priors
from forerun.models.tasks.priors import TaskPriors

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from forerun.inference.checks.check import Check
    from forerun.inference.fits.record import Record
    from forerun.models.tasks.observations import TaskObservations
    from forerun.reports.page import Contents

type Priors = TaskPriors | Mapping[str, Any] | None

METHODS = ("joint", "conditional")
LIKELIHOODS = ("full", "thesis")


@checks_arguments
def fit_tasks(
    trace: Sources,
    *,
    method: str = "joint",
    likelihood: str | None = None,
    priors: Priors = None,
    seed: int | None = None,
    draws: int = DRAWS,
    tune: int = TUNE,
    chains: int = CHAINS,
    progress: bool = True,
) -> Fit:
    """Fit the task model to a trace: a path, a DataFrame, or a list of them.

    A trace with several machine types gets a model for each. `priors` is a `TaskPriors`,
    or a dict of the fields to change. Progress is shown only on a terminal.

    Two options serve comparisons with the thesis. `likelihood="thesis"`, in place of "full",
    samples its simpler model, whose `priors` are a dict with other fields. `method="conditional"`
    fits that model by its closed forms, with the knot, r and the reads' locality fixed.
    """
    _check_choice("method", method, METHODS)
    if likelihood is not None:
        _check_choice("likelihood", likelihood, LIKELIHOODS)
    if (method, likelihood) == ("conditional", "full"):
        raise InputError(
            "likelihood: the conditional method has only the thesis's. "
            "Leave the likelihood out, or use the joint method."
        )
    how = Sampler(draws, tune, chains), seed, progress
    if method == "conditional" or likelihood == "thesis":
        return fit_family(family("thesis"), *how, trace=trace, priors=priors, method=method)
    return fit_family(FAMILY, *how, trace=trace, priors=priors)


@checks_arguments
def task_model(
    trace: Sources, *, likelihood: str = "full", priors: Priors = None, marginalize: bool = True
) -> "pm.Model":
    """The PyMC model of one machine type's trace. `from_draws` turns its draws into a `Fit`.

    By default the Normal layers are integrated out and the discrete variables summed out, which is
    the form to sample. With `marginalize=False`, `local`, `knot`, `coefficient` and `r` are random
    variables and every event is observed, which is the form to read, to draw and to predict from.
    """
    _check_choice("likelihood", likelihood, LIKELIHOODS)
    _check_choice("marginalize", marginalize, (True, False))
    if likelihood == "full":
        return family_model(FAMILY, trace=trace, priors=priors, marginalize=marginalize)
    if not marginalize:
        raise InputError("marginalize: the thesis's model has only the marginal form.")
    return family_model(family("thesis"), trace=trace, priors=priors, method="joint")


def _check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name}: found {value!r}, expected {' or '.join(map(repr, choices))}.")


class TaskInputs(NamedTuple):
    trace: Trace
    observed: dict[str, "TaskObservations"]  # for each machine type
    marginalize: bool


class TaskFamily(Family[TaskInputs]):
    options = ("sum_stage",)

    def recognises(self, source: Source) -> bool:
        """A trace that lacks a column or two is still one, so that the error can name them."""
        try:
            table = read_table(source, expect=REQUIRED)
        except InputError:  # The reader of runs knows more formats, and else gives the same error.
            return False
        found = {name for name in REQUIRED if table.find(name)}
        return len(found) >= len(REQUIRED) - 2 or {"task", "phase"} <= found

    def inspect(self, source: Source) -> dict[str, Any]:
        trace = read_trace(source)
        return {**overview(trace), "notes": [*trace.notes, *gaps(split_into_parts(trace))]}

    def read(self, trace: Sources, priors: Priors, marginalize: bool = True) -> TaskInputs:
        from forerun.models.tasks.observations import observe

        events, chosen = read_trace(trace), as_priors(TaskPriors, priors)
        observed = {name: observe(rows, chosen) for name, rows in events.by_machine_type().items()}
        return TaskInputs(events, observed, marginalize)

    def build(self, inputs: TaskInputs) -> dict[str, "pm.Model"]:
        from forerun.models.tasks.model import explicit_model, marginal_model

        model = marginal_model if inputs.marginalize else explicit_model
        return {name: model(observed) for name, observed in inputs.observed.items()}

    def finish(
        self, inputs: TaskInputs, sampled: Sampled, settings: Mapping[str, Any], seed: int
    ) -> "Record":
        from forerun.inference.tasks.fitting import task_record

        return task_record(inputs.trace, inputs.observed, sampled, settings, seed)

    def observed_aliases(self, inputs: TaskInputs) -> dict[str, Any]:
        (observed,) = inputs.observed.values()
        return {"log_seconds": observed.events["seconds"].transform("log").to_numpy()}

    def predictor(self, record: "Record", seed: int, **options: Any) -> TimePredictor:
        from forerun.inference.tasks.forecast import TaskForecaster
        from forerun.inference.tasks.task_times import FittedTasks

        sources = {name: FittedTasks(idata, seed) for name, idata in record.idatas.items()}
        return TimePredictor(TaskForecaster(sources, seed, **options))

    def checks(self, idata: "xr.DataTree", seed: int, thorough: bool) -> list["Check"]:
        from forerun.inference.tasks.checks import task_checks

        return task_checks(idata, seed, thorough)

    def report(self, record: "Record", seed: int, against: Source | None) -> dict[str, "Contents"]:
        from forerun.reports.tasks import task_contents

        return {name: task_contents(idata, seed) for name, idata in record.idatas.items()}

    def log_likelihood(self, idata: "xr.DataTree") -> "xr.Dataset":
        from forerun.inference.tasks.events import whole_log_likelihood

        return whole_log_likelihood(idata)

    def findings(self, record: "Record") -> list[str]:
        from forerun.reports.page import about
        from forerun.reports.tasks import task_finding

        return [
            about(name, task_finding(idata, record.seed)) for name, idata in record.idatas.items()
        ]


FAMILY = TaskFamily()
