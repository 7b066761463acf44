"""Choose a run, make it, log it, and go on until there is a reason to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from forerun.data.collect.candidates import CandidateRuns
from forerun.data.collect.command import CommandRunner
from forerun.data.collect.study_folder import PRODUCTION, StudyLog
from forerun.data.errors import InputError, counted
from forerun.data.prices import CLUSTER_PRICE
from forerun.data.quantities import Duration, as_amount, as_seconds, read_timestamps
from forerun.data.runs.reader import MIN_RUNS, Runs
from forerun.data.runs.roles import FAILED, RESOURCES, TIMED_OUT, Roles
from forerun.data.settings import format_settings
from forerun.data.tables import read_table
from forerun.inference.learning.strategy import History, NextRun, Strategy
from forerun.inference.seeds import check_whole

DEFAULT_ACCURACY, DEFAULT_RUNS = 0.05, 20
DEFAULT_MAX_RUNS = 100  # since noise may put a target accuracy out of reach
MAX_RUNS = 1_000
MAX_UNFINISHED = 6  # runs before giving up, if none has finished
MIN_FINISHED = 5  # finished runs, before a model's estimate of its error is trusted


class Limits(NamedTuple):
    """`runs` and `seconds` count every run that the study made, in earlier sessions too."""

    accuracy: float | None
    runs: int
    seconds: float = math.inf
    timeout: float = math.inf  # for one run

    @classmethod
    def read(
        cls,
        goal: str,
        accuracy: float | None,
        runs: int | None,
        time_budget: Duration | None,
        timeout: Duration | None,
    ) -> "Limits":
        """From the user's arguments."""
        if accuracy is None and runs is None and time_budget is None:
            accuracy, runs = DEFAULT_ACCURACY if goal == "accuracy" else None, DEFAULT_RUNS
        if accuracy is not None and as_amount("accuracy", accuracy) >= 1:
            raise InputError(
                f"accuracy: found {accuracy!r}, expected a share, such as 0.05 for 5%."
            )
        runs = DEFAULT_MAX_RUNS if runs is None else runs
        return cls(
            accuracy,
            check_whole("runs", runs, MIN_RUNS, MAX_RUNS),
            math.inf if time_budget is None else as_seconds("time_budget", time_budget),
            math.inf if timeout is None else as_seconds("timeout", timeout),
        )


class Stop(NamedTuple):
    reason: str  # accuracy, runs, time_budget, exhausted or failures
    explanation: str


@dataclass(frozen=True)
class Loop:
    """All its state is in the log, so it resumes from wherever the log ends."""

    runner: CommandRunner
    log: StudyLog
    strategy: Strategy
    limits: Limits
    outputs: Path
    with_resources: bool
    report: Callable[[str], None]

    def run(self) -> Stop:
        while not (stop := self._limit_reached()):
            history = history_of(self.log.runs, self.runner.candidates, self.with_resources)
            step = self.strategy.next(history)
            if stop := self._accuracy_reached(step):
                break
            if step.candidate is None:
                stop = Stop("exhausted", "there is nothing left to try")
                break
            self._make_run(step.candidate, step)
        if len(self.log.local_runs) and not self._finished():
            return Stop("failures", "no run finished")
        return stop

    def output(self, row: int) -> Path:
        """For a row of the log, counted from 1."""
        return self.outputs / f"{row:04d}"

    def _make_run(self, candidate: int, step: NextRun) -> None:
        timeout = min(self.limits.timeout, self.limits.seconds - seconds_spent(self.log))
        output = self.output(len(self.log.runs) + 1)
        row = self.runner.run(candidate, output, timeout)
        self.log.add([row | {"chosen_by": step.reason}])
        settings = format_settings(self.runner.candidates.written.iloc[candidate].to_dict())
        error = "" if step.error is None else f" (expected error before it: {step.error:.0%})"
        self.report(f"Run {len(self.log.local_runs)}: {settings} {_outcome(row, output)}{error}")

    def _limit_reached(self) -> Stop | None:
        made = len(self.log.local_runs)
        if made >= MAX_UNFINISHED and not self._finished():
            return Stop("failures", "no run finished")
        if made >= self.limits.runs:
            return Stop("runs", f"it has made {counted(made, 'run')}")
        # The log rounds, and a sliver of the budget is of no use to a run.
        if seconds_spent(self.log) >= 0.999 * self.limits.seconds:
            return Stop("time_budget", f"the runs have used the {self.limits.seconds:g} s allowed")
        return None

    def _accuracy_reached(self, step: NextRun) -> Stop | None:
        target, enough = self.limits.accuracy, max(MIN_FINISHED, len(self.log.names) + 2)
        if target is None or step.error is None or step.error > target:
            return None
        # A run that the model missed is followed by at least one more, which may show why.
        if self._finished() < enough or self.log.runs["chosen_by"].iloc[-1] == PRODUCTION:
            return None
        explanation = f"the expected error of {step.error:.1%} is within the target of {target:.1%}"
        return Stop("accuracy", explanation)

    def _finished(self) -> int:
        return int((~self.log.local_runs[FAILED] & ~self.log.local_runs[TIMED_OUT]).sum())


