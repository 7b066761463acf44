"""Runs that were made elsewhere, as rows for a study's log."""

import time
from collections import Counter

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.prices import CLUSTER_PRICE, read_money
from forerun.data.quantities import read_durations, read_timestamps
from forerun.data.runs.roles import FAILED, RESOURCES, TIMED_OUT
from forerun.data.tables import Source, Table, read_table
from forerun.data.tables.cells import spell
from forerun.data.workbench.candidates import Candidates, megabytes
from forerun.data.workbench.log import PRODUCTION, Log, date_text


def read_production(source: Source, candidates: Candidates, volume: str | None) -> pd.DataFrame:
    """The table needs every setting, and `seconds`."""
    table = read_table(source, expect=[*candidates.names, "seconds"])
    table.require(*candidates.names, "seconds")
    runs = pd.DataFrame({name: _setting(table, name, candidates) for name in candidates.names})
    runs["seconds"] = seconds = read_durations(table, "seconds")
    for name in filter(None, ["seconds", volume]):
        for row in np.flatnonzero(runs[name].to_numpy(float) <= 0)[:1]:
            raise table.reject(row, name, "a number above 0")
    for name in (TIMED_OUT, FAILED):
        runs[name] = (table.flags(name) == 1).astype(int) if table.find(name) else 0
    if any(map(table.find, RESOURCES)):
        runs[list(RESOURCES)] = _resources(table, seconds)
    if candidates.price is not None:
        position = candidates.beside(runs)[2]
        stated = table.find(CLUSTER_PRICE) or (position < 0).any()
        runs[CLUSTER_PRICE] = (
            read_money(table, CLUSTER_PRICE) if stated else candidates.price[position]
        )
    dates = read_timestamps(table, "date") if table.find("date") else [time.time()] * len(runs)
    return runs.assign(date=list(map(date_text, dates)), chosen_by=PRODUCTION, timed_fraction=1)


def take_in(runs: pd.DataFrame, log: Log) -> None:
    """Add those that the log lacks, so that the same table may be given again as it grows."""
    key = [*log.names, "seconds"]
    known = Counter(log.runs.drop(log.own.index)[key].itertuples(index=False, name=None))
    new = []
    for row in runs.to_dict("records"):
        known[same := tuple(row[name] for name in key)] -= 1
        if known[same] < 0:
            new.append({str(name): value for name, value in row.items()})
    if new:
        log.add(new)


def _setting(table: Table, name: str, candidates: Candidates) -> list[str]:
    if name == candidates.memory:
        return [megabytes(f"{table.name}: {name}", text) for text in table.text(name)]
    if candidates.is_numeric(name):
        return list(map(spell, table.numbers(name)))
    return [" ".join(text.splitlines()) for text in table.as_written(name)]


def _resources(table: Table, seconds: Floats) -> Floats:
    table.require(*RESOURCES)
    parts = np.column_stack([read_durations(table, name) for name in RESOURCES])
    wrong = (parts < 0).any(axis=1) | (np.abs(parts.sum(axis=1) / seconds - 1) > 0.05)
    for row in np.flatnonzero(wrong)[:1]:
        raise table.reject(row, "seconds", f"the sum of {', '.join(RESOURCES)}, none below 0")
    return parts
