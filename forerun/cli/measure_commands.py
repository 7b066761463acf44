"""The commands that run things to time them: `bench`, `learn` and `profile`."""

import json
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Exit, Option, Typer
from typer.core import TyperCommand

import forerun
from forerun.cli import options
from forerun.cli.output import Format, show_facts, show_table, tell
from forerun.data.errors import InputError

bench_app = Typer(no_args_is_help=True, help="Measure a Dask cluster.", rich_markup_mode=None)

_COMMAND = "forerun.command"  # the context's key for the words after `--`

Local = Annotated[bool, Option("--local", help="Start workers on this machine.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask cluster.")]
BenchSeed = Annotated[
    int | None, Option(help="For the order of runs, and the tiles and their places.")
]


@bench_app.command()
def matmul(
    output: Annotated[
        Path, Option("--output", "-o", metavar="TRACE", help="The trace, new or to resume.")
    ],
    words: options.Words = None,
    local: Local = False,
    scheduler: Scheduler = None,
    among: Annotated[Path | None, Option(metavar="TABLE", help="One run a row, as given.")] = None,
    time_budget: Annotated[
        str | None, Option(metavar="DURATION", help="Spend this long, on the most useful runs.")
    ] = None,
    job: Annotated[
        list[str] | None,
        Option(metavar="'NAME=VALUES ...'", help="Spend that time on the plans for this job."),
    ] = None,
    seed: BenchSeed = None,
) -> None:
    """Time tiled multiplication tasks, and write a trace for `fit tasks`.

    \b
    forerun bench matmul --local machines=1,2 slots=1 tile=256 -o trace.csv

    The settings are machines, slots, tile, replication, rows, inner, cols, density,
    right_density and skew. All have defaults. The same command resumes.
    """
    from forerun.data.settings import parse_settings

    _check_cluster(local, scheduler)
    settings = options.settings_or_table(words, among, "--among") if words or among else {}
    with _stoppable(f"The same command goes on from any runs in {output}."):
        trace = forerun.bench_matmul(
            settings,
            output,
            scheduler=scheduler,
            time_budget=time_budget,
            job=parse_settings(" ".join(job).split()) if job else None,
            seed=seed,
        )
    tell(f"Saved {output}, with {trace['run'].nunique()} runs. Fit it with `forerun fit tasks`.")


