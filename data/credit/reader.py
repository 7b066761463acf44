"""Reading a survey: one row for each person, with their answers and a credit outcome."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, counted, quoted
from forerun.data.tables import Source, Table, column_key, read_table

BANDS = ("low", "medium", "high")
MAX_PEOPLE = 20_000
MIN_NUMERIC_SHARE = 0.8  # a column is numeric if this share of its answers are numbers
_IDENTIFIER = re.compile(r"(^|_)(id|uuid|identifier|respondent|subject)$")
_OUTCOME_NAMES = ("band", "score")


@dataclass(frozen=True)
class Survey:
    """`answers` holds floats, with NaN where missing, and categories, with "" where missing.

    `band` is None for a score without cuts. `outcome` holds the keywords `band`, `score` and
    `cuts` with which the outcome was read.
    """

    answers: pd.DataFrame
    band: Ints | None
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
    ignore: Collection[str] = (),
    group: str | None = None,
) -> Survey:
    """Every column but the outcome and those in `ignore` is an answer."""
    outcome = check_outcome(band, score, cuts)
    column, ignore = str(band or score), [ignore] if isinstance(ignore, str) else list(ignore)
    table = read_table(source, expect=[column])
    table.require(column, *ignore, *([group] if group else []))
    if len(table.frame) > MAX_PEOPLE:
        raise InputError(
            f"{table.name}: found {len(table.frame):,} rows. At most {MAX_PEOPLE:,} can be fitted."
        )
    bands, scores, has_outcome = read_outcome(table, **outcome)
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
    if bands is not None:
        _check_no_empty_band(bands, table.name, outcome)
    return Survey(
        answers=answers,
        band=bands,
        score=scores,
        group=table.text(group, blank=True)[has_outcome] if group else None,
        name=table.name,
        notes=tuple(f"{table.name}: {note}" for note in [*table.notes, *notes, *describe(answers)]),
        simulated=is_simulated(table),
        outcome=outcome,
    )


def check_outcome(
    band: str | None, score: str | None, cuts: Sequence[float] | None
) -> dict[str, Any]:
    if bool(band) == bool(score) or (band and cuts is not None):
        raise InputError(
            "Name the outcome as either a band column, or a score column with two cuts."
        )
    return {"band": band, "score": score, "cuts": None if cuts is None else check_cuts(cuts)}


def check_cuts(cuts: Sequence[float]) -> tuple[float, float]:
    try:
        low, high = map(float, cuts)
    except (TypeError, ValueError):
        raise InputError(f"cuts: found {cuts!r}, expected two numbers, such as 620,800.") from None
    if not -math.inf < low < high < math.inf:
        raise InputError(
            f"cuts: {low:g} and {high:g} are out of order. The first must be below the second."
        )
    return low, high


def to_bands(score: Floats, cuts: Sequence[float]) -> Ints:
    """A score exactly at a cut belongs to the band below it."""
    return np.searchsorted(cuts, score).astype(np.int64)


def is_simulated(table: Table) -> bool:
    return bool(table.find("source")) and bool(
        (table.text("source", blank=True) == "simulated").any()
    )


def read_outcome(
    table: Table, band: str | None, score: str | None, cuts: Sequence[float] | None
) -> tuple[Ints | None, Floats | None, Any]:
    """The bands and scores of the rows that have an outcome, and which rows those are."""
    if score:
        scores = table.numbers(score, blank=True)
        has_outcome = ~np.isnan(scores)
        scores = scores[has_outcome]
        return None if cuts is None else to_bands(scores, cuts), scores, has_outcome
    words = pd.Index(table.text(str(band), blank=True)).str.casefold()
    codes = pd.Index(["0", "1", "2", *BANDS]).get_indexer(words)
    invalid = np.flatnonzero((codes < 0) & (words != ""))
    if len(invalid):
        raise table.reject(invalid[0], str(band), "0, 1 or 2, or low, medium or high")
    return codes[codes >= 0].astype(np.int64) % len(BANDS), None, codes >= 0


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
        numbers, words = numbers_and_words(table, name)
        if np.isfinite(numbers).sum() < MIN_NUMERIC_SHARE * (words != "").sum():
            answers[name] = words
            continue
        answers[name] = numbers
        if len(non_numeric := words[np.isnan(numbers) & (words != "")]):
            notes.append(
                f"Column {quoted(name)} holds numbers, so {counted(len(non_numeric), 'answer')} "
                f"in words, such as {quoted(non_numeric[0])}, counted as missing."
            )
    return pd.DataFrame(answers, index=pd.RangeIndex(len(table.frame))), notes


def numbers_and_words(table: Table, name: str) -> tuple[Floats, Any]:
    """A column as numbers, with NaN where there is none, and as case-folded text."""
    words = pd.Series(table.text(name, blank=True), dtype=object).str.casefold()
    return table.numbers_or_nan(name), words.to_numpy(object)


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
        elif column_key(name) in _OUTCOME_NAMES:
            notes.append(
                f"Column {quoted(name)} looks like an outcome. If so, drop it with --ignore."
            )
    return notes


def _check_no_empty_band(bands: Ints, name: str, outcome: dict[str, Any]) -> None:
    counts = np.bincount(bands, minlength=len(BANDS))
    if counts.min() == 0:
        cuts = outcome["cuts"]
        how = f"with cuts {cuts[0]:g} and {cuts[1]:g} on" if cuts else "in"
        raise InputError(
            f"{name}: the {BANDS[counts.argmin()]} band is empty {how} column "
            f"{quoted(outcome['band'] or outcome['score'])}. Every band needs at least one row."
        )
