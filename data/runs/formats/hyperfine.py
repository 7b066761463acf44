"""hyperfine's exports: CSV, with a row for each command, and JSON, with every run."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from forerun.data.errors import InputError
from forerun.data.runs.formats.run_table import RunTable
from forerun.data.tables import Table, column_key
from forerun.data.tables.records import table_of

PARAMETER = "parameter_"
MEMORY = "memory_usage_byte"
MAX_TEMPLATES = 200  # to try on each command
_STATISTIC = re.compile(r"user|system|(.*_)?(mean|stddev|median|min|max|unit)")
_MEANS = ("mean", "time_wall_clock_mean")  # in version 1 and version 2


def recognises(table: Table) -> bool:
    spread = ("stddev", "time_wall_clock_stddev")
    return all(any(map(table.find, names)) for names in (["command"], _MEANS, spread))


def from_table(table: Table) -> RunTable:
    columns = list(map(str, table.frame))
    statistics = [
        name
        for name in columns
        if _STATISTIC.fullmatch(key := column_key(name)) and not key.startswith(PARAMETER)
    ]
    units = dict(table.units)
    for name in statistics:
        metric, _, _ = column_key(name).rpartition("_")
        if not metric:
            units.setdefault(name, "s")
        elif table.find(unit := f"{metric}_unit"):
            stated = table.text(unit, blank=True)
            if (other := stated != stated[0]).any():
                raise table.reject(int(other.argmax()), unit, "the same unit in every row")
            units[name] = stated[0]
    note = (
        "hyperfine's CSV has only a summary of each command's runs, so single runs vary more than "
        "the forecasts say. Its JSON has every run."
    )
    table = replace(_with_templates(table), units=units, notes=(*table.notes, note))
    return RunTable(
        table,
        "hyperfine CSV",
        time=next(filter(None, map(table.find, _MEANS))),
        memory=table.find("memory_peak_resident_max"),
        not_settings=tuple(statistics),
    )


def read_json(text: str, name: str) -> RunTable:
    records, places, highest, masked = [], [], 0, False
    try:
        for number, result in enumerate(json.loads(text)["results"], start=1):
            settings = {"command": result.get("name") or result["command"]}
            settings |= {PARAMETER + key: v for key, v in result.get("parameters", {}).items()}
            earlier_peak = highest
            for count, run in enumerate(_runs(result), start=1):
                # Version 1 reports the highest peak of all the commands so far.
                if "times" in result and run.get(MEMORY):
                    highest = max(highest, run[MEMORY])
                    if run[MEMORY] <= earlier_peak:
                        run[MEMORY], masked = None, True
                records.append(settings | run)
                places.append(f"result {number}, run {count}")
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        raise InputError(
            f"{name}: expected what hyperfine --export-json writes: 'results', each with a "
            "'command', and 'times' in seconds with as many 'exit_codes', or 'measurements'"
        ) from None
    note = (
        "hyperfine 1 repeats an earlier command's peak memory when a later one needs less, so "
        "those peaks are taken as unknown."
    )
    table = _with_templates(table_of(records, places, name))
    return RunTable(
        table,
        "hyperfine JSON",
        time="seconds",
        time_aliases=("time", "times", "time_wall_clock", *_MEANS),
        memory=table.find(MEMORY),
        not_settings=tuple(filter(table.find, ["exit_code", MEMORY])),
        memory_notes=(note,) if masked else (),
    )


def _runs(result: Any) -> Iterator[dict[str, Any]]:
    """An exit code of null means that a signal ended the run."""
    if "measurements" in result:
        for run in result["measurements"]:
            code, peak = run.get("exit_code", 0), run.get("memory_peak_resident")
            yield {
                "seconds": _value(run["time_wall_clock"], "second"),
                "exit_code": "signal" if code is None else code,
                MEMORY: peak and _value(peak, "byte"),
            }
        return
    times = result["times"]
    codes = result.get("exit_codes") or [0] * len(times)
    peaks = result.get(MEMORY) or [None] * len(times)
    for seconds, code, peak in zip(times, codes, peaks, strict=True):
        yield {"seconds": seconds, "exit_code": "signal" if code is None else code, MEMORY: peak}


def _value(quantity: Any, unit: str) -> Any:
    if quantity.get("unit", unit) != unit:
        raise ValueError(quantity["unit"])
    return quantity["value"]


def _with_templates(table: Table) -> Table:
    """Turn "make -j 4" back into "make -j {j}", so that `command` tells only programs apart.

    In "gzip -1 file1" either 1 may be the parameter, so each command gets the commonest of all
    the templates that would have given it.
    """
    names = [name for name in map(str, table.frame) if column_key(name).startswith(PARAMETER)]
    if not names:
        return table
    holes = [f"{{{name[len(PARAMETER) :]}}}" for name in names]
    rows = list(zip(table.raw("command"), *map(table.raw, names), strict=True))
    guesses = {row: _replaced(row[0], dict(zip(row[1:], holes, strict=True))) for row in set(rows)}
    counts = Counter(guesses.values())
    likely = sorted(counts, key=lambda text: (-counts[text], text.count("{"), text))[:MAX_TEMPLATES]
    chosen = {}
    for row, guess in guesses.items():
        values = dict(zip(holes, row[1:], strict=True))
        chosen[row] = next((text for text in likely if _replaced(text, values) == row[0]), guess)
    commands = np.array([chosen[row] for row in rows], object)
    return table.take(np.arange(len(rows)), {"command": commands})


def _replaced(text: str, replacements: dict[str, str]) -> str:
    """The text with these replacements made in one pass, the longest first."""
    found = sorted(filter(None, replacements), key=len, reverse=True)
    if not found:
        return text
    return re.sub("|".join(map(re.escape, found)), lambda match: replacements[match[0]], text)
