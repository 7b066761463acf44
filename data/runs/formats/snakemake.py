"""Snakemake's benchmark files: TSV or JSON lines, plain or extended, one file for each job."""

import ast
import json
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from forerun.data.errors import InputError, counted, quoted
from forerun.data.files import (
    ACCEPTED,
    Location,
    check_size,
    decode,
    files_in,
    load,
    name_of,
    starts_with,
)
from forerun.data.runs.formats.run_table import RunTable
from forerun.data.tables import Table, column_key
from forerun.data.tables.records import table_of

type Record = dict[str, Any]

INPUT_SIZE = "input_size_mb"
_MEMORY = ("max_rss", "max_vms", "max_uss", "max_pss")  # in MiB
_MEASURED = ("s", "h:m:s", *_MEMORY, "io_in", "io_out", "mean_load", "cpu_time", "cpu_usage")
_MAPPINGS = ("wildcards", "params", "resources")
# JSON lines have their keys in alphabetical order.
_STARTS = (b"s\th:m:s", b'{"cpu_time"', b'{"s"')


def recognises(table: Table) -> bool:
    return bool(table.find("s") and table.find("h:m:s"))


def has_benchmarks(folder: Location) -> bool:
    return any(starts_with(path, *_STARTS) for path in files_in(folder))


def from_table(table: Table) -> RunTable:
    """One file, or several that were joined, perhaps with columns that the user added."""
    packed = [
        name for name in map(str, table.frame) if column_key(name) in (*_MAPPINGS, INPUT_SIZE)
    ]
    packed = [name for name in packed if table.raw(name).str.startswith("{").any()]
    if packed:
        rows = enumerate(zip(*map(table.raw, packed), strict=True))
        keys = list(map(column_key, packed))
        records = [_unpacked(dict(zip(keys, row, strict=True)), table.place(n)) for n, row in rows]
        names = dict.fromkeys(name for record in records for name in record)
        added = {name: [record.get(name) for record in records] for name in names}
        table = replace(table, frame=table.frame.drop(columns=packed))
        table = table.take(np.arange(len(records)), added)
    return _described(table)


def read_text(text: str, name: str) -> RunTable:
    lines = dict(_records(text, name))
    return _described(table_of(list(lines.values()), [f"line {line}" for line in lines], name))


def read_folder(folder: Location) -> RunTable:
    name, paths = os.fspath(folder), files_in(folder)
    benchmarks = [path for path in paths if starts_with(path, *_STARTS)]
    if not benchmarks:
        raise InputError(
            f"{name}: this is a directory without Parquet files or Snakemake benchmarks; {ACCEPTED}"
        )
    table = _joined(benchmarks, Path(folder), name)
    if others := len(paths) - len(benchmarks):
        table = replace(table, notes=(*table.notes, f"skipped {counted(others, 'other file')}"))
    return _described(table, "file")


def read_files(paths: Sequence[Location]) -> RunTable:
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("table: expected a DataFrame, a path, or a list of paths.")
    files = [Path(path).absolute() for path in paths]
    folder = Path(os.path.commonpath([path.parent for path in files]))
    return _described(_joined(files, folder, str(folder)), "file")


def _joined(paths: Sequence[Path], folder: Path, name: str) -> Table:
    """A plain benchmark says nothing of its job, so its folder and its name become columns."""
    records, places, size = [], [], 0
    for path in dict.fromkeys(paths):
        content = load(path, name_of(path))
        check_size(name, size := size + len(content))
        relative = path.relative_to(folder)
        origin = {"folder": relative.parent.as_posix(), "file": relative.stem}
        for line, record in _records(decode(content, str(path))[0], str(path)):
            records.append(origin | record)
            places.append(f"{relative}, line {line}")
    return table_of(records, places, name)


def _records(text: str, name: str) -> Iterator[tuple[int, Record]]:
    """Each run of one file, with its line."""
    header: list[str] = []
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        place = f"{name}, line {number}"
        try:
            if line.lstrip().startswith("{"):
                record = json.loads(line)
            elif line.startswith("s\th:m:s"):
                header = line.split("\t")
                continue
            else:
                record = dict(zip(header, line.split("\t"), strict=True))
        except (ValueError, RecursionError):
            record = {}
        if "s" not in record:
            raise InputError(
                f"{place}: found {quoted(line)}, expected a whole line of a Snakemake benchmark. "
                "Only those can be given several at a time; join other tables into one file"
            )
        yield number, _unpacked(record, place)


def _unpacked(record: Record, place: str) -> Record:
    """An extended record, with a column for each entry of its mappings and one size of input."""
    flat = {key: value for key, value in record.items() if key not in _MAPPINGS}
    for name in _MAPPINGS:
        for key, value in (_mapping(record.get(name)) or {}).items():
            if isinstance(value, str | int | float):
                flat[f"{name}_{key}"] = value
    if INPUT_SIZE in record:
        sizes: Any = _mapping(record[INPUT_SIZE])
        try:
            flat[INPUT_SIZE] = math.fsum(sizes.values())
        except (AttributeError, TypeError, ValueError, OverflowError):
            raise InputError(
                f"{place}, column {INPUT_SIZE!r}: found {quoted(record[INPUT_SIZE])}, "
                "expected the size of each input file, as in {'a.txt': 1.5}"
            ) from None
    return flat


def _mapping(value: object) -> Mapping[Any, Any] | None:
    """TSV has Python's spelling of a dict. One that holds other objects cannot be read."""
    if isinstance(value, str):
        try:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return None
    return value if isinstance(value, Mapping) else None


def _described(table: Table, *not_settings: str) -> RunTable:
    """Wildcards and parameters are settings if every job has a number for them.

    Words among them name samples and paths, which say nothing about a new job.
    """
    left_out = [*not_settings, *_MEASURED, "jobid"]
    if table.find("rule_name"):
        left_out.append("folder")
    for name in map(str, table.frame):
        prefix = column_key(name).partition("_")[0]
        if prefix == "resources" or (
            prefix in _MAPPINGS and np.isnan(table.numbers_or_nan(name)).any()
        ):
            left_out.append(name)
    units = dict.fromkeys(filter(None, map(table.find, _MEMORY)), "MiB")
    return RunTable(
        replace(table, units={**units, **table.units}),
        "Snakemake benchmark",
        time=table.find("s"),
        memory=table.find("max_rss"),
        not_settings=tuple(filter(None, map(table.find, left_out))),
    )
