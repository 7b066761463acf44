"""What drives a credit fit's forecasts: each answer's effect, and one person's main reasons.

Both change one answer, leave the others as they are, and forecast again. So they include what the
answer does jointly with others. They describe the model, and need not be causes.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.inference.credit.posterior import LatentDraws, probabilities, probability_draws
from forerun.models.credit.inputs import Training

EFFECT_DRAWS = 400
EFFECT_PEOPLE = 100
MAX_VALUES = 9  # at which an answer's effect is worked out
MIN_SHARE = 0.005  # a rarer answer is left out of those values
REASON_DRAWS = 100
MIN_RISE = 0.0005  # in probability. Less is no reason


class Effect(NamedTuple):
    """The partial dependence of the adverse class's probability on one answer."""

    name: str
    values: list[Any]  # with NaN or "" for a missing answer
    shares: Floats  # of the people whom each value stands for
    risk: Floats  # value × draw: the mean probability, if everyone gave that answer

    @property
    def size(self) -> float:
        """How far the answer moves a person's risk from the average: a mean absolute deviation."""
        mean = self.risk.mean(axis=1)
        return float(self.shares @ np.abs(mean - self.shares @ mean))

    @property
    def ends(self) -> tuple[int, int]:
        """The positions of the values with the least and the greatest risk."""
        mean = self.risk.mean(axis=1)
        return int(mean.argmin()), int(mean.argmax())

    @property
    def rise(self) -> Floats:
        """Draws of the change in risk from the first of those values to the second."""
        least, greatest = self.ends
        rise: Floats = self.risk[greatest] - self.risk[least]
        return rise


def answer_effects(training: Training, latent: LatentDraws, answers: pd.DataFrame) -> list[Effect]:
    """Every answer's effect among a sample of the training rows `answers`, the largest first."""
    rows = np.random.default_rng(0).permutation(len(answers))[:EFFECT_PEOPLE]
    x, latent = training.basis.x[rows], latent.thinned(EFFECT_DRAWS)
    effects = []
    for position, name in enumerate(training.encoder.names):
        values, shares = _values(answers[name])
        changed = np.vstack([_with_answer(training, x, position, value) for value in values])
        draws = probability_draws(training.basis, latent, changed)
        risk = np.concatenate([batch[..., training.classes.adverse] for batch in draws])
        by_value = risk.reshape(len(values), len(x), -1).mean(axis=1)
        effects.append(Effect(name, values, shares, by_value))
    return sorted(effects, key=lambda effect: -effect.size)


def main_reasons(
    training: Training, latent: LatentDraws, answers: pd.DataFrame, x: Floats, count: int
) -> pd.DataFrame:
    """For each row of inputs `x`, the answers that most raised the risk, and by how much.

    An answer's rise is the forecast less the forecast with the typical answer in its place: the
    median number or the commonest category among the training rows `answers`.
    """
    names, latent = training.encoder.names, latent.thinned(REASON_DRAWS)

    def risk(inputs: Floats) -> Floats:
        return probabilities(training.basis, latent, inputs)[:, training.classes.adverse]

    # The spare columns stand for no reason, and fill up the ranks that are left.
    rises, actual = np.zeros((len(x), len(names) + count)), risk(x)
    for position, name in enumerate(names):
        typical = _with_answer(training, x, position, typical_answer(answers[name]))
        rises[:, position] = actual - risk(typical)
    columns: dict[str, Any] = {}
    for rank, chosen in enumerate(np.argsort(-rises, kind="stable").T[:count], start=1):
        rise = rises[np.arange(len(x)), chosen]
        reason = np.array([*names, *[""] * count], object)[chosen]
        columns[f"reason_{rank}"] = np.where(rise >= MIN_RISE, reason, "")
        columns[f"rise_{rank}"] = np.where(rise >= MIN_RISE, rise, np.nan)
    return pd.DataFrame(columns)


def typical_answer(column: "pd.Series[Any]") -> Any:
    if column.dtype.kind == "f":
        return column.quantile(0.5, interpolation="lower")
    return column.mode().iloc[0]


def _with_answer(training: Training, x: Floats, position: int, value: Any) -> Floats:
    """The inputs `x`, as if everyone had given this answer to the question at this position."""
    changed = x.copy()
    changed[:, training.encoder.question_of == position] = training.encoder.encode_one(
        position, value
    )
    return changed


def _values(column: "pd.Series[Any]") -> tuple[list[Any], Floats]:
    """The commonest answers, or for many numbers the middles of equal shares of people."""
    is_number = column.dtype.kind == "f"
    shares = column.value_counts(normalize=True, dropna=False)
    if is_number and column.nunique() > MAX_VALUES:
        # An amount that is 0 for most people would otherwise have no other value.
        shares = shares.loc[(shares > 1 / MAX_VALUES).to_numpy() | pd.isna(shares.index.to_numpy())]
        rest = column[~column.isin(shares.index)]
        share = len(rest) / len(column)
        count = max(1, min(MAX_VALUES - len(shares), int(share / MIN_SHARE)))
        middles = rest.quantile((np.arange(count) + 0.5) / count, interpolation="lower")
        shares = pd.concat([shares, share * middles.value_counts(normalize=True)])
    shares = shares.sort_values(ascending=False, kind="stable").iloc[: MAX_VALUES + 1]
    shares = shares[shares >= min(MIN_SHARE, shares.iloc[0])].sort_index()
    return shares.index.tolist(), np.array(shares / shares.sum(), float)
