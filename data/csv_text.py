"""Writing CSV in which a user's text cannot become a spreadsheet formula."""

import re

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def to_csv(frame: pd.DataFrame, *, header: bool = True) -> str:
    """The table as CSV. Text that starts like a formula gets a leading apostrophe."""
    safe = frame.rename(columns=_defused)
    for position, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            safe.isetitem(position, column.astype(object).map(_defused).to_numpy())
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def _defused(cell: object) -> object:
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell
