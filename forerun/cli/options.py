"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from forerun.cli.output import Format
from forerun.data.errors import InputError

FitFile = Annotated[Path, Argument(metavar="FIT", help="A file that `forerun fit` wrote.")]
FitOutput = Annotated[Path, Option("--output", "-o", metavar="FIT", help="The fit file to write.")]
Words = Annotated[
    list[str] | None,
    Argument(
        metavar="[NAME=VALUES]...",
        help="Settings, such as machines=8, slots=1,2 or machines=2..16.",
    ),
]
Form = Annotated[Format, Option("--format", help="How to print the result.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same output.")]
Level = Annotated[float, Option(help="The share of runs that the interval should hold.")]
Draws = Annotated[int, Option(help="Draws to keep from each chain.")]
Tune = Annotated[int, Option(help="Tuning steps for each chain.")]
Chains = Annotated[int, Option(help="Chains to run.")]
NoSum = Annotated[
    bool, Option("--no-sum", help="Task fits: leave out the stage that adds up partial products.")
]


def family_options(no_sum: bool) -> dict[str, Any]:
    return {"sum_stage": False} if no_sum else {}


def settings_or_table(words: list[str] | None, table: Path | None, flag: str) -> Any:
    """Whichever of the two the user gave."""
    from forerun.data.settings import parse_settings

    if bool(words) == bool(table):
        raise InputError(f"Give either settings, such as machines=8, or a table with {flag}.")
    return table or parse_settings(words or [])
