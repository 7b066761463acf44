"""Repeated cross-validation at each cut, on folds that all methods share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product, starmap
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from forerun.data.arrays import Bools, Floats
from forerun.data.credit.encoding import Encoder
from forerun.data.credit.survey import Survey
from forerun.data.errors import InputError
from forerun.inference.evaluation.folds import held_out
from forerun.inference.evaluation.methods import METHODS
from forerun.inference.evaluation.sweep import Cut, given_cut, sweep_cuts
from forerun.inference.seeds import check_whole, stream

STEPS = {"short": 5, "full": 9}
REPEATS = {"short": 3, "full": 50}
SHORT_REPEATS_OF_ONE_CUT = 15  # as many fits as the short sweep


class Split(NamedTuple):
    """The unit of work: every method, fitted with one fold held out."""

    cut: int
    repeat: int
    fold: int


@dataclass(frozen=True)
class Protocol:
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
        return held_out(self.cuts[split.cut].band, self.folds, rng)[split.fold]

    def predict(self, split: Split) -> Floats:
        """Methods × test rows × bands. Nothing is learnt from the test rows, not even a scale."""
        test = self.test_rows(split)
        encoder = Encoder.learn(self.answers[~test])
        x, band = encoder.encode(self.answers), self.cuts[split.cut].band[~test]
        seed = int(stream(self.seed, "fit", *split).integers(2**31))
        # The splits fill the cores, and sums then round alike however many cores there are.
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
    """The protocol, with what was left open filled in by `effort`, and notes for the user."""
    folds = check_whole("folds", folds, 2, 1000)
    notes: list[str] = []
    usual_repeats = REPEATS[effort]
    if survey.band is not None:
        if sweep is not None or steps is not None:
            raise InputError("A sweep, or its steps, needs a score column without fixed cuts.")
        cuts = [given_cut(survey, survey.band, folds)]
        usual_repeats = max(usual_repeats, SHORT_REPEATS_OF_ONE_CUT)
    else:
        assert survey.score is not None
        steps = check_whole("steps", STEPS[effort] if steps is None else steps, 2, 100)
        cuts, notes = sweep_cuts(survey.score, sweep, steps, folds)
    repeats = check_whole("repeats", usual_repeats if repeats is None else repeats, 1, 1000)
    protocol = Protocol(survey.answers, tuple(cuts), methods, folds, repeats, effort, seed)
    return protocol, [*notes, *_duplicates(survey)]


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


def _duplicates(survey: Survey) -> list[str]:
    outcome = pd.Series(survey.band if survey.score is None else survey.score)
    copies = pd.concat([survey.answers, outcome], axis="columns").duplicated().sum()
    if not copies:
        return []
    return [
        f"Rows that repeat an earlier row: {copies:,}. They count as separate people. If they are "
        "copies, remove them: a method that has seen one copy looks too good on the other."
    ]
