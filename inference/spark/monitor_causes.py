"""What a Spark log shows about why each of its stages took the time that it did."""

import numpy as np
import pandas as pd

from forerun.data.errors import counted
from forerun.data.spark.events import TaskOutcome
from forerun.data.spark.log import EventLog
from forerun.data.spark.reader import Application
from forerun.data.spark.run import SparkRun
from forerun.inference.monitoring.causes import Cause, bad_host, data_change, skew

MIN_SPILL_RISE = 0.1  # in the share of a stage's tasks that spill
LOSS_NOTICE = 5.0  # seconds between an executor's removal and the failure of its tasks


def lost_executors(log: EventLog, app: Application) -> pd.DataFrame:
    """Those that went while there was work to do, and were not just released for being idle."""
    last = log.tasks["finish"].max() if log.ended else np.inf
    gone = log.executors[log.executors["removed"] < last]
    if app.runs["fixed"].all():
        return gone
    failed = log.tasks[log.tasks["outcome"].isin([TaskOutcome.failure, TaskOutcome.resubmitted])]
    last_failure = failed.groupby("executor")["finish"].max().reindex(gone["number"]).to_numpy()
    return gone[last_failure >= gone["removed"].to_numpy() - LOSS_NOTICE]


class Evidence:
    """A run beside the fitted log that is most like it in its slots and input."""

    def __init__(self, app: Application, run: SparkRun, slots: float, input_scale: float):
        self.app, self.run, self.slots, self.input_scale = app, run, slots, input_scale
        runs = app.runs
        distance = np.abs(np.log(runs["executors"] * runs["cores"] / runs["task_cores"] / slots))
        distance += np.abs(np.log(runs["input_scale"] / input_scale))
        cells = app.cells.assign(
            distance=distance.to_numpy()[app.cells["run"]],
            input_scale=runs["input_scale"].to_numpy()[app.cells["run"]],
        )
        by_cell = app.tasks.groupby("cell")["seconds"]
        self.usual_skew = (by_cell.max() / by_cell.median()).groupby(cells["stage"]).median()
        self.nearest = cells.sort_values(["stage", "distance"]).drop_duplicates("stage")
        self.lost = lost_executors(run.log, app)

    def data_ratio(self, place: int, position: int, scale: float) -> float:
        """A stage's data over what it would have at this input, or NaN if the logs have none."""
        had = self.nearest.iloc[position]
        if not had["volume"]:
            return np.nan
        return float(self.run.stages["volume"][place] / had["volume"] * had["input_scale"] / scale)

    def causes(self, place: int, position: int, excess: float) -> list[Cause]:
        """For the stage at this place in the run, and this position in the fit."""
        stage = self.run.stages.iloc[place]
        had = self.nearest.iloc[position]
        busy, seconds = min(stage["slots"], stage["tasks"]), stage["finish"] - stage["start"]
        waves = stage["tasks"] / busy
        growth = had["tasks"] / stage["tasks"] * self.input_scale / had["input_scale"]

        def part(name: str, column: str, what: str) -> Cause:
            usual = had[column] * growth
            detail = f"a task spent {stage[column]:.3g} s {what}, against {usual:.3g} s"
            return Cause(name, detail, (stage[column] - usual) * waves)

        tasks = self.run.tasks[self.run.tasks["stage"] == place]
        failures = f"{counted(int(stage['failures']), 'attempt')} failed or had to be repeated"
        idle = f"slots stood idle for {stage['wait']:.3g} s, against {had['wait']:.3g} s"
        fetches = "slower fetches" if excess > 0 else "faster fetches"
        return [
            self._loss(stage, seconds, excess),
            self._bad_host(stage, busy),
            skew(tasks["seconds"], self.usual_skew[position]),
            data_change(self.data_ratio(place, position, self.input_scale), seconds),
            part(fetches, "fetch", "waiting for shuffle data"),
            _spill(stage["spilled"], had["spilled"], seconds, excess),
            part("garbage collection", "gc", "collecting garbage"),
            Cause("failed tasks", failures, (stage["lost"] - had["lost"]) / busy),
            Cause("idle slots", idle, stage["wait"] - had["wait"]),
        ]

    def loss(self, start: float, finish: float) -> Cause:
        """The executors that were lost between these times, if any were."""
        count = int(self.lost["removed"].between(start, finish).sum())
        if not count:
            return Cause()
        first = self.lost["removed"][self.lost["removed"] >= start].min()
        return Cause("lost executors", f"{counted(count, 'executor')} lost, from {first:.0f} s on")

    def _loss(self, stage: "pd.Series[float]", seconds: float, excess: float) -> Cause:
        if (within := self.loss(stage["submitted"], stage["finish"])).name:
            return within._replace(seconds=max(excess, 0))
        earlier = self.loss(0, stage["finish"])
        if not earlier.name:
            return earlier
        # It had fewer slots, or had to wait for lost output to be made again.
        missing = max(1 - stage["cluster_slots"] / self.slots, 0)
        return earlier._replace(seconds=max(excess, 0) if stage["failures"] else seconds * missing)

    def _bad_host(self, stage: "pd.Series[float]", busy: float) -> Cause:
        log = self.run.log
        tasks = log.tasks[
            (log.tasks["stage"] == stage["id"]) & (log.tasks["outcome"] == TaskOutcome.success)
        ]
        working = log.executors[log.executors["number"] >= 0]
        host = tasks["executor"].map(working.set_index("number")["host"])
        return bad_host(tasks["finish"] - tasks["launch"], host, busy)


def _spill(share: float, usual: float, seconds: float, excess: float) -> Cause:
    """Spark does not time spilling. It is taken to cost up to half of a spilling task's time."""
    if abs(share - usual) < MIN_SPILL_RISE:
        return Cause()
    detail = f"{share:.0%} of tasks spilled to disk, against {usual:.0%}"
    return Cause("spill" if excess > 0 else "less spill", detail, seconds * (share - usual) / 2)
