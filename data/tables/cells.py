"""Cleaning cells: padding, the ways to write a blank, and the text marks of spreadsheets."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)

_SPACES = " \t\n\r\v\f\u00a0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"
BLANK_WORD = "(?i)na|n/a|#n/a|<na>|nan|null"
_UNIFORM = ("integer", "floating", "string", "boolean")
#: How a formula starts, in ASCII or at full width, and how a comment does.
NEEDS_TEXT_MARK = "(?:[-=+@－＝＋＠]|# )"
# Excel's two ways to say "this is text". Other cells in a pair of apostrophes are quotations.
_TEXT_MARK = rf"""^(?:="(.*)"|'([^']*|{NEEDS_TEXT_MARK}(?s:.*)))$"""


def trim(cell: str) -> str:
    """One cell without its padding and text marks."""
    cell = cell.strip(_SPACES)
    if cell.startswith(("=", "'")):
        return re.sub(_TEXT_MARK, r"\1\2", cell).strip(_SPACES)
    return cell


def spell(value: object) -> str:
    """Any value as text, with whole numbers written alike whatever their type."""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    # Arrow cannot hold the lone surrogates that a Python string can.
    return text.encode(errors="replace").decode()


def as_text(column: pd.Series) -> pd.Series:
    """A column of any type as trimmed text, with "" for every kind of blank."""
    codes, text = distinct_text(column)
    return text.take(codes).set_axis(column.index)


def as_spelt(column: pd.Series) -> pd.Series:
    """The same as `as_text`, but words for a blank, such as NA, stay as they are."""
    codes, text = _distinct_spellings(column)
    return text.take(codes).set_axis(column.index)


def distinct_text(column: pd.Series) -> tuple[NDArray[np.intp], pd.Series]:
    """The same as `as_text`, as each row's position in a list of the texts that occur.

    Most columns repeat a few values, so work done on that list is far quicker.
    """
    codes, text = _distinct_spellings(column)
    blank = matches(text, BLANK_WORD)
    return codes, text.mask(blank, "") if blank.any() else text


def _distinct_spellings(column: pd.Series) -> tuple[NDArray[np.intp], pd.Series]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if pd.api.types.infer_dtype(column) not in _UNIFORM:
        # Lists cannot be hashed, and True would be taken for the same value as 1.
        column = _spell_each(column)
    codes, distinct = column.factorize(use_na_sentinel=False)
    text = _spell_each(pd.Series(distinct)).fillna("").str.strip(_SPACES)
    if not is_ascii(text):
        text = text.str.normalize("NFC")  # macOS writes accents as separate characters.
    if matches(text, _TEXT_MARK).any():
        text = text.str.replace(_TEXT_MARK, r"\1\2", regex=True).str.strip(_SPACES)
    return codes, text


def _spell_each(values: pd.Series) -> pd.Series:
    if values.dtype == TEXT:
        return values
    return pd.Series([spell(value) for value in values], dtype=TEXT).mask(values.isna().to_numpy())


def matches(text: pd.Series, pattern: str) -> NDArray[np.bool_]:
    """Which texts match in full. Pandas' own method parses the pattern anew on every call."""
    return np.array(pc.match_substring_regex(pa.array(text.array), f"^(?:{pattern})$"), dtype=bool)


def is_ascii(text: pd.Series) -> bool:
    """Whether every text is plain ASCII."""
    return bool(pc.all(pc.string_is_ascii(pa.array(text.array))).as_py())


def is_numeric(column: pd.Series) -> bool:
    """Whether the column's type is one of real numbers. Booleans are not."""
    return column.dtype.kind in "iuf"


def is_blank(column: pd.Series) -> NDArray[np.bool_]:
    """Which cells hold nothing."""
    if is_numeric(column):
        return column.isna().to_numpy(dtype=bool)
    codes, text = distinct_text(column)
    return matches(text, "")[codes]


def empty_rows(frame: pd.DataFrame) -> NDArray[np.bool_]:
    """Which rows are blank in every column. In a lone column of words, NA is one of them."""
    if len(frame.columns) == 1 and not is_numeric(frame.iloc[:, 0]):
        codes, text = _distinct_spellings(frame.iloc[:, 0])
        if not matches(text, "[-+.,0-9]+").any():
            return matches(text, "")[codes]
    empty = np.ones(len(frame), dtype=bool)
    for _, column in frame.items():
        if empty.any():
            empty[empty] = is_blank(column[empty])
    return empty


def stored_numbers(column: pd.Series) -> NDArray[np.float64]:
    """The cells that are numbers already and need no parsing, with NaN for the rest."""
    if is_numeric(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    if isinstance(column.dtype, pd.StringDtype):
        return np.full(len(column), np.nan)
    return np.array([_stored_number(value) for value in column], dtype=np.float64)


def _stored_number(value: object) -> float:
    return float(value) if isinstance(value, float | np.floating | Decimal) else np.nan
