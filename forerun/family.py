"""What every model family provides, the list of families, and which of them reads a file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from forerun.data.arguments import checks_arguments
from forerun.data.errors import InputError
from forerun.inference.sampling.nuts import Sampled, Sampler, sample

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm
    import xarray as xr

    from forerun.data.settings import Settings
    from forerun.data.tables import Source
    from forerun.inference.checks.check import Check
    from forerun.inference.fits.record import Record
    from forerun.inference.forecasts import Predictor
    from forerun.inference.monitoring.result import Criteria, RunCheck
    from forerun.reports.page import Contents

# Each name is a module of `forerun.families` that has a `FAMILY`. These read an input of their
# own, and `inspect` asks them in this order whether they recognise a file.
INPUT_KINDS = ("spark", "pipeline", "tasks", "runs", "credit")
NAMES = (*INPUT_KINDS, "thesis")


class Family[Inputs](ABC):
    """How to read, build, finish, predict, check and report one kind of model.

    `Inputs` is what `read` returns: the checked data and the priors. A method imports PyMC, ArviZ
    or matplotlib inside itself, because `predict` and `plan` must start without them.
    """

    options: tuple[str, ...] = ()  # the keywords that `predictor` takes
    recommend_options: tuple[str, ...] = ()  # and those that `recommend` takes

    def recognises(self, source: "Source") -> bool:
        """Whether a file looks like this family's input."""
        return False

    @abstractmethod
    def inspect(self, source: "Source") -> dict[str, Any]:
        """What is read from a file, with any `notes` on what is skipped."""

    @abstractmethod
    def read(self, *args: Any, **kwargs: Any) -> Inputs:
        """Read and check the user's data and priors."""

    @abstractmethod
    def build(self, inputs: Inputs) -> dict[str, "pm.Model"]:
        """The PyMC models by name. Most fits have one, which is named ""."""

    def draw(
        self, inputs: Inputs, model: "pm.Model", sampler: Sampler, seed: int, progress: bool
    ) -> "xr.DataTree":
        """Draw from one model's posterior."""
        return sample(model, sampler, seed, progress=progress)

    @abstractmethod
    def finish(
        self, inputs: Inputs, sampled: Sampled, settings: Mapping[str, Any], seed: int
    ) -> "Record":
        """Turn the draws into the record that a fit stores. `settings` are the sampler's."""

    def observed_aliases(self, inputs: Inputs) -> dict[str, Any]:
        """Observations that a fit stores under a name that its model does not have."""
        return {}

    @abstractmethod
    def predictor(self, record: "Record", seed: int, **options: Any) -> "Predictor":
        """What makes this fit's forecasts."""

    @abstractmethod
    def checks(self, idata: "xr.DataTree", seed: int, thorough: bool) -> list["Check"]:
        """The family's checks of one model. Without `thorough`, only the quick ones."""

    @abstractmethod
    def report(
        self, record: "Record", seed: int, against: "Source | None"
    ) -> dict[str, "Contents"]:
        """The report's contents by model name. Findings on the sum of several go under ""."""

    @abstractmethod
    def findings(self, record: "Record") -> list[str]:
        """What a new fit found, in a few sentences that are quick to work out."""

    def next_command(self, record: "Record") -> list[str]:
        """A command to try on a new fit, as its words without the fit's file."""
        return ["report", "-o", "report.html"]

    def bears_on_forecasts(self, check: "Check") -> bool:
        """Whether this check's REVIEW is repeated with every forecast."""
        return False

    def recommend(
        self, record: "Record", seed: int, settings: "Settings | None", risk: float
    ) -> "pd.DataFrame":
        """What to request from a batch system. See `Fit.recommend`."""
        raise InputError(f"A {record.family} fit cannot recommend a request.")

    def check(
        self, record: "Record", seed: int, log: "Source", criteria: "Criteria", machines: int | None
    ) -> "RunCheck":
        """How a new run compares with its forecast. See `Fit.check`."""
        raise InputError(
            f"Only a Spark fit, a pipeline fit or a fit of runs can check a run. This is a "
            f"{record.family} fit."
        )

    def log_likelihood(self, idata: "xr.DataTree") -> "xr.Dataset":
        """The pointwise log likelihood of all the observations."""
        raise InputError(
            "This fit cannot give every observation's log likelihood. "
            "Pass its model to pm.compute_log_likelihood."
        )

    def suggest(self, record: "Record", seed: int, *args: Any, **kwargs: Any) -> "pd.DataFrame":
        """The candidates to run next, given the arguments of `Fit.suggest`."""
        raise InputError(
            f"Only a fit of runs can choose the next run. This is a {record.family} fit."
        )


def family(name: str) -> Family[Any]:
    if name not in NAMES:
        raise InputError(f"Unknown model family {name!r}. This forerun has {', '.join(NAMES)}.")
    found: Family[Any] = import_module(f"forerun.families.{name}").FAMILY
    return found


@checks_arguments
def inspect(source: "Source", *, kind: str | None = None) -> dict[str, Any]:
    """What a model family reads from a file: counts, columns, and what was skipped and why.

    Without a `kind`, the content tells the kinds apart, but for a credit table.
    """
    from forerun.data.files import rereadable
    from forerun.data.tables.reader import check_source
    from forerun.data.urls import is_url

    if is_url(source) and kind in (None, "spark"):  # only event logs may be URLs
        return {"kind": "spark", **family("spark").inspect(source)}
    check_source(source)
    source = rereadable(source)
    kind = kind or next(name for name in INPUT_KINDS if family(name).recognises(source))
    return {"kind": kind, **family(kind).inspect(source)}
