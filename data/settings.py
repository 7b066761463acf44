"""How settings and durations are written on the command line."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product

import pandas as pd

from forerun.data.errors import InputError
from forerun.data.tables.names import column_key, nearest_name, quoted

type Value = int | float | str

MAX_VALUES = 10_000
MAX_COMBINATIONS = 1_000_000

_SYNTAX = "NAME=VALUES, such as machines=8, slots=1,2 or machines=2..16"
# Longer runs of digits do not fit in 64 bits, and are identifiers as 007 is.
_WHOLE = r"[+-]?[0-9]{1,18}"
_IDENTIFIER = r"0[0-9]+|[0-9]{19,}"
_DECIMAL = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"

_UNITS = {
    0.001: "ms msec msecs millisecond milliseconds",
    1.0: "s sec secs second seconds",
    60.0: "m min mins minute minutes",
    3600.0: "h hr hrs hour hours",
    86400.0: "d day days",
}
_SECONDS_IN = {unit: seconds for seconds, units in _UNITS.items() for unit in units.split()}
_AMOUNT = re.compile(rf"((?>{_DECIMAL}))\s*([a-z]++)\s*")
_CLOCK = re.compile(r"([0-9]+)(?::([0-5][0-9]))?:([0-5][0-9](?:\.[0-9]+)?)")


def parse_settings(words: Sequence[str]) -> dict[str, list[Value]]:
    """The values of each setting in words such as "slots=1,2" and "machines=2..4,8"."""
    settings: dict[str, list[Value]] = {}
    for word in words:
        written_name, equals, items = word.partition("=")
        name = column_key(written_name)
        if not equals or not name:
            raise InputError(f"found {quoted(word)}, expected {_SYNTAX}")
        if name in settings:
            raise InputError(
                f"setting {quoted(name)} is given twice; list its values once, as in {name}=1,2"
            )
        values: dict[Value, None] = {}
        for item in items.split(","):
            values.update(dict.fromkeys(_expand(item.strip(), word)))
            _check_count(len(values), word)
        settings[name] = list(values)
    return settings


def _expand(item: str, word: str) -> Sequence[Value]:
    """The values that one item between commas stands for."""
    if not item:
        raise InputError(f"{quoted(word)}: a value is missing; expected {_SYNTAX}")
    numeric = item.replace("\u2212", "-")
    if ends := re.fullmatch(rf"({_WHOLE})\s*\.\.\s*({_WHOLE})", numeric):
        first, last = int(ends[1]), int(ends[2])
        if first > last:
            raise InputError(f"{quoted(word)}: the range {item} is empty; write {last}..{first}")
        _check_count(last - first + 1, word)
        return range(first, last + 1)
    # A mistyped range is an error, while a path such as ../input is text.
    if ".." in item and "/" not in item and re.match(r"[-+.0-9]", numeric):
        raise InputError(
            f"{quoted(word)}: found {quoted(item)}, expected a range of at most {MAX_VALUES:,} "
            "whole numbers, such as 2..16"
        )
    if re.fullmatch(_IDENTIFIER, item):
        return [item]
    if re.fullmatch(_WHOLE, numeric):
        return [int(numeric)]
    if re.fullmatch(f"[+-]?{_DECIMAL}", numeric) and math.isfinite(float(numeric)):
        return [float(numeric)]
    return [item]


def _check_count(count: int, word: str) -> None:
    if count > MAX_VALUES:
        raise InputError(
            f"{quoted(word)}: {count:,} values is over the limit of {MAX_VALUES:,} for one "
            "setting; narrow the range or list the values that matter"
        )


def settings_grid(settings: Mapping[str, Sequence[object]]) -> pd.DataFrame:
    """Every combination of the settings, one to a row, with the first name varying slowest."""
    count = math.prod(map(len, settings.values()))
    if count > MAX_COMBINATIONS:
        sizes = " × ".join(f"{len(values):,} of {name}" for name, values in settings.items())
        raise InputError(
            f"{count:,} combinations ({sizes}) is over the limit of {MAX_COMBINATIONS:,}; "
            "give fewer values"
        )
    return pd.DataFrame(list(product(*settings.values())), columns=list(settings))


def check_names(given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a setting that is not among the known ones, compared through `column_key`."""
    keys = set(map(column_key, known))
    for name in given:
        if column_key(name) not in keys:
            near = nearest_name(name, known)
            hint = f" (did you mean {quoted(near)}?)" if near else ""
            accepted = f"the settings are {', '.join(known)}" if known else "there are no settings"
            raise InputError(f"unknown setting {quoted(name)}{hint}; {accepted}")


def parse_duration(text: str) -> float:
    """The seconds in a duration such as "90", "250ms", "1m30s", "1:30" (m:s) or "0:01:30"."""
    seconds = _seconds(text.strip().lower())
    if not math.isfinite(seconds):
        raise InputError(
            f"found {quoted(text)}, expected a duration: seconds (90), amounts of ms, s, m, h "
            "or d (20m, 1h30m), m:s (1:30) or h:m:s (0:01:30)"
        )
    return seconds


def _seconds(text: str) -> float:
    """NaN for text that is not a duration."""
    if re.fullmatch(_DECIMAL, text):
        return float(text)
    if clock := _CLOCK.fullmatch(text):
        parts = [float(part) for part in reversed(clock.groups()) if part is not None]
        return sum(part * 60.0**power for power, part in enumerate(parts))
    if re.fullmatch(f"(?:{_AMOUNT.pattern})+", text):
        amounts = _AMOUNT.findall(text)
        return sum(float(amount) * _SECONDS_IN.get(unit, math.nan) for amount, unit in amounts)
    return math.nan
