"""The `forerun` program: its commands, and how errors and warnings reach the user."""

import atexit
import gc
import sys
import warnings
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperGroup

from forerun.cli import (
    bench,
    demo,
    diagnose,
    evaluate,
    fit,
    inspect,
    learn,
    plan,
    predict,
    profile,
    report,
    workflow,
)
from forerun.cli.next import next_run
from forerun.cli.output import BAD_INPUT, tell
from forerun.data.errors import ForerunWarning, InputError


class _InOrderOfUse(TyperGroup):
    """Typer would list `fit` last, with the other commands that have subcommands."""

    def list_commands(self, ctx: Any) -> list[str]:
        first = ["demo", "bench", "inspect", "fit"]
        return [*first, *(name for name in self.commands if name not in first)]


app = Typer(
    cls=_InOrderOfUse,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(inspect.inspect)
app.add_typer(fit.app, name="fit")
app.command()(predict.predict)
app.command()(plan.plan)
app.command()(workflow.workflow)
app.command()(diagnose.diagnose)
app.command()(report.report)
app.command("next")(next_run)
app.command(cls=learn.WithCommand)(learn.learn)
app.command()(profile.profile)
app.add_typer(evaluate.app, name="evaluate")
app.add_typer(bench.app, name="bench")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"forerun {version('forerun')}")
        raise Exit


@app.callback()
def _program(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Forecast how long a parallel job will take and what it will cost."""


def main(arguments: list[str] | None = None) -> None:
    # Imports make many lasting objects, which the collector would scan over and over, and at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        if not sys.warnoptions:
            warnings.simplefilter("ignore")  # the libraries' warnings are not for our users
        warnings.simplefilter("default", ForerunWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="forerun")
        except InputError as error:
            tell(f"Error: {error}")
            sys.exit(BAD_INPUT)
        except MemoryError:
            tell("Error: there is not enough memory for this. Try a smaller input or fewer draws.")
            sys.exit(BAD_INPUT)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"Warning: {message}")
