"""The classes of an outcome: their labels, their order, and which of them is adverse."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Ints
from forerun.data.errors import InputError, first_few, quoted
from forerun.data.tables.cells import spell

BANDS = ("low", "medium", "high")
BAND_NUMERALS = ("0", "1", "2")
MAX_CLASSES = 10
ADVERSE_WORDS = ("bad", "default", "defaulted", "charged off", "delinquent", "low", "yes", "true")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


@dataclass(frozen=True)
class Classes:
    """`adverse` is the position of the class whose risk is forecast: the positive class."""

    labels: tuple[str, ...]
    ordered: bool
    adverse: int

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def adverse_label(self) -> str:
        return self.labels[self.adverse]

    @property
    def noun(self) -> str:
        return "band" if set(self.labels) <= set(BANDS) else "class"

    @property
    def plural(self) -> str:
        return "bands" if self.noun == "band" else "classes"

    def word(self, position: int | None = None) -> str:
        """A label as it stands in a sentence, by default the adverse one: low, or “bad”."""
        label = self.labels[self.adverse if position is None else position]
        return label if self.noun == "band" else f"“{label}”"

    def phrase(self, position: int | None = None) -> str:
        """Such as "the low band", or "the class “bad”"."""
        word = self.word(position)
        return f"the {word} band" if self.noun == "band" else f"the class {word}"

    def codes(self, words: Iterable[str]) -> Ints:
        """Each word's position among the labels, whatever its case, or −1 if it is none of them."""
        positions = {label.casefold(): k for k, label in enumerate(self.labels)}
        if self.labels == BANDS:
            positions |= {n: positions[b] for n, b in zip(BAND_NUMERALS, BANDS, strict=True)}
        index, distinct = pd.factorize(np.array(list(words), object))
        found = [positions.get(printable(word).casefold(), -1) for word in distinct]
        return np.array(found, np.int64)[index]


THREE_BANDS = Classes(BANDS, ordered=True, adverse=0)


@dataclass(frozen=True)
class Naming:
    """What the user said of the classes. Whatever is None is taken from the outcome."""

    labels: tuple[str, ...] | None = None
    ordered: bool | None = None
    adverse: str | None = None

    @classmethod
    def checked(cls, classes: Any, ordered: Any, adverse: Any) -> "Naming":
        if ordered is not None and not isinstance(ordered, bool):
            raise InputError(f"ordered: found {ordered!r}, expected True, False or None.")
        labels = None
        if classes is not None:
            if isinstance(classes, str | set | frozenset) or not isinstance(classes, Iterable):
                raise InputError(
                    f"classes: found {classes!r}, expected a list of labels in their order, "
                    "such as ['good', 'late', 'bad']."
                )
            labels = tuple(printable(spell(label)) for label in classes)
            if "" in labels or len(set(labels)) < len(labels):
                raise InputError(f"classes: found {listed(labels)}, expected each label once.")
            _check_labels(labels, "classes")
        return cls(labels, ordered, None if adverse is None else printable(spell(adverse)))

    def of_cuts(self, cuts: int) -> Classes:
        """The classes between this many cuts. Without a telling word, the lowest is adverse."""
        numbered = tuple(map(str, range(1, cuts + 2)))
        labels = self.labels or {1: ("low", "high"), 2: BANDS}.get(cuts, numbered)
        if len(labels) != cuts + 1:
            raise InputError(
                f"classes: found {len(labels)} labels, {listed(labels)}, but the cuts make "
                f"{cuts + 1} classes."
            )
        return self._classes(labels, has_order=True, guess=_telling(labels) or 0)

    def notes_on_adverse(self, classes: Classes) -> list[str]:
        if self.adverse is not None or classes.labels == BANDS:
            return []
        taken = quoted(classes.adverse_label)
        return [f"The adverse class is taken to be {taken}. Name another with --adverse."]

    def of_column(self, words: Sequence[str], where: str) -> tuple[Classes, list[str]]:
        """The classes of a column without blanks, and notes on what had to be assumed."""
        counts: Counter[str] = Counter()
        for word, count in Counter(words).items():
            counts[printable(word)] += count
        bands = THREE_BANDS.codes(counts)
        if self.labels is None and set(bands) == {0, 1, 2}:
            return self._classes(BANDS, has_order=True, guess=0), []
        if self.labels is None or Classes(self.labels, True, 0).codes(counts).min() < 0:
            _check_labels(sorted(counts), where)
        else:
            _check_case(sorted(counts), where)
        natural = _natural_order(list(counts))
        labels = self.labels or natural or tuple(sorted(counts, key=str.casefold))
        has_order = bool(self.labels or natural)
        if self.ordered and not has_order and len(labels) > 2:
            raise InputError(
                f"{where}: the order of {listed(labels)} is not known. Give it with --classes."
            )
        classes = self._classes(labels, has_order, _likely_adverse(labels, has_order, counts))
        notes = []
        if self.labels is None and self.ordered is None and len(labels) > 2:
            notes.append(
                f"The classes are taken to be in the order {listed(labels)}. If they are not, "
                "give --classes or --unordered."
                if has_order
                else "The classes are taken to have no order. If they have one, give --classes."
            )
        return classes, notes + self.notes_on_adverse(classes)

    def _classes(self, labels: tuple[str, ...], has_order: bool, guess: int) -> Classes:
        adverse = guess
        if self.adverse is not None:
            adverse = int(Classes(labels, has_order, guess).codes([self.adverse])[0])
            if adverse < 0:
                raise InputError(
                    f"adverse: found {quoted(self.adverse)}, expected one of {listed(labels)}."
                )
        for end in ("lower", "upper"):
            if (clash := f"{labels[adverse]}_{end}") in labels:
                raise InputError(
                    f"The class {quoted(clash)} would share its column of a forecast with the "
                    f"interval for {quoted(labels[adverse])}. Rename it."
                )
        return Classes(labels, has_order and self.ordered in (None, True), adverse)


