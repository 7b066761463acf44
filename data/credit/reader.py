"""Reading a survey: one row for each person, with their answers and a credit outcome."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.credit.classes import BANDS, MAX_CLASSES, Classes, Naming, listed
from forerun.data.errors import InputError, counted, quoted
from forerun.data.tables import Source, Table, column_key, read_table

MAX_PEOPLE = 250_000
MIN_CLASS_ROWS = 5
MIN_NUMERIC_SHARE = 0.8  # a column is numeric if this share of its answers are numbers
_IDENTIFIER = re.compile(r"(^|_)(id|uuid|identifier|respondent|subject)$")
_SIGN = "[%$£€¥₹₩]"
# Thousands as in 1,200.50, the Indian 1,20,000 and 12.500.
_GROUPED = r"-?[1-9][0-9]{0,2}(?:(?:,[0-9]{2})*(?:,[0-9]{3})+(?:\.[0-9]{1,2})?|(?:\.[0-9]{3})+)"
_GROUP_MARK = r",|\.(?=[0-9]{3})"
_OUTCOME_NAMES = ("band", "score")


@dataclass(frozen=True)
class Survey:
    """`answers` holds floats, with NaN where missing, and categories, with "" where missing.

    `band` is each person's class, as its position in `classes`. Both are None for a score without
    cuts. `outcome` holds the keywords `band`, `score` and `cuts` with which the outcome was read.
    """

    answers: pd.DataFrame
    band: Ints | None
    classes: Classes | None
    score: Floats | None
    group: Any
    name: str
    notes: tuple[str, ...]
    simulated: bool
    outcome: dict[str, Any]


def read_survey(
    source: Source,
    *,
    band: str | None = None,
    score: str | None = None,
    cuts: Sequence[float] | None = None,
    naming: Naming | None = None,
    ignore: Collection[str] = (),
    group: str | None = None,
) -> Survey:
    """Every column but the outcome and those in `ignore` is an answer."""
    outcome, naming = check_outcome(band, score, cuts), naming or Naming()
    column, ignore = str(band or score), [ignore] if isinstance(ignore, str) else list(ignore)
    table = read_table(source, expect=[column])
    table.require(column, *ignore, *([group] if group else []))
    if len(table.frame) > MAX_PEOPLE:
        raise InputError(
            f"{table.name}: found {len(table.frame):,} rows. At most {MAX_PEOPLE:,} can be fitted."
        )
    classes, class_notes = _find_classes(table, naming, band, outcome["cuts"])
    bands, scores, has_outcome = read_outcome(table, classes, **outcome)
    answers, notes = read_answers(table, without=[column, *ignore])
    if not has_outcome.all():
        notes.append(
            f"Skipped {counted(int((~has_outcome).sum()), 'row')} with no {quoted(column)}."
        )
    answers = answers[has_outcome].reset_index(drop=True)
    if not (answers.nunique(dropna=False) > 1).any():
        raise InputError(
            f"{table.name}: no column but {quoted(column)} varies, so nothing can be learned."
        )
    if bands is not None and classes is not None:
        _check_class_sizes(bands, classes, table.name, outcome)
    notes = [*table.notes, *class_notes, *notes, *describe(answers)]
    return Survey(
        answers=answers,
        band=bands,
        classes=classes,
        score=scores,
        group=table.text(group, blank=True)[has_outcome] if group else None,
        name=table.name,
        notes=tuple(f"{table.name}: {note}" for note in notes),
        simulated=is_simulated(table),
        outcome=outcome,
    )


def check_outcome(
    band: str | None, score: str | None, cuts: Sequence[float] | None
) -> dict[str, Any]:
    if bool(band) == bool(score) or (band and cuts is not None):
        raise InputError("Name the outcome as either a band column, or a score column with cuts.")
    return {"band": band, "score": score, "cuts": None if cuts is None else check_cuts(cuts)}


def check_cuts(cuts: Sequence[float] | float) -> tuple[float, ...]:
    try:
        checked = tuple(map(float, [cuts] if isinstance(cuts, str | int | float) else cuts))
    except (TypeError, ValueError):
        checked = ()
    if not 0 < len(checked) < MAX_CLASSES or not np.isfinite(checked).all():
        raise InputError(
            f"cuts: found {cuts!r}, expected 1 to {MAX_CLASSES - 1} numbers, such as 620,800."
        )
    if (np.diff(checked) <= 0).any():
        raise InputError(
            f"cuts: {cuts_in_words(checked)} are out of order. Each must be below the next."
        )
    return checked


def cuts_in_words(cuts: Sequence[float]) -> str:
    """Such as "500, 620 and 800"."""
    *others, last = (f"{cut:g}" for cut in cuts)
    return f"{', '.join(others)} and {last}" if others else last


def _find_classes(
    table: Table, naming: Naming, band: str | None, cuts: Sequence[float] | None
) -> tuple[Classes | None, list[str]]:
    if not band:
        if cuts is None:
            return None, []
        classes = naming.of_cuts(len(cuts))
        return classes, naming.notes_on_adverse(classes)
    words = table.as_written(band, blank=True)
    where = f"{table.name}, column {quoted(table.find(band))}"
    if not (words != "").any():
        raise InputError(f"{where}: every row is blank, so there is no outcome to learn.")
    return naming.of_column(words[words != ""].tolist(), where)


def to_bands(score: Floats, cuts: Sequence[float]) -> Ints:
    """A score exactly at a cut belongs to the band below it."""
    return np.searchsorted(cuts, score).astype(np.int64)


def is_simulated(table: Table) -> bool:
    return bool(table.find("source")) and bool(
        (table.text("source", blank=True) == "simulated").any()
    )


def read_outcome(
    table: Table,
    classes: Classes | None,
    band: str | None,
    score: str | None,
    cuts: Sequence[float] | None,
) -> tuple[Ints | None, Floats | None, Bools]:
    """The classes and scores of the rows that have an outcome, and which rows those are."""
    if score:
        scores = table.numbers(score, blank=True)
        has_outcome = ~np.isnan(scores)
        scores = scores[has_outcome]
        return None if cuts is None else to_bands(scores, cuts), scores, has_outcome
    assert classes is not None  # only a score can be without
    words = table.as_written(str(band), blank=True)
    codes = classes.codes(words)
    invalid = np.flatnonzero((codes < 0) & (words != ""))
    if len(invalid):
        numerals = ", or 0, 1 or 2" if classes.labels == BANDS else ""
        raise table.reject(invalid[0], str(band), f"one of {listed(classes.labels)}{numerals}")
    return codes[codes >= 0], None, codes >= 0


def read_answers(table: Table, without: Collection[str]) -> tuple[pd.DataFrame, list[str]]:
    """The answers, and notes on what was taken as missing."""
    excluded = set(map(column_key, without))
    if is_simulated(table):
        excluded.add("source")
    answers: dict[str, Any] = {}
    notes = []
    for name in map(str, table.frame.columns):
        if column_key(name) in excluded:
            continue
        numbers, others = numbers_and_others(table, name)
        non_numeric = others[others != ""]
        numeric = np.isfinite(numbers).sum()
        if numeric < MIN_NUMERIC_SHARE * (numeric + len(non_numeric)):
            answers[name] = read_words(table, name)
            continue
        answers[name] = numbers
        if _mixes_percentages(table, name, numbers):
            notes.append(
                f"Column {quoted(name)} has numbers with and without a percent sign. 12% is read "
                "as 12, and not as 0.12."
            )
        if len(non_numeric):
            notes.append(
                f"Column {quoted(name)} holds numbers, so {counted(len(non_numeric), 'answer')} "
                f"in words, such as {quoted(non_numeric[0])}, counted as missing."
            )
    return pd.DataFrame(answers, index=pd.RangeIndex(len(table.frame))), notes


def _mixes_percentages(table: Table, name: str, numbers: Floats) -> bool:
    plain = table.numbers_or_nan(name)
    has_signs = np.isnan(plain[np.isfinite(numbers)]).any()
    return bool(
        has_signs and np.nan_to_num(plain).any() and "%" in "".join(table.text(name, blank=True))
    )


def read_words(table: Table, name: str) -> Any:
    """A column as case-folded text, with "" where it is blank."""
    words = pd.Series(table.text(name, blank=True), dtype=object).str.casefold()
    return words.to_numpy(object)


def numbers_and_others(table: Table, name: str) -> tuple[Floats, Any]:
    """A column's numbers, with NaN where there is none, and the words that stand there instead.

    Amounts such as $1,200 and 12.5% are the numbers 1200 and 12.5, if all have the same sign.
    """
    numbers = table.numbers_or_nan(name)
    others = np.full(len(numbers), "", object)
    if (lacking := np.isnan(numbers)).any():
        others[lacking] = read_words(table, name)[lacking]
        signs = pd.Series(pd.unique(others), dtype=object).str.extract(f"({_SIGN})")[0]
        if signs.nunique() == 1:
            bare = pd.Series(others, dtype=object).str.replace(_SIGN, "", regex=True)
            amounts = _as_numbers(table, name, bare)
            if "%" not in set(signs):  # where the table leaves it open: money has no third decimal
                whole = bare.str.strip().str.fullmatch(_GROUPED).to_numpy(bool) & np.isnan(amounts)
                amounts[whole] = bare[whole].str.replace(_GROUP_MARK, "", regex=True).astype(float)
            numbers = np.where(lacking, amounts, numbers)
            others[~np.isnan(numbers)] = ""
    return numbers, others


def _as_numbers(table: Table, name: str, words: "pd.Series[Any]") -> Floats:
    """These words in a column's place, read with the table's own decimal mark."""
    return table.take(np.arange(len(words)), {name: words.to_numpy()}).numbers_or_nan(name)


def describe(answers: pd.DataFrame) -> list[str]:
    """Notes on missing answers, and on columns that are constant or may not be answers."""
    notes = []
    missing = answers.isna() | (answers == "")
    if missing.any(axis=None):
        notes.append(
            f"{counted(int(missing.sum().sum()), 'answer')} missing, in "
            f"{counted(int(missing.any(axis='columns').sum()), 'row')}. Those rows are kept."
        )
    if constant := [quoted(name) for name in answers if answers[name].nunique(dropna=False) == 1]:
        notes.append(f"Left out, since everyone gave the same answer: {', '.join(constant)}.")
    for name, column in answers.items():
        continuous = column.dtype.kind == "f" and (column % 1 > 0).any()
        unique = len(column) >= 20 and not continuous and column.nunique() > 0.98 * len(column)
        if unique or _IDENTIFIER.search(column_key(name)):
            notes.append(
                f"Column {quoted(name)} looks like an identifier. If so, drop it with --ignore."
            )
        elif column.dtype.kind != "f" and (~column.duplicated(keep=False)).mean() > 0.5:
            notes.append(
                f"Column {quoted(name)} is read as categories, and most occur only once, so it "
                "tells little. If it holds amounts or dates, write them as plain numbers."
            )
        elif column_key(name) in _OUTCOME_NAMES:
            notes.append(
                f"Column {quoted(name)} looks like an outcome. If so, drop it with --ignore."
            )
    return notes


def _check_class_sizes(bands: Ints, classes: Classes, name: str, outcome: dict[str, Any]) -> None:
    """Three-band tables need only a row in each band, and a check reports a thin one."""
    counts = np.bincount(bands, minlength=len(classes)).tolist()
    needed = 1 if classes.labels == BANDS else MIN_CLASS_ROWS
    small = [class_size(classes, k, count) for k, count in enumerate(counts) if count < needed]
    if small:
        cuts = outcome["cuts"]
        how = f"with cuts {cuts_in_words(cuts)} on" if cuts else "in"
        raise InputError(
            f"{name}: {' and '.join(small)} {how} column "
            f"{quoted(outcome['band'] or outcome['score'])}. Every {classes.noun} needs at least "
            f"{counted(needed, 'row')}."
        )


def class_size(classes: Classes, position: int, count: int) -> str:
    size = f"has {counted(count, 'row')}" if count else "is empty"
    return f"{classes.phrase(position)} {size}"
