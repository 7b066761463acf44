"""The workflow file: steps, what each waits for, and how it repeats or scatters.

Every error names the file, the step and the key, and says what would be accepted.
"""

import os
import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from forerun.data.errors import InputError, quoted
from forerun.data.files import ACCEPTED, Location, decode, load
from forerun.data.quantities import as_amount, as_bytes, as_seconds
from forerun.data.settings import MAX_VALUES, Value, parse_settings
from forerun.data.tables import column_key, nearest_name

type Values = Mapping[str, list[Value]]

MAX_CHARACTERS = 1_000_000
MAX_STEPS = 50
MAX_REPEATS = 1_000_000
MAX_TASKS = 100_000
MAX_SETTINGS = 100
BACKSLASH_ADVICE = (
    "In double quotes a backslash starts an escape. Write a path with forward slashes, "
    "or in single quotes."
)
# The time and memory that tomllib takes grow with the square of the number of parts in a key. It
# sets no limit, and nor does msgspec.toml, which calls it.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){50}""")
# The Unicode categories of what word processors put in place of quotes, hyphens and spaces.
_LOOKALIKE_CATEGORIES = {"Pi", "Pf", "Ps", "Pd", "Sm", "Zs", "Cf"}


class Repeats(NamedTuple):
    """The distribution of how often a step runs."""

    counts: tuple[int, ...] = (1,)  # in ascending order
    probabilities: tuple[float, ...] = (1.0,)


class Switch(NamedTuple):
    """What it takes to bring a step its inputs from other machines."""

    seconds: float
    cost: float


@dataclass(frozen=True)
class WorkflowStep:
    name: str
    fit: Path
    after: tuple[str, ...]
    settings: Values
    among: Path | None
    memory: float | None
    options: Mapping[str, bool]  # those of the fit's model family
    repeats: Repeats
    scatter: int | Path | None  # a number of tasks that are alike, or a table with one a row


@dataclass(frozen=True)
class Workflow:
    name: str
    steps: tuple[WorkflowStep, ...]  # each comes after those that it waits for
    waits: tuple[tuple[int, ...], ...]  # for each step, the positions of its direct predecessors
    settings: Values  # for every step whose fit has them
    cluster: tuple[str, ...] | None  # the settings that make up a cluster, if the file says
    switch: Switch | None  # without one, all steps run on one cluster


# The file's tables, as msgspec checks them. A description completes "found ..., expected ...".

PathText = Annotated[str, Meta(pattern=r"\S")]
StepName = Annotated[str, Meta(min_length=1)]
RepeatCount = Annotated[int, Meta(ge=1, le=MAX_REPEATS)]
TaskCount = Annotated[int, Meta(ge=1, le=MAX_TASKS)]
NAMES = Meta(description="a name or a list of names, in quotes")
SETTINGS = Meta(description='a table such as { machines = "2..8", slots = [1, 2] }')


class FileKeys(Struct):
    steps: Annotated[
        dict[StepName, Any], Meta(description="a named table for each step, such as [steps.first]")
    ] = {}
    settings: Annotated[dict[str, Any], SETTINGS] = {}
    cluster: Annotated[str | list[str] | None, NAMES] = None
    switch: Any = None


class StepKeys(Struct):
    fit: Annotated[PathText, Meta(description='a path in quotes, as in fit = "fit.nc"')]
    after: Annotated[str | list[str], NAMES] = []
    settings: Annotated[dict[str, Any], SETTINGS] = {}
    among: Annotated[PathText | None, Meta(description="a path in quotes")] = None
    repeat: Any = 1
    scatter: Any = None
    memory: Any = None
    sum_stage: Annotated[bool | None, Meta(description="true or false, without quotes")] = None


class RepeatKeys(Struct):
    counts: Any = []
    weights: Any = None


class SwitchKeys(Struct):
    time: Any = 0
    cost: Annotated[int | float, Meta(description="a plain number, without quotes")] = 0


