"""The settings of benchmark runs, and the jobs that they stand for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.tables import Table
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job
from forerun.data.tasks.reader import BLOCK, MAX_REPLICATION, SIZES, read_setting

DEFAULTS = {"machines": 1, "slots": 1, "replication": 2, "tile": 256}
BLOCK_TILES = 2  # along a side that a table leaves out
WAVES = 3
FEWEST_TASKS = 6


def read_runs(table: Table) -> pd.DataFrame:
    """Checked settings, one run for each row, with defaults for what is left out."""
    columns: dict[str, Any] = {}
    for name in SIZES:
        default = BLOCK_TILES * columns["tile"] if name in BLOCK else DEFAULTS[name]
        blank = np.full(len(table.frame), np.nan)
        given = read_setting(table, name, blank=True) if table.find(name) else blank
        columns[name] = np.where(np.isnan(given), default, given).astype(np.int64)
    for row in np.flatnonzero(columns["replication"] > MAX_REPLICATION)[:1]:
        raise table.reject(row, "replication", f"at most {MAX_REPLICATION}")
    return pd.DataFrame(columns | sparsity.read_sparsity(table))


def as_job(run: Mapping[Any, Any]) -> Job:
    """A few waves of equal tasks, which are the bands of one tall matrix."""
    tasks = max(WAVES * run["machines"] * run["slots"], FEWEST_TASKS)
    same = {name: run[name] for name in (*DEFAULTS, *sparsity.SPARSITY)}
    return Job(m=run["rows"] * tasks, l=run["inner"], n=run["cols"], fm=tasks, fl=1, fn=1, **same)


def as_jobs(runs: pd.DataFrame) -> list[Job]:
    return [as_job(run) for run in runs.to_dict("records")]
