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
        str | None,
        Option(metavar="COLUMN", help="That table's times: seconds, or as in a fit of runs."),
    ] = None,
    unit: Annotated[
        str | None, Option(metavar="ms|s|m|h", help="The unit of that column's plain numbers.")
    ] = None,
    no_sum: options.NoSum = False,
    seed: options.Seed = None,
) -> None:
    """Write one HTML page with a fit's verdict, findings and figures. Several are compared."""
    forerun.report(
        fits, output, against, time=time, unit=unit, seed=seed, **options.family_options(no_sum)
    )
    tell(f"Saved {output}.")
