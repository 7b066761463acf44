"""Numbers written as text, with a decimal point or a decimal comma.

Nearly every numeral can be read in one way only. The exceptions look like 1,234 or 1.234, and
are settled by how the other numbers in the column, and then in the table, are written.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from forerun.data.errors import InputError, quoted
from forerun.data.tables.cells import (
    TEXT,
    as_text,
    distinct_text,
    is_ascii,
    is_numeric,
    matches,
    stored_numbers,
)

DECIMAL = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
UNAMBIGUOUS = (
    "a number that can be read in one way only (this mark could separate decimals or thousands): "
    "remove the thousands separators, or add a zero after the decimals"
)

_SAMPLE_ROWS = 500
_OTHER = {".": ",", ",": "."}
_GAPS = " '\u2019\u00a0\u2009\u202f"
_TO_ASCII = str.maketrans("−–－＋．，０１２３４５６７８９", "---+.,0123456789")
_ADDRESS = r"(?:(?:25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])\.){3}(?:25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])"


def _pattern(decimal: str) -> str:
    """Every numeral whose decimal mark, if it has one, is `decimal`."""
    group = _OTHER[decimal]
    thousands = rf"[1-9][0-9]{{0,2}}(?:[{group}{_GAPS}][0-9]{{3}})+"
    whole = f"(?:[0-9]+|{thousands})"
    return f"-?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"


@dataclass(frozen=True)
class Evidence:
    """The marks that some numerals use, beyond doubt, for decimals and for thousands."""

    decimal: frozenset[str] = frozenset()
    grouping: frozenset[str] = frozenset()

    def for_decimal(self, mark: str) -> bool:
        return mark in self.decimal or _OTHER[mark] in self.grouping


@dataclass(frozen=True)
class Convention:
    """How a whole table writes its numbers."""

    #: The decimal mark that goes with the format: "," for semicolons, None for tabs and pipes.
    usual: str | None = "."
    pooled: Evidence = Evidence()

    @classmethod
    def of(cls, columns: Iterable["Numerals"], usual: str | None) -> Self:
        """Pool the evidence of a table's columns, leaving out those that are mostly words."""
        found = [column.evidence for column in columns if column.mostly_numbers]
        decimal = frozenset(mark for evidence in found for mark in evidence.decimal)
        grouping = frozenset(mark for evidence in found for mark in evidence.grouping)
        return cls(usual, Evidence(decimal, grouping))

    def decimal_mark(self, mark: str, column: Evidence) -> str | None:
        """The decimal mark of a column's numerals of the form 1{mark}234, or None if ambiguous."""
        other = _OTHER[mark]
        for evidence in (column, self.pooled):
            if evidence.for_decimal(mark):
                agreed = not evidence.for_decimal(other)
                return mark if agreed or (mark == self.usual and evidence is not column) else None
            if evidence.for_decimal(other):
                # A stray "3.5" in a semicolon file is too little evidence to read 12,546 as 12546.
                return other if mark != self.usual or mark in evidence.grouping else None
        return "." if mark == "." and self.usual != "," else None


@dataclass(frozen=True)
class Numerals:
    """A column's cells, classified by the ways in which each can be read as a number.

    Patterns are matched once for each distinct text, which `codes` maps back to the rows.
    """

    stored: NDArray[np.float64]
    codes: NDArray[np.intp]
    text: pd.Series
    fits: dict[str, NDArray[np.bool_]]
    ambiguous: dict[str, NDArray[np.bool_]]
    evidence: Evidence

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        """Classify the cells of a column of any type."""
        stored = stored_numbers(column)
        codes, text = distinct_text(column.where(np.isnan(stored)))
        if not is_ascii(text):
            text = text.str.translate(_TO_ASCII)
        if matches(text, "[+].*").any():
            text = text.str.replace(r"^\+([0-9.,])", r"\1", regex=True)

        fits = {mark: matches(text, _pattern(mark)) for mark in _OTHER}
        # A column of hosts such as 192.168.100.101 is not one of thousands.
        if not fits["."].any() and matches(text, f"{_ADDRESS}|").all():
            fits[","] = fits["."]
        has = {mark: matches(text, f".*[{mark}].*") for mark in _OTHER}
        only = {mark: fits[mark] & ~fits[other] for mark, other in _OTHER.items()}
        evidence = Evidence(
            decimal=frozenset(mark for mark in _OTHER if (only[mark] & has[mark]).any()),
            grouping=frozenset(mark for mark in _OTHER if (only[_OTHER[mark]] & has[mark]).any()),
        )
        ambiguous = {mark: fits["."] & fits[","] & has[mark] for mark in _OTHER}
        return cls(stored, codes, text, fits, ambiguous, evidence)

    @property
    def mostly_numbers(self) -> bool:
        return bool(self._words.sum() <= (self.fits["."] | self.fits[","]).sum())

    @property
    def all_numbers(self) -> bool:
        """Whether every cell is a number or blank. Codes such as 007 do not count as numbers."""
        return not self._words.any() and not matches(self.text, "0[0-9]+").any()

    @cached_property
    def _words(self) -> NDArray[np.bool_]:
        return ~(self.fits["."] | self.fits[","] | matches(self.text, ""))

    def plain(self, convention: Convention) -> pd.Series:
        """Each distinct numeral as Python writes it, and missing if it is not surely a number."""
        use = {mark: self.fits[mark].copy() for mark in _OTHER}
        for mark, cells in self.ambiguous.items():
            if cells.any():
                # Next to an ungrouped 4608, the mark in 12,546 does not group thousands.
                ungrouped = matches(self.text, "-?[1-9][0-9]{3,}").any()
                evidence = self.evidence
                if ungrouped and evidence == Evidence():
                    evidence = Evidence(decimal=frozenset(mark))
                decimal = convention.decimal_mark(mark, evidence)
                for reading in _OTHER:
                    use[reading][cells] = reading == decimal
        text = self.text
        if not matches(text, f".*[,{_GAPS}].*").any() and not (use[","] & ~use["."]).any():
            return text.where(use["."])
        text = text.str.replace(f"[{_GAPS}]", "", regex=True)
        with_comma = text.str.replace(".", "").str.replace(",", ".")
        return text.str.replace(",", "").where(use["."], with_comma.where(use[","]))

    def read(self, convention: Convention) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Each row's number, or NaN, and the rows that are NaN because they read two ways."""
        plain = self.plain(convention)
        values = plain.astype("float64[pyarrow]").to_numpy(dtype=np.float64, na_value=np.nan)
        ambiguous = (self.ambiguous["."] | self.ambiguous[","]) & np.isnan(values)
        numbers = np.where(np.isnan(self.stored), values[self.codes], self.stored)
        return numbers, ambiguous[self.codes]


