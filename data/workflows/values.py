"""The values of a workflow file's keys, checked."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from forerun.data.errors import InputError, quoted
from forerun.data.quantities import as_amount, as_bytes, as_seconds
from forerun.data.settings import MAX_VALUES, Value, parse_settings
from forerun.data.tables import column_key, nearest_name
from forerun.data.workflows.workflow import Repeats, Switch, Values

MAX_REPEATS = 1_000_000
MAX_SETTINGS = 100
BACKSLASHES = (
    "In double quotes a backslash starts an escape. Write a path with forward slashes, "
    "or in single quotes."
)


def unexpected(given: object, expected: str) -> InputError:
    found = quoted(given) if isinstance(given, str) else quoted(given)[1:-1]
    return InputError(f"found {found}, expected {expected}.")


def unknown(kind: str, name: str, known: Collection[str]) -> InputError:
    near = nearest_name(name, known)
    hint = f" (did you mean {quoted(near)}?)" if near else ""
    return InputError(f"unknown {kind} {quoted(name)}{hint}; the {kind}s are {', '.join(known)}")


def keyed(given: Any, keys: Collection[str]) -> dict[str, Any]:
    """A table that has no other keys than these."""
    if not isinstance(given, dict):
        raise unexpected(given, f"a table with keys among {', '.join(keys)}")
    for key in given:
        if key not in keys:
            stray = "settings" in keys and not nearest_name(key, keys)
            hint = f". If it is a setting, write settings.{key}" * stray
            raise InputError(f"{unknown('key', key, keys)}{hint}")
    return given


def names(given: Any) -> tuple[str, ...]:
    if not all(isinstance(name, str) for name in _listed(given)):
        raise unexpected(given, "a name or a list of names, in quotes")
    return tuple(dict.fromkeys(_listed(given)))


def flag(given: Any) -> bool:
    if not isinstance(given, bool):
        raise unexpected(given, "true or false, without quotes")
    return given


def path(given: Any) -> Path:
    if not isinstance(given, str) or not given.strip():
        raise unexpected(given, "a path in quotes")
    # TOML reads "fits\new.nc" without complaint, with a line break in it.
    if re.search(r"[\x00-\x1f]", given):
        raise InputError(f"found a control character in {quoted(given)}. {BACKSLASHES}")
    return Path(given.replace("\\", "/"))


def memory(given: Any) -> float:
    return as_bytes("memory", given)


def settings(given: Any) -> Values:
    if not isinstance(given, dict):
        raise unexpected(given, 'a table such as { machines = "2..8", slots = [1, 2] }')
    if len(given) > MAX_SETTINGS:
        raise InputError(f"{len(given):,} settings is over the limit of {MAX_SETTINGS}.")
    for name, times in Counter(map(column_key, given)).items():
        if times > 1:
            raise InputError(f"setting {quoted(name)} is given twice; list its values once")
    return {column_key(name): _values(name, values) for name, values in given.items()}


def repeats(given: Any) -> Repeats:
    table = keyed(given, ("counts", "weights")) if isinstance(given, dict) else {"counts": given}
    items = _listed(table.get("counts", []))
    counts: list[int] = []
    for item in items:
        counts += map(_count, _values("repeat", item))
        if len(counts) > MAX_VALUES:
            raise InputError(f"found more than the limit of {MAX_VALUES:,} counts. List fewer.")
    if not counts:
        raise unexpected(given, 'a count, a range such as "5..20", or counts with weights')
    listed = _listed(table.get("weights", [1] * len(counts)))
    weights = [as_amount("weights", weight, zero=True) for weight in listed]
    if len(weights) != len(counts) or not any(weights):
        raise unexpected(listed, f"{len(counts):,} weights, one for each count and not all 0")
    largest, shares = max(weights), dict.fromkeys(sorted(counts), 0.0)
    for count, weight in zip(counts, weights, strict=True):
        shares[count] += weight / largest
    total = sum(shares.values())
    chances = {count: share / total for count, share in shares.items() if share}
    return Repeats(tuple(chances), tuple(chances.values()))


def switch(given: Any) -> Switch:
    table = keyed(given, ("time", "cost"))
    if isinstance(table.get("cost"), str):
        raise unexpected(table["cost"], "the cost as a plain number, without quotes")
    return Switch(
        as_seconds("time", table.get("time", 0), zero=True),
        as_amount("cost", table.get("cost", 0), zero=True),
    )


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def _values(name: str, given: Any) -> list[Value]:
    """Numbers and text mean what they do on the command line."""
    items = _listed(given)
    if not items or not all(isinstance(item, int | float | str) for item in items):
        raise unexpected(f"{name} = {given}", 'a value, a list of some, or a range such as "2..8"')
    if all(isinstance(item, bool) for item in items):
        return list(dict.fromkeys(items))
    (values,) = parse_settings([f"{name}={','.join(map(str, items))}"]).values()
    return values


def _count(given: Value) -> int:
    if isinstance(given, bool) or not isinstance(given, int) or not 1 <= given <= MAX_REPEATS:
        raise unexpected(given, f"a whole number from 1 to the limit of {MAX_REPEATS:,}")
    return given
