"""`forerun profile`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import forerun
from forerun.cli import options
from forerun.cli.output import Format, show_table, tell


def profile(
    name: Annotated[
        str | None, Option(help="For the column machine_type. The host's name by default.")
    ] = None,
    folder: Annotated[
        Path, Option(metavar="DIR", help="Measure the disk that holds this folder.")
    ] = Path(),
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="TABLE", help="Add or renew this row in a CSV file."),
    ] = None,
    form: options.Form = Format.table,
) -> None:
    """Measure this machine's processor, memory and disk. The row joins a table of runs."""
    show_table(forerun.profile(name, folder=folder, output=output), form)
    if output:
        tell(f"Saved {output}.")
