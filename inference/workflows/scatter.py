"""A step that scatters into many tasks, which queue for the slots of one cluster."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, first_few, quoted
from forerun.data.job_graph import JobGraph
from forerun.data.settings import grid_table, warn_of_misspellings
from forerun.data.tables import Table, column_key, read_table
from forerun.data.workflow import MAX_TASKS, Repeats
from forerun.inference.forecasts import Forecaster
from forerun.inference.parallel import batches, in_threads
from forerun.inference.seeds import stream
from forerun.inference.simulate import Durations, Leases, Machines, simulate
from forerun.inference.workflows.schedule import MAX_RUNS

MACHINES, SLOTS = "machines", "slots"
# A step gets as many draws as make this many task times, but no fewer than `MIN_DRAWS`.
MAX_TASK_DRAWS, MIN_DRAWS = 3_000_000, 200
MAX_SEARCHED_TASKS = 10_000_000  # plans × tasks
MAX_SLOTS = 1_000_000  # in a cluster
BATCH_TASKS = 1_000


@runtime_checkable
class TaskForecaster(Forecaster, Protocol):
    """A `Forecaster` whose runs can be the tasks of a scattered step."""

    def given_settings(self, table: Table) -> pd.DataFrame:
        """The settings that the table has, checked."""

    def task_draws(
        self, settings: pd.DataFrame, rows: Ints, count: int, rng: np.random.Generator
    ) -> Floats:
        """A run at each of these rows of the settings, which may repeat, as task × draw.

        The runs have the posterior draws and the model error of `draws`, and independent noise.
        """

    def warn_of_failing(self, settings: pd.DataFrame) -> None:
        """Warn if runs at some of these settings are likely to fail."""


class TaskGroup(NamedTuple):
    """Plans that differ only in their cluster, and so have the same task times."""

    rows: Ints
    settings: pd.DataFrame  # the fit's, with a row for each distinct task


class Scatter:
    """Implements `Forecaster` for the whole step, from the fit that forecasts one task.

    A plan has `machines` with `slots` each, and any settings of the fit that all tasks share.
    `tasks` is their number, or a table of the settings in which they differ. `seed` is the
    workflow's, and the step's position.
    """

    def __init__(self, fit: Forecaster, tasks: int | Path, repeats: Repeats, seed: tuple[int, int]):
        if not isinstance(fit, TaskForecaster):
            raise InputError(
                "its tasks need a fit of runs, from `forerun fit runs`. This fit forecasts a job "
                "that takes a whole cluster, so use 'repeat' to run it many times."
            )
        self.fit, self._seed = fit, seed
        self.names = (MACHINES, SLOTS, *filter(_is_of_task, fit.names))
        listed = pd.DataFrame(index=range(tasks)) if isinstance(tasks, int) else _read(tasks, fit)
        self.tasks, self.by_task = len(listed), {column_key(str(name)) for name in listed}
        self._distinct, self._row_of_task = _distinct_rows(listed)
        task_times = self.tasks * min(repeats.counts[-1], MAX_RUNS)
        self.size = min(fit.size, max(MIN_DRAWS, MAX_TASK_DRAWS // task_times))
        self._checked: dict[tuple[Any, ...], pd.DataFrame] = {}

    def settings(self, table: Table) -> pd.DataFrame:
        if repeated := sorted(filter(table.find, self.by_task)):
            raise InputError(f"{quoted(repeated[0])} is also a column of 'scatter'. Give it once.")
        if not table.find(MACHINES):
            raise InputError(
                f'its tasks need a cluster. Give it a setting such as {MACHINES} = "2..8".'
            )
        cluster = {
            name: table.numbers(name, minimum=1, whole=True) if table.find(name) else np.ones(1)
            for name in (MACHINES, SLOTS)
        }
        if (slots := (cluster[MACHINES] * cluster[SLOTS]).max()) > MAX_SLOTS:
            raise InputError(f"a cluster of {slots:,.0f} slots is over the limit of {MAX_SLOTS:,}.")
        given = self.fit.given_settings(table)
        settings = given[[name for name in map(str, given) if _is_of_task(name)]].assign(
            **{name: np.resize(values, len(given)).astype(int) for name, values in cluster.items()}
        )
        # Checking the tasks now puts any error before the search, where the step can be named.
        tasks = pd.concat([group.settings for group in self._groups(settings)], ignore_index=True)
        self._check_one_machine(tasks)
        self.fit.warn_of_failing(tasks)
        return settings

    def outside(self, settings: pd.DataFrame) -> pd.DataFrame:
        """A plan is outside the measured range if any of its tasks is."""
        by_plan: dict[int, pd.Series[str]] = {}
        for group in self._groups(settings):
            by_plan |= dict.fromkeys(group.rows, self.fit.outside(group.settings).max())
        return pd.DataFrame([by_plan[row] for row in range(len(settings))], settings.index)

    def draws(self, settings: pd.DataFrame, count: int, run: int = 0) -> Floats:
        return self.interrupted_draws(settings, [None] * len(settings), count, run)

    def interrupted_draws(
        self, settings: pd.DataFrame, leases: Sequence[Leases | None], count: int, run: int = 0
    ) -> Floats:
        """As `draws`, with leases for each row. A row that is given up is infinite."""
        machines, slots = (settings[name].to_numpy() for name in (MACHINES, SLOTS))
        graph, seconds = JobGraph.single_stage(self.tasks), np.empty((len(settings), count))
        workload = float(self.size * self.tasks * np.minimum(machines * slots, self.tasks).sum())

        def finish(durations: Durations, row: int) -> Floats:
            cluster = Machines(np.full(machines[row], slots[row]), leases=leases[row])
            return simulate(graph, cluster, durations, workload=workload).end

        for group in self._groups(settings):
            durations = Durations(self._task_seconds(group.settings, count, run))
            seconds[group.rows] = in_threads(partial(finish, durations), group.rows.tolist())
        return seconds

    def machines(self, settings: pd.DataFrame) -> Floats:
        return settings[MACHINES].to_numpy(float)

    def alternatives(self, wanted: Table, memory: float | None) -> Table:
        if memory is not None:
            raise InputError(
                f"'memory' does not apply with 'scatter'. Set {SLOTS} to the number of tasks that "
                "fit in a machine's memory."
            )
        if len(wanted.frame) * self.tasks > MAX_SEARCHED_TASKS:
            raise InputError(
                f"{len(wanted.frame):,} candidates of {self.tasks:,} tasks each is over the limit "
                f"of {MAX_SEARCHED_TASKS:,} tasks in all. Give fewer values."
            )
        return wanted

    def details(self, settings: pd.DataFrame) -> pd.DataFrame:
        """Implements `HasDetails`."""
        return settings[[SLOTS]].assign(tasks=self.tasks)

    def _groups(self, settings: pd.DataFrame) -> Iterator[TaskGroup]:
        # Tasks that share a machine may slow each other, which a fit with `slots` has measured.
        has_slots = SLOTS in map(column_key, self.fit.names)
        shared = settings.drop(columns=[MACHINES] if has_slots else [MACHINES, SLOTS])
        distinct, group_of_plan = _distinct_rows(shared.assign(**{MACHINES: 1}))
        for group, values in enumerate(distinct.to_dict("records")):
            key = tuple(values.items())
            if key not in self._checked:
                tasks = self._distinct.assign(**{str(name): v for name, v in values.items()})
                self._checked[key] = self.fit.settings(grid_table(tasks))
            yield TaskGroup(np.flatnonzero(group_of_plan == group), self._checked[key])

    def _check_one_machine(self, tasks: pd.DataFrame) -> None:
        """The fit may count machines in a column with another name, such as `nodes`."""
        try:
            most = self.fit.machines(tasks).max()
        except InputError:  # it has no such column
            return
        if most > 1:
            raise InputError(
                f"a scattered task runs on one machine, but these settings give it {most:g}. "
                f"Set the fit's count of machines to 1. The cluster's size is {MACHINES!r}."
            )

    def _task_seconds(self, settings: pd.DataFrame, count: int, run: int) -> Floats:
        """As draw × task. All plans get the same noise, so that chance does not rank them."""
        seed, position = self._seed
        rng, seconds = stream(seed, "scatter", position, run), np.empty((count, self.tasks))
        for tasks in batches(self.tasks, BATCH_TASKS):
            used, rows = np.unique(self._row_of_task[tasks], return_inverse=True)
            seconds[:, tasks] = self.fit.task_draws(settings.iloc[used], rows, count, rng).T
        return seconds


def _is_of_task(name: str) -> bool:
    return column_key(name) not in (MACHINES, SLOTS)


def _read(path: Path, fit: TaskForecaster) -> pd.DataFrame:
    """The settings in a table with one task a row. Other columns, such as names, are ignored."""
    table = read_table(path, expect=fit.names)
    if len(table.frame) > MAX_TASKS:
        raise InputError(
            f"{table.name}: {len(table.frame):,} tasks is over the limit of {MAX_TASKS:,}."
        )
    for name in filter(table.find, (MACHINES, SLOTS)):
        if len(others := np.flatnonzero(table.numbers(name) != 1)):
            accepted = f"1, as a task takes one slot. Give the cluster's {name} in 'settings'"
            raise table.reject(others[0], name, accepted)
    names = list(filter(_is_of_task, fit.names))
    if names and not any(map(table.find, names)):
        raise InputError(
            f"{table.name}: no column is a setting of the fit ({', '.join(names)}); found "
            f"{first_few([quoted(name) for name in table.frame], 10)}. "
            "For tasks that are all alike, give their number."
        )
    warn_of_misspellings(table, fit.names)
    return fit.given_settings(table)[[name for name in names if table.find(name)]]


def _distinct_rows(frame: pd.DataFrame) -> tuple[pd.DataFrame, Ints]:
    """The rows that differ, and each row's position among them."""
    if frame.columns.empty:
        return frame.iloc[:1], np.zeros(len(frame), np.int64)
    positions = np.asarray(frame.groupby(list(frame), sort=False).ngroup(), np.int64)
    return frame.drop_duplicates().reset_index(drop=True), positions
