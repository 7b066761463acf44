"""The time limit and the memory to ask a batch system for, at a stated risk of being killed."""

from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, first_few, warn
from forerun.data.tables import Table
from forerun.inference.forecasts import beside, warn_of_extrapolation
from forerun.inference.runs.forecast import DRAWS, RunForecaster

MIN_RISK, MAX_RISK = 0.001, 0.5
TAIL_DRAWS = 50  # beyond the request
MAX_LIKE = 40  # measured runs that stand for the settings which were not given


def check_risk(risk: float) -> None:
    if not isinstance(risk, int | float | np.floating) or not MIN_RISK <= risk <= MAX_RISK:
        raise InputError(
            f"risk: found {risk!r}, expected a number from {MIN_RISK} to {MAX_RISK}, such as 0.01."
        )


def recommend(forecaster: RunForecaster, wanted: Table | None, risk: float) -> pd.DataFrame:
    """The rows asked for, or one for each program, with `seconds` and `memory_bytes`.

    The two limits share the risk equally. A setting that is not given takes its measured values.
    """
    check_risk(risk)
    by, measured = forecaster.space.by, forecaster.runs.settings
    if wanted is None:
        given = shown = pd.DataFrame({by: forecaster.space.programs}) if by else measured[[]][:1]
    else:
        given = forecaster.given_settings(wanted)
        shown = wanted.labelled(given).frame
    if missing := [name for name in forecaster.space.names if name not in given]:
        warn(f"With no {first_few(missing)} given, the request is for runs like the measured ones.")

    like = [_runs_like(measured, row, by, bool(missing)) for _, row in given.iterrows()]
    settings = pd.concat(like, ignore_index=True)
    warn_of_extrapolation(forecaster, settings)
    outcomes = {"seconds": forecaster, "memory_bytes": forecaster.memory}
    for each in filter(None, outcomes.values()):
        each.repeat_reviews(settings)
    tail = risk / sum(each is not None for each in outcomes.values())
    requests = {
        name: np.nan if each is None else [_upper_quantile(each, rows, tail) for rows in like]
        for name, each in outcomes.items()
    }
    return beside(shown, pd.DataFrame(requests))


def _runs_like(
    measured: pd.DataFrame, given: "pd.Series[Any]", by: str | None, is_partial: bool
) -> pd.DataFrame:
    """Evenly spaced runs of the same program, with the given settings in place of their own."""
    if by and by in given and measured[by].eq(given[by]).any():
        measured = measured[measured[by].eq(given[by])]
    count = min(len(measured), MAX_LIKE) if is_partial else 1
    ordered = measured.sort_values(measured.select_dtypes("number").columns.tolist())
    chosen = ordered.iloc[np.linspace(0, len(measured) - 1, count).round().astype(int)]
    return chosen.assign(**{str(name): value for name, value in given.items()})


def _upper_quantile(forecaster: RunForecaster, settings: pd.DataFrame, tail: float) -> float:
    draws: Floats = forecaster.draws(settings, max(DRAWS, round(TAIL_DRAWS / tail)))
    return float(np.quantile(draws, 1 - tail))
