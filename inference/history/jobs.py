"""A recurring job, from the summaries of its runs: what is typical, and which logs to fit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import takewhile
from statistics import median

import numpy as np

from forerun.data.errors import counted
from forerun.data.spark.history import Run
from forerun.inference.history.changes import MIN_SIDE, Series, find_changes
from forerun.inference.history.clusters import (
    RECENT,
    is_same_cluster,
    last_move,
    on_usual_cluster,
    slots,
    usual_cluster,
)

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
            longer = sum(n for p, n in plans.items() if _is_prefix(calls, p))
            if run.summary.failed:
                outcomes[run] = "failed"
            elif ends_are_logged and not run.summary.ended:
                outcomes[run] = "has no end"
            elif not run.summary.stages:
                outcomes[run] = "ran no task"
            elif longer > plans[calls] or run in self.ending_early:
                outcomes[run] = "ended early"
        return outcomes

    @cached_property
    def ending_early(self) -> Sequence[Run]:
        """The latest runs, if several in a row stop partway through what was the usual plan.

        A driver that crashes between two Spark jobs leaves a log like that of a shorter program.
        """
        plans = [run.summary.calls for run in self.runs]
        for plan, end in {plan: end for end, plan in enumerate(plans, 1)}.items():
            earlier, later = plans[:end], plans[end:]
            if len(later) >= MIN_SIDE and all(_is_prefix(calls, plan) for calls in later):
                shorter = sum(_is_prefix(calls, plan) for calls in earlier)
                if earlier.count(plan) > max(shorter, 1):
                    return self.runs[end:]
        return []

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
        """The runs that are like today's: since the last step, and on the usual cluster."""
        alike = on_usual_cluster(self.levels[-1]) if self.whole else []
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
        """Each step, and then any trend or change of cluster since the last, in words."""
        expected, changes = self.series.expected, []
        for at, before, after in zip(self.series.steps, self.levels, self.levels[1:], strict=False):
            size, day = expected[at] / expected[at - 1] - 1, date_of(self.whole[at])
            changes.append(f"step {size:+.0%} on {day}{_cause(before[-RECENT:], after[:RECENT])}")
        if trend := self.series.trend:
            level = self.levels[-1]
            cause = _cause(level[:SAME_SIZE_LOGS], level[-SAME_SIZE_LOGS:])
            changes.append(f"trend {trend:+.0%} since {date_of(level[0])}{cause}")
        return changes + self._cluster_changes()

    def _cluster_changes(self) -> list[str]:
        """Those that made no step in the time, and so would go unseen."""
        if not self.whole:
            return []
        level, changes = self.levels[-1], []
        today = usual_cluster(level)
        if move := last_move(level):
            before, first = move
            changes.append(f"cluster changed on {date_of(first)}{_cause([before], [today])}")
        if latest := list(takewhile(lambda run: not is_same_cluster(run, today), level[::-1])):
            changes.append(f"another cluster since {date_of(latest[-1])}{_cause([today], latest)}")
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

    @property
    def why_no_fit(self) -> str:
        """Empty if the job can be fitted."""
        if len(self.runs) == 1:
            return "It ran only once."
        if self.ending_early:
            return f"It ends early since {date_of(self.ending_early[0])}, and may be failing."
        return "" if self.whole else "No run of it succeeded."

    @cached_property
    def runs_to_fit(self) -> list[Run]:
        """The few runs to fit, with today's first.

        The latest runs show how much one day differs from another. The smallest and the largest
        other cluster show how the job scales, unless it has since changed for another reason.
        """
        if self.why_no_fit:
            return []
        today, comparable = usual_cluster(self.levels[-1]), list(self.levels[-1])
        for before, after in zip(self.levels[-2::-1], self.levels[::-1], strict=False):
            if is_same_cluster(usual_cluster(before), usual_cluster(after[:MIN_SIDE])):
                break
            comparable = before + comparable
        since = comparable[0].summary.started
        others = [
            run
            for run in reversed(self.whole)
            if run.summary.started >= since
            and not is_same_cluster(run, today)
            and set(run.summary.calls) == set(self.current[-1].summary.calls)
        ]
        extremes = [pick(others, key=slots) for pick in (min, max) if others]
        # Sizes are compared with the first run's, so where peaks vary it must be a typical one.
        typical = self.typical("executors")
        latest = self.current[::-1][:SAME_SIZE_LOGS]
        latest.sort(key=lambda run: abs(run.summary.executors - typical))
        return list(dict.fromkeys([*latest, *extremes]))


def moment_of(run: Run) -> datetime:
    return datetime.fromtimestamp(min(max(run.summary.started, 0), LAST_DATE), UTC)


def date_of(run: Run) -> str:
    return f"{moment_of(run):%Y-%m-%d}"


def _is_prefix(calls: tuple[str, ...], plan: tuple[str, ...]) -> bool:
    return len(calls) < len(plan) and plan[: len(calls)] == calls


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
