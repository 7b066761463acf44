"""The time limit and the memory to ask a batch system for, at a stated risk of being killed."""

from typing import Any

import numpy as np
import pandas as pd

from forerun.data.errors import first_few, quoted, warn
from forerun.data.tables import Table
from forerun.inference.forecasts import beside, check_risk, warn_of_extrapolation
from forerun.inference.runs.forecast import DRAWS, RunForecaster
from forerun.inference.sampling.predictive import subsample
from forerun.models.runs.observations import KILLED_MARGIN

TAIL_DRAWS = 50  # beyond the request
MAX_LIKE = 40  # measured runs that stand for the settings which were not given


def recommend(forecaster: RunForecaster, wanted: Table | None, risk: float) -> pd.DataFrame:
    """The rows asked for, for each program if they name none, with `seconds` and `memory_bytes`.

    The two limits share the risk equally. A setting that is not given takes its measured values.
    """
    check_risk(risk)
    given = shown = pd.DataFrame(index=[0])
    if wanted is not None:
        given = forecaster.given_settings(wanted)
        shown = wanted.labelled(given).frame
    by, memory = forecaster.runs.roles.by, forecaster.memory
    if by and by not in given:
        tried = pd.concat([forecaster.runs.settings, forecaster.runs.failures.settings])
        programs = tried[[by]].drop_duplicates().sort_values(by)
        given, shown = programs.merge(given, "cross"), programs.merge(shown, "cross")
    if missing := [name for name in forecaster.space.names if name not in given]:
        warn(f"With no {first_few(missing)} given, the request is for runs like the measured ones.")
    else:
        forecaster.warn_of_failing(given.assign(**_absent(forecaster.constants, given)))

    tail = risk / 2 if memory else risk
    requests = pd.DataFrame({"seconds": _requests(forecaster, given, tail, "time")})
    requests["memory_bytes"] = _requests(memory, given, tail, "peak memory") if memory else np.nan
    return beside(shown, requests)


def _absent(constants: dict[Any, Any], given: pd.DataFrame) -> dict[str, Any]:
    return {str(name): value for name, value in constants.items() if name not in given}


def _requests(
    forecaster: RunForecaster, given: pd.DataFrame, tail: float, outcome: str
) -> list[float]:
    """For each row, the larger of the model's quantile and that of the same measured runs."""
    by, measured = forecaster.runs.roles.by, forecaster.runs.settings
    is_partial = bool(set(forecaster.space.names) - set(given))
    requests, examples, unmeasured = [], [], set()
    for row in given.rename(columns=str).to_dict("records"):
        like = measured[measured[by] == row[by]] if by else measured
        if like.empty:
            unmeasured.add(quoted(row[by]))
            requests.append(np.nan)
            continue
        like = like.sort_values(like.select_dtypes("number").columns.tolist())
        like = like.iloc[subsample(len(like), MAX_LIKE if is_partial else 1)]
        like = like.assign(**{str(name): value for name, value in row.items()})
        draws = forecaster.draws(like, max(DRAWS, round(TAIL_DRAWS / tail)))
        requests.append(max(np.quantile(draws, 1 - tail), _measured(forecaster, row, tail)))
        examples.append(like[:1])
    if unmeasured:
        warn(f"No run of {first_few(sorted(unmeasured))} gave a {outcome}, so none is requested.")
    if examples:
        warn_of_extrapolation(forecaster, pd.concat(examples, ignore_index=True))
        forecaster.repeat_reviews(pd.concat(examples))
    return requests


def _measured(forecaster: RunForecaster, row: dict[Any, Any], tail: float) -> float:
    """The quantile among the runs that had these very settings, or 0 if there are none.

    The model discounts a minority of far slower runs, but a request must not. Only the largest run
    that finished is set aside, since it may be mistyped.
    """
    runs = forecaster.runs
    same = runs.results[(runs.settings[list(row)] == pd.Series(row)).all(axis="columns")]
    finished = np.sort(same["seconds"][~same["timed_out"]])[:-1]
    needed = np.append(finished, KILLED_MARGIN * same["seconds"][same["timed_out"]])
    return float(np.quantile(needed, 1 - tail, method="inverted_cdf")) if len(needed) else 0.0
