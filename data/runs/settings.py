"""Reading the settings of runs, each as numbers or as the labels of categories."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import quoted
from forerun.data.runs.roles import Roles, logged_settings
from forerun.data.tables import Table, column_key
from forerun.data.tables.cells import BLANK_WORD, is_numeric

MAX_VERSIONS = 200
# Certainly a number, although its mark may separate either decimals or thousands.
_AMBIGUOUS = r"[-+]?[0-9]{1,3}[.,][0-9]{3}"
_CODE = r"0[0-9]+|[0-9]{19,}"
_VERSION = re.compile(r"([0-9]{1,4})(?:\.([0-9]{1,2}))?")
_VERSION_NAME = re.compile(
    r"(.*_)?(.*version|ver|release|python|py|ruby|perl|php|java|jdk|go|rust|julia|scala|gcc|clang"
    r"|llvm|cuda|spark|numpy|torch|pytorch|tensorflow|ubuntu)"
)


def read_setting(table: Table, name: str, *, numeric: bool) -> Floats | pd.Series:
    return table.numbers(name) if numeric else pd.Series(table.labels(name), dtype=object)


def read_settings(table: Table, roles: Roles, numeric: Mapping[str, bool]) -> pd.DataFrame:
    """`numeric` names the settings in order, and says which of them are numbers."""
    columns = {}
    for name in numeric:
        columns[name] = read_setting(table, name, numeric=numeric[name])
        is_amount = name in (roles.machines, roles.volume)
        if is_amount and (invalid := np.asarray(columns[name]) <= 0).any():
            raise table.reject(int(invalid.argmax()), name, "a number above 0")
    return pd.DataFrame(columns, index=range(len(table.frame)))


def readable(table: Table, roles: Roles, numeric: Mapping[str, bool]) -> Bools:
    """The rows for which `read_settings` would raise no error."""
    good = np.ones(len(table.frame), bool)
    for name in numeric:
        if name in (roles.machines, roles.volume):
            good &= table.numbers_or_nan(name) > 0
        elif numeric[name]:
            good &= ~np.isnan(table.numbers_or_nan(name))
        else:
            good &= table.labels(name, blank=True) != ""
    return good


def holds_numbers(table: Table, name: str, roles: Roles) -> bool:
    """A stray word among numbers is a mistake to report, not a reason to make categories."""
    if name in (roles.by, roles.machines, roles.volume):
        return name != roles.by
    numbers = table.numbers_or_nan(name)
    few = len(np.unique(numbers)) <= MAX_VERSIONS
    if few and _are_versions(name, set(table.as_written(name, blank=True)) - {""}):
        return False
    if is_numeric(table.frame[table.find(name)]):
        return True
    text, read = pd.Series(table.text(name, blank=True), dtype=object), ~np.isnan(numbers)
    if text.str.fullmatch(_CODE).any():
        return False
    if name in logged_settings(table):  # The command was run with each value, so none is a typo.
        return bool(read.all())
    if not (text != "").any():
        return False
    return bool((read | text.str.fullmatch(_AMBIGUOUS)).sum() >= 0.75 * (text != "").sum())


def _are_versions(name: str, texts: Collection[str]) -> bool:
    """Whether numerals such as 3.9 and 3.10 are versions, by the column's name or by themselves.

    Decimals are written either all to one length or without a zero at the end. So 3.10 is a
    version beside a 3.9 or a 3.1, and a number beside 2.50.
    """
    if any(re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,2}){2}", text) for text in texts):
        return True
    found = [version.groups("") for text in texts if (version := _VERSION.fullmatch(text))]
    if len(found) < len(texts) or not any(minor for _, minor in found):
        return False
    if _VERSION_NAME.fullmatch(column_key(name)):
        return True
    if any(minor.startswith("0") for _, minor in found):
        return False
    has_short = any(len(minor) == 1 for _, minor in found)
    for major, minor in found:
        if has_short and minor.endswith("0"):
            # Below 1, decimals are so much commoner that only the next version is evidence.
            near = [int(minor) + 1] if major == "0" else [int(minor) + n for n in (-2, -1, 1, 2)]
            if major != "0" and minor == "10":
                near.append(1)
            if any((major, str(other)) in found for other in near):
                return True
    return False


def category_notes(settings: pd.DataFrame, names: Collection[str | None]) -> list[str]:
    """What may surprise the user about the settings that were read as categories.

    `names` are the columns that are categories whatever they hold.
    """
    notes = []
    for name, values in settings.select_dtypes(exclude="number").items():
        words = pd.Series(values.unique(), dtype=object)
        # Values such as 4GB and 8GB have an order, which the model cannot see.
        if len(words) > 1 and name not in names and words.str.match("[0-9]").mean() > 0.5:
            notes.append(
                f"{quoted(name)} is not all plain numbers, so its values, such as "
                f"{quoted(max(words, key=len))}, are categories without an order."
            )
        if len(blanks := words[words.str.fullmatch(BLANK_WORD).to_numpy(bool)]):
            notes.append(f"In {quoted(name)}, {quoted(blanks.iloc[0])} is a category, not a blank.")
        # A spreadsheet turns true into TRUE. But -c and -C may be two flags, so they stay apart.
        first: dict[str, str] = {}
        for word in words:
            if (other := first.setdefault(word.casefold(), word)) != word:
                notes.append(
                    f"{quoted(name)} has both {quoted(other)} and {quoted(word)}, which are two "
                    "categories. If they are one, spell them alike."
                )
                break
    return notes
