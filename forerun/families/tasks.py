"""Task fits: from a benchmark trace to the time of a tiled matrix product."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from forerun.data.errors import InputError
from forerun.data.tables import Source
from forerun.data.tasks.parts import gaps, split_into_parts
from forerun.data.tasks.reader import Sources, Trace, overview, read_trace
from forerun.draws import attach_finisher
from forerun.families import Family, thesis
from forerun.fit import Fit, finish
from forerun.inference.forecasts import TimePredictor
from forerun.inference.sampling.nuts import CHAINS, DRAWS, TUNE, Sampler, sample
from forerun.inference.seeds import choose_seed
from forerun.models.priors import as_priors
from forerun.models.tasks.priors import TaskPriors

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from forerun.inference.checks.check import Check
    from forerun.inference.fits.record import Record
    from forerun.reports.page import Contents

type Priors = TaskPriors | Mapping[str, Any] | None

METHODS = ("joint", "conditional")
LIKELIHOODS = ("full", "thesis")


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
    sampler, seed = Sampler(draws, tune, chains), choose_seed(seed)
    read = read_trace(trace)
    if method == "conditional":
        return finish(thesis.conditional_record(read, priors, sampler, seed))
    if likelihood == "thesis":
        return finish(thesis.joint_record(read, priors, sampler, seed, progress=progress))
    return finish(_full_record(read, as_priors(TaskPriors, priors), sampler, seed, progress))


def _check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name}: found {value!r}, expected {' or '.join(map(repr, choices))}.")


def _full_record(
    read: Trace, priors: TaskPriors, sampler: Sampler, seed: int, progress: bool
) -> "Record":
    from forerun.inference.tasks.fitting import task_record
    from forerun.models.tasks.model import marginal_model
    from forerun.models.tasks.observations import TaskObservations, observe

    def draw(observations: TaskObservations) -> tuple["pm.Model", "xr.DataTree"]:
        model = marginal_model(observations)
        return model, sample(model, sampler, seed, progress=progress)

    observed = {name: observe(rows, priors) for name, rows in read.by_machine_type().items()}
    return task_record(read, observed, draw, asdict(sampler), seed)


def task_model(
    trace: Sources, *, likelihood: str = "full", priors: Priors = None, marginalize: bool = True
) -> "pm.Model":
    """The PyMC model of one machine type's trace. `from_draws` turns its draws into a `Fit`.

    By default the Normal layers are integrated out and the discrete variables summed out, which is
    the form to sample. With `marginalize=False`, `local`, `knot`, `coefficient` and `r` are random
    variables and every event is observed, which is the form to read, to draw and to predict from.
    """
    from forerun.inference.tasks.fitting import task_record
    from forerun.models.tasks.model import explicit_model, marginal_model
    from forerun.models.tasks.observations import observe

    _check_choice("likelihood", likelihood, LIKELIHOODS)
    _check_choice("marginalize", marginalize, (True, False))
    read = read_trace(trace)
    name, *others = read.by_machine_type()
    if others:
        raise InputError(
            f"The trace has several machine types ({name}, {', '.join(others)}), and each has a "
            "model of its own. Pass the rows of one."
        )
    if likelihood == "thesis":
        if not marginalize:
            raise InputError("marginalize: the thesis's model has only the marginal form.")
        return thesis.thesis_model(read, name, priors)
    observed = observe(read, as_priors(TaskPriors, priors))
    return attach_finisher(
        marginal_model(observed) if marginalize else explicit_model(observed),
        lambda model, draws, settings, seed: task_record(
            read, {name: observed}, lambda _: (model, draws), settings, seed
        ),
        log_seconds=observed.events["seconds"].transform("log").to_numpy(),
    )


def _inspect(source: Source) -> dict[str, Any]:
    trace = read_trace(source)
    return {**overview(trace), "notes": [*trace.notes, *gaps(split_into_parts(trace))]}


def _predictor(record: "Record", seed: int, **options: Any) -> TimePredictor:
    from forerun.inference.tasks.forecast import TaskForecaster
    from forerun.inference.tasks.task_times import FittedTasks

    sources = {name: FittedTasks(trace, seed) for name, trace in record.idatas.items()}
    return TimePredictor(TaskForecaster(sources, seed, **options))


def _checks(trace: "xr.DataTree", seed: int, thorough: bool) -> list["Check"]:
    from forerun.inference.tasks.checks import task_checks

    return task_checks(trace, seed, thorough)


def _log_likelihood(trace: "xr.DataTree") -> "xr.Dataset":
    from forerun.inference.tasks.events import whole_log_likelihood

    return whole_log_likelihood(trace)


def _report(record: "Record", seed: int, against: Source | None) -> dict[str, "Contents"]:
    from forerun.reports.tasks import task_contents

    return {model: task_contents(trace, seed) for model, trace in record.idatas.items()}


FAMILY = Family(
    inspect=_inspect,
    predictor=_predictor,
    checks=_checks,
    report=_report,
    log_likelihood=_log_likelihood,
    options=("sum_stage",),
)
