"""`forerun report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forerun
from forerun.cli import options
from forerun.cli.output import tell


def report(
    fits: Annotated[list[Path], Argument(metavar="FIT...", help="Files that `forerun fit` wrote.")],
    output: Annotated[Path, Option("--output", "-o", metavar="HTML", help="The page to write.")],
    against: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Measured jobs, or people with outcomes, to test on."),
    ] = None,
    time: Annotated[
        str, Option(metavar="COLUMN", help="The column of that table with the measured seconds.")
    ] = "seconds",
    no_sum: options.NoSum = False,
    seed: options.Seed = None,
) -> None:
    """Write one HTML page with a fit's verdict, findings and figures. Several are compared."""
    forerun.report(fits, output, against, time=time, seed=seed, **options.family_options(no_sum))
    tell(f"Saved {output}.")
