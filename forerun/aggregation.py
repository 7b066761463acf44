"""From draws of task times, made by any model, to draws of the job's time."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from forerun.data.arguments import checks_arguments
from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, counted, first_few
from forerun.data.job_graph import JobGraph
from forerun.inference.simulate import Durations, Machines, simulate

TASK = "task"
PREDICTIVE_GROUPS = ("posterior_predictive", "predictions", "prior_predictive")


@checks_arguments
def aggregate(
    task_seconds: xr.DataArray | xr.Dataset | xr.DataTree,
    slots: int,
    *,
    stage: str | ArrayLike | None = None,
    after: Mapping[Any, Any] | None = None,
) -> xr.DataArray:
    """The seconds that a job takes, for each draw of the seconds that its tasks take.

    Whenever a slot is idle, it takes the next task of the first stage that is ready. Tasks keep
    their order along `task`, and stages are in the order of their first tasks.

    Args:
        task_seconds: a DataArray with a `task` dimension, such as a variable from
            `pm.sample_posterior_predictive`. A Dataset, or a tree with one predictive group, will
            do if just one of its variables has that dimension.
        slots: how many tasks can run at once.
        stage: a label for each task, or the name of a coordinate that holds them. Without it, all
            tasks are in one stage.
        after: the stage, or list of stages, that each stage waits for, as in
            `{"join": ["left", "right"]}`. A stage that is left out waits for none. Without
            `after`, the stages run one after another.

    Returns:
        A DataArray named `seconds`, with the other dimensions and their coordinates.

    Raises:
        InputError: if a time is missing, negative or infinite, or the stages cannot be run.
    """
    times = _task_variable(task_seconds).transpose(..., TASK)
    slot_count = min(_checked_slots(slots), times.sizes[TASK])
    graph, order = _job_graph(times, stage, after)
    seconds = _checked_seconds(times).reshape(-1, times.sizes[TASK])[:, order]
    end = simulate(graph, Machines.of_slots(slot_count), Durations(seconds)).end
    coords = times.drop_vars([name for name in times.coords if TASK in times[name].dims]).coords
    return xr.DataArray(end.reshape(times.shape[:-1]), coords, times.dims[:-1], name="seconds")


def _task_variable(given: object) -> xr.DataArray:
    if isinstance(given, xr.DataTree):
        groups = [name for name in PREDICTIVE_GROUPS if name in given.children]
        if given.children and len(groups) != 1:
            raise InputError(
                f"task_seconds: the tree has {counted(len(groups), 'predictive group')} among "
                f"{_listed(given.children)}. Give the variable that holds the task times, such as "
                'pm.sample_posterior_predictive(idata).posterior_predictive["seconds"].'
            )
        given = (given.children[groups[0]] if groups else given).to_dataset()
    if isinstance(given, xr.Dataset):
        names = [name for name in given.data_vars if TASK in given[name].dims]
        if len(names) != 1 and len(given.data_vars) != 1:
            raise InputError(
                f"task_seconds: {len(names)} of the variables {_listed(given.data_vars)} have a "
                "'task' dimension. Give the one that holds the task times."
            )
        given = given[(names or list(given.data_vars))[0]]
    if not isinstance(given, xr.DataArray):
        raise InputError(
            f"task_seconds: found {type(given).__name__}, expected an xarray DataArray with a "
            "'task' dimension. Name an array's axes as in "
            'xr.DataArray(values, dims=["draw", "task"]).'
        )
    if TASK not in given.dims:
        raise InputError(
            f"task_seconds has no 'task' dimension. Its dimensions are {_listed(given.dims)}. "
            'Give the variable dims="task" in the model, or use .rename({"old_name": "task"}).'
        )
    if not given.sizes[TASK]:
        raise InputError("task_seconds has no tasks: its 'task' dimension is empty.")
    return given


def _checked_slots(slots: object) -> int:
    number = (
        slots.item() if isinstance(slots, np.generic | xr.DataArray) and not slots.ndim else slots
    )
    if isinstance(number, bool) or not isinstance(number, int) or number < 1:
        raise InputError(f"slots: found {number!r}, expected a whole number of at least 1.")
    return number


def _checked_seconds(times: xr.DataArray) -> Floats:
    values = times.to_numpy()
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    if values.dtype.kind not in "fiu":
        raise InputError(f"task_seconds: found values of type {values.dtype}, expected numbers.")
    seconds = np.asarray(values, float)
    bad = ~np.isfinite(seconds) | (seconds < 0)
    if bad.any():
        first = np.unravel_index(bad.argmax(), bad.shape)
        place = ", ".join(
            f"{dim}={times[dim].to_numpy()[index]}"
            for dim, index in zip(times.dims, first, strict=True)
        )
        message = (
            f"task_seconds: found {seconds[first]:g} at {place}, expected a finite number of at "
            f"least 0. That fails for {bad.sum():,} of {counted(bad.size, 'value')}."
        )
        if seconds[first] < 0:
            message += (
                " Negative times come from a likelihood such as the Normal, or from log times. "
                "Use a positive likelihood such as the LogNormal, or exponentiate."
            )
        raise InputError(message)
    return seconds


def _job_graph(times: xr.DataArray, stage: object, after: object) -> tuple[JobGraph, Ints | slice]:
    """The graph, and the order that puts each stage's tasks together."""
    if stage is None:
        if after is not None:
            raise InputError("after: this needs `stage`, which says what stage each task is in.")
        return JobGraph.single_stage(times.sizes[TASK]), slice(None)
    labels = _stage_labels(times, stage)
    counts = Counter(labels)
    if after is None:
        after = {later: [earlier] for earlier, later in pairwise(counts)}
    if not isinstance(after, Mapping):
        raise InputError(
            f"after: found {type(after).__name__}, expected a dict of what each stage waits for, "
            'such as {"reduce": ["map"]}.'
        )
    waits = {later: _stage_list(earlier, counts) for later, earlier in after.items()}
    numbers = {label: number for number, label in enumerate(counts)}
    order = np.argsort([numbers[label] for label in labels], kind="stable")
    return JobGraph.from_names(counts, waits), order


