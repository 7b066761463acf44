"""`forerun next`."""

from typing import Annotated

from typer import Option

import forerun
from forerun.cli import options
from forerun.cli.output import Format, show_table
from forerun.cli.predict import FORECAST
from forerun.inference.seeds import check_whole


def next_run(
    fit: options.FitFile,
    words: options.Words = None,
    among: options.Among = None,
    goal: options.Goal = "accuracy",
    deadline: options.Deadline = None,
    batch: Annotated[
        int, Option(help="Choose this many that go well together, and put them first.")
    ] = 1,
    top: options.Top = 10,
    seed: options.Seed = None,
    form: options.Form = Format.table,
) -> None:
    """Rank the runs to try next by what they would teach."""
    candidates = options.settings_or_table(words, among, "--among")
    check_whole("top", top, 0, 10**9)
    ranked = forerun.load(fit).suggest(candidates, goal, deadline=deadline, batch=batch, seed=seed)
    show_table(ranked[: max(top, batch) if top else None], form, rounded=[*FORECAST, "score"])
