"""The `forerun` program: its commands, and how errors and warnings reach the user."""

import atexit
import gc
import logging
import sys
import warnings
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperGroup

from forerun.cli import check, demo, evaluate, fit_commands, forecast_commands, measure_commands
from forerun.cli.history import history
from forerun.cli.output import BAD_INPUT, tell
from forerun.cli.streams import guarded_streams
from forerun.data.errors import ForerunWarning, InputError


class _InOrderOfUse(TyperGroup):
    """Typer would list `fit` last, with the other commands that have subcommands."""

    def list_commands(self, ctx: Any) -> list[str]:
        first = ["demo", "bench", "inspect", "fit"]
        return [*first, *(name for name in self.commands if name not in first)]


class _Teller(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


app = Typer(
    cls=_InOrderOfUse,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(fit_commands.inspect)
app.add_typer(fit_commands.fit_app, name="fit")
app.command()(forecast_commands.predict)
app.command()(forecast_commands.plan)
app.command()(forecast_commands.recommend)
app.command()(check.check)
app.command()(history)
app.command()(forecast_commands.workflow)
app.command()(fit_commands.diagnose)
app.command()(fit_commands.report)
app.command("next")(forecast_commands.next_run)
app.command(cls=measure_commands.CommandAfterDashes)(measure_commands.learn)
app.command()(measure_commands.profile)
app.add_typer(evaluate.app, name="evaluate")
app.add_typer(measure_commands.bench_app, name="bench")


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
    # Imports make many long-lived objects. Collecting garbage less often, and not at exit, saves
    # scanning them again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    logger = logging.getLogger("forerun")
    logger.handlers, logger.propagate = [_Teller()], False
    logger.setLevel(logging.INFO)
    with guarded_streams(), warnings.catch_warnings():
        if not sys.warnoptions:
            warnings.simplefilter("ignore")  # the libraries' warnings are not for our users
        warnings.simplefilter("default", ForerunWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="forerun")
        except (InputError, OSError) as error:
            tell(f"Error: {error}")
            sys.exit(BAD_INPUT)
        except MemoryError:
            tell("Error: there is not enough memory for this. Try a smaller input or fewer draws.")
            sys.exit(BAD_INPUT)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"Warning: {message}")
