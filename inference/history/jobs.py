"""A recurring job, from the summaries of its runs: what is typical, and which logs to fit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from statistics import median

import numpy as np

from forerun.data.errors import counted
from forerun.data.spark.history import Run
from forerun.inference.history.changes import Series, find_changes

RECENT = 5  # the runs that say what is typical of a job with a trend
SAME_SIZE_LOGS = 3
OTHER_INPUT = 1.1  # the ratio from which a change of input is worth naming
LAST_DATE = 253_402_214_400  # the last day of the year 9999


@dataclass(frozen=True)
class Job:
    """`runs` are all that are over, oldest first."""

    name: str
    runs: Sequence[Run]

    @cached_property
    def outcomes(self) -> dict[Run, str]:
        """Why a run says nothing about the job's time, for those that do not."""
        ends_are_logged = any(run.summary.ended for run in self.runs)  # not so on Databricks
        plans = Counter(run.summary.calls for run in self.runs)
        outcomes = {}
        for run in self.runs:
            calls = run.summary.calls
            longer = sum(n for p, n in plans.items() if p != calls and p[: len(calls)] == calls)
            if run.summary.failed:
                outcomes[run] = "failed"
            elif ends_are_logged and not run.summary.ended:
                outcomes[run] = "has no end"
            elif not run.summary.stages:
                outcomes[run] = "ran no task"
            elif longer > plans[calls] and not self._is_new_plan(calls):
                outcomes[run] = "ended early"
        return outcomes

    def _is_new_plan(self, calls: tuple[str, ...]) -> bool:
        return all(run.summary.calls == calls for run in self.runs[-SAME_SIZE_LOGS:])

    @cached_property
    def whole(self) -> list[Run]:
        return [run for run in self.runs if run not in self.outcomes]

    @cached_property
    def series(self) -> Series:
        """Of the `whole` runs."""
        if not self.whole:
            return Series(np.empty(0), np.empty(0, bool), [], 0.0)
        times = np.array([(run.summary.started, run.summary.seconds) for run in self.whole])
        return find_changes(times[:, 0], times[:, 1])

    @cached_property
    def levels(self) -> list[list[Run]]:
        """The usual runs between one step and the next."""
        steps, unusual = self.series.steps, self.series.unusual
        return [
            [self.whole[n] for n in range(start, end) if not unusual[n]] or self.whole[start:end]
            for start, end in zip([0, *steps], [*steps, len(self.whole)], strict=True)
        ]

    @cached_property
    def current(self) -> list[Run]:
        """The runs that are like today's: since the last step, and on the latest one's cluster."""
        level = self.levels[-1]
        alike = [run for run in level if _is_same_cluster(run, level[-1])]
        return alike[-RECENT:] if self.series.trend else alike

    def typical(self, field: str) -> float:
        return _median(self.current, field) if self.current else np.nan

    @property
    def machine_seconds(self) -> float:
        return sum(run.summary.machine_seconds for run in self.runs)

    @property
    def step(self) -> float:
        """The relative change in time at the last step, or 0."""
        if not self.series.steps:
            return 0.0
        before, after = self.series.expected[self.series.steps[-1] - 1 :][:2]
        return float(after / before - 1)

    @cached_property
    def changes(self) -> list[str]:
        """Each step, and then any trend since the last, in words."""
        expected, changes = self.series.expected, []
        for at, before, after in zip(self.series.steps, self.levels, self.levels[1:], strict=False):
            size, day = expected[at] / expected[at - 1] - 1, date_of(self.whole[at])
            changes.append(f"step {size:+.0%} on {day}{_cause(before[-RECENT:], after[:RECENT])}")
        if trend := self.series.trend:
            level = self.levels[-1]
            cause = _cause(level[:SAME_SIZE_LOGS], level[-SAME_SIZE_LOGS:])
            changes.append(f"trend {trend:+.0%} since {date_of(level[0])}{cause}")
        return changes

    @cached_property
    def unusual(self) -> dict[Run, str]:
        """The runs that failed or took an unusual time, oldest first, with what happened."""
        found = dict(self.outcomes)
        for at in np.flatnonzero(self.series.unusual).tolist():
            run, level = self.whole[at], self.levels[sum(at >= s for s in self.series.steps)]
            ratio = run.summary.seconds / self.series.expected[at]
            speed = "slow" if ratio > 1 else "fast"
            found[run] = f"{speed}, {ratio:.2g}× the usual time{_cause(level, [run])}"
        return {run: found[run] for run in self.runs if run in found}

    @cached_property
    def telling(self) -> list[Run]:
        """The few runs to fit, with today's first.

        The latest runs show how much one day differs from another. The smallest and the largest
        other cluster show how the job scales, unless it has since changed for another reason.
        """
        if len(self.runs) < 2 or not self.current:
            return []
        today, comparable = self.current[-1], list(self.levels[-1])
        for before, after in zip(self.levels[-2::-1], self.levels[::-1], strict=False):
            if _is_same_cluster(before[-1], after[0]):
                break
            comparable = before + comparable
        since = comparable[0].summary.started
        others = [
            run
            for run in reversed(self.whole)
            if run.summary.started >= since
            and not _is_same_cluster(run, today)
            and set(run.summary.calls) == set(today.summary.calls)
        ]
        extremes = [pick(others, key=_slots) for pick in (min, max) if others]
        return list(dict.fromkeys([*self.current[::-1][:SAME_SIZE_LOGS], *extremes]))


def moment_of(run: Run) -> datetime:
    return datetime.fromtimestamp(min(max(run.summary.started, 0), LAST_DATE), UTC)


def date_of(run: Run) -> str:
    return f"{moment_of(run):%Y-%m-%d}"


def _slots(run: Run) -> float:
    return run.summary.executors * run.summary.cores


def _is_same_cluster(one: Run, other: Run) -> bool:
    a, b = one.summary, other.summary
    return (a.executors, round(a.cores)) == (b.executors, round(b.cores))


def _median(runs: Sequence[Run], field: str) -> float:
    return float(median(getattr(run.summary, field) for run in runs))


def _cause(before: Sequence[Run], after: Sequence[Run]) -> str:
    """What else differs between these runs, as the end of a phrase."""
    causes = []
    for field, noun in [("executors", "executor"), ("cores", "core"), ("stages", "stage")]:
        old, new = (round(_median(runs, field)) for runs in (before, after))
        if old != new:
            causes.append(f"{counted(new, noun)} instead of {old:,}")
    old_input, new_input = (_median(runs, "input_bytes") for runs in (before, after))
    if old_input and not 1 / OTHER_INPUT < new_input / old_input < OTHER_INPUT:
        causes.append(f"{new_input / old_input:.2g}× the input")
    return f", with {' and '.join(causes)}" if causes else ""
