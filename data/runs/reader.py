"""Reading a table with one row for each run: its settings, its time and how it ended.

`formats` makes such a table of other tools' files, and `roles.py` decides what each column is for.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import InputError, counted, first_few, inform, quoted, warn
from forerun.data.prices import CLUSTER_PRICE, read_money
from forerun.data.quantities import (
    read_durations,
    read_timestamps,
    stated_unit,
    unit_name,
    unit_seconds,
)
from forerun.data.runs.endings import Endings, read_endings
from forerun.data.runs.formats import RunSource, RunTable, read_run_table
from forerun.data.runs.memory import least_needed, likely_memory, read_peaks
from forerun.data.runs.repeats import positions_among
from forerun.data.runs.roles import Roles
from forerun.data.runs.settings import (
    category_notes,
    holds_numbers,
    read_setting,
    read_settings,
    readable,
)
from forerun.data.runs.space import Space, find_collinearities
from forerun.data.runs.times import Unit, choose_unit, likely_times, read_times, renamed_time
from forerun.data.tables import Table, column_key

__all__ = ["Failures", "Runs", "overview", "read_runs", "read_setting", "scorable_runs"]

MIN_RUNS = 3
MAX_SETTINGS = 32
MAX_DISTINCT = 1_000_000
MAX_PROGRAMS = 1_000
UNEXPLAINED = "other"  # the resource for whatever part of a run the named ones do not cover
MIN_SHARE = 1e-3  # of a run's time for each resource, since the model takes logarithms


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
    source: RunSource,
    roles: Roles,
    *,
    unit: str | None = None,
    timeout: float | None = None,
    earlier: Runs | None = None,
) -> Runs:
    """Read and check a table of runs, and append them to any `earlier` ones.

    `unit` is that of plain numbers, and overrules the table's. Runs that took `timeout` seconds or
    more count as timed out. With `earlier` runs, only the time and the memory may be new roles.
    """
    if earlier is not None:
        roles.check_agree(earlier.roles)
    known = earlier.roles if earlier is not None else roles
    expect = filter(None, (roles.time or known.time, *(known.settings or ())))
    runs, chosen = _read(read_run_table(source, list(expect)), roles, unit, timeout, earlier)
    if chosen.is_evident:
        inform(f"{runs.sources[-1]}: {chosen.reason}")
    return _checked(runs)


def _read(
    found: RunTable, roles: Roles, unit: str | None, timeout: float | None, earlier: Runs | None
) -> tuple[Runs, Unit]:
    whole, notes = found.table, list(found.table.notes)
    time = _time_column(found, roles.time, earlier)
    if earlier is None:
        roles = replace(roles, time=time)
    else:
        roles, lacking = _later_roles(whole, earlier.roles, time, roles)
        notes += lacking
    whole.require(*filter(None, [time, roles.memory]))
    for name in filter(None, (roles.memory, *(roles.settings or ()))):
        if fault := found.faults.get(str(whole.find(name))):
            raise fault
    named = filter(None, (*(roles.settings or ()), roles.by, time))
    endings = read_endings(whole, roles.memory, list(named), roles.ignore)
    table = whole.take(np.flatnonzero(endings.timed), {})
    notes += endings.notes

    named_date = roles.date
    if earlier is None:
        sample = table if endings.timed.any() else whole
        roles, left_out = _first_roles(found, sample, roles, endings)
        numeric = {name: holds_numbers(sample, name, roles) for name in roles.settings or ()}
        numeric |= {name: False for name in found.categories if name in numeric}
    else:
        left_out = _unused_columns(found, roles, endings)
        numeric = {str(name): values.dtype.kind == "f" for name, values in earlier.settings.items()}
    chosen = choose_unit(whole, roles.time, unit, _fitted_unit(earlier))
    if not chosen.is_evident:
        notes.append(chosen.reason)
    flagged = endings.timed_out[endings.timed]
    seconds, timed_out, zeros = read_times(table, roles.time, chosen.name, timeout, flagged)
    results = pd.DataFrame({"seconds": seconds, "timed_out": timed_out, "price": _prices(table)})
    results["date"] = results["memory_bytes"] = np.nan
    try:
        if roles.date and len(results):
            results["date"] = read_timestamps(table, roles.date)
    except InputError as error:
        if named_date:
            raise
        roles = replace(roles, date=None)
        left_out.append(f"The runs cannot be put in order of time ({error}).")
    if roles.memory:
        results["memory_bytes"], about_memory = read_peaks(table, roles.memory)
        notes += [*about_memory, *found.memory_notes]

    settings = read_settings(table, roles, numeric)
    failures, failed, about_failures = _failures(found, roles, numeric, endings)
    notes += [*zeros, *about_failures, *left_out]
    notes += category_notes(settings, [roles.by, *found.categories])
    runs = Runs(
        settings=settings,
        results=results,
        resources=_resources(table, roles, chosen.name, seconds),
        roles=roles,
        unit=chosen.name,
        sources=(table.name,),
        notes=tuple(f"{table.name}: {note}" for note in dict.fromkeys(notes)),
        failures=failures,
    )
    if earlier is not None:
        runs = _joined(*_without_repeats(earlier, runs, failed))
    return runs, chosen


def scorable_runs(
    source: RunSource, fitted: Runs, time: str | None, unit: str | None, timeout: float | None
) -> tuple[Table, Floats]:
    """The finished runs of a table that tests a fit, and their seconds."""
    names = list(map(str, fitted.settings))
    found = read_run_table(source, [*names, time or fitted.roles.time])
    whole, time = found.table, _time_column(found, time, fitted)
    memory = whole.find(fitted.roles.memory) if fitted.roles.memory else None
    endings = read_endings(whole, memory, names, ())
    if not endings.timed.any():
        raise InputError(f"{whole.name}: no run finished, so no error can be measured.")
    table = whole.take(np.flatnonzero(endings.timed), {})
    chosen = choose_unit(table, time, unit, _fitted_unit(fitted))
    flagged = endings.timed_out[endings.timed]
    seconds, stopped, notes = read_times(table, time, chosen.name, timeout, flagged)
    if stopped.all():
        raise InputError(f"{table.name}: every run timed out, so no error can be measured.")
    if not chosen.is_evident:
        notes.append(chosen.reason)
    if endings.failed.any():
        notes.append(f"{counted(int(endings.failed.sum()), 'failed run')} cannot be scored.")
    if stopped.any():
        notes.append(f"{counted(int(stopped.sum()), 'run')} timed out, and cannot be scored.")
    for note in (*endings.notes, *notes):
        warn(f"{table.name}: {note}")
    return table.take(np.flatnonzero(~stopped), {}), seconds[~stopped]


def ended_runs(
    source: RunSource, fitted: Runs, timeout: float | None
) -> tuple[Table, Floats, NDArray[np.str_]]:
    """The runs of a table that a fit checks, their seconds or NaN, and how each failed or ""."""
    names = list(map(str, fitted.settings))
    found = read_run_table(source, [*names, fitted.roles.time])
    table, time = found.table, _time_column(found, None, fitted)
    memory = table.find(fitted.roles.memory) if fitted.roles.memory else None
    endings = read_endings(table, memory, names, ())
    seconds, stopped = np.full(len(table.frame), np.nan), endings.timed_out.copy()
    notes = list(endings.notes)
    if (timed := endings.timed).any():
        rows = table.take(np.flatnonzero(timed), {})
        unit = choose_unit(rows, time, None, _fitted_unit(fitted))
        seconds[timed], stopped[timed], more = read_times(
            rows, time, unit.name, timeout, stopped[timed]
        )
        notes += more if unit.is_evident else [*more, unit.reason]
    for note in notes:
        warn(f"{table.name}: {note}")
    if not len(ended := np.flatnonzero(timed | endings.failed)):
        raise InputError(f"{table.name}: no run has ended, so there is nothing to check.")
    failure = np.select(
        [endings.out_of_memory, endings.failed, stopped],
        ["out of memory", "failed", "timed out"],
        "",
    )
    return table.take(ended, {}), seconds[ended], failure[ended]


def _fitted_unit(fitted: Runs | None) -> tuple[str, str] | None:
    return None if fitted is None else (fitted.roles.time, fitted.unit)


def _time_column(found: RunTable, named: str | None, fitted: Runs | None) -> str:
    """The column that the user named, or else the fit's, or else the one that the format has."""
    table = found.table
    if named:
        is_alias = not table.find(named) and column_key(named) in found.time_aliases
        return found.time if is_alias and found.time else named
    if fitted is not None:
        roles = fitted.roles
        if table.find(roles.time):
            return roles.time
        taken = [*(roles.settings or ()), *roles.resources]
        return found.time or renamed_time(table, taken) or roles.time
    if found.time:
        return found.time
    if found.format == "sacct":
        raise InputError(
            f"{table.name}: found sacct's output without the jobs' times. Ask for them, as in: "
            "sacct -P --format JobID,JobName,NCPUS,Elapsed,State,MaxRSS,ReqMem"
        )
    example = next(iter(likely_times(table)), "seconds")
    raise InputError(f"time: name the column that holds each run's time, as in --time {example}.")


