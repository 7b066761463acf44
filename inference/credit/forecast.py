"""Forecasts from a credit fit: each person's class probabilities, and the rules for a label."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.credit.reader import (
    Survey,
    is_simulated,
    numbers_and_others,
    read_outcome,
    read_words,
)
from forerun.data.errors import InputError, counted, quoted, warn
from forerun.data.tables import Source, Table, read_table
from forerun.inference.credit.effects import main_reasons
from forerun.inference.credit.posterior import (
    probability_draws,
    stored_answers,
    stored_latent,
    stored_training,
)
from forerun.inference.fits.record import Record
from forerun.inference.forecasts import beside, by_row, check_level
from forerun.inference.seeds import check_whole

PREDICTION_DRAWS = 1_000
MAX_REASONS = 20

RULES = ("largest", "population")


class FittedCredit:
    """A credit fit, opened for forecasts and figures. It implements `Predictor`.

    `held_out` has each training row's leave-one-out probabilities.
    """

    def __init__(
        self, record: Record, seed: int | None = None, *, labels: str = "largest", reasons: int = 0
    ):
        self.record, self.labels = record, labels
        self.reasons = check_whole("reasons", reasons, 0, MAX_REASONS)
        self.seed = record.seed if seed is None else seed
        self.idata = idata = record.idatas[""]
        survey = idata["survey"]
        self.answers = stored_answers(idata)
        self.training = stored_training(idata, self.answers)
        self.encoder, self.basis, self.band, self.classes = self.training
        self.score: Floats | None = survey["score"].to_numpy() if "score" in survey else None
        self.group: Any = survey["group"].to_numpy() if "group" in survey else None
        self.held_out: Floats = survey["held_out"].to_numpy()
        self.simulated = bool(record.settings["simulated"])
        self.latent = stored_latent(idata, self.basis).thinned(PREDICTION_DRAWS)
        self.names = self.encoder.names

    def predict(self, table: Table, level: float) -> pd.DataFrame:
        check_level(level)
        if self.simulated:
            warn("This fit was made on simulated data.")
        labels, adverse = self.classes.labels, self.classes.adverse
        tails = [(1 - level) / 2, (1 + level) / 2]
        answers = self._read_answers(table)
        rows = np.vstack(
            [
                np.hstack([draws.mean(axis=1), np.quantile(draws[..., adverse], tails, axis=1).T])
                for draws in self._draws(answers)
            ]
        )
        names = [*labels, f"{labels[adverse]}_lower", f"{labels[adverse]}_upper"]
        share = float(np.mean(self.band == adverse))
        chosen = label(rows[:, : len(labels)], self.labels, adverse, share)
        results = pd.DataFrame(rows, columns=[f"p_{name}" for name in names])
        results["label"] = np.array(labels)[chosen]
        if self.reasons:
            x = self.encoder.encode(answers)
            reasons = main_reasons(self.training, self.latent, self.answers, x, self.reasons)
            results = results.join(reasons)
        return beside(table.frame, results)

    def draws(self, table: Table) -> xr.DataArray:
        draws = np.concatenate(list(self._draws(self._read_answers(table))))
        labelled = by_row(table, draws, "probability", "band")
        return labelled.assign_coords(band=list(self.classes.labels))

    def score_table(self, source: Source) -> tuple[Survey, Floats]:
        """Read a test table that has the fit's outcome column, and forecast its rows."""
        settings = self.record.settings
        outcome = {name: settings[name] for name in ("band", "score", "cuts")}
        table = read_table(source, expect=self.names)
        band, score, has_outcome = read_outcome(table, self.classes, **outcome)
        if not has_outcome.any():
            raise InputError(
                f"{table.name}: no row has a {quoted(outcome['band'] or outcome['score'])}."
            )
        answers = self._read_answers(table)[has_outcome].reset_index(drop=True)
        group = None
        if settings.get("group") and table.find(settings["group"]):
            group = table.text(settings["group"], blank=True)[has_outcome]
        about = table.name, table.notes, is_simulated(table), outcome
        survey = Survey(answers, band, self.classes, score, group, *about)
        return survey, np.concatenate([draws.mean(axis=1) for draws in self._draws(answers)])

    def _draws(self, answers: pd.DataFrame) -> Iterator[Floats]:
        return probability_draws(self.basis, self.latent, self.encoder.encode(answers), self.seed)

    def _read_answers(self, table: Table) -> pd.DataFrame:
        """The answers to the fit's questions, with warnings on those that cannot be used."""
        table.require(*self.names)
        answers: dict[str, Any] = {}
        missing = 0
        for question in self.encoder.questions:
            if question.categories is None:
                answers[question.name], words = numbers_and_others(table, question.name)
                unread, problem = np.isnan(answers[question.name]), "not a number"
                missing += int((unread & (words == "")).sum())
            else:
                answers[question.name] = words = read_words(table, question.name)
                unread = ~pd.Index(words).isin(self.answers[question.name])
                problem = "a category that the fit has not seen"
                missing += int((words == "").sum())
            invalid = np.flatnonzero(unread & (words != ""))
            if len(invalid):
                warn(
                    f"{table.cell(invalid[0], question.name)}: {quoted(words[invalid[0]])} is "
                    f"{problem}, and counts as unknown ({counted(len(invalid), 'row')} in all)."
                )
        if missing:
            warn(f"{table.name}: {counted(missing, 'answer')} missing. Those rows are kept.")
        return pd.DataFrame(answers, index=pd.RangeIndex(len(table.frame)))


def label(probabilities: Floats, rule: str, adverse: int, share: float) -> Ints:
    """One class for each person: the most probable, or by matching the adverse class's share."""
    check_rule(rule)
    if rule == "largest":
        return np.argmax(probabilities, axis=1).astype(np.int64)
    others = np.where(np.arange(probabilities.shape[1]) == adverse, -1, probabilities)
    flagged = match_population(probabilities[:, adverse], share)
    return np.where(flagged, adverse, np.argmax(others, axis=1))


def match_population(risk: Floats, share: float) -> Bools:
    """Who is labelled adverse: this share of people, with the highest probability of it."""
    # A fixed shuffle breaks ties, or a constant forecast would do well on a table sorted by class.
    order = np.lexsort([np.random.default_rng(0).permutation(len(risk)), -risk])
    flagged = np.zeros(len(risk), bool)
    flagged[order[: round(share * len(risk))]] = True
    return flagged


def check_rule(rule: str) -> None:
    if rule not in RULES:
        raise InputError(f"labels: found {rule!r}, expected {' or '.join(RULES)}.")
