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
Band = Annotated[str | None, Option(metavar="COLUMN", help="The outcome, with two to ten classes.")]
Score = Annotated[
    str | None, Option(metavar="COLUMN", help="The credit score, to be cut into classes.")
]
Cuts = Annotated[
    str | None, Option(metavar="A,B,...", help="The highest score of each class but the last.")
]
ClassLabels = Annotated[
    list[str] | None,
    Option(metavar="LABELS", help="The classes in their order, or names for those of the cuts."),
]
Unordered = Annotated[bool, Option("--unordered", help="The classes have no order.")]
Adverse = Annotated[
    str | None, Option(metavar="LABEL", help="The class whose risk matters, such as bad.")
]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMNS", help="Columns to leave out.")]
Group = Annotated[
    str | None, Option(metavar="COLUMN", help="Report error rates for each of its values.")
]
Among = Annotated[Path | None, Option(metavar="TABLE", help="A table with one candidate a row.")]
Goal = Annotated[
    str, Option(metavar="accuracy|time|cost", help="Learn the whole surface, or find the least.")
]
Price = Annotated[float | None, Option(help="The price of one machine for an hour.")]
Prices = Annotated[Path | None, Option(metavar="TABLE", help="That price for each machine_type.")]
Increment = Annotated[
    str, Option(metavar="DURATION", help="Time is billed in whole multiples of this.")
]
Minimum = Annotated[
    str,
    Option(metavar="DURATION", help="The least time that is billed: 1m on EC2 and Google Cloud."),
]
Startup = Annotated[
    str, Option(metavar="DURATION", help="The wait for machines. It is timed and billed.")
]
Deadline = Annotated[str | None, Option(metavar="DURATION", help="Such as 90, 20m or 1h30m.")]
Confidence = Annotated[float, Option(help="The minimum chance of meeting the deadline.")]
Budget = Annotated[float | None, Option(help="The maximum expected cost.")]
Discount = Annotated[
    float | None, Option(help="Interruptible machines: the share off the price, such as 0.7.")
]
InterruptionRate = Annotated[
    float | None, Option(help="Interruptible machines: losses of each in an hour.")
]
PriceHistory = Annotated[
    Path | None, Option(metavar="TABLE", help="Interruptible machines: times and prices.")
]
Bid = Annotated[
    float | None, Option(help="With --price-history: machines are lost above this price.")
]
PlanReport = Annotated[
    Path | None, Option(metavar="FILE", help="Also write the plans as an HTML page.")
]
Workers = Annotated[int | None, Option(help="Processes. By default one a core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Top = Annotated[int, Option(help="How many to print, or 0 for all.")]
NoSum = Annotated[
    bool, Option("--no-sum", help="Task fits: leave out the stage that adds up partial products.")
]


def family_options(no_sum: bool, **others: Any) -> dict[str, Any]:
    """The options that were given, since each applies only to some model families."""
    given = {"sum_stage": False if no_sum else None, **others}
    return {name: value for name, value in given.items() if value is not None}


def names(given: list[str] | None) -> list[str]:
    """The names in a flag that may be repeated, or hold several names with commas between."""
    return [name for word in given or [] for name in word.split(",") if name.strip()]


def whole_numbers(name: str, text: str) -> list[int]:
    try:
        return [int(word) for word in text.split(",")]
    except ValueError:
        raise InputError(f"{name}: found {text!r}, expected whole numbers such as 3,5.") from None


def numbers(name: str, text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise InputError(f"{name}: found {text!r}, expected numbers such as 620,800.") from None


def outcome_classes(
    cuts: str | None, classes: list[str] | None, unordered: bool, adverse: str | None
) -> dict[str, Any]:
    """The keywords for a credit outcome. A repeated --classes takes each label whole."""
    return {
        "cuts": None if cuts is None else numbers("cuts", cuts),
        "classes": names(classes) if classes and len(classes) == 1 else classes or None,
        "ordered": False if unordered else None,
        "adverse": adverse,
    }


def pair(name: str, text: str) -> tuple[float, float]:
    try:
        first, second = map(float, text.split(","))
    except ValueError:
        raise InputError(
            f"{name}: found {text!r}, expected two numbers with a comma between."
        ) from None
    return first, second


def settings_or_table(words: list[str] | None, table: Path | None, flag: str) -> Any:
    """The settings on the command line, or the table's path: whichever the user gave."""
    from forerun.data.settings import parse_settings

    if bool(words) == bool(table):
        raise InputError(f"Give either settings, such as machines=8, or a table with {flag}.")
    return table or parse_settings(words or [])
