"""Looking at an input without fitting it."""

import os
from typing import Any

from forerun.data.spark.archives import holds_events
from forerun.data.tables import Source, read_table
from forerun.data.tasks.reader import REQUIRED
from forerun.families import family


def inspect(source: Source, *, kind: str | None = None) -> dict[str, Any]:
    """What a model family reads from a file: counts, columns, and what was skipped and why.

    Without a `kind`, the content tells a Spark log, a trace of tasks and a table of runs apart.
    """
    kind = kind or _kind(source)
    return {"kind": kind, **family(kind).inspect(source)}


def _kind(source: Source) -> str:
    """A trace that lacks a column or two is still a trace, and should be told what it lacks."""
    if isinstance(source, str | os.PathLike) and holds_events(source):
        return "spark"
    table = read_table(source, expect=REQUIRED)
    found = {name for name in REQUIRED if table.find(name)}
    return "tasks" if len(found) >= len(REQUIRED) - 2 or {"task", "phase"} <= found else "runs"
