"""Stratified folds, for the protocol and for the tuning inside it."""

import numpy as np

from forerun.data.arrays import Bools, Ints


def held_out(band: Ints, folds: int, rng: np.random.Generator) -> list[Bools]:
    """The test rows of each fold. Each band is shuffled and dealt out like cards."""
    shuffled = rng.permutation(len(band))
    fold = np.empty(len(band), np.int64)
    fold[shuffled[np.argsort(band[shuffled], kind="stable")]] = np.arange(len(band)) % folds
    return [fold == number for number in range(min(folds, len(band)))]
