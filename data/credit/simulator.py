"""A simulated cohort, shaped like the one in Jarrett's 2015 thesis. Nobody in it is real."""

from numbers import Integral

import numpy as np
import pandas as pd

from forerun.data.arguments import checks_arguments
from forerun.data.arrays import Floats, Ints
from forerun.data.credit.reader import MAX_PEOPLE
from forerun.data.errors import InputError

# Each trait's loadings on three broad factors: negative emotion, constraint and positive emotion.
TRAITS = {
    "achievement": (0.0, 0.3, 0.6),
    "aggression": (0.6, -0.3, 0.0),
    "alienation": (0.7, 0.0, -0.2),
    "control": (-0.1, 0.7, 0.0),
    "stress": (0.7, 0.1, -0.1),
    "wellbeing": (-0.3, 0.0, 0.7),
}
ITEM_LOADINGS = (0.8, 0.75, -0.7, 0.65, 0.6)  # a negative item is worded in reverse
ANSWER_CUTS = (-1.3, -0.45, 0.45, 1.3)
GENDER_GAPS = {"aggression": -0.5, "stress": 0.3}  # women less men, in standard deviations
TOP_SCORE = 1000


@checks_arguments
def simulate_cohort(people: int = 1000, *, seed: int | None = None) -> pd.DataFrame:
    """Simulated answers from 1 to 5 to 30 personality items, with `gender` and a credit `score`.

    The items measure six correlated traits. The score runs from 0 to 1,000 with a long low tail:
    traits change the chance of money trouble, and whoever escapes it scores high whatever their
    traits. The column `source` says "simulated", and so does all that forerun shows from it.
    """
    if not isinstance(people, Integral) or not 1 <= people <= MAX_PEOPLE:
        raise InputError(
            f"people: found {people!r}, expected a whole number from 1 to {MAX_PEOPLE:,}."
        )
    if seed is not None and (not isinstance(seed, Integral) or seed < 0):
        raise InputError(f"seed: found {seed!r}, expected a whole number, 0 or more.")
    rng = np.random.default_rng(seed)
    female = rng.random(people) < 0.48
    factors = rng.standard_normal((people, 3))
    traits = {
        name: _with_noise(factors, np.array(loadings), rng)
        + GENDER_GAPS.get(name, 0) * (female - 0.5)
        for name, loadings in TRAITS.items()
    }
    items = {
        f"{name}_{number}": _answers(trait, loading, rng)
        for name, trait in traits.items()
        for number, loading in enumerate(ITEM_LOADINGS, start=1)
    }
    gender = np.where(female, "female", "male")
    score = _scores(_risk(traits), rng)
    return pd.DataFrame({**items, "gender": gender, "score": score, "source": "simulated"})


def _with_noise(factors: Floats, loadings: Floats, rng: np.random.Generator) -> Floats:
    """A weighted sum of standard normal factors, plus noise that brings its variance to 1."""
    return factors @ loadings + rng.normal(0, np.sqrt(1 - loadings @ loadings), len(factors))


def _answers(trait: Floats, loading: float, rng: np.random.Generator) -> Ints:
    agreement = _with_noise(trait[:, None], np.array([loading]), rng) + rng.normal(0, 0.3)
    return 1 + np.searchsorted(ANSWER_CUTS, agreement).astype(np.int64)


def _risk(traits: dict[str, Floats]) -> Floats:
    """Not linear: aggression matters most with little control, and stress at both extremes."""
    impulse = -traits["control"]
    return (
        0.5 * impulse
        + 0.4 * traits["alienation"]
        - 0.3 * traits["achievement"]
        + 0.3 * traits["aggression"] * (1 + impulse)
        + 0.2 * (traits["stress"] ** 2 - 1)
    )


def _scores(risk: Floats, rng: np.random.Generator) -> Ints:
    trouble = rng.random(len(risk)) < 0.8 / (1 + np.exp(-1.8 * risk))
    share = 1 / (1 + np.exp(0.3 * risk.clip(-4, 4) - 0.55))
    troubled = TOP_SCORE * rng.beta(9 * share, 9 * (1 - share))
    untroubled = rng.normal(820 - 15 * risk.clip(-2, 1), 55)
    scores: Ints = (
        np.where(trouble, troubled, untroubled).clip(0, TOP_SCORE).round().astype(np.int64)
    )
    return scores
