"""`forerun inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forerun
from forerun.cli import options
from forerun.cli.output import Format, show_facts
from forerun.families import INPUT_KINDS


def inspect(
    file: Annotated[Path, Argument(metavar="FILE")],
    kind: Annotated[
        str | None,
        Option(
            "--as",
            metavar="|".join(INPUT_KINDS),
            help="What to read it as, if not what its content suggests.",
        ),
    ] = None,
    form: options.Form = Format.table,
) -> None:
    """Show what is read from a file, and what is skipped and why."""
    show_facts(forerun.inspect(file, kind=kind), form)
