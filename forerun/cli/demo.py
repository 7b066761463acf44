"""`forerun demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import forerun
from forerun.cli import options
from forerun.cli.output import Format, show_table, show_text, tell
from forerun.cli.predict import FORECAST
from forerun.data import example
from forerun.data.files import check_writable


def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")] = Path(
        "forerun-demo"
    ),
    seed: options.Seed = 1,
    form: options.Form = Format.table,
) -> None:
    """Fit a real benchmark trace, and compare its forecasts with jobs timed on that cluster."""
    check_writable(output / "fit.nc")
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
    tell(f"Saved {output / 'fit.nc'}.")
