"""A CSV file with one row for each kind of machine."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from forerun.data.errors import InputError
from forerun.data.files import check_writable, write_atomically
from forerun.data.tables import column_key, to_csv
from forerun.data.tables.cells import trim

NAME = "machine_type"  # which prices and workflows also go by


def read_profiles(path: Path) -> list[list[str]]:
    """The header and rows as they are written, so that saving them again changes nothing."""
    check_writable(path)
    if path.suffix.lower() in (".xlsx", ".parquet", ".tsv", ".gz"):
        raise InputError(f"{path}: profiles are written as CSV. Name a .csv file.")
    try:
        text = path.read_text("utf-8-sig") if path.is_file() else ""
        lines = [cells for cells in csv.reader(io.StringIO(text)) if cells] or [[NAME]]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as CSV in UTF-8: {error}.") from error
    if NAME not in map(column_key, lines[0]) or max(map(len, lines)) > len(lines[0]):
        raise InputError(
            f"{path} is not a table of profiles: expected commas between cells, a name for every "
            f"column, and the column {NAME!r}. Name another file."
        )
    return lines


def save_profile(path: Path, profile: Mapping[str, object]) -> None:
    """Add the row, or renew the one with its name. Other rows and columns are kept."""
    header, *rows = read_profiles(path)
    header += [name for name in profile if name not in map(column_key, header)]
    keys = list(map(column_key, header))
    rows = [row + [""] * (len(header) - len(row)) for row in rows]
    own = [row for row in rows if trim(row[keys.index(NAME)]) == profile[NAME]]
    if not own:
        own = [[""] * len(header)]
        rows += own
    for row in own:
        for name, value in profile.items():
            row[keys.index(name)] = str(value)
    write_atomically(path, to_csv(pd.DataFrame(rows, columns=header)).encode())
