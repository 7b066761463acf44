"""Reading a table with one row for each run."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import InputError
from forerun.data.moments import read_moments
from forerun.data.prices import CLUSTER_PRICE, read_money
from forerun.data.quantities import read_durations, unit_seconds
from forerun.data.runs.roles import FAILED, TIMED_OUT, Roles
from forerun.data.tables import Source, Table, read_table
from forerun.data.tables.names import counted, quoted

FEWEST_RUNS = 3
MAX_SETTINGS = 32
MAX_DISTINCT = 1_000
UNEXPLAINED = "other"  # the resource that takes what the named ones leave of a run's time
SMALLEST_SHARE = 1e-3  # of a run's time, which a resource is taken to have had


@dataclass(frozen=True)
class Runs:
    """Checked runs. The frames have a row for each, and a plain index.

    `settings` holds floats and strings, constant columns too.
    `results` has `seconds`, `timed_out` (then `seconds` is a lower bound), and `date` (seconds
    since 1970) and `price`, which are NaN where unknown.
    `resources` holds the seconds spent on each, or has no columns.
    """

    settings: pd.DataFrame
    results: pd.DataFrame
    resources: pd.DataFrame
    roles: Roles
    unit: str
    sources: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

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
        left = total - sum(parts.values())
        if (left > 0.02 * total).any():
            parts[UNEXPLAINED] = parts.get(UNEXPLAINED, 0) + left
        return {name: np.maximum(part, SMALLEST_SHARE * total) for name, part in parts.items()}


def read_runs(
    source: Source,
    roles: Roles,
    *,
    unit: str = "s",
    timeout: float | None = None,
    earlier: Runs | None = None,
) -> Runs:
    """`unit` is that of plain numbers. Runs that took `timeout` seconds or more were stopped."""
    table = read_table(source, expect=(roles.time,))
    notes = list(table.notes)
    if table.find(FAILED) and (failed := table.flags(FAILED) == 1).any():
        notes.append(f"{counted(int(failed.sum()), 'failed run')} cannot be used.")
        if failed.all():
            raise InputError(f"{table.name}: every run failed, so there is no time to learn from.")
        table = table.take(np.flatnonzero(~failed), {})
    named_date = roles.date
    roles, left_out = roles.resolved(table)
    results = _results(table, roles, unit_seconds(unit), timeout)
    try:
        results["date"] = read_moments(table, roles.date) if roles.date else np.nan
    except InputError as error:
        if named_date:
            raise
        results["date"], roles = np.nan, replace(roles, date=None)
        left_out.append(f"The runs cannot be put in order of time ({error}).")

    like = None if earlier is None else earlier.settings
    runs = Runs(
        settings=_settings(table, roles, like),
        results=results,
        resources=_resources(table, roles, unit_seconds(unit), results["seconds"].to_numpy()),
        roles=roles,
        unit=unit,
        sources=(table.name,),
        notes=tuple(f"{table.name}: {note}" for note in notes + left_out),
    )
    return _checked(runs if earlier is None else _joined(earlier, runs))


def read_setting(table: Table, name: str, *, numeric: bool) -> Floats | pd.Series:
    return table.numbers(name) if numeric else pd.Series(table.text(name), dtype=object)


def _settings(table: Table, roles: Roles, like: pd.DataFrame | None) -> pd.DataFrame:
    columns = {}
    for position, name in enumerate(roles.settings or ()):
        if like is None:
            # A stray word among numbers is a mistake to report, not a reason to make categories.
            numbers = table.numbers(name, rows=np.zeros(len(table.frame), bool))
            numeric = bool(
                (~np.isnan(numbers)).sum() > 0.75 * (table.text(name, blank=True) != "").sum()
            )
        else:
            numeric = like.dtypes.iloc[position].kind == "f"
        is_amount = name in (roles.machines, roles.volume)
        columns[name] = read_setting(table, name, numeric=numeric or is_amount)
        for row in np.flatnonzero(is_amount and np.asarray(columns[name]) <= 0)[:1]:
            raise table.reject(row, name, "a number above 0")
    return pd.DataFrame(columns, index=range(len(table.frame)))


def _results(table: Table, roles: Roles, unit: float, timeout: float | None) -> pd.DataFrame:
    everything = np.arange(len(table.frame))
    text = pd.Series(table.text(roles.time, blank=True), dtype=object)
    marked = text.str.match("[>≥]").to_numpy(bool)
    bare = table
    if marked.any():
        bare = table.take(everything, {roles.time: text.str.lstrip(">≥= ").to_numpy()})
    seconds = read_durations(bare, roles.time, unit=unit)
    for row in np.flatnonzero(seconds <= 0)[:1]:
        raise table.reject(row, roles.time, "a time above 0")
    flagged = table.flags(TIMED_OUT) == 1 if table.find(TIMED_OUT) else False
    return pd.DataFrame(
        {
            "seconds": seconds,
            "timed_out": marked | flagged | (seconds >= (timeout or np.inf)),
            "price": read_money(table, CLUSTER_PRICE) if table.find(CLUSTER_PRICE) else np.nan,
        }
    )


def _resources(table: Table, roles: Roles, unit: float, total: Floats) -> pd.DataFrame:
    columns = {name: read_durations(table, name, unit=unit) for name in roles.resources}
    for name, seconds in columns.items():
        for row in np.flatnonzero(seconds < 0)[:1]:
            raise table.reject(row, name, "a time of at least 0")
    for row in np.flatnonzero(sum(columns.values()) > 1.05 * total)[:1]:
        accepted = f"at least the sum of {', '.join(map(quoted, columns))}, which must not overlap"
        raise table.reject(row, roles.time, accepted)
    return pd.DataFrame(columns, index=range(len(total)))


def _joined(earlier: Runs, later: Runs) -> Runs:
    frames = {}
    for name in ("settings", "results", "resources"):
        old, new = getattr(earlier, name), getattr(later, name)
        new = new if name == "results" else new.set_axis(old.columns, axis="columns")
        frames[name] = pd.concat([old, new], ignore_index=True)
    return replace(earlier, **frames, sources=earlier.sources + later.sources, notes=later.notes)


def _checked(runs: Runs) -> Runs:
    where, settings = ", ".join(runs.sources), runs.settings
    if len(runs) < FEWEST_RUNS:
        raise InputError(
            f"{where}: found {counted(len(runs), 'run')}, expected at least {FEWEST_RUNS}."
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
