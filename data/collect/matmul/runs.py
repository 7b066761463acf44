"""The settings of benchmark runs and of whole jobs, read from the user's tables."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.tables import Table
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job, read_jobs
from forerun.data.tasks.reader import BLOCK, MAX_REPLICATION, SIZES, read_setting

DEFAULTS = {"machines": 1, "slots": 1, "replication": 2, "tile": 256}
BLOCK_TILES = 2  # along a side that a table leaves out
WAVES = 3
MIN_TASKS = 6


def read_runs(table: Table) -> pd.DataFrame:
    """Checked settings, one run for each row, with defaults for what is left out."""
    columns: dict[str, Any] = {}
    for name in SIZES:
        default = BLOCK_TILES * columns["tile"] if name in BLOCK else DEFAULTS[name]
        blank = np.full(len(table.frame), np.nan)
        given = read_setting(table, name, blank=True) if table.find(name) else blank
        columns[name] = np.where(np.isnan(given), default, given).astype(np.int64)
    too_many = columns["replication"] > MAX_REPLICATION
    if too_many.any():
        raise table.reject(int(too_many.argmax()), "replication", f"at most {MAX_REPLICATION}")
    return pd.DataFrame(columns | sparsity.read_sparsity(table))


def as_job(run: Mapping[Any, Any]) -> Job:
    """A few waves of equal tasks, which are the bands of one tall matrix."""
    tasks = max(WAVES * run["machines"] * run["slots"], MIN_TASKS)
    same = {name: run[name] for name in (*DEFAULTS, *sparsity.SPARSITY)}
    return Job(m=run["rows"] * tasks, l=run["inner"], n=run["cols"], fm=tasks, fl=1, fn=1, **same)


def as_jobs(runs: pd.DataFrame) -> list[Job]:
    return [as_job(run) for run in runs.to_dict("records")]


JOB_SETTINGS = tuple(field.name for field in fields(Job))


def job_settings(table: Table) -> pd.DataFrame:
    """Checked settings, with a benchmark's defaults for what is left out."""
    rows = len(table.frame)
    return read_jobs(table, {name: np.full(rows, float(v)) for name, v in DEFAULTS.items()})


class JobTimes:
    """The user's table of `jobs`. Each one's `seconds` are NaN until it has been timed."""

    def __init__(self, table: Table):
        settings = job_settings(table)[list(JOB_SETTINGS)]
        self.jobs = [Job(*row) for row in settings.itertuples(index=False, name=None)]
        self.seconds = np.full(len(self.jobs), np.nan)
        # A fit would fill these in from its trace, so the table must say what was run.
        used = {table.find(n) or n: settings[n].to_numpy() for n in ("replication", "tile")}
        self._frame = table.frame.assign(**used).drop(columns=table.find("seconds") or [])

    def timed(self) -> pd.DataFrame:
        return self._frame.assign(seconds=self.seconds).loc[~np.isnan(self.seconds)]