def assign_types(
    cells: pd.DataFrame, usual_decimal: str | None, row_prefix: str
) -> tuple[pd.DataFrame, Convention]:
    """The columns as numbers where every cell is one, and how the numbers were written."""
    columns: dict[object, pd.Series] = {}
    written: dict[object, Numerals] = {}
    for name, column in cells.items():
        if is_numeric(column):
            columns[name] = _widened(column)
            continue
        if len(column) > _SAMPLE_ROWS and column.dtype == TEXT:
            written[name] = Numerals.of(column.iloc[:_SAMPLE_ROWS])
            if (numbers := _cast(column, written[name])) is not None:
                columns[name] = numbers
                continue
        written[name] = Numerals.of(column)

    convention = Convention.of(written.values(), usual_decimal)
    for name, column in cells.items():
        if name not in columns:
            columns[name] = _parsed(column, written[name], convention, row_prefix)
    return pd.DataFrame({name: columns[name] for name in cells}), convention


def _cast(column: pd.Series, sample: Numerals) -> pd.Series | None:
    """A fast path for a long column of plain numerals, or None if it needs `_parsed`."""
    if not sample.all_numbers:
        return None
    text = pa.array(column.array)
    padded = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    # Arrow would read the codes 007 and 0x1F as numbers.
    if pc.any(pc.invert(pc.match_substring(text.filter(padded), "."))).as_py():
        return None
    kind = pa.float64() if "." in sample.evidence.decimal else pa.int64()
    try:
        numbers = pc.if_else(pc.equal(text, ""), None, text).cast(kind)
    except pa.ArrowInvalid:
        return None
    if not pc.all(pc.is_finite(numbers)).as_py():
        return None
    return _widened(pd.Series(pd.arrays.ArrowExtensionArray(numbers), index=column.index))


def _widened(column: pd.Series) -> pd.Series:
    """Stored numbers of any width as int64 or float64."""
    if column.dtype.kind == "f":
        return column.astype(np.float64)
    if column.hasnans:
        exact = column.dropna().between(-(2**53), 2**53).all()
        return column.astype(np.float64) if exact else _text_column(column)
    return column.astype(np.int64) if column.max() < 2**63 else _text_column(column)


def _parsed(
    column: pd.Series, numerals: Numerals, convention: Convention, row_prefix: str
) -> pd.Series:
    """A column of numerals as numbers, unless that would lose digits of an identifier."""
    if not numerals.all_numbers:
        return _text_column(column)
    values, ambiguous = numerals.read(convention)
    if ambiguous.any():
        position = int(ambiguous.argmax())
        raise InputError(
            f"{row_prefix} {column.index[position]}, column {quoted(column.name)}: "
            f"found {quoted(column.iloc[position])}, expected {UNAMBIGUOUS}"
        )
    if np.isinf(values).any():
        return _text_column(column)
    fractions = (np.floor(values) < values).any() or not np.isnan(numerals.stored).all()
    if fractions or (plain := numerals.plain(convention)).str.contains("[.eE]").any():
        return pd.Series(values, index=column.index)
    if (np.abs(values) >= 2**63).any():
        return _text_column(column)
    return _widened(plain.astype("int64[pyarrow]").take(numerals.codes).set_axis(column.index))


def _text_column(column: pd.Series) -> pd.Series:
    text = as_text(column)
    return text.mask(text == "")
