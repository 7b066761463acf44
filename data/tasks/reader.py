"""Reading and checking a benchmark trace, which has one row for each timed event in a task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import InputError
from forerun.data.quantities import stated_unit
from forerun.data.tables import Source, Table, read_table
from forerun.data.tasks.sparsity import DENSE, SPARSITY, read_sparsity

PHASES = ("read", "write", "compute", "task")
CLUSTER = ("machines", "slots", "replication")
BLOCK = ("rows", "inner", "cols")
SIZES = (*CLUSTER, "tile", *BLOCK)
SETTINGS = (*SIZES, *SPARSITY)
REQUIRED = ("run", "task", *SIZES, "phase", "bytes", "seconds")
MAX_RUNS = 2_000
MAX_REPLICATION = 1_000
MAX_SETTING = 1_000_000_000

type Sources = Source | Sequence[Source]


@dataclass(frozen=True)
class Trace:
    """Checked events, with every column of the trace format present.

    `run`, `task` and `host` are renumbered from 0, and no two runs share a task number.
    `local` and `start` are NaN, `host` is -1 and `machine_type` is empty where not given.
    """

    events: pd.DataFrame
    sources: tuple[str, ...]
    notes: tuple[str, ...]

    def by_machine_type(self) -> dict[str, "Trace"]:
        """The trace of each machine type."""
        groups = self.events.groupby("machine_type", observed=True)
        return {str(name): replace(self, events=e.reset_index(drop=True)) for name, e in groups}


def read_trace(sources: Sources) -> Trace:
    """Read one trace, or several as one. Runs in different tables are different runs."""
    several = isinstance(sources, Sequence) and not isinstance(sources, str)
    listed: list[Source] = list(sources) if several else [sources]  # type: ignore[arg-type, list-item]
    if not listed:
        raise InputError("No trace was given. Name at least one file or DataFrame.")
    tables = [read_table(source, expect=REQUIRED) for source in listed]
    events = pd.concat(
        [_read_events(table).assign(source=i) for i, table in enumerate(tables)], ignore_index=True
    )
    events["run"] = _group_numbers(events, "source", "machine_type", "run", *CLUSTER)
    events["task"] = _group_numbers(events, "run", "task")
    events["host"] = pd.factorize(events["host"].replace("", None))[0]
    trace = Trace(
        events=events.drop(columns="source"),
        sources=tuple(table.name for table in tables),
        notes=tuple(f"{table.name}: {note}" for table in tables for note in table.notes),
    )
    _check_trace(trace)
    return trace


def overview(trace: Trace) -> dict[str, Any]:
    """What the trace holds, for `forerun inspect`."""
    events = trace.events
    reads = events[events["phase"] == "read"]
    given = {
        "streamed": events["streamed"].any(),
        "local": reads["local"].notna().any(),
        "host": (events["host"] >= 0).any(),
        "start": events["start"].notna().any(),
        "machine_type": (events["machine_type"] != "").any(),
    }
    return {
        "rows": len(events),
        "runs": events["run"].nunique(),
        "tasks": events["task"].nunique(),
        **{f"{phase}_rows": int((events["phase"] == phase).sum()) for phase in PHASES},
        "local_reads": int((reads["local"] == 1).sum()),
        "remote_reads": int((reads["local"] == 0).sum()),
        "unlabelled_reads": int(reads["local"].isna().sum()),
        **{
            name: sorted(events[name].unique().tolist())
            for name in shown_settings(events)
            if name not in BLOCK
        },
        "block_shapes": len(events.drop_duplicates(list(BLOCK))),
        "machine_types": sorted(set(events["machine_type"].unique()) - {""}),
        "optional_columns": [name for name, present in given.items() if present],
    }


def shown_settings(runs: pd.DataFrame) -> list[str]:
    """The settings to show a user. Those of sparsity are left out where every run is dense."""
    return [*SIZES, *(name for name in SPARSITY if (runs[name] != DENSE[name]).any())]


def _seconds(table: Table) -> Floats:
    stated_unit(table, "seconds")  # refuses a units row that says otherwise
    return table.numbers("seconds", minimum=0)


def read_setting(table: Table, column: str, *, blank: bool = False) -> Floats:
    """A column of counts or sizes, small enough that the product of two fits in an integer."""
    values = table.numbers(column, minimum=1, whole=True, blank=blank)
    _reject_first(table, values > MAX_SETTING, column, f"at most {MAX_SETTING:,}")
    return values


def _read_events(table: Table) -> pd.DataFrame:
    table.require(*REQUIRED)
    phase = _read_phases(table)
    is_read = np.asarray(phase == "read")
    moves_data = is_read | np.asarray(phase == "write")
    blank = np.full(len(phase), np.nan)
    events = pd.DataFrame(
        {
            "run": table.text("run"),
            "task": table.text("task"),
            "machine_type": table.text("machine_type")
            if _has_values(table, "machine_type")
            else "",
            **{name: read_setting(table, name) for name in SIZES},
            **read_sparsity(table),
            "phase": phase,
            "bytes": np.where(moves_data, _read_bytes(table, moves_data), np.nan),
            "seconds": _seconds(table),
            "streamed": is_read
            & (table.flags("streamed") == 1 if table.find("streamed") else False),
            "local": np.where(
                is_read, table.flags("local") if table.find("local") else blank, np.nan
            ),
            "host": table.text("host", blank=True) if table.find("host") else "",
            "start": table.numbers("start", blank=True) if table.find("start") else blank,
        }
    )
    _reject_first(
        table, events["replication"] > MAX_REPLICATION, "replication", f"at most {MAX_REPLICATION}"
    )
    _reject_first(
        table,
        ~moves_data & events.duplicated(["machine_type", "run", *CLUSTER, "task", "phase"]),
        "phase",
        "one 'compute' and one 'task' row for each task (is a run's number used twice?)",
    )
    return events.astype(dict.fromkeys(SIZES, np.int64))


def _has_values(table: Table, column: str) -> bool:
    return bool(table.find(column)) and bool((table.text(column, blank=True) != "").any())


def _read_phases(table: Table) -> "pd.Categorical[str]":
    codes, spellings = pd.factorize(table.text("phase"))
    phase = pd.Index(PHASES).get_indexer(pd.Index(spellings).str.lower())[codes]
    _reject_first(table, phase < 0, "phase", "read, write, compute or task")
    return pd.Categorical.from_codes(phase, pd.Index(PHASES))


def _read_bytes(table: Table, rows: Bools) -> Floats:
    volume = table.numbers("bytes", minimum=0, rows=rows)
    _reject_first(table, rows & (volume == 0), "bytes", "a number above 0")
    return volume


def _reject_first(
    table: Table, wrong: "Bools | pd.Series[bool]", column: str, accepted: str
) -> None:
    """Raise the table's error for the first row that is `wrong`, if there is one."""
    if wrong.any():
        raise table.reject(int(np.argmax(wrong)), column, accepted)


def _group_numbers(events: pd.DataFrame, *keys: str) -> "pd.Series[int]":
    return events.groupby(list(keys), sort=False).ngroup()


def _check_trace(trace: Trace) -> None:
    """Refuse faults of the whole trace: a missing phase, or more runs than can be fitted."""
    name = ", ".join(trace.sources)
    traces = trace.by_machine_type()
    if "" in traces and len(traces) > 1:
        raise InputError(f"{name}: only some traces have a 'machine_type'. Give it in all or none.")
    for machine_type, of_type in traces.items():
        where = f"{name}, machine type {machine_type!r}" if machine_type else name
        for phase in PHASES:
            if not (of_type.events["phase"] == phase).any():
                raise InputError(
                    f"{where}: no row has '{phase}' in column 'phase'. "
                    "A trace needs read, write, compute and task rows."
                )
        runs = len(of_type.events.drop_duplicates(["run", *SETTINGS]))
        if runs > MAX_RUNS:
            raise InputError(
                f"{where}: found {runs:,} runs, counting each block shape within a run as one. "
                f"At most {MAX_RUNS:,} can be fitted."
            )
