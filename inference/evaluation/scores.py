"""The scores of a finished evaluation: `Scored` at one cut, and `Results` across the cuts.

The adverse class is the positive class.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from forerun.data.arrays import Bools, Floats
from forerun.data.credit.reader import Survey
from forerun.inference.credit.forecast import RULES, label
from forerun.inference.credit.metrics import auc, log_losses
from forerun.inference.evaluation.mixture import MixtureGoal, least_cost_weights
from forerun.inference.evaluation.protocol import Cut, Protocol, Split
from forerun.inference.seeds import stream

LEVEL = 0.95
# A mixture may also label by a threshold on the risk, which reaches the rest of the ROC curve.
THRESHOLDS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# Always candidates for a mixture, so that every cap can be met.
CONSTANT_RATES = {"nobody": 0.0, "everybody": 1.0}


@dataclass(frozen=True)
class Scored:
    """Every method's held-out forecasts at one cut.

    `probabilities` are methods × repeats × people × classes.
    `flagged` holds who is labelled adverse, as methods × repeats × people for each labelling rule.
    """

    cut: Cut
    methods: tuple[str, ...]
    probabilities: Floats
    flagged: dict[str, Bools]

    @classmethod
    def at(cls, protocol: Protocol, cut_index: int, probabilities: Floats) -> "Scored":
        """Labels are given fold by fold, from the adverse class's share of the training rows."""
        cut, adverse = protocol.cuts[cut_index], protocol.classes.adverse
        flagged = {rule: np.empty(probabilities.shape[:-1], bool) for rule in RULES}
        rng = stream(protocol.seed, "ties", cut_index)
        for repeat, fold in np.ndindex(protocol.repeats, protocol.folds):
            held_out = protocol.test_rows(Split(cut_index, repeat, fold))
            share = float(cut.adverse[~held_out].mean())
            # Shuffled, so that each fold and repeat breaks its ties differently.
            test = rng.permutation(np.flatnonzero(held_out))
            for rule, labelled in flagged.items():
                for method, forecasts in enumerate(probabilities[:, repeat]):
                    chosen = label(forecasts[test], rule, adverse, share)
                    labelled[method, repeat, test] = chosen == adverse
        return cls(cut, protocol.methods, probabilities, flagged)

    @property
    def risk(self) -> Floats:
        """The probability of the adverse class, as methods × repeats × people."""
        return self.probabilities[..., self.cut.classes.adverse]

    @cached_property
    def losses(self) -> Floats:
        """Each person's log loss, as methods × people and averaged over the repeats."""
        losses: Floats = log_losses(self.probabilities, self.cut.band).mean(axis=1)
        return losses

    @property
    def share(self) -> float:
        return float(self.cut.adverse.mean())

    @property
    def baseline_log_loss(self) -> float:
        """The log loss of forecasting the base rates for everyone."""
        return float(stats.entropy(np.bincount(self.cut.band)))

    @cached_property
    def quality(self) -> pd.DataFrame:
        """A row for each method, as means over the repeats.

        `gap` is the log loss above the best method's, and its standard error is over people.
        """
        risk, adverse, losses = self.risk, self.cut.adverse, self.losses
        gaps = losses - losses[losses.mean(axis=1).argmin()]
        columns = {
            "method": self.methods,
            "auc": np.apply_along_axis(auc, -1, risk, adverse).mean(axis=1),
            "log_loss": losses.mean(axis=1),
            "gap": gaps.mean(axis=1),
            "gap_se": stats.sem(gaps, axis=1),
            "calibration_error": np.apply_along_axis(calibration_error, -1, risk, adverse).mean(1),
        }
        return pd.DataFrame(columns)

    def rates(self, rule: str) -> pd.DataFrame:
        """A row for each method: the true and false positive rates, with their bands."""
        table = pd.DataFrame({"method": self.methods, "labels": rule})
        for name, people in [("tpr", self.cut.adverse), ("fpr", ~self.cut.adverse)]:
            by_repeat = self.flagged[rule][..., people].mean(axis=-1)
            table[name] = by_repeat.mean(axis=1)
            table[f"{name}_lower"], table[f"{name}_upper"] = repeat_band(by_repeat)
        return table

    def mixture(self, goal: MixtureGoal) -> pd.DataFrame:
        """Every method under every rule, with its rates, cost and weight in the best mixture."""
        risk, adverse, name = self.risk, self.cut.adverse, self.cut.classes.adverse_label
        rules = self.flagged | {
            f"p_{name}>{threshold}": risk > threshold for threshold in THRESHOLDS
        }
        candidates = [(f"{who}-{name}", "", rate, rate) for who, rate in CONSTANT_RATES.items()]
        candidates += [
            (method, rule, labelled[:, adverse].mean(), labelled[:, ~adverse].mean())
            for rule, by_method in rules.items()
            for method, labelled in zip(self.methods, by_method, strict=True)
        ]
        table = pd.DataFrame(candidates, columns=["method", "labels", "tpr", "fpr"])
        tpr, fpr = table["tpr"].to_numpy(), table["fpr"].to_numpy()
        return table.assign(
            cost=goal.cost(tpr, fpr, self.share),
            weight=least_cost_weights(tpr, fpr, self.share, goal),
        )