def _first_roles(
    found: RunTable, table: Table, roles: Roles, endings: Endings
) -> tuple[Roles, list[str]]:
    """The roles of a new fit's columns, and notes on those that are left out."""
    ignore = (*roles.ignore, *endings.columns, *found.not_settings)
    resolved, notes = replace(roles, ignore=ignore, date=roles.date or found.date).resolved(table)
    used = [resolved.time, resolved.date, resolved.memory, *(resolved.settings or ())]
    unused = [name for name in found.not_settings if name not in (*used, *endings.columns)]
    if unused and roles.settings is None:
        listed = first_few(list(map(quoted, unused)), 6)
        notes.append(f"In this format ({found.format}), these are not settings: {listed}.")
    return resolved, notes


def _later_roles(table: Table, earlier: Roles, time: str, given: Roles) -> tuple[Roles, list[str]]:
    """A later table may lack the dates or the memory, and that is no reason to refuse its times."""
    table.require(time, *(earlier.settings or ()), *earlier.resources)
    for name in filter(None, (time, given.memory)):
        if column_key(name) in map(column_key, earlier.settings or ()):
            raise InputError(f"{table.name}: {quoted(name)} is a setting of the earlier fit.")
    roles = replace(
        earlier,
        time=str(table.find(time)),
        date=table.find(earlier.date) if earlier.date else None,
        ignore=given.ignore,
        memory=given.memory or (table.find(earlier.memory) if earlier.memory else None),
    )
    notes = []
    if earlier.date and not roles.date:
        notes.append("these runs have no dates, so the backtest leaves them out.")
    if earlier.memory and not roles.memory:
        notes.append(f"these runs have no {quoted(earlier.memory)}, so their memory is unknown.")
    return roles, notes


