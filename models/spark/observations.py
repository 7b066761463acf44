"""What the Spark model reads: an application's tables with further columns, and some tasks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.spark.reader import Application
from forerun.data.spark.run import MIN_SECONDS
from forerun.data.spark.sizing import slots_in
from forerun.models.spark.load import Load
from forerun.models.spark.priors import SparkPriors
from forerun.models.spark.process import Tasks, hidden_share, transfer_behind

# A stage's tasks share hosts and moments, so that more than a few dozen would overstate what they
# teach about its parameters. Forecasts still start from every task.
MAX_IN_WAVE, MIN_IN_WAVE, MAX_IN_ALL = 32, 3, 2_400
MOSTLY = 0.75
SHORT_TASK = 0.25  # the seconds of a task that slow down with the cluster for no logged cause
# Loading classes shows as a cold task's overhead, and compiling them takes longer again.
COLD_PER_OVERHEAD, MIN_COLD_SECONDS = 4.0, 0.1
DAY = 8 * 3600  # the seconds in which the correlation between two runs' day effects falls to 1/e
MIN_TRANSFER = 0.2  # over a task's work. A shorter one is hidden behind the work


@dataclass(frozen=True)
class Observations:
    """application: with the fields of `Stages` and `Conditions` among its columns.

    tasks: the rows of its tasks that the likelihood reads, with the position of the same task in a
        `previous` run, or -1.
    """

    application: Application
    tasks: pd.DataFrame


def observe(app: Application, priors: SparkPriors) -> Observations:
    runs = app.runs.assign(log_driver=_log_driver(app), cold_seconds=_cold_seconds(app))
    cells = _cells(replace(app, runs=runs))
    # On one host nothing crosses the network, and a wait for shuffle data counts as work.
    networked = cells["remote_share"].to_numpy()[app.tasks["cell"]] > 0
    # The last wave has the idlest hosts, but also the warmest code, so only load within a wave
    # can be told from warm-up.
    load = app.tasks["host_load"]
    load = load - load.groupby([app.tasks["cell"], app.tasks["first"]]).transform("mean")
    load = (load + cells["host_load"].to_numpy()[app.tasks["cell"]]).clip(lower=1)
    tasks = app.tasks.assign(fetch=app.tasks["fetch"] * networked, host_load=load)
    app = replace(app, runs=runs, tasks=tasks)
    tasks = app.tasks.join(cells[["stage", "tasks", "slots"]], on="cell")
    tasks["work"] = work_seconds(tasks)
    cells = cells.assign(**_transfers(tasks))

    chosen = _chosen(tasks[~tasks["imputed"]], len(cells))
    # Runs go from the fewest slots up, so that a task may join the first wave but seldom leaves.
    chosen = chosen.sort_values(["stage", "tasks", "key", "slots", "cell"], ignore_index=True)
    same = chosen.duplicated(["stage", "tasks", "key"]).to_numpy()
    leaves = (chosen["first"].shift(fill_value=False) & ~chosen["first"]).to_numpy()
    previous: Ints = np.where(same & ~leaves, np.arange(len(chosen)) - 1, -1)
    chosen = chosen.assign(previous=previous)
    stages = app.stages.join(_stages(cells[: len(app.stages)], tasks, chosen, priors.brevity))
    return Observations(replace(app, stages=stages, cells=cells), chosen)


def work_seconds(tasks: pd.DataFrame) -> Floats:
    """Each task's time without its wait for shuffle data."""
    return np.asarray(np.maximum(tasks["seconds"] - tasks["fetch"], MIN_SECONDS), float)


def columns[T: tuple[Any, ...]](kind: type[T], table: pd.DataFrame) -> T:
    """A named tuple of the table's columns that have its fields' names."""
    return kind(*(table[name].to_numpy() for name in kind._fields))  # type: ignore[attr-defined]


def task_columns(app: Application, tasks: pd.DataFrame) -> Tasks:
    typical = app.stages.iloc[app.cells["stage"].to_numpy()[tasks["cell"]]]
    size, remote = (
        tasks[name].to_numpy() - typical[name].to_numpy() for name in ("size", "remote")
    )
    first, load = (tasks[name].to_numpy(float) for name in ("first", "host_load"))
    return Tasks(tasks["cell"].to_numpy(), first, size, remote, load)


def day_correlation(runs: pd.DataFrame) -> Floats:
    started = runs["started"].to_numpy()
    return np.asarray(np.exp(-np.abs(started[:, None] - started) / DAY))


def short_task_factor(seconds: "pd.Series[float]", brevity: float) -> "pd.Series[float]":
    """How much more than one-second tasks those of this length feel slowdown and noise."""
    return seconds.clip(0.01, 1_000) ** -brevity


def _log_driver(app: Application) -> Floats:
    """Each run's log seconds of waiting for the driver."""
    delays = app.cells.pivot(index="stage", columns="run", values="delay")
    total = delays.apply(lambda run: run.fillna(delays[0])).sum() + app.runs["tail"]
    return np.asarray(np.log(np.maximum(total.to_numpy(), MIN_SECONDS)))


