"""`check` for a Spark fit: a finished run beside the forecast for its own cluster and input."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.spark.events import TaskOutcome
from forerun.data.spark.log import EventLog
from forerun.data.spark.reader import Application, as_application, busy_seconds
from forerun.data.spark.run import SparkRun, as_run
from forerun.inference.monitoring.causes import CHANGED_PLAN, Cause, data_change, main_cause, ranked
from forerun.inference.monitoring.result import (
    FAILED,
    MIN_EXCESS,
    USUAL,
    Criteria,
    RunCheck,
    compare_stages,
    run_check,
    status_of,
)
from forerun.inference.spark.clusters import Cluster, clusters_of
from forerun.inference.spark.monitor_causes import Evidence, lost_executors
from forerun.inference.spark.monitor_matching import input_scale, logged_stages, usual_input
from forerun.inference.spark.monitor_running import check_running
from forerun.inference.spark.new_runs import MIN_DRAWS, NewRuns, Timeline

DRIVER = "driver"  # the row for the time in which no stage ran
MIN_MISSING_WORK = 0.25  # adaptive execution may drop last stages that do less of the work


def check_log(new_runs: NewRuns, log: EventLog, criteria: Criteria) -> RunCheck:
    app = new_runs.app
    logged = logged_stages(log, app)
    run = as_run(log) if logged["done"].any() else None
    cluster = clusters_of(app.runs if run is None else as_application([run]).runs)[0]
    cluster = cluster._replace(input_scale=input_scale(logged, app))
    if not log.ended and not log.failed:
        return check_running(new_runs, log, logged, cluster, criteria)
    if run is None:
        forecast = new_runs.schedules(cluster, new_runs.size)
        stages = _without_tasks(log, logged, forecast, criteria)
        return run_check(FAILED, log.seconds, forecast.end, stages, criteria)

    positions = logged["position"].loc[run.stages["id"]].to_numpy()
    new_runs = _on_its_executors(new_runs, run, positions)
    forecast = new_runs.schedules(cluster, new_runs.size)
    if log.failed or _stopped_early(log, positions, app):
        status = FAILED
    else:
        status = status_of(run.seconds, forecast.end, criteria)
    stages = _compared(app, run, positions, forecast, criteria)
    causes = _causes(new_runs, run, cluster, stages)
    stages[["cause", "detail", "explained"]] = pd.DataFrame(causes)
    if status == FAILED:
        stages = _with_failures(stages, log, app)
    stages = ranked(stages.drop(columns=["place", "position"]), status)
    return run_check(status, run.seconds, forecast.end, stages, criteria)


def _slots(run: SparkRun) -> float:
    return float(run.log.peak_executors * run.executors["slots"].mean())


def _on_its_executors(new_runs: NewRuns, run: SparkRun, positions: Ints) -> NewRuns:
    """If executors came and went by design, each stage is forecast on the slots that it had."""
    app = new_runs.app
    if run.is_fixed or len(lost_executors(run.log, app)):
        return new_runs
    share, found = np.ones(len(app.stages)), positions >= 0
    share[positions[found]] = (run.stages["cluster_slots"][found] / _slots(run)).clip(upper=1)
    adjusted = copy(new_runs)
    adjusted.app = replace(
        app, stages=app.stages.assign(pool_share=app.stages["pool_share"] * share)
    )
    return adjusted


def _stopped_early(log: EventLog, positions: Ints, app: Application) -> bool:
    """Before Spark 4, a kill or an error in the driver leaves only a log that lacks its end."""
    count, asked = len(positions), log.jobs["stages"][log.jobs["completed"] == np.inf].explode()
    begun = log.stages[log.stages.index.isin(asked) & (log.stages["completed"] == np.inf)]
    done = log.tasks[log.tasks["outcome"] == TaskOutcome.success].groupby("stage").size()
    if (done.reindex(begun.index).dropna() < begun["tasks"][begun.index.isin(done.index)]).any():
        return True
    if count >= len(app.stages) or log.lost_jobs or set(positions) != set(range(count)):
        return False
    work = app.tasks.groupby("cell")["seconds"].sum()[: len(app.stages)]
    return not log.adaptive or bool(work[count:].sum() > MIN_MISSING_WORK * work.sum())


def _driver_seconds(forecast: Timeline) -> Floats:
    return forecast.end - busy_seconds(forecast.start, forecast.finish)


def _compared(
    app: Application, run: SparkRun, positions: Ints, forecast: Timeline, criteria: Criteria
) -> pd.DataFrame:
    """A row for each stage of the run, then for each of the fit's that it lacks, then the driver.

    `place` is the row's stage in the run and `position` that in the fit, or -1.
    """
    missing = np.setdiff1d(app.stages.index, positions)
    position = np.concatenate([positions, missing, [-1]])
    start, finish = run.stages[["start", "finish"]].to_numpy().T
    driver = run.seconds - float(busy_seconds(start, finish))
    seconds = np.concatenate([finish - start, np.zeros(len(missing)), [driver]])
    draws = np.where(position >= 0, (forecast.finish - forecast.start)[:, position], 0)
    draws[:, -1] = _driver_seconds(forecast)
    about = pd.DataFrame(
        {
            "stage": [*map(int, run.stages["id"]), *[None] * len(missing), DRIVER],
            "name": [*run.stages["name"], *app.stages["name"][missing], "outside any stage"],
            "place": np.concatenate([np.arange(len(positions)), np.full(len(missing) + 1, -1)]),
            "position": position,
        }
    )
    stages = about.join(compare_stages(seconds, draws, run.seconds, criteria))
    _allow_for_turns(stages, run, positions, forecast, criteria)
    return stages


def _allow_for_turns(
    stages: pd.DataFrame, run: SparkRun, positions: Ints, forecast: Timeline, criteria: Criteria
) -> None:
    """Of stages that share the slots, chance decides which starts first, and so seems longest.

    Such a stage stays unusual only if it is so too when timed from the first of their starts.
    """
    submitted, start, finish = run.stages[["submitted", "start", "finish"]].to_numpy().T
    is_unusual = (stages["status"][: len(positions)] != USUAL).to_numpy() & (positions >= 0)
    for place in np.flatnonzero(is_unusual):
        beside = (submitted < finish[place]) & (submitted[place] < finish) & (positions >= 0)
        if beside.sum() > 1:
            first = forecast.start[:, positions[beside]].min(axis=1)
            draws = forecast.finish[:, positions[place]] - first
            seconds = finish[place] - start[beside].min()
            if status_of(seconds, draws, criteria) != stages["status"][place]:
                stages.loc[place, ["status", "excess"]] = USUAL, seconds - np.median(draws)


def _causes(
    new_runs: NewRuns, run: SparkRun, cluster: Cluster, stages: pd.DataFrame
) -> list[Cause]:
    """A usual stage has a cause only if it had another input, or lost an executor."""
    app, usual = new_runs.app, usual_input(new_runs.app)
    evidence = Evidence(app, run, _slots(run), cluster.input_scale)
    at_usual_input = None
    if data_change(cluster.input_scale / usual, 1).name:
        timeline = new_runs.schedules(cluster._replace(input_scale=usual), MIN_DRAWS)
        at_usual_input = np.median(timeline.finish - timeline.start, axis=0)

    def cause(
        stage: object, place: int, position: int, status: str, seconds: float, excess: float
    ) -> Cause:
        if stage == DRIVER:
            if status == USUAL:
                return Cause()
            if excess > 0 and (loss := evidence.loss(0, run.seconds)).name:
                return loss._replace(seconds=excess)
            more = "more" if excess > 0 else "less"
            return Cause("driver", f"{more} time in which no task ran", excess)
        if position < 0:
            return Cause(CHANGED_PLAN, "the fit has no such stage", excess)
        if place < 0:
            return Cause(CHANGED_PLAN, "this stage of the fit did not run", excess)
        causes = [] if status == USUAL else evidence.causes(place, position, excess)
        found = main_cause(causes, excess)._replace(seconds=excess) if causes else Cause()
        if at_usual_input is not None:
            change = data_change(evidence.data_ratio(place, position, usual), seconds)
            added = seconds - at_usual_input[position]
            is_material = abs(added) > MIN_EXCESS * run.seconds and added * change.seconds > 0
            # A stage that ran faster than its larger input suggests still took longer for it.
            if is_material and (not found.name or excess * added < 0):
                return change._replace(seconds=added)
        if found.name:
            return found
        loss = evidence.loss(run.stages["submitted"][place], run.stages["finish"][place])
        return loss._replace(seconds=excess) if loss.name else loss

    columns = stages[["stage", "place", "position", "status", "seconds", "excess"]]
    return [cause(*row) for row in columns.itertuples(index=False)]


def _with_failures(stages: pd.DataFrame, log: EventLog, app: Application) -> pd.DataFrame:
    """Mark the stages in which the run failed, or else the driver. The rest never had a turn."""
    stages = stages[stages["stage"].notna()].copy()
    is_fatal = stages["stage"].isin(_fatal_stages(log))
    failures = log.tasks[log.tasks["outcome"] == TaskOutcome.failure].groupby("stage").size()
    lost = lost_executors(log, app)["removed"]
    for row in stages.index[is_fatal]:
        number = stages["stage"][row]
        cause = "lost executors" if (lost >= log.stages["submitted"][number]).any() else FAILED
        detail = _failure_detail(failures.get(number, 0))
        stages.loc[row, ["status", "cause", "detail"]] = FAILED, cause, detail
    if not is_fatal.any():
        why = "the application ended before its last stages"
        if log.failed:
            why = f"it exited with code {log.exit_code}" if log.exit_code else "a job failed"
        stages.loc[stages.index[-1], ["status", "cause", "detail"]] = FAILED, FAILED, why
    return stages


def _fatal_stages(log: EventLog) -> list[int]:
    asked = log.stages[log.stages.index.isin(log.fatal_jobs["stages"].explode())]
    return list(asked.index[asked["failed"] | (asked["completed"] == np.inf)])


def _failure_detail(failures: int) -> str:
    return f"{failures:,} of its task attempts failed" if failures else "its job was cancelled"


def _without_tasks(
    log: EventLog, logged: pd.DataFrame, forecast: Timeline, criteria: Criteria
) -> pd.DataFrame:
    """The one row of a run in which no task succeeded."""
    draws = _driver_seconds(forecast)[:, None]
    row = compare_stages(np.array([log.seconds]), draws, log.seconds, criteria)
    stage, name = (int(logged.index[0]), logged["name"].iloc[0]) if len(logged) else (DRIVER, "")
    about = pd.DataFrame({"stage": [stage], "name": [name]})
    return about.join(row).assign(status=FAILED, cause=FAILED, detail="no task succeeded")