@bench_app.command()
def jobs(
    words: options.Words = None,
    local: Local = False,
    scheduler: Scheduler = None,
    among: Annotated[Path | None, Option(metavar="TABLE", help="One job a row.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="TABLE", help="For `report --against`.")
    ] = None,
    no_sum: Annotated[
        bool, Option("--no-sum", help="Leave out the stage that adds up partial products.")
    ] = False,
    seed: BenchSeed = None,
    form: options.Form = Format.table,
) -> None:
    """Run whole products, check them, and print their seconds.

    \b
    forerun bench jobs --local m=2048 l=2048 n=2048 fm=2 fl=1,2 fn=2 machines=2 slots=1
    """
    _check_cluster(local, scheduler)
    settings = options.settings_or_table(words, among, "--among")
    with _stoppable(f"Any jobs that had finished are in {output}." if output else ""):
        timed = forerun.time_matmul(
            settings, output, scheduler=scheduler, sum_stage=not no_sum, seed=seed
        )
    show_table(timed, form, rounded=["seconds"])


def _check_cluster(local: bool, scheduler: str | None) -> None:
    if local == (scheduler is not None):
        raise InputError("Give either --local, or --scheduler with the address of a Dask cluster.")


class CommandAfterDashes(TyperCommand):
    """Keeps the words after `--` apart, which the parser would mix with the settings."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND {NAME}..."]


def _option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


def learn(
    context: Context,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The study's folder, new or to resume.")
    ],
    words: options.Words = None,
    among: options.Among = None,
    goal: options.Goal = "accuracy",
    deadline: options.Deadline = None,
    accuracy: Annotated[
        float | None, _option("SHARE", "Stop at this expected error, such as 0.05.")
    ] = None,
    runs: Annotated[int | None, _option("N", "Stop when the study has this many runs.")] = None,
    time_budget: Annotated[
        str | None, _option("DURATION", "Stop when its runs have taken this long in all.")
    ] = None,
    timeout: Annotated[str | None, _option("DURATION", "End a run that takes longer.")] = None,
    cores: Annotated[
        str | None, _option("NAME", "Hold the command to as many cores as this setting says.")
    ] = None,
    memory: Annotated[
        str | None, _option("NAME", "Hold it to the memory in this setting: MB, or as in 2GB.")
    ] = None,
    attributes: Annotated[
        list[str] | None, _option("NAMES", "Settings that only describe each candidate.")
    ] = None,
    fraction: Annotated[
        float | None, _option("SHARE", "Run this {fraction} of the job, and scale its time up.")
    ] = None,
    production: Annotated[
        Path | None, _option("TABLE", "Take in runs from elsewhere, with their seconds.")
    ] = None,
    volume: Annotated[
        str | None, _option("NAME", "The setting to which time is proportional.")
    ] = None,
    by_resource: Annotated[
        bool, Option("--by-resource", help="Fit one model each for processor, I/O and waiting.")
    ] = False,
    strategy: Annotated[str, _option("bayesian|random|nimo", "How to choose runs.")] = "bayesian",
    choose: Annotated[
        list[str] | None, _option("OPTION=VALUE", "An option of the strategy. May be repeated.")
    ] = None,
    seed: Annotated[int | None, Option(help="For the choice of runs, and the fit.")] = None,
    form: options.Form = Format.table,
) -> None:
    """Learn how long a command takes. It is run at the most informative settings.

    \b
    forerun learn threads=1..8 size=100,200 -o study -- ./job --threads {threads} {size}

    Without --accuracy, --runs or --time-budget, it stops at 5% or 20 runs.
    The same command resumes a study that was stopped.
    """
    from forerun.data.collect.study_folder import FIT, RUNS, SUMMARY

    if not context.meta[_COMMAND]:
        raise InputError("Give the command last, after --, as in: -- ./job --threads {threads}")
    settings = options.settings_or_table(words, among, "--among")
    with _stoppable(f"The same command goes on from the runs in {output}."):
        forerun.learn(
            settings if among else _as_written(settings, words or []),
            context.meta[_COMMAND],
            output,
            goal=goal,
            deadline=deadline,
            accuracy=accuracy,
            runs=runs,
            time_budget=time_budget,
            timeout=timeout,
            cores=cores,
            memory=memory,
            attributes=options.names(attributes),
            fraction=fraction,
            production=production,
            volume=volume,
            by_resource=by_resource,
            strategy=strategy,
            strategy_options=_strategy_options(choose or []),
            seed=seed,
        )
    show_facts(json.loads((output / SUMMARY).read_text()), form)
    tell(f"Saved {output / RUNS}, {output / FIT} and {output / SUMMARY}.")


def _as_written(settings: dict[str, Any], words: list[str]) -> dict[str, list[str]]:
    """The command must get 3.10 as it was typed, and not as 3.1."""
    from forerun.data.settings import parse_settings

    written: dict[str, list[str]] = {name: [] for name in settings}
    for name, word in zip(settings, words, strict=True):
        for item in word.partition("=")[2].split(","):
            (values,) = parse_settings([f"{name}={item}"]).values()
            as_typed = isinstance(values[0], float) and item.isascii()
            written[name] += [item.strip()] if as_typed else map(str, values)
    return written


def _strategy_options(words: list[str]) -> dict[str, str]:
    for word in words:
        if "=" not in word:
            raise InputError(f"choose: found {word!r}, expected OPTION=VALUE.")
    return dict(word.split("=", 1) for word in words)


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


@contextmanager
def _stoppable(message: str) -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that what was started is cleaned up before the program ends."""
    received: list[int] = [signal.SIGINT]

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    can_set_handler = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, interrupt) if can_set_handler else None
    try:
        yield
    except KeyboardInterrupt:
        tell(f"Interrupted. {message}".strip())
        raise Exit(128 + received[-1]) from None
    finally:
        if can_set_handler:
            signal.signal(signal.SIGTERM, before)
