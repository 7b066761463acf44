"""One application, from the logs of one or more of its runs."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import InputError, counted
from forerun.data.files import Location
from forerun.data.spark.logs.log import read_log
from forerun.data.spark.matching import match
from forerun.data.spark.run import MAX_TASKS, Run, as_run

type Logs = Location | Iterable[Location]

MAX_LOGS, MAX_CELLS = 32, 6_000
SAME_INPUT = 0.02
SMALLEST_VOLUME = 0.05  # of a stage's mean: an empty partition still takes time


@dataclass(frozen=True)
class Application:
    """The first log gives the stage graph, and its input is the `input_scale` of 1.

    runs: a row for each log, with its cluster, its `seconds`, the `busy` ones in which tasks ran,
        and the `tail` after the last task.
    stages: each one's `id` and `name` in the first log, in order of priority.
    edges: pairs of stages, of which the second waits for the `before`.
    cells: a row for each `stage` in each `run`, with the driver's `delay` before it and its own
        `wait`. `size` is the log of its average task's data, over that in the first run.
    tasks: a row for each task of each `cell`. `size` is the log of its data over that average.
    """

    runs: pd.DataFrame
    stages: pd.DataFrame
    edges: pd.DataFrame
    cells: pd.DataFrame
    tasks: pd.DataFrame
    notes: tuple[str, ...] = ()


def read_application(logs: Logs, *, allow_mismatch: bool = False) -> Application:
    single = isinstance(logs, str | os.PathLike | pd.DataFrame) or not isinstance(logs, Iterable)
    paths: list[Location] = [logs] if single else list(logs)  # type: ignore[list-item, arg-type]
    if not 1 <= len(paths) <= MAX_LOGS:
        raise InputError(f"logs: found {len(paths)}, expected from 1 to {MAX_LOGS} event logs.")
    runs, notes = list[Run](), []
    for path in paths:
        run = as_run(read_log(path))
        if twins := [r.log.name for r in runs if r.stages.equals(run.stages)]:
            notes.append(f"{path} is the same run as {twins[0]}, and counts once.")
            continue
        runs.append(run)
        _check_size(runs)
    # A log that was cut off within a stage cannot give the graph, if another can.
    if lead := next((n for n, run in enumerate(runs) if run.stages["whole"].all()), 0):
        notes.append(
            f"{runs[0].log.name} is cut off, so {runs[lead].log.name} counts as the first."
        )
        runs.insert(0, runs.pop(lead))
    places = [match(runs[0], run, allow_mismatch=allow_mismatch) for run in runs]
    for run, place in zip(runs[1:], places[1:], strict=True):
        place[~run.stages["whole"]] = -1
    for run, place in zip(runs, places, strict=True):
        notes += [f"{run.log.name}: {note}" for note in (*run.log.notes, *_notes(run, place))]

    summary, before = _summary(runs, places), _agreed_order(runs, places)
    cells, tasks = _cells(runs, places, before)
    earlier, later = np.nonzero(before & ~_through_others(before))
    return Application(
        runs=summary,
        stages=runs[0].stages[["id", "name"]].astype({"id": int}),
        edges=pd.DataFrame({"before": earlier, "stage": later}),
        cells=cells.assign(size=_cell_sizes(summary, cells)),
        tasks=tasks.assign(size=_task_sizes(cells, tasks)).drop(columns="volume"),
        notes=tuple(notes),
    )


def _check_size(runs: Sequence[Run]) -> None:
    for noun, limit in [("tasks", MAX_TASKS), ("stages", MAX_CELLS)]:
        if sum(len(getattr(run, noun)) for run in runs) > limit:
            raise InputError(
                f"Together the logs have over {limit:,} {noun}, the limit. Give fewer."
            )


def _notes(run: Run, place: Ints) -> list[str]:
    if (place < 0).all():
        raise InputError(f"{run.log.name} has no whole stage in common with the first log.")
    notes = [
        f"Left out {counted(int((place < 0).sum()), 'stage')} cut off or not in the first log."
    ]
    return notes * bool((place < 0).any()) + [
        "Executors came and went. Forecasts are for a cluster that keeps its size."
    ] * (not run.is_fixed)


def busy_seconds(start: Floats, finish: Floats) -> Floats:
    """The time in which at least one of these spans, along the last axis, is under way."""
    start, finish = np.sort(start), np.sort(finish)
    idle = np.maximum(start[..., 1:] - finish[..., :-1], 0).sum(axis=-1)
    return np.asarray(finish[..., -1] - start[..., 0] - idle)


def _summary(runs: Sequence[Run], places: Sequence[Ints]) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "name": run.log.name,
            "executors": max(1, run.log.most_executors),
            "cores": max(1, run.log.commonest("cores")),
            "task_cores": float(run.log.executors["task_cores"].iloc[0]),
            "input_scale": _input_scale(runs[0], run, place),
            "seconds": run.seconds,
            "busy": float(busy_seconds(*run.stages[["start", "finish"]].to_numpy().T)),
            "tail": max(0, run.seconds - run.stages["redone"].max()),
            "fixed": run.is_fixed,
            "whole": len(place) == len(runs[0].stages) and (place >= 0).all(),
            "ended": run.log.ended,
        }
        for run, place in zip(runs, places, strict=True)
    )
    # A log without an end takes the others' time after the last task.
    usual = table["tail"][table["ended"]].mean() if table["ended"].any() else 0.0
    return table.assign(tail=table["tail"].where(table["ended"], usual))


def _input_scale(first: Run, run: Run, place: Ints) -> float:
    ours = first.stages["input"].to_numpy()[place[place >= 0]].sum()
    theirs = run.stages["input"].to_numpy()[place >= 0].sum()
    scale = max(round(theirs / ours, 3), 0.001) if ours and theirs else 1.0
    return float(scale) if abs(scale - 1) > SAME_INPUT else 1.0


def _agreed_order(runs: Sequence[Run], places: Sequence[Ints]) -> Bools:
    """A job that ended before another began only by chance will not have done so in every run."""
    before = runs[0].before.copy()
    for run, place in zip(runs[1:], places[1:], strict=True):
        found = place >= 0
        before[np.ix_(place[found], place[found])] &= run.before[np.ix_(found, found)]
    return before | runs[0].parent


def _through_others(before: Bools) -> Bools:
    steps = before.astype(np.float32)
    return np.asarray(steps @ steps > 0)


def _cells(
    runs: Sequence[Run], places: Sequence[Ints], before: Bools
) -> tuple[pd.DataFrame, pd.DataFrame]:
    cells, tasks, count = [], [], 0
    for number, (run, place) in enumerate(zip(runs, places, strict=True)):
        own = run.stages.assign(run=number, stage=place)[place >= 0].sort_values("stage")
        # In this run it also waited for any stage that the first lacks.
        waits = run.before[:, own.index] & (place < 0)[:, None]
        stages = own["stage"].to_numpy()
        waits[own.index] = before[stages][:, stages]
        finish, redone = (run.stages[end].to_numpy()[:, None] for end in ("finish", "redone"))
        ready = (waits * np.where(redone <= own["due"].to_numpy(), redone, finish)).max(axis=0)
        cells.append(own.assign(delay=(own["due"] - ready).clip(lower=0)))
        cell = own.index.get_indexer(pd.Index(run.tasks["stage"]))
        tasks.append(run.tasks.drop(columns="stage").assign(cell=count + cell)[cell >= 0])
        count += len(own)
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
    each = np.log(total / cells["tasks"].to_numpy())
    return np.asarray(each - each[cells["stage"]])


def _task_sizes(cells: pd.DataFrame, tasks: pd.DataFrame) -> Floats:
    mean = (cells["volume"] / cells["tasks"]).to_numpy()[tasks["cell"]]
    relative = np.divide(tasks["volume"].to_numpy(), mean, out=np.ones(len(mean)), where=mean > 0)
    return np.asarray(np.log((relative + SMALLEST_VOLUME) / (1 + SMALLEST_VOLUME)))