def seconds_spent(log: StudyLog) -> float:
    return float((log.local_runs["seconds"] * log.local_runs["timed_fraction"]).sum())


def _outcome(row: dict[str, Any], output: Path) -> str:
    seconds = f"{row['seconds'] * row['timed_fraction']:.3f} s"
    if row[FAILED]:
        return f"failed with status {row['exit_status']}, see {output}.err"
    if row[TIMED_OUT]:
        return f"was stopped after {seconds}"
    whole = f", so {row['seconds']:.3f} s for the whole job" if row["timed_fraction"] < 1 else ""
    return f"took {seconds}{whole}"


def history_of(runs: pd.DataFrame, candidates: CandidateRuns, with_resources: bool) -> History:
    _, settings, positions = candidates.align(runs)
    return History(
        settings=settings,
        candidate=positions,
        seconds=runs["seconds"].to_numpy(float),
        timed_out=runs[TIMED_OUT].to_numpy(bool),
        failed=runs[FAILED].to_numpy(bool),
        resources=_resources(runs) if with_resources else pd.DataFrame(index=runs.index),
    )


def runs_of(
    log: StudyLog, candidates: CandidateRuns, volume: str | None, by_resource: bool
) -> Runs:
    """The runs that did not fail. The study knows which settings are numbers."""
    history, table = (
        history_of(log.runs, candidates, by_resource),
        read_table(log.runs, name=str(log.path)),
    )
    wanted = Roles(
        "seconds", log.names, date="date", volume=volume, resources=list(history.resources.columns)
    )
    results = {
        "seconds": history.seconds,
        "timed_out": history.timed_out,
        "price": log.runs.get(CLUSTER_PRICE, np.nan),
        "date": read_timestamps(table, "date"),
    }
    notes = []
    if failed := int(history.failed.sum()):
        notes.append(f"{counted(failed, 'failed run')} gave no time to learn from.")
    if by_resource and (unmeasured := int(log.runs[RESOURCES[0]].isna().sum())):
        notes.append(
            f"The time of {counted(unmeasured, 'production run')} is shared among the resources "
            "as that of the other runs is."
        )
    if (log.runs["timed_fraction"] < 1).any():
        notes.append("Times are scaled up from a fraction of the job, and its start-up with them.")
    return Runs(
        history.settings,
        pd.DataFrame(results),
        history.resources,
        wanted.resolved(table)[0],
        "s",
        sources=(table.name,),
        notes=tuple(notes),
        failures=history.failures,
    ).take(~history.failed)


def resource_shares(runs: pd.DataFrame) -> "pd.Series[float]":
    """Each resource's mean share of the runs that were measured and did not fail."""
    good = runs[~runs[FAILED]]
    return good[list(RESOURCES)].div(good["seconds"], axis="index").mean()


def _resources(runs: pd.DataFrame) -> pd.DataFrame:
    """A run from elsewhere may have only its time, which is then shared out as in those before.

    Later runs do not count, so that the history that a strategy has already used does not change.
    """
    measured, seconds = runs[list(RESOURCES)].astype(float), runs["seconds"].astype(float)
    share = measured.div(seconds.mask(runs[FAILED].astype(bool)), axis="index")
    usual = share.expanding().mean().bfill().fillna(1 / len(RESOURCES))
    return measured.fillna(usual.mul(seconds, axis="index"))
