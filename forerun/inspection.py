"""Looking at an input without fitting it."""

from typing import Any

from forerun.data.tables import Source
from forerun.families import family


def inspect(source: Source, *, kind: str = "tasks") -> dict[str, Any]:
    """What a model family reads from a file: counts, columns, and what was skipped and why."""
    return {"kind": kind, **family(kind).inspect(source)}
