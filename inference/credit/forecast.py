"""Forecasts from a credit fit: each person's band probabilities, and the rules for a label."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.credit.reader import Survey, is_simulated, numbers_and_words, read_outcome
from forerun.data.errors import InputError, counted, quoted, warn
from forerun.data.tables import Source, Table, read_table
from forerun.inference.credit.posterior import (
    as_latent,
    probability_draws,
    stored_answers,
    stored_basis,
)
from forerun.inference.fits.record import Record
from forerun.inference.forecasts import beside, by_row, check_level

PREDICTION_DRAWS = 1_000

RULES = ("largest", "population")


class FittedCredit:
    """A credit fit, opened for forecasts and figures. It implements `Predictor`.

    `held_out` has each training row's leave-one-out probabilities.
    """

    def __init__(self, record: Record, seed: int | None = None, *, labels: str = "largest"):
        self.record, self.labels = record, labels
        self.seed = record.seed if seed is None else seed
        self.idata = idata = record.idatas[""]
        survey = idata["survey"]
        self.answers = stored_answers(idata)
        self.band: Ints = survey["band"].to_numpy()
        self.score: Floats | None = survey["score"].to_numpy() if "score" in survey else None
        self.group: Any = survey["group"].to_numpy() if "group" in survey else None
        self.held_out: Floats = survey["held_out"].to_numpy()
        self.simulated = bool(record.settings["simulated"])
        self.encoder, self.basis = stored_basis(idata, self.answers)
        self.levels: list[str] = idata["basis"]["level"].to_numpy().tolist()
        self.latent = as_latent(idata["posterior"].to_dataset()).thinned(PREDICTION_DRAWS)
        self.names = tuple(question.name for question in self.encoder.questions)

    def predict(self, table: Table, level: float) -> pd.DataFrame:
        check_level(level)
        if self.simulated:
            warn("This fit was made on simulated data.")
        tails = [(1 - level) / 2, (1 + level) / 2]
        columns = [*(f"p_{band}" for band in self.levels), "p_low_lower", "p_low_upper"]
        rows = np.vstack(
            [
                np.hstack([draws.mean(axis=1), np.quantile(draws[..., 0], tails, axis=1).T])
                for draws in self._draws(self._read_answers(table))
            ]
        )
        chosen = label(rows[:, : len(self.levels)], self.labels, float(np.mean(self.band == 0)))
        return beside(
            table.frame,
            pd.DataFrame(rows, columns=columns).assign(label=np.array(self.levels)[chosen]),
        )

    def draws(self, table: Table) -> xr.DataArray:
        draws = np.concatenate(list(self._draws(self._read_answers(table))))
        return by_row(table, draws, "probability", "band").assign_coords(band=self.levels)

    def score_table(self, source: Source) -> tuple[Survey, Floats]:
        """Read a test table that has the fit's outcome column, and forecast its rows."""
        settings = self.record.settings
        outcome = {name: settings[name] for name in ("band", "score", "cuts")}
        table = read_table(source, expect=self.names)
        band, score, has_outcome = read_outcome(table, **outcome)
        if not has_outcome.any():
            raise InputError(
                f"{table.name}: no row has a {quoted(outcome['band'] or outcome['score'])}."
            )
        answers = self._read_answers(table)[has_outcome].reset_index(drop=True)
        survey = Survey(
            answers, band, score, None, table.name, table.notes, is_simulated(table), outcome
        )
        if settings.get("group") and table.find(settings["group"]):
            survey = replace(survey, group=table.text(settings["group"], blank=True)[has_outcome])
        return survey, np.concatenate([draws.mean(axis=1) for draws in self._draws(answers)])

    def _draws(self, answers: pd.DataFrame) -> Iterator[Floats]:
        return probability_draws(self.basis, self.latent, self.encoder.encode(answers), self.seed)

    def _read_answers(self, table: Table) -> pd.DataFrame:
        """The answers to the fit's questions, with warnings on those that cannot be used."""
        table.require(*self.names)
        answers: dict[str, Any] = {}
        missing = 0
        for question in self.encoder.questions:
            numbers, words = numbers_and_words(table, question.name)
            if question.categories is None:
                answers[question.name], valid = numbers, np.isfinite(numbers)
                problem = "not a number"
            else:
                answers[question.name] = words
                valid = pd.Index(words).isin(self.answers[question.name])
                problem = "a category that the fit has not seen"
            missing += int((words == "").sum())
            invalid = np.flatnonzero(~valid & (words != ""))
            if len(invalid):
                warn(
                    f"{table.cell(invalid[0], question.name)}: {quoted(words[invalid[0]])} is "
                    f"{problem}, and counts as unknown ({counted(len(invalid), 'row')} in all)."
                )
        if missing:
            warn(f"{table.name}: {counted(missing, 'answer')} missing. Those rows are kept.")
        return pd.DataFrame(answers, index=pd.RangeIndex(len(table.frame)))


def label(probabilities: Floats, rule: str, low_share: float) -> Ints:
    """One band for each person: the most probable, or by matching the population's low share."""
    check_rule(rule)
    if rule == "largest":
        return np.argmax(probabilities, axis=1).astype(np.int64)
    low = match_population(probabilities[:, 0], low_share)
    return np.where(low, 0, 1 + np.argmax(probabilities[:, 1:], axis=1))


def match_population(p_low: Floats, low_share: float) -> Bools:
    """Who is labelled low: the share `low_share` of people with the highest `p_low`."""
    # A fixed shuffle breaks ties, or a constant forecast would do well on a table sorted by band.
    order = np.lexsort([np.random.default_rng(0).permutation(len(p_low)), -p_low])
    low = np.zeros(len(p_low), bool)
    low[order[: round(low_share * len(p_low))]] = True
    return low


def check_rule(rule: str) -> None:
    if rule not in RULES:
        raise InputError(f"labels: found {rule!r}, expected {' or '.join(RULES)}.")
