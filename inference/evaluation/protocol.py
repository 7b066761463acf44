"""The protocol of an evaluation: repeated cross-validation, on folds that all methods share.

A score is divided into bands at one pair of cuts, or at each pair along a sweep, and the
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
from forerun.data.credit.reader import BANDS, Survey, check_cuts, to_bands
from forerun.data.errors import InputError, counted
from forerun.inference.evaluation.methods import METHODS, stratified_folds
from forerun.inference.seeds import check_whole, stream
from forerun.models.credit.observations import Encoder

STEPS = {"short": 5, "full": 9}
REPEATS = {"short": 3, "full": 50}
SHORT_REPEATS_OF_ONE_CUT = 15  # as many fits as the short sweep

END_QUANTILES = ((0.1, 0.55), (0.7, 0.9))  # of the score, at the default sweep's two ends
MIN_BAND_ROWS = 4  # leaves two for tuning, even with two folds


@dataclass(frozen=True)
class Cut:
    """One division of the people into bands. `at` is None if the bands came as a column."""

    at: tuple[float, float] | None
    band: Ints

    @property
    def name(self) -> str:
        return "the given bands" if self.at is None else f"cuts {self.at[0]:g} and {self.at[1]:g}"

    @property
    def low(self) -> Bools:
        return np.equal(self.band, 0)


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

    def splits(self) -> list[Split]:
        counts = len(self.cuts), self.repeats, self.folds
        return list(starmap(Split, product(*map(range, counts))))

    def test_rows(self, split: Split) -> Bools:
        rng = stream(self.seed, "folds", split.repeat)
        return stratified_folds(self.cuts[split.cut].band, self.folds, rng)[split.fold]

    def predict(self, split: Split) -> Floats:
        """Probabilities as methods × test rows × bands. Only training rows are learned from."""
        test = self.test_rows(split)
        encoder = Encoder.learn(self.answers[~test])
        x, band = encoder.encode(self.answers), self.cuts[split.cut].band[~test]
        seed = int(stream(self.seed, "fit", *split).integers(2**31))
        # Splits run in parallel already, and one thread gives the same rounding on any core count.
        with threadpool_limits(1):
            return np.array(
                [METHODS[name](x[~test], band, x[test], seed, self.effort) for name in self.methods]
            )


def plan_protocol(
    survey: Survey,
    *,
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
    if survey.band is not None:
        if sweep is not None or steps is not None:
            raise InputError("A sweep, or its steps, needs a score column without fixed cuts.")
        cuts = [given_cut(survey, survey.band, folds)]
        default_repeats = max(default_repeats, SHORT_REPEATS_OF_ONE_CUT)
    else:
        assert survey.score is not None
        steps = check_whole("steps", STEPS[effort] if steps is None else steps, 2, 100)
        cuts, notes = sweep_cuts(survey.score, sweep, steps, folds)
    repeats = check_whole("repeats", default_repeats if repeats is None else repeats, 1, 1000)
    protocol = Protocol(survey.answers, tuple(cuts), methods, folds, repeats, effort, seed)
    return protocol, [*notes, *_duplicate_notes(survey)]


def choose_methods(names: str | Collection[str] | None, sample: bool) -> tuple[str, ...]:
    """These methods, or all, in their usual order. `sample` swaps the variational GP for NUTS."""
    if names is None:
        names = METHODS.keys() - {"gp-nuts"}
    wanted = {names} if isinstance(names, str) else set(names)
    if not wanted or not wanted <= METHODS.keys():
        found = ", ".join(sorted(map(repr, wanted - METHODS.keys()))) or "none"
        raise InputError(f"methods: found {found}, expected some of {', '.join(METHODS)}.")
    if sample:
        wanted = wanted - {"gp"} | {"gp-nuts"}
    return tuple(name for name in METHODS if name in wanted)


def _duplicate_notes(survey: Survey) -> list[str]:
    outcome = pd.Series(survey.band if survey.score is None else survey.score)
    copies = pd.concat([survey.answers, outcome], axis="columns").duplicated().sum()
    if not copies:
        return []
    return [
        f"Rows that repeat an earlier row: {copies:,}. They count as separate people. If they are "
        "copies, remove them: a method that has seen one copy looks too good on the other."
    ]


def given_cut(survey: Survey, band: Ints, folds: int) -> Cut:
    cut = Cut(survey.outcome["cuts"], band)
    if problem := _small_band_problem(cut, folds):
        raise InputError(f"{survey.name}: with {cut.name}, {problem}.")
    return cut


def sweep_cuts(
    score: Floats, ends: Sequence[Sequence[float]] | None, steps: int, folds: int
) -> tuple[list[Cut], list[str]]:
    """The usable cuts among `steps` from one end to the other, and a note on each of the rest."""
    cuts: list[Cut] = []
    notes = []
    for low, high in np.linspace(*_sweep_ends(score, ends), steps).tolist():
        cut = Cut((low, high), to_bands(score, (low, high)))
        problem = _small_band_problem(cut, folds)
        if cuts and np.array_equal(cut.band, cuts[-1].band):
            problem = f"they give the same bands as {cuts[-1].name}"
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


def _sweep_ends(score: Floats, ends: Sequence[Sequence[float]] | None) -> tuple[Floats, Floats]:
    if ends is None:
        first, last = np.quantile(score, END_QUANTILES, method="lower")
        return first, last
    try:
        start, end = ends
    except (TypeError, ValueError):
        raise InputError(
            f"sweep: found {ends!r}, expected two pairs of cuts, such as ((420, 750), (820, 850))."
        ) from None
    return np.array(check_cuts(start)), np.array(check_cuts(end))


def _small_band_problem(cut: Cut, folds: int) -> str:
    """Why the smallest band is too small for these folds, or "" if it is not."""
    counts = np.bincount(cut.band, minlength=len(BANDS))
    name, count, needed = BANDS[counts.argmin()], int(counts.min()), max(folds, MIN_BAND_ROWS)
    if count == 0:
        return f"the {name} band is empty"
    if count < needed:
        return f"the {name} band has {counted(count, 'row')}, and {folds} folds need {needed}"
    return ""
