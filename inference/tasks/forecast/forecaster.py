"""A model of task times as a source of job times."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.data.tables import Table
from forerun.data.tasks import jobs
from forerun.data.tasks.chunks import dask_chunks
from forerun.data.tasks.fill import DENSE, FILL
from forerun.data.tasks.trace import BLOCK, CLUSTER, shown_settings
from forerun.inference.forecasts.times import outside_range
from forerun.inference.tasks.forecast.alternatives import alternatives
from forerun.inference.tasks.forecast.job_time import TaskSource, Timed, stage_seconds, timed_stages

DEFAULTED = ("replication", "tile", *FILL)
# A very large job gets fewer draws, so that simulating it stays a matter of seconds.
TASK_DRAWS = 200_000_000
FEWEST_DRAWS = 200


class TaskForecaster:
    """Implements `Forecaster`, given a source of task times for each machine type."""

    def __init__(self, sources: Mapping[str, TaskSource], seed: int, *, sum_stage: bool = True):
        self.sources, self.seed = sources, seed
        self.sum_stage = sum_stage
        self.size = min(source.size for source in sources.values())
        self.names = (*jobs.REQUIRED, "stream", *DEFAULTED, *["machine_type"] * ("" not in sources))

    def settings(self, table: Table) -> pd.DataFrame:
        machine_type = self._machine_types(table)
        usual = pd.DataFrame({name: usual_settings(own.runs) for name, own in self.sources.items()})
        defaults = {name: usual.loc[name][machine_type].to_numpy(float) for name in DEFAULTED}
        return jobs.read_jobs(table, defaults).assign(machine_type=machine_type)

    def outside(self, settings: pd.DataFrame) -> pd.DataFrame:
        found = []
        for machine_type, own in settings.groupby("machine_type"):
            runs = self.sources[str(machine_type)].runs
            words = {
                name: outside_range(name, own[name], runs[name])
                for name in (*CLUSTER, "tile", *FILL)
            }
            for name, side, split in zip(BLOCK, jobs.SIDES, jobs.SPLITS, strict=True):
                size = np.ceil(own[side] / own[split])
                label = f"{side}/{split}"
                words[label] = outside_range(f"the block's {name} ({label})", size, runs[name])
            found.append(pd.DataFrame(words))
        return pd.concat(found).loc[settings.index]

    def draws(self, settings: pd.DataFrame, count: int, run: int = 0) -> Floats:
        seconds = np.full((len(settings), count), np.nan)
        work = settings[[*jobs.SPLITS, "machines", "slots"]].astype(float).prod(axis="columns")
        workload = float(count * work.clip(lower=1_000).sum())
        for timed in self.stages(settings, count, run):
            own = stage_seconds(timed, workload, self.seed, run)
            so_far = seconds[timed.row, : len(own)]
            so_far[:] = so_far + own if timed.number else own
        return seconds

    def stages(self, settings: pd.DataFrame, count: int, run: int = 0) -> Iterator[Timed]:
        """Each job's stages, in order, with at most `count` draws."""
        tasks = settings[list(jobs.SPLITS)].prod(axis="columns").to_numpy()
        affordable = np.minimum(count, np.maximum(FEWEST_DRAWS, TASK_DRAWS // tasks))
        numbers = settings[[field.name for field in fields(jobs.Job)]].reset_index(drop=True)
        for (name, draws), own in numbers.groupby(
            [settings["machine_type"].to_numpy(), affordable]
        ):
            listed = {row: jobs.Job(*values) for row, *values in own.itertuples(name=None)}
            source = self.sources[str(name)]
            yield from timed_stages(
                source, listed, int(str(draws)), sum_stage=self.sum_stage, run=run
            )

    def machines(self, settings: pd.DataFrame) -> Floats:
        return settings["machines"].to_numpy(float)

    def alternatives(self, wanted: Table, memory: float | None) -> Table:
        measured = {name: source.runs for name, source in self.sources.items()}
        return alternatives(wanted, memory, measured, self.settings)

    def details(self, settings: pd.DataFrame) -> pd.DataFrame:
        """The defaults that were taken, so that a plan can be run as it stands, and its chunks."""
        taken = [name for name in shown_settings(settings) if name in DEFAULTED]
        return settings[taken].reset_index(drop=True).join(dask_chunks(settings))

    def _machine_types(self, table: Table) -> list[str]:
        known = list(self.sources)
        if known == [""] or (len(known) == 1 and not table.find("machine_type")):
            return known * len(table.frame)
        if not table.find("machine_type"):
            raise InputError(
                f"{table.name}: 'machine_type' is missing. This fit has a model for each of "
                f"{', '.join(known)}."
            )
        given = table.text("machine_type")
        for row in np.flatnonzero(~np.isin(given, known))[:1]:
            raise table.reject(row, "machine_type", f"one of {', '.join(known)}")
        return list(given)


def usual_settings(runs: pd.DataFrame) -> dict[str, Any]:
    """The commonest replication and tile. Operands are dense, unless no run had any other fill."""
    fills = {
        name: runs[name].iloc[0] if runs[name].nunique() == 1 else DENSE[name] for name in FILL
    }
    return {name: runs[name].mode()[0] for name in ("replication", "tile")} | fills
