"""The protocol of an evaluation: repeated cross-validation, on folds that all methods share.

A score is divided into classes at one set of cuts, or at each set along a sweep, and the
cross-validation is done at each.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product, starmap
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.credit.classes import Classes, Naming
from forerun.data.credit.reader import Survey, check_cuts, class_size, cuts_in_words, to_bands
from forerun.data.errors import InputError, counted
from forerun.inference.evaluation.methods import MAX_ROWS, METHODS, Fold, stratified_folds
from forerun.inference.seeds import check_whole, stream

STEPS = {"short": 5, "full": 9}
REPEATS = {"short": 3, "full": 50}
SHORT_REPEATS_OF_ONE_CUT = 15  # as many fits as the short sweep

# Of the score, for the first and last cut at each end of the default sweep.
END_QUANTILES = ((0.1, 0.55), (0.7, 0.9))
MIN_BAND_ROWS = 4  # leaves two for tuning, even with two folds


@dataclass(frozen=True)
class Cut:
    """One division of the people into classes. `at` is None if the classes came as a column."""

    at: tuple[float, ...] | None
    band: Ints
    classes: Classes

    @property
    def name(self) -> str:
        if self.at is None:
            return f"the given {self.classes.plural}"
        return f"{'cuts' if len(self.at) > 1 else 'the cut'} {cuts_in_words(self.at)}"

    @property
    def columns(self) -> dict[str, float]:
        """The cuts under the names that they have in a table of results."""
        at = self.at or ()
        names = ("low", "high") if len(at) == 2 else range(1, len(at) + 1)
        return {f"cut_{name}": cut for name, cut in zip(names, at, strict=True)}

    @property
    def adverse(self) -> Bools:
        return np.equal(self.band, self.classes.adverse)


class Split(NamedTuple):
    """The unit of work: every method, fitted with one fold held out."""

    cut: int
    repeat: int
    fold: int


@dataclass(frozen=True)
class Protocol:
    """All that determines an evaluation's forecasts. It is what the workers are sent."""

    answers: pd.DataFrame
    cuts: tuple[Cut, ...]
    methods: tuple[str, ...]
    folds: int
    repeats: int
    effort: str
    seed: int

    @property
    def classes(self) -> Classes:
        return self.cuts[0].classes

    def splits(self) -> list[Split]:
        counts = len(self.cuts), self.repeats, self.folds
        return list(starmap(Split, product(*map(range, counts))))

    def test_rows(self, split: Split) -> Bools:
        rng = stream(self.seed, "folds", split.repeat)
        return stratified_folds(self.cuts[split.cut].band, self.folds, rng)[split.fold]

    def predict(self, split: Split) -> Floats:
        """Probabilities as methods × test rows × classes, learned from the other rows."""
        test = self.test_rows(split)
        band = self.cuts[split.cut].band[~test]
        fold = Fold(self.answers[~test], band, self.classes, self.answers[test])
        seed = int(stream(self.seed, "fit", *split).integers(2**31))
        # Splits run in parallel already, and one thread gives the same rounding on any core count.
        with threadpool_limits(1):
            return np.array(
                [METHODS[name].forecast(fold, seed, self.effort) for name in self.methods]
            )


def plan_protocol(
    survey: Survey,
    *,
    naming: Naming | None = None,
    sweep: Sequence[Sequence[float]] | None,
    methods: tuple[str, ...],
    folds: int,
    repeats: int | None,
    steps: int | None,
    effort: str,
    seed: int,
) -> tuple[Protocol, list[str]]:
    """The protocol, with the defaults of `effort` for any None, and notes for the user."""
    folds = check_whole("folds", folds, 2, 1000)
    notes: list[str] = []
    default_repeats = REPEATS[effort]
    if survey.band is not None and survey.classes is not None:
        if sweep is not None or steps is not None:
            raise InputError("A sweep, or its steps, needs a score column without fixed cuts.")
        cuts = [given_cut(survey, survey.band, survey.classes, folds)]
        default_repeats = max(default_repeats, SHORT_REPEATS_OF_ONE_CUT)
    else:
        assert survey.score is not None
        steps = check_whole("steps", STEPS[effort] if steps is None else steps, 2, 100)
        cuts, notes = sweep_cuts(survey.score, sweep, steps, folds, naming or Naming())
    repeats = check_whole("repeats", default_repeats if repeats is None else repeats, 1, 1000)
    protocol = Protocol(survey.answers, tuple(cuts), methods, folds, repeats, effort, seed)
    return protocol, [*notes, *_duplicate_notes(survey)]


