"""The checks that belong to Spark fits."""

import numpy as np
import xarray as xr

from forerun.data.errors import counted
from forerun.data.spark.reader import Application, busy_seconds
from forerun.inference.checks import model as shared
from forerun.inference.checks.check import Check, Rule
from forerun.inference.fits.draws import flatten
from forerun.inference.spark.clusters import clusters_of
from forerun.inference.spark.fitting import OBSERVED, has_one_size
from forerun.inference.spark.new_runs import NewRuns

REPLAY = Rule(
    "replay",
    "Leave out a log that was disturbed, or that ran other code or on other machines.",
    review=0.15,
    fail=0.5,
)
WHOLE = Rule(
    "whole logs",
    "Give the log of a run that succeeded. If Spark dropped events, raise "
    "spark.scheduler.listenerbus.eventqueue.capacity.",
    review=0,
)
SPREAD = "Give logs of the same code on the same kind of data, or leave out a disturbed run."
REPLAYS, MIN_REPEATS = 200, 30


def spark_checks(idata: xr.DataTree, seed: int, thorough: bool) -> list[Check]:
    new_runs = NewRuns(idata, seed)
    checks = [_replay(new_runs), _calibration(idata), _whole(new_runs.app)]
    if thorough:
        # With several sizes, a slowdown that stays at its prior is one that bears on no stage.
        essential = ["slowdown"] if has_one_size(new_runs.app) else []
        checks.append(shared.uninformed(idata, essential))
    return checks


def _whole(app: Application) -> Check:
    runs = app.runs[app.runs["defect"] != ""]
    found = [f"{name} {defect}." for name, defect in runs[["name", "defect"]].to_numpy()[:2]]
    if len(runs) > len(found):
        found.append(f"The same goes for {counted(len(runs) - len(found), 'more log')}.")
    if not app.runs["defect"][0]:
        found.append("The first log is whole, and forecasts have all its stages.")
    return WHOLE.judge(len(runs), "Every log is of a whole run that succeeded.", " ".join(found))


def _replay(new_runs: NewRuns) -> Check:
    runs = new_runs.app.runs.query("fixed and whole")
    if runs.empty:
        return REPLAY.not_applicable("No log had all the stages on a cluster of fixed size.")
    timelines = (new_runs.schedules(cluster, REPLAYS) for cluster in clusters_of(runs))
    medians = [np.median(busy_seconds(start, finish)) for start, finish, _ in timelines]
    errors = np.array(medians) / runs["busy"].clip(lower=1e-3).to_numpy() - 1
    worst = int(np.abs(errors).argmax())
    found = (
        f"Simulated on its own cluster, {runs['name'].iloc[worst]} has tasks running for "
        f"{abs(errors[worst]):.0%} {'longer' if errors[worst] > 0 else 'less time'} than it did."
    )
    passed = f"{found} No log is further off." if len(runs) > 1 else found
    return REPLAY.judge(abs(errors[worst]), passed, found)


def _calibration(idata: xr.DataTree) -> Check:
    """Forecasts start each task from its time in a log, so that is the step to check."""
    repeated = idata["constant_data"]["repeated"].to_numpy().astype(bool)
    if repeated.sum() < MIN_REPEATS:
        rule = Rule("calibration: repeated tasks", SPREAD, review=0.07)
        return rule.not_applicable("It takes two logs with the same tasks to tell.")
    drawn = flatten(idata["posterior_predictive"].to_dataset()[OBSERVED])
    pit = (drawn < idata["observed_data"][OBSERVED].to_numpy()).mean(axis=0)
    return shared.calibration("repeated tasks", pit[repeated], SPREAD)
