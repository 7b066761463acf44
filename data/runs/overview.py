"""What a table of runs holds, before anyone has said which column is the time."""

import re
from typing import Any

from forerun.data.runs.roles import Roles
from forerun.data.runs.space import Space
from forerun.data.runs.table import read_runs
from forerun.data.runs.ties import find_ties
from forerun.data.tables import Source, read_table
from forerun.data.tables.names import column_key, quoted

# From the surest sign of a time to the least sure.
_TIME_NAMES = ("^seconds$", "run_?time|duration|elapsed|wall", "(^|_)(time|seconds|secs|ms)$")
_MOMENT = "(start|end|finish|submit|date)_?time"


def overview(source: Source) -> dict[str, Any]:
    columns = list(map(str, read_table(source).frame))
    likely = [c for name in _TIME_NAMES for c in columns if re.search(name, column_key(c))]
    likely = [name for name in likely if not re.search(_MOMENT, column_key(name))]
    runs = read_runs(source, Roles([*likely, columns[-1]][0]))
    space = Space.of(runs.settings)
    ties = find_ties(space, space.encode(runs.settings))
    return {
        "runs": len(runs),
        "distinct_settings": len(runs.settings.drop_duplicates()) if space.axes else 1,
        "timed_out": int(runs.results["timed_out"].sum()),
        "time": runs.roles.time,
        "numbers": [axis.name for axis in space.axes if not axis.levels],
        "categories": [axis.name for axis in space.axes if axis.levels],
        "machines": runs.roles.machines,
        "date": runs.roles.date,
        "notes": [
            f"{quoted(runs.roles.time)} was taken for the time. A fit is told with --time.",
            *runs.notes,
            *(f"{tie.words}." for tie in ties),
        ],
    }
