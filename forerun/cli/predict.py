"""`forerun predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import forerun
from forerun.cli import options
from forerun.cli.output import Format, show_table

FORECAST = ("mean", "median", "lower", "upper")


def predict(
    fit: options.FitFile,
    words: options.Words = None,
    at: Annotated[
        Path | None, Option(metavar="TABLE", help="A table with one job in each row.")
    ] = None,
    level: options.Level = 0.9,
    no_sum: options.NoSum = False,
    seed: options.Seed = None,
    form: options.Form = Format.table,
) -> None:
    """Forecast how many seconds a job will take, with an interval."""
    settings = options.settings_or_table(words, at, "--at")
    result = forerun.load(fit).predict(settings, level, seed=seed, **options.family_options(no_sum))
    show_table(result, form, rounded=FORECAST)