def _unused_columns(found: RunTable, roles: Roles, endings: Endings) -> list[str]:
    used = [*(roles.settings or ()), *roles.resources, *endings.columns, *found.not_settings]
    used += filter(found.table.find, roles.ignore)
    others = Roles(roles.time, ignore=used, date=roles.date, memory=roles.memory)
    return [
        f"{quoted(name)} is not a setting of the earlier fit, so it is not used."
        for name in others.resolved(found.table)[0].settings or ()
    ]


def _failures(
    found: RunTable, roles: Roles, numeric: dict[str, bool], endings: Endings
) -> tuple[Failures, Table, list[str]]:
    """The failed runs whose settings can be read, their rows, and notes on them all."""
    rows = np.flatnonzero(endings.failed)
    count, killed = len(rows), int(endings.out_of_memory.sum())
    rows = rows[readable(found.table.take(rows, {}), roles, numeric)]
    table = found.table.take(rows, {})
    needed, notes = least_needed(
        found.table, endings.out_of_memory, roles.memory, found.memory_limit
    )
    failures = Failures(read_settings(table, roles, numeric), needed[rows])
    if not count:
        return failures, table, []
    note = f"{counted(count, 'failed run')} cannot be used for time."
    if killed:
        note += f" {killed:,} ran out of memory."
    if unread := count - len(rows):
        note += f" The settings of {unread:,} cannot be read."
    return failures, table, [note, *notes]


