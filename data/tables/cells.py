"""What a cell says, once the marks that spreadsheets leave on it are gone."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)

_SPACES = " \t\n\r\v\f\u00a0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"
_BLANKS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null")
# Excel's two ways to say "this is text". A cell in a pair of apostrophes is a quotation.
_TEXT_MARK = r"""^(?:="(.*)"|'([^']*))$"""


def trim(cell: str) -> str:
    """One cell without its padding and text marks."""
    cell = cell.strip(_SPACES)
    if cell.startswith(("=", "'")):
        return re.sub(_TEXT_MARK, r"\1\2", cell).strip(_SPACES)
    return cell


def spell(value: object) -> str:
    """Any value as text, with whole numbers written alike whatever their type."""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(value) < 2**63:
        return str(int(value))
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    # Arrow cannot hold the lone surrogates that a Python string can.
    return text.encode(errors="replace").decode()


def as_text(column: pd.Series) -> pd.Series:
    """A column of any type as trimmed text, with "" for every kind of blank."""
    if isinstance(column.dtype, pd.StringDtype) and column.dtype.storage == "pyarrow":
        written = column.astype(TEXT)
    else:
        written = _spell_all(column)
    codes, distinct = written.fillna("").factorize()
    text = pd.Series(distinct).str.strip(_SPACES)
    if text.str.startswith(("=", "'")).any():
        text = text.str.replace(_TEXT_MARK, r"\1\2", regex=True).str.strip(_SPACES)
    text = text.mask(text.str.lower().isin(_BLANKS), "")
    return text.take(codes).set_axis(column.index)


def _spell_all(column: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(column) in ("integer", "floating", "string", "boolean"):
        codes, distinct = column.factorize()
        # A missing value has the code -1, which takes the blank at the end.
        return pd.Series([*map(spell, distinct), ""], dtype=TEXT).take(codes)
    return pd.Series([spell(value) for value in column], dtype=TEXT).mask(column.isna().to_numpy())


def is_numeric(column: pd.Series) -> bool:
    """Whether the column's type is one of real numbers. Booleans are not."""
    return column.dtype.kind in "iuf"


def is_blank(column: pd.Series) -> NDArray[np.bool_]:
    """Which cells hold nothing."""
    return (column.isna() if is_numeric(column) else as_text(column) == "").to_numpy(dtype=bool)


def stored_numbers(column: pd.Series) -> NDArray[np.float64]:
    """The cells that are numbers already and need no parsing, with NaN for the rest."""
    if is_numeric(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    if isinstance(column.dtype, pd.StringDtype):
        return np.full(len(column), np.nan)
    return np.array([_stored_number(value) for value in column], dtype=np.float64)


def _stored_number(value: object) -> float:
    return float(value) if isinstance(value, float | np.floating | Decimal) else np.nan
