"""One Spark application, from the event logs of one or more of its runs.

The first log gives the stage graph. The stages of the other logs are matched to it, and all are
gathered into the five tables of an `Application`, which is all that the model and forecasts read.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import InputError, counted, quoted
from forerun.data.files import Location
from forerun.data.spark.log import read_log, slots_in
from forerun.data.spark.run import MAX_TASKS, SparkRun, as_run

type Logs = Location | Iterable[Location]

MAX_LOGS, MAX_CELLS = 32, 6_000
SAME_INPUT = 0.02  # inputs that differ by less than this share count as equal
MIN_VOLUME = 0.05  # of a stage's mean: an empty partition still takes time

_CHANGEABLE = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9]+")  # run IDs and line numbers


@dataclass(frozen=True)
class Application:
    """The first log gives the stage graph, and its input is the `input_scale` of 1.

    runs: a row for each log, with its cluster, its `seconds`, the `busy` ones in which tasks ran,
        and the `tail` after the last task.
    stages: each one's `id` and `name` in the first log, in order of priority.
    edges: a row for each `stage` that waits for another, which is `before` it.
    cells: a row for each `stage` in each `run`, with the driver's `delay` before it and the
        `wait` of its idle slots. `size` is the log of its average task's data, over that in the
        first run.
    tasks: a row for each task of each `cell`. `size` is the log of its data over that average.
    """

    runs: pd.DataFrame
    stages: pd.DataFrame
    edges: pd.DataFrame
    cells: pd.DataFrame
    tasks: pd.DataFrame
    notes: tuple[str, ...] = ()


def read_application(logs: Logs, *, allow_mismatch: bool = False) -> Application:
    """Read a log or a list of them. Their stage graphs must match, unless `allow_mismatch`."""
    single = isinstance(logs, str | os.PathLike | pd.DataFrame) or not isinstance(logs, Iterable)
    paths: list[Location] = [logs] if single else list(logs)  # type: ignore[list-item, arg-type]
    if not 1 <= len(paths) <= MAX_LOGS:
        raise InputError(f"logs: found {len(paths)}, expected from 1 to {MAX_LOGS} event logs.")
    runs, notes = list[SparkRun](), []
    for path in paths:
        run = as_run(read_log(path))
        if copies := [r.log.name for r in runs if r.stages.equals(run.stages)]:
            notes.append(f"{path} is the same run as {copies[0]}, and counts once.")
            continue
        runs.append(run)
        _check_size(runs)
    # A log that was cut off within a stage cannot give the graph, if another can.
    if lead := next((n for n, run in enumerate(runs) if run.stages["whole"].all()), 0):
        notes.append(
            f"{runs[0].log.name} is cut off, so {runs[lead].log.name} counts as the first."
        )
        runs.insert(0, runs.pop(lead))
    positions = [_match(runs[0], run, allow_mismatch=allow_mismatch) for run in runs]
    for run, position in zip(runs[1:], positions[1:], strict=True):
        position[~run.stages["whole"]] = -1
    for run, position in zip(runs, positions, strict=True):
        notes += [f"{run.log.name}: {note}" for note in (*run.log.notes, *_notes(run, position))]

    runs_table, before = _runs_table(runs, positions), _agreed_order(runs, positions)
    cells, tasks = _cells(runs, positions, before)
    earlier, later = np.nonzero(before & ~_through_others(before))
    return Application(
        runs=runs_table,
        stages=runs[0].stages[["id", "name"]].astype({"id": int}),
        edges=pd.DataFrame({"before": earlier, "stage": later}),
        cells=cells.assign(size=_cell_sizes(runs_table, cells)),
        tasks=tasks.assign(size=_task_sizes(cells, tasks)).drop(columns="volume"),
        notes=tuple(notes),
    )


def busy_seconds(start: Floats, finish: Floats) -> Floats:
    """The time in which at least one of these spans, along the last axis, is under way."""
    start, finish = np.sort(start), np.sort(finish)
    idle = np.maximum(start[..., 1:] - finish[..., :-1], 0).sum(axis=-1)
    return np.asarray(finish[..., -1] - start[..., 0] - idle)


def slots_of(clusters: pd.DataFrame) -> Floats:
    """The slots of each row's `executors`, from their `cores` and the `task_cores`."""
    per_executor = slots_in(clusters["cores"], clusters["task_cores"])
    return np.asarray(clusters["executors"] * per_executor, float)


def _check_size(runs: Sequence[SparkRun]) -> None:
    for noun, limit in [("tasks", MAX_TASKS), ("stages", MAX_CELLS)]:
        if sum(len(getattr(run, noun)) for run in runs) > limit:
            raise InputError(
                f"Together the logs have over {limit:,} {noun}, the limit. Give fewer."
            )


def _notes(run: SparkRun, position: Ints) -> list[str]:
    unmatched = int((position < 0).sum())
    if unmatched == len(position):
        raise InputError(f"{run.log.name} has no whole stage in common with the first log.")
    notes = []
    if unmatched:
        notes.append(f"Left out {counted(unmatched, 'stage')} cut off or not in the first log.")
    if not run.is_fixed:
        notes.append("Executors came and went. Forecasts are for a cluster that keeps its size.")
    return notes


