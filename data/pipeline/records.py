"""Splitting a trace file into its fields, none of which Nextflow quotes."""

import gzip
import os
import re
import zlib
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path

import pandas as pd

from forerun.data.errors import InputError, quoted
from forerun.data.files import (
    Location,
    Piped,
    damaged,
    decode,
    is_folder,
    load,
    name_of,
    rereadable,
    starts_with,
)
from forerun.data.tables import Source, Table, column_key, read_table
from forerun.data.tables.cells import TEXT
from forerun.data.tables.delimited import read_delimited
from forerun.data.tables.grid import SAMPLE_ROWS, Grid, check_shape, tidy
from forerun.data.tables.reader import is_binary

_DATES = {"submit", "start", "complete"}
_AMOUNTS = {"duration", "realtime", "time", "%cpu", "memory", "peak_rss", "rss", "rchar", "wchar"}
_NUMERIC = _DATES | _AMOUNTS | {"task_id", "exit", "attempt", "cpus"}
#: The fields that are read. All others are dropped as soon as the lines are split.
FIELDS = _NUMERIC | {"process", "tag", "name", "status", "error_action", "hostname"}
_MULTILINE = {"script", "env"}
_KNOWN = FIELDS | _MULTILINE | {"hash", "native_id", "workdir", "peak_vmem", "container"}
_USUAL_SEPARATORS = ("\t", ",", ";", "|")
_FIELD_NAME = re.compile(r"[\w%]+")
_UNIT = re.compile("[A-Za-z%]$")
_MAX_HEADER_LENGTH = 2_000
_MAX_TAG_LENGTH = 500
_START = 2**16  # bytes or characters that are searched for the header
_CUT_SHORT = "skipped the last task, which is cut short; the trace may still be growing"


@dataclass(frozen=True)
class Header:
    """A line of field names, with the same separator between them all."""

    line: int
    fields: list[str]
    separator: str


def read_records(source: Source) -> Table:
    """A trace as a table with a row for each attempt, and its values as they were written."""
    if not isinstance(source, str | os.PathLike) or is_folder(source):
        return read_table(source, expect=FIELDS)
    name, source = name_of(source), rereadable(source)
    content = load(source, name)
    if is_binary(content):
        return read_table(source, expect=FIELDS)
    check_shape(name, content.count(b"\n"), 1)
    text, notes = decode(content, name)
    if not (header := _find_header(text)):
        return _tidy(read_delimited(text, name, FIELDS, notes))

    lines = text.split("\n", header.line)
    above, body = lines[: header.line], "".join(lines[header.line :])
    if _MULTILINE.isdisjoint(header.fields):
        body = _without_cut_line(body, header, notes)
    if body.strip() and _is_plain_csv(body, header):
        return _tidy(read_delimited("\n".join([*above, body]), name, FIELDS, notes))
    grid = _split_unquoted(body, header, name, notes)
    if grid.cells.empty:
        raise InputError(
            f"{name}: the trace has a header but no finished task. Nextflow adds a line as each "
            "task ends; wait for some, or see in .nextflow.log why none ran"
        )
    return _tidy(grid)


def field_names(source: Source) -> set[str]:
    """The names in a table's header. Of a text file, only the start is read."""
    if isinstance(source, pd.DataFrame):
        return set(map(column_key, source.columns))
    if is_folder(source):
        return set()
    source = rereadable(source)
    content = _start_of(source)
    if is_binary(content):
        return set(map(column_key, read_table(source, expect=FIELDS).frame.columns))
    text, _ = decode(content, name_of(source))
    if header := _find_header(text):
        return set(header.fields)
    lines = text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    rows = ({column_key(cell.strip(' "')) for cell in re.split("[\t,;|]", row)} for row in lines)
    return max(rows, key=lambda names: len(names & _KNOWN))


def _start_of(path: Location) -> bytes:
    if isinstance(path, Piped):
        return path.content[:_START]
    opener = gzip.open if starts_with(Path(path), b"\x1f\x8b") else open
    try:
        with opener(path, "rb") as file:
            return file.read(_START)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged(name_of(path), "gzip", error) from None


def _find_header(text: str) -> Header | None:
    """The header as Nextflow writes it. Those that other programs write are the table reader's."""
    for number, line in enumerate(text[:_START].split("\n")[:SAMPLE_ROWS], start=1):
        fields = _FIELD_NAME.findall(line[:_MAX_HEADER_LENGTH].lower())
        if len(_KNOWN.intersection(fields)) < 2:
            continue
        first, separator, *others, last = _FIELD_NAME.split(line)
        if not first and not last and set(others) <= {separator}:
            return Header(number, fields, separator)
    return None


def _without_cut_line(body: str, header: Header, notes: list[str]) -> str:
    """Nextflow ends every line, so a last one without an end may still be on its way."""
    whole, _, last = body.rpartition("\n")
    if not last.strip():
        return body
    cells = last.split(header.separator)
    above = [line.rpartition(header.separator)[2] for line in whole.split("\n")]
    if len(cells) < len(header.fields) or _is_cut(header.fields[-1], cells[-1], above, notes):
        notes.append(_CUT_SHORT)
        return whole + "\n"
    return body


def _is_cut(field: str, cell: str, above: list[str], notes: list[str]) -> bool:
    """Whether a value without a line end stops early, to judge by those in the rows above."""
    if field not in FIELDS or cell in ("-", "0"):
        return False
    if field == "status":
        return cell.upper() not in ("NEW", "RUNNING") and not cell.upper().endswith("ED")
    if field in _DATES:
        return len(cell) < max(map(len, above))
    if field in _AMOUNTS and not _UNIT.search(cell) and any(map(_UNIT.search, above)):
        return True
    if field != "error_action" and not cell.endswith(("B", "%", ")", '"')):
        notes.append(f"the last line has no line end, so its {quoted(field)} may be cut short")
    return False


