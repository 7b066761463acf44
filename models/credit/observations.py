"""The credit model's inputs: a survey's answers, encoded as standardised numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from forerun.data.arrays import Floats, Ints

MAX_CATEGORIES = 50
MAX_Z_SCORE = 1e3  # keeps an absurd answer from overflowing
KNOTS = 101
TAIL = 0.005  # the share of people at each end who get the same normal score
MIN_FLAG_SCALE = 0.2  # so that a few missing answers do not become far outliers


@dataclass(frozen=True)
class Question:
    """One question's columns, before they are centred and scaled."""

    name: str
    categories: Sequence[str] | None  # None for numbers
    knots: Sequence[Sequence[float]] | None  # numbers and their normal scores, if these are used

    @property
    def width(self) -> int:
        return 2 if self.categories is None else len(self.categories)

    def columns(self, answers: "pd.Series[Any]") -> Floats:
        """A number and its missing flag, or one-hot categories. NaN is later set to the mean."""
        if self.categories is None:
            numbers = answers.to_numpy(float)
            if self.knots is not None:
                numbers = np.interp(numbers, self.knots[0], self.knots[1])
            return np.column_stack([np.where(answers.isna(), np.nan, numbers), answers.isna()])
        index = pd.Index(self.categories).get_indexer(pd.Index(answers))[:, None]
        return np.where(index < 0, np.nan, index == np.arange(len(self.categories)))


@dataclass(frozen=True)
class Encoder:
    """Each question gets a total variance of about 1, whatever its number of categories.

    A missing number is set to the mean and flagged in a further column. A missing category is a
    category. A category that occurs at most once in training counts as the average of the others.
    Columns that were constant in training have a `scale` of NaN, and are dropped.
    """

    questions: tuple[Question, ...]
    mean: Floats
    scale: Floats
    limit: float = MAX_Z_SCORE

    @classmethod
    def learn(cls, answers: pd.DataFrame, *, by_rank: bool = False) -> "Encoder":
        """With `by_rank`, numbers become the normal scores of their ranks, which have no skew."""
        questions, means, scales = [], [], []
        for name, column in answers.items():
            if column.dtype.kind == "f":
                question = Question(str(name), None, _normal_scores(column) if by_rank else None)
            else:
                question = Question(str(name), _commonest(column), None)
            columns = pd.DataFrame(question.columns(column))
            sd = columns.std(ddof=0).where(columns.max() > columns.min()).to_numpy()
            if np.isnan(sd).all():
                continue
            if question.categories is None:
                size = [sd[0], max(sd[1], MIN_FLAG_SCALE) if by_rank else 1.0]
            else:
                size = np.sqrt(np.nansum(sd**2))
            questions.append(question)
            means += columns.mean().tolist()
            scales += np.where(np.isnan(sd), np.nan, size).tolist()
        return cls(tuple(questions), np.array(means), np.array(scales))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(question.name for question in self.questions)

    @property
    def question_of(self) -> Ints:
        """For each encoded column, the position of its question."""
        widths = [question.width for question in self.questions]
        positions: Ints = np.repeat(np.arange(len(widths)), widths)[~np.isnan(self.scale)]
        return positions

    def encode(self, answers: pd.DataFrame) -> Floats:
        if not self.questions:
            return np.zeros((len(answers), 1))
        columns = np.hstack(
            [question.columns(answers[question.name]) for question in self.questions]
        )
        return self._standardised(columns, slice(None))

    def encode_one(self, position: int, answer: Any) -> Floats:
        """The inputs that stand for this answer to the question at this position."""
        question = self.questions[position]
        start = sum(earlier.width for earlier in self.questions[:position])
        columns = question.columns(pd.Series([answer]))
        return self._standardised(columns, slice(start, start + question.width))

    def _standardised(self, columns: Floats, which: slice) -> Floats:
        scaled = ((columns - self.mean[which]) / self.scale[which])[:, ~np.isnan(self.scale[which])]
        return np.nan_to_num(scaled).clip(-self.limit, self.limit)


def _commonest(words: "pd.Series[Any]") -> list[str]:
    counts = words.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return list(counts[counts > 1].index[:MAX_CATEGORIES])


def _normal_scores(numbers: "pd.Series[float]") -> list[list[float]] | None:
    """Some of the numbers, and the standard normal quantiles at their mid-ranks."""
    values, counts = np.unique(numbers.dropna(), return_counts=True)
    if not len(values):
        return None
    scores = ndtri(((counts.cumsum() - counts / 2) / counts.sum()).clip(TAIL, 1 - TAIL))
    if len(values) > KNOTS:
        # Both sides of each level are kept, so that a value that many people share is a knot.
        above = np.searchsorted(scores, np.linspace(scores[0], scores[-1], KNOTS))
        kept = np.unique(np.append(above, above - 1).clip(0, len(values) - 1))
        values, scores = values[kept], scores[kept]
    return [values.tolist(), scores.tolist()]
