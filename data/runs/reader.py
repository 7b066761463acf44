"""Reading a table with one row for each run: its settings, its time and how it ended.

`roles.py` decides what each column is for.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import InputError, counted, quoted, warn
from forerun.data.prices import CLUSTER_PRICE, read_money
from forerun.data.quantities import read_durations, read_timestamps, unit_seconds
from forerun.data.runs.roles import FAILED, TIMED_OUT, Roles, logged_settings
from forerun.data.runs.space import Space, find_collinearities
from forerun.data.tables import Source, Table, column_key, read_table

MIN_RUNS = 3
MAX_SETTINGS = 32
MAX_DISTINCT = 1_000_000
MAX_PROGRAMS = 1_000
UNEXPLAINED = "other"  # the resource for whatever part of a run the named ones do not cover
MIN_SHARE = 1e-3  # of a run's time for each resource, since the model takes logarithms

# Certainly a number, although its mark may separate either decimals or thousands.
_AMBIGUOUS = r"[-+]?[0-9]{1,3}[.,][0-9]{3}"
# A bare "min" is left out, since it may be a minimum.
_UNITS = {
    "ms": r"ms|msecs?|millis|milliseconds",
    "minutes": r"mins|minutes|[(\[]min",
    "hours": r"hrs|hours|[(\[]h",
}
_DAYS_AND_CLOCK = r"^(\d+) days?,? (\d+):(\d\d):([\d.]+)$"  # as pandas and Python write a timedelta
_TIMEOUT_WORD = r"time[d _-]*out"
# Headers that suggest a run time, the most reliable first, and those that are timestamps instead.
_TIME_NAMES = ("^seconds$", "run_?time|duration|elapsed|wall", "(^|_)(time|seconds|secs|ms)$")
_TIMESTAMP_NAME = "(start|end|finish|submit|date)_?time"


@dataclass(frozen=True)
class Failures:
    """The runs that failed, one to a row. `settings` has the columns and types of `Runs.settings`.

    `memory_bytes` is a lower bound on what a run needed if it was killed for memory, or else NaN.
    """

    settings: pd.DataFrame = field(default_factory=pd.DataFrame)
    memory_bytes: Floats = field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return len(self.memory_bytes)


@dataclass(frozen=True)
class Runs:
    """Checked runs. The frames have a row for each, and a plain index.

    `settings` holds floats and strings, constant columns too.
    `results` has `seconds`, `timed_out` (then `seconds` is a lower bound), and `date` (seconds
    since 1970), `price` and `memory_bytes`, which are NaN where unknown.
    `resources` holds the seconds spent on each, or has no columns.
    """

    settings: pd.DataFrame
    results: pd.DataFrame
    resources: pd.DataFrame
    roles: Roles
    unit: str
    sources: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    failures: Failures = field(default_factory=Failures)

    def __len__(self) -> int:
        return len(self.results)

    def take(self, rows: Bools) -> "Runs":
        frames = (self.settings, self.results, self.resources)
        settings, results, resources = (frame[rows].reset_index(drop=True) for frame in frames)
        return replace(self, settings=settings, results=results, resources=resources)

    def times(self) -> dict[str, Floats]:
        """The seconds that each model explains: one for each resource, or the whole under ""."""
        total = self.results["seconds"].to_numpy()
        if self.resources.columns.empty:
            return {"": total}
        parts = {str(name): values.to_numpy() for name, values in self.resources.items()}
        remainder = total - sum(parts.values())
        if (remainder > 0.02 * total).any():
            parts[UNEXPLAINED] = parts.get(UNEXPLAINED, 0) + remainder
        return {name: np.maximum(part, MIN_SHARE * total) for name, part in parts.items()}


def read_runs(
    source: Source,
    roles: Roles,
    *,
    unit: str | None = None,
    timeout: float | None = None,
    earlier: Runs | None = None,
) -> Runs:
    """Read and check a table of runs, and append them to any `earlier` ones.

    `unit` is that of plain numbers: by default the one in the column's name, or else seconds.
    Runs that took `timeout` seconds or more count as timed out.
    """
    if earlier is not None:
        time, memory = roles.time or earlier.roles.time, roles.memory or earlier.roles.memory
        roles, unit = replace(earlier.roles, time=time, memory=memory), unit or earlier.unit
    if not roles.time:
        raise InputError("time: name the column that holds each run's time, as in --time seconds.")
    whole = read_table(source, expect=(roles.time, *(roles.settings or ())))
    table, notes = without_failures(whole)
    if earlier is not None:
        # A later table may lack the dates, and that is no reason to refuse its times.
        roles = replace(roles, date=table.find(roles.date) if roles.date else None)
    named_date = roles.date
    roles, left_out = roles.resolved(table)
    if unit is None and (unit := unit_in_name(roles.time)):
        notes.append(f"Plain numbers in {quoted(roles.time)} are taken as {unit} (see --unit).")
    unit = unit or "s"
    seconds, timed_out = read_times(table, roles.time, unit, timeout)
    results = pd.DataFrame({"seconds": seconds, "timed_out": timed_out, "price": _prices(table)})
    results["memory_bytes"] = np.nan
    if roles.memory:
        peaks = table.numbers(roles.memory, minimum=0, blank=True)
        results["memory_bytes"] = np.where(peaks > 0, peaks, np.nan)
    try:
        results["date"] = read_timestamps(table, roles.date) if roles.date else np.nan
    except InputError as error:
        if named_date:
            raise
        results["date"], roles = np.nan, replace(roles, date=None)
        left_out.append(f"The runs cannot be put in order of time ({error}).")

    if earlier is None:
        numeric = {n: n != roles.by and _is_numeric(table, n) for n in roles.settings or ()}
        settings = _settings(table, roles, numeric)
    else:
        numeric = {str(name): values.dtype.kind == "f" for name, values in earlier.settings.items()}
        settings = _settings(table, earlier.roles, numeric)
    notes = [*whole.notes, *notes, *left_out, *_unordered_categories(settings)]
    notes += _case_variants(settings)
    runs = Runs(
        settings=settings,
        results=results,
        resources=_resources(table, roles, unit_seconds(unit), seconds),
        roles=roles,
        unit=unit,
        sources=(table.name,),
        notes=tuple(f"{table.name}: {note}" for note in notes),
        failures=Failures(settings.iloc[:0]),
    )
    return _checked(runs if earlier is None else _joined(earlier, runs, table))


def scorable_runs(
    table: Table, fitted: Runs, time: str, unit: str | None, timeout: float | None
) -> tuple[Table, Floats]:
    """The finished runs of a table that tests a fit, and their seconds."""
    table, notes = without_failures(table)
    seconds, stopped = read_times(table, time, unit or fitted.unit, timeout)
    if stopped.all():
        raise InputError(f"{table.name}: every run timed out, so no error can be measured.")
    if stopped.any():
        notes.append(f"{counted(int(stopped.sum()), 'run')} timed out, and cannot be scored.")
    for note in notes:
        warn(f"{table.name}: {note}")
    return table.take(np.flatnonzero(~stopped), {}), seconds[~stopped]


def read_setting(table: Table, name: str, *, numeric: bool) -> Floats | pd.Series:
    return table.numbers(name) if numeric else pd.Series(table.text(name), dtype=object)


def _settings(table: Table, roles: Roles, numeric: dict[str, bool]) -> pd.DataFrame:
    """`numeric` names the settings in order, and says which of them are numbers."""
    columns = {}
    for name in numeric:
        is_amount = name in (roles.machines, roles.volume)
        columns[name] = read_setting(table, name, numeric=numeric[name] or is_amount)
        if is_amount and (invalid := np.asarray(columns[name]) <= 0).any():
            raise table.reject(int(invalid.argmax()), name, "a number above 0")
    return pd.DataFrame(columns, index=range(len(table.frame)))


def _is_numeric(table: Table, name: str) -> bool:
    """A stray word among numbers is a mistake to report, not a reason to make categories."""
    text = pd.Series(table.text(name, blank=True), dtype=object)
    read = ~np.isnan(table.numbers_or_nan(name))
    if name in logged_settings(table):  # The command was run with each value, so none is a typo.
        return bool(read.all())
    return bool((read | text.str.fullmatch(_AMBIGUOUS)).sum() >= 0.75 * (text != "").sum())


def _unordered_categories(settings: pd.DataFrame) -> list[str]:
    """Values such as 4GB and 8GB have an order, which the model cannot see."""
    return [
        f"{quoted(name)} is not all plain numbers, so its values are categories without an order."
        for name, values in settings.items()
        if values.dtype.kind != "f" and values.nunique() > 1
        if values.str.match("[0-9]").mean() > 0.5
    ]


def _case_variants(settings: pd.DataFrame) -> list[str]:
    """A spreadsheet turns true into TRUE. But -c and -C may be two flags, so they stay apart."""
    notes = []
    for name, values in settings.select_dtypes(exclude="number").items():
        first: dict[str, str] = {}
        for word in values.unique():
            if (other := first.setdefault(word.casefold(), word)) != word:
                notes.append(
                    f"{quoted(name)} has both {quoted(other)} and {quoted(word)}, which are two "
                    "categories. If they are one, spell them alike."
                )
                break
    return notes


def _prices(table: Table) -> Floats:
    prices = np.full(len(table.frame), np.nan)
    if table.find(CLUSTER_PRICE):
        priced = np.flatnonzero(table.text(CLUSTER_PRICE, blank=True) != "")
        if len(priced):
            prices[priced] = read_money(table.take(priced, {}), CLUSTER_PRICE)
    return prices


def _resources(table: Table, roles: Roles, unit: float, total: Floats) -> pd.DataFrame:
    columns = {name: read_durations(table, name, unit=unit) for name in roles.resources}
    for name, seconds in columns.items():
        if (negative := seconds < 0).any():
            raise table.reject(int(negative.argmax()), name, "a time of at least 0")
    if (overlapping := sum(columns.values()) > 1.05 * total).any():
        accepted = f"at least the sum of {', '.join(map(quoted, columns))}, which must not overlap"
        raise table.reject(int(overlapping.argmax()), roles.time, accepted)
    return pd.DataFrame(columns, index=range(len(total)))


def _joined(earlier: Runs, later: Runs, table: Table) -> Runs:
    frames = {}
    for name in ("settings", "results", "resources"):
        old, new = getattr(earlier, name), getattr(later, name)
        new = new if name == "results" else new.set_axis(old.columns, axis="columns")
        frames[name] = pd.concat([old, new], ignore_index=True)
    roles = replace(earlier.roles, date=earlier.roles.date or later.roles.date)
    used = set(map(column_key, [*earlier.settings, *earlier.resources, roles.time]))
    notes = [
        f"{table.name}: {quoted(name)} is not a setting of the earlier fit, so it is not used."
        for name in Roles(later.roles.time, date=later.roles.date).resolved(table)[0].settings or ()
        if column_key(name) not in used
    ]
    if earlier.roles.date and not later.roles.date:
        notes.append(f"{table.name}: these runs have no dates, so the backtest leaves them out.")
    return replace(
        earlier,
        **frames,
        roles=roles,
        sources=earlier.sources + later.sources,
        notes=(*later.notes, *notes),
    )


def _checked(runs: Runs) -> Runs:
    where, settings = ", ".join(runs.sources), runs.settings
    if len(runs) < MIN_RUNS:
        raise InputError(
            f"{where}: found {counted(len(runs), 'run')}, expected at least {MIN_RUNS}."
        )
    if runs.results["timed_out"].all():
        raise InputError(f"{where}: every run timed out. At least one must have finished.")
    constant = [str(name) for name in settings if settings[name].nunique() == 1]
    if (varied := len(settings.columns) - len(constant)) > MAX_SETTINGS:
        raise InputError(
            f"{where}: found {varied} settings, expected at most {MAX_SETTINGS}. "
            "Name those to use with --settings."
        )
    if varied and (distinct := len(settings.drop_duplicates())) > MAX_DISTINCT:
        raise InputError(
            f"{where}: found {distinct:,} distinct settings, and at most {MAX_DISTINCT:,} can be "
            "fitted. Round the settings, keep the latest runs, or name fewer with --settings."
        )
    notes = [f"{quoted(name)} is constant, so it is not a setting." for name in constant]
    return replace(runs, notes=(*runs.notes, *notes))


def unit_in_name(column: str) -> str | None:
    """The unit that ends a header such as "runtime_ms" or "Time (min)"."""
    for unit, words in _UNITS.items():
        if re.search(rf"(^|[_(\[]|(?=[(\[]))({words})[)\]]?$", column_key(column)):
            return unit
    return None


def without_failures(table: Table) -> tuple[Table, list[str]]:
    """The runs that have a time to learn from, and a note about any others."""
    failed = _flagged(table, FAILED) & ~_flagged(table, TIMED_OUT)
    if failed.all():
        raise InputError(f"{table.name}: every run failed, so there is no time to learn from.")
    if not failed.any():
        return table, []
    note = f"{counted(int(failed.sum()), 'failed run')} cannot be used."
    return table.take(np.flatnonzero(~failed), {}), [note]


def read_times(table: Table, column: str, unit: str, timeout: float | None) -> tuple[Floats, Bools]:
    """Each run's seconds, and whether it was stopped, so that they are only a lower bound."""
    text = pd.Series(table.text(column, blank=True), dtype=object)
    flagged, bounded = _flagged(table, TIMED_OUT), text.str.match("[>≥]").to_numpy(bool)
    unstated = text.str.fullmatch(_TIMEOUT_WORD, case=False).to_numpy(bool) | (
        flagged & (text == "")
    )
    if timeout is None and unstated.any():
        accepted = "when it was stopped, as in >600, or else give --timeout"
        raise table.reject(int(unstated.argmax()), column, accepted)
    stated = np.flatnonzero(~unstated)
    plain = text.str.lstrip(">≥= ").str.replace(_DAYS_AND_CLOCK, r"\1d\2h\3m\4s", regex=True)
    cleaned = {} if plain.equals(text) else {column: plain.to_numpy()[stated]}
    seconds = np.full(len(text), timeout or np.inf, float)
    if len(stated):
        seconds[stated] = read_durations(
            table.take(stated, cleaned), column, unit=unit_seconds(unit)
        )
    if (invalid := seconds <= 0).any():
        raise table.reject(int(invalid.argmax()), column, "a time above 0")
    return seconds, bounded | flagged | (seconds >= (timeout or np.inf))


def _flagged(table: Table, column: str) -> Bools:
    return table.flags(column) == 1 if table.find(column) else np.zeros(len(table.frame), bool)


def overview(source: Source) -> dict[str, Any]:
    """What `inspect` shows of a table. Nobody has named its time column, so that is guessed."""
    columns = list(map(str, read_table(source).frame))
    likely = [c for name in _TIME_NAMES for c in columns if re.search(name, column_key(c))]
    likely = [name for name in likely if not re.search(_TIMESTAMP_NAME, column_key(name))]
    runs = read_runs(source, Roles([*likely, columns[-1]][0]))
    space = Space.of(runs.settings)
    collinearities = find_collinearities(space, space.encode(runs.settings))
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
            f"{quoted(runs.roles.time)} was taken for the time. For a fit, name it with --time.",
            *runs.notes,
            *(f"{relation.description}." for relation in collinearities),
        ],
    }