@contextmanager
def within(file: str, step: str | None = None, key: str | None = None) -> Iterator[None]:
    """Put this place in the file before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        named = [f"{kind} {quoted(name)}" for kind, name in [("step", step), ("key", key)] if name]
        place = ", ".join([file, *named] if file else named)
        raise InputError(f"{place}: {error}" if place else str(error)) from None


def read_workflow(file: Location) -> Workflow:
    if not isinstance(file, str | os.PathLike):
        raise InputError(f"file: found {type(file).__name__}, expected the path of a TOML file.")
    name = os.fspath(file)
    keys = _convert(_read_toml(name), FileKeys, name)
    if not keys.steps:
        raise InputError(f"{name}: found no steps. Start each with a line such as [steps.first].")
    if len(keys.steps) > MAX_STEPS:
        raise InputError(
            f"{name}, key 'steps': {len(keys.steps):,} steps is over the limit of {MAX_STEPS}. "
            "Write steps that are alike as one, with 'repeat'."
        )
    with within(name, key="settings"):
        settings = _settings(keys.settings)
    with within(name, key="switch"):
        switch = None if keys.switch is None else _switch(keys.switch)
    steps = {step: _read_step(name, step, table, keys.steps) for step, table in keys.steps.items()}
    with within(name):
        predecessors = _in_order({step.name: step.after for step in steps.values()})
    order = list(predecessors)
    return Workflow(
        name,
        steps=tuple(steps[step] for step in order),
        waits=tuple(tuple(map(order.index, predecessors[step])) for step in order),
        settings=settings,
        cluster=None if keys.cluster is None else tuple(map(column_key, _names(keys.cluster))),
        switch=switch,
    )


def _read_step(file: str, name: str, table: Any, steps: Collection[str]) -> WorkflowStep:
    with within(file, name):
        if isinstance(table, dict) and (stray := sorted(table.keys() & {"cluster", "switch"})):
            raise InputError(f"{stray[0]!r} is for the whole workflow. Move it to the first line.")
    keys, folder = _convert(table, StepKeys, file, name), Path(file).parent
    with within(file, name, "fit"):
        fit = folder / _path(keys.fit)
    with within(file, name, "after"):
        after = _names(keys.after)
        if unknown := [before for before in after if before not in steps]:
            raise InputError(_unknown("step", unknown[0], steps))
    with within(file, name, "settings"):
        settings = _settings(keys.settings)
    with within(file, name, "among"):
        among = None if keys.among is None else folder / _path(keys.among)
    with within(file, name, "memory"):
        memory = None if keys.memory is None else as_bytes("memory", keys.memory)
    with within(file, name, "repeat"):
        repeats = _repeats(keys.repeat)
    with within(file, name, "scatter"):
        scatter = None if keys.scatter is None else _scatter(keys.scatter, folder)
    options = {} if keys.sum_stage is None else {"sum_stage": keys.sum_stage}
    return WorkflowStep(name, fit, after, settings, among, memory, options, repeats, scatter)


def _in_order(after: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """The steps in topological order, each with its direct predecessors.

    Of the steps that are ready, the first in the file comes next. A dependency that another one
    implies is left out.
    """
    sorter = TopologicalSorter(after)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " after ".join(reversed(error.args[1]))
        raise InputError(
            f"the steps form a cycle: {cycle}. Take one out of an 'after'. "
            "A step that iterates has 'repeat'."
        ) from None
    ready: set[str] = set()
    ancestors: dict[str, set[str]] = {}
    direct = {}
    while sorter.is_active():
        ready.update(sorter.get_ready())
        name = next(name for name in after if name in ready)
        implied = {step for before in after[name] for step in ancestors[before]}
        ancestors[name] = implied.union(after[name])
        direct[name] = [before for before in after[name] if before not in implied]
        ready.remove(name)
        sorter.done(name)
    return direct


# From the file to TOML's tables


def _read_toml(name: str) -> dict[str, Any]:
    try:
        text, _ = decode(load(name, name), name)
    except InputError as error:
        raise InputError(str(error).replace(ACCEPTED, "expected a TOML file")) from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"{name}: larger than the limit of {MAX_CHARACTERS:,} characters for a workflow. "
            "Put long lists of candidates in a table, and name it with 'among'."
        )
    if deep := _DEEP_KEY.search(text):
        line = text.count("\n", 0, deep.start()) + 1
        raise InputError(f"{name}, line {line}: found a key of over 50 parts, expected a few.")
    try:
        document = tomllib.loads(text)
        repr(document)  # Fails on a number or a nesting too large for any later message to show.
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: not valid TOML: {error}. {_remedy(text, str(error))}") from None
    return document


def _remedy(text: str, message: str) -> str:
    """Advice on a syntax error. Before Python 3.14, only tomllib's `message` has the line."""
    if "\\" in text and any(word in message.lower() for word in ("escape", "hex")):
        return BACKSLASH_ADVICE
    if place := re.search(r"at line ([0-9]+), column [0-9]+\)$", message):
        for character in text.split("\n")[int(place[1]) - 1]:
            if not character.isascii() and unicodedata.category(character) in _LOOKALIKE_CATEGORIES:
                return (
                    f"That line has a {unicodedata.name(character).lower()}. "
                    "Retype it with straight quotes, and plain hyphens and spaces."
                )
    return (
        'Give each key once, and put text and ranges in straight quotes, as in "2..8". '
        "Write decimals with a point, and true and false in lower case."
    )


# From TOML's tables to values