def choose_methods(
    names: str | Collection[str] | None, sample: bool, rows: int
) -> tuple[tuple[str, ...], list[str]]:
    """These methods, or the usual ones, in their usual order, and notes for the user.

    `sample` swaps the variational GP for NUTS.
    """
    too_large = {name for name, limit in MAX_ROWS.items() if rows > limit}
    notes = []
    if names is None:
        names = METHODS.keys() - {"gp-nuts", "gp-isotropic"}
        if left_out := sorted(names & too_large):
            notes.append(f"Left out, since {rows:,} rows are too many: {', '.join(left_out)}.")
        names -= too_large
    wanted = {names} if isinstance(names, str) else set(names)
    if not wanted or not wanted <= METHODS.keys():
        found = ", ".join(sorted(map(repr, wanted - METHODS.keys()))) or "none"
        raise InputError(f"methods: found {found}, expected some of {', '.join(METHODS)}.")
    if sample:
        wanted = wanted - {"gp"} | {"gp-nuts"}
    if refused := sorted(wanted & too_large):
        raise InputError(
            f"methods: {refused[0]} takes at most {MAX_ROWS[refused[0]]:,} rows, and there are "
            f"{rows:,}."
        )
    return tuple(name for name in METHODS if name in wanted), notes


def _duplicate_notes(survey: Survey) -> list[str]:
    outcome = pd.Series(survey.band if survey.score is None else survey.score)
    copies = pd.concat([survey.answers, outcome], axis="columns").duplicated().sum()
    if not copies:
        return []
    return [
        f"Rows that repeat an earlier row: {copies:,}. They count as separate people. If they are "
        "copies, remove them: a method that has seen one copy looks too good on the other."
    ]


def given_cut(survey: Survey, band: Ints, classes: Classes, folds: int) -> Cut:
    cut = Cut(survey.outcome["cuts"], band, classes)
    if problem := _small_band_problem(cut, folds):
        raise InputError(f"{survey.name}: with {cut.name}, {problem}.")
    return cut


def sweep_cuts(
    score: Floats, ends: Sequence[Sequence[float]] | None, steps: int, folds: int, naming: Naming
) -> tuple[list[Cut], list[str]]:
    """The usable cuts among `steps` from one end to the other, and a note on each of the rest."""
    cuts: list[Cut] = []
    notes = []
    first, last = _sweep_ends(score, ends, len(naming.labels) - 1 if naming.labels else 2)
    classes = naming.of_cuts(len(first))
    for at in np.linspace(first, last, steps).tolist():
        cut = Cut(tuple(at), to_bands(score, at), classes)
        problem = _small_band_problem(cut, folds)
        if cuts and np.array_equal(cut.band, cuts[-1].band):
            problem = f"they give the same {classes.plural} as {cuts[-1].name}"
        if problem:
            notes.append(f"Skipped {cut.name}: {problem}.")
        else:
            cuts.append(cut)
    if not cuts:
        raise InputError(
            f"sweep: no cut can be used. The scores run from {score.min():g} to {score.max():g}. "
            f"{notes[len(notes) // 2]}"
        )
    return cuts, list(dict.fromkeys(notes))


def _sweep_ends(
    score: Floats, ends: Sequence[Sequence[float]] | None, count: int
) -> tuple[Floats, Floats]:
    """The given ends, or else ends of `count` cuts each, at quantiles of the score."""
    if ends is None:
        levels = [np.linspace(*end, count) for end in END_QUANTILES]
        first, last = np.quantile(score, levels, method="lower")
        return first, last
    try:
        start, end = ends
    except (TypeError, ValueError):
        raise InputError(
            f"sweep: found {ends!r}, expected two sets of cuts, such as ((420, 750), (820, 850))."
        ) from None
    first, last = np.array(check_cuts(start)), np.array(check_cuts(end))
    if len(first) != len(last):
        raise InputError(
            f"sweep: found {counted(len(first), 'cut')} at one end and {len(last)} at the other, "
            "expected the same number."
        )
    return first, last


def _small_band_problem(cut: Cut, folds: int) -> str:
    """Why the smallest class is too small for these folds, or "" if it is not."""
    counts = np.bincount(cut.band, minlength=len(cut.classes))
    count, needed = int(counts.min()), max(folds, MIN_BAND_ROWS)
    if count >= needed:
        return ""
    size = class_size(cut.classes, int(counts.argmin()), count)
    return f"{size}, and {folds} folds need {needed}" if count else size
