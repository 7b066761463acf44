"""Columns of fixed width with a line of dashes under their names, as sacct prints them."""

import re

import pandas as pd

from forerun.data.errors import InputError, counted
from forerun.data.tables.cells import TEXT
from forerun.data.tables.grid import SAMPLE_ROWS, Grid, check_shape

_SAMPLE_CHARACTERS = 2**16
_RULE = re.compile(r" *-{2,}(?: +-{2,})+ *")


def read_fixed_width(text: str, name: str, notes: list[str]) -> Grid | None:
    """The header and cells, or None for a text that has no such line of dashes."""
    start = text[:_SAMPLE_CHARACTERS].replace("\u00a0", " ").split("\n")[:SAMPLE_ROWS]
    rule = next((n for n, line in enumerate(start) if n and _RULE.fullmatch(line)), None)
    if rule is None:
        return None
    spans = [dashes.span() for dashes in re.finditer("-+", start[rule])]
    header = _cells(start[rule - 1], spans)
    if header is None or not all(header):
        return None
    lines = text.replace("\u00a0", " ").split("\n")
    check_shape(name, len(lines), len(spans))
    rows = {}
    for number, line in enumerate(lines[rule + 1 :], start=rule + 2):
        if not line.strip() or line.startswith("# ") or _RULE.fullmatch(line):
            continue
        # A number that is too wide for its column pushes the rest of its line to the right.
        cells = _cells(line, spans) or line.split()
        if len(cells) != len(spans):
            raise InputError(
                f"{name}, line {number}: the cells do not line up with the dashes under the "
                "header; print the table with separators, as sacct -P does"
            )
        rows[number] = cells
    if titles := sum(bool(line.strip()) for line in lines[: rule - 1]):
        notes = [*notes, f"skipped {counted(titles, 'title row')}"]
    frame = pd.DataFrame(list(rows.values()), list(rows), range(len(spans)), dtype=TEXT)
    return Grid(name, header, frame, f"{name}, line", f"{name}, line {rule}", notes=tuple(notes))


def _cells(line: str, spans: list[tuple[int, int]]) -> list[str] | None:
    """None if anything stands outside the columns. As in C's printf, widths count bytes."""
    encoded = line.encode()
    cells = [encoded[start:end] for start, end in spans]
    if len(b"".join(cells).replace(b" ", b"")) != len(encoded.replace(b" ", b"")):
        return None
    return [cell.decode(errors="ignore").strip() for cell in cells]