def _is_plain_csv(body: str, header: Header) -> bool:
    """Whether no value holds a line end or a separator outside quotes."""
    if header.separator not in _USUAL_SEPARATORS or _MULTILINE.intersection(header.fields):
        return False
    lines = (line.rstrip(header.separator) for line in body.split("\n") if '"' not in line)
    return all(line.count(header.separator) < len(header.fields) for line in lines)


def _split_unquoted(body: str, header: Header, name: str, notes: list[str]) -> Grid:
    """Find each attempt by the form of its values, and pass over the scripts between them."""
    head, *others = _patterns(header)
    separator = re.escape(header.separator)
    status = re.compile(f"(?:^|{separator})(?:COMPLETED|CACHED|FAILED)(?:{separator}|$)", re.M)
    repeated = separator.join(header.fields)
    no_task = re.compile(rf"(?:(?:{separator}| )*+|{repeated})(?:\n|\Z)")
    whole, _, last = body.rpartition("\n")
    if header.fields[-1] in _MULTILINE and last:
        # The start of a row that is cut short would pass for the end of the script before it.
        if header.separator in last and not head.match(last):
            notes.append(_CUT_SHORT)
            body = whole
        body += "\n"
    rows: list[tuple[str, ...]] = []
    lines, position, line = [], 0, header.line + 1

    def misfit() -> InputError:
        return InputError(
            f"{name}, line {line}: found values that do not fit the {len(header.fields)} fields "
            "of the header; correct or delete this task, or write the trace with tabs and "
            "without 'script' and 'env'"
        )

    while position < len(body):
        if skipped := no_task.match(body, position):
            position, line = skipped.end(), line + 1
            continue
        found = head.match(body, position)
        if not found and position < len(whole):
            raise misfit()
        cells, end = (found.groups(), found.end()) if found else ((), position)
        for pattern in others:
            if found and (found := pattern.search(body, end)):
                # A status among the lines passed over means that they hold another task.
                if status.search(body, end, found.start()):
                    raise misfit()
                cells, end = cells + found.groups(), found.end()
        if not found:
            # Only the last task can be cut short, so no whole line of a task may follow.
            if status.search(body, end, len(whole)):
                raise misfit()
            notes.append(_CUT_SHORT)
            break
        unended = others and rows and body[end - 1] != "\n"
        if unended and _is_cut(header.fields[-1], cells[-1], [row[-1] for row in rows], notes):
            notes.append(_CUT_SHORT)
            break
        rows.append(cells)
        lines.append(line)
        position, line = end, line + body.count("\n", position, end)

    fields = [field for field in header.fields if field in FIELDS]
    frame = pd.DataFrame(rows, index=lines, columns=range(len(fields)), dtype=TEXT)
    frame = frame.apply(lambda column: column.str.replace('^"(.*)"$', r"\1", regex=True))
    place = f"{name}, line"
    return Grid(name, fields, frame, place, f"{place} {header.line}", notes=tuple(notes))


def _patterns(header: Header) -> list[re.Pattern[str]]:
    """A pattern for the start of a row, and one for what follows each multi-line field."""
    separator = re.escape(header.separator)
    following = dict(pairwise(header.fields))
    runs = [
        "" if multiline else separator.join(_value(f, following.get(f), separator) for f in fields)
        for multiline, fields in groupby(header.fields, _MULTILINE.__contains__)
    ]
    if len(runs) == 1:
        return [re.compile(runs[0] + r"(?:\n|\Z)")]
    head = runs[0] and runs[0] + separator
    patterns = [head, *(separator + run + separator for run in runs[1:-1] if run)]
    if runs[-1]:
        patterns.append(separator + runs[-1] + r"(?:\n|\Z)")
    else:  # A script in the last field runs until the next row starts.
        patterns.append(rf"\n(?={head.replace('((?:', '(?:(?:')}|\Z)")
    return [re.compile(pattern) for pattern in patterns]


def _value(field: str, following: str | None, separator: str) -> str:
    """The pattern of one value, which is a group if the field is read."""
    plain = rf"(?:(?!{separator}).)*+"
    text = f".{{0,{_MAX_TAG_LENGTH}}}?"
    if field in _NUMERIC:
        form = f"(?:[-0-9]{plain})?"
    elif field in ("status", "error_action"):
        form = "[-A-Za-z]*+"
    elif field == "name":
        form = rf"[\w:.-]++ \({text}\)|{plain}"
    elif field == "tag" and following in ("name", "status"):
        form = text  # Before a number, a separator in it could not be told from a cell too many.
    else:
        form = rf"\[{text}\]|{plain}"  # Groovy writes a list, as of modules, with commas.
    form = f'(?:"[^"\\n]*+"|{form})'
    return f"({form})" if field in FIELDS else form


def _tidy(grid: Grid) -> Table:
    """The fields that are read. A table without tasks keeps all, for the error to list them."""
    kept = [n for n, field in enumerate(grid.header) if column_key(field) in FIELDS]
    if {"name", "process"}.isdisjoint(map(column_key, grid.header)):
        return tidy(grid)
    cells = grid.cells[kept].set_axis(range(len(kept)), axis="columns")
    return tidy(replace(grid, header=[grid.header[n] for n in kept], cells=cells))