def _prices(table: Table) -> Floats:
    prices = np.full(len(table.frame), np.nan)
    if table.find(CLUSTER_PRICE):
        priced = np.flatnonzero(table.text(CLUSTER_PRICE, blank=True) != "")
        if len(priced):
            prices[priced] = read_money(table.take(priced, {}), CLUSTER_PRICE)
    return prices


def _resources(table: Table, roles: Roles, unit: str, total: Floats) -> pd.DataFrame:
    """Each is in the unit that the table states for it, or else in that of the time."""
    columns = {}
    for name in roles.resources:
        step = unit_seconds(stated_unit(table, name) or unit)
        columns[name] = read_durations(table, name, unit=step)
        if (negative := columns[name] < 0).any():
            raise table.reject(int(negative.argmax()), name, "a time of at least 0")
    if (overlapping := sum(columns.values()) > 1.05 * total).any():
        accepted = f"at least the sum of {', '.join(map(quoted, columns))}, which must not overlap"
        raise table.reject(int(overlapping.argmax()), roles.time, accepted)
    return pd.DataFrame(columns, index=range(len(total)))


def _without_repeats(earlier: Runs, later: Runs, failed: Table) -> tuple[Runs, Runs]:
    """Drop the later runs that the fit has. The fit's runs gain any peak memory that they lacked.

    `failed` holds the rows of the later failures.
    """

    def both(name: str) -> tuple[Floats, Floats]:
        return earlier.results[name].to_numpy(float), later.results[name].to_numpy(float)

    (old_dates, dates), notes = both("date"), []
    twins = positions_among(earlier.settings, later.settings, both("seconds"), both("date"))
    repeated = (twins >= 0) & ~np.isnan(dates)
    alike = positions_among(earlier.settings, later.settings, both("seconds"))
    doubtful = (alike >= 0) & ~repeated & (np.isnan(dates) | np.isnan(old_dates[alike]))
    if 2 * doubtful.sum() > len(later):
        notes.append(
            f"{doubtful.sum():,} of {counted(len(later), 'run')} have the same settings and time "
            "as runs of the earlier fit. Without dates they are kept, and may be counted twice."
        )
    if repeated.any():
        old_peaks, peaks = both("memory_bytes")
        filled = old_peaks.copy()
        filled[twins[repeated]] = peaks[repeated]
        filled = np.where(np.isnan(old_peaks), filled, old_peaks)
        earlier = replace(earlier, results=earlier.results.assign(memory_bytes=filled))
        until = None if repeated.all() else dates[repeated].max()
        failures = _new_failures(earlier.failures, later, failed, until)
        count = int(repeated.sum()) + len(later.failures) - len(failures)
        notes.append(f"skipped {counted(count, 'run')} that the earlier fit already has")
        later = replace(later.take(~repeated), failures=failures)
    notes = [f"{later.sources[0]}: {note}" for note in notes]
    return earlier, replace(later, notes=(*later.notes, *notes))


def _new_failures(earlier: Failures, later: Runs, failed: Table, until: float | None) -> Failures:
    """A fit keeps no dates of failures, so one repeats if it is alike and within the overlap.

    The overlap ends at the date `until`, or with None is the whole table.
    """
    settings, needed = later.failures.settings, later.failures.memory_bytes
    within = np.full(len(needed), until is None)
    if until is not None and later.roles.date and len(needed):
        with suppress(InputError):  # A run that failed need not have a date.
            within = read_timestamps(failed, later.roles.date) <= until
    new = ~within
    bounds = (earlier.memory_bytes, needed[within])
    new[within] = positions_among(earlier.settings, settings[within], bounds) < 0
    return Failures(settings[new].reset_index(drop=True), needed[new])