def _cold_seconds(app: Application) -> float:
    """The cold start that the overhead of cold tasks suggests."""
    cold_tasks = (app.tasks.groupby("cell")["first"].sum() * app.cells["cold"]).sum()
    overhead = (app.cells["cold_start"] * app.cells["tasks"]).sum() / max(cold_tasks, 1)
    return float(MIN_COLD_SECONDS + COLD_PER_OVERHEAD * overhead)


def _cells(app: Application) -> pd.DataFrame:
    cells = app.cells
    run = app.runs.iloc[cells["run"]].set_axis(cells.index)
    stage = app.stages.iloc[cells["stage"]].set_axis(cells.index)
    per_executor = slots_in(run["cores"], run["task_cores"] * stage["width"], stage["max_tasks"])
    # Executors may have come and gone, so they are counted from the slots that the stage had.
    executors = np.clip(
        np.rint(cells["slots"] / per_executor / stage["pool_share"]), 1, run["executors"]
    )
    load = Load.of(
        cells["tasks"] + cells["alongside"],
        cells["slots"],
        executors,
        run["executors_per_host"],
        run["executor_memory"],
    )
    pressure = np.asarray(cells["size"] - np.log(load.task_memory))
    return cells.assign(
        **load._asdict(),
        executors=executors,
        pressure=pressure - pressure[cells["stage"]],
        remote_bytes=load.remote_bytes(cells["shuffle_read"]),
        cold_seconds=cells["cold"] * run["cold_seconds"],
        cores=run["cores"],
    )


def _transfers(tasks: pd.DataFrame) -> dict[str, Any]:
    """Each cell's log seconds for shuffle data to arrive, and the least that its waits can show."""
    wait, work = tasks.groupby("cell")[["fetch", "work"]].mean().to_numpy().T
    least = MIN_TRANSFER * work
    transfer = np.maximum(transfer_behind(wait, work), least)
    return {
        "log_transfer": np.log(transfer),
        "min_log_transfer": np.log(least),
        "hidden_share": hidden_share(transfer, work),
    }


def _chosen(tasks: pd.DataFrame, cells: int) -> pd.DataFrame:
    """Evenly spaced ranks of each wave in a stage's extreme runs, and those tasks in every run."""
    limit = np.clip(MAX_IN_ALL // (2 * cells), MIN_IN_WAVE, MAX_IN_WAVE)
    ordered = tasks.drop_duplicates("cell").sort_values("slots", kind="stable")
    ends = ordered.groupby(["stage", "tasks"])["cell"].agg(["first", "last"]).to_numpy()
    ranked = tasks[tasks["cell"].isin(ends.ravel())].sort_values("work", kind="stable")
    waves = ranked.groupby(["cell", "first"])
    rank, step = waves.cumcount(), np.maximum(waves["key"].transform("size") / limit, 1)
    spaced = ranked[((rank // step + 0.5) * step).astype(int) == rank]
    return tasks.merge(spaced[["stage", "tasks", "key"]].drop_duplicates())


def _stages(
    first_cells: pd.DataFrame, tasks: pd.DataFrame, chosen: pd.DataFrame, brevity: float
) -> pd.DataFrame:
    """The fields of `Stages`, and the rough figures on which the priors are centred."""
    first_run = tasks[tasks["cell"] == tasks["stage"]]
    work, stage = first_run["work"], first_run["stage"]
    first, later = (
        work.where(first_run["first"] == f).groupby(stage).median() for f in (True, False)
    )
    mostly_first = chosen.groupby("stage")["first"].mean() > MOSTLY
    main = chosen[chosen["first"] == mostly_first.to_numpy()[chosen["stage"]]]
    unrepeated = chosen[chosen["previous"] < 0].groupby("stage")["first"]
    # The length of the task in which a typical second of the stage is spent.
    length = (work**2).groupby(stage).sum() / work.groupby(stage).sum()
    factor = short_task_factor(length, brevity)
    unexplained = 1 - first_cells["measured"] * length / (length + SHORT_TASK)

    parts = first_cells[["read", "compute", "gc", "write"]]
    running = parts.sum(axis="columns") + MIN_SECONDS
    return pd.DataFrame(
        {
            "first_count": unrepeated.sum(),
            "later_count": unrepeated.size() - unrepeated.sum(),
            "typical": first.where(mostly_first, later.fillna(first)).fillna(later),
            # The seconds of a task without its warm-up.
            "usual": later.fillna((first - first_cells["cold_seconds"]).clip(lower=first / 4)),
            "length": length,
            "short_task_factor": factor,
            "slowdown_exposure": factor * unexplained,
            "mostly_first": mostly_first,
            "size": main.groupby("stage")["size"].median(),
            "remote": tasks.groupby("stage")["remote"].mean(),
            "overhead_share": first_cells["overhead"] / (first_cells["overhead"] + running),
            **{f"{part}_share": parts[part] / running for part in ("read", "compute", "gc")},
            "first_busy": first_cells["busy"],
            "first_host_load": first_cells["host_load"],
        }
    )
