"""The cuts at which the methods are compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.credit.survey import BANDS, Survey, check_cuts, to_bands
from forerun.data.errors import InputError
from forerun.data.tables.names import counted

END_QUANTILES = ((0.1, 0.55), (0.7, 0.9))
FEWEST_ROWS = 4  # of a band: it leaves two for tuning, even with two folds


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


def given_cut(survey: Survey, band: Ints, folds: int) -> Cut:
    cut = Cut(survey.outcome["cuts"], band)
    if problem := _too_few(cut, folds):
        raise InputError(f"{survey.name}: with {cut.name}, {problem}.")
    return cut


def sweep_cuts(
    score: Floats, ends: Sequence[Sequence[float]] | None, steps: int, folds: int
) -> tuple[list[Cut], list[str]]:
    """The usable cuts among `steps` from one end to the other, and a note on each of the rest."""
    cuts: list[Cut] = []
    notes = []
    for low, high in np.linspace(*_ends(score, ends), steps).tolist():
        cut = Cut((low, high), to_bands(score, (low, high)))
        problem = _too_few(cut, folds)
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


def _ends(score: Floats, ends: Sequence[Sequence[float]] | None) -> tuple[Floats, Floats]:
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


def _too_few(cut: Cut, folds: int) -> str:
    counts = np.bincount(cut.band, minlength=len(BANDS))
    name, count, needed = BANDS[counts.argmin()], int(counts.min()), max(folds, FEWEST_ROWS)
    if count == 0:
        return f"the {name} band is empty"
    if count < needed:
        return f"the {name} band has {counted(count, 'row')}, and {folds} folds need {needed}"
    return ""
