"""What each column of a table of runs is for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from forerun.data.errors import InputError, quoted
from forerun.data.prices import CLUSTER_PRICE
from forerun.data.tables import Table, column_key

TIMED_OUT, FAILED = "timed_out", "failed"
# What a learning log measures beside the time. None of it is known before a run.
RESOURCES = ("processor_seconds", "io_seconds", "waiting_seconds")
LOGGED = (*RESOURCES, "peak_memory_mb", "exit_status", "timed_fraction", "chosen_by")

_MACHINES = re.compile(r"(n_|num_|number_of_)?(machine|node|instance)(s|_?count)")
_LABEL = re.compile(
    r"(run|row|trial|attempt|repeat|repetition|replicate|rep)(_?(id|no|num|number|name))?"
    r"|job_?(id|no|num|number)|no|nr|id|uuid|seed|notes?|comments?|description|remarks?|unnamed.*|#|"
)
# These are settings if any of their values comes twice.
_MAYBE_LABEL = re.compile(r"(.*_)?(id|uuid|name|label)|job|index")
_DATE_NAME = re.compile(
    r"(.*_)?(date|timestamp|datetime)|(start|end)_time|started|finished|.*ed_at"
)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T,].*)?"
)
MANY_ROWS = 10  # from here on, a column that never repeats is not a choice among a few


@dataclass(frozen=True)
class Roles:
    """Column names. `settings` is None until `resolved` has worked it out."""

    time: str
    settings: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    date: str | None = None
    machines: str | None = None
    volume: str | None = None
    resources: Sequence[str] = ()

    def resolved(self, table: Table) -> tuple["Roles", list[str]]:
        """These roles under the table's own headers, and a note for each column left out."""
        optional = {name: getattr(self, name) for name in ("date", "machines", "volume")}
        listed = [*(self.settings or ()), *self.ignore, *self.resources]
        table.require(self.time, *listed, *filter(None, optional.values()))

        def labels(names: Sequence[str | None]) -> list[str]:
            return list(dict.fromkeys(str(table.find(n)) for n in names if n and table.find(n)))

        results = labels([self.time, *self.resources, CLUSTER_PRICE, TIMED_OUT, FAILED, self.date])
        needed = labels([*(self.settings or ()), self.machines, self.volume])
        for name in (name for name in needed if name in results):
            raise InputError(f"{table.name}: {quoted(name)} cannot also be a setting.")

        if self.settings is None:
            unwanted = [*results, *labels(self.ignore)]
            needed += [name for name in logged_settings(table) if name not in unwanted]

        settings, date, notes = [], next(iter(labels([self.date])), None), []
        is_log = table.find("chosen_by") is not None
        for name in map(str, table.frame):
            why = "" if name in needed else _not_a_setting(table, name)
            if name in results or (name in labels(self.ignore) and name not in needed):
                continue
            if why == "a date" and date is None:
                date = name
            if name in needed or not (why or self.settings is not None):
                settings.append(name)
                if name not in needed and _counts_rows(table, name):
                    notes.append(f"{quoted(name)} is a setting. If it numbers rows, --ignore it.")
            elif self.settings is None and not (is_log and column_key(name) in (*LOGGED, "date")):
                hint = " If it is one, list it in --settings." * (why == "an identifier")
                notes.append(f"{quoted(name)} looks like {why}, so it is not a setting.{hint}")
        counts = [name for name in settings if _MACHINES.fullmatch(column_key(name))]
        return replace(
            self,
            time=results[0],
            settings=settings,
            ignore=(),
            date=date,
            machines=next(iter(labels([self.machines]) or counts), None),
            volume=next(iter(labels([self.volume])), None),
            resources=labels(self.resources),
        ), notes


def logged_settings(table: Table) -> list[str]:
    """A learning log's settings, which stand before its time. Any other table gives none."""
    names = list(map(str, table.frame))
    if "seconds" not in names or not all(map(table.find, LOGGED)):
        return []
    before = names[: names.index("seconds")]
    results = (*LOGGED, CLUSTER_PRICE, TIMED_OUT, FAILED, "date")
    return [name for name in before if column_key(name) not in results]


def _not_a_setting(table: Table, name: str) -> str:
    """What the column seems to be instead, or ""."""
    key, text = column_key(name), pd.Series(table.text(name, blank=True), dtype=object)
    filled = text[text != ""]
    if filled.empty:
        return "an empty column"
    if key in LOGGED:
        return "a measurement"
    if _DATE_NAME.fullmatch(key) or filled.str.fullmatch(_DATE).mean() > 0.5:
        return "a date"
    distinct = filled.nunique() / len(text)
    if _LABEL.fullmatch(key) or (_MAYBE_LABEL.fullmatch(key) and distinct == 1):
        return "an identifier"
    if distinct < 1 or len(text) < MANY_ROWS or len(table.frame.columns) < 3:
        return ""
    return "an identifier" if np.isnan(table.numbers_or_nan(name)).mean() > 0.5 else ""


def _counts_rows(table: Table, name: str) -> bool:
    """Such a first column may as well be threads from 1 to 16, so it is kept."""
    if name != table.frame.columns[0] or len(table.frame) < MANY_ROWS:
        return False
    numbers = table.numbers_or_nan(name)
    return bool((np.diff(numbers) == 1).all()) and not _MACHINES.fullmatch(column_key(name))
