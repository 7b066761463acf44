"""Credit fits: from people's answers to the probability of each class of an outcome."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import xarray as xr
from threadpoolctl import threadpool_limits

from forerun.data.arguments import checks_arguments
from forerun.data.credit.classes import Naming
from forerun.data.credit.reader import Survey, describe, read_answers, read_survey
from forerun.data.errors import InputError
from forerun.data.tables import Source, read_table
from forerun.family import Family
from forerun.fit import Fit
from forerun.fitting import family_model, fit_family
from forerun.inference.checks.check import Check
from forerun.inference.credit.fitting import check_method, credit_record, draw_posterior
from forerun.inference.credit.forecast import FittedCredit
from forerun.inference.credit.posterior import whole_log_likelihood
from forerun.inference.fits.record import Record
from forerun.inference.sampling.nuts import CHAINS, DRAWS, TUNE, Sampled, Sampler
from forerun.models.credit.inputs import Training, check_kernel
from forerun.models.credit.priors import CreditPriors
from forerun.models.priors import as_priors

if TYPE_CHECKING:
    import pymc as pm

    from forerun.reports.page import Contents

type Priors = CreditPriors | Mapping[str, Any] | None


@checks_arguments
def fit_credit(
    table: Source,
    *,
    band: str | None = None,
    score: str | None = None,
    cuts: Sequence[float] | None = None,
    classes: Sequence[object] | None = None,
    ordered: bool | None = None,
    adverse: object = None,
    ignore: Collection[str] = (),
    group: str | None = None,
    method: str = "nuts",
    kernel: str = "ard",
    priors: Priors = None,
    seed: int | None = None,
    draws: int = DRAWS,
    tune: int = TUNE,
    chains: int = CHAINS,
    progress: bool = True,
) -> Fit:
    """Fit the multinomial logit GP to a table with a `band` column of classes, or a cut `score`.

    There may be two to ten classes. `classes` lists their labels in order, or names the ranges
    between the `cuts`. `ordered=False` says that they have no order. `adverse` is the class whose
    risk the intervals, the reasons and the report are about.

    Every other column is an answer, unless it is in `ignore`. The report shows rates for each
    value of the column `group`. `method` is "nuts" or the quicker "variational". `kernel` is
    "ard", which learns which answers matter, or "isotropic", which weighs them all alike.
    The fit holds the answers that it was trained on.
    """
    naming = Naming.checked(classes, ordered, adverse)
    outcome = {"band": band, "score": score, "cuts": cuts, "naming": naming}
    columns: dict[str, Any] = {**outcome, "ignore": ignore, "group": group, "kernel": kernel}
    how = Sampler(draws, tune, chains), seed, progress
    # On matrices this small, BLAS's threads cost more than they give, and change the rounding.
    with threadpool_limits(1):
        return fit_family(FAMILY, *how, table=table, priors=priors, method=method, **columns)


@checks_arguments
def credit_model(
    table: Source,
    *,
    band: str | None = None,
    score: str | None = None,
    cuts: Sequence[float] | None = None,
    classes: Sequence[object] | None = None,
    ordered: bool | None = None,
    adverse: object = None,
    ignore: Collection[str] = (),
    group: str | None = None,
    kernel: str = "ard",
    priors: Priors = None,
) -> "pm.Model":
    """The PyMC model that `fit_credit` samples. `from_draws` turns its draws into a `Fit`."""
    naming = Naming.checked(classes, ordered, adverse)
    outcome = {"band": band, "score": score, "cuts": cuts, "naming": naming}
    columns: dict[str, Any] = {**outcome, "ignore": ignore, "group": group, "kernel": kernel}
    return family_model(FAMILY, table=table, priors=priors, method=None, **columns)


class CreditInputs(NamedTuple):
    survey: Survey
    training: Training
    priors: CreditPriors
    method: str
    group: str | None


class CreditFamily(Family[CreditInputs]):
    options = ("labels", "reasons")

    def inspect(self, source: Source) -> dict[str, Any]:
        table = read_table(source)
        outcomes = [name for name in ("band", "score") if table.find(name)]
        answers, notes = read_answers(table, without=outcomes)
        numeric = [name for name, column in answers.items() if column.dtype.kind == "f"]
        return {
            "rows": len(answers),
            "outcome_columns": outcomes,
            "numeric_columns": numeric,
            "category_columns": [name for name in answers if name not in numeric],
            "missing_answers": int((answers.isna() | (answers == "")).sum().sum()),
            "notes": [*table.notes, *notes, *describe(answers)],
        }

    def read(
        self, table: Source, priors: Priors, method: str | None, kernel: str, **columns: Any
    ) -> CreditInputs:
        """`method` is None for a model that the user will draw from."""
        check_kernel(kernel)
        chosen, survey = as_priors(CreditPriors, priors), read_survey(table, **columns)
        if survey.band is None or survey.classes is None:
            raise InputError("A score needs one or more cuts, such as --cuts 620,800.")
        if method is not None:
            check_method(method, len(survey.band))
        training = Training.of(survey.answers, survey.band, survey.classes, kernel)
        return CreditInputs(survey, training, chosen, method or "nuts", columns["group"])

    def build(self, inputs: CreditInputs) -> dict[str, "pm.Model"]:
        from forerun.models.credit.model import band_model

        return {"": band_model(inputs.training, inputs.priors)}

    def draw(
        self, inputs: CreditInputs, model: "pm.Model", sampler: Sampler, seed: int, progress: bool
    ) -> xr.DataTree:
        _, training, priors, method, _ = inputs
        return draw_posterior(model, training, priors, method, sampler, seed, progress=progress)

    def finish(
        self, inputs: CreditInputs, sampled: Sampled, settings: Mapping[str, Any], seed: int
    ) -> Record:
        survey, training, priors, method, group = inputs
        effort = settings if method == "nuts" else {"draws": settings["draws"]}
        model, draws = sampled[""]
        settings = {"method": method, "group": group, **effort}
        return credit_record(model, survey, training, priors, draws, settings, seed)

    def predictor(self, record: Record, seed: int, **options: Any) -> FittedCredit:
        return FittedCredit(record, seed, **options)

    def checks(self, idata: xr.DataTree, seed: int, thorough: bool) -> list[Check]:
        from forerun.inference.credit.checks import credit_checks

        return credit_checks(idata, thorough)

    def report(self, record: Record, seed: int, against: Source | None) -> dict[str, "Contents"]:
        from forerun.reports.credit.contents import credit_contents

        return {"": credit_contents(FittedCredit(record, seed), against)}

    def log_likelihood(self, idata: xr.DataTree) -> xr.Dataset:
        return whole_log_likelihood(idata)

    def findings(self, record: Record) -> list[str]:
        from forerun.inference.credit.metrics import held_out_forecasts
        from forerun.reports.credit.contents import finding

        return finding(held_out_forecasts(FittedCredit(record, record.seed), None))


FAMILY = CreditFamily()
