"""`forerun demo`. Each demo is a module here, with a `run`."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from forerun.cli import options
from forerun.cli.output import Format, tell
from forerun.data.files import check_writable


class Demo(StrEnum):
    tasks = "tasks"
    runs = "runs"
    spark = "spark"
    credit = "credit"


def demo(
    which: Annotated[
        Demo,
        Argument(help="A real trace, a job run here, real Spark logs, or a simulated survey."),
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
    import_module(f"{__name__}.{which}").run(output, seed, form)
    tell(f"Saved {output / 'fit.nc'} and {output / 'report.html'}.")
