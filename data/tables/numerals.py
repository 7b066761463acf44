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
from numpy.typing import NDArray

from forerun.data.tables.cells import distinct_text, is_ascii, matches, stored_numbers

UNAMBIGUOUS = (
    "a number that can be read in one way only (this mark could separate decimals or thousands): "
    "remove the thousands separators, or add a zero after the decimals"
)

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
    """What is known about how a whole table writes its numbers."""

    #: The decimal mark that goes with the format: "," for semicolons, None for tabs and pipes.
    usual: str | None = "."
    seen: Evidence = Evidence()

    @classmethod
    def of(cls, columns: Iterable["Numerals"], usual: str | None) -> Self:
        """Pool the evidence of a table's columns, leaving out those that are mostly words."""
        found = [column.evidence for column in columns if column.mostly_numbers]
        decimal = frozenset(mark for evidence in found for mark in evidence.decimal)
        grouping = frozenset(mark for evidence in found for mark in evidence.grouping)
        return cls(usual, Evidence(decimal, grouping))

    def decimal_mark(self, mark: str, column: Evidence) -> str | None:
        """The decimal mark of a column's numerals of the form 1{mark}234, or None if in doubt."""
        other = _OTHER[mark]
        for evidence in (column, self.seen):
            if evidence.for_decimal(mark):
                agreed = not evidence.for_decimal(other)
                return mark if agreed or (mark == self.usual and evidence is not column) else None
            if evidence.for_decimal(other):
                # A stray "3.5" in a semicolon file is too little to make 12,546 a thousandfold.
                return other if mark != self.usual or mark in evidence.grouping else None
        return "." if mark == "." and self.usual != "," else None


@dataclass(frozen=True)
class Numerals:
    """A column's cells, sorted by the ways in which each can be read as a number.

    Patterns are matched once for each distinct text, which `codes` maps back to the rows.
    """

    stored: NDArray[np.float64]
    codes: NDArray[np.intp]
    text: pd.Series
    fits: dict[str, NDArray[np.bool_]]
    doubtful: dict[str, NDArray[np.bool_]]
    evidence: Evidence

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        """Sort the cells of a column of any type."""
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
        doubtful = {mark: fits["."] & fits[","] & has[mark] for mark in _OTHER}
        return cls(stored, codes, text, fits, doubtful, evidence)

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
        for mark, cells in self.doubtful.items():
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
        ambiguous = (self.doubtful["."] | self.doubtful[","]) & np.isnan(values)
        numbers = np.where(np.isnan(self.stored), values[self.codes], self.stored)
        return numbers, ambiguous[self.codes]
