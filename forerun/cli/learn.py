"""`forerun learn`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option
from typer.core import TyperCommand

import forerun
from forerun.cli import options
from forerun.cli.output import Format, show_facts, tell
from forerun.cli.signals import stoppable
from forerun.data.errors import InputError

_COMMAND = "forerun.command"


class WithCommand(TyperCommand):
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
    """Learn how long a command takes. It is run at the settings that teach most.

    \b
    forerun learn threads=1..8 size=100,200 -o study -- ./job --threads {threads} {size}

    Without --accuracy, --runs or --time-budget, it stops at 5% or 20 runs.
    The same command resumes a study that was stopped.
    """
    from forerun.data.workbench.folder import FIT, RUNS, SUMMARY

    if not context.meta[_COMMAND]:
        raise InputError("Give the command last, after --, as in: -- ./job --threads {threads}")
    settings = options.settings_or_table(words, among, "--among")
    with stoppable(f"The same command goes on from the runs in {output}."):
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
            strategy_options=_chosen(choose or []),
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


def _chosen(words: list[str]) -> dict[str, str]:
    for word in (word for word in words if "=" not in word):
        raise InputError(f"choose: found {word!r}, expected OPTION=VALUE.")
    return dict(word.split("=", 1) for word in words)
