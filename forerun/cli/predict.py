"""`forerun predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import forerun
from forerun.cli import options
from forerun.cli.output import Format, show_table

FORECAST = ("mean", "median", "lower", "upper")
PROBABILITIES = ("p_low", "p_medium", "p_high", "p_low_lower", "p_low_upper")


def predict(
    fit: options.FitFile,
    words: options.Words = None,
    at: Annotated[
        Path | None, Option(metavar="TABLE", help="A table with one job or person a row.")
    ] = None,
    level: options.Level = 0.9,
    no_sum: options.NoSum = False,
    labels: Annotated[
        str | None,
        Option(
            metavar="largest|population",
            help="Credit fits: label by largest probability, or match the low band's share.",
        ),
    ] = None,
    seed: options.Seed = None,
    form: options.Form = Format.table,
) -> None:
    """Forecast a job's seconds, or a person's credit band."""
    settings = options.settings_or_table(words, at, "--at")
    result = forerun.load(fit).predict(
        settings, level, seed=seed, **options.family_options(no_sum, labels=labels)
    )
    show_table(result, form, rounded=FORECAST + PROBABILITIES)
