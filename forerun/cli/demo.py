"""`forerun demo`: an example for each model family, from its input to its report.

Every command loads this module, so each demo imports what is slow to load for itself.
"""

import json
import sys
import warnings
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import forerun
from forerun.cli import options
from forerun.cli.forecast_commands import FORECAST, show_plans
from forerun.cli.output import Format, show_table, show_text, tell
from forerun.data import example
from forerun.data.errors import ForerunWarning, InputError
from forerun.data.files import check_writable, write_atomically

if TYPE_CHECKING:
    import pandas as pd

    from forerun.fit import Fit

JOB_COLUMNS = ("fm", "fl", "fn", "machines", "slots")
JOB = {"m": 4608, "l": 4608, "n": 4608, "machines": range(4, 9)}
PLAN = {"deadline": 20, "price": 0.40, "memory": "100MB", "top": 5}

SETTINGS = {"megabytes": (2, 3, 4, 6, 8, 12, 16), "level": range(1, 7), "threads": (1, 2)}
COMMAND = (sys.executable, "-I", str(example.SCRIPT), "{megabytes}", "{level}", "{threads}")
RUNS, FRESH_RUNS = 12, 6

FITTED_MACHINES, OTHER_MACHINES = (2, 4), (1, 3, 6, 8, 12)

PROBABILITIES = ("p_low", "p_medium", "p_high", "p_low_lower", "p_low_upper")
CUTS = (620, 800)
FITTED_PEOPLE = 800
SHOWN_PEOPLE = 10


class Demo(StrEnum):
    tasks = "tasks"
    runs = "runs"
    spark = "spark"
    pipeline = "pipeline"
    credit = "credit"


def demo(
    which: Annotated[
        Demo,
        Argument(help="Real benchmarks or Spark logs, a job run here, or simulated data."),
    ] = Demo.tasks,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")] = Path(
        "forerun-demo"
    ),
    seed: options.Seed = 1,
    form: options.Form = Format.table,
) -> None:
    """Try forerun on an example. It compares forecasts with what happened, and writes a report."""
    check_writable(output / "fit.nc")
    check_writable(output / "report.html")
    demos = {
        Demo.tasks: _tasks,
        Demo.runs: _runs,
        Demo.spark: _spark,
        Demo.pipeline: _pipeline,
        Demo.credit: _credit,
    }
    demos[which](output, seed, form)
    tell(f"Saved {output / 'fit.nc'} and {output / 'report.html'}.")


def _tasks(output: Path, seed: int | None, form: Format) -> None:
    """A real trace, the jobs that were timed on the same cluster, and a plan."""
    tell("Fitting the bundled trace: 88 seconds of benchmarks on 1 to 8 machines.")
    fit = forerun.fit_tasks(example.TRACE, seed=seed)
    title = "Seconds to multiply two 4608 × 4608 matrices"
    _show_forecasts(fit, example.JOBS, JOB_COLUMNS, title, output, form, sum_stage=False)
    if form is Format.table:
        show_text(
            f"\nThe cheapest ways to finish in {PLAN['deadline']} s on 4 to 8 machines, at "
            f"{PLAN['price']:.2f} an hour each and {PLAN['memory']} a slot, sums included\n"
        )
        show_plans(fit.plan(JOB, **PLAN), form)


def _runs(output: Path, seed: int | None, form: Format) -> None:
    """A job that is run on this machine until its time is learned."""
    from forerun.data.collect import study_folder
    from forerun.data.tables import to_csv

    tell(f"Learning a job that compresses text on this machine, from {RUNS} runs.")
    fit = forerun.learn(SETTINGS, COMMAND, output / "study", runs=RUNS, seed=seed)
    tell(f"Timing {FRESH_RUNS} settings that the fit has not seen.")
    fresh = _fresh_runs(output, fit.seed)
    write_atomically(output / "fresh-runs.csv", to_csv(fresh).encode())

    _show_forecasts(
        fit, output / "fresh-runs.csv", SETTINGS, "Seconds to compress text", output, form
    )
    if form is Format.table:
        bottleneck = json.loads((output / "study" / study_folder.SUMMARY).read_text())["bottleneck"]
        show_text(f"Bottleneck: {bottleneck}.")


