"""From a TOML file to a `Workflow`."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from forerun.data.errors import InputError
from forerun.data.files import Location
from forerun.data.tables import column_key
from forerun.data.workflows import values
from forerun.data.workflows.document import read_document
from forerun.data.workflows.order import in_order
from forerun.data.workflows.workflow import Repeats, Step, Workflow, within

type Readers = Mapping[str, Callable[[Any], Any]]

MAX_STEPS = 50

_STEP_KEYS: Readers = {
    "fit": values.path,
    "after": values.names,
    "settings": values.settings,
    "among": values.path,
    "repeat": values.repeats,
    "memory": values.memory,
    "sum_stage": values.flag,
}


def read_workflow(file: Location) -> Workflow:
    if not isinstance(file, str | os.PathLike):
        raise InputError(f"file: found {type(file).__name__}, expected the path of a TOML file.")
    name = os.fspath(file)
    readers: Readers = {
        "steps": _step_tables,
        "settings": values.settings,
        "cluster": values.names,
        "switch": values.switch,
    }
    read = _read_keys(read_document(name), readers, name)
    if not read.get("steps"):
        raise InputError(f"{name}: found no steps. Start each with a line such as [steps.first].")
    steps = {step: _step(name, step, table, read["steps"]) for step, table in read["steps"].items()}
    with within(name):
        before = in_order({step.name: step.after for step in steps.values()})
    return Workflow(
        name,
        steps=tuple(steps[step] for step in before),
        waits=tuple(tuple(map(list(before).index, own)) for own in before.values()),
        settings=read.get("settings", {}),
        cluster=tuple(map(column_key, read["cluster"])) if "cluster" in read else None,
        switch=read.get("switch"),
    )


def _read_keys(table: Any, readers: Readers, file: str, step: str | None = None) -> dict[str, Any]:
    with within(file, step):
        given = values.keyed(table, readers)
    read = {}
    for key, value in given.items():
        with within(file, step, key):
            read[key] = readers[key](value)
    return read


def _step_tables(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict) or "" in given:
        raise values.unexpected(given, "a named table for each step, such as [steps.first]")
    if len(given) > MAX_STEPS:
        raise InputError(
            f"{len(given):,} steps is over the limit of {MAX_STEPS}. "
            "Write steps that are alike as one, with 'repeat'."
        )
    return given


def _step(file: str, name: str, table: Any, steps: Collection[str]) -> Step:
    with within(file, name):
        if isinstance(table, dict) and (stray := sorted(table.keys() & {"cluster", "switch"})):
            raise InputError(f"{stray[0]!r} is for the whole workflow. Move it to the first line.")
    read, folder = _read_keys(table, _STEP_KEYS, file, name), Path(file).parent
    with within(file, name, "fit"):
        if "fit" not in read:
            raise InputError('it is missing. Name a fit file, as in fit = "fit.nc".')
    with within(file, name, "after"):
        for before in read.get("after", ()):
            if before not in steps:
                raise values.unknown("step", before, steps)
    return Step(
        name,
        fit=folder / read["fit"],
        after=read.get("after", ()),
        settings=read.get("settings", {}),
        among=folder / read["among"] if "among" in read else None,
        memory=read.get("memory"),
        options={key: read[key] for key in ("sum_stage",) if key in read},
        repeats=read.get("repeat", Repeats()),
    )
