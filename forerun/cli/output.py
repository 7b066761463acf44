"""Results on standard output, and messages on standard error."""

import json
import math
import re
import shutil
import sys
import textwrap
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from forerun.reports.numbers import byte_size, long_duration

if TYPE_CHECKING:
    import pandas as pd

BAD_INPUT = 2
NOT_MET = 3  # a fit that fails its checks, no plan that qualifies, or a slow or failed run

DURATIONS = ("seconds", "mean", "median", "lower", "upper", "excess", "finish")
WITH_UNIT = {**dict.fromkeys(DURATIONS, long_duration), "memory_bytes": byte_size}
WITHOUT_UNIT = {"seconds": "time", "memory_bytes": "memory"}
MAX_WIDTH = 100
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def tell(message: str) -> None:
    print(_printable(message), file=sys.stderr)


def show_text(text: str) -> None:
    print(_printable(text))


def paragraph(text: str) -> str:
    """The text with a blank line after it, wrapped on a terminal."""
    if sys.stdout.isatty():
        width = min(shutil.get_terminal_size().columns, MAX_WIDTH)
        text = textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
    return f"{text}\n"


def show_table(
    frame: "pd.DataFrame",
    form: Format,
    *,
    rounded: Collection[str] = (),
    right: Collection[str] = (),
) -> None:
    """Print a frame. As a table, `rounded` columns get four digits and `right` ones align right.

    On a terminal, those of the `rounded` columns that hold seconds or bytes are shown with units.
    """
    from forerun.data.tables import to_csv

    if form is Format.csv:
        sys.stdout.write(to_csv(frame))
    elif form is Format.json:
        show_json(frame.to_dict("records"))
    else:
        columns = []
        for name, values in frame.items():
            cells = [str(name), *(_cell(value, name in rounded) for value in values)]
            has_unit = name in rounded and name in WITH_UNIT and values.dtype.kind == "f"
            if has_unit and sys.stdout.isatty():
                cells = [WITHOUT_UNIT.get(cells[0], cells[0]), *map(WITH_UNIT[cells[0]], values)]
            align = str.rjust if values.dtype.kind in "iuf" or name in right else str.ljust
            width = max(map(len, cells))
            columns.append([align(cell, width) for cell in cells])
        show_text("\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))


def show_facts(facts: Mapping[str, Any], form: Format) -> None:
    """Print named values, some of which are lists."""
    import pandas as pd

    if form is Format.json:
        return show_json(facts)
    rows = [(name, _cell(value, False)) for name, value in facts.items() if name != "notes"]
    rows += [("note", note) for note in facts.get("notes", ())]
    return show_table(pd.DataFrame(rows, columns=["item", "value"]), form)


def as_settings(values: Mapping[Any, Any]) -> str:
    return " ".join(f"{name}={_cell(value, False)}" for name, value in values.items())


def show_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2, default=str, allow_nan=False))


def _plain(value: Any) -> Any:
    """The value as strict JSON can hold it: with text for keys, and None for NaN."""
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: Any, rounded: bool) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(_cell(item, rounded) for item in value) or "none"
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and rounded:
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:#.4g}" if value else "0"
    return f"{value:.12g}" if isinstance(value, float) else str(value).replace("\n", " ")


def _printable(text: str) -> str:
    """The text with control characters escaped, so that an input cannot drive the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
