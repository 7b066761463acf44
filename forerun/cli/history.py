"""`forerun history`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forerun
from forerun.cli import options
from forerun.cli.output import Format, show_table, tell

BRIEF = (
    *("job", "runs", "seconds", "cost", "total_cost", "executors", "best_executors", "saving"),
    *("unusual", "change", "fit"),
)


def history(
    folder: Annotated[
        str, Argument(metavar="FOLDER", help="A folder of Spark event logs, or its URL.")
    ],
    price: options.Price = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write one HTML page about all the jobs.")
    ] = None,
    fits: Annotated[
        Path | None, Option(metavar="DIR", help="Keep each job's fit here, for `check`.")
    ] = None,
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="For progress. By default, your cache folder.")
    ] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    seed: options.Seed = None,
    form: options.Form = Format.table,
) -> None:
    """Show each recurring Spark job's time, cost and changes, and what could be saved.

    Another call reads only the new logs, and resumes after an interruption.
    """
    table = forerun.history(
        folder,
        price=price,
        report=report,
        fits=fits,
        cache=cache,
        workers=workers,
        scheduler=scheduler,
        seed=seed,
    )
    shown = table.filter(BRIEF) if form is Format.table else table
    show_table(shown, form, rounded=("seconds", "cost", "total_cost", "saving"))
    for job, note in table.loc[(table["note"] != "") & (table["runs"] > 1), ["job", "note"]].values:
        tell(f"No saving is given for {job}. {note}")
    tell(
        "The time and `cost` are for a typical run, `total_cost` for all runs, "
        "and `saving` for the runs like today's."
    )
    if price is None:
        tell("Without --price, costs are in machine-hours.")
    if report is not None:
        tell(f"Saved {report}.")
