"""One Spark application, from the event logs of one or more of its runs.

The first log gives the stage graph. The stages of the other logs are matched to it, and all are
gathered into the five tables of an `Application`, which is all that the model and forecasts read.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import InputError, counted, first_few
from forerun.data.files import Location, name_of
from forerun.data.spark.archives import entries_of, holds_events
from forerun.data.spark.events import SeveralApplicationsError
from forerun.data.spark.log import read_log
from forerun.data.spark.matching import cut_short, match_stages, was_replanned
from forerun.data.spark.metrics import BYTES, PARTS
from forerun.data.spark.run import MAX_TASKS, SparkRun, as_run

type Logs = Location | Iterable[Location]

MAX_LOGS, MAX_CELLS = 32, 6_000
SAME_INPUT = 0.02  # inputs that differ by less than this share count as equal
MIN_VOLUME = 0.05  # of a stage's mean: an empty partition still takes time
CELL_COLUMNS = (
    *("run", "stage", "tasks", "slots", "alongside", "delay", "wait", "failures", "lost"),
    *("input", "volume", "measured", "host_load", "cold", "spilled", *PARTS, *BYTES),
)


@dataclass(frozen=True)
class Application:
    """The first log gives the stage graph, and its input is the `input_scale` of 1.

    runs: a row for each log, with its cluster, when it `started`, its `seconds`, the `busy` ones in
        which tasks ran, and the `tail` after the last task. `cores` is the executors' mean.
        `defect` says why it is not a whole run, or is "".
    stages: each one's `id` and `name` in the first log, in order of priority. `width` is its task's
        cores over the run's `task_cores`, and `pool_share` the share of the executors' slots that
        is open to it. `partitioned` says whether `shuffle_partitions` gives its
        number of tasks, and `coalesced` whether adaptive execution then lowered that number.
    edges: a row for each `stage` that waits for another, which is `before` it, and `reads` it.
    cells: a row for each `stage` in each `run`, with the driver's `delay` before it, the `wait` of
        its idle slots, and the tasks of the stages that ran `alongside` it. `size` is the log of
        its average task's data, over that in the first run. The `PARTS`, the `BYTES` and
        `host_load` are means over its tasks. `spilled` and `measured` are shares of them, and
        `cold` is a share of its first wave.
    tasks: a row for each task of each `cell`. `size` is the log of its data over that average.
    """

    name: str
    runs: pd.DataFrame
    stages: pd.DataFrame
    edges: pd.DataFrame
    cells: pd.DataFrame
    tasks: pd.DataFrame
    notes: tuple[str, ...] = ()


def read_application(logs: Logs, *, allow_mismatch: bool = False) -> Application:
    """Read a log, a folder of runs, or a list of those."""
    single = isinstance(logs, str | os.PathLike | pd.DataFrame) or not isinstance(logs, Iterable)
    paths: list[Location] = [logs] if single else list(logs)  # type: ignore[list-item, arg-type]
    if not 1 <= len(paths) <= MAX_LOGS:
        raise InputError(f"logs: found {len(paths)}, expected from 1 to {MAX_LOGS} event logs.")
    runs, notes = list[SparkRun](), list[str]()
    for path in paths:
        for run in _read_runs(path, notes):
            if copies := [r.log.name for r in runs if r.stages.equals(run.stages)]:
                notes.append(f"{run.log.name} is the same run as {copies[0]}, and counts once.")
            else:
                runs.append(run)
        if excess := _excess(runs):
            raise InputError(f"Together the logs have over {excess}, the limit. Give fewer.")
    return as_application(runs, allow_mismatch=allow_mismatch, notes=notes)


def as_application(
    runs: Sequence[SparkRun], *, allow_mismatch: bool = False, notes: Sequence[str] = ()
) -> Application:
    """Gather runs whose stage graphs match. With `allow_mismatch`, they need not."""
    lead, why = _lead(runs, allow_mismatch)
    notes = [*notes, f"{why}, so {runs[lead].log.name} counts as the first."] if why else [*notes]
    runs = [runs[lead], *runs[:lead], *runs[lead + 1 :]]
    positions = [match_stages(runs[0], run, allow_mismatch=allow_mismatch) for run in runs]
    for run, position in zip(runs[1:], positions[1:], strict=True):
        position[~run.stages["whole"]] = -1
        if (position < 0).all():
            notes.append(f"Left out {run.log.name}: it shares no whole stage with the first log.")
    runs = [run for run, position in zip(runs, positions, strict=True) if (position >= 0).any()]
    positions = [position for position in positions if (position >= 0).any()]
    for run, position in zip(runs, positions, strict=True):
        notes += [f"{run.log.name}: {note}" for note in (*run.log.notes, *_notes(run, position))]

    runs_table, before = _runs_table(runs, positions), _agreed_order(runs, positions)
    cells, tasks = _cells(runs, positions, before)
    return Application(
        name=runs[0].log.application,
        runs=runs_table,
        stages=_stages_table(runs[0]),
        edges=_edges(runs[0], before),
        cells=cells.assign(size=_cell_sizes(runs_table, cells)),
        tasks=tasks.assign(size=_task_sizes(cells, tasks)).drop(columns="volume"),
        notes=tuple(notes),
    )


def busy_seconds(start: Floats, finish: Floats) -> Floats:
    """The time in which at least one of these spans, along the last axis, is under way."""
    start, finish = np.sort(start), np.sort(finish)
    idle = np.maximum(start[..., 1:] - finish[..., :-1], 0).sum(axis=-1)
    return np.asarray(finish[..., -1] - start[..., 0] - idle)


def _read_runs(path: Location, notes: list[str]) -> list[SparkRun]:
    """The run in a log, or the latest runs in a folder of logs, with the latest first."""
    try:
        return [as_run(read_log(path))]
    except SeveralApplicationsError:
        if not (entries := entries_of(path)):
            raise
    runs, too_old, other_files = list[SparkRun](), 0, []
    for entry in entries:
        if not holds_events(entry):
            other_files.append(Path(entry).name)
            continue
        try:
            runs += _read_runs(entry, notes)
        except InputError as error:
            notes.append(f"Skipped a log. {error}")
        runs.sort(key=lambda run: -run.log.started)
        while _excess(runs):
            runs.pop()
            too_old += 1
    if not runs:
        raise InputError(f"{name_of(path)} has no log that can be fitted. {' '.join(notes[:1])}")
    for run in cut_short(runs):
        runs.remove(run)
        notes.append(f"Skipped {run.log.name}: it ended before stages that most runs have.")
    if other_files:
        notes.append(
            f"Skipped {counted(len(other_files), 'other file')}: {first_few(other_files)}."
        )
    if too_old:
        notes.append(
            f"{name_of(path)}: Fitted the latest {len(runs)} of {len(runs) + too_old:,} runs."
        )
    return runs


def _excess(runs: Sequence[SparkRun]) -> str:
    """The limit that these runs pass together, or ""."""
    for noun, count, limit in [
        ("runs", len(runs), MAX_LOGS),
        ("tasks", sum(len(run.tasks) for run in runs), MAX_TASKS),
        ("stages", sum(len(run.stages) for run in runs), MAX_CELLS),
    ]:
        if count > limit:
            return f"{limit:,} {noun}"
    return ""


def _lead(runs: Sequence[SparkRun], allow_mismatch: bool) -> tuple[int, str]:
    """Which run gives the stage graph, and why, unless it is simply the first."""
    most = max(len(run.stages) for run in runs)
    complete = [
        number
        for number, run in enumerate(runs)
        if not run.is_broken and (run.log.ended or len(run.stages) == most)
    ]
    if not complete:
        longest = int(np.argmax([len(run.stages) for run in runs]))
        return longest, "No log is of a whole run" if longest else ""
    latest = max(complete, key=lambda number: runs[number].log.started)
    if not allow_mismatch and any(was_replanned(runs[latest], runs[n]) for n in complete):
        return latest, "The query plans differ, and forecasts follow the latest"
    if complete[0] == 0:
        return 0, ""
    return complete[
        0
    ], f"{runs[0].log.name} {'failed' if runs[0].log.failed else 'is cut off or lacks tasks'}"


def _notes(run: SparkRun, position: Ints) -> list[str]:
    notes = []
    if unmatched := int((position < 0).sum()):
        notes.append(f"Left out {counted(unmatched, 'stage')} not whole, or not in the first log.")
    if (failed := int(run.log.jobs["failed"].sum())) and not run.log.failed:
        notes.append(
            f"{counted(failed, 'job')} failed and the application carried on. Forecasts take it "
            "that this happens in every run."
        )
    if not run.is_fixed:
        notes.append(
            "Executors came and went. Forecasts are for a cluster that keeps its size, "
            "unless `min_executors` is given."
        )
    if (cores := run.executors["cores"]).nunique() > 1:
        notes.append(
            f"Executors had from {cores.min()} to {cores.max()} cores. Forecasts take their mean, "
            f"{cores.mean():.3g}, unless `cores` is given."
        )
    return notes


def _defect(run: SparkRun) -> str:
    """Why a log is not that of a whole run, as the end of a sentence about it, or ""."""
    partial = run.stages[~run.stages["whole"]]
    done, declared = (partial["tasks"] - partial["imputed"]).sum(), partial["tasks"].sum()
    within = ""
    if done < declared:
        within = f" after {done:,} of the {declared:,} tasks of stage {partial['id'].iloc[0]:.0f}"
    if run.log.failed:
        return f"is of a run that failed{within}, and any later stages are not forecast"
    if not run.log.ended:
        return f"is cut off{within} and has no end, so any later stages are not forecast"
    dropped, declared = run.dropped_tasks
    lacks = f"lacks {dropped:,} of the {declared:,} tasks that its stages declared"
    as_driver = "whose time counts as the driver's on any cluster"
    if run.log.lost_jobs:
        return f"lacks every event of {counted(run.log.lost_jobs, 'job')}, {as_driver}"
    if dropped > run.stages["imputed"].sum():
        return f"{lacks}. They include whole stages, {as_driver}"
    return f"{lacks}, and they are taken to be like the others of their stages" if dropped else ""


def _runs_table(runs: Sequence[SparkRun], positions: Sequence[Ints]) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "name": run.log.name,
            "defect": _defect(run),
            "started": run.log.started,
            "executors": max(1, run.log.peak_executors),
            "mean_executors": _mean_executors(run),
            "local": list(run.executors.index) == ["driver"],
            "executors_per_host": _executors_per_host(run),
            "cores": max(1.0, run.executors["cores"].mean()),
            "task_cores": run.stages["task_cores"].min(),
            "executor_memory": run.log.sizing.executor_memory,
            "shuffle_partitions": _shuffle_partitions(run),
            "input_scale": _input_scale(runs[0], run, position),
            "seconds": run.seconds,
            "busy": float(busy_seconds(*run.stages[["start", "finish"]].to_numpy().T)),
            "tail": max(0, run.seconds - run.stages["redone"].max()),
            "fixed": run.is_fixed,
            "whole": len(position) == len(runs[0].stages)
            and (position >= 0).all()
            and run.stages["whole"].all(),
            "ended": run.log.ended and not run.log.failed,
        }
        for run, position in zip(runs, positions, strict=True)
    )
    # A log that stopped early takes the others' time after the last task.
    if table["ended"].any():
        table["tail"] = table["tail"].where(table["ended"], table["tail"][table["ended"]].mean())
    return table


def _mean_executors(run: SparkRun) -> float:
    """How many executors there were on average, from the first one's arrival to the end."""
    added, removed = run.executors[["added", "removed"]].to_numpy(float).clip(max=run.seconds).T
    span = run.seconds - added.min()
    return float((removed - added).clip(min=0).sum() / span) if span > 0 else 1.0


