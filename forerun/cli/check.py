"""The `check` command: was this run usual, and when will a running one end?"""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import forerun
from forerun.cli import options
from forerun.cli.output import NOT_MET, Format, show_json, show_table, show_text, tell
from forerun.data.errors import InputError
from forerun.data.urls import is_url
from forerun.reports.numbers import long_duration

if TYPE_CHECKING:
    from forerun.inference.monitoring.result import RunCheck

POLL_SECONDS = 5.0
MAX_ROWS = 10  # of a table on the screen
SUMMARY = ("status", "seconds", "median", "lower", "upper", "p_longer", "p_on_time")
ROUNDED = (*SUMMARY, "excess", "finish", "pace")


def check(
    fit: options.FitFile,
    log: Annotated[
        str,  # a Path would lose one slash of a URL's two
        Argument(metavar="LOG", help="A Spark event log, a Nextflow trace or a table of runs."),
    ],
    risk: Annotated[float, Option(help="The chance that a usual run is called slow.")] = 0.01,
    level: options.Level = 0.9,
    deadline: Annotated[
        str | None, Option(metavar="DURATION", help="From the run's start, such as 20m or 1h30m.")
    ] = None,
    follow: Annotated[
        bool, Option("--follow", help="Check again as the log grows, until the run ends.")
    ] = False,
    machines: Annotated[
        int | None, Option(help="Pipeline fits: how many machines the run has.")
    ] = None,
    seed: options.Seed = None,
    form: options.Form = Format.table,
) -> None:
    """Say whether a run was usual, slow, fast or failed and why, or when it will end."""
    fitted = forerun.load(fit)
    if follow and is_url(log):
        raise InputError("--follow takes a file or a folder, and not a URL.")
    for path in _changes(Path(log)) if follow else [log]:
        result = fitted.check(
            path, level, risk=risk, deadline=deadline, machines=machines, seed=seed
        )
        if not follow or result.status != "running":
            break
        tell(_headline(result, level))
    if form is Format.json:
        summary = {name: getattr(result, name) for name in SUMMARY}
        show_json(summary | {"stages": result.stages.to_dict("records")})
    elif form is Format.csv:
        tell(_headline(result, level))
        show_table(result.stages, form)
    else:
        _show(result, level, risk)
    if result.status in ("slow", "failed"):
        raise Exit(NOT_MET)


def _changes(log: Path) -> Iterator[Path]:
    """The log's path as soon as it holds anything, and then whenever it has changed."""
    while True:
        log = _current(log)
        state = _state(log)
        # A compressed log is empty until Spark first flushes it.
        if not state or any(size for path, size in state if path.is_file()):
            yield log
        time.sleep(POLL_SECONDS)
        while _state(log) == state:
            time.sleep(POLL_SECONDS)


def _state(log: Path) -> list[tuple[Path, int]]:
    """The size of the log, or of each of its rolled parts."""
    try:
        return [(path, path.stat().st_size) for path in [log, *sorted(log.rglob("*"))]]
    except OSError:
        return []


def _current(log: Path) -> Path:
    """Spark renames a log when its application ends."""
    is_renamed = log.suffix == ".inprogress" and not log.exists() and log.with_suffix("").exists()
    return log.with_suffix("") if is_renamed else log


def _headline(result: "RunCheck", level: float) -> str:
    forecast = (
        f"{long_duration(result.median)} ({100 * level:g}% interval "
        f"{long_duration(result.lower)} to {long_duration(result.upper)})"
    )
    taken = long_duration(result.seconds)
    if result.status == "running":
        left = long_duration(result.median - result.seconds)
        text = f"{taken} so far, and about {left} to go. In all, {forecast}."
        if not math.isnan(result.p_on_time):
            text += f" The chance of meeting the deadline is {_chance(result.p_on_time)}."
        return f"running: {text}"
    if result.status == "failed":
        after = "" if math.isnan(result.seconds) else f" after {taken}"
        return f"failed: it stopped{after}. A whole run takes {forecast}."
    text = f"{result.status}: it took {taken}, against a forecast of {forecast}."
    if not math.isnan(result.p_on_time):
        text += f" It {'met' if result.p_on_time else 'missed'} the deadline."
    return text


def _show(result: "RunCheck", level: float, risk: float) -> None:
    stages = result.stages
    show_text(_headline(result, level))
    if result.status == "running":
        unfinished = stages[stages["status"] != "done"]
        stages = unfinished if len(stages) > MAX_ROWS else stages
    elif result.status != "failed":
        show_text(
            "The forecast is for this run's own cluster and input. "
            f"About {100 * risk:g}% of usual runs are called slow, and as many fast."
        )
    show_text("")
    show_table(stages[:MAX_ROWS], Format.table, rounded=ROUNDED)
    if hidden := len(result.stages) - len(stages[:MAX_ROWS]):
        tell(f"{hidden:,} more not shown. --format csv lists them all.")


def _chance(share: float) -> str:
    """Draws cannot show that anything is certain."""
    if share > 0.99:
        return "over 99%"
    return "under 1%" if share < 0.01 else f"{share:.0%}"
