"""What each column of a table of runs is for: the time, a setting, a date, or nothing.

The user names the time and may name the rest. Other columns are classified by their headers and
their values.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from forerun.data.errors import InputError, quoted
from forerun.data.prices import CLUSTER_PRICE
from forerun.data.runs.endings import FAILED, TIMED_OUT
from forerun.data.tables import Table, column_key
from forerun.data.tables.cells import is_numeric

__all__ = ["FAILED", "LOGGED", "PEAK_MEMORY", "RESOURCES", "TIMED_OUT", "Roles", "logged_settings"]

# What a learning log records beside the time. These are outcomes of a run, so never settings.
RESOURCES = ("processor_seconds", "io_seconds", "waiting_seconds")
LOGGED = (*RESOURCES, "peak_memory_mb", "exit_status", "timed_fraction", "chosen_by")

PEAK_MEMORY = re.compile(r"(peak_?(rss|mem|memory|bytes)|max_?rss)(\W.*|_.*)?")
_MACHINES = re.compile(r"(n_?|num_|number_of_|alloc|req)?(machine|node|instance)(s|_?count)")
_LABEL = re.compile(
    r"(run|row|trial|attempt|repeat|repetition|replicate|rep)(_?(id|no|num|number|name))?"
    r"|job_?(id|no|num|number)|no|nr|id|uuid|seed|notes?|comments?|description|remarks?|unnamed.*|#|"
)
# These are identifiers if all their values differ, and otherwise settings.
_MAYBE_LABEL = re.compile(r"(.*_)?(id|uuid|name|label)|job(name)?|index")
_DATE_NAME = re.compile(
    r"(.*_)?(date|timestamp|datetime)|(start|end)_time|started|finished|.*ed_at"
)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T,].*)?"
)
MANY_ROWS = 10  # in a shorter table, even a setting may never repeat a value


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
    by: str | None = None  # names each run's program: always a setting, and always a category
    memory: str | None = None  # peak memory, which is an outcome

    def resolved(self, table: Table) -> tuple["Roles", list[str]]:
        """These roles as the table spells its headers, and a note for each column left out."""
        optional = filter(None, (self.date, self.machines, self.volume, self.by, self.memory))
        table.require(self.time, *(self.settings or ()), *self.ignore, *self.resources, *optional)

        def headers(*names: str | None) -> list[str]:
            found = (table.find(name) for name in names if name)
            return list(dict.fromkeys(str(header) for header in found if header))

        def header(name: str | None) -> str | None:
            return next(iter(headers(name)), None)

        results = headers(self.time, *self.resources, CLUSTER_PRICE, TIMED_OUT, FAILED, self.date)
        results += headers(self.memory)
        required = headers(*(self.settings or ()), self.machines, self.volume, self.by)
        ignored = headers(*self.ignore)
        if clashes := [name for name in required if name in results]:
            raise InputError(f"{table.name}: {quoted(clashes[0])} cannot also be a setting.")
        if header(self.by) in headers(self.machines, self.volume):
            raise InputError(f"{table.name}: {quoted(self.by)} cannot also name the programs.")
        if header(self.memory) in headers(self.time, *self.resources):
            raise InputError(f"{table.name}: {quoted(self.memory)} cannot also be the memory.")
        if self.settings is None:
            required += [name for name in logged_settings(table) if name not in ignored]

        settings, date, notes = [], header(self.date), []
        is_log = table.find("chosen_by") is not None
        for name in map(str, table.frame):
            if name in results or (name in ignored and name not in required):
                continue
            if name in required:
                settings.append(name)
                continue
            kind = _other_kind(table, name)
            if kind == "a date" and date is None:
                date = name
            if self.settings is not None:
                continue
            if kind is None:
                settings.append(name)
                if _counts_rows(table, name):
                    notes.append(f"{quoted(name)} is a setting. If it numbers rows, --ignore it.")
            elif not (is_log and column_key(name) in (*LOGGED, "date")):
                hint = " If it is one, list it in --settings." if kind == "an identifier" else ""
                notes.append(f"{quoted(name)} looks like {kind}, so it is not a setting.{hint}")

        counts = (name for name in settings if _MACHINES.fullmatch(column_key(name)))
        counts = (name for name in counts if name != header(self.by))
        return replace(
            self,
            time=results[0],
            settings=settings,
            ignore=(),
            date=date,
            machines=header(self.machines) or next(counts, None),
            volume=header(self.volume),
            resources=headers(*self.resources),
            by=header(self.by),
            memory=header(self.memory),
        ), notes

    def check_agree(self, fitted: "Roles") -> None:
        """Refuse roles that differ from those of the fit to extend. The time and memory may."""

        def keys(*names: str | None) -> set[str]:
            return {column_key(name) for name in names if name}

        def refuse(role: str, *names: str | None) -> InputError:
            has = ", ".join(quoted(name) for name in names if name) or "none"
            return InputError(
                f"extend: the columns are the earlier fit's, and --{role} disagrees with it. "
                f"Leave that out, or fit all the runs anew. The fit has {has}."
            )

        for role in ("date", "machines", "volume", "by"):
            if (named := getattr(self, role)) and keys(named) != keys(getattr(fitted, role)):
                raise refuse(role, getattr(fitted, role))
        if self.resources and keys(*self.resources) != keys(*fitted.resources):
            raise refuse("resources", *fitted.resources)
        # These are settings whether or not they are listed or ignored.
        implied = keys(fitted.machines, fitted.volume, fitted.by)
        settings = fitted.settings or ()
        if self.settings is not None and keys(*self.settings) | implied != keys(*settings):
            raise refuse("settings", *settings)
        if keys(*self.ignore) & (keys(*settings) - keys(self.machines, self.volume, self.by)):
            raise refuse("ignore", *settings)


def logged_settings(table: Table) -> list[str]:
    """A learning log's settings, which stand before its time. Any other table gives none."""
    names = list(map(str, table.frame))
    if "seconds" not in names or not all(map(table.find, LOGGED)):
        return []
    before = names[: names.index("seconds")]
    results = (*LOGGED, CLUSTER_PRICE, TIMED_OUT, FAILED, "date")
    return [name for name in before if column_key(name) not in results]