def _executors_per_host(run: SparkRun) -> int:
    """How many executors the average one shared its host with, itself included."""
    added, removed = (run.executors[column].to_numpy() for column in ("added", "removed"))
    middle = run.stages[["start", "finish"]].to_numpy()[run.stages["work"].argmax()].mean()
    counts = run.executors["host"][(added <= middle) & (middle <= removed)].value_counts()
    return round((counts**2).sum() / counts.sum()) if len(counts) else 1


def _shuffle_partitions(run: SparkRun) -> int:
    """The value of whichever property gave the most shuffles their number of tasks."""
    counts, sizing = run.stages["tasks"][_shuffles(run)], run.log.sizing
    candidates = list(sizing.sql_partitions)
    if sizing.parallelism and not run.stages["coalesced"].any():  # only SQL coalesces
        candidates.append(sizing.parallelism)
    return max(candidates, key=lambda partitions: (counts == partitions).sum())


def _shuffles(run: SparkRun) -> Bools:
    """Whether each stage reads a shuffle."""
    return np.asarray((run.stages["shuffle_read"] > 0) | run.source.any(axis=0))


def _stages_table(first: SparkRun) -> pd.DataFrame:
    stages, partitions = first.stages, _shuffle_partitions(first)
    coalesced = stages["coalesced"] & (stages["tasks"] < partitions)
    table = stages[["id", "name", "min_cores", "max_tasks", "pool_share", "barrier"]].astype(
        {"id": int}
    )
    return table.assign(
        width=stages["task_cores"] / stages["task_cores"].min(),
        partitioned=_shuffles(first) & ((stages["tasks"] == partitions) | coalesced),
        coalesced=coalesced,
    )


