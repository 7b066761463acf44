"""The checks that belong to Spark fits."""

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.errors import counted
from forerun.data.spark.reader import busy_seconds
from forerun.inference.checks import model as shared
from forerun.inference.checks.check import Check, Rule
from forerun.inference.fits.draws import flatten
from forerun.inference.spark.fitting import OBSERVED
from forerun.inference.spark.forecast import clusters_of
from forerun.inference.spark.new_runs import Cluster, NewRuns

REPLAY = Rule(
    "replay",
    "Leave out a log that was disturbed, or that ran other code or on other machines.",
    review=0.15,
    fail=0.5,
)
WHOLE = Rule("whole logs", "Give the log of a run that has ended.", review=0)
SPREAD = "Give logs of the same code on the same kind of data, or leave out a disturbed run."
REPLAYS, FEWEST_REPEATS = 200, 30


def spark_checks(trace: xr.DataTree, seed: int, thorough: bool) -> list[Check]:
    new_runs = NewRuns(trace, seed)
    unended = int((~new_runs.app.runs["ended"]).sum())
    whole = WHOLE.judge(
        unended,
        "Every log runs to the application's end.",
        f"{counted(unended, 'log')} had no end, so forecasts cover only what was logged.",
    )
    quick = [_replay(new_runs), _calibration(trace), whole]
    return [*quick, shared.uninformed(trace, essential=["slowdown"])] if thorough else quick


def busy_draws(new_runs: NewRuns, cluster: Cluster, count: int) -> Floats:
    """The seconds in which tasks run, in new runs on a cluster."""
    start, finish, _ = new_runs.schedules(cluster, count)
    return busy_seconds(start, finish)


def _replay(new_runs: NewRuns) -> Check:
    runs = new_runs.app.runs.query("fixed and whole")
    if runs.empty:
        return REPLAY.not_applicable("No log had all the stages on a cluster of fixed size.")
    medians = [np.median(busy_draws(new_runs, c, REPLAYS)) for c in clusters_of(runs)]
    errors = np.array(medians) / runs["busy"].clip(lower=1e-3).to_numpy() - 1
    worst = int(np.abs(errors).argmax())
    found = "Simulated on its own cluster, {} has tasks running for {:.0%} {} than it did."
    found = found.format(
        runs["name"].iloc[worst], abs(errors[worst]), "longer" if errors[worst] > 0 else "less time"
    )
    return REPLAY.judge(
        abs(errors[worst]), found + " No log is further off." * (len(runs) > 1), found
    )


def _calibration(trace: xr.DataTree) -> Check:
    """Forecasts start each task from its time in a log, so that is the step to check."""
    repeated = trace["constant_data"]["repeated"].to_numpy()
    if repeated.sum() < FEWEST_REPEATS:
        rule = Rule("calibration: repeated tasks", SPREAD, review=0.07)
        return rule.not_applicable("It takes two logs with the same tasks to tell.")
    drawn = flatten(trace["posterior_predictive"].to_dataset()[OBSERVED])
    pit = (drawn < trace["observed_data"][OBSERVED].to_numpy()).mean(axis=0)
    return shared.calibration("repeated tasks", pit[repeated], SPREAD)