def _fresh_runs(output: Path, seed: int) -> "pd.DataFrame":
    """Time the job at settings that the study did not run."""
    import numpy as np
    import pandas as pd

    from forerun.data.collect import study_folder
    from forerun.data.collect.candidates import CandidateRuns
    from forerun.data.collect.command import Command, CommandRunner, stderr_tail
    from forerun.data.collect.study_folder import StudyLog
    from forerun.inference.seeds import stream

    candidates = CandidateRuns.read(SETTINGS)
    runner = CommandRunner(Command.of(COMMAND), candidates)
    log = StudyLog(output / "study" / study_folder.RUNS, candidates.names, priced=False)
    untried = np.setdiff1d(range(len(candidates)), candidates.align(log.runs)[2])
    rows, stem = [], output / "study" / study_folder.OUTPUT / "fresh"
    for candidate in sorted(stream(seed, "fresh").permutation(untried)[:FRESH_RUNS]):
        rows.append(runner.run(candidate, stem))
        if rows[-1]["failed"]:
            raise InputError(f"The demo's job failed:\n{stderr_tail(stem)}")
    return pd.DataFrame(rows)[[*SETTINGS, "seconds"]].astype(dict.fromkeys(SETTINGS, int))


def _spark(output: Path, seed: int | None, form: Format) -> None:
    """Real logs from two small clusters, and the same job on larger ones."""
    tell("Fitting the bundled logs of a PySpark job with skew, on 2 and 4 cores.")
    fit = forerun.fit_spark(example.SPARK_LOGS, seed=seed)
    _show_forecasts(fit, example.SPARK_RUNS, ["cores"], "Seconds on more cores", output, form)


def _pipeline(output: Path, seed: int | None, form: Format) -> None:
    """Simulated traces from two small clusters, the same pipeline on others, and its requests."""
    import pandas as pd

    from forerun.data.pipeline.simulator import simulated_trace
    from forerun.data.tables import to_csv
    from forerun.reports.requests import nextflow_config, saving_in_words

    tell(
        "Simulating the Nextflow traces of a small pipeline on 2 and 4 machines, and fitting them."
    )
    paths = [output / f"simulated-trace-{machines}.csv" for machines in FITTED_MACHINES]
    for path, machines in zip(paths, FITTED_MACHINES, strict=True):
        write_atomically(path, to_csv(simulated_trace(machines, seed=machines)).encode())
    fit = forerun.fit_pipeline(paths, FITTED_MACHINES, seed=seed)
    traces = [simulated_trace(machines, seed=machines) for machines in OTHER_MACHINES]
    seconds = [(trace["complete"].max() - trace["submit"].min()) / 1000 for trace in traces]
    runs = output / "simulated-runs.csv"
    table = pd.DataFrame({"machines": OTHER_MACHINES, "seconds": seconds})
    write_atomically(runs, to_csv(table).encode())
    _show_forecasts(fit, runs, ["machines"], "Seconds of the simulated pipeline", output, form)

    requests = fit.recommend()
    write_atomically(output / "requests.config", f"{nextflow_config(requests)}\n".encode())
    if form is Format.table:
        show_text(f"\nNew requests are in {output / 'requests.config'}.")
        show_text("\n".join(saving_in_words(requests)))


def _credit(output: Path, seed: int | None, form: Format) -> None:
    """A simulated survey, with some people held out."""
    from forerun.data.tables import to_csv
    from forerun.inference.credit.forecast import FittedCredit
    from forerun.inference.credit.metrics import held_out_forecasts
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
    show_text("\n" + "\n".join(finding(held_out_forecasts(FittedCredit(fit._record), held_out))))


def _show_forecasts(
    fit: "Fit",
    runs: Path,
    columns: Iterable[str],
    title: str,
    output: Path,
    form: Format,
    **options: Any,
) -> None:
    """Save the fit, show its forecasts beside the measured `runs`, and write its report."""
    fit.save(output / "fit.nc")
    jobs = fit.predict(runs, **options)[[*columns, *FORECAST, "seconds"]]
    if form is Format.table:
        show_text(f"{title}: forecast, 90% interval, measured\n")
    show_table(jobs, form, rounded=[*FORECAST, "seconds"])
    if form is Format.table:
        error = (jobs["median"] / jobs["seconds"] - 1).abs().mean()
        held = jobs["seconds"].between(jobs["lower"], jobs["upper"]).sum()
        show_text(
            f"\nMean error {error:.1%}. The intervals held {held} of {len(jobs)} measured times."
        )
    with warnings.catch_warnings(action="ignore", category=ForerunWarning):  # said above already
        fit.report(output / "report.html", against=runs, **options)
