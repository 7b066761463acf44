"""The fit that users hold. Its methods hand over to the layers below."""

from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from forerun.data.arguments import checks_arguments
from forerun.data.errors import InputError
from forerun.data.files import Location
from forerun.data.quantities import Duration, as_seconds
from forerun.data.settings import Settings, as_table
from forerun.data.tables import Source
from forerun.family import family
from forerun.inference.checks.check import Diagnosis
from forerun.inference.fits import storage
from forerun.inference.fits.record import Record
from forerun.inference.forecasts import check_level, check_risk
from forerun.inference.monitoring.result import Criteria, RunCheck
from forerun.records import open_record, predictor_of, repeat_warnings, run_checks, seed_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit:
    """A fitted model, from a `fit_*` function, `from_draws` or `load`."""

    def __init__(self, record: Record):
        self._record = record

    def __repr__(self) -> str:
        return (
            f"<forerun.Fit: {self.family} from {', '.join(self._record.sources)}, seed {self.seed}>"
        )

    @property
    def family(self) -> str:
        return self._record.family

    @property
    def seed(self) -> int:
        return self._record.seed

    @property
    def notes(self) -> tuple[str, ...]:
        """What was skipped or assumed, and what the data could not teach."""
        return self._record.notes

    @property
    def verdict(self) -> str:
        """PASS, REVIEW or FAIL, from the quick checks that ran when it was fitted."""
        return str(Diagnosis(self._record.checks).verdict)

    @property
    def trace(self) -> xr.DataTree:
        """The draws, as a tree that ArviZ takes."""
        return self._record.tree()

    def log_likelihood(self) -> xr.Dataset:
        """The log likelihood of every observation, where `trace` keeps a subsample of them.

        For ArviZ, assign it to the `log_likelihood` of `trace.sel(draw=result["draw"])`, since
        a long trace's fit gives it for only some of the draws.
        """
        if len(self._record.idatas) > 1:
            raise InputError(
                f"This fit has a model for each of {', '.join(self._record.idatas)}. "
                "Fit the data of one of them for its log likelihood."
            )
        return family(self.family).log_likelihood(self.trace)

    @checks_arguments
    def predict(
        self, table: Settings, level: float = 0.9, *, seed: int | None = None, **options: Any
    ) -> pd.DataFrame:
        """The table with `mean`, `median`, `lower` and `upper`: the seconds of one new run.

        The interval is equal-tailed. `seed` defaults to the fit's own. A task fit takes the
        option `sum_stage=False`, which leaves out the adding up of partial products.

        A credit fit gives `p_<label>` for each class, an interval for the adverse one, and a
        `label`: the likeliest class or, with `labels="population"`, the adverse one for its share
        of the training data. `reasons=3` adds the three answers that most raised each risk.
        """
        predictor = predictor_of(self._record, seed, options)
        return predictor.predict(as_table(table, predictor.names), level)

    @checks_arguments
    def predict_draws(
        self, table: Settings, *, seed: int | None = None, **options: Any
    ) -> xr.DataArray:
        """The draws behind `predict`, with dimensions `row` and `sample`."""
        predictor = predictor_of(self._record, seed, options)
        return predictor.draws(as_table(table, predictor.names))

    def plan(self, settings: Settings, **options: Any) -> pd.DataFrame:
        """The best plans among these settings, best first. See `forerun.plan` for the options."""
        from forerun.planning import plan

        return plan(self, settings, **options)

    @checks_arguments
    def suggest(
        self,
        candidates: Settings,
        goal: str = "accuracy",
        *,
        deadline: Duration | None = None,
        batch: int = 1,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """For a fit of runs: the candidates with their index, the best to try next first.

        The goal is "accuracy" over all the candidates, or finding the least "time" or "cost".
        "cost" needs `price_per_hour` for the runs and the candidates. Runs that would pass the
        `deadline` count for nothing. The first `batch` rows go well together.
        """
        record = self._record
        repeat_warnings(record)
        return family(self.family).suggest(
            record, seed_for(record, seed), candidates, goal, deadline, batch
        )

    @checks_arguments
    def recommend(
        self,
        settings: Settings | None = None,
        risk: float = 0.01,
        *,
        seed: int | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """The time limit and the memory to request, as `seconds` and `memory_bytes`.

        `risk` is the chance that a run is killed for passing either. A setting that is left out
        takes the values that it had in the runs, and with no settings each program gets a row.
        `memory_bytes` is NaN if the fit has no model of memory.

        A pipeline fit gives a row for each `process`, with `cpus` too, for one task at that risk.
        The frame's `attrs` say what one run reserves and takes "before" and "after" the change.

        A Spark fit gives two rows, whose `plan` is "today" and "best", each with its cluster, its
        forecast, its `cost` or `core_hours`, and its `flags` for spark-submit. It takes the options
        `price`, `prices`, `increment`, `minimum`, `startup`, `deadline` and `budget` of
        `forerun.plan`. `risk` is then the chance of missing the deadline or, with no limit, of
        being slower than today's.
        """
        record, kind = self._record, family(self.family)
        if unknown := sorted(options.keys() - set(kind.recommend_options)):
            raise InputError(f"The option {unknown[0]!r} does not apply to a {self.family} fit.")
        repeat_warnings(record)
        return kind.recommend(record, seed_for(record, seed), settings, risk, **options)

    @checks_arguments
    def check(
        self,
        log: Source,
        level: float = 0.9,
        *,
        risk: float = 0.01,
        deadline: Duration | None = None,
        machines: int | None = None,
        seed: int | None = None,
    ) -> RunCheck:
        """Whether a run was usual, slow, fast or failed, and why, or when a running one will end.

        `log` is a Spark event log, a Nextflow trace or a table of runs, as the fit's input was.
        `risk` is the chance that a usual run is called slow, and also that it is called fast.
        `deadline` counts from the run's start. `machines` is the number that a pipeline ran on.
        """
        check_level(level)
        check_risk(risk)
        record, limit = self._record, None if deadline is None else as_seconds("deadline", deadline)
        if machines is not None and self.family != "pipeline":
            raise InputError(f"machines: this applies to a pipeline fit, not a {self.family} fit.")
        repeat_warnings(record)
        criteria = Criteria(level, risk, limit)
        return family(self.family).check(record, seed_for(record, seed), log, criteria, machines)

    def summary(self) -> pd.DataFrame:
        """Each variable's worst R-hat and effective draws, and the number of divergences."""
        return self._record.summary()

    def diagnose(self) -> Diagnosis:
        """Run every check."""
        return Diagnosis(run_checks(self._record, thorough=True))

    @checks_arguments
    def report(self, path: Location, against: Source | None = None, **options: Any) -> None:
        """Write one HTML page with the verdict, the findings and the figures behind them.

        `against` is a table of measured jobs, whose times are in the column `time`: "seconds", or
        for a fit of runs its own.
        The other options are `seed` and those of `predict`, such as `sum_stage=False`.
        """
        from forerun.reporting import report

        report(self, path, against, **options)

    @checks_arguments
    def figures(self, against: Source | None = None, **options: Any) -> dict[str, "Figure"]:
        """The report's matplotlib figures, by name. It takes the options of `report`."""
        from forerun.reporting import page

        return page({"fit": self._record}, against, **options).figures()

    @checks_arguments
    def save(self, path: Location) -> None:
        """Write one netCDF file. A failure leaves any file already there as it was."""
        storage.save(self._record, path)


@checks_arguments
def load(path: Location) -> Fit:
    """Open a fit that `Fit.save` or `forerun fit` wrote."""
    return Fit(open_record(path))
