"""`check` for a fit of runs: each row of a table beside the forecast for its own settings."""

from dataclasses import replace

import numpy as np
import pandas as pd

from forerun.data.runs.formats import RunSource
from forerun.data.runs.reader import ended_runs
from forerun.inference.forecasts import BATCH_ROWS, beside, warn_of_extrapolation
from forerun.inference.monitoring.result import FAILED, SLOW, Criteria, RunCheck, compare, run_check
from forerun.inference.parallel import batches
from forerun.inference.runs.forecast import RunForecaster


def check_runs(forecaster: RunForecaster, source: RunSource, criteria: Criteria) -> RunCheck:
    """The result is that of the worst run, and its `stages` have a row for each run."""
    timeout = forecaster.record.settings.get("timeout")
    table, seconds, failure = ended_runs(source, forecaster.runs, timeout)
    settings = forecaster.settings(table)
    warn_of_extrapolation(forecaster, settings)
    parts = []
    for rows in batches(len(settings), BATCH_ROWS):
        draws = forecaster.draws(settings.iloc[rows], forecaster.size)
        longer = (draws > seconds[rows, None]).mean(axis=1)
        parts.append(compare(seconds[rows], draws, criteria).assign(p_longer=longer))
    runs = pd.concat(parts, ignore_index=True).assign(cause=failure)
    runs.loc[failure != "", ["status", "p_longer"]] = FAILED, np.nan

    surprise = np.minimum(runs["p_longer"], 1 - runs["p_longer"])
    size = np.abs(np.log(runs["seconds"] / runs["median"]))
    order = np.lexsort((-size, surprise, runs["status"] != SLOW, runs["status"] != FAILED))
    worst = runs.iloc[order[0]]
    draws = forecaster.draws(settings.iloc[order[:1]], forecaster.size)[0]
    given = settings[[name for name in forecaster.names if table.find(name)]].reset_index(drop=True)
    runs.insert(0, "run", [table.place(row) for row in range(len(runs))])
    runs = beside(given, runs).iloc[order]
    result = run_check(worst["status"], worst["seconds"], draws, runs, criteria)
    if criteria.deadline is not None and (seconds > criteria.deadline).any():
        return replace(result, p_on_time=0.0)
    return result