def _other_kind(table: Table, name: str) -> str | None:
    """What the column seems to be, such as "a date", or None if it may be a setting."""
    key, has_numbers = column_key(name), is_numeric(table.frame[name])
    if has_numbers:  # Spelling each of them would take most of the time for a long table.
        text = table.frame[name]
        filled = text.dropna()
    else:
        text = pd.Series(table.text(name, blank=True), dtype=object)
        filled = text[text != ""]
    if filled.empty:
        return "an empty column"
    if key in LOGGED or PEAK_MEMORY.fullmatch(key):
        return "a measurement"
    if _DATE_NAME.fullmatch(key) or (not has_numbers and filled.str.fullmatch(_DATE).mean() > 0.5):
        return "a date"
    distinct = filled.nunique() / len(text)
    if _LABEL.fullmatch(key) or (_MAYBE_LABEL.fullmatch(key) and distinct == 1):
        return "an identifier"
    if distinct < 1 or len(text) < MANY_ROWS or len(table.frame.columns) < 3:
        return None
    return "an identifier" if np.isnan(table.numbers_or_nan(name)).mean() > 0.5 else None


def _counts_rows(table: Table, name: str) -> bool:
    """Whether a first column counts up by 1. That may be a row number, or threads from 1 to 16."""
    if name != table.frame.columns[0] or len(table.frame) < MANY_ROWS:
        return False
    numbers = table.numbers_or_nan(name)
    return bool((np.diff(numbers) == 1).all()) and not _MACHINES.fullmatch(column_key(name))