def _stage_labels(times: xr.DataArray, stage: Any) -> list[Hashable]:
    if isinstance(stage, str):
        along_task = [name for name in times.coords if times[name].dims == (TASK,)]
        if stage not in along_task:
            raise InputError(
                f"stage: task_seconds has no coordinate {stage!r} along 'task'. It has "
                f"{_listed(along_task)}. Name one, or give a label for each task."
            )
        stage = times[stage]
    labels = np.asarray(stage, object)
    if labels.shape != (times.sizes[TASK],):
        found = f"shape {labels.shape}" if labels.ndim else type(stage).__name__
        raise InputError(
            f"stage: found {found}, expected one label for each of "
            f"{counted(times.sizes[TASK], 'task')}."
        )
    _check_same_order(times, stage)
    for position, label in enumerate(labels):
        if not isinstance(label, Hashable) or pd.isna([label]).all():
            raise InputError(
                f"stage: found {label!r} at position {position}, expected a name or a number."
            )
    return list(labels)


def _check_same_order(times: xr.DataArray, stage: object) -> None:
    """Labels go by position, so an index that says otherwise would be silently misread."""
    tasks, index = times.indexes.get(TASK), None
    if isinstance(stage, xr.DataArray):
        index = stage.indexes.get(TASK)
    elif isinstance(stage, pd.Series):
        index = stage.index
    if tasks is None or index is None or index.equals(tasks):
        return
    if index.isin(tasks).all():
        raise InputError(
            "stage: its index has the tasks in another order than task_seconds. Reorder it, or "
            "give its .values to match them by position."
        )


def _stage_list(given: Any, stages: Mapping[Hashable, int]) -> list[Hashable]:
    """One stage or several, as a list."""
    is_label = isinstance(given, Hashable) and given in stages
    if is_label or isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    names = given.tolist() if isinstance(given, np.ndarray) else list(given)
    if not all(isinstance(name, Hashable) for name in names):
        raise InputError(f"after: found {given!r}, expected a stage or a list of stages.")
    return list(names)


def _listed(names: Iterable[Hashable]) -> str:
    return first_few([repr(name) for name in names], 10) or "none"
