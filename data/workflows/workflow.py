"""A workflow as its file gives it, and how an error says where in the file it lies."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from forerun.data.errors import InputError, quoted
from forerun.data.settings import Value

type Values = Mapping[str, list[Value]]


class Repeats(NamedTuple):
    counts: tuple[int, ...] = (1,)  # in rising order
    chances: tuple[float, ...] = (1.0,)


class Switch(NamedTuple):
    """What it takes to bring a step its inputs from other machines."""

    seconds: float
    cost: float


@dataclass(frozen=True)
class Step:
    name: str
    fit: Path
    after: tuple[str, ...]
    settings: Values
    among: Path | None
    memory: float | None
    options: Mapping[str, bool]  # those of the fit's model family
    repeats: Repeats


@dataclass(frozen=True)
class Workflow:
    name: str
    steps: tuple[Step, ...]  # each comes after those that it waits for
    waits: tuple[tuple[int, ...], ...]  # for each step, the positions of those just before it
    settings: Values  # for every step whose fit knows them
    cluster: tuple[str, ...] | None  # the settings that make up a cluster, if the file says
    switch: Switch | None  # without one, all steps run on one cluster


@contextmanager
def within(file: str, step: str | None = None, key: str | None = None) -> Iterator[None]:
    """Put this place before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        named = [f"{kind} {quoted(name)}" for kind, name in [("step", step), ("key", key)] if name]
        raise InputError(f"{', '.join([file, *named])}: {error}") from None
