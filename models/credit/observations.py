"""The credit model's inputs: a survey's answers, encoded as standardised numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats

MAX_CATEGORIES = 50
MAX_Z_SCORE = 1e3  # keeps an absurd answer from overflowing


@dataclass(frozen=True)
class _Question:
    """One question's columns, before they are centred and scaled."""

    name: str
    categories: tuple[str, ...] | None  # None for numbers

    def columns(self, answers: "pd.Series[Any]") -> Floats:
        """A number and its missing flag, or one-hot categories. NaN is later set to the mean."""
        if self.categories is None:
            return np.column_stack([answers, answers.isna()]).astype(float)
        index = pd.Index(self.categories).get_indexer(pd.Index(answers))[:, None]
        return np.where(index < 0, np.nan, index == np.arange(len(self.categories)))


@dataclass(frozen=True)
class Encoder:
    """Each question gets a total variance of about 1, whatever its number of categories.

    A missing number is set to the mean and flagged in a further column. A missing category is a
    category. A category that occurs at most once in training counts as the average of the others.
    Columns that were constant in training are dropped.
    """

    questions: tuple[_Question, ...]
    mean: Floats
    scale: Floats

    @classmethod
    def learn(cls, answers: pd.DataFrame) -> "Encoder":
        questions, means, scales = [], [], []
        for name, column in answers.items():
            categories = None
            if column.dtype.kind != "f":
                counts = (
                    column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
                )
                categories = tuple(counts[counts > 1].index[:MAX_CATEGORIES])
            question = _Question(str(name), categories)
            columns = pd.DataFrame(question.columns(column))
            sd = columns.std(ddof=0).where(columns.nunique() > 1).to_numpy()
            if np.isnan(sd).all():
                continue
            size = [sd[0], 1.0] if categories is None else np.sqrt(np.nansum(sd**2))
            questions.append(question)
            means += columns.mean().tolist()
            scales += np.where(np.isnan(sd), np.nan, size).tolist()
        return cls(tuple(questions), np.array(means), np.array(scales))

    def encode(self, answers: pd.DataFrame) -> Floats:
        if not self.questions:
            return np.zeros((len(answers), 1))
        columns = np.hstack(
            [question.columns(answers[question.name]) for question in self.questions]
        )
        scaled = ((columns - self.mean) / self.scale)[:, ~np.isnan(self.scale)]
        return np.nan_to_num(scaled).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
