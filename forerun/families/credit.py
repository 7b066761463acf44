"""Credit fits: from questionnaire answers to the probability of each credit band."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import xarray as xr
from threadpoolctl import threadpool_limits

from forerun.data.arrays import Ints
from forerun.data.credit.reader import Survey, describe, read_answers, read_survey
from forerun.data.errors import InputError
from forerun.data.tables import Source, read_table
from forerun.draws import attach_finisher
from forerun.families import Family
from forerun.fit import Fit, finish
from forerun.inference.checks.check import Check
from forerun.inference.credit.fitting import check_method, credit_record, draw_posterior
from forerun.inference.credit.forecast import FittedCredit
from forerun.inference.credit.posterior import whole_log_likelihood
from forerun.inference.fits.record import Record
from forerun.inference.sampling.nuts import CHAINS, DRAWS, TUNE, Sampler
from forerun.inference.seeds import choose_seed
from forerun.models.credit.basis import Basis
from forerun.models.credit.observations import Encoder
from forerun.models.credit.priors import CreditPriors
from forerun.models.priors import as_priors

if TYPE_CHECKING:
    import pymc as pm

    from forerun.reports.page import Contents

type Priors = CreditPriors | Mapping[str, Any] | None


def fit_credit(
    table: Source,
    *,
    band: str | None = None,
    score: str | None = None,
    cuts: Sequence[float] | None = None,
    ignore: Collection[str] = (),
    group: str | None = None,
    method: str = "nuts",
    priors: Priors = None,
    seed: int | None = None,
    draws: int = DRAWS,
    tune: int = TUNE,
    chains: int = CHAINS,
    progress: bool = True,
) -> Fit:
    """Fit the multinomial logit GP to a survey with a `band` column, or a `score` and two `cuts`.

    Every other column is an answer, unless it is in `ignore`. The report shows rates for each
    value of the column `group`. `method` is "nuts" or the quicker "variational".
    The fit holds the answers that it was trained on.
    """
    from forerun.models.credit.model import credit_graph

    check_method(method)
    sampler, seed = Sampler(draws, tune, chains), choose_seed(seed)
    priors = as_priors(CreditPriors, priors)
    survey = read_survey(table, band=band, score=score, cuts=cuts, ignore=ignore, group=group)
    effort = asdict(sampler) if method == "nuts" else {"draws": sampler.draws}
    settings = {"method": method, "group": group, **effort}
    # On matrices this small, BLAS's threads cost more than they give, and change the rounding.
    with threadpool_limits(1):
        bands, basis = _prepare(survey)
        model = credit_graph(basis, bands, priors)
        drawn = draw_posterior(
            model, basis, bands, priors, method, sampler, seed, progress=progress
        )
        return finish(credit_record(model, survey, bands, basis, priors, drawn, settings, seed))


def credit_model(
    table: Source,
    *,
    band: str | None = None,
    score: str | None = None,
    cuts: Sequence[float] | None = None,
    ignore: Collection[str] = (),
    group: str | None = None,
    priors: Priors = None,
) -> "pm.Model":
    """The PyMC model that `fit_credit` samples. `from_draws` turns its draws into a `Fit`."""
    from forerun.models.credit.model import credit_graph

    chosen = as_priors(CreditPriors, priors)
    survey = read_survey(table, band=band, score=score, cuts=cuts, ignore=ignore, group=group)
    bands, basis = _prepare(survey)
    return attach_finisher(
        credit_graph(basis, bands, chosen),
        lambda model, drawn, sizes, seed: credit_record(
            model,
            survey,
            bands,
            basis,
            chosen,
            drawn,
            {"method": "nuts", "group": group, **sizes},
            seed,
        ),
    )


def _prepare(survey: Survey) -> tuple[Ints, Basis]:
    if survey.band is None:
        raise InputError("A score needs two cuts, such as --cuts 620,800.")
    # With one thread the rounding is always the same, so a model's basis is exactly its fit's.
    with threadpool_limits(1):
        return survey.band, Basis.build(Encoder.learn(survey.answers).encode(survey.answers))


def _inspect(source: Source) -> dict[str, Any]:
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


def _checks(trace: xr.DataTree, seed: int, thorough: bool) -> list[Check]:
    from forerun.inference.credit.checks import credit_checks

    return credit_checks(trace, thorough)


def _report(record: Record, seed: int, against: Source | None) -> dict[str, "Contents"]:
    from forerun.reports.credit.contents import credit_contents

    return {"": credit_contents(FittedCredit(record, seed), against)}


FAMILY = Family(
    inspect=_inspect,
    predictor=FittedCredit,
    checks=_checks,
    report=_report,
    log_likelihood=whole_log_likelihood,
    options=("labels",),
)