def printable(text: object) -> str:
    """A user's word without control characters, which no page or column name should hold."""
    return _CONTROL.sub(" ", str(text)).strip()


def listed(labels: Iterable[str]) -> str:
    return first_few([quoted(label) for label in labels], limit=MAX_CLASSES + 2) or "none"


def _check_labels(labels: Sequence[str], where: str) -> None:
    _check_case(labels, where)
    if len(labels) < 2:
        raise InputError(
            f"{where}: found only one class, {listed(labels)}. At least two are needed."
        )
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"{where}: found {len(labels):,} classes, {listed(labels)}. At most {MAX_CLASSES} can "
            "be fitted: merge some, or cut a number into classes with --score and --cuts."
        )


def _check_case(labels: Sequence[str], where: str) -> None:
    spellings = Counter(label.casefold() for label in labels)
    if alike := [label for label in labels if spellings[label.casefold()] > 1]:
        raise InputError(
            f"{where}: the labels {listed(sorted(alike, key=str.casefold))} differ only in case. "
            "Spell each class in one way."
        )


def _natural_order(labels: Sequence[str]) -> tuple[str, ...] | None:
    """Numbers, single letters and the bands' names have an order that needs no telling."""
    if all(label.casefold() in BANDS for label in labels):
        return tuple(sorted(labels, key=lambda label: BANDS.index(label.casefold())))
    if _are_letters(labels):
        return tuple(sorted(labels, key=str.casefold))
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
    if all(map(math.isfinite, numbers)):
        return tuple(label for _, label in sorted(zip(numbers, labels, strict=True)))
    return None


def _are_letters(labels: Sequence[str]) -> bool:
    """Grades from A on, unlike initials such as L, M and H. Two letters need no order."""
    last = "z" if len(labels) == 2 else chr(ord("a") + MAX_CLASSES - 1)
    return all(len(label) == 1 and "a" <= label.casefold() <= last for label in labels)


def _telling(labels: Sequence[str], *others: str) -> int | None:
    """The position of a label that says that its class is adverse."""
    words = [label.casefold() for label in labels]
    return next((words.index(word) for word in (*ADVERSE_WORDS, *others) if word in words), None)


def _likely_adverse(labels: tuple[str, ...], has_order: bool, counts: Counter[str]) -> int:
    """A telling word, a raised flag, the last of a scale, the lowest number, or the rarest."""
    words = [label.casefold() for label in labels]
    flags = {"1"} if set(words) == {"0", "1"} else {"y"} if set(words) == {"n", "y"} else set()
    if (telling := _telling(labels, *flags)) is not None:
        return telling
    if has_order and len(labels) > 2:
        if _are_letters(labels):
            return words.index(max(words))
        natural = _natural_order(labels)
        return labels.index(natural[0]) if natural else len(labels) - 1
    sizes = {label.casefold(): count for label, count in counts.items()}
    return int(np.argmin([sizes.get(word, 0) for word in words]))