def _edges(first: SparkRun, before: Bools) -> pd.DataFrame:
    """Where the log does not say whose shuffle a stage reads, it reads those just before it."""
    direct = before & ~_through_others(before)
    unknown = _shuffles(first) & ~first.source.any(axis=0)
    earlier, later = np.nonzero(direct | first.source)
    reads = first.source[earlier, later] | unknown[later]
    return pd.DataFrame({"before": earlier, "stage": later, "reads": reads})


def _input_scale(first: SparkRun, run: SparkRun, position: Ints) -> float:
    ours = first.stages["input"].to_numpy()[position[position >= 0]].sum()
    theirs = run.stages["input"].to_numpy()[position >= 0].sum()
    scale = max(round(theirs / ours, 3), 0.001) if ours and theirs else 1.0
    return float(scale) if abs(scale - 1) > SAME_INPUT else 1.0


def _agreed_order(runs: Sequence[SparkRun], positions: Sequence[Ints]) -> Bools:
    """A job that ended before another began only by chance will not have done so in every run."""
    before = runs[0].before.copy()
    for run, position in zip(runs[1:], positions[1:], strict=True):
        found = position >= 0
        before[np.ix_(position[found], position[found])] &= run.before[np.ix_(found, found)]
    return before | runs[0].source


def _through_others(before: Bools) -> Bools:
    """The pairs that are ordered through a third stage, and so need no edge."""
    steps = before.astype(np.float32)
    return np.asarray(steps @ steps > 0)