def _joined(earlier: Runs, later: Runs) -> Runs:
    frames = {
        name: pd.concat([getattr(earlier, name), getattr(later, name)], ignore_index=True)
        for name in ("settings", "results", "resources")
    }
    failures = later.failures
    if len(earlier.failures):
        failures = Failures(
            pd.concat([earlier.failures.settings, failures.settings], ignore_index=True),
            np.concatenate([earlier.failures.memory_bytes, failures.memory_bytes]),
        )
    return replace(
        earlier,
        **frames,
        roles=replace(earlier.roles, memory=earlier.roles.memory or later.roles.memory),
        sources=earlier.sources + later.sources,
        notes=later.notes,
        failures=failures,
    )


def _checked(runs: Runs) -> Runs:
    where, settings = ", ".join(runs.sources), runs.settings
    if len(runs) < MIN_RUNS:
        problem = f"found {counted(len(runs), 'run')}, expected at least {MIN_RUNS}"
        if not len(runs):
            problem = "every run failed or was interrupted, so there is no time to learn from"
        raise InputError(f"{where}: {problem}. `forerun inspect` shows what was left out.")
    if runs.results["timed_out"].all():
        raise InputError(f"{where}: every run timed out. At least one must have finished.")
    constant = [str(name) for name in settings if settings[name].nunique() == 1]
    if (varied := len(settings.columns) - len(constant)) > MAX_SETTINGS:
        raise InputError(
            f"{where}: found {varied} settings, expected at most {MAX_SETTINGS}. "
            "Name those to use with --settings."
        )
    if (by := runs.roles.by) and (programs := settings[by].nunique()) > MAX_PROGRAMS:
        raise InputError(
            f"{where}: found {programs:,} programs in {quoted(by)}, and at most {MAX_PROGRAMS:,} "
            "can be fitted together. Split the table, or keep those that matter."
        )
    if runs.roles.memory and runs.results["memory_bytes"].isna().all():
        raise InputError(
            f"{where}: no finished run has a peak above 0 in {quoted(runs.roles.memory)}. "
            "Fit without --memory. If this is sacct's output, run it again without -X."
        )
    if len(runs) > MAX_DISTINCT and (distinct := len(settings.drop_duplicates())) > MAX_DISTINCT:
        raise InputError(
            f"{where}: found {distinct:,} distinct settings, and at most {MAX_DISTINCT:,} can be "
            "fitted. Round the settings, keep the latest runs, or name fewer with --settings."
        )
    notes = [f"{quoted(name)} is constant, so it is not a setting." for name in constant]
    return replace(runs, notes=(*runs.notes, *notes))


def overview(source: RunSource) -> dict[str, Any]:
    """What `inspect` shows of a table. Nobody has named its time column, so that may be guessed."""
    found = read_run_table(source)
    columns = list(map(str, found.table.frame))
    time, notes = found.time, []
    if time is None and found.format != "sacct":
        time = [*likely_times(found.table), columns[-1]][0]
        notes.append(f"{quoted(time)} was taken for the time. For a fit, name it with --time.")
    if memory := found.memory or likely_memory(found.table):
        notes.append(f"{quoted(memory)} looks like peak memory. To fit it, name it with --memory.")
    runs, _ = _read(found, Roles(time or ""), None, None, None)
    try:
        runs = _checked(runs)
    except InputError as error:  # A file is worth a look even if it cannot be fitted.
        notes.append(f"It cannot be fitted as it is. {error}")
    space = Space.of(runs.settings)
    collinearities = find_collinearities(space, space.encode(runs.settings)) if len(runs) else []
    return {
        "format": found.format,
        "runs": len(runs),
        "distinct_settings": len(runs.settings.drop_duplicates())
        if space.axes
        else min(len(runs), 1),
        "timed_out": int(runs.results["timed_out"].sum()),
        "failed": len(runs.failures),
        "time": runs.roles.time,
        "unit": unit_name(runs.unit),
        "memory": memory,
        "numbers": [axis.name for axis in space.axes if not axis.levels],
        "categories": [axis.name for axis in space.axes if axis.levels],
        "machines": runs.roles.machines,
        "date": runs.roles.date,
        "notes": [
            *notes,
            *runs.notes,
            *(f"{relation.description}." for relation in collinearities),
        ],
    }