def _convert[Keys: Struct](
    table: Any, schema: type[Keys], file: str = "", step: str | None = None
) -> Keys:
    """Check a table against its schema. For a table inside a key, the caller names the place.

    msgspec is given one key at a time, since its own errors neither show the value that was found
    nor suggest a key for a misspelt one.
    """
    fields = {field.name: field for field in msgspec.structs.fields(schema)}
    with within(file, step):
        _checked(table, dict, f"a table with keys among {', '.join(fields)}")
        if unknown := [key for key in table if key not in fields]:
            message = _unknown("key", unknown[0], fields)
            if "settings" in fields and not nearest_name(unknown[0], fields):
                message += f". If it is a setting, write settings.{unknown[0]}"
            raise InputError(message)
    for key, field in fields.items():
        if field.type is Any:  # its parser checks it
            continue
        expected = field.type.__metadata__[-1].description
        with within(file, step, key):
            if key in table:
                _checked(table[key], field.type, expected)
            elif field.required:
                raise InputError(f"it is missing. Give {expected}.")
    return schema(**table)


def _checked(given: Any, kind: Any, expected: str) -> Any:
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError:
        raise _unexpected(given, expected) from None


def _unexpected(given: object, expected: str) -> InputError:
    shown = quoted(given) if isinstance(given, str) else quoted(given)[1:-1]
    return InputError(f"found {shown}, expected {expected}.")


def _unknown(kind: str, name: str, names: Collection[str]) -> str:
    near = nearest_name(name, names)
    hint = f" (did you mean {quoted(near)}?)" if near else ""
    return f"unknown {kind} {quoted(name)}{hint}; the {kind}s are {', '.join(names)}"


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def _names(given: str | list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_listed(given)))


def _path(text: str) -> Path:
    # TOML reads "fits\new.nc" without complaint, with a line break in it.
    if re.search(r"[\x00-\x1f]", text):
        raise InputError(f"found a control character in {quoted(text)}. {BACKSLASH_ADVICE}")
    return Path(text.replace("\\", "/"))


def _settings(table: Mapping[str, Any]) -> Values:
    if len(table) > MAX_SETTINGS:
        raise InputError(f"{len(table):,} settings is over the limit of {MAX_SETTINGS}.")
    for name, times in Counter(map(column_key, table)).items():
        if times > 1:
            raise InputError(f"setting {quoted(name)} is given twice; list its values once")
    return {column_key(name): _values(name, values) for name, values in table.items()}


def _values(name: str, given: Any) -> list[Value]:
    """Numbers and text mean what they do on the command line."""
    items = _listed(given)
    if not items or not all(isinstance(item, int | float | str) for item in items):
        raise _unexpected(f"{name} = {given}", 'a value, a list of some, or a range such as "2..8"')
    if all(isinstance(item, bool) for item in items):
        return list(dict.fromkeys(items))
    (values,) = parse_settings([f"{name}={','.join(map(str, items))}"]).values()
    return values


def _repeats(given: Any) -> Repeats:
    keys = _convert(given, RepeatKeys) if isinstance(given, dict) else RepeatKeys(given)
    expected = f"a whole number from 1 to the limit of {MAX_REPEATS:,}"
    counts: list[int] = []
    for item in _listed(keys.counts):
        counts += [_checked(count, RepeatCount, expected) for count in _values("repeat", item)]
        if len(counts) > MAX_VALUES:
            raise InputError(f"found more than the limit of {MAX_VALUES:,} counts. List fewer.")
    if not counts:
        raise _unexpected(given, 'a count, a range such as "5..20", or counts with weights')

    listed = [1] * len(counts) if keys.weights is None else _listed(keys.weights)
    weights = [as_amount("weights", weight, zero=True) for weight in listed]
    if len(weights) != len(counts) or not any(weights):
        raise _unexpected(listed, f"{len(counts):,} weights, one for each count and not all 0")
    largest, shares = max(weights), dict.fromkeys(sorted(counts), 0.0)
    for count, weight in zip(counts, weights, strict=True):
        shares[count] += weight / largest  # so that huge weights cannot overflow
    total = sum(shares.values())
    probabilities = {count: share / total for count, share in shares.items() if share}
    return Repeats(tuple(probabilities), tuple(probabilities.values()))


def _scatter(given: Any, folder: Path) -> int | Path:
    # A count or a range in quotes is a mistake, and would be reported as a missing file.
    if isinstance(given, str) and not re.fullmatch(r"[-0-9.,_\s]*", given):
        return folder / _path(given)
    expected = (
        f"a number of tasks from 1 to the limit of {MAX_TASKS:,}, without quotes, "
        "or the path of a table with one task a row"
    )
    tasks: int = _checked(given, TaskCount, expected)
    return tasks


def _switch(given: Any) -> Switch:
    keys = _convert(given, SwitchKeys)
    return Switch(as_seconds("time", keys.time, zero=True), as_amount("cost", keys.cost, zero=True))