def _cells(
    runs: Sequence[SparkRun], positions: Sequence[Ints], before: Bools
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tables of `Application.cells` and `Application.tasks`, before their `size`."""
    cells, tasks, count = [], [], 0
    for number, (run, position) in enumerate(zip(runs, positions, strict=True)):
        matched = run.stages.assign(run=number, stage=position, alongside=_alongside(run))
        matched = matched[position >= 0].sort_values("stage")
        # In this run it also waited for any stage that the first lacks.
        waits = run.before[:, matched.index] & (position < 0)[:, None]
        stages = matched["stage"].to_numpy()
        waits[matched.index] = before[stages][:, stages]
        finish, redone = (run.stages[end].to_numpy()[:, None] for end in ("finish", "redone"))
        ready = (waits * np.where(redone <= matched["due"].to_numpy(), redone, finish)).max(axis=0)
        cells.append(matched.assign(delay=(matched["due"] - ready).clip(lower=0)))
        cell = matched.index.get_indexer(pd.Index(run.tasks["stage"]))
        tasks.append(run.tasks.drop(columns="stage").assign(cell=count + cell)[cell >= 0])
        count += len(matched)
    return (
        pd.concat(cells, ignore_index=True)[list(CELL_COLUMNS)],
        pd.concat(tasks).sort_values("cell", kind="stable", ignore_index=True),
    )


def _alongside(run: SparkRun) -> Floats:
    """For each stage, the tasks of the others that were submitted and unfinished while it was."""
    submitted, finish, tasks = run.stages[["submitted", "finish", "tasks"]].to_numpy(float).T
    overlap = (submitted[:, None] < finish) & (submitted < finish[:, None])
    np.fill_diagonal(overlap, False)
    return np.asarray(overlap @ tasks)


def _cell_sizes(runs: pd.DataFrame, cells: pd.DataFrame) -> Floats:
    """A stage whose tasks report no data is taken to grow with the application's input."""
    measured = (cells["volume"] > 0).groupby(cells["stage"]).transform("all")
    total = np.where(measured, cells["volume"], runs["input_scale"].to_numpy()[cells["run"]])
    log_per_task = np.log(total / cells["tasks"].to_numpy())
    return np.asarray(log_per_task - log_per_task[cells["stage"]])


def _task_sizes(cells: pd.DataFrame, tasks: pd.DataFrame) -> Floats:
    mean = (cells["volume"] / cells["tasks"]).to_numpy()[tasks["cell"]]
    relative = np.divide(tasks["volume"].to_numpy(), mean, out=np.ones(len(mean)), where=mean > 0)
    return np.asarray(np.log((relative + MIN_VOLUME) / (1 + MIN_VOLUME)))