def _runs_table(runs: Sequence[SparkRun], positions: Sequence[Ints]) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "name": run.log.name,
            "executors": max(1, run.log.peak_executors),
            "cores": max(1, run.log.commonest("cores")),
            "task_cores": float(run.log.executors["task_cores"].iloc[0]),
            "input_scale": _input_scale(runs[0], run, position),
            "seconds": run.seconds,
            "busy": float(busy_seconds(*run.stages[["start", "finish"]].to_numpy().T)),
            "tail": max(0, run.seconds - run.stages["redone"].max()),
            "fixed": run.is_fixed,
            "whole": len(position) == len(runs[0].stages) and (position >= 0).all(),
            "ended": run.log.ended,
        }
        for run, position in zip(runs, positions, strict=True)
    )
    # A log without an end takes the others' time after the last task.
    mean_tail = table["tail"][table["ended"]].mean() if table["ended"].any() else 0.0
    return table.assign(tail=table["tail"].where(table["ended"], mean_tail))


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
    return before | runs[0].parent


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
        matched = run.stages.assign(run=number, stage=position)[position >= 0].sort_values("stage")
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
    kept = [
        "run",
        "stage",
        "tasks",
        "slots",
        "delay",
        "wait",
        "failures",
        "lost",
        "input",
        "volume",
    ]
    return (
        pd.concat(cells, ignore_index=True)[kept],
        pd.concat(tasks).sort_values("cell", kind="stable", ignore_index=True),
    )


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


def _match(first: SparkRun, other: SparkRun, *, allow_mismatch: bool) -> Ints:
    """The position in `first` of each stage of `other`, or -1."""
    positions, count = _pair_stages(first, other, by_name=True), len(first.stages)
    # PySpark's threads can take each other's call sites, so if most names agree, match by shape.
    if count == len(positions) > (positions >= 0).sum() > count / 2:
        by_shape = _pair_stages(first, other, by_name=False)
        positions = by_shape if (by_shape >= 0).all() else positions
    if not allow_mismatch and not count == len(positions) == (positions >= 0).sum():
        raise _mismatch(first, other, positions)
    return positions


def _pair_stages(first: SparkRun, other: SparkRun, *, by_name: bool) -> Ints:
    """Pair up the stages of each kind in order.

    Jobs that overlap may have been submitted in any order, so their stages pair up by size if that
    fits better.
    """
    positions, kinds = np.full(len(other.stages), -1), _kinds(first, by_name)
    our_size, their_size = (np.log(run.stages["tasks"].to_numpy()) for run in (first, other))
    our_overlap, their_overlap = _overlapping(first), _overlapping(other)
    for kind, found in _kinds(other, by_name).items():
        pairs = list(zip(kinds[kind], found, strict=False))
        ours, theirs = np.array(pairs, int).reshape(-1, 2).T
        concurrent = our_overlap[ours] | their_overlap[theirs]
        a, b = ours[concurrent], theirs[concurrent]
        x, y = a[our_size[a].argsort(kind="stable")], b[their_size[b].argsort(kind="stable")]
        positions[theirs] = ours
        if abs(our_size[x] - their_size[y]).sum() < abs(our_size[a] - their_size[b]).sum() - 1e-9:
            positions[y] = x
    return positions


def _kinds(run: SparkRun, by_name: bool) -> defaultdict[tuple[object, ...], list[int]]:
    """The stages with the same name, number of parents and depth."""
    kinds, depth = defaultdict(list), np.zeros(len(run.stages), int)
    for position, (name, parents) in enumerate(zip(run.stages["name"], run.parent.T, strict=True)):
        depth[position] = depth[parents].max(initial=0) + 1
        words = " ".join(word.rpartition("/")[2] for word in name.split())
        kind: tuple[object, ...] = (
            _CHANGEABLE.sub("", words) if by_name else "",
            parents.sum(),
            depth[position],
        )
        kinds[kind].append(position)
    return kinds


def _overlapping(run: SparkRun) -> Bools:
    """Whether each stage's job ran beside another."""
    start, end = run.stages[["job_submitted", "job_completed"]].to_numpy().T
    beside = (start[:, None] < end) & (start < end[:, None]) & (end[:, None] != end)
    return np.asarray(beside.any(axis=1))


def _mismatch(first: SparkRun, other: SparkRun, positions: Ints) -> InputError:
    lacking = np.setdiff1d(first.stages.index, positions)
    run, position = (first, lacking[0]) if len(lacking) else (other, positions.argmin())
    unmatched = run.stages.iloc[position]
    return InputError(
        f"The stage graphs of {first.log.name} ({counted(len(first.stages), 'stage')}) and "
        f"{other.log.name} ({len(positions):,}) do not match: stage {unmatched['id']:.0f} of "
        f"{run.log.name}, {quoted(unmatched['name'])}, has no counterpart. Give logs of one "
        "application, or use --allow-mismatch to keep the first log's graph."
    )
