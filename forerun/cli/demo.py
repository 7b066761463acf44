"""`forerun demo`."""

import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forerun
from forerun.cli import options
from forerun.cli.demo_runs import demo_runs
from forerun.cli.output import Format, show_table, show_text, tell
from forerun.cli.plan import show_plans
from forerun.cli.predict import FORECAST, PROBABILITIES
from forerun.data import example
from forerun.data.errors import ForerunWarning
from forerun.data.files import check_writable, write_atomically

JOB = {"m": 4608, "l": 4608, "n": 4608, "machines": range(4, 9)}
PLAN = {"deadline": 20, "price": 0.40, "memory": "100MB", "top": 5}
CUTS = (620, 800)
FITTED_PEOPLE = 800
SHOWN_PEOPLE = 10


class Demo(StrEnum):
    tasks = "tasks"
    credit = "credit"
    runs = "runs"


def demo(
    which: Annotated[
        Demo, Argument(help="A real benchmark trace, a simulated credit survey, or a job run here.")
    ] = Demo.tasks,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")] = Path(
        "forerun-demo"
    ),
    seed: options.Seed = 1,
    form: options.Form = Format.table,
) -> None:
    """Fit an example, compare its forecasts with what happened, and write a report."""
    check_writable(output / "fit.nc")
    check_writable(output / "report.html")
    {Demo.tasks: _tasks, Demo.credit: _credit, Demo.runs: demo_runs}[which](output, seed, form)
    tell(f"Saved {output / 'fit.nc'} and {output / 'report.html'}.")


def _tasks(output: Path, seed: int | None, form: Format) -> None:
    tell("Fitting the bundled trace: 88 seconds of benchmarks on 1 to 8 machines.")
    fit = forerun.fit_tasks(example.TRACE, seed=seed)
    fit.save(output / "fit.nc")

    jobs = fit.predict(example.JOBS, sum_stage=False)
    jobs = jobs[["fm", "fl", "fn", "machines", "slots", *FORECAST, "seconds"]]
    if form is Format.table:
        show_text(
            "Seconds to multiply two 4608 × 4608 matrices: forecast, 90% interval, measured\n"
        )
    show_table(jobs, form, rounded=[*FORECAST, "seconds"])
    if form is Format.table:
        error = (jobs["median"] / jobs["seconds"] - 1).abs().mean()
        held = jobs["seconds"].between(jobs["lower"], jobs["upper"]).sum()
        show_text(
            f"\nMean error {error:.1%}. The intervals held {held} of {len(jobs)} measured times."
        )
    with warnings.catch_warnings(action="ignore", category=ForerunWarning):  # said above already
        fit.report(output / "report.html", against=example.JOBS, sum_stage=False)
    if form is Format.table:
        show_text(
            f"\nThe cheapest ways to finish in {PLAN['deadline']} s on 4 to 8 machines, at "
            f"{PLAN['price']:.2f} an hour each and {PLAN['memory']} a slot, sums included\n"
        )
        show_plans(fit.plan(JOB, **PLAN), form)


def _credit(output: Path, seed: int | None, form: Format) -> None:
    from forerun.data.csv_text import to_csv
    from forerun.inference.credit.fitted import FittedCredit
    from forerun.inference.credit.trial import trial
    from forerun.reports.credit.contents import finding

    cohort = forerun.simulate_cohort(seed=seed)
    training, held_out = output / "simulated-training.csv", output / "simulated-held-out.csv"
    write_atomically(training, to_csv(cohort[:FITTED_PEOPLE]).encode())
    write_atomically(held_out, to_csv(cohort[FITTED_PEOPLE:]).encode())
    tell(f"Simulated {len(cohort):,} people. Fitting {training}, and testing on {held_out}.")
    with warnings.catch_warnings():
        # Every result below says that it is simulated.
        warnings.filterwarnings("ignore", r".* simulated( data)?\.", ForerunWarning)
        fit = forerun.fit_credit(training, score="score", cuts=CUTS, group="gender", seed=seed)
        fit.save(output / "fit.nc")
        people = fit.predict(held_out, labels="population")
        people = people[["source", *PROBABILITIES, "label", "score"]]
        fit.report(output / "report.html", against=held_out)

    if form is not Format.table:
        show_table(people, form)
        return
    show_text(f"Simulated people whom the fit has not seen. A score up to {CUTS[0]} is low.\n")
    show_table(people.head(SHOWN_PEOPLE), form, rounded=PROBABILITIES)
    show_text("\n" + "\n".join(finding(trial(FittedCredit(fit._record), held_out))))
