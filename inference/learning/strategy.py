"""The interface between the learning loop and a strategy that chooses runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import InputError, quoted
from forerun.data.runs.reader import Failures
from forerun.data.tables import column_key, nearest_name


@dataclass(frozen=True)
class History:
    """The runs so far, oldest first, with one row or value for each."""

    settings: pd.DataFrame  # the candidates' columns: floats and strings
    candidate: Ints  # its position among the candidates, or -1 for a run from elsewhere
    seconds: Floats  # of the whole job. A lower bound if it timed out, and of no use if it failed
    timed_out: Bools
    failed: Bools
    resources: pd.DataFrame  # the seconds on each, which add up to `seconds`, or no columns

    def __len__(self) -> int:
        return len(self.seconds)

    @property
    def failures(self) -> Failures:
        settings = self.settings[self.failed].reset_index(drop=True)
        return Failures(settings, np.full(len(settings), np.nan))


class NextRun(NamedTuple):
    candidate: int | None  # the position to run next, or None if there is nothing left to try
    error: float | None  # the present model's expected mean relative error, if it has one
    reason: str  # a few words for the log


class Strategy(Protocol):
    """Made from the candidates and a seed. It keeps no state that the history does not hold,
    so a study that is resumed goes on as it would have.
    """

    def next(self, history: History) -> NextRun: ...

    def forecast(self, history: History) -> Floats | None:
        """Each candidate's seconds by the strategy's model, or None with too few runs."""


def one_of(what: str, word: str, accepted: Sequence[str]) -> str:
    """The accepted spelling of `word`, whatever its case and separators."""
    for choice in accepted:
        if column_key(choice) == column_key(word):
            return choice
    near = nearest_name(word, accepted)
    hint = f" (did you mean {quoted(near)}?)" if near else ""
    raise InputError(f"{what}: found {quoted(word)}{hint}, expected one of {', '.join(accepted)}")