def mixed(candidates: pd.DataFrame) -> dict[str, float]:
    """The `tpr`, `fpr` and `cost` of the whole mixture, from the rows of `Scored.mixture`."""
    return {name: float(candidates[name] @ candidates["weight"]) for name in ("tpr", "fpr", "cost")}


def calibration_error(risk: Floats, adverse: Bools) -> float:
    """The mean gap between the risk and the share who are adverse, in bins between its deciles."""
    # scikit-learn's `calibration_curve` does not give the bins' sizes, which weight the mean.
    bins = np.searchsorted(np.quantile(risk, np.arange(1, 10) / 10), risk)
    return float(np.abs(np.bincount(bins, weights=risk - adverse)).sum() / len(risk))


def repeat_band(rates: Floats) -> tuple[Floats, Floats]:
    """Where 95% of repeats (the last axis) fall. One repeat gives no band.

    It is Student's prediction interval, since the percentiles of a few repeats are far too narrow.
    """
    mean, repeats = rates.mean(axis=-1), rates.shape[-1]
    if repeats == 1:
        return mean * np.nan, mean * np.nan
    factor = stats.t.ppf((1 + LEVEL) / 2, repeats - 1) * np.sqrt(1 + 1 / repeats)
    half_width = factor * rates.std(axis=-1, ddof=1)
    return (mean - half_width).clip(0, 1), (mean + half_width).clip(0, 1)


@dataclass(frozen=True)
class Results:
    """A finished evaluation. `labels` is the labelling rule for the rates in `scores`."""

    survey: Survey
    protocol: Protocol
    by_cut: tuple[Scored, ...]
    goal: MixtureGoal
    labels: str
    notes: tuple[str, ...]

    @property
    def middle(self) -> Scored:
        """The middle cut of a sweep, which the report shows in detail."""
        return self.by_cut[(len(self.by_cut) - 1) // 2]

    def scores(self) -> pd.DataFrame:
        return self._stacked(
            lambda scored: scored.quality.merge(scored.rates(self.labels), on="method")
        )

    def rates(self, rule: str) -> pd.DataFrame:
        return self._stacked(lambda scored: scored.rates(rule))

    def mixture(self) -> pd.DataFrame:
        """The one or two members of each cut's mixture, with the rates and cost of the whole."""

        def members(scored: Scored) -> pd.DataFrame:
            chosen = scored.mixture(self.goal).query("weight > 0")
            return chosen[["method", "labels", "weight"]].assign(**mixed(chosen))

        return self._stacked(members)

    def _stacked(self, table_at: Callable[[Scored], pd.DataFrame]) -> pd.DataFrame:
        tables = []
        for scored in self.by_cut:
            share = {f"{scored.cut.classes.adverse_label}_share": scored.share}
            first, table = scored.cut.columns | share, table_at(scored)
            tables.append(table.assign(**first)[[*first, *table.columns]])
        stacked = pd.concat(tables, ignore_index=True)
        return stacked.assign(source="simulated") if self.survey.simulated else stacked
