"""Splitting a trace file into its fields, none of which Nextflow quotes."""

import re
from dataclasses import dataclass, replace
from itertools import groupby

import pandas as pd

from forerun.data.errors import InputError, quoted
from forerun.data.files import decode, is_folder, load, name_of, rereadable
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
_MAX_HEADER_LENGTH = 2_000
_MAX_TAG_LENGTH = 500


@dataclass(frozen=True)
class Header:
    """A line of field names, with the same separator between them all."""

    line: int
    fields: list[str]
    separator: str


def read_records(source: Source) -> Table:
    """A trace as a table with a row for each attempt, and its values as they were written."""
    source = rereadable(source)
    text, notes = _text_of(source)
    header = _find_header(text)
    if isinstance(source, pd.DataFrame) or not text:
        return read_table(source, expect=FIELDS)
    name = name_of(source)
    if header is None:
        return _tidy(read_delimited(text, name, FIELDS, notes))

    *above, body = (text if "\n" in text else text + "\n").split("\n", header.line)
    if _MULTILINE.isdisjoint(header.fields):
        body = _without_cut_line(body, header, notes)
    if len(above) < header.line or not body.strip():
        raise InputError(
            f"{name}: the trace has a header but no finished task. Nextflow adds a line as each "
            "task ends; wait for some, or see in .nextflow.log why none ran"
        )
    if _is_plain_csv(body, header):
        return _tidy(read_delimited("\n".join([*above, body]), name, FIELDS, notes))
    return _tidy(_split_unquoted(body, header, name, notes))


def field_names(source: Source) -> set[str]:
    """The names in a table's header. Of a text file, only the first lines are parsed."""
    source = rereadable(source)
    if isinstance(source, pd.DataFrame):
        return set(map(column_key, source.columns))
    text, _ = _text_of(source, limit=2**16)
    if not text:
        return set(map(column_key, read_table(source, expect=FIELDS).frame.columns))
    if header := _find_header(text):
        return set(header.fields)
    lines = text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    rows = ({column_key(cell.strip(' "')) for cell in re.split("[\t,;|]", row)} for row in lines)
    return max(rows, key=lambda names: len(names & _KNOWN))


def _text_of(source: Source, limit: int | None = None) -> tuple[str, list[str]]:
    """A text file's content and the notes on its decoding, or "" for any other source."""
    if isinstance(source, pd.DataFrame) or not _is_path(source) or is_folder(source):
        return "", []
    name = name_of(source)
    content = load(source, name)
    if is_binary(content):
        return "", []
    check_shape(name, content.count(b"\n"), 1)
    return decode(content[:limit], name)


def _is_path(source: object) -> bool:
    return isinstance(source, str) or hasattr(source, "__fspath__")


def _find_header(text: str) -> Header | None:
    """The header as Nextflow writes it. Those that other programs write are the table reader's."""
    for number, line in enumerate(text[: 2**16].split("\n")[:SAMPLE_ROWS], start=1):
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
    cells, field = last.split(header.separator), header.fields[-1]
    above = whole.rpartition("\n")[2].split(header.separator)[-1]
    if len(cells) < len(header.fields) or _is_cut(field, cells[-1], above):
        notes.append("skipped the last line, which is cut short; the trace may still be growing")
        return whole + "\n"
    if field in FIELDS and cells[-1][-1:].isdigit():
        notes.append(f"the last line has no line end, so its {quoted(field)} may be cut short")
    return body


def _is_cut(field: str, cell: str, above: str) -> bool:
    """Whether a line's last value stops early, to judge by the one in the line above."""
    if cell in ("-", "0"):
        return False
    if field == "status":
        return cell.upper() not in ("NEW", "RUNNING") and not cell.upper().endswith("ED")
    if field in _DATES:
        return len(cell) < len(above)
    has_unit = above[-1:].isalpha() or above.endswith("%")
    return field in _AMOUNTS and has_unit and not (cell[-1:].isalpha() or cell.endswith("%"))


def _is_plain_csv(body: str, header: Header) -> bool:
    """Whether no value holds a line end or a separator outside quotes."""
    if header.separator not in _USUAL_SEPARATORS or _MULTILINE.intersection(header.fields):
        return False
    lines = (line.rstrip(header.separator) for line in body.split("\n") if '"' not in line)
    return all(line.count(header.separator) < len(header.fields) for line in lines)


def _split_unquoted(body: str, header: Header, name: str, notes: list[str]) -> Grid:
    """Find each attempt by the form of its values, and pass over the scripts between them."""
    head, *others = _patterns(header)
    last = max((n for n, field in enumerate(header.fields) if field in _MULTILINE), default=-1)
    separator = re.escape(header.separator)
    status = re.compile(f"(?:^|{separator})(?:COMPLETED|CACHED|FAILED)(?:{separator}|$)", re.M)
    ends_in_script = last == len(header.fields) - 1
    repeated = header.separator.join(header.fields) + "\n"
    body = body.rstrip("\n") + "\n" if ends_in_script else body
    rows, lines, position, line = [], [], 0, header.line + 1

    def damaged() -> InputError:
        return InputError(
            f"{name}, line {line}: found values that do not fit the {len(header.fields)} fields "
            "of the header; correct or delete this task, or write the trace with tabs and "
            "without 'script' and 'env'"
        )

    while position < len(body):
        if body.startswith(("\n", repeated), position):
            position, line = body.index("\n", position) + 1, line + 1
            continue
        found = head.match(body, position)
        cells, end = (found.groups(), found.end()) if found else ((), position)
        for pattern in others:
            if found and (found := pattern.search(body, end)):
                # A status among the lines passed over means that they hold another task.
                if status.search(body, end, found.start()):
                    raise damaged()
                cells, end = cells + found.groups(), found.end()
        if not found:
            is_last = not status.search(body, end) if cells else "\n" not in body[position:]
            if not rows or not is_last:
                raise damaged()
            notes.append(
                "skipped the last task, which is cut short; the trace may still be growing"
            )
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
    runs = [
        "" if multiline else separator.join(_value(field, separator) for field in fields)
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


def _value(field: str, separator: str) -> str:
    """The pattern of one value, which is a group if the field is read."""
    plain = rf"(?:(?!{separator}).)*+"
    text = f".{{0,{_MAX_TAG_LENGTH}}}?"
    if field in _NUMERIC:
        form = f"(?:[-0-9]{plain})?"
    elif field in ("status", "error_action"):
        form = "[-A-Za-z]*+"
    elif field == "name":
        form = rf"[\w:.-]++ \({text}\)|{plain}"
    elif field in ("tag", "cpu_model"):
        form = text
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
